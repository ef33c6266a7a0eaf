"""What a worker does: train on the rows that a fold sees, and measure the result."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thinned.estimators import estimator_for
from thinned.estimators.base import seed_of
from thinned.estimators.ensemble import Ensemble, FoldEnsemble
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting import pipeline, presets
from thinned.estimators.fitting.features import FeatureStore
from thinned.estimators.fitting.plan import FitPlan, Refit
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.splitting import Scheme
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.workers import WorkerPool, using_threads
from thinned.estimators.inspection import baselines
from thinned.estimators.targets import Labels, Numbers
from thinned.kernels.matrix import Array
from thinned.studies import measures
from thinned.studies.measures import Curves
from thinned.studies.space import Settings
from thinned.studies.splits import Seen, Split
from thinned.studies.units import Layer, layers_of
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import Encoder, SparseEncoder

_PORTRAYED_ROWS = 1000


class Encoded(NamedTuple):
    """Every trial gives a shape, and so has the same recipe and encoding, which can cost more than it."""

    seen: Seen
    recipe: Recipe
    encoder: Encoder | SparseEncoder
    features: FeatureStore


@dataclass(kw_only=True)
class _EncodedTrainer(Trainer):
    ready: Encoded

    def encoder(self, recipe: Recipe) -> Encoder | SparseEncoder:
        return self.ready.encoder

    @functools.cached_property
    def features(self) -> FeatureStore:
        return self.ready.features


class Trial(NamedTuple):
    """The estimator of those settings, with `seed` as its `random_state`."""

    task: str
    settings: Settings
    seed: int

    def untrained(self, ready: Encoded, folds: list[Fold]) -> tuple[Trainer, FoldEnsemble]:
        """Return an untrained fold ensemble, with a network for each of those folds."""
        recipe = ready.recipe.under(estimator_for(self.task, **self.settings).get_params())
        seen = ready.seen
        trainer = _EncodedTrainer(
            seen.task, _columns(seen), seen.rows, folds, seed_of(self.seed), WorkerPool(1), ready=ready
        )
        return trainer, trainer.new_fold_ensemble(recipe, 0)


class Validated(NamedTuple):
    loss: float
    best_epoch: int  # It counts from 1.


class Portrait(NamedTuple):
    curves: Curves  # the mean of the networks
    bands: tuple[Curves, Curves]  # their lowest and highest
    layers: list[Layer]  # of the first network


class Tested(NamedTuple):
    row_losses: Array
    confidence: tuple[Array, Array]  # probabilities that it gave, and whether each came true
    portrait: Portrait | None


def _columns(seen: Seen) -> list[ColumnSpec] | None:
    return list(seen.schema.columns) if seen.schema else None


def encoded(seen: Seen) -> Encoded:
    with using_threads(1):
        trainer = Trainer(seen.task, _columns(seen), seen.rows, seen.folds, 0, WorkerPool(1))
        recipe = presets.lone_recipe(trainer.columns or (), seen.task)
        encoder = trainer.encoder(recipe)
        return Encoded(seen, recipe, encoder, trainer.features)


def baseline_losses(split: Split) -> tuple[Array, Array]:
    """Return the losses of a constant and of a linear model on each test row."""
    seen, test, _ = split
    known = len(seen.rows.targets)
    rows = seen.rows.followed_by(test)
    fold = Fold(np.arange(known), np.arange(known, len(rows.targets)))
    trainer = Trainer(seen.task, _columns(seen), rows, [fold], 0, WorkerPool(1), known=slice(known))
    with using_threads(1):
        constant = baselines.constant(trainer)
        linear = baselines.linear(trainer)
    return seen.task.row_losses(constant, test.targets), seen.task.row_losses(linear, test.targets)


def _single(trial: Trial, ready: Encoded) -> FoldEnsemble:
    """One network stands for the ensemble. Under time order, the last fold's has the most rows."""
    trainer, fold_ensemble = trial.untrained(ready, ready.seen.folds[-1:])
    trainer.trials([fold_ensemble])
    return fold_ensemble


def _around(seen: Seen, fold_ensembles: list[FoldEnsemble], seed: int) -> Fitted:
    return Fitted(seen.schema, seen.rows.values.numbers.shape[1], Ensemble(seen.task, fold_ensembles), seed)


def _row_losses(fitted: Fitted, test: Rows) -> Array:
    task = fitted.ensemble.task
    if isinstance(task, Numbers):  # as `predict` gives them, which may hold them at 0
        predictions = task.standardised(fitted.in_blocks(fitted.means, test.values))
    else:
        predictions = fitted.in_blocks(fitted.ensemble.predict, test.values)
    return task.row_losses(predictions, test.targets).astype(float)


def validate(trial: Trial, ready: Encoded) -> Validated:
    """Train and score a trial for the search. It is never given the test rows."""
    with using_threads(1):
        fold_ensemble = _single(trial, ready)
    curve = fold_ensemble.members[0].validation_loss_curve
    return Validated(fold_ensemble.out_of_fold_loss, int(np.argmin(curve)) + 1)


def single_losses(trial: Trial, ready: Encoded, test: Rows) -> Array:
    """Return one network's loss on each test row."""
    with using_threads(1):
        return _row_losses(_around(ready.seen, [_single(trial, ready)], trial.seed), test)


def examine(trial: Trial, ready: Encoded, test: Rows, portray: bool) -> Tested:
    """Fit a fold's winner as the estimator would, with all of its networks, and show it the test rows."""
    seen = ready.seen
    with using_threads(1):
        trainer, fold_ensemble = trial.untrained(ready, seen.folds)
        trainer.evaluates_training_rows = portray
        plan = FitPlan(
            start=_around(seen, [], trainer.seed),
            trainer=trainer,
            scheme=Scheme.TIME_ORDER if seen.in_time_order else Scheme.CROSS_VALIDATION,
            refit=Refit.NEW_NETWORKS if seen.in_time_order else Refit.NONE,
            fold_ensembles=[fold_ensemble],
        )
        fitted = pipeline.run(plan)
        undropped = [trainer.results[member.model].training_losses for member in fold_ensemble.members]
        portrait = None
        if portray:
            first = seen.folds[0]
            rows = first.train[:: len(first.train) // _PORTRAYED_ROWS + 1]
            portrait = _portrait(fold_ensemble, undropped, ready.features.matrix(ready.encoder, first, rows))
        return Tested(_row_losses(fitted, test), _confidence(fitted, seen, test), portrait)


def _portrait(fold_ensemble: FoldEnsemble, undropped: list[list[float]], features: Any) -> Portrait:
    """A network that has stopped stays at its last value."""
    each = [
        Curves(member.loss_curve, curve, member.validation_loss_curve)
        for member, curve in zip(fold_ensemble.members, undropped, strict=True)
    ]
    epochs = max(map(len, undropped))
    # (networks, curves, epochs)
    padded = np.array([[np.pad(curve, (0, epochs - len(curve)), "edge") for curve in own] for own in each])
    bands = Curves(*padded.min(axis=0).tolist()), Curves(*padded.max(axis=0).tolist())
    return Portrait(
        Curves(*padded.mean(axis=0).tolist()), bands, layers_of(fold_ensemble.members[0].model, features)
    )


def _confidence(fitted: Fitted, seen: Seen, test: Rows) -> tuple[Array, Array]:
    task = fitted.ensemble.task
    values, targets, *_ = test
    if not isinstance(task, Numbers):
        probabilities = fitted.in_blocks(fitted.ensemble.predict, values)
        return measures.confidence(probabilities, targets, isinstance(task, Labels))
    # Calibration on n rows supports no coverage above n / (n + 1).
    rows = sum(len(fold.held_out) for fold in seen.folds)
    coverages = measures.COVERAGES[rows / (rows + 1) >= measures.COVERAGES]
    levels = np.append(1 - coverages, 1 + coverages) / 2
    ends = fitted.in_blocks(lambda block: fitted.quantiles(levels.tolist(), block), values)
    lower, upper = np.split(task.standardised(np.moveaxis(ends, -1, 0)), 2)
    return np.repeat(coverages, targets.size), ((lower <= targets) & (targets <= upper)).ravel()
