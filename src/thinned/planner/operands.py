"""What operations hand to each other while a plan is made, and the two passes that they write into."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from thinned.kernels.buffers import Buffer, Count, Size
from thinned.kernels.matrix import Padding
from thinned.kernels.stages import Bound, Stages

Dims = tuple[int, ...]


def matrix_shape(dims: Dims) -> tuple[int, int]:
    """An array lies in a matrix whose rows are all its axes but the last."""
    return math.prod(dims[:-1]), math.prod(dims[-1:])


class Kept(NamedTuple):
    """The rows or the units that a mask keeps."""

    indices: Buffer
    size: Count
    candidates: Size


@dataclass(eq=False)
class SparseBatch:
    """Compressed sparse rows, as in `kernels.lookups`."""

    starts: Buffer
    columns: Buffer
    values: Buffer
    rows: Size
    width: int
    groups: tuple[Buffer, Count] | None = None  # its entries by column, and the columns in use

    @property
    def arguments(self) -> dict[str, Buffer]:
        """Its three matrices, under the names that kernels give them."""
        return {"starts": self.starts, "columns": self.columns, "values": self.values}

    before_dropout: SparseBatch | None = None  # It has the same starts and columns.

    @property
    def origin(self) -> SparseBatch:
        return self.before_dropout or self


class TableBatch(NamedTuple):
    """A batch of look-ups with its tiling, as in `kernels.tables`."""

    entries: SparseBatch
    tiles: Buffer
    curves: Buffer
    factors: Buffer
    tallest: int  # The largest tile has so many inputs.


class NonZeros(NamedTuple):
    """One list for each block of a matrix, as in `kernels.nonzeros`."""

    indices: Buffer | None = None
    values: Buffer | None = None
    starts: Buffer | None = None


class BlockLists(NamedTuple):
    by_row: NonZeros = NonZeros()
    by_unit: NonZeros = NonZeros()
    masks: Buffer | None = None  # of those by unit


class Partial(NamedTuple):
    """The gradient of some rows and columns of a parameter. The others took no part in the step."""

    part: Buffer
    rows: Kept | None
    columns: Kept | None


class RowGradient(NamedTuple):
    """The gradient batch.T @ dz, which is zero in every row whose column the batch does not use."""

    batch: SparseBatch
    dz: Buffer
    # A batch that was read under several masks has a sum in place of that product: values and dz for each.
    terms: tuple[tuple[Buffer, Buffer], ...] = ()


Gradient = Buffer | Partial | RowGradient


class Region(NamedTuple):
    """The gradient of a part of an array, such as a slice. All those of one array go into one buffer."""

    add_to: Callable[[Buffer], None]  # appends the stages that add it to the gradient of the whole
    write_to: Callable[[Buffer], None] | None = None  # or that write only its indices, unless those repeat


@dataclass(eq=False)
class Leaf:
    """A parameter in a plan."""

    index: int  # of its node
    lookups: list[SparseBatch] = field(default_factory=list)  # the origin of each batch that reads its rows
    only_lookups: bool = False
    is_multiplied: bool = False  # a wide product trains it, which is fastest on a matrix in panels
    fusable: bool = True  # whether a product may update it during the backward pass
    lag: list[Buffer] = field(default_factory=list)  # for `kernels.idle`, if it has lookups


class Backward(Protocol):
    """What an operation's backward pass may ask of the plan."""

    stages: Stages
    one: Buffer  # the gradient of a loss with respect to itself

    def wants(self, value: Value) -> bool: ...

    def update_for(
        self, weights: Value, user: Value, rows: Kept | None, columns: Kept | None
    ) -> Bound | None:
        """The rule that takes those weights' gradient block by block, or None if it must be stored."""


Pullback = Callable[[Backward, Buffer], Sequence[Gradient | Region | None]]


@dataclass(eq=False)
class Value:
    """An array in a buffer, and how its gradient goes to its inputs."""

    buffer: Buffer
    dims: Dims
    tracked: bool = False
    inputs: tuple[Value, ...] = ()
    pullback: Pullback | None = None
    leaf: Leaf | None = None
    slopes: Buffer | None = None  # against its first tracked input, where it is a function of each element
    lists: BlockLists | None = None  # of its non-zeros, once a product has needed them
    units: Kept | None = None  # if set, its columns are only these units
    kept: Kept | None = None  # of a mask: the indices of its ones, once they are listed
    losses: Buffer | None = None  # of a loss: that of each row

    @property
    def rows(self) -> Size:
        return self.buffer.rows

    @property
    def before_slopes(self) -> Value:
        """Where a gradient goes once it is multiplied by the slopes, past the operation that made them."""
        return next(x for x in self.inputs if x.tracked) if self.slopes else self


@dataclass(eq=False)
class Deferred:
    """An array in another form, which becomes a dense matrix of rows only if an operation needs that."""

    rows: Size
    make: Callable[[], Value]
    stored: Value | None = None  # a parameter's own matrix
    flipped: bool = False  # that matrix is the transpose
    sparse: SparseBatch | None = None
    table: TableBatch | None = None
    by_column: tuple[Buffer, Buffer] | None = None  # a mask on a table's columns, and each input's column
    flat: Value | None = None  # all its elements in one row

    @functools.cached_property
    def dense(self) -> Value:
        return self.make()


class Forward(Stages):
    """The stages of a forward pass, and its values that need a gradient, in the order of their making."""

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self.tracked: list[Value] = []

    def result(self, buffer: Buffer, dims: Dims, inputs: Sequence[Value], pullback: Pullback) -> Value:
        """`pullback` takes the result's gradient, and gives one for each input."""
        if not any(x.tracked for x in inputs):
            return Value(buffer, dims)
        self.tracked.append(value := Value(buffer, dims, True, tuple(inputs), pullback))
        return value


def filled(rows: int, width: int, values: Callable[[], object]) -> Buffer:
    """A buffer of floats that are the same in every run."""
    return Buffer(rows, width, initial=lambda: np.asarray(values(), np.float32))


def integers(values: ArrayLike) -> Buffer:
    """A row of integers that are the same in every run."""
    row = np.asarray(values)
    return Buffer(1, len(row), "int64", Padding.NONE, initial=lambda: row)
