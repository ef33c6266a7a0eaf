"""The folds that an estimator's parameters and a call of `fit` ask for."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.model_selection import GroupKFold, check_cv

from thinned.estimators.fitting import splits as folds
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.trainer import Rows
from thinned.estimators.inputs import Labelled
from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.settings import count, number
from thinned.tabular.schema import ReadTable

_MIN_GROUPS = 3  # for a study to train, stop and test


def for_each_row(name: str, given: ArrayLike, rows: int) -> Array:
    if np.shape(given) != (rows,):
        raise ValueError(f"{name} needs one entry for each of the {rows} rows, not shape {np.shape(given)}.")
    return np.asarray(given)


def checked_times(times: ArrayLike, rows: int) -> Array:
    moments = for_each_row("times", times, rows)
    if pd.isna(moments).any() or isinstance(moments[0], str):
        raise ValueError("times must be numbers or dates, with none missing. For text use pd.to_datetime.")
    return moments


def with_copies(groups: Array, rows: Rows, wanted: int) -> Array:
    """The groups, changed so that no two of them share copies of a row. `wanted` is the number of folds."""
    copied = folds.copies(rows.values, rows.targets)
    if copied is None:
        return groups
    given = len(pd.unique(groups))
    units = folds.joined(groups, copied)
    sizes = np.bincount(units)
    if len(sizes) == given:
        return groups
    if len(sizes) >= wanted and 2 * sizes.max() <= len(units):
        return units
    # Joining would leave too little to deal. This holds out what removing the later copies would.
    units = folds.of_originals(groups, copied)
    if len(np.unique(units)) >= min(given, _MIN_GROUPS):
        return units
    warnings.warn(
        "The groups repeat each other's rows, so too few are left to hold out whole. Scores and intervals "
        "are those of new rows of the same groups. Check the groups.",
        stacklevel=4,
    )
    return copied


def _from_splitter(estimator: Any, data: Labelled, groups: ArrayLike | None) -> list[Fold]:
    places = np.full(len(data.y), -1)
    places[data.counted()] = np.arange(len(data.counted()))
    cv = estimator.cv
    if groups is not None and isinstance(cv, int | np.integer):  # plain folds would ignore them
        cv = GroupKFold(cv)
    X = data.X.values.numbers if isinstance(data.X, ReadTable) else data.X
    splits = check_cv(cv, data.y, classifier=is_classifier(estimator)).split(X, data.y, groups)
    placed = ((places[train], places[test]) for train, test in splits)
    found = [Fold(train[train >= 0], test[test >= 0]) for train, test in placed]
    if not found or not all(
        len(train) and len(test) and not np.isin(test, train).any() for train, test in found
    ):
        raise ValueError("Each split of cv needs rows to train on, and other rows to hold out.")
    return found


def folds_for(
    estimator: Any,
    data: Labelled,
    task: Task,
    rows: Rows,
    seed: int,
    groups: ArrayLike | None,
    times: ArrayLike | None,
) -> tuple[list[Fold], bool]:
    """Places among the rows that have weight, and whether they are in time order."""
    units = None if groups is None else for_each_row("groups", groups, len(data.y))[data.counted()]
    networks = count("n_networks", estimator.n_networks)
    if times is not None:
        if groups is not None or estimator.cv is not None:
            raise ValueError(
                "times chooses the held-out rows, so groups and cv would do nothing. Leave them out."
            )
        moments = checked_times(times, len(data.y))[data.counted()]
        return folds.in_time_order(moments, networks), True
    strata = task.strata(rows.targets)
    is_count = isinstance(estimator.cv, int | np.integer)
    if groups is None and (estimator.cv is None or is_count):
        units = folds.copies(rows.values, rows.targets)
        if is_count and units is not None:  # plain folds would part the copies
            return folds.dealt(strata, count("cv", estimator.cv, 2), seed, units), False
    if units is not None and (estimator.cv is None or is_count) and groups is not None:
        whole = with_copies(units, rows, count("cv", estimator.cv, 2) if is_count else networks)
        if is_count and whole is not units:
            return folds.dealt(strata, estimator.cv, seed, whole), False
        units = whole
    if estimator.cv is not None:
        found = _from_splitter(estimator, data, groups)
        return found, folds.look_forward(found)
    share = number("validation_fraction", estimator.validation_fraction, 0, 1, exclude=[0, 1])
    return folds.dealt(strata, networks, seed, units, share), False
