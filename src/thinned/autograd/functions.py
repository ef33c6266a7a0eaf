"""Operations on several Variables, and operations of the user's own."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from thinned.autograd.backward import OwnOperation, stale_error
from thinned.autograd.context import context
from thinned.autograd.parameter import Parameter
from thinned.autograd.selection import are_steps_of_sequence, joined
from thinned.autograd.traced import float_array
from thinned.autograd.variable import Operand, Variable, as_variable, computed, product, record, typed_like
from thinned.kernels import pointwise
from thinned.kernels.matrix import Array
from thinned.planner import shapes


def concatenate(variables: Iterable[Operand], axis: int | None = -1) -> Variable:
    """Join variables or arrays along an axis, as NumPy does, with gradients.

    Parameters
    ----------
    variables : iterable of Variable or array-like
        The operands, whose shapes must agree except along `axis`.
    axis : int or None, default=-1
        The axis to join along, by default the last. None flattens them first.

    Returns
    -------
    Variable
        The joined operands.

    Raises
    ------
    ValueError
        There are no operands, or their other sizes do not agree.

    Examples
    --------
    >>> autograd.concatenate([np.ones((8, 4)), np.ones((8, 3))]).shape
    (8, 7)
    """
    parts = [as_variable(x) for x in variables]
    if axis is None:
        return concatenate([x.reshape(-1) for x in parts])
    if not parts or not parts[0].dims:
        raise ValueError("concatenate needs at least one variable, and each must have an axis.")
    axis = normalize_axis_index(axis, parts[0].ndim)
    sizes = [x.dims if axis == 1 and x.ndim == 2 else x.shape for x in parts]
    others = {(len(dims), *dims[:axis], *dims[axis + 1 :]) for dims in sizes}
    if len(others) > 1:
        raise ValueError(
            f"Cannot join shapes {[x.shape for x in parts]} along axis {axis}: the others must agree."
        )
    if are_steps_of_sequence(parts):
        return joined(Variable, parts, axis, stacks=False)
    dims = (*sizes[0][:axis], sum(dims[axis] for dims in sizes), *sizes[0][axis + 1 :])
    return typed_like(record(shapes.concatenate, parts, dims, (axis,)), *parts)


def where(condition: Operand, a: Operand, b: Operand) -> Variable:
    """Select elements from `a` or `b` by a condition, as NumPy does, with gradients.

    Parameters
    ----------
    condition : Variable or array-like
        A comparison, or any array. It gets no gradient.
    a : Variable or array-like
        The values where the condition is not 0.
    b : Variable or array-like
        The values elsewhere.

    Returns
    -------
    Variable
        The selected values, in the broadcast shape of all three arguments.

    Raises
    ------
    ValueError
        The shapes do not broadcast.

    Examples
    --------
    >>> x = autograd.create_leaf([-1.0, 2.0])
    >>> autograd.where(x > 0, x, 0).data
    array([0., 2.], dtype=float32)
    """
    if isinstance(condition, Variable):
        condition = condition.detach() if condition.tracked else condition
    else:
        condition = np.asarray(condition) != 0
    return typed_like(computed(pointwise.select, condition, a, b), a, b)


def maximum(a: Operand, b: Operand) -> Variable:
    """Return the larger of each pair of elements, with broadcasting. Equal ones share the gradient.

    Parameters
    ----------
    a : Variable or array-like
        The first operand.
    b : Variable or array-like
        The second operand, which broadcasts with `a`.

    Returns
    -------
    Variable
        The element-wise maximum, in the broadcast shape.

    Raises
    ------
    ValueError
        The shapes do not broadcast.

    Examples
    --------
    >>> autograd.maximum([-1.0, 2.0], 0).data
    array([0., 2.], dtype=float32)
    """
    return typed_like(computed(pointwise.maximum, a, b), a, b)


def minimum(a: Operand, b: Operand) -> Variable:
    """Return the smaller of each pair of elements, with broadcasting. Equal ones share the gradient.

    Parameters
    ----------
    a : Variable or array-like
        The first operand.
    b : Variable or array-like
        The second operand, which broadcasts with `a`.

    Returns
    -------
    Variable
        The element-wise minimum, in the broadcast shape.

    Raises
    ------
    ValueError
        The shapes do not broadcast.

    Examples
    --------
    >>> autograd.minimum([-1.0, 2.0], 0).data
    array([-1.,  0.], dtype=float32)
    """
    return typed_like(computed(pointwise.minimum, a, b), a, b)


def matmul(left: Operand, right: Operand) -> Variable:
    """NumPy's `@`. Products with one matrix run on the kernels, and stacks of matrices on NumPy."""
    a = as_variable(left)
    b = as_variable(right)
    if not a.ndim or not b.ndim or (a.dims if a.ndim == 2 else a.shape)[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(f"Cannot multiply shapes {a.shape} and {b.shape}: their inner sizes must agree.")
    if b.ndim == 1:
        return product(a, b.reshape(-1, 1)).reshape(a.shape[:-1])
    if b.ndim == 2:
        return product(a, b)
    if a.ndim == 1:
        return matmul(a.reshape(1, -1), b)[..., 0, :]
    a = a.reshape(a.shape)  # copies, which no later write can reach
    b = b.reshape(b.shape)
    x = a.values()
    y = b.values()
    return operation(x @ y, [a, b], lambda g: (g @ y.swapaxes(-1, -2), x.swapaxes(-1, -2) @ g))


def operation(
    result: ArrayLike, inputs: Sequence[Variable], backward: Callable[[Array], Sequence[ArrayLike | None]]
) -> Variable:
    """Add an operation of your own, with its backward function.

    Parameters
    ----------
    result : array-like
        The value of the operation, of any shape.
    inputs : sequence of Variable
        The Variables that it was computed from.
    backward : callable
        A function that takes the result's gradient and returns one gradient, or None, for each input. It must
        not change its argument. Broadcast axes are summed for you.

    Returns
    -------
    Variable
        The result, through which gradients reach the inputs.

    Raises
    ------
    ValueError
        In the backward pass, `backward` gives the wrong number or shapes of gradients.

    Examples
    --------
    >>> x = autograd.create_leaf([0.0], requires_grad=True)
    >>> y = autograd.operation(np.sin(x.data), [x], lambda dy: [dy * np.cos(x.data)])
    >>> y.backward()
    >>> x.grad
    array([1.], dtype=float32)
    """
    inputs = [as_variable(x) for x in inputs]
    output = Variable.owning(np.array(float_array(result)))
    if not (context.wants_gradients and any(x.tracked for x in inputs)):
        return output
    for x in inputs:
        x.compute()
    sizes = [x.dims if x.tracked else None for x in inputs]
    updates = {x: x.updates for x in inputs if isinstance(x, Parameter)}

    def pullback(gradient: Array) -> list[Array | None]:
        if any(x.updates != count for x, count in updates.items()):
            raise stale_error()
        parts = backward(gradient.view())  # other inputs may share it, and trust its shape
        if isinstance(parts, np.ndarray) or len(parts) != len(sizes):
            raise ValueError(
                f"backward must return a list with one gradient for each of the {len(sizes)} inputs."
            )
        return [
            None if part is None or dims is None else _unbroadcast(float_array(part), dims)
            for dims, part in zip(sizes, parts, strict=True)
        ]

    output.tracked = True
    output.origin = OwnOperation([x.source() if x.tracked else None for x in inputs], pullback)
    return output


def _unbroadcast(gradient: Array, shape: tuple[int, ...]) -> Array:
    if gradient.shape == shape:
        return gradient
    extra = gradient.ndim - len(shape)
    if extra < 0 or any(n not in (1, m) for n, m in zip(shape, gradient.shape[extra:], strict=True)):
        raise ValueError(f"backward gave a gradient of shape {gradient.shape} for an input of shape {shape}.")
    axes = (*range(extra), *(extra + k for k, n in enumerate(shape) if n == 1))
    return np.asarray(gradient.sum(axes, np.float64), np.float32).reshape(shape)
