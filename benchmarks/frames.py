"""Time the estimators' predictions on a raw pandas frame, beside CatBoost's.

Everything is fitted at its defaults, on all of a table, and runs on one thread. A time is the best of five.
"""

import functools
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from benchmarks import suite_data
from benchmarks.results import Record
from benchmarks.suite import EFFORTS
from benchmarks.suite_data import NamedDataset

TABLES = ["abalone", "marketing_campaign", "segment"]  # a regression, two classes and seven
_SIZES = {"one row": (1, 100), "10,000 rows": (10_000, 1)}  # the rows, and the calls in a timing
_REPEATS = 5

Predictor = Callable[[pd.DataFrame], object]


def _fitted(table: NamedDataset) -> dict[str, Predictor]:
    from catboost import CatBoostClassifier, CatBoostRegressor

    from thinned import DropoutClassifier, DropoutRegressor

    X, categories = table.for_catboost()
    kind = CatBoostRegressor if table.is_regression else CatBoostClassifier
    peer = kind(cat_features=categories, thread_count=1, verbose=False, allow_writing_files=False)
    predictors: dict[str, Predictor] = {
        "catboost": functools.partial(peer.fit(X, table.y).predict, thread_count=1)
    }
    for effort in EFFORTS:
        kind = DropoutRegressor if table.is_regression else DropoutClassifier
        model = kind(effort=effort, random_state=0, n_jobs=1).fit(X, table.y)
        predictors[effort] = model.predict
        if effort == "standard":
            predictors["intervals"] = model.predict_interval if table.is_regression else model.predict_set
    return predictors


def _milliseconds(predictors: dict[str, Predictor], X: pd.DataFrame, calls: int) -> dict[str, float]:
    """They take turns, since a machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in predictors}
    for _ in range(_REPEATS):
        for name, predict in predictors.items():
            predict(X)
            times[name].append(timeit.timeit(functools.partial(predict, X), number=calls))
    return {name: 1e3 * min(seconds) / calls for name, seconds in times.items()}


def run(data: Path, tables: list[str]) -> Iterator[tuple[str, Record]]:
    for table in suite_data.load(data, tables or TABLES):
        predictors = _fitted(table)
        X, _ = table.for_catboost()
        times = {
            size: _milliseconds(predictors, X.sample(rows, replace=True, random_state=0), calls)
            for size, (rows, calls) in _SIZES.items()
        }
        yield table.name, {"ms": times}
