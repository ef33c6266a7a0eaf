"""Train 784-768-384-192-192-10 on MNIST with dropout and consistency, and print its error.

There is no augmentation. The settings were chosen with --validate, which holds out the last 10,000
training rows and never reads the test set.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import numpy as np
from mnist_data import load_mnist

from thinned import Model, nn, optim, prng

EPOCHS = 36


def centred(pixels: np.ndarray) -> np.ndarray:
    """The input's noise multiplies, so it reaches black pixels only if they are not 0."""
    return pixels - 0.5


def new_model(seed: int, epochs: int = EPOCHS) -> Model:
    prng.seed(seed, 1)
    # On held-out rows, dropout between the normalised layers did worse than after the last one alone.
    model = Model([nn.GaussianDropout(0.25)])
    for inputs, outputs in itertools.pairwise((784, 768, 384, 192, 192)):
        for layer in (nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()):
            model.add_layer(layer)
    model.add_layer(nn.Dropout(0.2))
    model.add_layer(nn.Linear(192, 10))
    model.compile(
        optimizer="adamw",
        loss=nn.CrossEntropyLoss(label_smoothing=0.2),
        lr=5e-3,
        betas=(0.9, 0.95),
        weight_decay=0.35,
        epochs=epochs,
        batch_size=512,
        consistency=2.0,
        schedule=optim.Warmup(1, then=optim.Cosine(max(epochs - 1, 1))),
    )
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the four IDX files (default: use OpenML)")
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--validate", action="store_true", help="score on held-out training rows")
    options = parser.parse_args()
    X, y = load_mnist(options.folder, "train")
    if options.validate:
        X, y, X_held, y_held = X[:50_000], y[:50_000], X[50_000:], y[50_000:]
    else:
        X_held, y_held = load_mnist(options.folder, "test")
    X = centred(X)
    X_held = centred(X_held)

    errors = []
    for seed in options.seeds:
        model = new_model(seed, options.epochs)
        start = time.perf_counter()
        model.train(X, y)
        seconds = time.perf_counter() - start
        errors.append(float((model.predict(X_held).argmax(axis=1) != y_held).mean()))
        print(f"Seed {seed}: error {errors[-1]:.2%} in {seconds:.0f} s", flush=True)
    print(f"Mean {'held-out' if options.validate else 'test'} error {statistics.mean(errors):.3%}")


if __name__ == "__main__":
    main()
