"""Which rows each network trains on, and which it holds out."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, check_cv

from thinned.estimators.inputs import Labelled
from thinned.kernels.matrix import Array
from thinned.settings import count, number


def _own_splits(settings: Any, strata: Array, groups: Any) -> list[tuple[Array, Array]]:
    """Deal the rows, or whole groups, out in turn. Unlike StratifiedKFold it takes a class of one row."""
    chance = np.random.default_rng(settings.seed_)
    units = np.arange(len(strata)) if groups is None else pd.factorize(groups, use_na_sentinel=False)[0]
    n = int(units.max()) + 1
    if n < 2:
        raise ValueError(
            f"There is only 1 {'sample' if groups is None else 'group'}, so nothing can be held out."
        )
    turn = np.argsort(np.lexsort((chance.random(n), strata if groups is None else np.zeros(n))))[units]
    if (folds := min(count("n_networks", settings.n_networks), n)) > 1:
        held = [turn % folds == k for k in range(folds)]
    else:
        share = number("validation_fraction", settings.validation_fraction, 0, 1, exclude=[0, 1])
        held = [np.isin(turn, np.linspace(0, n - 1, int(np.clip(round(share * n), 1, n - 1))).round())]
    return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in held]


def split(settings: Any, data: Labelled, groups: Any, strata: Array) -> tuple[list[Array], list[Array]]:
    """Places among the rows that have weight, to train on and to hold out."""
    rows, kept, cv = len(data.y), data.counted(), settings.cv
    if groups is not None and np.shape(groups) != (rows,):
        raise ValueError(f"groups needs one entry for each of the {rows} rows, not shape {np.shape(groups)}.")
    if cv is None:
        pairs = _own_splits(settings, strata, None if groups is None else np.asarray(groups)[kept])
    else:
        places = np.full(rows, -1)
        places[kept] = np.arange(len(kept))
        if groups is not None and isinstance(cv, int | np.integer):  # plain folds would ignore them
            cv = GroupKFold(cv)
        given = check_cv(cv, data.y, classifier=is_classifier(settings)).split(data.X, data.y, groups)
        placed = ((places[train], places[test]) for train, test in given)
        pairs = [(train[train >= 0], test[test >= 0]) for train, test in placed]
    if not pairs or not all(
        len(train) and len(test) and not np.isin(test, train).any() for train, test in pairs
    ):
        raise ValueError("Each split of cv needs rows to train on, and other rows to hold out.")
    return [train for train, _ in pairs], [test for _, test in pairs]
