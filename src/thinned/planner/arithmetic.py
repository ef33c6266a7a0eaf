"""Arithmetic with broadcasting, and reductions."""

import math
from collections.abc import Sequence

import numpy as np

from thinned.kernels import elementwise, moves, pointwise
from thinned.kernels.buffers import Buffer, Count, Size, constants
from thinned.kernels.stages import Stages
from thinned.planner import shapes
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Deferred, Dims, Forward, Value, matrix_shape

_CYCLES: dict[pointwise.Formula, float] = {  # for each element
    pointwise.exp: 1.0,
    pointwise.expm1: 2.0,
    pointwise.log: 2.0,
    pointwise.log1p: 3.0,
    pointwise.logaddexp: 3.0,
    pointwise.sin: 20.0,
    pointwise.cos: 20.0,
    pointwise.power: 50.0,
}
_UNIT_SLOPES = {(pointwise.add, 1), (pointwise.add, 2), (pointwise.subtract, 1), (pointwise.copy, 1)}
# These have slopes of 0 where they give 0, which a product after them can skip in its backward pass.
_GATES = pointwise.multiply, pointwise.maximum, pointwise.minimum, pointwise.clip, pointwise.select


def applied(
    stages: Stages,
    formula: pointwise.Formula,
    operands: Sequence[Buffer],
    like: Buffer,
    term: int = 0,
    gradient: Buffer | None = None,
) -> Buffer:
    """A new buffer with a term of `kernels.pointwise.apply`."""
    a, b, c, *_ = *operands, None, None
    y = like.owned_like()
    cycles = 10 * int(y.rows) + y.size * _CYCLES.get(formula, 0.5)
    stages.by_elements(pointwise.apply(formula, term), y, cycles, a=a, b=b, c=c, gradient=gradient, y=y)
    return y


def column_sums(stages: Stages, x: Buffer) -> Buffer:
    sums = Buffer(1, x.width)
    stages.by_columns(elementwise.column_sums, x, x.size / 8, x=x, sums=sums)
    return sums


def _row_sums(stages: Stages, x: Buffer, divisor: float = 1.0) -> Buffer:
    sums = Buffer(x.rows, 1)
    stages.by_rows(moves.row_sums, x.rows, 30 + int(x.width) / 4, x=x, divisor=constants(divisor), sums=sums)
    return sums


def _unbroadcast(stages: Stages, gradient: Buffer, operand: Buffer) -> Buffer:
    if gradient.width != operand.width:
        gradient = _row_sums(stages, gradient)
    return gradient if gradient.rows == operand.rows else column_sums(stages, gradient)


def broadcast(forward: Forward, x: Value, dims: Dims) -> Value:
    """Kernels broadcast one row or one column. Any other broadcast is spelled out."""
    if matrix_shape(x.dims)[0] in (1, matrix_shape(dims)[0]):
        return x
    return shapes.viewed(
        forward, x, lambda array: np.broadcast_to(array, (*dims[:-1], x.dims[-1])), repeats=True
    )


def _size(sizes: Sequence[Size], limit: int) -> Size:
    return next((size for size in sizes if isinstance(size, Count)), limit)


def computed(
    forward: Forward, formula: pointwise.Formula, operands: Sequence[Value], dims: Dims, sloped: bool = False
) -> Value:
    """With `sloped` it also keeps its slopes, if only one operand needs them."""
    operands = [broadcast(forward, x, dims) for x in operands]
    buffers = [x.buffer for x in operands]
    rows, width = matrix_shape(dims)
    shape = Buffer(_size([x.rows for x in buffers], rows), _size([x.width for x in buffers], width))
    y = applied(forward, formula, buffers, shape)

    def pullback(back: Backward, dy: Buffer) -> list[Buffer | None]:
        def gradient(term: int, x: Value) -> Buffer:
            whole = (
                dy if (formula, term) in _UNIT_SLOPES else applied(back.stages, formula, buffers, y, term, dy)
            )
            return _unbroadcast(back.stages, whole, x.buffer)

        return [gradient(term, x) if back.wants(x) else None for term, x in enumerate(operands, 1)]

    result = forward.result(y, dims, operands, pullback)
    terms = [term for term, x in enumerate(operands, 1) if x.tracked]
    if sloped and len(terms) == 1:
        source = buffers[terms[0] - 1]
        if (source.rows, source.width) == (y.rows, y.width):
            result.slopes = applied(forward, formula, buffers, y, terms[0])
    return result


def _lines_up(source: Node, dims: Dims) -> bool:
    """Whether it is one number, or has exactly those dims in every run."""
    sizes = () if source.flat else (source.value.rows, source.value.buffer.width)
    is_fixed = not any(isinstance(size, Count) for size in sizes)
    return is_fixed and (source.dims == dims or math.prod(source.dims) == 1)


def _flattened(forward: Forward, node: Node, source: Node) -> Value:
    if source.flat:
        return node.operand(source.flat)
    return shapes.reshaped(forward, node.operand(source.value), (math.prod(source.dims),))


def compute(forward: Forward, node: Node) -> Value | Deferred:
    """Options: a formula from `kernels.pointwise`."""
    (formula,) = node.options
    sloped = formula in _GATES and any(
        getattr(reader.operation, "skips_zeros", False) for reader in node.readers
    )
    if not sloped and shapes.is_narrow(node.dims) and all(_lines_up(x, node.dims) for x in node.sources):
        operands = [_flattened(forward, node, source) for source in node.sources]
        flat = computed(forward, formula, operands, (math.prod(node.dims),))
        return shapes.from_flat(forward, flat, node.dims)
    return computed(forward, formula, node.operands, node.dims, sloped)


def _summed(forward: Forward, x: Value, divisor: float) -> Value:
    def pullback(back: Backward, dy: Buffer) -> list[Buffer]:
        share = Buffer(1, 1, initial=lambda: np.array(divisor))
        return [applied(back.stages, pointwise.divide, [dy, share], x.buffer)]

    return forward.result(_row_sums(forward, x.buffer, divisor), (*x.dims[:-1], 1), [x], pullback)


def _extreme(forward: Forward, x: Value, sign: int) -> Value:
    y = Buffer(x.rows, 1)
    forward.by_rows(moves.row_extremes(sign), x.rows, 30 + x.dims[-1] / 4, x=x.buffer, extremes=y)

    def pullback(back: Backward, dy: Buffer) -> list[Buffer]:
        """Equal extremes share the gradient."""
        hits = applied(back.stages, pointwise.equal, [x.buffer, y], x.buffer)
        each = applied(back.stages, pointwise.divide, [dy, _row_sums(back.stages, hits)], y)
        return [
            applied(back.stages, pointwise.multiply, [x.buffer, hits], x.buffer, 1, _across(back, each, x))
        ]

    return forward.result(y, (*x.dims[:-1], 1), [x], pullback)


def _across(back: Backward, column: Buffer, x: Value) -> Buffer:
    return applied(back.stages, pointwise.copy, [column], x.buffer)


def reduce(forward: Forward, node: Node) -> Value:
    """Options: "sum", "mean", "max" or "min", and the axes in rising order."""
    kind, axes = node.options
    (source,) = node.sources
    if source.flat and math.prod(node.dims) == 1:
        x = node.operand(source.flat)
        axes = tuple(range(len(x.dims)))
    else:
        (x,) = node.operands
    others = tuple(axis for axis in range(len(x.dims)) if axis not in axes)
    length = math.prod(x.dims[axis] for axis in axes)
    if others + axes != tuple(range(len(x.dims))):
        x = shapes.transposed(forward, x, others + axes)
    x = shapes.reshaped(forward, x, (math.prod(x.dims[: len(others)]), length))
    if kind in ("max", "min"):
        reduced = _extreme(forward, x, 1 if kind == "max" else -1)
    else:
        reduced = _summed(forward, x, length if kind == "mean" else 1)
    return shapes.reshaped(forward, reduced, node.dims)
