"""Forty public tables: the estimators' loss and CPU time beside two forms of CatBoost and bagged LightGBM.

Everything runs on one thread, at its defaults. The loss is log loss or RMSE, averaged over a table's splits.
The time is the CPU time of the fit on the first split, without compilation. thinned's figures are means over
several seeds.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from numba.core import event
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold
from threadpoolctl import threadpool_limits

from benchmarks import suite_data
from benchmarks.figures import BAGGED_CATBOOST
from benchmarks.results import Record
from benchmarks.suite_data import NamedDataset, Split

EFFORTS = ["standard", "no_dropout", "quick"]
SEEDS = [11, 12, 13]  # Development uses lower ones, whose figures are therefore optimistic.
_WARM_UP_ROWS = 300
_COMPILER_SHARE = 0.01  # of a fit's time, above which the fit is timed again

T = TypeVar("T")
# From row numbers to predictions: (rows,) for a regression, and else (rows, classes in sorted order).
Predictor = Callable[[np.ndarray], np.ndarray]


def fit_thinned(table: NamedDataset, train: np.ndarray, effort: str, seed: int) -> Any:
    """The fitted estimator."""
    from thinned import DropoutClassifier, DropoutRegressor

    kind = DropoutRegressor if table.is_regression else DropoutClassifier
    options: dict[str, Any] = {"dropout": 0.0} if effort == "no_dropout" else {"effort": effort}
    return kind(**options, random_state=seed, n_jobs=1).fit(table.X.iloc[train], table.y[train])


def _folds(table: NamedDataset, train: np.ndarray, count: int) -> list[Split]:
    """Each fold's row numbers in the table: those that a model fits, and those on which it stops early."""
    kind = KFold if table.is_regression else StratifiedKFold
    folds = kind(count, shuffle=True, random_state=0).split(train, table.y[train])
    return [Split(train[kept], train[held_out]) for kept, held_out in folds]


def mean_of(models: Sequence[Any], table: NamedDataset, X: pd.DataFrame, **options: int) -> Predictor:
    """Average the models' predictions on rows of `X`, which is the table in the form that they take."""
    methods = [model.predict if table.is_regression else model.predict_proba for model in models]
    return lambda rows: np.mean([predict(X.iloc[rows], **options) for predict in methods], axis=0)


def _catboost(table: NamedDataset, categories: list[str], **settings: float) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostRegressor if table.is_regression else CatBoostClassifier
    return kind(cat_features=categories, thread_count=1, verbose=False, allow_writing_files=False, **settings)


def _fit_catboost(table: NamedDataset, train: np.ndarray) -> Predictor:
    X, categories = table.for_catboost()
    model = _catboost(table, categories).fit(X.iloc[train], table.y[train])
    return mean_of([model], table, X, thread_count=1)


def _fit_bagged_catboost(table: NamedDataset, train: np.ndarray) -> Predictor:
    """TabArena's form: the mean of eight models, each of which stops early on its own eighth of the rows."""
    X, categories = table.for_catboost()
    models = []
    for kept, held_out in _folds(table, train, 8):
        model = _catboost(table, categories, iterations=10_000, learning_rate=0.05, early_stopping_rounds=100)
        models.append(model.fit(X.iloc[kept], table.y[kept], eval_set=(X.iloc[held_out], table.y[held_out])))
    return mean_of(models, table, X, thread_count=1)


def fit_lightgbm(table: NamedDataset, train: np.ndarray, **settings: int) -> Predictor:
    """The mean of five models, each of which stops early on its own fifth of the rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    categories = table.X.select_dtypes(exclude=["number", "bool"])
    X = table.X.astype(dict.fromkeys(categories, "category"))
    X.columns = pd.Index(f"x{index}" for index in range(X.shape[1]))  # it refuses names with punctuation
    y = table.y if table.is_regression else np.unique(table.y, return_inverse=True)[1]
    kind = LGBMRegressor if table.is_regression else LGBMClassifier
    models = []
    for kept, held_out in _folds(table, train, 5):
        model = kind(n_estimators=2000, learning_rate=0.05, n_jobs=1, verbose=-1, **settings)
        model.fit(
            X.iloc[kept],
            y[kept],
            eval_X=X.iloc[held_out],
            eval_y=y[held_out],
            callbacks=[early_stopping(50, verbose=False)],
        )
        models.append(model)
    return mean_of(models, table, X)


PEERS = {"catboost": _fit_catboost, "lightgbm": fit_lightgbm, BAGGED_CATBOOST: _fit_bagged_catboost}
CONTENDERS = ["thinned", *PEERS]
USUAL_CONTENDERS = [name for name in CONTENDERS if name != BAGGED_CATBOOST]  # It is far the slowest.


def fit(contender: str, table: NamedDataset, train: np.ndarray, seed: int) -> Predictor:
    """`contender` is one of `PEERS`, or one of `EFFORTS` for thinned. The peers keep their default seeds."""
    if contender in PEERS:
        return PEERS[contender](table, train)
    return mean_of([fit_thinned(table, train, contender, seed)], table, table.X)


def timed(fit_model: Callable[[], T]) -> tuple[T, float]:
    """The model and its CPU seconds. A table can need a kernel that the warm-up did not, and fits again."""
    for _ in range(2):
        compiling: list[float] = []
        with event.install_timer("numba:compiler_lock", compiling.append):
            start = time.process_time()
            model = fit_model()
            seconds = time.process_time() - start
        if sum(compiling) <= _COMPILER_SHARE * seconds:
            break
    return model, seconds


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
    predict, seconds = timed(partial(fit, contender, table, first.train, seed))
    return [loss(predict, table, first), *losses], seconds


def describe(table: NamedDataset, contender: str) -> Record:
    """The part of a record that says what was measured."""
    classes = 0 if table.is_regression else len(np.unique(table.y))
    return {"table": table.name, "rows": len(table.y), "classes": classes, "contender": contender}


def announced(record: Record) -> tuple[str, Record]:
    """Show the record as progress, and return it with its key."""
    key = f"{record['table']}, {record['contender']}"
    print(f"{key}: loss {record['loss']:.6g}, {record['seconds']:.2f} s", file=sys.stderr)
    return key, record


def measure(contender: str, table: NamedDataset, seeds: Sequence[int], known_loss: float | None) -> Record:
    """With a `known_loss`, only the first split is fitted, for its time. Bagged CatBoost fits no other."""
    splits = table.splits()
    if known_loss is not None or contender == BAGGED_CATBOOST:
        splits = splits[:1]
    if contender in PEERS:
        seeds = seeds[:1]
    losses, seconds = zip(*(_on_splits(contender, table, splits, seed) for seed in seeds), strict=True)
    record = describe(table, contender) | {
        "loss": float(np.mean(losses)) if known_loss is None else known_loss,
        "loss_from_index": known_loss is not None,
        "split_losses": np.mean(losses, axis=0).tolist(),
        "seconds": float(np.mean(seconds)),
    }
    if contender not in PEERS:
        record["seed_losses"] = dict(zip(map(str, seeds), np.mean(losses, axis=1).tolist(), strict=True))
    return record


def warm_up(contender: str) -> None:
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
            warm_up(name)
        # The contenders take turns on each table, since a machine's speed drifts.
        for table in chosen:
            for name in names:
                is_known = index_losses and f"{name}_loss" in index
                known_loss = float(index.loc[table.name, f"{name}_loss"]) if is_known else None
                yield announced(measure(name, table, seeds, known_loss))
