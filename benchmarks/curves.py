"""Set MNIST test error against training time on `paper`, for Dropout and for NodeDropout."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from examples.mnist_data import load_mnist

from benchmarks.report import print_table
from benchmarks.timing import in_own_process, seconds
from benchmarks.workloads import LEARNING_RATE, WORKLOADS

if TYPE_CHECKING:
    from thinned import Model

BATCH = 128
EPOCHS = [1, 2, 4]  # each is a run of its own, so that each ends its cosine decay


def train_and_test(
    name: str, build: Callable[[], "Model"], data: Path, rows: int, epochs: int
) -> dict[str, float]:
    """The test error and training seconds of a fresh network, under Adam with cosine decay."""
    from thinned import optim

    X, y = load_mnist(data / "mnist", "train", rows)
    X_test, y_test = load_mnist(data / "mnist", "test")
    spare, model = build(), build()
    for each in (spare, model):
        each.compile("adam", "cross_entropy", LEARNING_RATE, epochs, BATCH, optim.Cosine(epochs))
    spare.train(X[: 2 * BATCH], y[: 2 * BATCH], epochs=1, verbose=False)  # compiles the kernels
    elapsed = seconds(lambda: model.train(X, y, verbose=False))
    error = float((model.predict(X_test).argmax(axis=1) != y_test).mean())
    print(f"{name}: {error:.2%} in {elapsed:.1f} s", file=sys.stderr)
    return {"rows": len(X), "epochs": epochs, "error": error, "seconds": elapsed}


def point(kind: Literal["Dropout", "NodeDropout"], data: Path, rows: int, epochs: int) -> dict[str, float]:
    from benchmarks.contenders.with_thinned import network

    build = partial(network, replace(WORKLOADS["paper"], hidden_kind=kind))
    return train_and_test(f"{kind} to epoch {epochs}", build, data, rows, epochs)


def run(data: Path, rows: int) -> dict[str, Any]:
    results: dict[str, list[dict[str, float]]] = {"Dropout": [], "NodeDropout": []}
    lines = []
    for epochs in EPOCHS:
        line: list[str | float] = [str(epochs)]
        for kind, points in results.items():
            points.append(in_own_process(point, kind, data, rows, epochs))
            line += [points[-1]["seconds"], f"{points[-1]['error']:.2%}"]
        lines.append(line)
    print_table(["Epochs", *(f"{kind}: {what}" for kind in results for what in ("seconds", "error"))], lines)
    return results
