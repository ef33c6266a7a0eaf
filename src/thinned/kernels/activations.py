"""Each activation function, as its value and its slope at x. `a` is its one setting, if it has one."""

from collections.abc import Callable

from thinned.kernels.lang import maths
from thinned.kernels.lang.expressions import Value
from thinned.kernels.lang.vectors import fma, maximum, minimum, splat, where

Formula = Callable[[Value, Value], tuple[Value, Value]]
SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def identity(x: Value, a: Value) -> tuple[Value, Value]:
    return x, splat(1.0)


def relu(x: Value, a: Value) -> tuple[Value, Value]:
    return maximum(x, 0.0), where(x <= 0.0, 0.0, 1.0)


def leaky_relu(x: Value, a: Value) -> tuple[Value, Value]:
    slope = where(x > 0.0, 1.0, a)
    return x * slope, slope


def tanh(x: Value, a: Value) -> tuple[Value, Value]:
    y = maths.tanh(x)
    return y, fma(-y, y, 1.0)


def sigmoid(x: Value, a: Value) -> tuple[Value, Value]:
    y = maths.sigmoid(x)
    return y, y * (1.0 - y)


def elu(x: Value, a: Value) -> tuple[Value, Value]:
    below = a * maths.expm1(minimum(x, 0.0))
    return where(x > 0.0, x, below), where(x > 0.0, 1.0, below + a)


def selu(x: Value, a: Value) -> tuple[Value, Value]:
    y, slope = elu(x, splat(SELU_ALPHA))
    return y * SELU_SCALE, slope * SELU_SCALE


def gelu(x: Value, a: Value) -> tuple[Value, Value]:
    cdf, density = maths.normal_cdf_and_density(x)
    return x * cdf, fma(x, density, cdf)


def silu(x: Value, a: Value) -> tuple[Value, Value]:
    gate = maths.sigmoid(x)
    return x * gate, gate * fma(x, 1.0 - gate, 1.0)


def softplus(x: Value, a: Value) -> tuple[Value, Value]:
    return maths.softplus(x), maths.sigmoid(x)
