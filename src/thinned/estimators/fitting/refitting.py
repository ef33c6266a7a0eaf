"""The one refit on all rows, which follows the folds.

A fold's network has not seen the rows that it held out. It has also stopped where it was best alone, and a
mean over networks is best later, since it averages away much of their overfitting. That pays most where there
is little noise.
"""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np

from thinned.estimators.ensemble import FoldEnsemble, Member
from thinned.estimators.fitting.plan import FitPlan, Refit
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.trainer import OutOfFold, Trainer
from thinned.estimators.fitting.training import Job
from thinned.estimators.targets import Classes, Numbers
from thinned.kernels.matrix import Array

_RATE_FACTOR = 0.4  # Fine-tuning has this share of its recipe's learning rate.
_SAMPLED_ROWS = 2000  # At most so many rows tell whether a network's training loss rose.


def on_all_rows(
    plan: FitPlan, fold_ensembles: Sequence[FoldEnsemble], out_of_fold: OutOfFold
) -> list[FoldEnsemble]:
    """Return a successor that will predict for each of `fold_ensembles`, which stay as they are."""
    if plan.refit is Refit.NONE:
        return list(fold_ensembles)
    trainer = plan.trainer
    rows = np.arange(len(trainer.rows.targets))
    everything = Fold(rows, rows[:0])
    explained = _explained_variance(trainer, out_of_fold)
    successors = []
    jobs: list[tuple[FoldEnsemble, int, Job]] = []
    for index, fold_ensemble in enumerate(fold_ensembles):
        successor = _successor(plan, fold_ensemble, index)
        successors.append(successor)
        for k, member in enumerate(successor.members):
            job = trainer.job(successor, member, everything)
            if plan.refit is Refit.FOLD_NETWORKS:
                job = _fine_tuning(job, fold_ensemble, explained)
            else:
                job = dataclasses.replace(job, epochs=_epochs_like(plan, fold_ensemble, successor, len(rows)))
            if job.epochs:
                jobs.append((successor, k, dataclasses.replace(job, member=copy.deepcopy(member))))
    trainer.pool.expect(len(jobs))
    results = trainer.run([job for _, _, job in jobs])
    for (successor, k, job), (trained, _, _) in zip(jobs, results, strict=True):
        before = successor.members[k]
        if plan.refit is Refit.FOLD_NETWORKS:
            trained = _better_of(trainer, job, before, trained)
        successor.members[k] = trained
    return successors


def _successor(plan: FitPlan, fold_ensemble: FoldEnsemble, index: int) -> FoldEnsemble:
    """Return the networks that the refit starts from, with the same weight and out-of-fold loss."""
    if plan.refit is Refit.FOLD_NETWORKS:
        return dataclasses.replace(fold_ensemble, members=list(fold_ensemble.members))
    if plan.refit is Refit.EARLIER_NETWORKS:
        pairs = zip(plan.fold_ensembles, plan.earlier, strict=True)
        earlier = next(earlier for stand_in, earlier in pairs if stand_in is fold_ensemble)
        return FoldEnsemble(
            earlier.recipe,
            earlier.encoder,
            list(earlier.members),
            fold_ensemble.weight,
            fold_ensemble.out_of_fold_loss,
        )
    members = plan.trainer.new_fold_ensemble(
        fold_ensemble.recipe, index, encoder=fold_ensemble.encoder
    ).members
    for new, old in zip(members, fold_ensemble.members, strict=True):
        new.validation_loss_curve = old.validation_loss_curve
        new.scores = old.scores
    successor = dataclasses.replace(fold_ensemble, members=members)
    successor.select_features_like(fold_ensemble)
    return successor


def _best_epoch(fold_ensemble: FoldEnsemble) -> float:
    return float(np.median([np.argmax(member.scores) + 1 for member in fold_ensemble.members]))


def _epochs_like(plan: FitPlan, fold_ensemble: FoldEnsemble, successor: FoldEnsemble, rows: int) -> int:
    """Networks that were not on the folds train for the share of their length that served the folds best.

    Those of a warm start train for the folds' best number of epochs, if the user asks for so many.
    """
    epochs = successor.recipe.epochs_for(rows)
    if not successor.recipe.early_stopping:
        return epochs
    if plan.refit is Refit.EARLIER_NETWORKS:
        return min(round(_best_epoch(fold_ensemble)), epochs)
    shares = [(np.argmax(member.scores) + 1) / member.model.epochs for member in fold_ensemble.members]
    share = float(np.median(shares))
    if successor.recipe.learning_rate == "cosine":
        # A fold stopped while its rate was high. A whole decay of this length has the same sum of rates.
        share += np.sin(np.pi * share) / np.pi
    return max(1, round(share * epochs))


def _fine_tuning(job: Job, fold_ensemble: FoldEnsemble, explained: float) -> Job:
    """A fold's network trains on more slowly, and for fewer epochs the noisier the table is."""
    recipe = fold_ensemble.recipe
    longest = recipe.fine_tuning * fold_ensemble.members[0].model.epochs
    rate = _RATE_FACTOR * recipe.learning_rate_init
    return dataclasses.replace(
        job,
        recipe=dataclasses.replace(
            recipe, learning_rate_init=rate, average=0.0, column_decay=0.0, consistency=0.0
        ),
        epochs=round(min(explained * _best_epoch(fold_ensemble), longest)),
        keeps_error_sizes=True,
    )


def _explained_variance(trainer: Trainer, out_of_fold: OutOfFold) -> float:
    """Return the out-of-fold R², or 0 if it is negative. For classes it is that of the probabilities."""
    task = trainer.task
    truths = trainer.rows.targets[out_of_fold.rows]
    predictions = out_of_fold.predictions
    if isinstance(task, Classes):
        truths = task.truths(truths)
    elif isinstance(task, Numbers):
        predictions = task.means(predictions)
    weights = trainer.rows.weights_of(out_of_fold.rows)
    mean = weights @ truths / (weights.sum() or 1.0)
    variance = weights @ np.square(truths - mean).sum(axis=1)
    error = weights @ np.square(truths - predictions).sum(axis=1)
    return float(1 - error / variance) if error < variance else 0.0


def _better_of(trainer: Trainer, job: Job, before: Member, tuned: Member) -> Member:
    """Return the fine-tuned network with the curves of its fold, unless its training loss rose.

    That happens under alpha dropout, where only early stopping limits the overshoot of the outputs.
    """
    counted = np.flatnonzero(trainer.rows.weights_of(np.arange(len(trainer.rows.targets))))
    rows = counted[:: len(counted) // _SAMPLED_ROWS + 1]
    features = trainer.features.inputs(job.encoder, job.fold, rows)
    loss = trainer.loss_on(rows)
    old = np.asarray(before.model.predict(features))
    new = np.asarray(tuned.model.predict(features))
    if loss(trainer.task.predictions(new)) > loss(trainer.task.predictions(old)):
        return before
    if isinstance(trainer.task, Classes):
        scale_temperature(tuned, old, new)
    return dataclasses.replace(before, model=tuned.model, generator=tuned.generator)


def scale_temperature(tuned: Member, old_logits: Array, new_logits: Array) -> None:
    """Take back half of the logits' growth, on a log scale. The other half holds on new rows too."""
    if new_logits.any():
        factor = np.sqrt(np.abs(old_logits).sum() / np.abs(new_logits).sum())
        last = tuned.model.layers[-1]
        last.load_state_dict({name: factor * tensor for name, tensor in last.state_dict().items()})
