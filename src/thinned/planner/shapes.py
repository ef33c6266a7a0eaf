"""Operations that only move elements: reshaping, indexing, transposing and joining."""

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from thinned.kernels import moves
from thinned.kernels.buffers import Buffer, Size
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import Array, Padding
from thinned.kernels.stages import Stages
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Deferred, Dims, Forward, Region, Value, matrix_shape

View = Callable[[Array], Array]  # a NumPy view of an array, such as a slice
_MANY_ROWS = 2048


def _copy_reshaped(stages: Stages, x: Buffer, y: Buffer) -> Buffer:
    stages.split(moves.reshape, math.prod(y.shape), 0.2 if min(x.shape[1], y.shape[1]) >= 32 else 3, x=x, y=y)
    return y


def reshaped(forward: Forward, x: Value, dims: Dims) -> Value:
    if matrix_shape(dims) == x.buffer.shape:
        return forward.result(x.buffer, dims, [x], lambda back, gradient: [gradient])
    y = _copy_reshaped(forward, x.buffer, Buffer(*matrix_shape(dims)))
    return forward.result(y, dims, [x], lambda back, dy: [_copy_reshaped(back.stages, dy, x.buffer.like())])


def is_narrow(dims: Dims) -> bool:
    """Whether its matrix would be large and mostly padding, so that it is better kept in one row."""
    rows, width = matrix_shape(dims)
    return rows >= _MANY_ROWS and 0 < 4 * width <= STRIP


def from_flat(forward: Forward, flat: Value, dims: Dims) -> Deferred:
    return Deferred(matrix_shape(dims)[0], lambda: reshaped(forward, flat, dims), flat=flat)


def reshape(forward: Forward, node: Node) -> Value:
    return reshaped(forward, node.operands[0], node.dims)


def indices(dims: Dims) -> tuple[Array, Array]:
    """For each element of an array, its row and its column in the matrix. They are broadcast views."""
    rows, width = matrix_shape(dims)
    by_row = np.arange(rows, dtype=np.int32).reshape((*dims[:-1], 1) if dims else ())
    by_column = np.arange(width, dtype=np.int32).reshape(dims[-1:])
    return np.broadcast_to(by_row, dims), np.broadcast_to(by_column, dims)


class _Part:
    """A view of an array, as the indices that `kernels.moves` takes."""

    def __init__(self, whole: Dims, view: View) -> None:
        row_of, column_of = (np.atleast_1d(view(each)) for each in indices(whole))
        self.dims: Dims = view(indices(whole)[0]).shape
        rows, width = matrix_shape(self.dims)
        self.empty = not rows * width
        down = np.zeros((2, rows), np.int32)
        across = np.zeros((2, width), np.int32)
        for k, each in enumerate(() if self.empty else (row_of, column_of)):
            down[k] = each[..., 0].reshape(-1)
            across[k] = each[(0,) * (each.ndim - 1)] - down[k, 0]
        self.contiguous = not across[moves.ROW].any() and bool(
            (across[moves.COLUMN] == np.arange(width)).all()
        )
        same_rows = not across[moves.ROW].any() and bool((down[moves.ROW] == np.arange(rows)).all())
        self.keeps_rows = same_rows and rows == matrix_shape(whole)[0]
        self.down = Buffer(2, rows, "int32", Padding.NONE, initial=lambda: down)
        self.across = Buffer(2, width, "int32", Padding.NONE, initial=lambda: across)

    def _sharing(self, stages: Stages) -> Callable[..., None]:
        return stages.by_rows if self.keeps_rows else stages.split

    def _cycles(self) -> float:
        return 10 + int(self.across.width) * (0.2 if self.contiguous else 3)

    def pick(self, stages: Stages, whole: Buffer) -> Buffer:
        rows: Size = whole.rows if self.keeps_rows else self.down.width
        part = Buffer(rows, self.across.width)
        if not self.empty:
            where = {"down": self.down, "across": self.across, "contiguous": self.contiguous}
            self._sharing(stages)(moves.pick, rows, self._cycles(), whole=whole, part=part, **where)
        return part

    def place(self, stages: Stages, part: Buffer, whole: Buffer, adds: bool = False) -> None:
        """No index may repeat. The other elements of the whole keep their values."""
        if not self.empty:
            where = {"down": self.down, "across": self.across, "contiguous": self.contiguous, "adds": adds}
            self._sharing(stages)(moves.place, part.rows, self._cycles(), part=part, whole=whole, **where)


def _scatter(stages: Stages, part: Buffer, down: Buffer, across: Buffer, whole: Buffer) -> None:
    """Add the part's elements to the whole, at indices that may repeat."""
    if math.prod(part.shape):
        stages.add(moves.place, part=part, down=down, across=across, contiguous=0, adds=1, whole=whole)


def viewed(forward: Forward, x: Value, view: View, repeats: bool = False) -> Value:
    """`repeats` says that the view shows some elements more than once, as a broadcast does."""
    part = _Part(x.dims, view)

    def pullback(back: Backward, dy: Buffer) -> list[Region]:
        if repeats:
            return [Region(functools.partial(_scatter, back.stages, dy, part.down, part.across))]
        write_to = functools.partial(part.place, back.stages, dy)
        return [Region(functools.partial(write_to, adds=True), write_to)]

    return forward.result(part.pick(forward, x.buffer), part.dims, [x], pullback)


def transposed(forward: Forward, x: Value, axes: tuple[int, ...]) -> Value:
    return viewed(forward, x, lambda array: array.transpose(axes))


def transpose(forward: Forward, node: Node) -> Value:
    """It reverses the axes."""
    source = node.sources[0].result
    if isinstance(source, Deferred) and source.stored and source.flipped:
        return node.operand(source.stored)
    return transposed(forward, node.operands[0], tuple(range(len(node.dims)))[::-1])


def as_key(options: tuple[Hashable, ...]) -> tuple[Any, ...]:
    """An index again. Slices cannot be hashed, so options hold each as a tuple."""
    return tuple(slice(*item) if isinstance(item, tuple) else item for item in options)


def subscript(forward: Forward, node: Node) -> Value:
    """Options: an index of integers, slices, None and Ellipsis."""
    key = as_key(node.options)
    key = key if Ellipsis in key else (*key, Ellipsis)  # else integers alone would give no array
    return viewed(forward, node.operands[0], lambda array: array[key])


def gather(forward: Forward, node: Node) -> Value:
    """Any elements. The second input holds their rows and their columns in the first one's matrix."""
    x, where = node.operands
    origin = Buffer(2, 1, "int32", Padding.NONE)
    across = where.buffer
    flat = Buffer(1, across.width)
    if int(flat.width):
        forward.add(moves.pick, whole=x.buffer, down=origin, across=across, contiguous=0, part=flat)
    picked = forward.result(
        flat,
        flat.shape,
        [x],
        lambda back, dy: [Region(functools.partial(_scatter, back.stages, dy, origin, across))],
    )
    return reshaped(forward, picked, node.dims)


def _stretch(axis: int, start: int, end: int, array: Array) -> Array:
    return array[(slice(None),) * axis + (slice(start, end),)]


def concatenate(forward: Forward, node: Node) -> Value:
    """Options: the axis."""
    (axis,) = node.options
    operands = node.operands
    rows, width = matrix_shape(node.dims)
    y = Buffer(operands[0].rows if axis == len(node.dims) - 1 else rows, width)
    parts = []
    start = 0
    for x in operands:
        parts.append(_Part(node.dims, functools.partial(_stretch, axis, start, start + x.dims[axis])))
        parts[-1].place(forward, x.buffer, y)
        start += x.dims[axis]

    def pullback(back: Backward, dy: Buffer) -> list[Buffer | None]:
        pairs = zip(operands, parts, strict=True)
        return [part.pick(back.stages, dy) if back.wants(x) else None for x, part in pairs]

    return forward.result(y, node.dims, operands, pullback)
