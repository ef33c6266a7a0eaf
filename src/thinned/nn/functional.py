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
    """Apply the rectified linear unit, max(x, 0).

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    inplace : bool, default=False
        Only False is supported, since Variables cannot be changed in place.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.relu, _operand(input, inplace))


def leaky_relu(input: Operand, negative_slope: float = 0.01, inplace: bool = False) -> Variable:
    """Apply the leaky rectifier: x above 0, and `negative_slope * x` below.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    negative_slope : float, default=0.01
        The slope below 0.
    inplace : bool, default=False
        Only False is supported, since Variables cannot be changed in place.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.leaky_relu, _operand(input, inplace), number("negative_slope", negative_slope))


def elu(input: Operand, alpha: float = 1.0, inplace: bool = False) -> Variable:
    """Apply the exponential linear unit: x above 0, and `alpha * (exp(x) - 1)` below.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    alpha : float, default=1.0
        The output tends to -alpha far below 0.
    inplace : bool, default=False
        Only False is supported, since Variables cannot be changed in place.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.elu, _operand(input, inplace), number("alpha", alpha))


def selu(input: Operand, inplace: bool = False) -> Variable:
    """Apply the scaled ELU that keeps mean 0 and variance 1.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    inplace : bool, default=False
        Only False is supported, since Variables cannot be changed in place.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.selu, _operand(input, inplace))


def silu(input: Operand, inplace: bool = False) -> Variable:
    """Apply the sigmoid linear unit, x * sigmoid(x).

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    inplace : bool, default=False
        Only False is supported, since Variables cannot be changed in place.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.silu, _operand(input, inplace))


def sigmoid(input: Operand) -> Variable:
    """Apply the logistic function, 1 / (1 + exp(-x)).

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.sigmoid, _operand(input))


def tanh(input: Operand) -> Variable:
    """Apply the hyperbolic tangent.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    return _activated(formulas.tanh, _operand(input))


def gelu(input: Operand, approximate: str = "none") -> Variable:
    """Apply the Gaussian error linear unit: x times the normal distribution function of x.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    approximate : {"none", "tanh"}, default="none"
        With "tanh", the distribution function is approximated through the hyperbolic tangent.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
    x = _operand(input)
    if choice("approximate", approximate, ("none", "tanh")) == "none":
        return _activated(formulas.gelu, x)
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def softplus(input: Operand, beta: float = 1.0, threshold: float = 20.0) -> Variable:
    """Apply the smooth rectifier, log(1 + exp(beta * x)) / beta.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    beta : float, default=1.0
        The sharpness of the bend, above 0.
    threshold : float, default=20.0
        Where `beta * x` is above this, the output is x itself.

    Returns
    -------
    Variable
        The activations, in the shape of the input.
    """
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
    """Turn logits into probabilities along an axis.

    Parameters
    ----------
    input : Variable or array-like
        The logits.
    dim : int, default=None
        The axis along which the probabilities sum to 1. For a vector or a matrix, None means the last.

    Returns
    -------
    Variable
        The probabilities, in the shape of the input.
    """
    x = _operand(input)
    if _axis(x, dim) == x.ndim - 1:
        return record(norms.softmax, (x,), x.dims)
    return log_softmax(x, dim).exp()


def log_softmax(input: Operand, dim: int | None = None) -> Variable:
    """Compute the logarithm of `softmax`, which stays finite where a probability would round to 0.

    Parameters
    ----------
    input : Variable or array-like
        The logits.
    dim : int, default=None
        The axis along which the probabilities sum to 1. For a vector or a matrix, None means the last.

    Returns
    -------
    Variable
        The log probabilities, in the shape of the input.
    """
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
    """Zero each element with probability `p` and scale the others by 1 / (1 - p), as `nn.Dropout` does.

    Parameters
    ----------
    input : Variable or array-like
        The input, of any shape.
    p : float, default=0.5
        The probability of dropping an element.
    training : bool, default=True
        Whether to drop. Pass `self.training`, or it drops in evaluation too, as PyTorch's does.
    inplace : bool, default=False
        Only False is supported, since Variables cannot be changed in place.

    Returns
    -------
    Variable
        The result, in the shape of the input.
    """
    x = _operand(input, inplace)
    p = number("The dropout rate p", p, 0, 1)
    if not training and training is not WHILE_SAMPLING:
        return x
    is_sampling = training is WHILE_SAMPLING or context.mode is Mode.SAMPLING
    mode = Mode.SAMPLING if is_sampling else Mode.TRAINING
    # A layer without a mode of its own follows the running Model, and so its dropout schedule.
    return _dropout_layer(p, None if mode is context.mode else mode).forward(x)
