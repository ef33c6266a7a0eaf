"""Score the regressor's RMSE and log-likelihood on six UCI sets, beside Gal and Ghahramani's figures."""

import math
import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import machine, print_table

# RMSE and log-likelihood from Gal and Ghahramani 2016, and from their grid search of 2018.
PUBLISHED = {
    "concrete": {"2016": (5.23, -3.04), "2018": (4.82, -2.93)},
    "energy": {"2016": (1.66, -1.99), "2018": (0.54, -1.21)},
    "kin8nm": {"2016": (0.10, 0.95), "2018": (0.08, 1.14)},
    "power-plant": {"2016": (4.02, -2.80), "2018": (4.01, -2.80)},
    "wine-quality-red": {"2016": (0.62, -0.93), "2018": (0.62, -0.93)},
    "yacht": {"2016": (1.11, -1.55), "2018": (0.67, -1.25)},
}
Split = tuple[np.ndarray, np.ndarray]


def load(data: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    values = np.loadtxt(data / "uci" / f"{name}.txt")
    return values[:, :-1], values[:, -1]


def standard_splits(rows: int, count: int) -> list[Split]:
    rng, cut = np.random.RandomState(1), round(0.9 * rows)
    return [(order[:cut], order[cut:]) for order in (rng.permutation(rows) for _ in range(count))]


def score(X: np.ndarray, y: np.ndarray, split: Split) -> tuple[float, float]:
    """The RMSE and the mean Gaussian log-likelihood of the test rows."""
    from thinned import DropoutRegressor

    train, test = split
    model = DropoutRegressor(random_state=0, n_jobs=1).fit(X[train], y[train])
    mean, std = model.predict(X[test], return_std=True)
    squares = (y[test] - mean) ** 2
    return math.sqrt(squares.mean()), float(-0.5 * (np.log(2 * np.pi * std**2) + squares / std**2).mean())


def summary(values: tuple[float, ...]) -> dict[str, Any]:
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "standard_error": error, "splits": values}


def text(figure: dict[str, Any]) -> str:
    error = figure["standard_error"]
    return f"{figure['mean']:.3f}" + ("" if error is None else f" +/- {error:.3f}")


def run(data: Path, splits: int) -> dict[str, Any]:
    sets = {name: load(data, name) for name in PUBLISHED}
    results, rows = {}, []
    with ProcessPoolExecutor(
        min(splits, machine()["cores"] or 1), multiprocessing.get_context("spawn")
    ) as pool:
        for name, (X, y) in sets.items():
            scores = pool.map(partial(score, X, y), standard_splits(len(y), splits))
            rmse, likelihood = map(summary, zip(*scores, strict=True))
            print(f"{name}: {text(rmse)}, {text(likelihood)}", file=sys.stderr)
            results[name] = {"rmse": rmse, "log_likelihood": likelihood, "published": PUBLISHED[name]}
            errors, likelihoods = (
                [f"{x:.2f}" for x in pair] for pair in zip(*PUBLISHED[name].values(), strict=True)
            )
            rows.append([name, text(rmse), *errors, text(likelihood), *likelihoods])
    print_table(["Set", "RMSE", "2016", "2018", "Log-likelihood", "2016", "2018"], rows)
    print(f"\nMeans and standard errors; splits: {splits}. The published means are over 20 splits.")
    print("The networks differ: thinned's default ensemble, against their one hidden layer of 50 units.")
    return results
