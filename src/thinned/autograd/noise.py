"""Noise that is drawn in the graph, so that each replay of a pure layer draws new values."""

import operator
from collections.abc import Sequence

import numpy as np

from thinned import prng
from thinned.autograd.variable import Variable, record
from thinned.kernels import noise
from thinned.kernels.masks import Formula
from thinned.planner import masks
from thinned.planner.operands import matrix_shape


def _drawn(formula: Formula, shape: tuple[int | Sequence[int], ...]) -> Variable:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], Sequence) else shape
    dims = tuple(map(operator.index, sizes))  # type: ignore[arg-type]
    if min(dims, default=0) < 0:
        raise ValueError(f"The sizes of noise cannot be negative, got {dims}.")
    if 0 in dims:
        return Variable(np.zeros(dims))
    size = matrix_shape(dims)
    generator = prng.generator()
    batch = Variable(np.zeros((1, 1)))  # A mask takes draws only for a batch that has rows.
    start = record(
        masks.reserve, (), (4,), (*size, True), like=batch, matrices=(generator.words,), changes=(generator,)
    )
    return record(masks.fill, (start, None), dims, (formula, *size, 0), (0.0,), like=batch)


def rand(*shape: int | Sequence[int]) -> Variable:
    """Draw uniform noise between 0 and 1.

    It comes from `prng`, so a seed and a checkpoint govern it.

    Parameters
    ----------
    *shape : int
        The length of each axis, or one tuple of them.

    Returns
    -------
    Variable
        The noise, in the given shape.

    Examples
    --------
    >>> autograd.rand(8, 4).shape
    (8, 4)
    """
    return _drawn(noise.uniform, shape)


def randn(*shape: int | Sequence[int]) -> Variable:
    """Draw standard normal noise.

    It comes from `prng`, so a seed and a checkpoint govern it.

    Parameters
    ----------
    *shape : int
        The length of each axis, or one tuple of them.

    Returns
    -------
    Variable
        The noise, in the given shape.

    Examples
    --------
    >>> mean = autograd.create_leaf(np.zeros((8, 4)), requires_grad=True)
    >>> (mean + 0.1 * autograd.randn(*mean.shape)).shape
    (8, 4)
    """
    return _drawn(noise.normal, shape)
