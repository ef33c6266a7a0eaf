"""Encode a SciPy sparse matrix, whose `Values.numbers` stay sparse."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from thinned.autograd.sparse import SparseRows
from thinned.kernels.curves import LIMIT
from thinned.tabular.encoding.block import fingerprint_of
from thinned.tabular.encoding.coarsening import rounded_up
from thinned.tabular.parsed import Array, Values

MAX_SPARSE_COLUMNS = 1_000_000  # Only the columns that are ever non-zero count.


def _coarsened(scales: Array, sizes: Array) -> Array:
    """Return the scales, with each that occurs once among the matrix's `sizes` rounded up."""
    ordered = np.sort(sizes)
    counts = np.searchsorted(ordered, scales, "right") - np.searchsorted(ordered, scales, "left")
    return np.where(counts > 1, scales, rounded_up(scales))


@dataclass(eq=False)
class SparseEncoder:
    """It keeps the columns that are ever non-zero, in order, and divides each by about its largest size."""

    kept: Array
    scales: Array

    @staticmethod
    def learn(values: Values) -> SparseEncoder:
        X = sparse.csr_array(values.numbers)
        kept, indices = np.unique(X.indices, return_inverse=True)
        if len(kept) > MAX_SPARSE_COLUMNS:
            raise ValueError(
                f"X uses {len(kept):,} columns, over the limit of {MAX_SPARSE_COLUMNS:,}. "
                "Reduce them, as with FeatureHasher."
            )
        scales = np.zeros(len(kept))
        sizes = np.abs(X.data, dtype=np.float64)
        np.fmax.at(scales, indices, sizes)
        return SparseEncoder(kept[scales > 0].astype(np.int64), _coarsened(scales[scales > 0], sizes))

    @functools.cached_property
    def fingerprint(self) -> bytes:
        return fingerprint_of(self)

    @property
    def sources(self) -> Array:
        return self.kept if len(self.kept) else np.zeros(1, np.int64)

    @property
    def width(self) -> int:
        return len(self.sources)

    def encode(self, values: Values) -> SparseRows:
        """A missing value counts as zero."""
        X = sparse.csr_array(values.numbers, dtype=np.float64)
        if np.isinf(X.data).any():
            raise ValueError("X contains infinity. Replace it with NaN or a finite number.")
        indices = np.searchsorted(self.sources, X.indices).clip(max=self.width - 1)
        scales = (
            np.where(self.kept[indices] == X.indices, self.scales[indices], np.inf)
            if len(self.kept)
            else np.inf
        )
        scaled = np.clip(np.nan_to_num(X.data) / scales, -LIMIT, LIMIT).astype(np.float32)
        return SparseRows(
            X.indptr.astype(np.int64), indices.astype(np.int32), scaled, (X.shape[0], self.width)
        )

    def grown(self, values: Values) -> tuple[SparseEncoder, Array]:
        """Return an encoder with the columns that a later batch first uses, and each old index or -1."""
        later = SparseEncoder.learn(values)
        kept = np.union1d(self.kept, later.kept)
        old_indices = np.full(max(len(kept), 1), -1)
        scales = np.empty(len(kept))
        scales[np.searchsorted(kept, later.kept)] = later.scales
        scales[np.searchsorted(kept, self.kept)] = self.scales
        old_indices[np.searchsorted(kept, self.kept)] = np.arange(len(self.kept))
        return SparseEncoder(kept, scales), old_indices
