"""The trainers of each library. A module is imported only in the process that times that library."""

from importlib import import_module
from typing import Protocol

import numpy as np

from benchmarks.workloads import Workload

DEFAULT = ["thinned", "jax", "torch"]
BEST_FORMS = [*DEFAULT, "torch_bfloat16"]


class Trainer(Protocol):
    """A network with fresh weights, bound to its rows."""

    def epoch(self) -> float:
        """Train for one shuffled epoch, wait for the result, and return the mean loss."""


def trainer(contender: str, workload: Workload, X: np.ndarray, y: np.ndarray) -> Trainer:
    return import_module(f"{__name__}.{workload.trainers}_{contender}").Trainer(workload, X, y)
