"""exp, log and their relatives on float32 vectors, good to a few units in the last place."""

import math
from collections.abc import Sequence

from thinned.kernels.lang.bridge import inline
from thinned.kernels.lang.expressions import F32, I32, Value
from thinned.kernels.lang.vectors import fma, maximum, minimum, where

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = 355 / 512  # has few bits, so that its multiples are exact


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result  # type: ignore[return-value]


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """2**n and exp(r) - 1, where x = n * ln 2 + r."""
    x = minimum(maximum(x, -88.0), 89.0)  # the ends give a power of 0 and of infinity
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, _LN2_HIGH - math.log(2), fma(n, -_LN2_HIGH, x))
    power = ((rounded.bits_as(I32) + 127) << 23).bits_as(F32)
    return power, fma(r * r, _polynomial(r, [1 / math.factorial(k) for k in range(2, 8)]), r)


@inline
def exp(x: Value) -> Value:
    power, rest = _exp_parts(x)
    return power * (rest + 1.0)


def expm1(x: Value) -> Value:
    """For x up to 88."""
    power, rest = _exp_parts(x)
    return fma(power, rest, power - 1.0)  # type: ignore[no-any-return]


def log1p(x: Value) -> Value:
    """For x from -0.5 to 1, by the series of 2 * atanh(x / (2 + x))."""
    s = x / (x + 2.0)
    return s * _polynomial(s * s, [2 / k for k in range(1, 17, 2)])


@inline
def log(x: Value) -> Value:
    """For finite, normal x above 0."""
    bits = x.bits_as(I32)
    mantissa = ((bits & 0x007FFFFF) | 0x3F800000).bits_as(F32)  # from 1 to 2
    exponent = ((bits >> 23) - 127).to(F32)
    high = mantissa > math.sqrt(2)
    rest = log1p(where(high, mantissa * 0.5, mantissa) - 1.0)
    return fma(where(high, exponent + 1.0, exponent), math.log(2), rest)  # type: ignore[no-any-return]


def tanh(x: Value) -> Value:
    grown = expm1(minimum(x + x, 40.0))
    return grown / (grown + 2.0)


def sigmoid(x: Value) -> Value:
    return 1.0 / (exp(-x) + 1.0)  # type: ignore[no-any-return]


def softplus(x: Value) -> Value:
    return maximum(x, 0.0) + log1p(exp(-abs(x)))  # type: ignore[no-any-return]


def normal_cdf_and_density(x: Value) -> tuple[Value, Value]:
    """By formula 26.2.17 of Abramowitz and Stegun, whose absolute error is below 7.5e-8."""
    density = exp(x * x * -0.5) * (2 * math.pi) ** -0.5
    t = 1.0 / fma(abs(x), 0.2316419, 1.0)
    tail = density * t * _polynomial(t, [0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429])
    return where(x < 0.0, tail, 1.0 - tail), density
