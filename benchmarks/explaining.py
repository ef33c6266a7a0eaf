"""The time of `explain` beside that of a prediction, and beside shap's KernelExplainer.

Times are CPU times on one thread, the least of three. KernelExplainer has its default number of samples,
and as many background rows as `explain` has references. It explains a few rows; times are for each row.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks import datasets
from benchmarks.report import print_table
from thinned.estimators import estimator_for
from thinned.estimators.inspection.background import GROUPS

ROWS = 1000
_TRAINING_ROWS = 3000
_KERNEL_ROWS = 3
_OTHERS = "diabetes", "digits", "wide, 500 columns"


def _seconds(function: Callable[[Any], object], X: Any, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.thread_time()
        function(X)
        times.append(time.thread_time() - start)
    return min(times)


def _kernel_seconds(predict: Callable[[Any], Any], X: pd.DataFrame) -> float:
    """For each row. It takes only numbers, so it gets the codes of the other cells."""
    import shap

    levels = {
        name: pd.factorize(X[name], use_na_sentinel=False) for name in X.select_dtypes(exclude="number")
    }
    coded = X.assign(**{name: codes for name, (codes, _) in levels.items()}).to_numpy(float)

    def of_codes(rows: np.ndarray) -> Any:
        frame = pd.DataFrame(rows, columns=X.columns)
        for name, (_, cells) in levels.items():
            frame[name] = pd.Categorical.from_codes(frame[name].astype(int), cells.fillna(""))
        return predict(frame)

    explainer = shap.KernelExplainer(of_codes, coded[-GROUPS:])
    explain = lambda rows: explainer.shap_values(rows, silent=True)  # noqa: E731
    return _seconds(explain, coded[:_KERNEL_ROWS], repeats=1) / _KERNEL_ROWS


def measure(table: datasets.LabelledData) -> dict[str, float]:
    order = np.random.default_rng(0).permutation(len(table.y))[:_TRAINING_ROWS]
    X = pd.DataFrame(table.X).iloc[order]
    given = X if isinstance(table.X, pd.DataFrame) else X.to_numpy()
    model: Any = estimator_for("classification" if table.classify else "regression", n_jobs=1, random_state=0)
    model.fit(given, table.y[order])
    predict = model.predict_proba if table.classify else model.predict
    rows = given[:ROWS]
    each = _seconds(model.explain, rows) / len(rows)
    return {
        "milliseconds": 1e3 * each,
        "predictions": each * len(rows) / _seconds(predict, rows),
        "predictions, one row": _seconds(model.explain, rows[:1]) / _seconds(predict, rows[:1]),
        "lead": _kernel_seconds(predict, X) / each,
    }


def run(data: Path) -> dict[str, dict[str, float]]:
    others = datasets.others(data)
    tables = datasets.five(data) | {name: others[name] for name in _OTHERS}
    with threadpool_limits(1):
        results = {name: measure(table) for name, table in tables.items()}
    print_table(
        ["Table", "ms for each row", "Times predict", "The same, for one row", "Lead over KernelExplainer"],
        [[name, *figures.values()] for name, figures in results.items()],
    )
    return results
