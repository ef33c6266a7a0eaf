"""The folds that an estimator's parameters and a call of `fit` ask for."""

import enum
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, check_cv

from thinned.estimators.fitting import splits as folds
from thinned.estimators.fitting.problem import Problem
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.targets import Classes
from thinned.kernels.matrix import Array
from thinned.settings import count, number
from thinned.tabular.schema import ReadTable

_MIN_GROUPS = 3  # for a study to train, stop and test


class Scheme(enum.Enum):
    """How rows are held out."""

    CROSS_VALIDATION = enum.auto()  # The folds are random, of whole groups, or a user's own.
    TIME_ORDER = enum.auto()  # Each fold holds out rows that follow those that it trains on.
    VALIDATION_SET = enum.auto()  # Every network trains on all of X, and holds out X_val.


class Folds(NamedTuple):
    folds: list[Fold]
    scheme: Scheme
    units: Array | None = None  # They become `Rows.units`.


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
    """Change the groups so that no two share duplicates of a row. `wanted` is the number of folds."""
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
    # Joining would leave too little to split. This holds out what removing the later copies would.
    units = folds.of_originals(groups, copied)
    if len(np.unique(units)) >= min(given, _MIN_GROUPS):
        return units
    warnings.warn(
        "The groups repeat each other's rows, so too few are left to hold out whole. Scores and intervals "
        "are those of new rows of the same groups. Check the groups.",
        stacklevel=6,
    )
    return copied


def _from_splitter(problem: Problem) -> list[Fold]:
    data = problem.given
    indices = np.full(len(data.y), -1)
    indices[data.counted()] = np.arange(len(data.counted()))
    cv = problem.parameters["cv"]
    if problem.groups is not None and isinstance(cv, int | np.integer):  # Plain folds would ignore them.
        cv = GroupKFold(cv)
    X = data.X.values.numbers if isinstance(data.X, ReadTable) else data.X
    splitter = check_cv(cv, data.y, classifier=isinstance(problem.task, Classes))
    pairs = ((indices[train], indices[test]) for train, test in splitter.split(X, data.y, problem.groups))
    found = [Fold(train[train >= 0], test[test >= 0]) for train, test in pairs]
    if not found or not all(
        len(train) and len(test) and not np.isin(test, train).any() for train, test in found
    ):
        raise ValueError("Each split of cv needs rows to train on, and other rows to hold out.")
    return found


def _units(problem: Problem, wanted: int) -> tuple[Array | None, bool]:
    """Return labels of the rows that are held out together, if any, and whether duplicates decided them."""
    rows = problem.training
    if problem.groups is None:
        copies = folds.copies(rows.values, rows.targets)
        return copies, copies is not None
    groups = for_each_row("groups", problem.groups, len(problem.given.y))[problem.given.counted()]
    units = with_copies(groups, rows, wanted)
    return units, units is not groups


def split(problem: Problem) -> Folds:
    """Return the folds that the parameters and `fit`'s arguments ask for, as indices into `problem.rows`."""
    given = problem.given
    cv = problem.parameters["cv"]
    networks = count("n_networks", problem.parameters["n_networks"])
    if len(problem.rows.targets) > len(problem.training.targets):
        training, validation = np.split(np.arange(len(problem.rows.targets)), [len(problem.training.targets)])
        units, _ = _units(problem, networks)
        return Folds([Fold(training, validation)] * networks, Scheme.VALIDATION_SET, folds.units_of(units))
    if problem.times is not None:
        times = checked_times(problem.times, len(given.y))[given.counted()]
        return Folds(folds.in_time_order(times, networks), Scheme.TIME_ORDER, folds.units_of(None, times))
    strata = problem.task.strata(problem.training.targets)
    seed = problem.start.seed
    if cv is None:
        units, _ = _units(problem, networks)
        share = number("validation_fraction", problem.parameters["validation_fraction"], 0, 1, exclude=[0, 1])
        found = folds.stratified(strata, networks, seed, units, share)
        return Folds(found, Scheme.CROSS_VALIDATION, folds.units_of(units))
    if isinstance(cv, int | np.integer):
        units, has_copies = _units(problem, count("cv", cv, 2))
        if has_copies:  # The splitters of scikit-learn would part them.
            found = folds.stratified(strata, int(cv), seed, units)
            return Folds(found, Scheme.CROSS_VALIDATION, folds.units_of(units))
    elif problem.groups is not None:
        units = for_each_row("groups", problem.groups, len(given.y))[given.counted()]
    else:
        units, _ = _units(problem, networks)
    found = _from_splitter(problem)
    if folds.look_forward(found):
        return Folds(found, Scheme.TIME_ORDER, np.arange(len(strata)))
    return Folds(found, Scheme.CROSS_VALIDATION, folds.units_of(units))
