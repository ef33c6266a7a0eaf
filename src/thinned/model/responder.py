"""Predictions for a few rows at a time, where building their graph would cost more than running it."""

from __future__ import annotations

import numpy as np

from thinned.autograd.sparse import SparseRows, room_for
from thinned.autograd.table import TableRows
from thinned.kernels.batches import END, TOTAL
from thinned.kernels.matrix import Array
from thinned.model.data import Data, Input
from thinned.model.passes import Outputs, Prediction
from thinned.nn.module import Module

_CAPACITIES = 1, 8, 64  # rows
_MAX_CELLS = 1 << 16
BLOCK_ROWS = 512  # for those who predict a long input block by block
_MAX_BLOCK_CELLS = 1 << 19
_MAX_SHAPES = 16
Shape = tuple[object, ...]


def shape_of(X: Input) -> Shape | None:
    """Inputs of one shape can share a responder. None means that X is too large for one."""
    rows, columns = X.shape
    if isinstance(X, TableRows) or not 0 < rows <= _CAPACITIES[-1]:
        return None
    capacity = 1 if rows == 1 else 8 if rows <= 8 else 64
    if isinstance(X, SparseRows):
        return (
            (capacity, columns, room_for(len(X.values)), X.stays_sparse)
            if len(X.values) < _MAX_CELLS
            else None
        )
    return (capacity, columns, X.dtype) if capacity * columns <= _MAX_CELLS else None


def block_shape_of(X: Array | SparseRows) -> Shape | None:
    """Return the shape of a longer X's blocks. Sparse rows must be of one length, so that any block fits."""
    rows, columns = X.shape
    if not isinstance(X, SparseRows):
        return (BLOCK_ROWS, columns, X.dtype) if BLOCK_ROWS * columns <= _MAX_BLOCK_CELLS else None
    slots = X.entries // max(rows, 1)
    if BLOCK_ROWS * slots > _MAX_BLOCK_CELLS or (np.diff(X.starts) != slots).any():
        return None
    return BLOCK_ROWS, columns, room_for(BLOCK_ROWS * slots), X.stays_sparse


def _block(X: Array | SparseRows, first: int) -> Input:
    if not isinstance(X, SparseRows):
        return X[first : first + BLOCK_ROWS]
    starts = X.starts[first : first + BLOCK_ROWS + 1]
    entries = slice(starts[0], starts[-1])
    shape = len(starts) - 1, X.shape[1]
    return SparseRows(starts - starts[0], X.columns[entries], X.values[entries], shape)


class Responder:
    """A recorded prediction on arrays of its own, which each call copies its rows into. For one thread."""

    def __init__(self, network: Module, shape: Shape) -> None:
        capacity, columns, *kind = shape
        assert isinstance(capacity, int) and isinstance(columns, int)
        self._input: Array | SparseRows
        if isinstance(entries := kind[0], int):
            # All the entries stand in the last row, so that the plan has room for them wherever they come.
            starts = np.append(np.zeros(capacity, np.int64), entries)
            arrays = starts, np.zeros(entries, np.int32), np.zeros(entries, np.float32)
            self._input = SparseRows(*arrays, (capacity, columns), bool(kind[1]))
        else:
            self._input = np.zeros((capacity, columns), kind[0])  # type: ignore[call-overload]
        self._pass = Prediction(network, Data((self._input,)), capacity)
        self._starts = self._input.starts.copy() if isinstance(self._input, SparseRows) else None
        self._cursor = self._pass.batches.cursor.memory[0].data

    def predict(self, X: Input) -> Outputs | None:
        """None if the network cannot be recorded."""
        own = self._input
        prediction = self._pass
        if not prediction.is_recorded():
            if isinstance(own, SparseRows):
                own.starts[:] = self._starts
            if not prediction.record():
                return None
        rows = X.shape[0]
        if isinstance(own, SparseRows):
            assert isinstance(X, SparseRows)
            own.starts[: rows + 1] = X.starts
            own.columns[: len(X.columns)] = X.columns
            own.values[: len(X.values)] = X.values
        else:
            own[:rows] = X
        self._cursor[END] = 0
        self._cursor[TOTAL] = rows
        return prediction.replay(rows)


class Responders:
    """Those of one network that no thread is using."""

    def __init__(self) -> None:
        self._idle: dict[Shape, list[Responder]] = {}

    def predict(self, network: Module, X: Input, shape: Shape | None) -> Outputs | None:
        """None without a shape, or if the network cannot be recorded."""
        if shape is None:
            return None
        idle = self._idle.get(shape)
        try:
            own = idle.pop() if idle else Responder(network, shape)
        except IndexError:  # another thread was quicker
            own = Responder(network, shape)
        outputs = own.predict(X)
        if outputs is not None:
            if idle is None and len(self._idle) >= _MAX_SHAPES:
                self._idle.clear()
            self._idle.setdefault(shape, []).append(own)
        return outputs

    def predict_any(self, network: Module, X: Array | SparseRows) -> Array:
        """Predict any number of rows with a network of one output, and keep the buffers of a block."""
        if (outputs := self.predict(network, X, shape_of(X))) is not None:
            return np.asarray(outputs)
        shape = block_shape_of(X)
        blocks = [self.predict(network, _block(X, k), shape) for k in range(0, X.shape[0], BLOCK_ROWS)]
        if not blocks or any(block is None for block in blocks):
            return np.asarray(Prediction(network, Data((X,))).predict())
        return np.concatenate([np.asarray(block) for block in blocks])
