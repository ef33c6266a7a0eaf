"""Activations, softmax and dropout as functions, with PyTorch's arguments."""

import functools
import math

from numpy.lib.array_utils import normalize_axis_index

from thinned.autograd.context import Mode, context
from thinned.autograd.functions import where
from thinned.autograd.variable import Operand, Variable, as_variable, record
from thinned.kernels import activations as formulas
from thinned.nn.dropout import Dropout
from thinned.nn.lacking import refuse_function
from thinned.nn.module import WHILE_SAMPLING
from thinned.planner import activations, norms
from thinned.settings import choice, number, positive

__all__ = [
    "dropout",
    "elu",
    "gelu",
    "leaky_relu",
    "log_softmax",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
__getattr__ = refuse_function


def _operand(input: Operand, inplace: bool = False) -> Variable:
    if inplace:
        raise ValueError("Activations cannot be changed in place. Leave out inplace, and use the result.")
    return as_variable(input)


def _activated(formula: formulas.Formula, x: Variable, setting: float = 0.0) -> Variable:
    return record(activations.activation, (x,), x.dims, (formula,), (setting,))


def relu(input: Operand, inplace: bool = False) -> Variable:
    """max(x, 0)."""
    return _activated(formulas.relu, _operand(input, inplace))


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Variable:
    """x above 0, and `negative_slope * x` below."""
    return _activated(formulas.leaky_relu, _operand(input, inplace), number("negative_slope", negative_slope))


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Variable:
    """x above 0, and `alpha * (exp(x) - 1)` below."""
    return _activated(formulas.elu, _operand(input, inplace), number("alpha", alpha))


def selu(input: Operand, inplace: bool = False) -> Variable:
    """The scaled ELU that keeps mean 0 and variance 1."""
    return _activated(formulas.selu, _operand(input, inplace))


def silu(input: Operand, inplace: bool = False) -> Variable:
    """x * sigmoid(x)."""
    return _activated(formulas.silu, _operand(input, inplace))


def sigmoid(input: Operand) -> Variable:
    """1 / (1 + exp(-x))."""
    return _activated(formulas.sigmoid, _operand(input))


def tanh(input: Operand) -> Variable:
    """The hyperbolic tangent."""
    return _activated(formulas.tanh, _operand(input))


def gelu(input: Operand, approximate: str = "none") -> Variable:
    """x times the normal distribution function of x, or with "tanh" that approximation of it."""
    x = _operand(input)
    if choice("approximate", approximate, ("none", "tanh")) == "none":
        return _activated(formulas.gelu, x)
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Variable:
    """log(1 + exp(beta * x)) / beta, and x itself where `beta * x` is above the threshold."""
    x = _operand(input)
    if beta == 1 and threshold >= 20:  # from there on the two agree in float32
        return _activated(formulas.softplus, x)
    scaled = x * positive("beta", beta)
    return where(scaled > threshold, x, _activated(formulas.softplus, scaled) / beta)


def _axis(x: Variable, dim: int | None) -> int:
    if dim is None and x.ndim > 2:
        raise ValueError(f"The input has {x.ndim} axes. Say which one sums to 1, such as dim=-1.")
    return normalize_axis_index(-1 if dim is None else dim, x.ndim)


def softmax(input: Operand, dim: int | None = None) -> Variable:
    """Probabilities along the axis `dim`, which a vector or a matrix may leave out for its last."""
    x = _operand(input)
    if _axis(x, dim) == x.ndim - 1:
        return record(norms.softmax, (x,), x.dims)
    return log_softmax(x, dim).exp()


def log_softmax(input: Operand, dim: int | None = None) -> Variable:
    """The logarithm of `softmax`, which stays finite where a probability would round to 0."""
    x = _operand(input)
    axis = _axis(x, dim)
    shifted = x - x.detach().max(axis, keepdims=True)
    return shifted - shifted.exp().sum(axis, keepdims=True).log()


@functools.lru_cache(64)
def _dropout_layer(p: float, mode: Mode | None) -> Dropout:
    """Layers are kept, since building one counts as an edit and so ends every recording."""
    layer = Dropout(p)
    layer._mode = mode
    return layer


def dropout(input: Operand, p: float = 0.5, training: bool = True, inplace: bool = False) -> Variable:
    """As `nn.Dropout`. Pass `self.training`, or it drops in evaluation too, as PyTorch's does."""
    x = _operand(input, inplace)
    p = number("The dropout rate p", p, 0, 1)
    if not training and training is not WHILE_SAMPLING:
        return x
    is_sampling = training is WHILE_SAMPLING or context.mode is Mode.SAMPLING
    mode = Mode.SAMPLING if is_sampling else Mode.TRAINING
    # A layer without a mode of its own follows the running Model, and so its dropout schedule.
    return _dropout_layer(p, None if mode is context.mode else mode).forward(x)
