"""Score the out-of-fold predictions, and those of a constant and of a linear baseline."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from thinned.estimators import Estimator, inputs
from thinned.estimators.fitting import splits
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.inspection import baselines
from thinned.estimators.targets import Classes, Numbers
from thinned.kernels.matrix import Array
from thinned.report import pricing
from thinned.tabular.schema import ReadTable

_OTHER_ROWS = "The fit held out other rows. Pass the same sample_weight as to fit."
_RATIOS = "AUC", "R²", "Gini", "predicted over actual total"


class Outcomes(NamedTuple):
    """These are the targets and the out-of-fold predictions of the held-out rows."""

    rows: Array  # These are indices into the table.
    truth: Array  # (rows,) numbers, or indices of classes
    predictions: Array  # (rows,) numbers, or (rows, classes) probabilities
    linear: Array  # A linear model's predictions have the same shape.
    weights: Array | None = None  # (rows,)
    power: float | None = None  # This is the variance power of a Poisson, gamma or Tweedie fit.

    @property
    def row_weights(self) -> Array:
        """Return the sample weights, or ones if there are none."""
        return np.ones(len(self.rows)) if self.weights is None else self.weights


class Score(NamedTuple):
    name: str
    own: float
    constant: float  # The best constant for these very rows scores this.
    linear: float | None = None  # An older file may have none.

    def shown(self, value: float) -> str:
        if self.name == "accuracy":
            return f"{value:.1%}"
        if self.name in _RATIOS and abs(value) < 10:
            return f"{value:z.3f}"
        if self.name == "deviance" and value < 999:
            return f"{value:z#.4g}"  # Most of it is chance, so models differ only in its later digits.
        return amount(value)

    @property
    def is_no_better(self) -> bool:
        """Return whether this is a loss, and the constant's is as low."""
        return self.name in ("log loss", "RMSE", "deviance") and self.own >= self.constant


def amount(value: float) -> str:
    """Format a number to three digits, or with all those before the point."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e15 else f"{value:z.3g}"


def class_index(classes: Array, label: object) -> int:
    """Return the index of the class that the user named as the positive one."""
    labels = [str(each) for each in classes]
    if str(label) not in labels:
        listed = ", ".join(map(repr, labels[:10]))
        if len(labels) > 10:
            listed += ", ..."
        raise ValueError(f"There is no class {label!r} to be the positive one. Choose among {listed}.")
    return labels.index(str(label))


def positive_class(task: Classes, label: object = None) -> int | None:
    """Return the index of the positive class: the one named, or else the rarer of two."""
    if label is not None:
        return class_index(task.classes, label)
    if task.outputs > 2:
        return None
    return 0 if task.first_is_rarer else 1


def _linear_baseline(estimator: Estimator, table: ReadTable, given: inputs.Labelled) -> tuple[Array, Array]:
    """Return the rows that the estimator's folds hold out, and a linear model's predictions for them."""
    fitted = estimator.fitted_
    task = fitted.ensemble.task
    data = given.without_weightless()
    if max(indices.max() for fold in fitted.folds for indices in fold) >= len(data.y):
        raise ValueError(_OTHER_ROWS)
    rows = Rows(data.X.values, task.targets(data.y), data.weights)
    rows = rows.without(np.isin(given.counted(), fitted.outlier_rows))
    # The groups and times are gone, but the rows that a fold holds out together stand for them.
    together = np.arange(len(rows.targets))
    for fold in fitted.folds:
        together[fold.held_out] = fold.held_out[0]
    rows = rows._replace(units=splits.units_of(together))
    trainer = Trainer(task, table.schema.columns, rows, list(fitted.folds), fitted.seed, WorkerPool(1))
    indices, firsts = np.unique(trainer.held_out_rows, return_index=True)
    predictions = baselines.linear(trainer)[firsts]
    if isinstance(task, Numbers):
        predictions = task.in_units(task.means(predictions))[:, 0]
    return given.counted()[indices], predictions


def outcomes_of(
    estimator: Estimator, table: ReadTable, y: Array, weights: ArrayLike | None = None
) -> Outcomes:
    """Collect the outcomes of an estimator that was just fitted on these rows, without its outliers."""
    given = inputs.labelled(estimator, table, y, weights)
    rows, linear = _linear_baseline(estimator, table, given)
    predictions = estimator.held_out_predictions_
    if not np.array_equal(rows, np.flatnonzero(~np.isnan(predictions.reshape(len(y), -1)[:, 0]))):
        raise ValueError(_OTHER_ROWS)
    is_inlier = ~np.isin(rows, estimator.fitted_.outlier_rows)
    rows = rows[is_inlier]
    linear = linear[is_inlier]
    kept = None if given.weights is None else given.weights[rows].astype(float)
    task = estimator.fitted_.ensemble.task
    if not isinstance(task, Numbers):
        return Outcomes(rows, task.targets(given.y[rows]), predictions[rows], linear, kept)
    power = task.variance_power if task.log_link else None
    return Outcomes(rows, y[rows].astype(float), predictions[rows], linear, kept, power)


def best_constant(outcomes: Outcomes, is_median: bool = False) -> Array:
    """Return the shares of the classes, or the mean or the median target, in the predictions' shape."""
    truth = outcomes.truth
    weights = outcomes.row_weights
    shape = outcomes.predictions.shape
    if len(shape) == 2:
        return np.broadcast_to(np.bincount(truth, weights, shape[1]) / weights.sum(), shape)
    if is_median:
        return np.full(shape, np.quantile(truth, 0.5, weights=weights, method="inverted_cdf"))
    return np.full(shape, np.sum(truth * (weights / weights.sum())))


def _compared(
    name: str, metric: Callable[[Array], float], outcomes: Outcomes, is_median: bool = False
) -> Score:
    """Apply a metric to the predictions of the model, of the best constant and of the linear model."""
    models = outcomes.predictions, best_constant(outcomes, is_median), outcomes.linear
    return Score(name, *(float(metric(predictions)) for predictions in models))


def _classification_scores(outcomes: Outcomes) -> Iterator[Score]:
    truth = outcomes.truth
    weights = outcomes.weights
    labels = np.arange(outcomes.predictions.shape[1])

    def accuracy(probabilities: Array) -> float:
        return float(metrics.accuracy_score(truth, probabilities.argmax(axis=1), sample_weight=weights))

    def auc(probabilities: Array) -> float:
        """Average over the classes that occur. scikit-learn's own average fails if a class has no row."""
        classes = [1] if len(labels) == 2 else np.unique(truth)  # Two classes have the same AUC.
        areas = [
            metrics.roc_auc_score(truth == k, probabilities[:, k], sample_weight=weights) for k in classes
        ]
        return float(np.mean(areas))

    def log_loss(probabilities: Array) -> float:
        # A weighted mean of probabilities can round to just above 1, which scikit-learn refuses.
        return float(metrics.log_loss(truth, probabilities.clip(max=1), labels=labels, sample_weight=weights))

    yield _compared("accuracy", accuracy, outcomes)
    if np.ptp(truth):
        yield _compared("AUC", auc, outcomes)
    yield _compared("log loss", log_loss, outcomes)


def _regression_scores(outcomes: Outcomes) -> Iterator[Score]:
    truth = outcomes.truth
    unit = float(np.abs(truth).max()) or 1.0  # In this unit, squares cannot overflow.

    def scaled(metric: Callable[..., float], scale: float) -> Callable[[Array], float]:
        return lambda predicted: (
            scale * metric(truth / unit, predicted / unit, sample_weight=outcomes.weights)
        )

    if np.ptp(truth):
        yield _compared("R²", scaled(metrics.r2_score, 1.0), outcomes)
    yield _compared(
        "mean absolute error", scaled(metrics.mean_absolute_error, unit), outcomes, is_median=True
    )
    yield _compared("RMSE", scaled(metrics.root_mean_squared_error, unit), outcomes)


def _pricing_scores(outcomes: Outcomes, power: float) -> Iterator[Score]:
    truth = outcomes.truth
    weights = outcomes.row_weights

    def deviance(predicted: Array) -> float:
        return float(np.average(pricing.deviances(truth, predicted, power), weights=weights))

    yield _compared("deviance", deviance, outcomes)
    if truth.any():
        for name, metric in (("Gini", pricing.gini), ("predicted over actual total", pricing.total_ratio)):
            yield _compared(name, functools.partial(metric, truth, weights=weights), outcomes)


def scores_of(outcomes: Outcomes) -> list[Score]:
    """Return the weighted scores. One that these targets leave undefined is left out, as AUC of one class."""
    if outcomes.predictions.ndim == 2:
        return list(_classification_scores(outcomes))
    if outcomes.power is None:
        return list(_regression_scores(outcomes))
    return list(_pricing_scores(outcomes, outcomes.power))


def lines(scores: Sequence[Score]) -> Iterator[str]:
    """Yield a sentence for each score."""
    for score in scores:
        line = f"Held-out {score.name}: {score.shown(score.own)}"
        line += f", against {score.shown(score.constant)} for a constant"
        if score.linear is not None:
            line += f" and {score.shown(score.linear)} for a linear model"
        yield f"{line}. The model is no better." if score.is_no_better else f"{line}."
