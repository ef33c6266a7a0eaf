"""The latest rows of `partial_fit`, for batches too small to show a column's scale or a repeated category."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinned.estimators import inputs
from thinned.estimators.inputs import Labelled
from thinned.kernels.matrix import Array
from thinned.tabular.frames import frame_of

_SMALL_BATCH = 32  # rows, from which a batch speaks for itself
_MAX_ROWS = 128


def _copy(X: Any) -> Any:
    """Copy a batch, since the caller may reuse its memory. Any frame becomes a pandas frame."""
    if not inputs.is_frame(X):
        return X.copy()
    frame = frame_of(X)
    return pd.DataFrame(dict(enumerate(frame.columns)), copy=True).set_axis(frame.names, axis=1)


def _stacked(earlier: Any, later: Any) -> Any:
    """Concatenate two tables, or return None if their forms differ."""
    if isinstance(earlier, pd.DataFrame) and isinstance(later, pd.DataFrame):
        are_alike = earlier.columns.equals(later.columns) or (
            earlier.columns.is_unique and sorted(earlier.columns) == sorted(later.columns)
        )
        return pd.concat([earlier, later], ignore_index=True) if are_alike else None
    if sparse.issparse(earlier) and sparse.issparse(later):
        return sparse.vstack([earlier, later], "csr")
    if isinstance(earlier, np.ndarray) and isinstance(later, np.ndarray):
        are_alike = earlier.dtype == later.dtype or {earlier.dtype.kind, later.dtype.kind} <= set("biuf")
        return np.concatenate([earlier, later], dtype=None if are_alike else object)
    return None


def if_few(rows: int) -> int:
    """Return that count if it is too small to give scales, and otherwise 0."""
    return rows if rows < _SMALL_BATCH else 0


class Recent(NamedTuple):
    """A buffer of the latest rows. `batches` index them, and are kept only while no row has been dropped."""

    data: Labelled
    batches: list[Array]
    classes: Array | None

    @staticmethod
    def of(batch: Labelled, classes: Array | None, is_first: bool) -> Recent | None:
        if len(batch.y) >= _SMALL_BATCH:
            return None
        data = Labelled(_copy(batch.X), batch.y.copy(), batch.weights)
        return Recent(data, [np.arange(len(batch.y))] * is_first, classes)

    def followed_by(self, batch: Labelled) -> Recent | None:
        X = _stacked(self.data.X, _copy(batch.X))
        if X is None or batch.y.shape[1:] != self.data.y.shape[1:]:
            return Recent.of(batch, self.classes, is_first=False)
        y = np.concatenate([self.data.y, batch.y])
        weights = None
        if self.data.weights is not None or batch.weights is not None:
            weights = np.concatenate(
                [np.ones(len(x.y)) if x.weights is None else x.weights for x in (self.data, batch)]
            )
        batches = self.batches and [*self.batches, np.arange(len(self.data.y), len(y))]
        return Recent(Labelled(X, y, weights), batches, self.classes)

    @property
    def calls_for_new_start(self) -> bool:
        """Whether the first rows have just doubled. Restarting only then at most doubles the work."""
        return len(self.batches) > 1 and len(self.data.y).bit_length() > int(self.batches[-1][0]).bit_length()

    def kept(self, batch: Labelled) -> Recent | None:
        """Return the buffer that the call after that batch needs."""
        rows = len(self.data.y)
        if len(batch.y) >= _SMALL_BATCH:
            return None
        if rows < _MAX_ROWS:
            return self
        return Recent(self.data.take(np.arange(rows - _MAX_ROWS, rows)), [], self.classes)
