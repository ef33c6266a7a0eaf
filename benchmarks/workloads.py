"""The networks that are timed, and their data."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from examples.mnist_data import load_mnist

LEARNING_RATE = 1e-3
OPTIMIZER_OPTIONS: dict[str, dict[str, float]] = {
    "sgd": {"momentum": 0.9},
    "adam": {},
    "adamw": {"weight_decay": 0.01},
}


@dataclass(frozen=True)
class Workload:
    """A classifier whose hidden blocks are Linear, (BatchNorm), activation, (Dropout), and its training."""

    trainers: ClassVar[str] = "with"  # a library's trainer is in contenders/{trainers}_{library}.py

    name: str
    widths: tuple[int, ...]  # inputs, hidden layers, classes
    hidden_dropout: float
    batch: int
    steps: int  # in one epoch
    input_dropout: float = 0.0
    activation: Literal["ReLU", "Tanh"] = "ReLU"
    batch_norm: bool = False
    optimizer: str = "adam"
    mnist: bool = False

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The (inputs, outputs) of each Linear layer."""
        return list(pairwise(self.widths))

    def layers(self) -> list[tuple[str, tuple[float, ...]]]:
        """Each layer's class name and arguments, which thinned and PyTorch spell alike."""
        layers: list[tuple[str, tuple[float, ...]]] = []
        if self.input_dropout:
            layers.append(("Dropout", (self.input_dropout,)))
        for n_in, n_out in self.shapes[:-1]:
            layers.append(("Linear", (n_in, n_out)))
            if self.batch_norm:
                layers.append(("BatchNorm1d", (n_out,)))
            layers.append((self.activation, ()))
            if self.hidden_dropout:
                layers.append(("Dropout", (self.hidden_dropout,)))
        return [*layers, ("Linear", self.shapes[-1])]

    def training_rows(self, data: Path) -> tuple[np.ndarray, np.ndarray]:
        """Exactly one epoch of rows and labels."""
        rows = self.steps * self.batch
        if self.mnist:
            return load_mnist(data / "mnist", "train", rows)
        return synthetic(rows, self.widths[0], seed=0)

    def test_rows(self, data: Path) -> np.ndarray:
        """10,000 rows that training has not seen."""
        if self.mnist:
            return load_mnist(data / "mnist", "test")[0]
        return synthetic(10_000, self.widths[0], seed=1)[0]


def synthetic(rows: int, columns: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal rows with the label `x0 * x1 + x2 + noise > 0`."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns), dtype=np.float32)
    return X, (X[:, 0] * X[:, 1] + X[:, 2] + rng.standard_normal(rows) > 0).astype(np.int64)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("digits", (784, 512, 10), 0.3, batch=128, steps=468, mnist=True),
        Workload("paper", (784, 1024, 1024, 1024, 10), 0.5, 128, steps=100, input_dropout=0.2, mnist=True),
        Workload("table", (64, 256, 256, 2), 0.2, batch=128, steps=256),
        Workload("tiny", (8, 50, 2), 0.05, batch=32, steps=2048),
        Workload("dense", (256, 512, 512, 2), 0.1, batch=128, steps=128, activation="Tanh"),
    ]
}
