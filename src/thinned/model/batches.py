"""Takes batches out of the user's arrays, as the first operations of a step's graph."""

import numpy as np

from thinned.autograd.graph import Graph
from thinned.autograd.sparse import SparseRows, room_for
from thinned.autograd.table import TableRows
from thinned.autograd.variable import Variable, record
from thinned.kernels.batches import BATCH, END, START, TOTAL
from thinned.kernels.matrix import EMPTY, Array, Matrix, ceil_div, longs
from thinned.model.data import Input, arrays_of
from thinned.planner import batches, tables


class Batches:
    """A cursor over some rows, in their own order or a given one.

    Kernels move the cursor, so that a recorded step finds the next batch each time it is replayed.
    """

    def __init__(self, rows: int, size: int) -> None:
        self.rows = rows
        self.cursor = longs(0, 0, rows, size, 0)
        self.halt = longs(0)  # set by a kernel that meets a value which is not finite
        self.words = self.cursor.memory[0]
        self.exact_rows = False  # whether a recording serves only batches of one number of rows
        self._order = EMPTY
        self._sources: dict[int, list[Matrix]] = {}
        self._longest_rows: dict[int, int] = {}

    def restart(self, order: Array, position: int) -> None:
        if self._order.memory.base is not order:
            self._order = Matrix.of_any_length(order)
        self.words[END] = position

    def arrangement(self) -> tuple[Matrix, int]:
        """Return all that a recorded batch depends on."""
        return self._order, self.size

    @property
    def size(self) -> int:
        return self.words.item(BATCH)  # type: ignore[no-any-return]

    @size.setter
    def size(self, size: int) -> None:
        self.words[BATCH] = min(size, self.words[TOTAL])

    @property
    def position(self) -> int:
        return self.words.item(END)  # type: ignore[no-any-return]

    @property
    def current(self) -> slice:
        """The indices of the batch that was taken last."""
        return slice(self.words.item(START), self.position)

    @property
    def left(self) -> int:
        return ceil_div(self.rows - self.position, max(self.size, 1))

    @property
    def halted(self) -> int:
        return self.halt.memory.item()  # type: ignore[no-any-return]

    @property
    def next_rows(self) -> int:
        """The number of rows in the next batch, which after the last one is the first of a new epoch."""
        return min(self.size, self.rows - self.position) or self.size

    def advance(self, for_replay: bool, factors: Matrix = EMPTY, controls: Matrix = EMPTY) -> Variable:
        """Return the next batch, as a Variable with its rows and no columns.

        One for replay has room for a full batch, unless `exact_rows` is set. A batch of all rows is rounded
        up, so few plans serve.
        """
        start = self.position
        size = self.size
        end = min(start + size, self.rows)
        self._next = slice(start, end)
        rows = end - start or size
        is_bounded = for_replay and not self.exact_rows
        if is_bounded:
            rows = size if size < self.rows else 1 << max(size - 1, 0).bit_length()
        batch = record(
            batches.advance, (), (rows, 0), (is_bounded,), matrices=(self.cursor, factors, controls)
        )
        if is_bounded and isinstance(batch.origin, Graph):
            batch.origin.bounded = True
        return batch

    def as_array(self, array: Array) -> Array:
        """Return a copy of the next batch's rows."""
        return array[self._next].copy() if self._order is EMPTY else array[self._order.memory[0, self._next]]

    def as_variable(self, source: Input, batch: Variable) -> Variable:
        """Return those rows in the graph. The source must live as long as this object."""
        dims = batch.dims[0], *source.shape[1:]
        if isinstance(source, SparseRows):
            entries = room_for(min(dims[0] * self._longest_row(source), source.entries))
            matrices = (*self._in_place(source), self._order, self.cursor)
            return record(
                batches.gather_sparse, (), dims, (entries, source.stays_sparse), (), batch, matrices
            )
        if isinstance(source, TableRows):
            matrices = (*self._in_place(source), self._order, self.cursor, self.halt, *source.matrices)
            return record(tables.gather, (), dims, source.options, (), batch, matrices)
        if len(dims) != 2:
            return Variable.owning(self.as_array(source).astype(np.float32, copy=False))
        matrices = (*self._in_place(source), self._order, self.cursor, self.halt)
        return record(batches.gather, (), dims, (), (), batch, matrices)

    def _in_place(self, source: Input) -> list[Matrix]:
        if id(source) not in self._sources:
            self._sources[id(source)] = [Matrix.of_any_length(array) for array in arrays_of(source)]
        return self._sources[id(source)]

    def _longest_row(self, source: SparseRows) -> int:
        if id(source) not in self._longest_rows:
            self._longest_rows[id(source)] = int(np.diff(source.starts).max(initial=0))
        return self._longest_rows[id(source)]
