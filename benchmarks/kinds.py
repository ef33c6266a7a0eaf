"""Train a 784-256-256-10 network to convergence on 1,000 MNIST rows, with each kind of dropout.

Each kind, and the baseline too, gets the rate and the learning rate that do best on validation rows with the
development seeds. Only that setting then runs with the fresh seeds, and meets the test rows.
"""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from examples.mnist_data import load_mnist

from benchmarks.results import Record

if TYPE_CHECKING:
    from thinned import Model

Split = tuple[np.ndarray, np.ndarray]

ROWS, VALIDATION_ROWS = 1_000, 10_000
WIDTH, BATCH, EPOCHS = 256, 100, 100
LEARNING_RATES = [0.003, 0.01, 0.02]
DEVELOPMENT_SEEDS, SEEDS = [0, 1], [11, 12, 13, 14, 15]


@dataclass(frozen=True)
class Kind:
    """A row of the table: the class of its layer in `nn`, and the rates that are tried."""

    layer: str
    rates: Sequence[float] = (0.3, 0.5, 0.7)
    per: str = "batch"
    input_rate: float = 0.0
    consistency: float = 0.0


KINDS = {
    "none": Kind("Dropout", rates=[0.0]),
    "standard": Kind("Dropout"),
    "input": Kind("Dropout", input_rate=0.2),
    "consistency": Kind("Dropout", consistency=1.0),
    "input-consistency": Kind("Dropout", input_rate=0.2, consistency=1.0),
    "node": Kind("NodeDropout", rates=[0.1, 0.3, 0.5]),
    "gaussian": Kind("GaussianDropout"),
    "alpha": Kind("AlphaDropout", rates=[0.05, 0.1, 0.2]),
    "concrete": Kind("ConcreteDropout", rates=[0.1, 0.3, 0.5]),  # It learns its rate from this start.
    "connect-batch": Kind("DropConnect"),
    "connect-example": Kind("DropConnect", per="example"),
    "residual": Kind("Residual", rates=[0.2, 0.5, 0.8]),
}


def network(kind: Kind, rate: float) -> "Model":
    """Every kind has the same shapes of weights."""
    from thinned import Model, nn

    def lecun_normal(n_in: int, n_out: int) -> np.ndarray:
        return nn.kaiming_normal(n_in, n_out) / math.sqrt(2)

    alpha = kind.layer == "AlphaDropout"
    linear = partial(nn.Linear, init=lecun_normal if alpha else None)
    layers: list[nn.Module] = [nn.Dropout(kind.input_rate), linear(784, WIDTH)]
    if kind.layer == "Residual":
        block = nn.Residual([linear(WIDTH, WIDTH), nn.ReLU()], rate)
        return Model([*layers, nn.ReLU(), block, linear(WIDTH, 10)])
    for n_out in (WIDTH, 10):
        layers.append(nn.SELU() if alpha else nn.ReLU())
        if kind.layer == "DropConnect":
            layers.append(nn.DropConnect(WIDTH, n_out, rate, per=kind.per))
        else:
            layers += [getattr(nn, kind.layer)(rate), linear(WIDTH, n_out)]
    return Model(layers)


def trial(kind: Kind, rate: float, lr: float, seed: int, pool: Split, held_out: Split) -> dict[str, float]:
    """Train on a sample of the pool. A seed gives every kind the same rows, so comparisons are paired."""
    from examples.dropout_experiments import error_rate, sample

    from thinned import optim, prng

    train = sample(pool, ROWS, seed)
    prng.seed(seed, 1)
    model = network(kind, rate)
    model.compile(
        "adam", "cross_entropy", lr, EPOCHS, BATCH, optim.Cosine(EPOCHS), consistency=kind.consistency
    )
    start = time.process_time()
    model.train(*train, verbose=False)
    seconds = time.process_time() - start
    return {
        "error": error_rate(model, held_out),
        "log_loss": float(model.evaluate(*held_out)),
        "train_error": error_rate(model, train),
        "seconds": seconds,
    }


def measure(kind: Kind, pool: Split, validation: Split, test: Split) -> Record:
    grid = []
    for rate, lr in itertools.product(kind.rates, LEARNING_RATES):
        errors = [trial(kind, rate, lr, seed, pool, validation)["error"] for seed in DEVELOPMENT_SEEDS]
        grid.append({"rate": rate, "lr": lr, "error": statistics.mean(errors)})
    best = min(grid, key=lambda setting: setting["error"])
    trials = [trial(kind, best["rate"], best["lr"], seed, pool, test) for seed in SEEDS]
    by_seed = {name: [result[name] for result in trials] for name in trials[0]}
    return {"rate": best["rate"], "lr": best["lr"], "seeds": SEEDS, **by_seed, "validation": grid}


def run(data: Path, kinds: list[str]) -> Iterator[tuple[str, Record]]:
    import thinned

    thinned.set_num_threads(1)  # CPU time would count a second thread's waiting.
    X, y = load_mnist(data / "mnist", "train")
    pool = X[:-VALIDATION_ROWS], y[:-VALIDATION_ROWS]
    validation = X[-VALIDATION_ROWS:], y[-VALIDATION_ROWS:]
    test = load_mnist(data / "mnist", "test")
    for name in kinds:
        record = measure(KINDS[name], pool, validation, test)
        print(f"{name}: {statistics.mean(record['error']):.2%} at p = {record['rate']:g}", file=sys.stderr)
        yield name, record
