"""Tables with text: loss, time, memory and file size beside TF-IDF with a linear model, and CatBoost.

Each contender runs in its own process on one thread, on the suite's splits. The loss is log loss or RMSE.
Time is the CPU time of a fit, after a small one that loads code. Memory is the process's peak.
"""

import pickle
import resource
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.report import saved_megabytes
from benchmarks.results import Record
from benchmarks.suite_data import NamedDataset
from benchmarks.timing import in_own_process

TEXT_COLUMNS = {
    "sms_spam": "text",
    "banking77": "text",
    "coffee_reviews": "desc_1",
    "ramen_ratings": "variety",
}
CONTENDERS = ["thinned", "linear", "catboost"]
_REGRESSIONS = "coffee_reviews", "ramen_ratings"
_WARM_UP_ROWS = 300


def load(data: Path, name: str) -> NamedDataset:
    frame = pd.read_csv(data / "text" / f"{name}.csv.gz")
    return NamedDataset(name, name in _REGRESSIONS, frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy())


def _linear(table: NamedDataset, categories: list[str]) -> Any:
    columns = make_column_transformer(
        (TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), TEXT_COLUMNS[table.name]),
        (OneHotEncoder(handle_unknown="ignore"), categories),
        (make_pipeline(SimpleImputer(), StandardScaler()), list(table.X.select_dtypes("number"))),
    )
    if table.is_regression:
        return make_pipeline(columns, RidgeCV(np.logspace(-2, 2, 9)))
    tuned = LogisticRegressionCV(
        Cs=np.logspace(0, 4, 5),
        l1_ratios=(0,),
        scoring="neg_log_loss",
        max_iter=1000,
        use_legacy_attributes=False,
    )
    return make_pipeline(columns, tuned)


def _contender(name: str, table: NamedDataset, effort: str) -> tuple[Any, pd.DataFrame]:
    """The model, and the table as it needs it."""
    if name == "thinned":
        import thinned

        ours = thinned.DropoutRegressor if table.is_regression else thinned.DropoutClassifier
        return ours(effort=effort, random_state=0, n_jobs=1), table.X
    text = TEXT_COLUMNS[table.name]
    X, categories = table.for_catboost()
    categories.remove(text)
    if name == "linear":
        return _linear(table, categories), X
    import catboost

    kind = catboost.CatBoostRegressor if table.is_regression else catboost.CatBoostClassifier
    quiet = {"verbose": False, "allow_writing_files": False}
    return kind(cat_features=categories, text_features=[text], thread_count=1, **quiet), X


def _file_megabytes(name: str, model: Any) -> float:
    if name == "thinned":
        return saved_megabytes(model, weights_only=False)
    return len(pickle.dumps(model)) / 1e6


def measure(name: str, table: NamedDataset, effort: str) -> dict[str, float]:
    """One contender's means over the table's splits."""
    losses = []
    times = []
    with threadpool_limits(1):
        if name == "thinned":
            model, X = _contender(name, table, effort)
            model.fit(X[:_WARM_UP_ROWS], table.y[:_WARM_UP_ROWS])
        for train, test in table.splits():
            model, X = _contender(name, table, effort)
            start = time.process_time()
            model.fit(X.iloc[train], table.y[train])
            times.append(time.process_time() - start)
            if table.is_regression:
                losses.append(root_mean_squared_error(table.y[test], model.predict(X.iloc[test])))
            else:
                losses.append(log_loss(table.y[test], model.predict_proba(X.iloc[test])))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "loss": float(np.mean(losses)),
        "seconds": float(np.mean(times)),
        "memory": peak / 1e6,
        "file": _file_megabytes(name, model),
    }


def run(
    data: Path, tables: Sequence[str], contenders: Sequence[str], effort: str
) -> Iterator[tuple[str, Record]]:
    for table in [load(data, name) for name in tables or TEXT_COLUMNS]:
        for name in contenders:
            measured = in_own_process(measure, name, table, effort)
            contender = effort if name == "thinned" else name
            key = f"{table.name}, {contender}"
            print(key, measured, file=sys.stderr)
            yield key, {"table": table.name, "contender": contender, **measured}
