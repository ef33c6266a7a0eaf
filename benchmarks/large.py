"""Large tables: loss, CPU time and file size beside LightGBM, and the memory of a fit on a million rows.

Everything runs on one thread. The loss and the time are measured as in the suite.
"""

import statistics
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder
from threadpoolctl import threadpool_limits

from benchmarks import large_data, large_memory, suite
from benchmarks.report import saved_megabytes
from benchmarks.results import Record
from benchmarks.suite_data import NamedDataset, Split

PARTS = ["thinned", "lightgbm", "memory"]
_MANY_CATEGORIES = 200  # above which the peer gets a column's target means instead of its categories
_WARM_UP_ROWS = 2000


def _date_parts(dates: pd.Series) -> pd.DataFrame:
    parts = {
        "number": dates.astype("int64"),
        "day of year": dates.dt.dayofyear,
        "weekday": dates.dt.dayofweek,
        "hour": dates.dt.hour,
    }
    return pd.DataFrame(parts).add_prefix(f"{dates.name} ")


def _target_means(table: NamedDataset, name: str, train: np.ndarray) -> pd.DataFrame:
    """The training rows get cross-fitted means, and the others get the means of all training rows."""
    encoder = TargetEncoder(
        target_type="continuous" if table.is_regression else "auto",
        cv=KFold(5, shuffle=True, random_state=0),
    )
    column = table.X[[name]]
    cross_fitted = encoder.fit_transform(column.iloc[train], table.y[train])
    means = encoder.transform(column)
    means[train] = cross_fitted
    return pd.DataFrame(means, index=column.index, columns=encoder.get_feature_names_out())


def for_lightgbm(table: NamedDataset, train: np.ndarray) -> NamedDataset:
    """The table with the features that a careful user of LightGBM would make."""
    columns = []
    for name, column in table.X.items():
        if column.dtype.kind == "M":
            columns.append(_date_parts(column))
        elif column.dtype.kind == "O" and column.iloc[train].nunique() > _MANY_CATEGORIES:
            columns.append(_target_means(table, name, train))
        else:
            columns.append(column)
    return table._replace(X=pd.concat(columns, axis=1))


def _fit_lightgbm(table: NamedDataset, train: np.ndarray) -> suite.Predictor:
    return suite.fit_lightgbm(for_lightgbm(table, train), train, num_leaves=63)


def measure_lightgbm(table: NamedDataset, split: Split) -> Record:
    suite.warm_up("lightgbm")
    predict, seconds = suite.timed(partial(_fit_lightgbm, table, split.train))
    return suite.describe(table, "lightgbm") | {"loss": suite.loss(predict, table, split), "seconds": seconds}


def measure_thinned(table: NamedDataset, split: Split, seeds: Sequence[int]) -> Record:
    """The means over the seeds."""
    suite.fit_thinned(table, split.train[:_WARM_UP_ROWS], "quick", seed=0)
    losses = {}
    times = []
    files = []
    for seed in seeds:
        model, seconds = suite.timed(partial(suite.fit_thinned, table, split.train, "standard", seed))
        losses[str(seed)] = suite.loss(suite.mean_of([model], table, table.X), table, split)
        times.append(seconds)
        files.append(saved_megabytes(model, weights_only=True))
    return suite.describe(table, "standard") | {
        "loss": statistics.mean(losses.values()),
        "seed_losses": losses,
        "seconds": statistics.mean(times),
        "file": statistics.mean(files),
    }


def _on_tables(tables: Sequence[str], parts: Sequence[str], seeds: Sequence[int]) -> Iterator[Record]:
    contenders = {"thinned": partial(measure_thinned, seeds=seeds), "lightgbm": measure_lightgbm}
    chosen = [measure for name, measure in contenders.items() if name in parts]
    if not chosen:
        return
    with threadpool_limits(1):
        # The contenders take turns on each table, since a machine's speed drifts.
        for table, split in map(large_data.load, tables):
            for measure in chosen:
                yield measure(table, split)


def run(
    data: Path, tables: Sequence[str], parts: Sequence[str], seeds: Sequence[int], rows: Sequence[int]
) -> Iterator[tuple[str, Record]]:
    """It needs no folder of data."""
    for record in _on_tables(tables, parts, seeds):
        yield suite.announced(record)
    if "memory" in parts:
        for record in large_memory.run(rows):
            key = f"{record['rows']} rows, {record['source']}"
            print(f"{key}: {record['peak']:,.0f} MB, {record['seconds']:.2f} s", file=sys.stderr)
            yield key, record
