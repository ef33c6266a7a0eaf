"""Train a 784-512-512-10 network with each kind of dropout, on one budget of MNIST rows and epochs."""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from examples.mnist_data import load_mnist

from benchmarks.report import print_table
from benchmarks.timing import in_own_process, seconds
from benchmarks.workloads import LEARNING_RATE

if TYPE_CHECKING:
    from thinned import Model

BATCH, WIDTH = 128, 512
RATES = {
    "No dropout": 0.0,
    "Dropout": 0.3,
    "NodeDropout": 0.3,
    "GaussianDropout": 0.3,
    "AlphaDropout": 0.05,
    "ConcreteDropout": 0.1,  # where it starts
    "DropConnect per batch": 0.3,
    "DropConnect per example": 0.3,
    "Residual": 0.2,
}


def network(kind: str) -> "Model":
    """Every kind has the same shapes of weights, and leaves the pixels alone."""
    from thinned import Model, nn, prng

    def lecun_normal(n_in: int, n_out: int) -> np.ndarray:
        return nn.kaiming_normal(n_in, n_out) / math.sqrt(2)

    prng.seed(0, 1)
    p, alpha = RATES[kind], kind == "AlphaDropout"
    linear = partial(nn.Linear, init=lecun_normal if alpha else None)
    layers: list[nn.Module] = [linear(784, WIDTH)]
    if kind == "Residual":
        return Model(
            [*layers, nn.ReLU(), nn.Residual([linear(WIDTH, WIDTH), nn.ReLU()], p), linear(WIDTH, 10)]
        )
    for n_out in (WIDTH, 10):
        layers.append(nn.SELU() if alpha else nn.ReLU())
        if kind.startswith("DropConnect"):
            layers.append(nn.DropConnect(WIDTH, n_out, p, per=kind.split()[-1]))
        else:
            layers += [getattr(nn, kind)(p)] if p else []
            layers.append(linear(WIDTH, n_out))
    return Model(layers)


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


def run(data: Path, rows: int, epochs: int) -> dict[str, Any]:
    results = {
        kind: {"rate": p, **in_own_process(train_and_test, kind, partial(network, kind), data, rows, epochs)}
        for kind, p in RATES.items()
    }
    print_table(
        ["Kind", "Rate", "Test error", "Training seconds"],
        ([kind, f"{r['rate']:g}", f"{r['error']:.2%}", r["seconds"]] for kind, r in results.items()),
    )
    return results
