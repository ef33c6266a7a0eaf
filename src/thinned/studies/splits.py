"""The rows of a study, and how each fold divides them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinned.estimators import DropoutClassifier
from thinned.estimators import targets as tasks
from thinned.estimators.fitting import splits
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.splitting import with_copies
from thinned.estimators.targets import Task
from thinned.estimators.uncertainty import outliers
from thinned.kernels.matrix import Array
from thinned.tabular.parsed import Values
from thinned.tabular.schema import Schema

MIN_ROWS = 40
MIN_FOLDS = 3
_MAX_ROWS = 20_000
_MAX_CELLS = 4_000_000
_STRETCHES = 4  # of a fold's test rows under time order. Rows of one stretch are not taken as independent.


class Dataset(NamedTuple):
    schema: Schema | None  # None for a sparse matrix
    values: Values
    y: Array
    groups: Array | None = None
    times: Array | None = None

    def take(self, rows: Array) -> "Dataset":
        groups, times = (None if each is None else each[rows] for each in (self.groups, self.times))
        return Dataset(self.schema, self.values.take(rows), self.y[rows], groups, times)


class OuterIndices(NamedTuple):
    seen: Array
    folds: list[Fold]  # indices among the seen rows, as an estimator that is fitted on them holds them out
    test: Array
    units: Array  # a number for each test row, which it shares with the rows that it depends on
    seen_units: Array | None  # They become `Rows.units` of the seen rows.


class Seen(NamedTuple):
    """All that a trial may learn from."""

    schema: Schema | None
    task: Task
    rows: Rows
    folds: list[Fold]
    in_time_order: bool


class Split(NamedTuple):
    seen: Seen
    test: Rows
    units: Array


def row_limit(values: Values) -> int:
    """Return the rows that a default study takes: fewer of a wide table, so that its cost is bounded."""
    numbers = values.numbers
    columns = sparse.csr_array(numbers).nnz / values.rows if sparse.issparse(numbers) else numbers.shape[1]
    return int(np.clip(_MAX_CELLS / max(columns, 1), 2_000, _MAX_ROWS))


def _networks() -> int:
    return int(DropoutClassifier().n_networks)


def _in_time_order(times: Array, count: int) -> list[OuterIndices]:
    found = []
    for k, (earlier, test) in enumerate(splits.in_time_order(times, count)):
        stretches = np.searchsorted(np.sort(times[test]), times[test]) * _STRETCHES // len(test)
        inner = splits.in_time_order(times[earlier], _networks())
        seen_units = splits.units_of(None, times[earlier])
        found.append(OuterIndices(earlier, inner, test, k * _STRETCHES + stretches, seen_units))
    return found


def _at_random(table: Dataset, task: Task, count: int, seed: int, is_rare: Array) -> list[OuterIndices]:
    targets = task.targets(table.y)
    if table.groups is None:
        together = splits.copies(table.values, targets)
    else:
        together = with_copies(table.groups, Rows(table.values, targets), count)
    units = np.arange(len(targets)) if together is None else pd.factorize(together, use_na_sentinel=False)[0]
    strata = task.strata(targets)
    # A class too small to train, stop and test is never tested, unless that would tear a group apart.
    tested = np.flatnonzero(~is_rare | (table.groups is not None))
    found = []
    for k, fold in enumerate(splits.stratified(strata[tested], count, seed, units[tested])):
        test = tested[fold.held_out]
        seen = np.setdiff1d(np.arange(len(targets)), test)
        inner = splits.stratified(strata[seen], _networks(), seed + 1 + k, units[seen])
        seen_units = splits.units_of(None if together is None else together[seen])
        found.append(OuterIndices(seen, inner, test, units[test], seen_units))
    return found


def outer_indices(table: Dataset, kind: str, count: int, seed: int) -> list[OuterIndices]:
    """Split the rows for the task `kind`. Few groups or times give fewer folds."""
    is_rare = np.zeros(len(table.y), bool)
    if kind == "classification" and table.y.ndim == 1:
        codes = pd.factorize(table.y)[0]
        is_rare = np.bincount(codes)[codes] < 3
    if (others := np.count_nonzero(~is_rare)) < 2 * count:
        raise ValueError(
            f"Only {others} rows can be held out, which is too few for {count} folds. Use fewer splits, "
            "or if nearly every row has a class of its own, make the task regression."
        )
    if table.groups is not None and len(pd.unique(table.groups)) < MIN_FOLDS:
        raise ValueError(f"A study needs at least {MIN_FOLDS} groups, since each fold tests on its own.")
    if table.times is None:
        task = tasks.classification(table.y) if kind == "classification" else tasks.regression(table.y)
        return _at_random(table, task, count, seed, is_rare)
    stretches = splits.in_time_order(table.times, count)
    if len(stretches) < MIN_FOLDS or len(np.unique(table.times[stretches[0].train])) < 2:
        raise ValueError(
            f"A study needs at least {MIN_FOLDS} different times in the later half of the rows, and 2 "
            "before them. Give finer times, or give them as groups."
        )
    return _in_time_order(table.times, count)


def split(table: Dataset, kind: str, count: int, seed: int, keeps_outliers: bool = False) -> list[Split]:
    """A regression's scale comes from the rows that a fold sees."""
    if kind == "regression" and not keeps_outliers:
        is_outlier = outliers.outlier_mask(tasks.target_columns(table.y), table.values)
        outliers.warn_of(table.y[is_outlier])
        table = table.take(np.flatnonzero(~is_outlier))
    found = []
    for seen, inner, test, units, seen_units in outer_indices(table, kind, count, seed):
        task = tasks.classification(table.y) if kind == "classification" else tasks.regression(table.y[seen])
        untested, tested = (
            Rows(table.values.take(rows), task.targets(table.y[rows])) for rows in (seen, test)
        )
        untested = untested._replace(units=seen_units)
        found.append(Split(Seen(table.schema, task, untested, inner, table.times is not None), tested, units))
    return found
