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
        """Convert the values to Python's numbers.

        Returns
        -------
        list or scalar
            The values as nested lists, or one number if there are no axes.
        """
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
        """Test whether any element along the axes is not 0.

        Parameters
        ----------
        axis : int or tuple of int, default=None
            The axis or axes to reduce. None reduces all of them.
        keepdims : bool, default=False
            Whether the reduced axes stay in the result, with length 1.
        **others : dict
            Any other keyword raises TypeError. For one of PyTorch's, such as `dim`, the error names ours.

        Returns
        -------
        Variable
            A condition, which holds booleans.
        """
        return (self != 0).sum(axis, keepdims, **others) > 0

    def all(self: Any, axis: Axis = None, keepdims: bool = False, **others: object) -> Any:
        """Test whether all elements along the axes are not 0.

        Parameters
        ----------
        axis : int or tuple of int, default=None
            The axis or axes to reduce. None reduces all of them.
        keepdims : bool, default=False
            Whether the reduced axes stay in the result, with length 1.
        **others : dict
            Any other keyword raises TypeError. For one of PyTorch's, such as `dim`, the error names ours.

        Returns
        -------
        Variable
            A condition, which holds booleans.
        """
        return (self == 0).sum(axis, keepdims, **others) == 0

    def var(
        self: Any, axis: Axis = None, *, ddof: float | None = None, keepdims: bool = False, **others: object
    ) -> Any:
        """Compute the variance along the axes.

        Parameters
        ----------
        axis : int or tuple of int, default=None
            The axis or axes to reduce. None reduces all of them.
        ddof : float, default=None
            The divisor is the number of elements minus `ddof`. A Variable with a gradient requires it,
            because the default is 0 in NumPy and 1 in PyTorch. For any other, None means 0.
        keepdims : bool, default=False
            Whether the reduced axes stay in the result, with length 1.
        **others : dict
            Any other keyword raises TypeError. For one of PyTorch's, such as `dim`, the error names ours.

        Returns
        -------
        Variable
            The variance.
        """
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
        """Compute the standard deviation along the axes.

        Parameters
        ----------
        axis : int or tuple of int, default=None
            The axis or axes to reduce. None reduces all of them.
        **options : dict
            The keywords `ddof` and `keepdims`, as for `var`.

        Returns
        -------
        Variable
            The square root of `var`.
        """
        return self.var(axis, **options).sqrt()

    def cumsum(self: Any, axis: int | None = None, **others: object) -> Any:
        """Compute the cumulative sum along an axis, accumulating in float64.

        Parameters
        ----------
        axis : int, default=None
            The axis to sum along. None flattens the values first.
        **others : dict
            Any other keyword raises TypeError. For one of PyTorch's, such as `dim`, the error names ours.

        Returns
        -------
        Variable
            The cumulative sums.
        """
        if others:
            spellings.refuse_keywords(others)
        return np.cumsum(self, axis)

    def dot(self: Any, other: Any) -> Any:
        """Compute the dot product, as NumPy does.

        Parameters
        ----------
        other : Variable or array-like
            The vector or matrix on the right.

        Returns
        -------
        Variable
            The product.
        """
        return np.dot(self, other)

    def ravel(self: Any, *axes: object, **others: object) -> Any:
        """Flatten to one axis.

        Parameters
        ----------
        *axes : tuple
            PyTorch's range of axes is not supported, and raises TypeError. Use `reshape` for that.
        **others : dict
            Any other keyword raises TypeError. For one of PyTorch's, such as `dim`, the error names ours.

        Returns
        -------
        Variable of shape (size,)
            All the elements, in row-major order.
        """
        if others:
            spellings.refuse_keywords(others)
        if axes:
            raise TypeError(spellings.advice("x.flatten(axis)"))
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self: Any, axis: Axis = None, **others: object) -> Any:
        """Remove axes of length 1.

        Parameters
        ----------
        axis : int or tuple of int, default=None
            The axes to remove. None removes all that have length 1.
        **others : dict
            Any other keyword raises TypeError. For one of PyTorch's, such as `dim`, the error names ours.

        Returns
        -------
        Variable
            The same elements, without those axes.
        """
        if others:
            spellings.refuse_keywords(others)
        return self.reshape(np.broadcast_to(0, self.shape).squeeze(axis).shape)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Any:
        """Exchange two axes.

        Parameters
        ----------
        axis1 : int
            The first axis.
        axis2 : int
            The second axis.

        Returns
        -------
        Variable
            The same elements, with those axes exchanged.
        """
        order = list(range(self.ndim))
        first = normalize_axis_index(axis1, self.ndim)
        second = normalize_axis_index(axis2, self.ndim)
        order[first], order[second] = second, first
        return self.transpose(order)


for _name in spellings.ATTRIBUTES:
    setattr(ArrayMethods, _name, spellings.Lacking(_name))
