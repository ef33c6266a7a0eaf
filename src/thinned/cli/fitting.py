"""The work of `thinned fit`: training with progress, and a score from rows that were held out."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thinned.cli.terminal import progress
from thinned.estimators import Estimator, estimator_for, values
from thinned.tabular.training import Training, notes_of
from thinned.tabular.values import Array

Score = list[str | float]  # a measure's name, its value, and its value for the best constant


def _class_scores(chances: Array, truth: Array) -> list[Score]:
    true = chances[np.arange(len(truth)), truth].clip(1e-15)
    shares = np.bincount(truth) / len(truth)
    return [
        ["accuracy", float(np.mean(chances.argmax(axis=1) == truth)), float(shares.max())],
        ["log loss", float(-np.log(true).mean()), float(-np.log(shares[truth]).mean())],
    ]


def _amount_scores(predictions: Array, truth: Array) -> list[Score]:
    unit = np.abs(truth).max() or 1.0  # in that unit, squares cannot overflow
    truth = truth / unit
    errors = predictions / unit - truth
    spread = np.abs(truth - np.median(truth)).mean()
    return [
        ["RMSE", float(np.sqrt(np.mean(errors**2)) * unit), float(truth.std() * unit)],
        ["mean absolute error", float(np.abs(errors).mean() * unit), float(spread * unit)],
    ]


def _scores(estimator: Estimator, training: Training) -> list[Score]:
    predictions = estimator.held_out_predictions_
    is_held_out = ~np.isnan(predictions.reshape(len(predictions), -1)[:, 0])  # early rows in time are not
    y = training.y[is_held_out]
    if training.task == "classification":
        return _class_scores(predictions[is_held_out], np.searchsorted(estimator.classes_, y))
    return _amount_scores(predictions[is_held_out], y)


def fitted(training: Training, seed: int, **settings: Any) -> Estimator:
    """An estimator whose `source_` also has its scores. Settings that are None keep their defaults."""
    source = {**training.source, "notes": notes_of(training.table.schema, training.source)}
    values.check_storable(source)
    given = {name: value for name, value in settings.items() if value is not None}
    estimator = estimator_for(training.task, random_state=seed, **given)
    with progress() as show:
        estimator.set_params(verbose=lambda share: show(f"Training: {int(share * 4) / 4:.0%}", share, 1))
        # Only the columns in use, since `feature_names_in_` says what a later table must have.
        estimator.fit(training.table.used(), training.y, groups=training.groups, times=training.times)
    estimator.set_params(verbose=False)
    estimator.source_ = {**source, "scores": _scores(estimator, training)}
    return estimator


def score_lines(source: Mapping[str, Any]) -> Iterator[str]:
    for name, *scores in source.get("scores", ()):
        own, constant = (
            f"{v:.1%}" if name == "accuracy" else f"{v:,.0f}" if 1e3 < v < 1e15 else f"{v:.3g}"
            for v in scores
        )
        verdict = (
            " The model is no better." if name in ("log loss", "RMSE") and scores[0] >= scores[1] else ""
        )
        yield f"Held-out {name}: {own}, against {constant} for a constant.{verdict}"
