"""`Variable`, the backward pass, and the operations that NumPy computes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.context import context, launch
from thinned.kernels import elementwise
from thinned.kernels.matrix import Array, Matrix, Size


class Kept(NamedTuple):
    """The rows or the units that a mask keeps."""

    index: Matrix  # type: ignore[assignment]
    count: Size  # type: ignore[assignment]
    candidates: Size


class Partial(NamedTuple):
    """The gradient of some rows and columns of a parameter. The others took no part in the step."""

    part: Matrix
    rows: Matrix
    columns: Matrix
    whole: Callable[[], Matrix]  # with zeros for the others


# An array in the variable's shape, or a matrix in the layout of the variable's own matrix.
Gradient = Array | Matrix | Partial
Backward = Callable[[Gradient], Sequence[Gradient | None]]
Axis = int | tuple[int, ...] | None


def float_array(values: Any) -> Array:
    if values is None:
        raise TypeError("Expected an array or a Variable, got None. Does a forward() lack its return?")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Expected real numbers, got an array of {array.dtype}.")
    return array.astype(np.float32, copy=False)


class Variable:
    """A float32 array that remembers how it was computed.

    Layers and arithmetic return Variables; `create_leaf` makes one from an array. Only leaves keep
    a `.grad`.
    """

    __array_ufunc__ = None  # so that `array * variable` comes here and keeps the gradient

    # Operations on kernels keep their result in a padded matrix, whose rows are all but the last axis.
    matrix: Matrix | None = None
    # After an activation or a mask: the slopes against its input, and where anything is non-zero.
    slopes: Matrix | None = None
    marks: Matrix | None = None
    _blank: Array | None = None  # the zeros that `.grad` last showed for want of a gradient
    units: Kept | None = None  # if set, the columns are only these units

    def __init__(self, data: ArrayLike) -> None:
        self._data = float_array(data)
        self.requires_grad = False
        self.inputs: tuple[Variable, ...] = ()
        self._backward: Backward | None = None
        self.gradient: Gradient | None = None

    @staticmethod
    def of(matrix: Matrix, leading: tuple[int, ...] | None = None) -> Variable:
        """A view of a matrix, with its rows split into the leading axes."""
        result = Variable(
            matrix.values if leading is None else matrix.values.reshape(*leading, int(matrix.width))
        )
        result.matrix = matrix
        return result

    def computed_from(self, inputs: Sequence[Variable], backward: Backward) -> Variable:
        if needs_gradient(*inputs):
            self.requires_grad, self.inputs, self._backward = True, tuple(inputs), backward
        return self

    @property
    def data(self) -> Array:
        """The values. Writes to it take effect."""
        # Kernels trust that the shape is the matrix's, and NumPy lets the holder of an array change it.
        return self._data.view() if self.matrix else self._data

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self._data[...] = self._checked(values, "data")
        self.clear_padding()

    def clear_padding(self) -> None:
        """Only a parameter outlives a step, so only it has any to clear."""

    @property
    def grad(self) -> Array | None:
        """A leaf's gradient, summed over `backward` calls since it was cleared. None for other variables."""
        if self.gradient is None and self.requires_grad and not self.inputs:
            self.gradient = self._blank = np.zeros(self.shape, np.float32)
        return None if self.gradient is None else self.as_array(self.gradient).view()

    @grad.setter
    def grad(self, values: ArrayLike | None) -> None:
        self.gradient = None if values is None else self._checked(values, "grad").copy()

    def has_gradient(self) -> bool:
        """False if nothing has reached `.grad`. Merely reading it must not make an optimiser step."""
        return (
            bool(self._blank.any()) if self.gradient is self._blank is not None else self.gradient is not None
        )

    def _checked(self, values: ArrayLike, name: str) -> Array:
        array = float_array(values)
        if array.shape != self.shape:
            raise ValueError(f"The {name} of this variable has shape {self.shape}, not {array.shape}.")
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        """Its length along each axis."""
        return self._data.shape

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return self._data.ndim

    @property
    def size(self) -> int:
        """The number of its elements."""
        return self._data.size

    def item(self) -> float:
        """The value of a variable with one element."""
        return float(self._data.item())

    __float__ = item

    def detach(self) -> Variable:
        """The same values, cut off from the gradient."""
        return Variable(self.data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.data, dtype, copy=copy)

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __repr__(self) -> str:
        values = np.array2string(self._data, prefix="Variable(")
        return f"Variable({values}, requires_grad={self.requires_grad})"

    def as_array(self, gradient: Gradient) -> Array:
        return gradient if isinstance(gradient, np.ndarray) else as_rows(gradient).values.reshape(self.shape)

    @property
    def stored(self) -> Matrix:
        """The matrix of a parameter, or of a part of one."""
        return self.matrix or as_rows(self._data)

    @property
    def sizes(self) -> tuple[Size, Size]:
        """Its rows and its width as kernels see them."""
        if self.matrix and self.has_rows:
            return self.matrix.rows, self.matrix.width
        return math.prod(self.shape[:-1]), math.prod(self.shape[-1:])

    @property
    def full_width(self) -> int:
        """Its width with the dropped units counted."""
        return int(self.units.candidates if self.units else self.sizes[1])

    @property
    def before_slopes(self) -> Variable:
        """Where a gradient goes once it is multiplied by the slopes, past the operation that made them."""
        return self.inputs[0] if self.slopes and self.requires_grad else self

    @property
    def has_rows(self) -> bool:
        return self.matrix is not None and type(self) is Variable  # a Parameter has a layout of its own

    def on_kernels(self) -> tuple[Variable, Matrix]:
        """This variable and its matrix of rows, or else a copy that has one."""
        if self.matrix and self.has_rows:
            return self, self.matrix
        matrix = as_rows(self._data)

        def backward(g: Gradient) -> list[Array]:
            return [(g if isinstance(g, np.ndarray) else as_rows(g).values).reshape(self.shape)]

        return Variable.of(matrix, self.shape[:-1]).computed_from([self], backward), matrix

    def _sum(self, a: Gradient | None, b: Gradient) -> Gradient:
        # Never in place: one gradient may have been passed to several inputs.
        if a is None:
            return b
        if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
            return np.asarray(self.as_array(a) + self.as_array(b))
        return added(as_rows(a), as_rows(b))

    def backward(self, gradient: ArrayLike | None = None) -> None:
        """Add the gradient of this variable to the `.grad` of every leaf that it depends on."""
        if not self.requires_grad:
            raise ValueError(
                "This variable has no gradient: it was computed under no_grad(), or from no leaf with "
                "requires_grad=True."
            )
        if gradient is None and self.size != 1:
            raise ValueError(
                f"backward() needs one number, not shape {self.shape}. Take .sum() or .mean() first."
            )
        seed = np.ones(self.shape, np.float32) if gradient is None else self._checked(gradient, "gradient")
        pending: dict[Variable, Gradient] = {self: seed}
        for node in self.graph():
            if (arrived := pending.pop(node, None)) is None:
                continue
            if node._backward is None:
                node.gradient = node._sum(
                    node.gradient, np.array(arrived) if isinstance(arrived, np.ndarray) else arrived
                )
                continue
            for source, part in zip(node.inputs, node._backward(arrived), strict=True):
                if source.requires_grad and part is not None:
                    pending[source] = source._sum(pending.get(source), part)

    def graph(self) -> list[Variable]:
        """The variables that need a gradient, each before those that it was computed from."""
        order, seen, stack = [], {self}, [(self, iter(self.inputs))]
        while stack:
            _, sources = stack[-1]
            source = next((x for x in sources if x.requires_grad and x not in seen), None)
            if source is None:
                order.append(stack.pop()[0])
            else:
                seen.add(source)
                stack.append((source, iter(source.inputs)))
        return order[::-1]

    def __add__(self, other: Operand) -> Variable:
        b = as_variable(other)
        return operation(self._data + b._data, [self, b], lambda g: (g, g))

    def __mul__(self, other: Operand) -> Variable:
        b = as_variable(other)
        return operation(self._data * b._data, [self, b], lambda g: (g * b._data, g * self._data))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Variable:
        return operation(-self._data, [self], lambda g: [-g])

    def __sub__(self, other: Operand) -> Variable:
        return self + -as_variable(other)

    def __rsub__(self, other: Operand) -> Variable:
        return -self + other

    def __truediv__(self, other: Operand) -> Variable:
        b = as_variable(other)
        y = self._data / b._data
        return operation(y, [self, b], lambda g: (g / b._data, -g * y / b._data))

    def __rtruediv__(self, other: Operand) -> Variable:
        return as_variable(other) / self

    def __pow__(self, exponent: float) -> Variable:
        if isinstance(exponent, Variable):
            raise TypeError("The exponent must be a number. For a Variable, use (x.log() * exponent).exp().")
        x, k = self._data, float(exponent)
        return operation(x**k, [self], lambda g: [g * k * x ** (k - 1) if k else 0 * g])

    def __matmul__(self, other: Operand) -> Variable:
        from thinned.autograd.products import matmul  # it is built on this module

        return matmul(self, as_variable(other))

    def __rmatmul__(self, other: Operand) -> Variable:
        return as_variable(other) @ self

    def exp(self) -> Variable:
        """e to the power of each element."""
        y = np.exp(self._data)
        return operation(y, [self], lambda g: [g * y])

    def log(self) -> Variable:
        """The natural logarithm."""
        return operation(np.log(self._data), [self], lambda g: [g / self._data])

    def sqrt(self) -> Variable:
        """The square root."""
        return self**0.5

    def abs(self) -> Variable:
        """The absolute value."""
        return operation(np.abs(self._data), [self], lambda g: [g * np.sign(self._data)])

    __abs__ = abs

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Variable:
        """As in NumPy, added up in float64."""
        total = self._data.sum(axis, np.float64, keepdims=True)
        result = total if keepdims else total.squeeze(axis)
        return operation(result, [self], lambda g: [np.broadcast_to(g.reshape(total.shape), self.shape)])

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Variable:
        """As in NumPy, added up in float64."""
        total = self.sum(axis, keepdims)
        return total / (self.size / max(total.size, 1))

    def reshape(self, *shape: Any) -> Variable:
        """The same elements in another shape."""
        return operation(self._data.reshape(*shape), [self], lambda g: [g.reshape(self.shape)])

    @property
    def T(self) -> Variable:
        """With its axes reversed."""
        return operation(self._data.T, [self], lambda g: [g.T])

    def __getitem__(self, index: Any) -> Variable:
        def backward(g: Array) -> list[Array]:
            whole = np.zeros(self.shape, np.float32)
            np.add.at(whole, index, g)
            return [whole]

        return operation(self._data[index], [self], backward)


Operand = Variable | ArrayLike


def as_variable(x: Operand) -> Variable:
    return x if isinstance(x, Variable) else Variable(x)


def needs_gradient(*inputs: Variable) -> bool:
    return context.wants_gradients and any(x.requires_grad for x in inputs)


def operation(
    result: ArrayLike, inputs: Sequence[Variable], backward: Callable[[Array], Sequence[ArrayLike | None]]
) -> Variable:
    """Add an operation of your own.

    `result` is its value. `backward` takes the result's gradient and gives one gradient, or None,
    for each input; it must not change its argument. Broadcast axes are summed for you.
    """
    output = Variable(result)

    def backward_arrays(gradient: Gradient) -> list[Array | None]:
        parts = backward(np.asarray(gradient).view())  # other inputs may share it, and trust its shape
        if isinstance(parts, np.ndarray) or len(parts) != len(inputs):
            raise ValueError(
                f"backward must return a list with one gradient for each of the {len(inputs)} inputs."
            )
        return [
            None if part is None or not x.requires_grad else _unbroadcast(float_array(part), x.shape)
            for x, part in zip(inputs, parts, strict=True)
        ]

    return output.computed_from(inputs, backward_arrays)


def _unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    if gradient.shape == shape:
        return gradient
    extra = gradient.ndim - len(shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(shape, gradient.shape[extra:], strict=True)):
        raise ValueError(f"backward gave a gradient of shape {gradient.shape} for an input of shape {shape}.")
    axes = (*range(extra), *(extra + k for k, n in enumerate(shape) if n == 1))
    return np.asarray(gradient.sum(axes, np.float64), np.float32).reshape(shape)


def as_rows(values: Gradient) -> Matrix:
    """A matrix whose rows are all axes but the last."""
    if isinstance(values, Matrix | Partial):
        return values if isinstance(values, Matrix) else values.whole()
    return Matrix.copy_of(values.reshape(math.prod(values.shape[:-1]), math.prod(values.shape[-1:])))


def added(a: Matrix, b: Matrix) -> Matrix:
    with launch() as step:
        total = step.like(a)
        step.add_split(elementwise.add, a, b, total, items=a.rows, cycles=int(a.width))
    return total
