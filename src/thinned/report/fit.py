"""A fitted estimator as one HTML page: how good it is on held-out rows, and what it goes by."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thinned.estimators import DropoutClassifier, Estimator
from thinned.report import decisions, page
from thinned.report.choice import dropout_lines
from thinned.report.effects import Effect, effects_of
from thinned.report.leaks import leaks_in
from thinned.report.scores import Outcomes, Score, amount, outcomes_of, positive_class, scores_of
from thinned.tabular.schema import ReadTable
from thinned.tabular.training import notes_of

_MAX_IMPORTANCES = 15
_MAX_EFFECTS = 6
_MAX_NOTES = 500
_EXPLAINED_ROWS = 3000
_EXPLAINED_CELLS = 10_000_000


def _effects(
    estimator: Estimator, table: ReadTable, outcomes: Outcomes, columns: Sequence[int], output: int | None
) -> dict[str, list[Effect]]:
    predicted = outcomes.predictions.reshape(len(outcomes.rows), -1)
    outputs = predicted.shape[1]
    size = np.clip(_EXPLAINED_CELLS // (len(table.schema.columns) * outputs), 1, _EXPLAINED_ROWS)
    some = np.random.default_rng(0).permutation(len(predicted))[:size]
    values = table.values.take(outcomes.rows[some])
    contributions = estimator.explain(values, background=values).values.reshape(len(some), -1, outputs)
    truth = outcomes.truth[some, None]
    observed = truth == np.arange(outputs) if outputs > 1 else truth
    return {
        table.schema.names[k]: effects_of(
            table.schema.columns[k], k, values, contributions[:, k], predicted[some], observed, output
        )
        for k in columns
    }


def _decisions(outcomes: Outcomes, positive: int | None) -> dict[str, object]:
    predictions = outcomes.predictions
    truth = outcomes.truth
    if predictions.ndim == 1:
        return {
            "calibration": decisions.calibration(predictions, truth),
            "errors": decisions.errors(predictions, truth),
            "error_sizes": decisions.error_sizes(predictions, truth),
        }
    about = predictions.argmax(axis=1) if positive is None else positive
    probabilities = predictions[np.arange(len(truth)), about]
    return {
        "calibration": decisions.calibration(probabilities, truth == about),
        "thresholds": decisions.thresholds(probabilities, truth == about),
    }


def html(
    estimator: Estimator, table: ReadTable, outcomes: Outcomes, source: Mapping[str, Any] | None = None
) -> str:
    """`table` is that of training. `source` has what the command knows, such as its notes and scores."""
    source = source or {}
    classes = estimator.classes_ if isinstance(estimator, DropoutClassifier) else None
    positive = None if classes is None else positive_class(classes, source.get("positive"))
    importances = estimator.feature_importances_
    ranked = [k for k in np.argsort(-importances, kind="stable") if importances[k] > 0]
    shares = {table.schema.names[k]: importances[k] / importances.sum() for k in ranked[:_MAX_IMPORTANCES]}
    effects = _effects(estimator, table, outcomes, ranked[:_MAX_EFFECTS], 0 if classes is None else positive)
    notes = source.get("notes") or notes_of(table.schema, None)
    return page.render(
        "fit.html",
        {"amount": amount, "share": "{:.1%}".format},
        file=source.get("file"),
        target=source.get("target"),
        leaks=source.get("leaks", ()),
        outliers=source.get("outliers") or estimator.fitted_.outlier_rows,
        rows=table.values.rows,
        held_out=len(outcomes.rows),
        classes=None if classes is None else list(classes),
        positive=None if classes is None or positive is None else str(classes[positive]),
        scores=[Score(*score) for score in source.get("scores") or scores_of(outcomes)],
        dropout=dropout_lines(estimator.fitted_.tried),
        importances=shares,
        other_columns=len(table.schema.used) - len(shares),
        effects={name: rows for name, rows in effects.items() if rows},
        reach=max((abs(effect.contribution) for rows in effects.values() for effect in rows), default=0),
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

    The scores count each row once.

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
        The class that thresholds and effects are about. Of two classes, None means the second.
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
            "A report needs held-out predictions. Write it after a fit without X_val, and not from a file."
        )
    table = ReadTable(schema, schema.read(X, estimator.reading))
    rows = len(estimator.held_out_predictions_)
    if table.values.rows != rows or len(targets) != rows:
        raise ValueError(f"A report is made from the {rows:,} rows of fit. Give that X and that y.")
    outcomes = outcomes_of(estimator, table, targets, sample_weight)
    are_classes = isinstance(estimator, DropoutClassifier)
    leaks = leaks_in(table, targets, are_classes, None if groups is None else np.asarray(groups))
    source = {"target": getattr(y, "name", None), "leaks": leaks, "positive": positive}
    page.write(path, html(estimator, table, outcomes, source))
