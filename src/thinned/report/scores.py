"""Figures that people know, from held-out rows, beside those of a constant and of a linear model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from thinned.estimators import DropoutClassifier, Estimator, inputs
from thinned.estimators.fitting.trainer import Rows, Trainer
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.inspection import baselines
from thinned.estimators.targets import Numbers
from thinned.kernels.matrix import Array
from thinned.tabular.schema import ReadTable

_OTHER_ROWS = "The fit held out other rows. Give the sample_weight that it was given."


class Outcomes(NamedTuple):
    """What became of the training rows that were held out."""

    rows: Array  # their places
    truth: Array  # numbers, or places among the classes
    predictions: Array  # (rows,) numbers, or (rows, classes) probabilities
    linear: Array  # a linear model's, likewise


class Score(NamedTuple):
    name: str
    own: float
    constant: float  # of the best constant for these very rows
    linear: float | None = None  # a file of format 1 has none

    def shown(self, value: float) -> str:
        if self.name == "accuracy":
            return f"{value:.1%}"
        return f"{value:z.3f}" if self.name in ("AUC", "R²") and value > -10 else amount(value)

    @property
    def is_no_better(self) -> bool:
        """Than the constant, by the measure that training aims at."""
        return self.name in ("log loss", "RMSE") and self.own >= self.constant


def amount(value: float) -> str:
    """To three digits, or with all those before the point."""
    return f"{value:,.0f}" if 999 < abs(value) < 1e15 else f"{value:z.3g}"


def positive_class(classes: Array, label: object = None) -> int | None:
    """The place of the class that is looked for: the one named, or else the second of two."""
    labels = [str(each) for each in classes]
    if label is None:
        return 1 if len(labels) == 2 else None
    if str(label) not in labels:
        listed = ", ".join(map(repr, labels[:10])) + ", ..." * (len(labels) > 10)
        raise ValueError(f"There is no class {label!r} to be the positive one. Choose among {listed}.")
    return labels.index(str(label))


def _linear(
    estimator: Estimator, table: ReadTable, y: Array, weights: ArrayLike | None
) -> tuple[Array, Array]:
    """The rows that the estimator's folds hold out, and a linear model's predictions for them."""
    fitted = estimator.fitted_
    task = fitted.ensemble.task
    given = inputs.labelled(estimator, table, y, weights)
    data = given.without_weightless()
    if max(indices.max() for fold in fitted.folds for indices in fold) >= len(data.y):
        raise ValueError(_OTHER_ROWS)
    rows = Rows(data.X.values, task.targets(data.y), data.weights)
    rows = rows.without(np.isin(given.counted(), fitted.outlier_rows))
    trainer = Trainer(task, table.schema.columns, rows, list(fitted.folds), fitted.seed, WorkerPool(1))
    places, firsts = np.unique(trainer.held_out_rows, return_index=True)
    predictions = baselines.linear(trainer)[firsts]
    if isinstance(task, Numbers):
        predictions = task.in_units(task.means(predictions))[:, 0]
    return given.counted()[places], predictions


def outcomes_of(
    estimator: Estimator, table: ReadTable, y: Array, weights: ArrayLike | None = None
) -> Outcomes:
    """For an estimator that was just fitted with these arguments. Its outliers are not scored."""
    rows, linear = _linear(estimator, table, y, weights)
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


def _auc(probabilities: Array, truth: Array) -> float:
    """The mean over the classes, each against the rest, by Mann and Whitney's sum of ranks."""
    areas = []
    for k in np.unique(truth):
        ranks = stats.rankdata(probabilities[:, k])[truth == k]
        areas.append((ranks.mean() - (len(ranks) + 1) / 2) / (len(truth) - len(ranks)))
    return float(np.mean(areas))


def _class_scores(truth: Array, own: Array, linear: Array) -> list[Score]:
    shares = np.broadcast_to(np.bincount(truth, minlength=own.shape[1]) / len(truth), own.shape)
    measures: dict[str, Callable[[Array], float]] = {
        "accuracy": lambda probabilities: np.mean(probabilities.argmax(axis=1) == truth),
        "AUC": lambda probabilities: _auc(probabilities, truth),
        "log loss": lambda probabilities: (
            -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-15)).mean()
        ),
    }
    if not np.ptp(truth):
        del measures["AUC"]
    return [Score(name, *(float(of(p)) for p in (own, shares, linear))) for name, of in measures.items()]


def _amount_scores(truth: Array, own: Array, linear: Array) -> list[Score]:
    unit = float(np.abs(truth).max()) or 1.0  # in that unit, squares cannot overflow
    truth = truth / unit
    sizes = [np.abs(p - truth).mean() for p in (own / unit, np.median(truth), linear / unit)]
    squares = [np.mean((p - truth) ** 2) for p in (own / unit, truth.mean(), linear / unit)]
    scores = [
        Score("mean absolute error", *(float(size) * unit for size in sizes)),
        Score("RMSE", *(float(np.sqrt(square)) * unit for square in squares)),
    ]
    if np.ptp(truth):
        scores.insert(0, Score("R²", *(float(1 - square / squares[1]) for square in squares)))
    return scores


def scores_of(outcomes: Outcomes) -> list[Score]:
    """AUC and R² are left out if the held-out rows all have one target."""
    scores = _class_scores if outcomes.predictions.ndim == 2 else _amount_scores
    return scores(outcomes.truth, outcomes.predictions, outcomes.linear)


def lines(scores: Sequence[Score]) -> Iterator[str]:
    """A sentence for each."""
    for score in scores:
        line = f"Held-out {score.name}: {score.shown(score.own)}"
        line += f", against {score.shown(score.constant)} for a constant"
        if score.linear is not None:
            line += f" and {score.shown(score.linear)} for a linear model"
        yield line + "." + " The model is no better." * score.is_no_better
