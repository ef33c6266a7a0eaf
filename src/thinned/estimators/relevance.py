"""Decay of the columns that a network makes little use of.

Among many useless columns, a network fits their noise before it has learned the useful ones. So
between epochs each column's weights shrink, the more the weaker they are beside the strongest columns'.
"""

from typing import Any

import numpy as np
from scipy import sparse

from thinned import nn
from thinned.kernels.matrix import Array
from thinned.model import Callback, History, Model

FEWEST_COLUMNS = 25  # with fewer it gains nothing
_STRONGEST = 3
_MOST_POWER = 0.3  # in one epoch, from which the next must be able to recover


class ColumnDecay(Callback):
    def __init__(self, sources: Array, features: Any, strength: float) -> None:
        """`sources` has the table's column for each column of the features."""
        self.groups = np.unique(sources, return_inverse=True)[1]
        self.strength = strength
        if sparse.issparse(features):
            squares = np.bincount(features.indices, features.data**2, len(sources))
        else:
            squares = np.einsum("ij,ij->j", features, features)
        # An input counts in its column as much as it shows in the data, so a rare category counts little.
        self.shares = (squares + 1e-12) / np.bincount(self.groups, squares + 1e-12)[self.groups]

    def on_epoch(self, model: Model, history: History) -> None:
        if model.progress.epochs >= model.progress.goal:  # no epoch follows, in which to recover
            return
        weights = next(layer for layer in model.layers if isinstance(layer, nn.Linear)).weight.data
        sizes = np.sqrt(np.bincount(self.groups, np.square(weights).sum(axis=0) * self.shares))
        pace = model.schedule(model.progress.epochs) if model.schedule else 0.5
        power = min(self.strength / model.epochs, _MOST_POWER) * pace
        if strongest := np.sort(sizes)[-_STRONGEST:].mean():
            weights *= (np.minimum(sizes / strongest, 1) ** power)[self.groups].astype(np.float32)
