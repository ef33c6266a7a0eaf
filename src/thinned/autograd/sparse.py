"""Compressed sparse rows, as the engine takes them from SciPy and hands them from graph to graph."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from thinned.autograd.cache import Workspace
from thinned.kernels.matrix import Array
from thinned.planner.operands import SparseBatch
from thinned.planner.plan import Plan

_MAX_DENSITY = 1 / 32  # with more non-zeros, the products on a dense batch win


class SparseRows(NamedTuple):
    """Its indices are known to be in range."""

    starts: Array  # int64, one more than the rows
    columns: Array  # int32
    values: Array  # float32
    shape: tuple[int, int]
    is_sparse: bool | None = None  # `stays_sparse`, where its entries are not those to judge by

    @staticmethod
    def of(X: Any) -> SparseRows:
        """Convert any SciPy sparse matrix, without a copy if it already has this form."""
        if X.ndim != 2 or X.shape[1] >= 2**31:
            raise ValueError(
                f"A sparse X must have rows and fewer than 2**31 columns, but its shape is {X.shape}."
            )
        rows = X.tocsr()
        if rows.data.dtype.kind not in "biuf":
            raise ValueError(f"X must hold numbers, not {rows.data.dtype}. Encode text as numbers first.")
        starts = rows.indptr
        columns = rows.indices
        ends_fit = len(starts) == X.shape[0] + 1 and starts[0] == 0 and starts[-1] <= len(columns)
        columns_fit = not len(columns) or 0 <= columns.min() <= columns.max() < X.shape[1]
        if not (ends_fit and columns_fit and len(columns) == len(rows.data) and (np.diff(starts) >= 0).all()):
            raise ValueError("The sparse matrix X is damaged: its indices are out of range. Build it again.")
        if not rows.has_canonical_format:  # products add in the order of the columns
            rows = rows.astype(np.float64)
            rows.sum_duplicates()
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(rows.data, np.float32)
        return SparseRows(
            np.ascontiguousarray(rows.indptr, np.int64),
            np.ascontiguousarray(rows.indices, np.int32),
            values,
            (int(X.shape[0]), int(X.shape[1])),
        )

    @staticmethod
    def read(workspace: Workspace[Plan], batch: SparseBatch, rows: int) -> SparseRows:
        """Return a copy of a batch in a frame."""
        starts = workspace.matrix(batch.starts).memory[0, : rows + 1].copy()
        columns, values = (
            workspace.matrix(x).memory[0, : starts[-1]].copy() for x in (batch.columns, batch.values)
        )
        return SparseRows(starts, columns, values, (rows, batch.width))

    @staticmethod
    def stacked(parts: list[SparseRows]) -> SparseRows:
        offsets = np.cumsum([0] + [part.entries for part in parts])
        starts = [part.starts[:-1] + offset for part, offset in zip(parts, offsets, strict=False)]
        return SparseRows(
            np.concatenate([*starts, offsets[-1:]]),
            np.concatenate([part.columns for part in parts]),
            np.concatenate([part.values for part in parts]),
            (sum(part.shape[0] for part in parts), parts[0].shape[1]),
        )

    @property
    def entries(self) -> int:
        return int(self.starts[-1])

    @property
    def stays_sparse(self) -> bool:
        """Whether products should work from its entries, and not from a dense batch."""
        if self.is_sparse is not None:
            return self.is_sparse
        return self.entries <= _MAX_DENSITY * self.shape[0] * self.shape[1]

    @property
    def owners(self) -> Array:
        """The row of each entry."""
        return np.repeat(np.arange(self.shape[0]), np.diff(self.starts))

    def without_zeros(self) -> SparseRows:
        kept = self.values != 0
        starts = np.concatenate([[0], np.cumsum(kept)])[self.starts]
        return SparseRows(starts, self.columns[kept], self.values[kept], self.shape)

    def dense(self) -> Array:
        array = np.zeros(self.shape, np.float32)
        np.add.at(array, (self.owners, self.columns[: self.entries]), self.values[: self.entries])
        return array


def room_for(entries: int) -> int:
    """Round the capacity up to a power of two, so that batches share a few plans."""
    return 1 << max(entries - 1, 1).bit_length()
