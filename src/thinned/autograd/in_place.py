"""PyTorch's in-place methods, and the views of a parameter's memory that users are given."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from thinned.autograd import spellings
from thinned.autograd.variable import Operand, Variable
from thinned.kernels.matrix import Array


class InPlace:
    """Methods that overwrite the array from `_writable`, and record no gradient."""

    def _writable(self) -> Array:
        raise NotImplementedError

    def _operand(self, x: Operand) -> Array:
        return x.values() if isinstance(x, Variable) else np.asarray(x)

    def _combine(self, function: Callable[..., object], other: Operand) -> Self:
        values = self._operand(other)
        target = self._writable()
        function(target, values, out=target)
        return self

    def copy_(self, source: Operand) -> Self:
        """Overwrite the values in place.

        Parameters
        ----------
        source : Variable or array-like
            The new values, which are broadcast to this shape.

        Returns
        -------
        Self
            This object, with its new values.
        """
        values = self._operand(source)
        self._writable()[...] = values
        return self

    fill_ = copy_

    def zero_(self) -> Self:
        """Set every element to 0.

        Returns
        -------
        Self
            This object, with its new values.
        """
        return self.copy_(0.0)

    def add_(self, other: Operand, *, alpha: float = 1.0) -> Self:
        """Add `alpha * other` in place.

        Parameters
        ----------
        other : Variable or array-like
            The values to add, with broadcasting.
        alpha : float, default=1.0
            The factor on `other`.

        Returns
        -------
        Self
            This object, with its new values.
        """
        return self._combine(np.add, alpha * self._operand(other))

    def sub_(self, other: Operand, *, alpha: float = 1.0) -> Self:
        """Subtract `alpha * other` in place.

        Parameters
        ----------
        other : Variable or array-like
            The values to subtract, with broadcasting.
        alpha : float, default=1.0
            The factor on `other`.

        Returns
        -------
        Self
            This object, with its new values.
        """
        return self.add_(other, alpha=-alpha)

    def mul_(self, other: Operand) -> Self:
        """Multiply by `other` in place.

        Parameters
        ----------
        other : Variable or array-like
            The factors, with broadcasting.

        Returns
        -------
        Self
            This object, with its new values.
        """
        return self._combine(np.multiply, other)

    def div_(self, other: Operand) -> Self:
        """Divide by `other` in place.

        Parameters
        ----------
        other : Variable or array-like
            The divisors, with broadcasting.

        Returns
        -------
        Self
            This object, with its new values.
        """
        return self._combine(np.divide, other)

    def clamp_(self, min: Any = None, max: Any = None) -> Self:
        """Clip each element to the bounds in place.

        Parameters
        ----------
        min : float or array-like, default=None
            The lower bound. None sets no bound.
        max : float or array-like, default=None
            The upper bound. None sets no bound.

        Returns
        -------
        Self
            This object, with its new values.
        """
        return self.copy_(self._writable().clip(min, max))


class View(InPlace, np.ndarray[Any, Any]):
    """A parameter's `.data` or `.grad`.

    Flattening a view with gaps makes a copy. That is read-only, so that a write raises and is not lost.
    """

    def _writable(self) -> Array:
        return np.asarray(self)

    @property  # type: ignore[override]
    def data(self) -> Self:
        """Itself, as in PyTorch's `p.grad.data`. NumPy would give a memoryview, which has no arithmetic."""
        return self

    @data.setter
    def data(self, values: Operand) -> None:
        self.copy_(values)

    def _guarded(self, result: Array) -> Array:
        if not self.flags.c_contiguous and not np.may_share_memory(result, self):
            result.flags.writeable = False
        return result

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._guarded(np.asarray(self).reshape(*shape, **options))

    def ravel(self, order: Any = "C") -> Any:
        return self._guarded(np.asarray(self).ravel(order))

    def copy(self, order: Any = "C") -> Any:
        return np.asarray(self).copy(order)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array  # results of arithmetic are ordinary arrays

    def __repr__(self) -> str:
        return repr(np.asarray(self))


for _name in spellings.ATTRIBUTES | spellings.ARRAY_ATTRIBUTES:
    if not hasattr(View, _name):
        setattr(View, _name, spellings.Lacking(_name, "A NumPy array, such as a .data or a .grad,"))
