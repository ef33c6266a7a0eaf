"""The one refit on all rows, which follows the folds.

A fold's network has not seen the rows that it held out. It has also stopped where it was best alone, and a
mean over networks is best later, since it averages away much of their overfitting. That pays most where there
is little noise.
"""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np

from thinned.estimators.ensemble import Member, Team
from thinned.estimators.fitting.plan import FitPlan, Refit
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.trainer import HeldOut, Job, Trainer
from thinned.estimators.targets import Classes, Numbers

_RATE_FACTOR = 0.4  # Fine-tuning has this share of its recipe's learning rate.
_SAMPLED_ROWS = 2000  # At most so many rows tell whether a network's training loss rose.


def on_all_rows(plan: FitPlan, teams: Sequence[Team], out_of_fold: HeldOut) -> list[Team]:
    """The teams that will predict, one for each of the folds' `teams`, which stay as they are."""
    if plan.refit is Refit.NONE:
        return list(teams)
    trainer = plan.trainer
    rows = np.arange(len(trainer.rows.targets))
    everything = Fold(rows, rows[:0])
    explained = _explained_variance(trainer, out_of_fold)
    successors = []
    jobs: list[tuple[Team, int, Job]] = []
    for index, team in enumerate(teams):
        successor = _successor(plan, team, index)
        successors.append(successor)
        for k, member in enumerate(successor.members):
            job = trainer.job(successor, member, everything)
            if plan.refit is Refit.FOLD_NETWORKS:
                job = _fine_tuning(job, team, explained)
            else:
                job = dataclasses.replace(job, epochs=_epochs_like(team, successor, len(rows)))
            if job.epochs:
                jobs.append((successor, k, dataclasses.replace(job, member=copy.deepcopy(member))))
    trainer.pool.expect(len(jobs))
    results = trainer.run([job for _, _, job in jobs])
    for (successor, k, _), (trained, _, _) in zip(jobs, results, strict=True):
        before = successor.members[k]
        if plan.refit is Refit.FOLD_NETWORKS:
            trained = _better_of(trainer, successor, before, trained)
        successor.members[k] = trained
    return successors


def _successor(plan: FitPlan, team: Team, index: int) -> Team:
    """The networks that the refit starts from, with the team's weight and held-out loss."""
    if plan.refit is Refit.FOLD_NETWORKS:
        return dataclasses.replace(team, members=list(team.members))
    if plan.refit is Refit.EARLIER_NETWORKS:
        pairs = zip(plan.teams, plan.earlier, strict=True)
        earlier = next(earlier for stand_in, earlier in pairs if stand_in is team)
        return Team(earlier.recipe, earlier.encoder, list(earlier.members), team.weight, team.held_out_loss)
    members = plan.trainer.new_team(team.recipe, index, encoder=team.encoder).members
    for new, old in zip(members, team.members, strict=True):
        new.validation_loss_curve = old.validation_loss_curve
        new.scores = old.scores
    successor = dataclasses.replace(team, members=members)
    successor.sift_like(team)
    return successor


def _best_epoch(team: Team) -> float:
    return float(np.median([np.argmax(member.scores) + 1 for member in team.members]))


def _epochs_like(team: Team, successor: Team, rows: int) -> int:
    """Networks that were not on the folds train for the share of their length that served the folds best."""
    epochs = successor.recipe.epochs_for(rows)
    if not successor.recipe.early_stopping:
        return epochs
    share = np.median([(np.argmax(member.scores) + 1) / member.model.epochs for member in team.members])
    return max(1, round(float(share) * epochs))


def _fine_tuning(job: Job, team: Team, explained: float) -> Job:
    """A fold's network trains on more slowly, and for fewer epochs the noisier the table is."""
    recipe = team.recipe
    longest = recipe.fine_tuning * team.members[0].model.epochs
    rate = _RATE_FACTOR * recipe.learning_rate_init
    return dataclasses.replace(
        job,
        recipe=dataclasses.replace(recipe, learning_rate_init=rate, average=0.0, column_decay=0.0),
        epochs=round(min(explained * _best_epoch(team), longest)),
        keeps_error_sizes=True,
    )


def _explained_variance(trainer: Trainer, out_of_fold: HeldOut) -> float:
    """The out-of-fold R², or 0 if it is negative. For classes it is that of the probabilities."""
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


def _better_of(trainer: Trainer, team: Team, before: Member, tuned: Member) -> Member:
    """The fine-tuned network with the curves of its fold, unless its training loss rose.

    That happens under alpha dropout, where only early stopping limits the overshoot of the outputs.
    """
    counted = np.flatnonzero(trainer.rows.weights_of(np.arange(len(trainer.rows.targets))))
    rows = counted[:: len(counted) // _SAMPLED_ROWS + 1]
    features = trainer.features(team)[rows]
    loss = trainer.loss_on(rows)
    old, new = (loss(trainer.task.predictions(each.model.predict(features))) for each in (before, tuned))
    if new > old:
        return before
    return dataclasses.replace(before, model=tuned.model, generator=tuned.generator)
