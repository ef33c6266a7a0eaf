"""Repeat the experiments of Srivastava et al. 2014 on the size of the data, the rate and the features."""

import time
from collections.abc import Iterator
from pathlib import Path

from examples.mnist_data import load_mnist

from benchmarks.results import Record


def run(data: Path, images: Path | None) -> Iterator[tuple[str, Record]]:
    from examples.dropout_experiments import Scale, experiments, save

    train = load_mnist(data / "mnist", "train")
    test = load_mnist(data / "mnist", "test")
    if images:
        images.mkdir(parents=True, exist_ok=True)
    scale = Scale()
    start = time.process_time()
    for name, results, figure in experiments(train, test, scale):
        if images:
            save(figure, images, name)
        yield name, results | {"seeds": list(scale.seeds), "seconds": time.process_time() - start}
        start = time.process_time()
