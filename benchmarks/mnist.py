"""Train the MNIST examples on one thread, and measure their test errors over several seeds."""

import sys
import time
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

from examples.mnist_data import load_mnist

import thinned
from benchmarks.results import Record
from thinned import nn

SEEDS = [11, 12, 13, 14, 15]  # The examples' settings were chosen on seeds below 10.
EXAMPLES = ["mnist", "mnist_deep"]


def measure(data: Path, name: str, seeds: Sequence[int]) -> Record:
    """The test errors and CPU seconds of one example, seed by seed."""
    example = import_module(name)
    X, y = load_mnist(data / "mnist", "train")
    X_test, y_test = load_mnist(data / "mnist", "test")
    if name == "mnist_deep":
        X = example.centred(X)
        X_test = example.centred(X_test)
    # A first epoch on a few rows loads the kernels, which would otherwise count against the first seed.
    example.new_model(0).train(X[:1024], y[:1024], epochs=1, verbose=False)
    errors = []
    seconds = []
    for seed in seeds:
        model = example.new_model(seed)
        start = time.process_time()
        model.train(X, y, verbose=False)
        seconds.append(time.process_time() - start)
        errors.append(float((model.predict(X_test).argmax(axis=1) != y_test).mean()))
        print(f"{name}, seed {seed}: {errors[-1]:.2%} in {seconds[-1]:.0f} s", file=sys.stderr)
    widths = [X.shape[1], *(layer.n_out for layer in model.layers if isinstance(layer, nn.Linear))]
    return {
        "widths": widths,
        "epochs": model.epochs,
        "seeds": list(seeds),
        "errors": errors,
        "seconds": seconds,
    }


def run(data: Path, seeds: Sequence[int]) -> Iterator[tuple[str, Record]]:
    # The examples are scripts, which import from their own folder.
    sys.path.append(str(Path(__file__).parent.parent / "examples"))
    thinned.set_num_threads(1)
    for name in EXAMPLES:
        yield name, measure(data, name, seeds)
