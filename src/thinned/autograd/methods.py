"""The methods of an array that follow from a Variable's own operations, and its conversions to numbers."""

from __future__ import annotations

import math
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from thinned.autograd import protocols, spellings
from thinned.autograd.traced import Traced

Axis = int | tuple[int, ...] | None


class ArrayMethods(Traced):
    """The base of `Variable`, which each `self` is. It cannot be named here, since it imports this."""

    argmax = protocols.array_method("argmax")
    argmin = protocols.array_method("argmin")
    argsort = protocols.array_method("argsort")
    astype = protocols.array_method("astype")
    nonzero = protocols.array_method("nonzero")
    prod = protocols.array_method("prod")
    round = protocols.array_method("round")

    @property
    def size(self) -> int:
        """The number of its elements."""
        return spellings.Size(math.prod(self.shape))

    def tolist(self) -> Any:
        """The values as nested lists of Python's numbers."""
        return self.data.tolist()

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, ndigits: int | None = None) -> float:
        return round(self.item(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise TypeError(spellings.advice("x[...] = value"))

    def __floordiv__(self, other: Any) -> Any:
        return np.floor_divide(self, other)  # type: ignore[call-overload]

    def __mod__(self, other: Any) -> Any:
        return np.remainder(self, other)  # type: ignore[call-overload]

    def any(self: Any, axis: Axis = None, keepdims: bool = False, **others: object) -> Any:
        """As in NumPy. The result is a condition."""
        return (self != 0).sum(axis, keepdims, **others) > 0

    def all(self: Any, axis: Axis = None, keepdims: bool = False, **others: object) -> Any:
        """As in NumPy. The result is a condition."""
        return (self == 0).sum(axis, keepdims, **others) == 0

    def var(
        self: Any, axis: Axis = None, *, ddof: float | None = None, keepdims: bool = False, **others: object
    ) -> Any:
        """As in NumPy. With a gradient it needs `ddof`, whose default is 0 in NumPy and 1 in PyTorch."""
        if others:
            spellings.refuse_keywords(others)
        if ddof is None and self.tracked:
            raise TypeError(spellings.advice("x.var() or x.std() without ddof"))
        squares = (self - self.mean(axis, keepdims=True)) ** 2
        if not ddof:
            return squares.mean(axis, keepdims)
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        count = math.prod(self.shape[k] for k in axes)
        return squares.sum(axis, keepdims) / max(count - ddof, 0)

    def std(self, axis: Axis = None, **options: Any) -> Any:
        """The square root of `var`, with the same arguments."""
        return self.var(axis, **options).sqrt()

    def cumsum(self: Any, axis: int | None = None, **others: object) -> Any:
        """As in NumPy, added up in float64."""
        if others:
            spellings.refuse_keywords(others)
        return np.cumsum(self, axis)

    def dot(self: Any, other: Any) -> Any:
        """As in NumPy, for a vector or a matrix on the right."""
        return np.dot(self, other)

    def ravel(self: Any, *axes: object, **others: object) -> Any:
        """All its elements along one axis."""
        if others:
            spellings.refuse_keywords(others)
        if axes:
            raise TypeError(spellings.advice("x.flatten(axis)"))
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self: Any, axis: Axis = None, **others: object) -> Any:
        """Without those axes of length 1, or without all of them."""
        if others:
            spellings.refuse_keywords(others)
        return self.reshape(np.broadcast_to(0, self.shape).squeeze(axis).shape)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Any:
        """With those two axes exchanged."""
        order = list(range(self.ndim))
        first = normalize_axis_index(axis1, self.ndim)
        second = normalize_axis_index(axis2, self.ndim)
        order[first], order[second] = second, first
        return self.transpose(order)


for _name in spellings.ATTRIBUTES:
    setattr(ArrayMethods, _name, spellings.Lacking(_name))
