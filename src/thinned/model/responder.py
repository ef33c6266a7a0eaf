"""Predictions for a few rows at a time, where building their graph would cost more than running it."""

from __future__ import annotations

import numpy as np

from thinned.autograd.sparse import SparseRows, room_for
from thinned.kernels.batches import END, TOTAL
from thinned.model.data import Data, Input
from thinned.model.passes import Outputs, Prediction
from thinned.nn.module import Module

_CAPACITIES = 1, 8, 64  # rows
_MAX_CELLS = 1 << 16
Shape = tuple[object, ...]


def shape_of(X: Input) -> Shape | None:
    """Inputs of one shape can share a responder. None means that X is too large for one."""
    rows, columns = X.shape
    if not 0 < rows <= _CAPACITIES[-1]:
        return None
    capacity = 1 if rows == 1 else 8 if rows <= 8 else 64
    if isinstance(X, SparseRows):
        return (
            (capacity, columns, room_for(len(X.values)), X.stays_sparse)
            if len(X.values) < _MAX_CELLS
            else None
        )
    return (capacity, columns, X.dtype) if capacity * columns <= _MAX_CELLS else None


class Responder:
    """A recorded prediction on arrays of its own, which each call copies its rows into. For one thread."""

    def __init__(self, network: Module, shape: Shape) -> None:
        capacity, columns, *kind = shape
        assert isinstance(capacity, int) and isinstance(columns, int)
        self._input: Input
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
