"""The suite of forty public tables, and how each is split."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit

SMALL = 5000  # rows, below which one split is too noisy


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


class NamedDataset(NamedTuple):
    name: str
    is_regression: bool
    X: pd.DataFrame
    y: np.ndarray

    def splits(self) -> list[Split]:
        """Each holds out a fifth, stratified for classes: three for a small table, and else one."""
        kind = ShuffleSplit if self.is_regression else StratifiedShuffleSplit
        splitter = kind(3 if len(self.y) < SMALL else 1, test_size=0.2, random_state=0)
        return [Split(*rows) for rows in splitter.split(self.X, self.y)]

    def for_catboost(self) -> tuple[pd.DataFrame, list[str]]:
        """The frame with its missing categories as text, and the names of those columns."""
        categories = list(self.X.select_dtypes(exclude=["number", "bool"]))
        return self.X.fillna(dict.fromkeys(categories, "missing")), categories


def index(data: Path) -> pd.DataFrame:
    """Each table's task, size, credit and peers' results, by its name."""
    return pd.read_csv(data / "suite" / "index.csv", index_col="table")


def load(data: Path, names: Sequence[str] = ()) -> list[NamedDataset]:
    """Those tables, or all of them. A name that the suite lacks raises FileNotFoundError."""
    tasks = index(data)["task"]
    tables = []
    for name in names or tasks.index:
        frame = pd.read_csv(data / "suite" / f"{name}.csv.gz", low_memory=False)
        tables.append(
            NamedDataset(name, tasks[name] == "regression", frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy())
        )
    return tables
