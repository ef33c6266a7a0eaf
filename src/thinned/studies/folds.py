"""The rows of a study, and the three parts into which each fold divides them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinned.estimators.encoded import Part
from thinned.estimators.inputs import Labelled
from thinned.kernels.matrix import Array
from thinned.tabular.encoding import learn_encoder

FEWEST_ROWS = 40
_STOPPING_TURN = 5  # every fifth row that is not tested stops training and ranks the settings
_MOST_ROWS, _MOST_CELLS = 20_000, 4_000_000


class Fold(NamedTuple):
    train: Part
    validation: Part
    test: Part


def row_limit(X: Any) -> int:
    """The rows that a default study takes: fewer of a wide table, so that its cost is bounded."""
    columns = X.nnz / X.shape[0] if sparse.issparse(X) else X.shape[1]
    return int(np.clip(_MOST_CELLS / max(columns, 1), 2_000, _MOST_ROWS))


def places(strata: Array, folds: int, chance: np.random.Generator) -> list[tuple[Array, Array, Array]]:
    """For each fold, the rows to train on, to validate on and to test on."""
    order = np.lexsort((chance.random(len(strata)), strata))
    # A class too small to be in all three parts only trains, since a network must know every label.
    rare = np.bincount(strata)[strata[order]] < 3
    always, dealt, result = order[rare], order[~rare], []
    if len(dealt) < 2 * folds:
        raise ValueError(
            f"Only {len(dealt)} rows can be held out, which is too few for {folds} folds. Use fewer folds, "
            "or if nearly every row has a class of its own, make the task regression."
        )
    for k in range(folds):
        tested = np.arange(len(dealt)) % folds == k
        rest = dealt[~tested]
        stops = np.arange(len(rest)) % _STOPPING_TURN == k % min(_STOPPING_TURN, len(rest))
        parts = np.append(rest[~stops], always), rest[stops], dealt[tested]
        result.append((np.sort(parts[0]), np.sort(parts[1]), np.sort(parts[2])))
    return result


def split(data: Labelled, task: str, folds: int, chance: np.random.Generator) -> list[Fold]:
    """Each fold is encoded once for all its trials, from its training rows alone."""
    by_class = task == "classification" and data.y.ndim == 1
    strata, result = pd.factorize(data.y)[0] if by_class else np.zeros(len(data.y), int), []
    for three in places(strata, folds, chance):
        parts = [data.take(rows) for rows in three]
        encoder = learn_encoder(parts[0].X)
        result.append(Fold(*(Part(encoder.transform(part.X), part.y, encoder.sources) for part in parts)))
    return result
