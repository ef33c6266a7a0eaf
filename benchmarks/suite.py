"""Forty public tables: the estimators' loss and CPU time beside CatBoost and bagged LightGBM.

Everything runs on one thread, at its defaults. The loss is log loss or RMSE, averaged over a table's splits.
The time is the CPU time of the fit on the first split, without compilation. thinned's figures are means over
several seeds.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numba.core import event
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold
from threadpoolctl import threadpool_limits

from benchmarks import suite_data
from benchmarks.results import Record
from benchmarks.suite_data import NamedDataset, Split

EFFORTS = ["standard", "quick"]
PEERS = ["catboost", "lightgbm"]
CONTENDERS = ["thinned", *PEERS]
SEEDS = [11, 12, 13]  # Development uses lower ones, whose figures are therefore optimistic.
_BAGS = 5
_WARM_UP_ROWS = 300
_COMPILER_SHARE = 0.01  # of a fit's time, above which the fit is timed again

# From row numbers to predictions: (rows,) for a regression, and else (rows, classes in sorted order).
Predictor = Callable[[np.ndarray], np.ndarray]


def _fit_thinned(table: NamedDataset, train: np.ndarray, effort: str, seed: int) -> Predictor:
    from thinned import DropoutClassifier, DropoutRegressor

    kind = DropoutRegressor if table.is_regression else DropoutClassifier
    model = kind(effort=effort, random_state=seed, n_jobs=1).fit(table.X.iloc[train], table.y[train])
    predict = model.predict if table.is_regression else model.predict_proba
    return lambda rows: predict(table.X.iloc[rows])


def _fit_catboost(table: NamedDataset, train: np.ndarray) -> Predictor:
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, categories = table.for_catboost()
    kind = CatBoostRegressor if table.is_regression else CatBoostClassifier
    model = kind(cat_features=categories, thread_count=1, verbose=False, allow_writing_files=False)
    model.fit(X.iloc[train], table.y[train])
    predict = model.predict if table.is_regression else model.predict_proba
    return lambda rows: predict(X.iloc[rows], thread_count=1)


def _fit_lightgbm(table: NamedDataset, train: np.ndarray) -> Predictor:
    """The mean of five models, each of which stops early on its own fifth of the rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    categories = table.X.select_dtypes(exclude=["number", "bool"])
    X = table.X.astype(dict.fromkeys(categories, "category"))
    X.columns = pd.Index(f"x{index}" for index in range(X.shape[1]))  # it refuses names with punctuation
    y = table.y if table.is_regression else np.unique(table.y, return_inverse=True)[1]
    kind = LGBMRegressor if table.is_regression else LGBMClassifier
    splitter = KFold if table.is_regression else StratifiedKFold
    predictors = []
    for kept, held_out in splitter(_BAGS, shuffle=True, random_state=0).split(train, y[train]):
        model = kind(n_estimators=2000, learning_rate=0.05, n_jobs=1, verbose=-1)
        model.fit(
            X.iloc[train[kept]],
            y[train[kept]],
            eval_X=X.iloc[train[held_out]],
            eval_y=y[train[held_out]],
            callbacks=[early_stopping(50, verbose=False)],
        )
        predictors.append(model.predict if table.is_regression else model.predict_proba)
    return lambda rows: np.mean([predict(X.iloc[rows]) for predict in predictors], axis=0)


def fit(contender: str, table: NamedDataset, train: np.ndarray, seed: int) -> Predictor:
    """`contender` is one of `PEERS`, or one of `EFFORTS` for thinned. The peers keep their default seeds."""
    if contender == "catboost":
        return _fit_catboost(table, train)
    if contender == "lightgbm":
        return _fit_lightgbm(table, train)
    return _fit_thinned(table, train, contender, seed)


def timed_fit(contender: str, table: NamedDataset, train: np.ndarray, seed: int) -> tuple[Predictor, float]:
    """The model and its CPU seconds. A table can need a kernel that the warm-up did not, and fits again."""
    for _ in range(2):
        compiling: list[float] = []
        with event.install_timer("numba:compiler_lock", compiling.append):
            start = time.process_time()
            predict = fit(contender, table, train, seed)
            seconds = time.process_time() - start
        if sum(compiling) <= _COMPILER_SHARE * seconds:
            break
    return predict, seconds


def loss(predict: Predictor, table: NamedDataset, split: Split) -> float:
    if table.is_regression:
        return float(root_mean_squared_error(table.y[split.test], predict(split.test)))
    return float(log_loss(table.y[split.test], predict(split.test), labels=np.unique(table.y)))


def _on_splits(
    contender: str, table: NamedDataset, splits: Sequence[Split], seed: int
) -> tuple[list[float], float]:
    """The loss on each split, and the CPU seconds of the fit on the first."""
    first, *others = splits
    # The first split comes last, so that the others warm it up.
    losses = [loss(fit(contender, table, split.train, seed), table, split) for split in others]
    predict, seconds = timed_fit(contender, table, first.train, seed)
    return [loss(predict, table, first), *losses], seconds


def measure(contender: str, table: NamedDataset, seeds: Sequence[int], known_loss: float | None) -> Record:
    """With a `known_loss`, only the first split is fitted, for its time."""
    splits = table.splits() if known_loss is None else table.splits()[:1]
    if contender in PEERS:
        seeds = seeds[:1]
    losses, seconds = zip(*(_on_splits(contender, table, splits, seed) for seed in seeds), strict=True)
    record = {
        "table": table.name,
        "rows": len(table.y),
        "classes": 0 if table.is_regression else len(np.unique(table.y)),
        "contender": contender,
        "loss": float(np.mean(losses)) if known_loss is None else known_loss,
        "loss_from_index": known_loss is not None,
        "split_losses": np.mean(losses, axis=0).tolist(),
        "seconds": float(np.mean(seconds)),
    }
    if contender not in PEERS:
        record["seed_losses"] = dict(zip(map(str, seeds), np.mean(losses, axis=1).tolist(), strict=True))
    return record


def _warm_up(contender: str) -> None:
    """Load the contender's code."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(_WARM_UP_ROWS, 2)), columns=["a", "b"])
    table = NamedDataset("warm-up", False, X, (X["a"] > 0).to_numpy(int))
    fit(contender, table, np.arange(_WARM_UP_ROWS), seed=0)


def run(
    data: Path,
    tables: Sequence[str],
    contenders: Sequence[str],
    effort: Sequence[str],
    seeds: Sequence[int],
    index_losses: bool,
) -> Iterator[tuple[str, Record]]:
    index = suite_data.index(data)
    chosen = suite_data.load(data, tables)
    names = [name for name in PEERS if name in contenders]
    if "thinned" in contenders:
        names = [*effort, *names]
    with threadpool_limits(1):
        for name in names:
            _warm_up(name)
        # The contenders take turns on each table, since a machine's speed drifts.
        for table in chosen:
            for name in names:
                is_known = index_losses and name in PEERS
                known_loss = float(index.loc[table.name, f"{name}_loss"]) if is_known else None
                record = measure(name, table, seeds, known_loss)
                key = f"{table.name}, {name}"
                print(f"{key}: loss {record['loss']:.6g}, {record['seconds']:.2f} s", file=sys.stderr)
                yield key, record
