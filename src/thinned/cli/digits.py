"""Run `thinned demo`, which trains one network on 8x8 digits, with and without dropout."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.console import Console
from rich.table import Table
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split

from thinned import nn, prng
from thinned.model import Model

WIDTH = 512
RATES = (0.0, 0.5)


def compare(epochs: int, seed: int) -> None:
    """Train once for each dropout rate, and print a table of the results."""
    pixels, labels = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(
        (pixels / 16).astype(np.float32), labels, test_size=0.3, stratify=labels, random_state=seed
    )
    console = Console(highlight=False)
    console.print(f"Training 64-{WIDTH}-{WIDTH}-10 for {epochs} epochs on {len(X)} images of digits.")
    table = Table(box=None, pad_edge=False)
    for heading in ("dropout", "test accuracy", "test loss", "training time"):
        table.add_column(heading, justify="right")
    for rate in RATES:
        # This warm-up compiles or loads every kernel, so that the clock sees only training.
        _train(X, y, rate, min(epochs, 3), seed)
        model, seconds = _train(X, y, rate, epochs, seed)
        accuracy = accuracy_score(y_test, model.predict(X_test).argmax(axis=1))
        loss = model.evaluate(X_test, y_test)
        table.add_row(f"{rate:g}" if rate else "none", f"{accuracy:.1%}", f"{loss:.3f}", f"{seconds:.2f} s")
    console.print(table)
    console.print(f"Tested on {len(X_test)} other images, so one image is {1 / len(X_test):.1%}.")


def _train(X: NDArray[Any], y: NDArray[Any], rate: float, epochs: int, seed: int) -> tuple[Model, float]:
    """Return a trained model and its training time in seconds. Every rate starts from the same weights."""
    prng.seed(seed, 1)
    model = Model()
    for n_in in (X.shape[1], WIDTH):
        model.add_layer(nn.Linear(n_in, WIDTH))
        model.add_layer(nn.ReLU())
        model.add_layer(nn.Dropout(rate))
    model.add_layer(nn.Linear(WIDTH, 10))
    model.compile(optimizer="adam", loss="cross_entropy", epochs=epochs, batch_size=128)
    start = time.perf_counter()
    model.train(X, y, verbose=False)
    return model, time.perf_counter() - start
