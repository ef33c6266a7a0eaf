"""Repeat three experiments of Srivastava et al. 2014 (JMLR 15, section 7) on MNIST, at a laptop's size.

They vary the number of training rows and the dropout rate, and show the features that an autoencoder learns.
Here p is the probability of dropping a unit. The paper's p is that of keeping it.
"""

import argparse
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from thinned import Model, nn, optim, prng

Split = tuple[np.ndarray, np.ndarray]  # The pixels have shape (rows, 784), and the digits (rows,).
Results = dict[str, Any]  # Each measurement in it is a list, with a value for each seed.

BATCH_SIZE, LEARNING_RATE = 100, 3e-3
INPUT_RATE, HIDDEN_RATE = 0.2, 0.5  # These are the paper's rates.
WITHOUT, WITH = "Without dropout", "With dropout"
GREY, BLUE = "#7a8794", "#2a6fb0"


@dataclass(frozen=True)
class Scale:
    """How large the experiments are."""

    sizes: Sequence[int] = (100, 500, 1_000, 5_000, 10_000, 50_000)
    rates: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.8, 0.9)
    rows: int = 10_000  # The experiments on the rate and on the features train on this many.
    width: int = 256
    min_epochs: int = 30
    min_steps: int = 2_000  # Few rows need more epochs to converge.
    seeds: Sequence[int] = (11, 12, 13, 14, 15)


QUICK = Scale(sizes=(20, 200), rates=(0.0, 0.9), rows=200, width=16, min_epochs=5, min_steps=40, seeds=(0, 1))


def sample(split: Split, rows: int, seed: int) -> Split:
    """Each seed has its own training rows, so that the standard errors include the luck of the sample."""
    X, y = split
    indices = np.random.default_rng(seed).choice(len(X), rows, replace=False)
    return X[indices], y[indices]


def fit(layers: list[nn.Module], loss: str, X: np.ndarray, y: np.ndarray, scale: Scale) -> Model:
    steps_per_epoch = math.ceil(len(X) / BATCH_SIZE)
    epochs = max(scale.min_epochs, math.ceil(scale.min_steps / steps_per_epoch))
    model = Model(layers)
    model.compile("adam", loss, LEARNING_RATE, epochs, BATCH_SIZE, schedule=optim.Cosine(epochs))
    model.train(X, y, verbose=False)
    return model


def error_rate(model: Model, split: Split) -> float:
    X, y = split
    return float(np.mean(model.predict(X).argmax(axis=1) != y))


def classifier_errors(
    train: Split, test: Split, rows: int, input_rate: float, hidden_rate: float, scale: Scale
) -> Results:
    """Train a classifier for each seed, and return the training and test errors."""
    errors: Results = {"train": [], "test": []}
    for seed in scale.seeds:
        prng.seed(seed, 1)
        layers = [
            nn.Dropout(input_rate),
            nn.Linear(784, scale.width),
            nn.ReLU(),
            nn.Dropout(hidden_rate),
            nn.Linear(scale.width, scale.width),
            nn.ReLU(),
            nn.Dropout(hidden_rate),
            nn.Linear(scale.width, 10),
        ]
        subset = sample(train, rows, seed)
        model = fit(layers, "cross_entropy", *subset, scale)
        errors["train"].append(error_rate(model, subset))
        errors["test"].append(error_rate(model, test))
    return errors


def vary_size(train: Split, test: Split, scale: Scale) -> Results:
    """Section 7.4 trains one architecture on more and more rows, with dropout and without."""
    return {
        "sizes": list(scale.sizes),
        WITHOUT: [classifier_errors(train, test, rows, 0.0, 0.0, scale) for rows in scale.sizes],
        WITH: [classifier_errors(train, test, rows, INPUT_RATE, HIDDEN_RATE, scale) for rows in scale.sizes],
    }


def vary_rate(train: Split, test: Split, scale: Scale) -> Results:
    """Section 7.3 varies the rate of the hidden layers at a fixed width, and drops no inputs."""
    return {
        "rates": list(scale.rates),
        "errors": [classifier_errors(train, test, scale.rows, 0.0, rate, scale) for rate in scale.rates],
    }


def learn_features(train: Split, test: Split, scale: Scale) -> tuple[Results, dict[str, np.ndarray]]:
    """Sections 7.1 and 7.2 train an autoencoder with one hidden layer, with dropout and without.

    Return its measurements on the test rows, and the first seed's encoder weights, of shape (width, 784).
    """
    results: Results = {}
    weights: dict[str, np.ndarray] = {}
    for name, rate in [(WITHOUT, 0.0), (WITH, HIDDEN_RATE)]:
        results[name] = {"mse": [], "active": [], "activation": []}
        for seed in scale.seeds:
            X, _ = sample(train, scale.rows, seed)
            # On pixels that are not centred, many units die in the first steps.
            mean_image = X.mean(axis=0)
            X, X_test = X - mean_image, test[0] - mean_image

            prng.seed(seed, 1)
            encoder = nn.Linear(784, scale.width)
            model = fit(
                [encoder, nn.ReLU(), nn.Dropout(rate), nn.Linear(scale.width, 784)], "mse", X, X, scale
            )

            hidden = Model([encoder, nn.ReLU()]).predict(X_test)
            results[name]["mse"].append(float(model.evaluate(X_test, X_test)))
            results[name]["active"].append(float(np.mean(hidden > 0)))
            results[name]["activation"].append(float(hidden.mean()))
            weights.setdefault(name, model.state_dict()["0.weight"])
    return results, weights


def plot_means(axes: Axes, x: Sequence[float], shares: Any, colour: str, label: str | None = None) -> None:
    """Plot shares of shape (len(x), seeds) in per cent, as means with bars of one standard error."""
    percent = 100 * np.array(shares)
    standard_errors = percent.std(axis=1, ddof=1) / math.sqrt(percent.shape[1])
    axes.errorbar(x, percent.mean(axis=1), standard_errors, fmt="o-", ms=3, capsize=3, c=colour, label=label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def draw_size(results: Results) -> Figure:
    figure = Figure(figsize=(8, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    sizes = results["sizes"]
    errors = {name: np.array([run["test"] for run in results[name]]) for name in (WITHOUT, WITH)}
    plot_means(left, sizes, errors[WITHOUT], GREY, WITHOUT)
    plot_means(left, sizes, errors[WITH], BLUE, WITH)
    left.set(xscale="log", xlabel="Training rows", ylabel="Test error (%)", ylim=(0, None))
    left.legend(frameon=False)
    plot_means(right, sizes, errors[WITHOUT] - errors[WITH], BLUE)
    right.axhline(0, color=GREY)
    right.set(xscale="log", xlabel="Training rows", ylabel="Gain from dropout (points)")
    return figure


def draw_rate(results: Results) -> Figure:
    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.subplots()
    plot_means(axes, results["rates"], [run["test"] for run in results["errors"]], BLUE, "Test")
    plot_means(axes, results["rates"], [run["train"] for run in results["errors"]], GREY, "Training")
    axes.set(xlabel="Dropout rate of the hidden layers", ylabel="Error (%)")
    axes.legend(frameon=False)
    return figure


def mosaic(weights: np.ndarray) -> np.ndarray:
    """Tile the weights of up to 36 units, taken in order, each as an image that is scaled to [-1, 1]."""
    side = min(6, math.isqrt(len(weights)))
    images = weights[: side * side].reshape(side, side, 28, 28)
    images = images / np.abs(images).max(axis=(2, 3), keepdims=True)
    framed = np.pad(images, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1)
    return framed.swapaxes(1, 2).reshape(30 * side, 30 * side)


def draw_features(weights: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), weights, strict=True):
        axes.imshow(mosaic(weights[name]), cmap="gray", vmin=-1, vmax=1, interpolation="nearest")
        axes.set_title(name)
        axes.set_axis_off()
    return figure


def experiments(train: Split, test: Split, scale: Scale) -> Iterator[tuple[str, Results, Figure]]:
    """Run each experiment in turn, and yield its name, its measurements and its figure."""
    results = vary_size(train, test, scale)
    yield "size", results, draw_size(results)
    results = vary_rate(train, test, scale)
    yield "rate", results, draw_rate(results)
    results, weights = learn_features(train, test, scale)
    yield "features", results, draw_features(weights)


def save(figure: Figure, folder: Path, name: str) -> Path:
    path = folder / f"dropout-{name}.png"
    figure.savefig(path, dpi=100)
    return path


def main() -> None:
    # This import needs the script's own folder on the path, which the benchmarks do not have.
    from mnist_data import load_mnist

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the four IDX files (default: use OpenML)")
    parser.add_argument(
        "--output", type=Path, default=Path(), metavar="FOLDER", help="write the figures here"
    )
    parser.add_argument("--quick", action="store_true", help="only try the script, on tiny networks")
    arguments = parser.parse_args()
    scale = QUICK if arguments.quick else Scale()
    try:
        train = load_mnist(arguments.folder, "train")
        test = load_mnist(arguments.folder, "test")
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"cannot load MNIST: {error}")
    needed = max(*scale.sizes, scale.rows)
    if len(train[0]) < needed:
        parser.error(f"the experiments need {needed:,} training rows, but the folder has {len(train[0]):,}")
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the output folder: {error}")

    for name, results, figure in experiments(train, test, scale):
        image = save(figure, arguments.output, name)
        numbers = image.with_suffix(".json")
        numbers.write_text(json.dumps(results), encoding="utf-8")
        print(f"Wrote {image} and {numbers}", flush=True)


if __name__ == "__main__":
    main()
