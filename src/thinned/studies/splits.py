"""The rows of a study, and the three parts into which each fold divides them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from thinned.estimators import folds, tasks, wild
from thinned.estimators.tasks import Task
from thinned.estimators.training import Rows
from thinned.kernels.matrix import Array
from thinned.tabular.schema import Schema
from thinned.tabular.values import Values

FEWEST_ROWS = 40
FEWEST_FOLDS = 3
_MOST_ROWS = 20_000
_MOST_CELLS = 4_000_000
_STRETCHES = 3  # of the later half of the untested rows. The last one validates.


class Table(NamedTuple):
    schema: Schema | None  # None for a sparse matrix
    values: Values
    y: Array
    groups: Array | None = None
    times: Array | None = None

    def take(self, rows: Array) -> "Table":
        groups, times = (None if each is None else each[rows] for each in (self.groups, self.times))
        return Table(self.schema, self.values.take(rows), self.y[rows], groups, times)


class Places(NamedTuple):
    train: Array
    validation: Array  # these stop training and rank the settings
    test: Array


class Seen(NamedTuple):
    """All that a trial may learn from: the training rows, and after them the validation rows."""

    schema: Schema | None
    task: Task
    rows: Rows
    training_rows: int
    in_time_order: bool


class Split(NamedTuple):
    seen: Seen
    test: Rows


def row_limit(values: Values) -> int:
    """The rows that a default study takes: fewer of a wide table, so that its cost is bounded."""
    numbers = values.numbers
    columns = sparse.csr_array(numbers).nnz / values.rows if sparse.issparse(numbers) else numbers.shape[1]
    return int(np.clip(_MOST_CELLS / max(columns, 1), 2_000, _MOST_ROWS))


def _in_time_order(times: Array, count: int) -> list[Places]:
    found = []
    for earlier, test in folds.in_time_order(times, count):
        train, validation = folds.in_time_order(times[earlier], _STRETCHES)[-1]
        found.append(Places(earlier[train], earlier[validation], test))
    return found


def _dealt(table: Table, task: Task, count: int, seed: int, is_rare: Array) -> list[Places]:
    targets = task.targets(table.y)
    units = folds.copies(table.values, targets) if table.groups is None else table.groups
    strata = task.strata(targets)

    def deal(rows: Array, parts: int, seed: int) -> Sequence[tuple[Array, Array]]:
        dealt = folds.dealt(strata[rows], parts, seed, None if units is None else units[rows])
        return [(rows[train], rows[held_out]) for train, held_out in dealt]

    # A class too small to be in all three parts only trains, unless that would tear a group apart.
    only_trains = is_rare & (table.groups is None)
    found = []
    for k, (rest, test) in enumerate(deal(np.flatnonzero(~only_trains), count, seed)):
        [(train, validation)] = deal(rest, 1, seed + 1 + k)
        found.append(Places(np.union1d(train, np.flatnonzero(only_trains)), validation, test))
    return found


def places(table: Table, kind: str, count: int, seed: int) -> list[Places]:
    """For each fold. `kind` is "classification" or "regression". Few groups or times give fewer folds."""
    is_rare = np.zeros(len(table.y), bool)
    if kind == "classification" and table.y.ndim == 1:
        codes = pd.factorize(table.y)[0]
        is_rare = np.bincount(codes)[codes] < 3
    if (others := np.count_nonzero(~is_rare)) < 2 * count:
        raise ValueError(
            f"Only {others} rows can be held out, which is too few for {count} folds. Use fewer folds, "
            "or if nearly every row has a class of its own, make the task regression."
        )
    if table.groups is not None and len(pd.unique(table.groups)) < FEWEST_FOLDS:
        raise ValueError(f"A study needs at least {FEWEST_FOLDS} groups, since each fold tests on its own.")
    if table.times is None:
        task = tasks.classification(table.y) if kind == "classification" else tasks.regression(table.y)
        return _dealt(table, task, count, seed, is_rare)
    stretches = folds.in_time_order(table.times, count)
    if len(stretches) < FEWEST_FOLDS or len(np.unique(table.times[stretches[0].train])) < 2:
        raise ValueError(
            f"A study needs at least {FEWEST_FOLDS} different times in the later half of the rows, and 2 "
            "before them. Give finer times, or give them as groups."
        )
    return _in_time_order(table.times, count)


def split(table: Table, kind: str, count: int, seed: int) -> list[Split]:
    """A regression's scale comes from each fold's training rows alone. Wild targets take no part."""
    if kind == "regression":
        is_wild = wild.wild_rows(tasks.target_columns(table.y), table.values)
        wild.warn_of(table.y[is_wild])
        table = table.take(np.flatnonzero(~is_wild))
    found = []
    for train, validation, test in places(table, kind, count, seed):
        task = tasks.classification(table.y) if kind == "classification" else tasks.regression(table.y[train])
        untested, tested = (
            Rows(table.values.take(rows), task.targets(table.y[rows]))
            for rows in (np.append(train, validation), test)
        )
        found.append(Split(Seen(table.schema, task, untested, len(train), table.times is not None), tested))
    return found
