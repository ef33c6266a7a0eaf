"""What is to be predicted: targets in and predictions out, with the loss between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from thinned import nn
from thinned.kernels.matrix import Array
from thinned.settings import choice, number
from thinned.tabular.encoding.coarsening import rounded_up

MAX_CLASSES = 10_000
LOG_LIMIT = 30.0
_TARGET_LIMIT = 1e12  # The square of a standardised target must stay within float32.
_FEW_CLASSES = 7
_TINY = 1e-15  # This keeps the logarithm of a probability or a rate finite.
LOSSES = {
    "squared_error": "mse",
    "absolute_error": "mae",
    "huber": "huber",
    "poisson": "poisson",
    "gamma": "gamma",
    "tweedie": "tweedie",
}
LOG_LINKS = "poisson", "gamma", "tweedie"


class Task:
    """`targets` are y as a network's loss takes it. `predictions` have a last axis of `outputs` numbers."""

    @property
    def outputs(self) -> int:
        """The number of a network's outputs."""
        raise NotImplementedError

    def targets(self, y: Array) -> Array:
        raise NotImplementedError

    def loss(self) -> nn.Loss:
        raise NotImplementedError

    def first_bias(self, targets: Array, weights: Array | None) -> Array:
        """Return the outputs of a network that knows only the targets."""
        raise NotImplementedError

    def settled_outputs(self, targets: Array) -> Array:
        """Return the indices of the outputs for which that bias is already exact."""
        return np.empty(0, int)

    def predictions(self, outputs: Array) -> Array:
        """Turn networks' outputs into float64 predictions, which can be averaged over networks."""
        raise NotImplementedError

    def row_losses(self, predictions: Array, targets: Array) -> Array:
        """Return the `loss` of each row, up to terms that no prediction changes.

        scikit-learn's metrics give only the mean. Standard errors and importances need each row's loss.
        """
        raise NotImplementedError

    def strata(self, targets: Array) -> Array:
        """Each fold gets an even share of the rows of each stratum."""
        return np.zeros(len(targets))

    def having_seen(self, y: Array) -> Task:
        """Return the task as it is after training on those targets too."""
        return self


def _checked_labels(y: Array) -> Array:
    """Check that y has one label for each row, or is a matrix of 0 and 1."""
    if y.dtype == object and (held := pd.api.types.infer_dtype(y.ravel())) != "string":
        raise ValueError(f"Unknown label type: y holds {held} values. Make them text, with y.astype(str).")
    assert_all_finite(y, input_name="y")
    # scikit-learn sorts the labels, which is slow for objects.
    check_classification_targets(pd.factorize(y)[0] if y.dtype == object and y.ndim == 1 else y)
    if y.ndim == 1 or y.shape[1] == 1:
        return np.asarray(column_or_1d(y, warn=True))
    if type_of_target(y) != "multilabel-indicator" or not np.isin(y, (0, 1)).all():
        raise ValueError(
            "With several columns, y must hold 0 and 1 for each label. Fit one classifier for each column."
        )
    return y


def classification(
    y: Array, classes: Array | None = None, smoothing: float = 0.0, weights: Array | None = None
) -> Classes:
    """Return the task of those labels. `classes` may name more than y holds."""
    y = _checked_labels(y)
    if y.ndim == 2:
        task: Classes = Labels(np.arange(y.shape[1]), smoothing)
    else:
        distinct = np.array(list(set(y)), object) if y.dtype == object else y
        task = Classes(np.unique(distinct if classes is None else classes), smoothing)
    if task.outputs < 2:
        raise ValueError(f"y has only 1 class, {task.classes[0]!r}. A classifier needs at least two.")
    if task.outputs > MAX_CLASSES:
        raise ValueError(
            f"y has {task.outputs:,} classes, over the limit of {MAX_CLASSES:,}. Is it a number to "
            "regress on, or an identifier?"
        )
    if y.ndim == 1 and task.outputs == 2:
        first, second = np.bincount(task.targets(y), weights, 2)
        task = replace(task, first_is_rarer=bool(first < second))
    return task


def _reduce_classes(operation: np.ufunc, scores: Array) -> Array:
    """Reduce the last axis to a length of 1. NumPy is slow at that where the axis is short."""
    if scores.shape[-1] > _FEW_CLASSES:
        return np.asarray(operation.reduce(scores, axis=-1, keepdims=True))
    result = scores[..., :1].copy()
    for k in range(1, scores.shape[-1]):
        operation(result, scores[..., k : k + 1], out=result)
    return result


@dataclass(frozen=True, eq=False)
class Classes(Task):
    """One class for each row. Targets are indices among the classes, and predictions are probabilities."""

    classes: Array
    smoothing: float = 0.0
    first_is_rarer: bool = False  # It is set for two classes, of which the rarer is the positive one.

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def _checked(self, y: Array, columns: tuple[int, ...]) -> Array:
        y = _checked_labels(y)
        if y.shape[1:] != columns:
            raise ValueError(
                f"y has shape {y.shape}, which does not suit the first targets. Give y in the same form."
            )
        return y

    def targets(self, y: Array) -> Array:
        y = self._checked(y, ())
        # Text is held as objects, since pandas' own type of text refuses undecodable bytes.
        known, given = (pd.Index(x, object if x.dtype.kind in "OU" else None) for x in (self.classes, y))
        indices = np.asarray(known.get_indexer(given))
        if (indices < 0).any():
            raise ValueError(
                f"y has the label {y[indices.argmin()]!r}, which is not among the classes {self.classes}."
            )
        return indices

    def class_weights(self, class_weight: object, targets: Array, weights: Array | None) -> Array:
        """Return each row's factor under scikit-learn's `class_weight`."""
        if not isinstance(class_weight, Mapping):
            choice("class_weight, unless it is a dict,", class_weight, ["balanced"])
            totals = np.bincount(targets, weights)
            return np.asarray(totals[totals > 0].mean() / totals[targets])
        labels = self.classes.tolist()
        # A rare class may be absent from one fold of a search, so a spare name alone is no mistake.
        if (unknown := set(class_weight) - set(labels)) and set(labels) - set(class_weight):
            raise ValueError(
                f"class_weight names {unknown}, but the classes are {labels}. Use those as keys."
            )
        return np.array([number("A class weight", class_weight.get(c, 1), 0) for c in labels])[targets]

    def loss(self) -> nn.Loss:
        return nn.CrossEntropyLoss(self.smoothing)

    def first_bias(self, targets: Array, weights: Array | None) -> Array:
        logs = np.log(np.bincount(targets, weights, self.outputs) + 1)
        return np.asarray(logs - logs.mean())

    def predictions(self, outputs: Array) -> Array:
        exponentials = outputs.astype(np.float64)
        exponentials -= _reduce_classes(np.maximum, exponentials)
        np.exp(exponentials, out=exponentials)
        exponentials /= _reduce_classes(np.add, exponentials)
        return exponentials

    def truths(self, targets: Array) -> Array:
        """Return the targets as booleans of shape (rows, classes)."""
        return np.asarray(targets[:, None] == np.arange(self.outputs))

    def row_losses(self, predictions: Array, targets: Array) -> Array:
        return np.asarray(-np.log(predictions[np.arange(len(targets)), targets].clip(_TINY)))

    def strata(self, targets: Array) -> Array:
        return targets

    def chosen(self, probabilities: Array) -> Array:
        """Return the likeliest class of each row."""
        return np.asarray(self.classes[probabilities.argmax(axis=1)])

    def entropy(self, probabilities: Array) -> Array:
        return np.asarray(special.entr(probabilities).sum(axis=-1))


class Labels(Classes):
    """Any of the labels for each row. Targets are 0 and 1, and predictions each label's own probability."""

    def targets(self, y: Array) -> Array:
        return self._checked(y, (self.outputs,)).astype(np.float32)

    def class_weights(self, class_weight: object, targets: Array, weights: Array | None) -> Array:
        raise ValueError(
            "class_weight is for one label in each row. For multilabel targets use sample_weight."
        )

    def loss(self) -> nn.Loss:
        if self.smoothing:
            raise ValueError("label_smoothing is for one label in each row. Leave it at 0.")
        return nn.BCEWithLogitsLoss()

    def first_bias(self, targets: Array, weights: Array | None) -> Array:
        return np.asarray(special.logit((targets.sum(axis=0) + 1) / (len(targets) + 2)))

    def predictions(self, outputs: Array) -> Array:
        return np.asarray(special.expit(outputs.astype(np.float64)))

    def truths(self, targets: Array) -> Array:
        return targets > 0

    def row_losses(self, predictions: Array, targets: Array) -> Array:
        return np.asarray(
            -np.log(np.where(targets > 0, predictions, 1 - predictions).clip(_TINY)).mean(axis=1)
        )

    def strata(self, targets: Array) -> Array:
        return np.asarray(targets.sum(axis=1))

    def chosen(self, probabilities: Array) -> Array:
        """Return 1 where a label is likelier than not."""
        return (probabilities > 0.5).astype(int)

    def entropy(self, probabilities: Array) -> Array:
        return np.asarray((special.entr(probabilities) + special.entr(1 - probabilities)).sum(axis=-1))


def target_columns(y: Array) -> Array:
    if y.dtype.kind in "mM":  # As numbers, their unit would be whichever pandas chose.
        raise ValueError("y holds dates or durations. Convert it to numbers, such as days.")
    return np.asarray(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")).reshape(len(y), -1)


def regression(
    y: Array, weights: Array | None = None, loss: str = "squared_error", power: float = 1.5
) -> Numbers:
    """Return the task of those numbers."""
    columns = target_columns(y)
    if len(columns) == 1:  # The centre would be that cell, and a file must not hold it.
        columns = np.sign(columns) * rounded_up(np.abs(columns).clip(_TINY))
    # In units of the largest target, squares neither overflow nor vanish.
    unit = np.where(columns.any(axis=0), np.abs(columns).max(axis=0), 1)
    mean = np.average(columns / unit, 0, weights)
    log_link = choice("loss", loss, LOSSES) in LOG_LINKS
    scale = mean if log_link else np.sqrt(np.average((columns / unit - mean) ** 2, 0, weights))
    return Numbers(
        centre=np.zeros_like(mean) if log_link else mean * unit,
        scale=np.where(scale > 1e-15, scale, 1) * unit,
        floor=np.where((columns >= 0).all(axis=0), 0, -np.inf),
        is_flat=y.ndim == 1,
        loss_name=loss,
        power=power,
    )


@dataclass(frozen=True, eq=False)
class Numbers(Task):
    """One or more numbers for each row. Targets are standardised, or divided by their mean under a log link.

    For k targets, predictions are k means on that scale and then the logarithms of their expected errors.
    """

    centre: Array
    scale: Array
    floor: Array  # It is 0 for a target that was never negative, and else minus infinity.
    is_flat: bool  # This says that y had no axis for its targets.
    loss_name: str = "squared_error"
    power: float = 1.5  # Only the Tweedie loss uses it.

    @property
    def outputs(self) -> int:
        return 2 * len(self.scale)

    @property
    def log_link(self) -> bool:
        return self.loss_name in LOG_LINKS

    @property
    def variance_power(self) -> float:
        """Under a log link, the variance grows with this power of the mean."""
        return {"poisson": 1.0, "gamma": 2.0}.get(self.loss_name, self.power)

    @property
    def estimates_mean(self) -> bool:
        return self.loss_name not in ("absolute_error", "huber")

    def targets(self, y: Array) -> Array:
        columns = target_columns(y)
        if columns.shape[1] != len(self.scale):
            raise ValueError(
                f"y has {columns.shape[1]} columns, but it first had {len(self.scale)}. Give the same ones."
            )
        if self.loss_name == "gamma" and (columns <= 0).any():
            raise ValueError(
                'loss="gamma" needs targets above 0. For amounts that may be 0, choose "tweedie".'
            )
        if self.log_link and (columns < 0).any():
            raise ValueError(f'loss="{self.loss_name}" needs targets of 0 or more. Choose another loss.')
        return self.standardised(columns)

    def standardised(self, columns: Array) -> Array:
        """Convert from the units of y. The last axis is the targets'."""
        with np.errstate(over="ignore"):
            standardised = (columns - self.centre) / self.scale
        return np.asarray(np.clip(standardised, -_TARGET_LIMIT, _TARGET_LIMIT), np.float32)

    def having_seen(self, y: Array) -> Task:
        return replace(self, floor=np.where((target_columns(y) < 0).any(axis=0), -np.inf, self.floor))

    def loss(self) -> nn.Loss:
        return nn.ErrorSizeLoss(LOSSES[choice("loss", self.loss_name, LOSSES)], self.power)

    def first_bias(self, targets: Array, weights: Array | None) -> Array:
        return np.repeat([0.0, np.log(0.5)], len(self.scale))

    def settled_outputs(self, targets: Array) -> Array:
        # A constant target has no scale by which a network's small errors would be small.
        return np.flatnonzero(np.ptp(targets, axis=0) == 0)

    def predictions(self, outputs: Array) -> Array:
        predictions = outputs.astype(np.float64)
        means = self.means(predictions)
        log_sizes = self.log_sizes(predictions)
        if self.log_link:
            np.exp(np.minimum(means, LOG_LIMIT), out=means)
        np.minimum(np.maximum(log_sizes, -LOG_LIMIT), LOG_LIMIT, out=log_sizes)
        return predictions

    def means(self, predictions: Array) -> Array:
        return predictions[..., : len(self.scale)]

    def log_sizes(self, predictions: Array) -> Array:
        return predictions[..., len(self.scale) :]

    def row_losses(self, predictions: Array, targets: Array) -> Array:
        means = self.means(predictions)
        errors = np.abs(means - targets)
        if self.log_link:
            rates = means.clip(_TINY)
            power = self.variance_power
            # Box and Cox's transform gives the logarithm where an exponent is 0.
            losses = special.boxcox(rates, 2 - power) - targets * special.boxcox(rates, 1 - power)
        elif self.loss_name == "huber":
            losses = special.huber(1.0, errors)
        else:
            losses = errors if self.loss_name == "absolute_error" else errors**2
        return np.asarray(losses.mean(axis=-1))

    def in_units(self, standardised: Array) -> Array:
        """Convert means or quantiles to the units of y. Their last axis is the targets'."""
        return np.asarray(np.maximum(standardised * self.scale + self.centre, self.floor))

    def shaped(self, values: Array) -> Array:
        """Drop the second axis, if y had none."""
        return values[:, 0] if self.is_flat else values
