"""After the folds have done their work, every network trains a little longer, on all the rows.

It has not yet seen the rows that it held out. It has also stopped where it was best alone, and a mean over
networks is best later, since it averages away much of their overfitting. That pays most where there is
little noise.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinned import nn
from thinned.estimators.ensemble import Member, Team
from thinned.estimators.fitting.recipes import is_auto
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.trainer import HeldOut, Trainer
from thinned.estimators.targets import Classes, Numbers
from thinned.kernels.matrix import Array
from thinned.model import Model

_RATE_FACTOR = 0.4
_SAMPLED_ROWS = 2000
_MIN_SPREAD = 0.01  # of log sizes; one that is smaller is not worth restoring
_TINY = 1e-15  # of a rate, so that its logarithm is finite


def is_allowed(parameters: Mapping[str, Any], trainer: Trainer) -> bool:
    """Not if the user has said how long to train, or has kept some rows from all the networks."""
    has_own_length = not (is_auto(parameters["max_iter"]) and is_auto(parameters["n_iter_no_change"]))
    if has_own_length or parameters["warm_start"] or not parameters["early_stopping"]:
        return False
    trained = np.unique(np.concatenate([fold.train for fold in trainer.folds]))
    return len(trained) == len(trainer.rows.targets)


def _explained(trainer: Trainer, held_out: HeldOut) -> float:
    """R² on the held-out rows. For classes it is that of the probabilities, as in Brier's score."""
    task = trainer.task
    truths = trainer.rows.targets[held_out.rows]
    predictions = held_out.predictions
    if isinstance(task, Classes):
        truths = task.truths(truths)
    elif isinstance(task, Numbers):
        predictions = task.means(predictions)
    weights = trainer.rows.weights_of(held_out.rows)
    mean = weights @ truths / (weights.sum() or 1.0)
    variance = weights @ np.square(truths - mean).sum(axis=1)
    error = weights @ np.square(truths - predictions).sum(axis=1)
    return float(1 - error / variance) if error < variance else 0.0


def _epochs(team: Team, explained: float) -> int:
    best = np.median([np.argmax(member.scores) + 1 for member in team.members])
    longest = team.recipe.fine_tuning * team.members[0].model.epochs
    return round(min(explained * float(best), longest))


def _restore_logits(last: nn.Module, before: Array, after: Array) -> None:
    """Half of the growth of a network's logits holds on new rows."""
    if after.any():
        factor = np.sqrt(np.abs(before).sum() / np.abs(after).sum())
        last.load_state_dict({name: factor * tensor for name, tensor in last.state_dict().items()})


def _restore_sizes(task: Numbers, last: nn.Module, before: Array, after: Array) -> None:
    """The log sizes of errors get back their level and their spread, on which the quantiles rest."""
    old = task.log_sizes(before).astype(np.float64)
    new = task.log_sizes(after).astype(np.float64)
    factors = (old.std(axis=0) + _MIN_SPREAD) / (new.std(axis=0) + _MIN_SPREAD)
    state = last.state_dict()
    task.log_sizes(state["weight"].T)[:] *= factors
    biases = task.log_sizes(state["bias"])
    biases[:] = factors * (biases - new.mean(axis=0)) + old.mean(axis=0)
    last.load_state_dict(state)


def _restore_mean(task: Numbers, last: nn.Module, before: Array, after: Array, weights: Array) -> None:
    """Take back the drift of a network's mean prediction, whose bias was measured and corrected before."""
    old, new = (
        weights @ task.means(task.predictions(outputs)) / weights.sum() for outputs in (before, after)
    )
    state = last.state_dict()
    task.means(state["bias"])[:] += np.log((old + _TINY) / (new + _TINY)) if task.log_link else old - new
    last.load_state_dict(state)


def _repair(
    trainer: Trainer, team: Team, model: Model, sampled: Array, before: Array, state: dict[str, Array]
) -> None:
    weights = trainer.rows.weights_of(np.arange(len(trainer.rows.targets)))
    sample = trainer.features(team)[sampled]
    after = np.asarray(model.predict(sample))
    task = trainer.task
    old_loss, new_loss = (
        weights[sampled] @ task.row_losses(task.predictions(outputs), trainer.rows.targets[sampled])
        for outputs in (before, after)
    )
    if new_loss > old_loss:  # as under alpha dropout, where only early stopping limits the outputs' overshoot
        model.load_state_dict(state)
        return
    # Its errors fall much faster on these rows than on new ones, and intervals and sets were calibrated
    # before. So it gives back what it gained in confidence.
    last = model.layers[-1]
    if not isinstance(task, Numbers):
        _restore_logits(last, before, after)
        return
    _restore_sizes(task, last, before, after)
    if task.estimates_mean:
        _restore_mean(task, last, before, after, weights[sampled])


def on_all_rows(trainer: Trainer, teams: Sequence[Team], held_out: HeldOut) -> list[Team]:
    """Teams to replace these, from whose networks no row is held out."""
    teams = [dataclasses.replace(team, members=list(team.members)) for team in teams]
    explained = _explained(trainer, held_out)
    everything = Fold(np.arange(len(trainer.rows.targets)), np.empty(0, int))
    counted = np.flatnonzero(trainer.rows.weights_of(everything.train))
    sampled = counted[:: len(counted) // _SAMPLED_ROWS + 1]
    jobs = []
    earlier = []
    for team in teams:
        if not (team.recipe.fine_tuning and (epochs := _epochs(team, explained))):
            continue
        rate = _RATE_FACTOR * team.recipe.learning_rate_init
        recipe = dataclasses.replace(team.recipe, learning_rate_init=rate, average=0.0, column_decay=0.0)
        slower = dataclasses.replace(team, recipe=recipe)
        sample = trainer.features(team)[sampled]
        for k, member in enumerate(team.members):
            earlier.append((team, k, np.asarray(member.model.predict(sample)), member.model.state_dict()))
            jobs.append(trainer.job(slower, Member(member.model, member.generator), everything, epochs))
    trainer.pool.expect(len(jobs))
    for (team, k, before, state), (tuned, _, _) in zip(earlier, trainer.run(jobs), strict=True):
        _repair(trainer, team, tuned.model, sampled, before, state)
        team.members[k] = dataclasses.replace(team.members[k], model=tuned.model, generator=tuned.generator)
    return teams
