"""Networks as users write them: their sizes, their data, and what each is compared with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from benchmarks.workloads import Workload, synthetic

QUANTILE = 0.9  # of the pinball loss

SIZES = {
    "inputs": "columns of numbers",
    "width": "units in a hidden layer",
    "batch": "rows in a step",
    "steps": "steps in an epoch",
    "table": "columns of words, or identifiers of ids",
    "nonzeros": "words in a row",
    "embedding": "width of an identifier's embedding",
}
SCALES: dict[str, dict[str, int]] = {
    "standard": {},
    "small": {"inputs": 20, "width": 48, "batch": 32, "table": 10_000, "nonzeros": 10, "embedding": 8},
    "odd": {"inputs": 37, "width": 150, "batch": 100, "table": 54_321, "nonzeros": 57, "embedding": 21},
    "large": {"inputs": 128, "width": 512, "batch": 256, "table": 200_000, "embedding": 64, "steps": 48},
}


class Comparison(NamedTuple):
    """What a workload is timed beside. The fastest of them counts."""

    peers: tuple[str, ...]  # "list" is thinned on a list of built-in layers, with a built-in loss
    target: float  # at most so many times the list's time, or at least so many times a library's speed


TORCH = ("torch", "torch_bfloat16")
GRAPHS = {
    "module": Comparison(("list",), 1.5),
    "loss": Comparison(("list",), 1.5),
    "pure loss": Comparison(("list",), 1.3),
    "loop": Comparison(TORCH, 3.0),
    "gated": Comparison(("jax",), 1.5),
    "pure gated": Comparison(("jax",), 1.5),
    "words": Comparison(TORCH, 3.0),
    "ids": Comparison(TORCH, 3.0),
}


@dataclass(frozen=True)
class Graph(Workload):
    """One of `GRAPHS`, by its name. `widths` are those of its Linear layers."""

    trainers: ClassVar[str] = "graphs"

    table: int = 0
    nonzeros: int = 0
    embedding: int = 0

    @property
    def kind(self) -> str:
        """Its name, without the word that declares the user's code pure."""
        return self.name.removeprefix("pure ")

    @property
    def shapes(self) -> list[tuple[int, int]]:
        if self.kind == "gated":  # the values and their gates read the same input
            return [super().shapes[0], *super().shapes]
        return super().shapes

    def training_rows(self, data: Path) -> tuple[Any, np.ndarray]:
        """One epoch of rows and targets. Rows are CSR for words, and (identifiers, numbers) for ids."""
        rows = self.steps * self.batch
        rng = np.random.default_rng(1)
        if self.name == "words":
            return self.word_counts(rows, rng)
        X, labels = synthetic(rows, self.widths[0] - self.embedding, seed=0)
        if self.kind == "loss":
            targets = X[:, 0] * X[:, 1] + X[:, 2] + rng.standard_normal(rows, np.float32)
            return X, targets[:, None]
        if self.name == "ids":
            identifiers = rng.integers(self.table, size=rows)
            return (identifiers, X), labels ^ (identifiers % 10 == 0)
        return X, labels

    def word_counts(self, rows: int, rng: np.random.Generator) -> tuple[sparse.csr_matrix, np.ndarray]:
        """All words are equally likely, so a batch touches as many rows of the weights as it can."""
        words = np.sort([rng.choice(self.table, self.nonzeros, replace=False) for _ in range(rows)])
        counts = rng.integers(1, 4, words.size).astype(np.float32)
        starts = np.arange(rows + 1) * self.nonzeros
        X = sparse.csr_matrix((counts, words.ravel(), starts), shape=(rows, self.table))
        return X, (X @ rng.standard_normal(self.table) > 0).astype(np.int64)


def graph(name: str, sizes: dict[str, int]) -> Graph:
    """The workload of that name, with any of `SIZES` in place of its own."""
    inputs = sizes.get("inputs", 16 if name == "ids" else 64)
    width = sizes.get("width", 64 if name == "ids" else 256)
    batch = sizes.get("batch", 128)
    steps = sizes.get("steps", 128 if name == "words" else 256)
    table = sizes.get("table", 100_000)
    if name == "words":
        nonzeros = sizes.get("nonzeros", 30)
        if nonzeros > table:
            raise SystemExit(f"--nonzeros is {nonzeros}, so --table must be at least that")
        return Graph(name, (table, width, 2), 0.0, batch, steps, table=table, nonzeros=nonzeros)
    if inputs < 3:
        raise SystemExit("--inputs must be at least 3, since the targets depend on three columns")
    if name == "ids":
        embedding = sizes.get("embedding", 16)
        return Graph(
            name, (embedding + inputs, width, 2), 0.2, batch, steps, table=table, embedding=embedding
        )
    return Graph(name, (inputs, width, width, 1 if name.endswith("loss") else 2), 0.2, batch, steps)
