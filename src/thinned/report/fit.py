"""Write a fitted estimator's out-of-fold scores, importances and effects as one HTML page."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from thinned.estimators import DropoutClassifier, Estimator
from thinned.estimators.targets import Classes, Numbers
from thinned.report import decisions, page
from thinned.report.choice import dropout_lines
from thinned.report.effects import effects_of
from thinned.report.leaks import leaks_in
from thinned.report.scores import Outcomes, Score, amount, outcomes_of, positive_class, scores_of
from thinned.report.verdict import Verdict, verdict_of
from thinned.tabular.schema import ReadTable
from thinned.tabular.training import notes_of

_MAX_IMPORTANCES = 15
_MAX_EFFECTS = 6
_MAX_NOTES = 500
_STANDARD_ERRORS = 2  # An importance is shown with so many on each side.


class Importance(NamedTuple):
    column: int
    name: str
    value: float
    margin: float

    @property
    def may_be_chance(self) -> bool:
        return self.value <= self.margin


def _importances(estimator: Estimator, table: ReadTable) -> list[Importance]:
    """List the columns that the model reads, from the most important down."""
    values = estimator.feature_importances_
    margins = _STANDARD_ERRORS * estimator.feature_importances_std_
    found = [Importance(k, table.schema.names[k], values[k], margins[k]) for k in table.schema.used]
    return sorted(found, key=lambda importance: -importance.value)


def _constraints(estimator: Estimator, table: ReadTable, positive: int | None) -> dict[str, int]:
    """Return each constrained column's direction, for the number or for the positive class."""
    directions = estimator.fitted_.ensemble.fold_ensembles[0].recipe.directions
    sign = -1 if positive == 0 else 1  # `monotonic_cst` is about the second class.
    return {table.schema.names[column]: sign * direction for column, direction in directions}


def _decimals(values: Sequence[float], digits: int) -> int:
    """Return the decimal places that give the largest of the values so many digits."""
    largest = max(map(abs, values), default=0) or 1
    return max(0, digits - 1 - math.floor(math.log10(largest)))


def _percent(share: float) -> str:
    """Format a share with enough digits for a rare class."""
    return f"{share:.2%}" if 0 < share < 0.01 else f"{share:.1%}"


def _decisions(outcomes: Outcomes, positive: int | None) -> dict[str, object]:
    predictions = outcomes.predictions
    truth = outcomes.truth
    weights = outcomes.row_weights
    if predictions.ndim == 2:
        about = predictions.argmax(axis=1) if positive is None else positive
        probabilities = predictions[np.arange(len(truth)), about]
        return {
            "calibration": decisions.calibration(probabilities, truth == about, weights),
            "thresholds": decisions.thresholds(probabilities, truth == about, weights),
        }
    calibration = decisions.calibration(predictions, truth, weights)
    if outcomes.power is not None and truth.any():
        # A single claim is mostly chance, so its error says nothing about a tariff.
        return {
            "calibration": calibration,
            "lorenz": decisions.lorenz(predictions, outcomes.linear, truth, weights),
        }
    return {
        "calibration": calibration,
        "errors": decisions.errors(predictions, truth),
        "error_sizes": decisions.error_sizes(predictions, truth, weights),
    }


def html(estimator: Estimator, table: ReadTable, outcomes: Outcomes, source: Mapping[str, Any]) -> str:
    """Render the report for the training `table`. `source` has the scores, the verdict and the notes."""
    task = estimator.fitted_.ensemble.task
    classes = list(task.classes) if isinstance(task, Classes) else None
    positive = positive_class(task, source.get("positive")) if isinstance(task, Classes) else None
    importances = _importances(estimator, table)[:_MAX_IMPORTANCES]
    top = [importance for importance in importances[:_MAX_EFFECTS] if importance.value > 0]
    output = 0 if classes is None else positive
    effects = effects_of(estimator, table, outcomes, [importance.column for importance in top], output)
    contributions = [effect.contribution for rows in effects.values() for effect in rows]
    upper_ends = [importance.value + importance.margin for importance in importances]
    notes = source.get("notes") or notes_of(table.schema, None)
    return page.render(
        "fit.html",
        {"amount": amount, "share": _percent, "fixed": "{:z,.{}f}".format, "signed": "{:+z,.{}f}".format},
        file=source.get("file"),
        target=source.get("target"),
        leaks=source.get("leaks", ()),
        outliers=source.get("outliers") or estimator.fitted_.outlier_rows,
        rows=table.values.rows,
        held_out=len(outcomes.rows),
        is_weighted=outcomes.weights is not None,
        weight=source.get("weight"),
        loss=task.loss_name if isinstance(task, Numbers) else "log_loss",
        classes=classes,
        positive=None if classes is None or positive is None else str(classes[positive]),
        positive_share=None
        if positive is None
        else np.average(outcomes.truth == positive, weights=outcomes.weights),
        scores=[Score(*score) for score in source["scores"]],
        verdict=Verdict(*source["verdict"]),
        constraints=_constraints(estimator, table, positive),
        dropout=dropout_lines(estimator.fitted_.tried),
        importances=importances,
        importance_reach=max([0, *upper_ends]) or 1,
        importance_decimals=_decimals(upper_ends, 3),
        other_columns=len(table.schema.used) - len(importances),
        effects=[
            (importance, effects[importance.column]) for importance in top if effects[importance.column]
        ],
        reach=max(map(abs, contributions), default=0) or 1,
        effect_decimals=_decimals(contributions, 3),
        notes=notes[:_MAX_NOTES],
        other_notes=len(notes[_MAX_NOTES:]),
        **_decisions(outcomes, positive),
    )


def write_fit(
    estimator: Estimator,
    X: Any,
    y: ArrayLike,
    path: str | os.PathLike[str],
    *,
    positive: object = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> None:
    """Write the page of `thinned fit --report` for an estimator that was just fitted.

    Its scores, baselines and tables are weighted by `sample_weight`.

    Parameters
    ----------
    estimator : DropoutClassifier or DropoutRegressor
        The fitted estimator.
    X : {array-like, dataframe} of shape (n_samples, n_features)
        The samples that `fit` got.
    y : array-like of shape (n_samples,)
        The targets that `fit` got.
    path : str or path-like
        The HTML file to write.
    positive : object, default=None
        The class that thresholds and effects are about. Of two classes, None means the rarer.
    sample_weight : array-like of shape (n_samples,), default=None
        The sample weights that `fit` got.
    groups : array-like of shape (n_samples,), default=None
        The groups that `fit` got.
    times : array-like of shape (n_samples,), default=None
        The times that `fit` got.

    Raises
    ------
    ValueError
        X is a sparse matrix, there are several targets, or the estimator has no out-of-fold predictions.
    """
    targets = np.asarray(y)
    schema = estimator.schema_
    if schema is None or targets.ndim != 1:
        raise ValueError("A report needs a frame or a dense array, and one target for each row, as a flat y.")
    predictions = getattr(estimator, "held_out_predictions_", np.nan)
    if np.isnan(predictions).all():
        raise ValueError(
            "A report needs out-of-fold predictions. Write it after a fit without X_val, not from a file."
        )
    table = ReadTable(schema, schema.read(X, estimator.reading))
    rows = len(estimator.held_out_predictions_)
    if table.values.rows != rows or len(targets) != rows:
        raise ValueError(f"A report is made from the {rows:,} rows of fit. Pass the same X and y.")
    outcomes = outcomes_of(estimator, table, targets, sample_weight)
    are_classes = isinstance(estimator, DropoutClassifier)
    units = None if groups is None else np.asarray(groups)
    scores = scores_of(outcomes)
    source = {
        "target": getattr(y, "name", None),
        "weight": getattr(sample_weight, "name", None),
        "leaks": leaks_in(table, targets, are_classes, units),
        "positive": positive,
        "scores": scores,
        "verdict": verdict_of(estimator.fitted_.ensemble.task, table.values, outcomes, scores, units),
    }
    page.write(path, html(estimator, table, outcomes, source))
