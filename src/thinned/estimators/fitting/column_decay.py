"""Decay of the columns that a network makes little use of.

Among many useless columns, a network fits their noise before it has learned the useful ones. So
between epochs each column's weights shrink, the more the weaker they are beside the strongest columns'.
"""

import numpy as np
from scipy import sparse

from thinned.estimators.ensemble import first_weights_of
from thinned.estimators.fitting.features import FeatureStore
from thinned.estimators.fitting.splits import Fold
from thinned.kernels.matrix import Array
from thinned.model import Callback, History, Model
from thinned.tabular.encoding import Encoder, SparseEncoder

_SAMPLED_ROWS = 2000  # At most so many rows tell how much each input shows in the data.
_STRONGEST = 3
_MAX_POWER = 0.3  # in one epoch, from which the next must be able to recover


class ColumnSizes:
    """Measures how much each column contributes to a network's first layer."""

    def __init__(self, store: FeatureStore, encoder: Encoder | SparseEncoder, fold: Fold) -> None:
        sources = encoder.sources
        features = store.matrix(encoder, fold, fold.train[:: len(fold.train) // _SAMPLED_ROWS + 1])
        self.groups = np.unique(sources, return_inverse=True)[1]
        if sparse.issparse(features):
            squares = np.bincount(features.indices, features.data**2, len(sources))
        else:
            squares = np.einsum("ij,ij->j", features, features)
        # An input counts in its column as much as it shows in the data, so a rare category counts little.
        self.shares = (squares + 1e-12) / np.bincount(self.groups, squares + 1e-12)[self.groups]

    def relative(self, model: Model) -> Array:
        """Return each column's size, in column order, from 0 to 1 for the strongest few."""
        weights = first_weights_of(model)
        sizes = np.sqrt(np.bincount(self.groups, np.einsum("ij,ij->j", weights, weights) * self.shares))
        strongest = np.sort(sizes)[-_STRONGEST:].mean()
        return np.minimum(sizes / strongest, 1) if strongest else np.ones(len(sizes))


class ColumnDecay(Callback):
    def __init__(self, sizes: ColumnSizes, strength: float) -> None:
        self.sizes = sizes
        self.strength = strength

    def on_epoch(self, model: Model, history: History) -> None:
        if model.progress.epochs >= model.progress.goal:  # no epoch follows, in which to recover
            return
        pace = model.schedule(model.progress.epochs) if model.schedule else 0.5
        power = min(self.strength / model.epochs, _MAX_POWER) * pace
        factors = self.sizes.relative(model) ** power
        first_weights_of(model)[...] *= factors[self.sizes.groups].astype(np.float32)
