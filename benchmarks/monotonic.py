"""Compare fits under true monotonic constraints with free fits, and with scikit-learn's constrained trees."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.figures import standard_error
from benchmarks.report import markdown_table, provenance, with_error
from benchmarks.results import Record, Records

MAX_ROWS = 6000  # A third of them are test rows.
# Each real table has constraints that its field would accept.
REAL = {
    "diabetes": {"plas": 1, "mass": 1, "pedi": 1},
    "credit_g": {"duration": -1, "installment_commitment": -1, "age": 1},
    "credit_card_default": {"LIMIT_BAL": -1, "PAY_AMT1": -1, "PAY_AMT2": -1, "PAY_AMT3": -1},
    "healthcare_insurance": {"age": 1, "bmi": 1, "children": 1},
    "concrete": {"cement": 1, "blast_furnace_slag": 1, "age": 1},
    "miami_housing": {"LND_SQFOOT": 1, "TOT_LVG_AREA": 1, "SPEC_FEAT_VAL": 1, "age": -1},
}
SYNTHETIC = {"x0": 1, "x1": 1, "x2": -1, "x3": 1}
CONSTRAINTS = REAL | {
    "synthetic_amounts": SYNTHETIC,
    "synthetic_risk": SYNTHETIC,
    "synthetic_all": {f"x{k}": 1 for k in range(15)},
}
TABLES = list(CONSTRAINTS)


def synthetic(is_risk: bool, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The effects are concave, stepped, S-shaped and linear. Free columns change the sizes of two."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(8, MAX_ROWS))
    signal = np.log1p(np.exp(x[4])) * -np.exp(-x[0] / 2) + (x[1] > 0.5) - np.tanh(2 * x[2])
    signal += x[3] * (x[5] > 0) + np.sin(2 * x[6])
    y = signal + random.logistic(size=MAX_ROWS) > 0 if is_risk else signal + random.normal(0, 0.5, MAX_ROWS)
    return pd.DataFrame(x.T).add_prefix("x"), y


def all_increasing(seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """This is the hard case: every column is constrained, ten are S-shaped, and two pairs have a kink."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(15, MAX_ROWS // 2))
    signal = np.tanh(x[:10]).sum(axis=0) + np.minimum(x[10], x[11]) + np.maximum(x[12], x[13])
    return pd.DataFrame(x.T).add_prefix("x"), random.normal(signal, 0.5)


def table(data: Path, name: str, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the rows in a random order."""
    if name == "synthetic_all":
        return all_increasing(seed)
    if name not in REAL:
        return synthetic(name == "synthetic_risk", seed)
    frame = pd.read_csv(data / "suite" / f"{name}.csv.gz").sample(frac=1, random_state=seed)[:MAX_ROWS]
    X = frame.iloc[:, :-1]
    words = X.columns.difference(X.select_dtypes("number").columns)
    return X.astype(dict.fromkeys(words, "category")), frame.iloc[:, -1].to_numpy()


def scored(model: Any, X: pd.DataFrame, y: np.ndarray) -> tuple[float, float]:
    """Return the log loss or the RMSE on the test rows, and the CPU seconds of the fit."""
    from sklearn.base import is_classifier
    from sklearn.metrics import log_loss, root_mean_squared_error

    cut = 2 * len(y) // 3
    start = time.process_time()
    model.fit(X[:cut], y[:cut])
    seconds = time.process_time() - start
    if is_classifier(model):
        return float(log_loss(y[cut:], model.predict_proba(X[cut:]))), seconds
    return float(root_mean_squared_error(y[cut:], model.predict(X[cut:]))), seconds


def contenders(is_binary: bool, constraints: dict[str, int], seed: int) -> dict[str, Any]:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    from thinned import DropoutClassifier, DropoutRegressor

    ours = DropoutClassifier if is_binary else DropoutRegressor
    trees = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
    return {
        "free": ours(random_state=seed, n_jobs=1, verbose=False),
        "constrained": ours(monotonic_cst=constraints, random_state=seed, n_jobs=1, verbose=False),
        "trees": trees(monotonic_cst=constraints, max_iter=1000, early_stopping=True, random_state=seed),
    }


def run(data: Path, tables: list[str], seeds: list[int]) -> Iterator[tuple[str, Record]]:
    X, y = synthetic(False, 0)
    for model in contenders(False, SYNTHETIC, 0).values():  # The first fits load the kernels.
        scored(model, X[:150], y[:150])
    for name in tables:
        constraints = CONSTRAINTS[name]
        record: Record = {"seeds": seeds, "constraints": len(constraints)}
        for seed in seeds:
            X, y = table(data, name, seed)
            for contender, model in contenders(len(set(y)) == 2, constraints, seed).items():
                loss, seconds = scored(model, X, y)
                record.setdefault(f"{contender}_loss", []).append(loss)
                record.setdefault(f"{contender}_seconds", []).append(seconds)
        print(f"{name}: done", file=sys.stderr)
        yield name, record


def _ratio(record: Record, measure: str, other: str, digits: int) -> str:
    ratios = np.divide(record[f"constrained_{measure}"], record[f"{other}_{measure}"])
    return with_error(ratios.mean(), standard_error(ratios.tolist()), digits)


def section(records: Records) -> list[str]:
    """Return the paragraphs that the docs show."""
    header = ["Table", "Constraints", "Loss / free fit", "Loss / constrained trees", "Time / free fit"]
    rows = [
        [
            f"`{name}`",
            str(record["constraints"]),
            _ratio(record, "loss", "free", 3),
            _ratio(record, "loss", "trees", 3),
            _ratio(record, "seconds", "free", 2),
        ]
        for name, record in records.items()
    ]
    return [markdown_table(header, rows), provenance(records, "scikit-learn")]
