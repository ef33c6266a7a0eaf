"""What an index of a Variable means, and the shapes that indexing and reshaping give."""

import functools
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from thinned.autograd.traced import Traced
from thinned.kernels.matrix import Array
from thinned.planner import shapes
from thinned.planner.operands import Dims

AMBIGUOUS = (
    "This index holds numbers, but it may be meant as a mask. For a mask, write x[index != 0], or join "
    "comparisons with &, | and ~. For positions, write x[index.data.astype(int)]."
)


def basic_key(items: tuple[object, ...]) -> tuple[Hashable, ...] | None:
    """Return a basic index (integers, slices, None, Ellipsis) as `shapes.as_key` takes it, or else None."""
    key: list[Hashable] = []
    for item in items:
        if type(item) is slice:
            key.append(tuple([end and operator.index(end) for end in (item.start, item.stop, item.step)]))
        elif item is None or item is Ellipsis or type(item) is int or isinstance(item, np.integer):
            key.append(item)
        else:
            return None
    return tuple(key)


@functools.lru_cache(1024)
def subscripted(dims: Dims, key: tuple[Hashable, ...]) -> Dims:
    return tuple(np.broadcast_to(0, dims)[shapes.as_key(key)].shape)


@functools.lru_cache(1024)
def reshaped(dims: Dims, wanted: Dims) -> Dims:
    return np.broadcast_to(0, dims).reshape(wanted).shape


def could_be_mask(dims: Dims, items: tuple[object, ...], position: int, values: Array) -> bool:
    """Return whether the floats at that position of an index are all 0 or 1, and would fit as a mask.

    Beside an array of positions they are labels, as in `scores[np.arange(n), labels]`.
    """
    if values.dtype.kind != "f" or not values.ndim or not values.size or not np.isin(values, (0, 1)).all():
        return False
    if any(isinstance(item, np.ndarray | list | range) for item in items):
        return False
    trial: list[Any] = [0 if isinstance(item, Traced) else item for item in items]
    trial[position] = np.zeros(len(values), bool)
    try:
        np.broadcast_to(0, dims)[tuple(trial)]
    except IndexError:
        return False
    return True
