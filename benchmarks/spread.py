"""See how the regressor's uncertainty behaves as one input of each row leaves the training range."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import uci
from benchmarks.report import print_table

DISTANCES = [0, 1, 2, 4, 8]  # in standard deviations of the column; 0 is the edge of its range
COVERAGE, NOISE = 0.9, 0.3


def synthetic_targets(X: np.ndarray) -> np.ndarray:
    """A wave, a line and a parabola, with noise of one size everywhere."""
    noise = np.random.default_rng(len(X)).normal(0, NOISE, len(X))
    return np.sin(2 * X[:, 0]) + X[:, 1] + 0.5 * X[:, 2] ** 2 + noise


def moved(X: np.ndarray, training: np.ndarray, distance: float) -> np.ndarray:
    """Put one column of each row, taken in turn, that far above its largest training value."""
    rows, result = np.arange(len(X)), X.copy()
    columns = rows % X.shape[1]
    result[rows, columns] = (training.max(axis=0) + distance * training.std(axis=0))[columns]
    return result


def measure(
    X: np.ndarray, y: np.ndarray, split: uci.Split, truth: Callable[[np.ndarray], np.ndarray] | None = None
) -> dict[str, dict[str, float]]:
    from benchmarks.estimators import covered
    from thinned import DropoutRegressor

    train, test = split
    model = DropoutRegressor(random_state=0).fit(X[train], y[train])
    places = {"unmoved": (X[test], y[test])}
    for distance in DISTANCES:
        rows = moved(X[test], X[train], distance)
        places[str(distance)] = rows, truth(rows) if truth else None

    results = {}
    for place, (rows, targets) in places.items():
        parts, interval = model.predict_uncertainty(rows), model.predict_interval(rows, COVERAGE)
        results[place] = result = {"model": float(parts.model.mean()), "noise": float(parts.noise.mean())}
        result["width"] = float(np.diff(interval).mean())
        if targets is not None:
            result["rmse"] = float(np.sqrt(((model.predict(rows) - targets) ** 2).mean()))
            result["coverage"] = covered(interval, targets)
    return results


def run(data: Path) -> dict[str, Any]:
    X, y = uci.load(data, "concrete")
    inputs = np.random.default_rng(0).uniform(-2, 2, (3500, 3))
    split = np.arange(2000), np.arange(2000, len(inputs))
    results = {
        "concrete": measure(X, y, uci.standard_splits(len(y), 1)[0]),
        "synthetic": measure(inputs, synthetic_targets(inputs), split, synthetic_targets),
    }
    for name, places in results.items():
        rows = []
        for place, r in places.items():
            known = [r["rmse"], f"{r['coverage']:.1%}"] if "coverage" in r else ["n/a", "n/a"]
            rows.append([place, r["model"], r["noise"], r["width"], *known])
        columns = ["Model", "Noise", "Interval width", "RMSE", f"Coverage at {COVERAGE:.0%}"]
        print_table([f"{name}: standard deviations outside", *columns], rows)
    print(f"\nModel and noise are mean standard deviations of the target. The synthetic noise is {NOISE}.")
    return results
