"""The contenders on tables, and how one fit is scored."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import thinned
from benchmarks.datasets import LabelledData
from benchmarks.timing import seconds

MAX_CATEGORIES = 255  # the trees' limit


def tidied(X: pd.DataFrame | np.ndarray) -> pd.DataFrame:
    """What the peers need and thinned is not given: numbers parsed, categories marked, identifiers gone."""
    frame = pd.DataFrame(X).rename(columns=str)
    for name in frame.select_dtypes(exclude="number"):
        try:
            frame[name] = pd.to_numeric(frame[name].replace(" ", np.nan))
        except ValueError:
            if frame[name].nunique() > MAX_CATEGORIES:
                del frame[name]
            else:
                frame[name] = frame[name].astype("category")
    return frame


def build(contender: str, classify: bool, threads: int, **options: Any) -> Any:
    if contender == "thinned":
        thinned.set_num_threads(threads)
        return (thinned.DropoutClassifier if classify else thinned.DropoutRegressor)(
            random_state=0, **options
        )
    options = {"early_stopping": True, "random_state": 0, **options}
    if contender == "boosted trees":
        return (HistGradientBoostingClassifier if classify else HistGradientBoostingRegressor)(**options)
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median"), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            make_column_selector(dtype_include="category"),
        ),
    )
    if classify:
        return make_pipeline(columns, MLPClassifier(**options))
    return make_pipeline(
        columns, TransformedTargetRegressor(MLPRegressor(**options), transformer=StandardScaler())
    )


def rows(table: LabelledData, indices: np.ndarray) -> tuple[Any, np.ndarray]:
    """Classes go as their numbers in sorted order, since the MLP's early stopping can fail on text."""
    y = np.unique(table.y, return_inverse=True)[1] if table.classify else table.y
    return table.X.take(indices, axis=0), y[indices]


def covered(interval: np.ndarray, y: np.ndarray) -> float:
    return float(((interval[:, 0] <= y) & (y <= interval[:, 1])).mean())


def score(
    model: Any, table: LabelledData, train: np.ndarray, test: np.ndarray, coverage: float
) -> dict[str, float]:
    """The seconds to fit, the test loss, and the share of test rows that its sets or intervals cover."""
    result = {"seconds": seconds(model.fit, *rows(table, train))}
    X, y = rows(table, test)
    if table.classify:
        result["loss"] = float(log_loss(y, model.predict_proba(X), labels=model.classes_))
    else:
        result["loss"] = float(root_mean_squared_error(y, model.predict(X)))
    if hasattr(model, "predict_set"):
        result["coverage"] = float(model.predict_set(X, coverage)[y[:, None] == model.classes_].mean())
    elif hasattr(model, "predict_interval"):
        result["coverage"] = covered(model.predict_interval(X, coverage), y)
    return result
