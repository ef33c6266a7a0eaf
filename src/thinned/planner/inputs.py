"""The nodes that a graph starts from: arrays, numbers and parameters."""

import enum
import math

from thinned.kernels import pointwise
from thinned.kernels.buffers import Buffer, unpadded
from thinned.kernels.matrix import Padding
from thinned.planner import arithmetic, shapes
from thinned.planner.nodes import Node
from thinned.planner.operands import Deferred, Forward, Leaf, Value, matrix_shape

_TAKE_FLAT = arithmetic.compute, arithmetic.reduce


class Storage(enum.Enum):
    """How a parameter's array lies in its matrix."""

    FLAT = "in one row"
    FLIPPED = "transposed, with a row for each input of a linear layer"
    ROWS = "row by row, with little padding"


def array(forward: Forward, node: Node) -> Value | Deferred:
    """Values that are copied in before each run. Options: their dtype, and whether they are padded."""
    dtype, padded = node.options
    shape = matrix_shape(node.dims)
    if padded and shapes.is_narrow(node.dims) and all(x.operation in _TAKE_FLAT for x in node.readers):
        size = math.prod(shape)
        return shapes.from_flat(forward, Value(Buffer(1, size), (size,), node.tracked), node.dims)
    return Value(Buffer(*shape) if padded else unpadded(*shape, dtype), node.dims, node.tracked)


def rows(forward: Forward, node: Node) -> Value:
    """Stands for an array of which only the number of rows is needed."""
    return Value(Buffer(matrix_shape(node.dims)[0], 0), node.dims)


def number(forward: Forward, node: Node) -> Value:
    y = Buffer(1, 1)
    forward.add_early(pointwise.number, value=node.numbers, y=y)
    return Value(y, ())


def parameter(forward: Forward, node: Node) -> Value | Deferred:
    """Options: its storage."""
    (storage,) = node.options
    (buffer,) = node.matrices
    stored = Value(buffer, buffer.shape, node.tracked, leaf=Leaf(node.index))
    shape = matrix_shape(node.dims)
    if storage is Storage.FLAT and buffer.shape == shape:
        stored.dims = node.dims
        return stored

    def make() -> Value:
        if storage is Storage.FLIPPED:
            return shapes.transposed(forward, stored, (1, 0))
        if buffer.padding is not Padding.TILES:
            return arithmetic.computed(forward, pointwise.copy, [stored], node.dims)
        return shapes.reshaped(forward, stored, node.dims)

    flat = stored if storage is Storage.FLAT else None
    return Deferred(shape[0], make, stored, flipped=storage is Storage.FLIPPED, flat=flat)
