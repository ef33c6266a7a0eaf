"""`Variable` and its arithmetic."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from thinned.autograd import indices, protocols, spellings
from thinned.autograd.methods import ArrayMethods, Axis
from thinned.autograd.recorder import recorder_of
from thinned.autograd.selection import is_at_hand, is_step_of_sequence, selected
from thinned.autograd.sparse import SparseRows
from thinned.kernels import pointwise
from thinned.kernels.matrix import Array
from thinned.planner import arithmetic, products, shapes
from thinned.planner.axes import permute
from thinned.planner.operands import Dims

_POWERS = {1.0: pointwise.copy, 2.0: pointwise.square, 0.5: pointwise.root}


class Variable(ArrayMethods):
    """A float32 array that remembers how it is computed.

    Layers and arithmetic return Variables; `create_leaf` makes one from an array. Only leaves keep
    a `.grad`. Operations run when a result is read, and give what they would have given at once.

    Parameters
    ----------
    data : array-like
        The values, of any shape. A float32 array is not copied, and a boolean array gives a condition.

    Attributes
    ----------
    dtype : dtype
        The type of the elements: bool for a condition, and otherwise float32.
    T : Variable
        The same elements with the axes reversed.
    size : int
        The number of its elements.
    requires_grad : bool
        Whether `backward` reaches it. Set it to False to freeze a parameter.
    grad : ndarray or None
        A leaf's gradient, summed over `backward` calls since it was cleared. None for other variables.
    shape : tuple of int
        Its length along each axis.
    ndim : int
        The number of its axes.

    Raises
    ------
    ValueError
        `data` does not hold real numbers.
    TypeError
        A NumPy function would cut its gradient.

    Examples
    --------
    >>> x = autograd.create_leaf([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    array([2., 4.], dtype=float32)
    """

    is_condition = False  # Its type is boolean. Kernels see 1 and 0.
    _adds_conditions = False  # It counts, where NumPy would give their "or", so it is no index.
    _may_be_pair = False  # It came from `x.max(1)`, which in PyTorch gives values and indices.

    __array__ = protocols.as_array
    __array_ufunc__ = protocols.call_ufunc
    __array_function__ = protocols.call_function
    __hash__ = object.__hash__

    def __init__(self, data: ArrayLike) -> None:
        if getattr(data, "__name__", None) == "values":
            raise TypeError(spellings.advice("x.max(axis) as values and indices"))
        super().__init__(data)
        if _is_boolean(data):
            self.is_condition = True

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements: bool for a condition, and otherwise float32."""
        return np.dtype(bool if self.is_condition else np.float32)

    @property
    def data(self) -> Array:
        """The values. Writes to it take effect on the operations that follow. A condition's are read-only."""
        if not self.is_condition:
            return super().data
        truths = np.asarray(self.values() != 0)
        truths.flags.writeable = False
        return truths

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = self._checked(values, "data")

    @staticmethod
    def owning(values: Array | SparseRows) -> Variable:
        """Return a variable for values, of any type, that nobody else holds."""
        variable = Variable.__new__(Variable)
        variable.receive(values)
        return variable

    def detach(self) -> Variable:
        """Cut the values off from the gradient.

        Returns
        -------
        Variable
            The same values, through which no gradient passes.
        """
        result = record(arithmetic.compute, (self,), self.dims, (pointwise.copy,), differentiable=False)
        return typed_like(result, self)

    def copy(self) -> Variable:
        """Copy the values into memory of their own.

        Returns
        -------
        Variable
            The copy, through which the gradient passes.
        """
        return typed_like(computed(pointwise.copy, self), self)

    def __add__(self, other: Operand) -> Variable:
        result = computed(pointwise.add, self, other)
        if (self.is_condition or self._adds_conditions) and _is_boolean(other):
            result._adds_conditions = True
        return result

    def __sub__(self, other: Operand) -> Variable:
        return computed(pointwise.subtract, self, other)

    def __rsub__(self, other: Operand) -> Variable:
        return computed(pointwise.subtract, other, self)

    def __mul__(self, other: Operand) -> Variable:
        result = computed(pointwise.multiply, self, other)
        return typed_like(result, other) if self.is_condition else result

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Operand) -> Variable:
        return computed(pointwise.divide, self, other)

    def __rtruediv__(self, other: Operand) -> Variable:
        return computed(pointwise.divide, other, self)

    def __neg__(self) -> Variable:
        return computed(pointwise.negative, self)

    def __pow__(self, exponent: float) -> Variable:
        if isinstance(exponent, Variable):
            raise TypeError("The exponent must be a number. For a Variable, use (x.log() * exponent).exp().")
        formula = _POWERS.get(float(exponent))
        return computed(formula, self) if formula else computed(pointwise.power, self, float(exponent))

    def __matmul__(self, other: Operand) -> Variable:
        return protocols.UFUNCS[np.matmul](self, other)  # type: ignore[return-value]

    def __rmatmul__(self, other: Operand) -> Variable:
        return as_variable(other) @ self

    def __lt__(self, other: Operand) -> Variable:
        return compared(pointwise.less, self, other)

    def __le__(self, other: Operand) -> Variable:
        return compared(pointwise.at_most, self, other)

    def __gt__(self, other: Operand) -> Variable:
        return compared(pointwise.less, other, self)

    def __ge__(self, other: Operand) -> Variable:
        return compared(pointwise.at_most, other, self)

    def _compares_with(self, other: object) -> bool:
        """Two parameters are equal only if they are one, so that a list of them can be searched."""
        if isinstance(other, Variable):
            return Variable in (type(self), type(other))
        return isinstance(other, int | float | np.ndarray | np.number)

    def __eq__(self, other: Any) -> Any:
        return compared(pointwise.equal, self, other) if self._compares_with(other) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return compared(pointwise.unequal, self, other) if self._compares_with(other) else NotImplemented

    def __and__(self, other: Operand) -> Variable:
        return _joined(pointwise.multiply, self, other)

    def __or__(self, other: Operand) -> Variable:
        return _joined(pointwise.maximum, self, other)

    def __xor__(self, other: Operand) -> Variable:
        return _joined(pointwise.unequal, self, other)

    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__

    def __invert__(self) -> Variable:
        return _joined(pointwise.unequal, self, True)

    def exp(self) -> Variable:
        """Compute the exponential of each element.

        Returns
        -------
        Variable
            The result, in the same shape.
        """
        return computed(pointwise.exp, self)

    def log(self) -> Variable:
        """Compute the natural logarithm of each element.

        Returns
        -------
        Variable
            The result, in the same shape.
        """
        return computed(pointwise.log, self)

    def sqrt(self) -> Variable:
        """Compute the square root of each element.

        Returns
        -------
        Variable
            The result, in the same shape.
        """
        return computed(pointwise.root, self)

    def abs(self) -> Variable:
        """Compute the absolute value of each element.

        Returns
        -------
        Variable
            The result, in the same shape.
        """
        return computed(pointwise.absolute, self)

    __abs__ = abs

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Variable:
        """Clip each element to the bounds. At a bound the gradient passes.

        Parameters
        ----------
        min : Variable or array-like, default=None
            The lower bound. None sets no bound.
        max : Variable or array-like, default=None
            The upper bound. None sets no bound.

        Returns
        -------
        Variable
            The clipped values.
        """
        return computed(
            pointwise.clip, self, -math.inf if min is None else min, math.inf if max is None else max
        )

    def _reduced(self, kind: str, axis: Axis, keepdims: bool, others: dict[str, object]) -> Variable:
        if others:
            spellings.refuse_keywords(others)
        ndim = len(self.dims)
        axes = tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))
        dims = self.dims if keepdims and axes == (1,) and ndim == 2 else self.shape
        if kind in ("max", "min") and 0 in (dims[k] for k in axes):
            raise ValueError(f"An empty axis has no {kind}. The shape is {dims}.")
        dims = tuple(1 if k in axes else n for k, n in enumerate(dims) if keepdims or k not in axes)
        return record(arithmetic.reduce, (self,), dims, (kind, axes))

    def sum(self, axis: Axis = None, keepdims: bool = False, **others: object) -> Variable:
        """Sum along the axes, accumulating in float64.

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
            The sum.
        """
        return self._reduced("sum", axis, keepdims, others)

    def mean(self, axis: Axis = None, keepdims: bool = False, **others: object) -> Variable:
        """Average along the axes, accumulating in float64.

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
            The mean.
        """
        return self._reduced("mean", axis, keepdims, others)

    def _extreme(self, kind: str, axis: Axis = None, keepdims: bool = False, **others: object) -> Variable:
        if isinstance(axis, Variable):
            raise TypeError(spellings.advice("x.max(other)"))
        return typed_like(self._reduced(kind, axis, keepdims, others), self)

    def max(self, *arguments: Any, **options: Any) -> Variable:
        """Find the maximum along the axes. Tied elements share the gradient.

        Parameters
        ----------
        *arguments : tuple
            The arguments `axis` and `keepdims` by position, as for `sum`.
        **options : dict
            The same arguments by keyword.

        Returns
        -------
        Variable
            The maximum. Unlike in PyTorch, no indices come with it: `argmax` gives those.
        """
        result = self._extreme("max", *arguments, **options)
        result._may_be_pair = bool(arguments)
        return result

    def min(self, *arguments: Any, **options: Any) -> Variable:
        """Find the minimum along the axes. Tied elements share the gradient.

        Parameters
        ----------
        *arguments : tuple
            The arguments `axis` and `keepdims` by position, as for `sum`.
        **options : dict
            The same arguments by keyword.

        Returns
        -------
        Variable
            The minimum. Unlike in PyTorch, no indices come with it: `argmin` gives those.
        """
        result = self._extreme("min", *arguments, **options)
        result._may_be_pair = bool(arguments)
        return result

    def reshape(self, *shape: Any) -> Variable:
        """Give the elements another shape.

        Parameters
        ----------
        *shape : int
            The length of each axis, or one tuple of them. One length may be -1, and is then inferred.

        Returns
        -------
        Variable
            The same elements in that shape.
        """
        wanted = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        dims = indices.reshaped(self.shape, tuple(map(operator.index, wanted)))
        result = record(shapes.reshape, (self,), dims)
        return _as_condition(result) if self.is_condition else result

    @property
    def T(self) -> Variable:
        """The same elements with the axes reversed."""
        return typed_like(record(shapes.transpose, (self,), self.shape[::-1]), self)

    def transpose(self, *axes: Any) -> Variable:
        """Permute the axes, as NumPy does. To exchange two of them, use `swapaxes`.

        Parameters
        ----------
        *axes : int
            The new order of all the axes, or one tuple of them. With none, the axes are reversed.

        Returns
        -------
        Variable
            The same elements with the axes in that order.
        """
        given = axes[0] if len(axes) == 1 and not isinstance(axes[0], int) else axes
        if not axes or given is None:
            return self.T
        order = normalize_axis_tuple(given, self.ndim)
        if len(axes) == 2 and (self.ndim, order) != (2, (1, 0)):  # PyTorch would give another result.
            raise ValueError(spellings.advice("x.transpose(a, b)"))
        if len(order) != self.ndim:
            raise ValueError(f"The axes {order} must name each of the {self.ndim} axes once.")
        if order == tuple(range(self.ndim)):
            return self.copy()
        if order == (1, 0):
            return self.T
        return typed_like(record(permute, (self,), tuple(self.shape[axis] for axis in order), order), self)

    def __iter__(self) -> Iterator[Variable]:
        if self._may_be_pair and len(self) == 2:
            raise TypeError(spellings.advice("x.max(axis) as values and indices"))
        return (self[k,] for k in range(len(self)))

    def __getitem__(self, index: Any) -> Variable:
        if self._may_be_pair and type(index) is int and index in (0, 1):
            raise TypeError(spellings.advice("x.max(axis) as values and indices"))
        items = index if isinstance(index, tuple) else (index,)
        if (key := indices.basic_key(items)) is not None:
            dims = indices.subscripted(self.shape, key)
            if is_at_hand(self) or is_step_of_sequence(self, dims):
                result = selected(Variable, self, shapes.as_key(key), repeats=False)
            else:
                result = record(shapes.subscript, (self,), dims, key)
            return _as_condition(result) if self.is_condition else result
        for position, item in enumerate(items):
            is_numeric = isinstance(item, Variable) and not item.is_condition
            if is_numeric and (
                item._adds_conditions or indices.could_be_mask(self.shape, items, position, item.values())
            ):
                raise IndexError(indices.AMBIGUOUS)
        items = tuple(index_array(item) if isinstance(item, Variable) else item for item in items)
        if is_at_hand(self):
            return typed_like(selected(Variable, self, items, repeats=True), self)
        rows, columns = (np.asarray(each[items]) for each in shapes.indices(self.shape))
        places = Variable.owning(np.stack([rows.reshape(-1), columns.reshape(-1)]))
        return typed_like(record(shapes.gather, (self, places), rows.shape), self)


Operand = Variable | ArrayLike
record = recorder_of(Variable)


def _is_boolean(x: object) -> bool:
    if isinstance(x, Variable):
        return x.is_condition
    return np.asarray(x).dtype.kind == "b"


def _as_condition(result: Variable) -> Variable:
    result.is_condition = True
    return result


def typed_like(result: Variable, *sources: Operand) -> Variable:
    """Return the new result of an operation, as a condition if all its sources are boolean."""
    for x in sources:
        if not _is_boolean(x):
            return result
    return _as_condition(result)


def _joined(formula: pointwise.Formula, a: Operand, b: Operand) -> Variable:
    if not (_is_boolean(a) and _is_boolean(b)):
        raise TypeError(
            "&, |, ^ and ~ take conditions. Put each comparison in brackets, as in (x > 0) & (x < 1), and "
            "turn numbers into a condition with x != 0."
        )
    return compared(formula, a, b)


_broadcast = functools.lru_cache(1024)(np.broadcast_shapes)


def index_array(variable: Variable) -> Array:
    """Return its values as booleans, if it is a comparison, or else as integers."""
    values = variable.values()
    if variable.is_condition:
        return values.astype(bool)
    if not (np.abs(values) <= 2**24).all() or (values != np.floor(values)).any():
        raise ValueError("Indices must be whole numbers. As floats they are exact only up to 16,777,216.")
    return values.astype(np.int64)


def as_variable(x: Operand) -> Variable:
    if isinstance(x, Variable):
        return x
    if hasattr(x, "tocsr"):
        return Variable.owning(copy.deepcopy(SparseRows.of(x)))
    return Variable(x)


def computed(formula: pointwise.Formula, *given: Operand, differentiable: bool = True) -> Variable:
    """Return a formula of each element, with broadcasting."""
    operands: list[Variable | float] = []
    dims: Dims = ()
    for x in given:
        if not isinstance(x, (float, int)):
            x = x if isinstance(x, Variable) else as_variable(x)
            if x.dims != dims:
                dims = _broadcast(dims, x.dims) if dims else x.dims
        operands.append(x)
    if len(dims) > 2:  # only a matrix keeps rows whose number is still open
        dims = _broadcast(*(x.shape for x in operands if isinstance(x, Variable)))
    return record(arithmetic.compute, operands, dims, (formula,), differentiable=differentiable)


def compared(formula: pointwise.Formula, a: Operand, b: Operand) -> Variable:
    """Return the condition that a formula gives as 1 and 0."""
    return _as_condition(computed(formula, a, b, differentiable=False))


def product(x: Variable, w: Variable, bias: Variable | None = None, flipped: bool = False) -> Variable:
    """Return x @ w + bias along the last axis of x. With `flipped`, w is a linear layer's weight."""
    width = w.dims[0 if flipped else 1]
    dims = x.dims
    dims = (dims[0], width) if len(dims) == 2 else (*dims[:-1], width)
    return record(products.product, (x, w, bias), dims, (flipped,))
