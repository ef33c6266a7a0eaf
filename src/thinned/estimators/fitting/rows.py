"""The rows of a fit: their values, targets and weights."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from thinned.kernels.matrix import Array
from thinned.tabular.parsed import Values


class Rows(NamedTuple):
    values: Values
    targets: Array
    weights: Array | None = None
    units: Array | None = (
        None  # Cross-fitting keeps the training rows of a unit together: see `splits.units_of`.
    )

    def weights_of(self, indices: Array) -> Array:
        """Return the weights of those rows, or ones if the rows have no weights."""
        return np.ones(len(indices)) if self.weights is None else self.weights[indices]

    def without(self, is_left_out: Array) -> Rows:
        """Return a copy in which those rows have no weight."""
        if not is_left_out.any():
            return self
        weights = self.weights_of(np.arange(len(is_left_out))) * ~is_left_out
        return self._replace(weights=weights.astype(np.float32))

    def followed_by(self, later: Rows) -> Rows:
        weights = None
        if self.weights is not None or later.weights is not None:
            weights = np.concatenate(
                [np.ones(len(x.targets)) if x.weights is None else x.weights for x in (self, later)]
            )
        parts = [self.values.numbers, later.values.numbers]
        numbers = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
        texts = {k: np.concatenate([cells, later.values.texts[k]]) for k, cells in self.values.texts.items()}
        return Rows(
            Values(numbers, texts), np.concatenate([self.targets, later.targets]), weights, self.units
        )
