"""`Variable` and its arithmetic."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike

from thinned.autograd import protocols
from thinned.autograd.recorder import recorder_of
from thinned.autograd.selection import is_at_hand, is_step_of_sequence, selected
from thinned.autograd.sparse import SparseRows
from thinned.autograd.traced import Traced
from thinned.kernels import pointwise
from thinned.kernels.matrix import Array
from thinned.planner import arithmetic, products, shapes
from thinned.planner.values import Dims

Axis = int | tuple[int, ...] | None
_POWERS = {1.0: pointwise.copy, 2.0: pointwise.square, 0.5: pointwise.root}


class Variable(Traced):
    """A float32 array that remembers how it is computed.

    Layers and arithmetic return Variables; `create_leaf` makes one from an array. Only leaves keep
    a `.grad`. Operations run when a result is read, and give what they would have given at once.

    Args:
        data: An array of any shape. One of float32 is not copied.

    Raises:
        ValueError: `data` does not hold real numbers.
        TypeError: A NumPy function would cut its gradient.

    Example:
        >>> x = autograd.create_leaf([1.0, 2.0], requires_grad=True)
        >>> (x * x).sum().backward()
        >>> x.grad
        array([2., 4.], dtype=float32)
    """

    is_condition = False  # it came from a comparison, and indexes as booleans do

    __array__ = protocols.as_array
    __array_ufunc__ = protocols.call_ufunc
    __array_function__ = protocols.call_function
    __hash__ = object.__hash__

    @staticmethod
    def owning(values: Array | SparseRows) -> Variable:
        """A variable for values, of any type, that nobody else holds."""
        variable = Variable.__new__(Variable)
        variable.receive(values)
        return variable

    def detach(self) -> Variable:
        """The same values, cut off from the gradient."""
        return record(arithmetic.compute, (self,), self.dims, (pointwise.copy,), differentiable=False)

    def __add__(self, other: Operand) -> Variable:
        return computed(pointwise.add, self, other)

    def __sub__(self, other: Operand) -> Variable:
        return computed(pointwise.subtract, self, other)

    def __rsub__(self, other: Operand) -> Variable:
        return computed(pointwise.subtract, other, self)

    def __mul__(self, other: Operand) -> Variable:
        return computed(pointwise.multiply, self, other)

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

    def __ne__(self, other: object) -> Any:
        return (self == other) == 0 if self._compares_with(other) else NotImplemented

    def exp(self) -> Variable:
        """e to the power of each element."""
        return computed(pointwise.exp, self)

    def log(self) -> Variable:
        """The natural logarithm."""
        return computed(pointwise.log, self)

    def sqrt(self) -> Variable:
        """The square root."""
        return computed(pointwise.root, self)

    def abs(self) -> Variable:
        """The absolute value."""
        return computed(pointwise.absolute, self)

    __abs__ = abs

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Variable:
        """As in NumPy: each element within the bounds. None is no bound. At a bound the gradient passes."""
        return computed(
            pointwise.clip, self, -math.inf if min is None else min, math.inf if max is None else max
        )

    def _reduced(self, kind: str, axis: Axis, keepdims: bool) -> Variable:
        ndim = len(self.dims)
        axes = tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))
        dims = self.dims if keepdims and axes == (1,) and ndim == 2 else self.shape
        if kind in ("max", "min") and 0 in (dims[k] for k in axes):
            raise ValueError(f"An empty axis has no {kind}. The shape is {dims}.")
        dims = tuple(1 if k in axes else n for k, n in enumerate(dims) if keepdims or k not in axes)
        return record(arithmetic.reduce, (self,), dims, (kind, axes))

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Variable:
        """As in NumPy, added up in float64."""
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Variable:
        """As in NumPy, added up in float64."""
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Axis = None, keepdims: bool = False) -> Variable:
        """As in NumPy. Equal largest elements share the gradient."""
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Axis = None, keepdims: bool = False) -> Variable:
        """As in NumPy. Equal smallest elements share the gradient."""
        return self._reduced("min", axis, keepdims)

    def reshape(self, *shape: Any) -> Variable:
        """The same elements in another shape."""
        wanted = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        return record(shapes.reshape, (self,), _reshaped(self.shape, tuple(map(operator.index, wanted))))

    @property
    def T(self) -> Variable:
        """With its axes reversed."""
        return record(shapes.transpose, (self,), self.shape[::-1])

    def __getitem__(self, index: Any) -> Variable:
        items = index if isinstance(index, tuple) else (index,)
        if (key := _basic_key(items)) is not None:
            dims = _subscripted(self.shape, key)
            if is_at_hand(self) or is_step_of_sequence(self, dims):
                return selected(Variable, self, shapes.as_key(key), repeats=False)
            return record(shapes.subscript, (self,), dims, key)
        items = tuple(index_array(item) if isinstance(item, Variable) else item for item in items)
        if is_at_hand(self):
            return selected(Variable, self, items, repeats=True)
        rows, columns = (np.asarray(each[items]) for each in shapes.places(self.shape))
        places = Variable.owning(np.stack([rows.reshape(-1), columns.reshape(-1)]))
        return record(shapes.gather, (self, places), rows.shape)


Operand = Variable | ArrayLike
record = recorder_of(Variable)


def _basic_key(items: tuple[object, ...]) -> tuple[Hashable, ...] | None:
    """An index of integers, slices, None and Ellipsis as `shapes.as_key` takes it, or None for any other."""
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
def _subscripted(dims: Dims, key: tuple[Hashable, ...]) -> Dims:
    return tuple(np.broadcast_to(0, dims)[shapes.as_key(key)].shape)


@functools.lru_cache(1024)
def _reshaped(dims: Dims, wanted: Dims) -> Dims:
    return np.broadcast_to(0, dims).reshape(wanted).shape


_broadcast = functools.lru_cache(1024)(np.broadcast_shapes)


def index_array(variable: Variable) -> Array:
    """Its values as booleans, if it is a comparison, or else as integers."""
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
    """A formula of each element, with broadcasting."""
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
    """1 where the comparison holds, and 0 elsewhere."""
    result = computed(formula, a, b, differentiable=False)
    result.is_condition = True
    return result


def product(x: Variable, w: Variable, bias: Variable | None = None, flipped: bool = False) -> Variable:
    """x @ w + bias along the last axis of x. With `flipped`, w is a linear layer's weight."""
    return record(products.product, (x, w, bias), (*x.dims[:-1], w.dims[0 if flipped else 1]), (flipped,))
