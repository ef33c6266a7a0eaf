"""The training of one network, which is the only task of the worker pool."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thinned import prng
from thinned.estimators.ensemble import Ensemble, FoldEnsemble, Member
from thinned.estimators.fitting import column_decay, error_sizes, monotonic, stopping
from thinned.estimators.fitting.features import FeatureStore
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.targets import Numbers, Task
from thinned.kernels.matrix import Array
from thinned.model import Callback, DivergenceError, Model
from thinned.settings import number
from thinned.tabular.encoding import Encoder, SparseEncoder

Scorer = Callable[[Ensemble, Array], float]  # of an ensemble on some of the rows; higher is better


class TrainingData(NamedTuple):
    """What all the tasks of a fit read."""

    features: FeatureStore
    scorer: Scorer | None


@dataclass(frozen=True)
class Job:
    """The inputs of one network's training. The member brings its first weights and its seeded generator."""

    task: Task
    recipe: Recipe
    encoder: Encoder | SparseEncoder
    member: Member
    fold: Fold  # The rows that it holds out, if there are any, stop the training.
    epochs: int | None = None  # None leaves the number to the recipe.
    decaying: bool = True  # False keeps the learning rate constant.
    evaluates_training_rows: bool = False
    keeps_error_sizes: bool = False  # True holds a regressor's sizes of errors where they are.
    reopened: Sequence[int] = ()  # These columns train, even where feature selection left them out.


class Trained(NamedTuple):
    """The result of a `Job`."""

    member: Member
    predictions: Array  # They are out-of-fold, for the rows that the fold holds out.
    training_losses: list[float]  # They are those of each epoch with dropout off, if the job asked for them.


def _monitor(
    data: TrainingData,
    job: Job,
    cross_fitted: stopping.CrossFittedStopping | None,
    training_losses: list[float],
) -> Callable[[Model], float]:
    """Return the function that early stopping monitors. It also records the member's curves."""
    member = job.member
    evaluate: Callable[[], float]
    if cross_fitted:
        evaluate = cross_fitted.evaluate
    else:
        evaluate = member.model.evaluator(*data.features.part(job.encoder, job.fold, job.fold.held_out))
    # A scorer encodes the held-out rows itself, so its target statistics must be those of the training rows.
    encoder = data.features.cross_fitter.after(job.encoder, job.fold.train) if data.scorer else job.encoder
    alone = Ensemble(job.task, [FoldEnsemble(job.recipe, encoder, [member])])

    def monitor(model: Model) -> float:
        loss = evaluate()
        member.validation_loss_curve.append(loss)
        score = data.scorer(alone, job.fold.held_out) if data.scorer else -loss
        member.scores.append(score)
        if job.evaluates_training_rows:
            features, targets, _ = data.features.part(job.encoder, job.fold, job.fold.train)
            training_losses.append(model.evaluate(features, targets))
        return -score

    return monitor


def _open_inputs(job: Job) -> Array | None:
    """Whether feature selection lets each input train. The others stay 0, and so do their weights."""
    if not job.recipe.selects_features:
        return None
    sources = job.encoder.sources
    kept = sources[job.member.first_weights.any(axis=0)]
    return np.isin(sources, [*kept, *job.reopened])


def train_member(data: TrainingData, job: Job, watch: Callback) -> Trained:
    """Train one network. The job's member is used up: it changes on a thread, but not in a process."""
    recipe = job.recipe
    member = job.member
    features, targets, weights = data.features.part(job.encoder, job.fold, job.fold.train, _open_inputs(job))
    epochs = job.epochs or recipe.epochs_for(len(targets))
    loss = job.task.loss()
    if job.keeps_error_sizes and isinstance(job.task, Numbers):
        loss = error_sizes.KeepErrorSizes(job.task)
        targets = error_sizes.with_own_sizes(job.task, member.model, features, targets)
    recipe.compile(member.model, loss, len(targets), epochs, job.decaying)
    assert member.model.optimizer
    constrained = monotonic.signs_of(member.model, recipe, job.encoder, job.task)
    for layer, signs in constrained:
        member.model.optimizer.keep_signs(layer.weight, signs)

    callbacks = [watch]
    stops = bool(len(job.fold.held_out))
    cross_fitted = None
    if stops and recipe.early_stopping and not data.scorer and len(job.fold.held_out) < stopping.FEW_ROWS:
        cross_fitted = stopping.CrossFittedStopping(
            job.task, member.model, *data.features.part(job.encoder, job.fold, job.fold.held_out)
        )
    strength = number("column_decay", recipe.column_decay, 0)
    has_columns = isinstance(job.encoder, Encoder) and job.encoder.blocks
    if job.decaying and strength and has_columns and len(set(job.encoder.sources)) >= recipe.decays_from:
        sizes = column_decay.ColumnSizes(data.features, job.encoder, job.fold)
        callbacks.append(column_decay.ColumnDecay(sizes, strength))
    if stops and recipe.early_stopping and recipe.n_iter_no_change == "auto" and recipe.average:
        callbacks.append(stopping.PastItsBest())

    training_losses: list[float] = []
    try:
        with prng.using(member.generator):
            history = member.model.train(
                features,
                targets,
                sample_weight=weights,
                shuffle=bool(recipe.shuffle),
                monitor=_monitor(data, job, cross_fitted, training_losses) if stops else None,
                patience=recipe.patience_for(epochs) if stops else None,
                callbacks=callbacks,
                verbose=False,
            )
    except DivergenceError as error:  # Model's advice names settings that an estimator does not have.
        raise DivergenceError(
            f"Training diverged in epoch {member.model.progress.epochs + 1}. Lower learning_rate_init."
        ) from error
    member.model.loss = job.task.loss()  # Whoever evaluates the model later has only the task's targets.
    member.loss_curve += history.loss
    member.model.optimizer.averages.clear()  # The weights are the averages from now on.
    monotonic.project(constrained)  # So the guarantee does not rest on what callbacks do to the weights.

    predictions = np.empty((0, job.task.outputs))
    if cross_fitted:
        predictions = cross_fitted.predictions()
    elif stops:
        held_out_features, _, _ = data.features.part(job.encoder, job.fold, job.fold.held_out)
        predictions = job.task.predictions(member.model.predict(held_out_features))
    return Trained(member, predictions, training_losses)
