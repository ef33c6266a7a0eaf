"""The inputs of a fit's networks, from one copy of the table.

Numbers on knots are never stored in encoded form: the engine encodes each batch of them. Each other block is
encoded once, however many recipes have it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, TypeGuard

import numpy as np
from scipy import sparse

from thinned.autograd.sparse import SparseRows
from thinned.autograd.table import Part, TableRows
from thinned.estimators.fitting.cross_fitting import CrossFitter
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.kernels.matrix import Array
from thinned.tabular.encoding import Block, Encoder, NumberBlock, SparseEncoder, StatisticsBlock
from thinned.tabular.encoding.block import Entries

WIDEST_DENSE = 6000  # With more inputs, a step must touch only the weights of those in its batch.
_MAX_STORED_ROWS = 250_000
_MAX_DENSE_CELLS = 1 << 26
_MIN_DENSITY = 1 / 16  # From here on, a batch is quicker to gather from a dense array.


@dataclass(eq=False)
class FeatureStore:
    """Caches the encoded rows of a fit. A pickle omits the cache, so a worker encodes them again."""

    rows: Rows
    cross_fitter: CrossFitter
    _encoded: dict[Hashable, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_encoded": {}}

    def prepare(self, encoder: Encoder | SparseEncoder, fold: Fold) -> None:
        """Encode what is to be stored. Otherwise several threads might each do so."""
        if isinstance(encoder, SparseEncoder):
            self._sparse_matrix(encoder)
            return
        for block in encoder.blocks:
            if not self._is_in_engine(block):
                self._entries(block, fold)

    def part(
        self, encoder: Encoder | SparseEncoder, fold: Fold, rows: Array, is_open: Array | None = None
    ) -> tuple[Any, Array, Array | None]:
        """Return the inputs, targets and weights of those rows, as a `Model` on that fold takes them.

        The inputs at which `is_open` is False are 0.
        """
        weights = None if self.rows.weights is None else self.rows.weights[rows]
        return self.inputs(encoder, fold, rows, is_open), self.rows.targets[rows], weights

    def inputs(
        self, encoder: Encoder | SparseEncoder, fold: Fold, rows: Array, is_open: Array | None = None
    ) -> Any:
        """Return the first item of `part`. The engine encodes a table batch by batch, unless it has text."""
        if isinstance(encoder, Encoder) and encoder.blocks and encoder.width <= WIDEST_DENSE:
            parts = [self._part(block, fold) for block in encoder.blocks]
            if None not in parts:
                if len(rows) and not 0 <= rows.min() <= rows.max() < self.rows.values.rows:
                    raise IndexError("A fold names a row that the table lacks.")  # The kernels trust them.
                indices = rows.astype(np.int64)
                return TableRows([part for part in parts if part], encoder.tiling, indices, is_open)
        matrix = self.matrix(encoder, fold, rows)
        if is_open is None:
            return matrix
        return sparse.csr_array(matrix * is_open) if sparse.issparse(matrix) else matrix * is_open

    def matrix(self, encoder: Encoder | SparseEncoder, fold: Fold, rows: Array) -> Any:
        """Return the inputs of those rows as an array or a SciPy matrix, which may be far larger."""
        if isinstance(encoder, SparseEncoder):
            return _densified_if_quicker(self._sparse_matrix(encoder)[rows])
        parts = [
            block.entries(self.rows.values.take(rows))
            if self._is_in_engine(block)
            else self._entries(block, fold).take(rows)
            for block in encoder.blocks
        ]
        features = encoder.joined(parts, len(rows))
        if isinstance(features, np.ndarray):
            return features
        return _densified_if_quicker(_as_scipy(features.without_zeros()))

    def _is_in_engine(self, block: Block) -> TypeGuard[NumberBlock]:
        """Numbers without knots are quicker to store, which a table of very many rows cannot afford."""
        if not isinstance(block, NumberBlock):
            return False
        return bool(len(block.curved)) or self.rows.values.rows > _MAX_STORED_ROWS

    def _part(self, block: Block, fold: Fold) -> Part | None:
        """Return the block's inputs for the engine, or None if its rows differ in length."""
        if self._is_in_engine(block):
            return block.part(self.rows.values)
        indices, values, starts = self._entries(block, fold)
        return Part.stored(values, indices, block.width) if starts is None else None

    def _entries(self, block: Block, fold: Fold) -> Entries:
        """Return the block's inputs for all the rows, as the networks on that fold are to see them."""
        if isinstance(block, StatisticsBlock):
            key = block.fingerprint, hashlib.sha256(fold.train.tobytes()).digest()
            if key not in self._encoded:
                self._encoded[key] = self.cross_fitter.entries(block, fold.train)
            cross_fitted: Entries = self._encoded[key]
            return cross_fitted
        if block.fingerprint not in self._encoded:
            self._encoded[block.fingerprint] = block.entries_in_chunks(self.rows.values)
        entries: Entries = self._encoded[block.fingerprint]
        return entries

    def _sparse_matrix(self, encoder: SparseEncoder) -> Any:
        if encoder.fingerprint not in self._encoded:
            self._encoded[encoder.fingerprint] = _as_scipy(encoder.encode(self.rows.values))
        return self._encoded[encoder.fingerprint]


def _as_scipy(features: SparseRows) -> Any:
    return sparse.csr_array((features.values, features.columns, features.starts), features.shape)


def _densified_if_quicker(matrix: Any) -> Any:
    cells = matrix.shape[0] * matrix.shape[1]
    return matrix.toarray() if _MIN_DENSITY * cells < matrix.nnz and cells <= _MAX_DENSE_CELLS else matrix
