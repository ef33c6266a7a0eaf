"""Initial weights. Each function gives an (n_out, n_in) array, drawn from the thread's generator."""

import math

import numpy as np

from thinned import prng
from thinned.kernels.matrix import Array


def uniform(bound: float, *shape: int) -> Array:
    return ((2 * prng.generator().randf_array(*shape) - 1) * bound).astype(np.float32)  # type: ignore[no-any-return]


def normal(spread: float, *shape: int) -> Array:
    radius, angle = prng.generator().randf_array(2, *shape)  # Box and Muller
    values: Array = spread * np.sqrt(-2 * np.log1p(-radius)) * np.cos(2 * np.pi * angle)
    return values.astype(np.float32)


def default(n_in: int, n_out: int) -> Array:
    """PyTorch's: uniform within 1 / sqrt(n_in)."""
    return uniform(1 / math.sqrt(n_in), n_out, n_in)


def xavier_uniform(n_in: int, n_out: int) -> Array:
    """Draw uniform weights with variance 2 / (n_in + n_out), which suits tanh and sigmoid.

    Parameters
    ----------
    n_in : int
        The number of input features.
    n_out : int
        The number of output features.

    Returns
    -------
    ndarray of shape (n_out, n_in)
        The weights, as float32.

    Examples
    --------
    >>> nn.Linear(4, 3, init=nn.xavier_uniform).weight.shape
    (3, 4)
    """
    return uniform(math.sqrt(6 / (n_in + n_out)), n_out, n_in)


def xavier_normal(n_in: int, n_out: int) -> Array:
    """Draw normal weights with variance 2 / (n_in + n_out), which suits tanh and sigmoid.

    Parameters
    ----------
    n_in : int
        The number of input features.
    n_out : int
        The number of output features.

    Returns
    -------
    ndarray of shape (n_out, n_in)
        The weights, as float32.

    Examples
    --------
    >>> nn.Linear(4, 3, init=nn.xavier_normal).weight.shape
    (3, 4)
    """
    return normal(math.sqrt(2 / (n_in + n_out)), n_out, n_in)


def kaiming_uniform(n_in: int, n_out: int) -> Array:
    """Draw uniform weights with variance 2 / n_in, which suits ReLU.

    Parameters
    ----------
    n_in : int
        The number of input features.
    n_out : int
        The number of output features.

    Returns
    -------
    ndarray of shape (n_out, n_in)
        The weights, as float32.

    Examples
    --------
    >>> nn.Linear(4, 3, init=nn.kaiming_uniform).weight.shape
    (3, 4)
    """
    return uniform(math.sqrt(6 / n_in), n_out, n_in)


def kaiming_normal(n_in: int, n_out: int) -> Array:
    """Draw normal weights with variance 2 / n_in, which suits ReLU.

    Parameters
    ----------
    n_in : int
        The number of input features.
    n_out : int
        The number of output features.

    Returns
    -------
    ndarray of shape (n_out, n_in)
        The weights, as float32.

    Examples
    --------
    >>> nn.Linear(4, 3, init=nn.kaiming_normal).weight.shape
    (3, 4)
    """
    return normal(math.sqrt(2 / n_in), n_out, n_in)
