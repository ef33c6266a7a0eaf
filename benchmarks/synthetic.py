"""Synthetic tables, each of which poses one difficulty that a stage of a fit exists for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.suite_data import NamedDataset, Split

_TEST_ROWS = 3000


class Problem(NamedTuple):
    """The columns are independent standard normals. A boolean target makes it a classification."""

    training_rows: int
    columns: int
    target: Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _noise_columns(X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=len(X))


def _sharp_rule(X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    holds = ((X[:, 0] > 0.3) & (X[:, 1] < 0.5)) | (X[:, 2] > 1.2)
    is_flipped = random.random(len(X)) < 0.02
    return holds ^ is_flipped


def _weak_columns(X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return X.sum(axis=1) / 4 + random.logistic(size=len(X)) > 0


def _pure_noise(X: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return random.normal(size=len(X))


PROBLEMS = {
    "noise_columns": Problem(800, 60, _noise_columns),
    "sharp_rule": Problem(1500, 20, _sharp_rule),
    "weak_columns": Problem(600, 40, _weak_columns),
    "pure_noise": Problem(300, 30, _pure_noise),
}


def draw(name: str, seed: int) -> tuple[NamedDataset, Split]:
    """A sample of the problem of that name, and its training and test rows."""
    problem = PROBLEMS[name]
    random = np.random.default_rng(seed)
    rows = np.arange(problem.training_rows + _TEST_ROWS)
    X = random.normal(size=(len(rows), problem.columns))
    y = problem.target(X, random)
    table = NamedDataset(name, y.dtype != bool, pd.DataFrame(X).add_prefix("x"), y)
    return table, Split(rows[: problem.training_rows], rows[problem.training_rows :])
