"""Train a 784-512-10 network with dropout on MNIST, and print its test error."""

import argparse
import time
from pathlib import Path

from mnist_data import load_mnist

import thinned
from thinned import Model, nn, optim, prng

EPOCHS = 20


def new_model(seed: int = 42) -> Model:
    prng.seed(seed, 1)
    model = Model([nn.Linear(784, 512), nn.ReLU(), nn.Dropout(0.3), nn.Linear(512, 10)])
    model.compile(
        optimizer="adam",
        loss="cross_entropy",
        lr=1e-3,
        epochs=EPOCHS,
        batch_size=128,
        schedule=optim.Cosine(epochs=EPOCHS),
    )
    return model


def resumed_or_new(checkpoint: Path | None) -> Model:
    if checkpoint and checkpoint.exists():
        model: Model = thinned.load(checkpoint, resume=True)
        if model.progress.unfinished:
            print(f"Resuming after {model.progress.epochs} of {EPOCHS} epochs")
            return model
    return new_model()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the four IDX files (default: use OpenML)")
    parser.add_argument(
        "--checkpoint", type=Path, metavar="PATH", help="save the run here, and resume it if it is unfinished"
    )
    arguments = parser.parse_args()
    try:
        X, y = load_mnist(arguments.folder, "train")
        X_test, y_test = load_mnist(arguments.folder, "test")
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot load MNIST: {error}")
    try:
        model = resumed_or_new(arguments.checkpoint)
    except (OSError, ValueError) as error:
        parser.error(f"cannot use the checkpoint: {error}")

    start = time.perf_counter()
    model.train(X, y, checkpoint=arguments.checkpoint)
    seconds = time.perf_counter() - start

    error_rate = (model.predict(X_test).argmax(axis=1) != y_test).mean()
    print(f"Test error {error_rate:.2%} after {EPOCHS} epochs in {seconds:.1f} s")


if __name__ == "__main__":
    main()
