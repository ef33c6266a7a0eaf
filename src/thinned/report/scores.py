"""The usual metrics of the out-of-fold predictions, beside those of a constant and of a linear model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from sklearn import metrics

from thinned.estimators import DropoutClassifier, Estimator, inputs
from thinned.estimators.fitting import splits
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.inspection import baselines
from thinned.estimators.targets import Numbers
from thinned.kernels.matrix import Array
from thinned.tabular.schema import ReadTable

_OTHER_ROWS = "The fit held out other rows. Give the sample_weight that it was given."


class Outcomes(NamedTuple):
    """What became of the training rows that were held out."""

    rows: Array  # These are indices into the table.
    truth: Array  # (rows,) numbers, or indices of classes
    predictions: Array  # (rows,) numbers, or (rows, classes) probabilities
    linear: Array  # A linear model's predictions have the same shape.


class Score(NamedTuple):
    name: str
    own: float
    constant: float  # The best constant for these very rows scores this.
    linear: float | None = None  # An older file may have none.

    def shown(self, value: float) -> str:
        if self.name == "accuracy":
            return f"{value:.1%}"
        return f"{value:z.3f}" if self.name in ("AUC", "R²") and value > -10 else amount(value)

    @property
    def is_no_better(self) -> bool:
        """Whether the constant does as well, by the metric that training aims at."""
        return self.name in ("log loss", "RMSE") and self.own >= self.constant


def amount(value: float) -> str:
    """Format a number to three digits, or with all those before the point."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e15 else f"{value:z.3g}"


def positive_class(classes: Array, label: object = None) -> int | None:
    """Return the index of the positive class: the one named, or else the second of two."""
    labels = [str(each) for each in classes]
    if label is None:
        return 1 if len(labels) == 2 else None
    if str(label) not in labels:
        listed = ", ".join(map(repr, labels[:10]))
        if len(labels) > 10:
            listed += ", ..."
        raise ValueError(f"There is no class {label!r} to be the positive one. Choose among {listed}.")
    return labels.index(str(label))


def _linear_baseline(
    estimator: Estimator, table: ReadTable, y: Array, weights: ArrayLike | None
) -> tuple[Array, Array]:
    """Return the rows that the estimator's folds hold out, and a linear model's predictions for them."""
    fitted = estimator.fitted_
    task = fitted.ensemble.task
    given = inputs.labelled(estimator, table, y, weights)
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
    rows, linear = _linear_baseline(estimator, table, y, weights)
    predictions = estimator.held_out_predictions_
    if not np.array_equal(rows, np.flatnonzero(~np.isnan(predictions.reshape(len(y), -1)[:, 0]))):
        raise ValueError(_OTHER_ROWS)
    is_inlier = ~np.isin(rows, estimator.fitted_.outlier_rows)
    rows = rows[is_inlier]
    linear = linear[is_inlier]
    is_classifier = isinstance(estimator, DropoutClassifier)
    truth = (
        estimator.fitted_.classes.targets(inputs.plain(y[rows])) if is_classifier else y[rows].astype(float)
    )
    return Outcomes(rows, truth, predictions[rows], linear)


def _one_vs_rest_auc(truth: Array, probabilities: Array) -> float:
    """Average over the classes that occur. scikit-learn's own average fails if a class has no row."""
    classes = [1] if probabilities.shape[1] == 2 else np.unique(truth)  # Two classes have the same AUC.
    return float(np.mean([metrics.roc_auc_score(truth == k, probabilities[:, k]) for k in classes]))


def _classification_scores(truth: Array, own: Array, linear: Array) -> list[Score]:
    labels = np.arange(own.shape[1])
    priors = np.broadcast_to(np.bincount(truth, minlength=len(labels)) / len(truth), own.shape)
    # A weighted mean of probabilities can round to just above 1, which `log_loss` refuses.
    models = own.clip(max=1), priors, linear
    scores = [Score("accuracy", *(float(metrics.accuracy_score(truth, p.argmax(axis=1))) for p in models))]
    if np.ptp(truth):
        scores.append(Score("AUC", _one_vs_rest_auc(truth, models[0]), 0.5, _one_vs_rest_auc(truth, linear)))
    scores.append(Score("log loss", *(float(metrics.log_loss(truth, p, labels=labels)) for p in models)))
    return scores


def _regression_scores(truth: Array, own: Array, linear: Array) -> list[Score]:
    unit = float(np.abs(truth).max()) or 1.0  # In this unit, squares cannot overflow.
    truth = truth / unit

    def compare(metric: Callable[[Array, Array], float], constant: float, scale: float) -> list[float]:
        models = own / unit, np.full_like(truth, constant), linear / unit
        return [float(metric(truth, predictions)) * scale for predictions in models]

    scores = [
        Score("mean absolute error", *compare(metrics.mean_absolute_error, float(np.median(truth)), unit)),
        Score("RMSE", *compare(metrics.root_mean_squared_error, truth.mean(), unit)),
    ]
    if np.ptp(truth):
        scores.insert(0, Score("R²", *compare(metrics.r2_score, truth.mean(), 1.0)))
    return scores


def scores_of(outcomes: Outcomes) -> list[Score]:
    """AUC and R² are left out if the held-out rows all have one target."""
    scores = _classification_scores if outcomes.predictions.ndim == 2 else _regression_scores
    return scores(outcomes.truth, outcomes.predictions, outcomes.linear)


def lines(scores: Sequence[Score]) -> Iterator[str]:
    """Yield a sentence for each score."""
    for score in scores:
        line = f"Held-out {score.name}: {score.shown(score.own)}"
        line += f", against {score.shown(score.constant)} for a constant"
        if score.linear is not None:
            line += f" and {score.shown(score.linear)} for a linear model"
        yield f"{line}. The model is no better." if score.is_no_better else f"{line}."
