"""Run `thinned fit`: train with a progress bar, and score the out-of-fold predictions."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thinned.cli.terminal import listed, progress
from thinned.estimators import Estimator, estimator_for
from thinned.estimators.fitting.workers import using_scheduler
from thinned.estimators.targets import Classes, classification
from thinned.model.display import can_draw
from thinned.report import scores
from thinned.report.leaks import leaks_in
from thinned.report.verdict import Verdict, verdict_of
from thinned.serialization import values
from thinned.tabular.training import Training, notes_of

_MAX_LEAKS = 5  # A warning names at most this many columns.
_MAX_OUTLIERS = 10


def _monotonic_cst(training: Training, positive: str | None) -> tuple[dict[str, int], str | None]:
    """Return the estimator's parameter, and the positive class, to which the options' directions refer."""
    constraints: dict[str, int] = training.source["constraints"]
    if training.task != "classification":
        return constraints, None
    task = classification(training.y, weights=training.weights)
    index = scores.positive_class(task, positive)
    if index == 0:  # An estimator's directions are those of the second class.
        constraints = {name: -sign for name, sign in constraints.items()}
    return constraints, None if index is None else str(task.classes[index])


def fitted(
    training: Training,
    seed: int,
    positive: str | None = None,
    outliers: str = "auto",
    scheduler: str | None = None,
    **settings: Any,
) -> tuple[Estimator, scores.Outcomes]:
    """Fit an estimator, and add its scores to `source_`. Settings that are None keep their defaults."""
    are_classes = training.task == "classification"
    if positive is not None and not are_classes:
        raise ValueError(
            "--positive names a class, and the target is a number. Leave it out, or give --task."
        )
    if positive is not None:
        scores.class_index(np.unique(training.y), positive)
    source = {**training.source, "notes": notes_of(training.table.schema, training.source)}
    values.check_storable(source)
    given = {name: value for name, value in settings.items() if value is not None}
    if not are_classes:
        given["outliers"] = outliers
    if source["constraints"]:
        given["monotonic_cst"], positive = _monotonic_cst(training, positive)
    estimator = estimator_for(training.task, random_state=seed, **given)
    table = training.table.used()  # `feature_names_in_` must list only the columns that prediction needs.
    has_bar = can_draw()
    with progress() as show:

        def tell(share: float) -> None:
            show("Training" if has_bar else f"Training: {int(share * 4) / 4:.0%}", share, 1)

        estimator.set_params(verbose=tell)
        with using_scheduler(scheduler):
            estimator.fit(
                table,
                training.y,
                sample_weight=training.weights,
                groups=training.groups,
                times=training.times,
            )
        estimator.set_params(verbose=None)
        show("Comparing with a linear model", 1, 1)
        outcomes = scores.outcomes_of(estimator, table, training.y, training.weights)
        leaks = leaks_in(table, training.y, are_classes, training.groups)
    found = scores.scores_of(outcomes)
    verdict = verdict_of(estimator.fitted_.ensemble.task, table.values, outcomes, found, training.groups)
    estimator.source_ = {
        **source,
        "scores": [list(score) for score in found],
        "verdict": list(verdict),
        "leaks": leaks,
        "positive": positive,
    }
    if left_out := estimator.fitted_.outlier_rows:
        estimator.source_["outliers"] = training.row_numbers[left_out].tolist()
    return estimator, outcomes


def positive_lines(estimator: Estimator, named: str | None) -> Iterator[str]:
    """Say which of two classes is the positive one, unless the user has named it."""
    task = estimator.fitted_.ensemble.task
    if named is None and isinstance(task, Classes) and (index := scores.positive_class(task)) is not None:
        yield f"The positive class is {str(task.classes[index])!r}. --positive chooses another."


def score_lines(source: Mapping[str, Any]) -> Iterator[str]:
    """Yield the scores, and any reason to doubt them."""
    yield from scores.lines([scores.Score(*score) for score in source.get("scores", ())])
    if verdict := source.get("verdict"):
        yield Verdict(*verdict).sentence
    for name, sign in source.get("constraints", {}).items():
        subject = "prediction" if source["positive"] is None else f"probability of {source['positive']!r}"
        yield f"As {name!r} rises, the {subject} never {'falls' if sign > 0 else 'rises'}."
    if outliers := source.get("outliers"):
        yield (
            f"Outliers, left out of training and of the scores: row {listed(outliers, _MAX_OUTLIERS)}. "
            "If their targets are real, pass --outliers keep."
        )
    if leaks := source.get("leaks"):
        names = listed(list(map(repr, leaks)), _MAX_LEAKS)
        yield (
            f"Warning: {names} {'each predict' if leaks[1:] else 'alone predicts'} the target "
            "almost perfectly, which is usually a leak. "
            "If a column is not known at the time of prediction, --drop it."
        )
