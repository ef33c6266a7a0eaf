"""Curves and calibration of any `Model`. Nothing here changes the model or the thread's generator."""

import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from thinned import nn, prng
from thinned.kernels.matrix import Array
from thinned.model import Callback, History, Model
from thinned.model.progress import Progress
from thinned.studies.comparison import CONFIDENCE

RATES = (0.0, 0.1, 0.3, 0.5, 0.7)
COVERAGES = np.array([0.2, 0.4, 0.6, 0.8, 0.9, 0.95])
_MAX_BINS = 10
_MIN_BIN_ROWS = 40


class Curves(NamedTuple):
    """The loss of each epoch. Only `training` has dropout on."""

    training: list[float]
    training_dropout_off: list[float]
    validation: list[float]


class Calibration(NamedTuple):
    kind: str  # It claims "confidence" in a class, "coverage" of an interval, or a "mean".
    claimed: list[float]
    observed: list[float]
    bands: list[tuple[float, float]]  # Each observed value has a 95% confidence interval.


def confidence(probabilities: Array, targets: Array, multilabel: bool) -> tuple[Array, Array]:
    """Return each prediction's probability and whether it was right. Bins and bands need them by row."""
    if multilabel:
        is_right = (probabilities > 0.5) == (targets > 0.5)
        return np.maximum(probabilities, 1 - probabilities).ravel(), is_right.ravel()
    return probabilities.max(axis=1), probabilities.argmax(axis=1) == targets


def _confidence_interval(kind: str, observed: Array) -> tuple[float, float]:
    if kind == "mean":
        half_width = special.ndtri((1 + CONFIDENCE) / 2) * observed.std() / np.sqrt(len(observed))
        return float(observed.mean() - half_width), float(observed.mean() + half_width)
    low, high = stats.binomtest(int(observed.sum()), len(observed)).proportion_ci(CONFIDENCE, "wilson")
    return float(low), float(high)


def quantile_bins(predicted: Array, min_rows: int) -> list[Array]:
    """Return the rows' indices in bins of equal counts, from the lowest predictions to the highest.

    scikit-learn's `calibration_curve` takes only two classes, and does not give the rows that a band needs.
    """
    n_bins = int(np.clip(len(predicted) // min_rows, 1, _MAX_BINS))
    return np.array_split(np.argsort(predicted, kind="stable"), n_bins)


def binned(kind: str, claimed: Array, observed: Array) -> Calibration:
    """Take the means in bins of equal counts, or for each level of coverage."""
    if kind == "coverage":
        bins = [np.flatnonzero(claimed == level) for level in np.unique(claimed)]
    else:
        bins = quantile_bins(claimed, _MIN_BIN_ROWS)
    return Calibration(
        kind,
        claimed=[float(claimed[rows].mean()) for rows in bins],
        observed=[float(observed[rows].mean()) for rows in bins],
        bands=[_confidence_interval(kind, observed[rows]) for rows in bins],
    )


def _loss_of(model: Model) -> nn.Loss:
    if model.loss is None:
        raise ValueError("This plot needs to know the model's loss. Call compile() first.")
    return model.loss


def calibration_of(model: Model, X: Any, y: Any) -> Calibration:
    """Compare what the outputs claim, as the model's loss reads them, with what happened."""
    loss = _loss_of(model)
    model.evaluate(X, y)  # This refuses targets that do not suit the outputs.
    targets = loss.targets(y)
    outputs = model.predict(X).astype(float).reshape(len(targets), -1)
    if isinstance(loss, nn.CrossEntropyLoss):
        labels = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(axis=1)
        return binned("confidence", *confidence(special.softmax(outputs, axis=1), labels, False))
    if isinstance(loss, nn.BCEWithLogitsLoss):
        return binned("confidence", *confidence(special.expit(outputs), targets, True))
    means = outputs[:, : targets.size // len(targets)]
    if isinstance(loss, nn.GaussianNLLLoss):
        errors = (np.abs(targets - means) / np.exp(outputs[:, means.shape[1] :] / 2)).ravel()
        inside = errors <= special.ndtri((1 + COVERAGES[:, None]) / 2)
        return binned("coverage", np.repeat(COVERAGES, errors.size), inside.ravel())
    has_log_link = isinstance(loss, nn.PoissonLoss | nn.GammaLoss | nn.TweedieLoss) or (
        isinstance(loss, nn.ErrorSizeLoss) and loss.loss in ("poisson", "gamma", "tweedie")
    )
    return binned("mean", (np.exp(means) if has_log_link else means).ravel(), targets.ravel())


def _untrained_copy(model: Model) -> Model:
    _loss_of(model)
    clone = copy.deepcopy(model)
    if clone.progress.steps and clone.optimizer:
        for layer in clone.network.modules():
            if isinstance(layer, nn.Linear):
                new = nn.Linear(layer.n_in, layer.n_out).state_dict()
                layer.load_state_dict({name: new.get(name, old) for name, old in layer.state_dict().items()})
        clone.optimizer.states.clear()
        clone.progress = Progress()
    return clone


def curves_of(model: Model, X: Any, y: Any, validation_data: tuple[Any, ...], seed: int = 0) -> Curves:
    """Train a copy as it is compiled. If it has trained before, its `Linear` layers start anew."""
    undropped = []

    class RecordLoss(Callback):
        def on_epoch(self, model: Model, history: History) -> None:
            undropped.append(model.evaluate(X, y))

    with prng.using(prng.PCG32(seed)):
        clone = _untrained_copy(model)
        history = clone.train(X, y, validation_data=validation_data, callbacks=[RecordLoss()], verbose=False)
    return Curves(history.loss, undropped, history.val_loss)


def loss_by_rate(
    model: Model, X: Any, y: Any, validation_data: tuple[Any, ...], rates: Iterable[float], seed: int = 0
) -> dict[float, float]:
    """Return a copy's best validation loss at each rate. All layers' rates are scaled to that maximum."""
    found = {}
    for rate in sorted(rates):
        with prng.using(prng.PCG32(seed)):
            clone = _untrained_copy(model)
            noisy = [m for m in clone.network.modules() if isinstance(m, nn.Stochastic)]
            if not (noisy := [m for m in noisy if not isinstance(m, nn.ConcreteDropout)]):
                raise ValueError("This model has no fixed dropout rate to vary. Add an nn.Dropout layer.")
            highest = max(layer.p for layer in noisy)
            for layer in noisy:
                layer.p = rate * layer.p / highest if highest else rate
            found[rate] = min(clone.train(X, y, validation_data=validation_data, verbose=False).val_loss)
    return found
