"""A blend that loses to a constant on held-out rows has learned noise, and is drawn towards that constant.

The last layers themselves are scaled, so files, explanations and ONNX graphs need to know nothing of it.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from thinned.estimators.ensemble import Member, Team
from thinned.estimators.fitting.trainer import HeldOut, Trainer, Trial
from thinned.estimators.targets import Classes, Labels, Numbers, Task
from thinned.kernels.matrix import Array

_FACTORS = 0.8, 0.6, 0.4, 0.2, 0.1, 0.03, 0.01  # never 0, so that rows keep their order
_TINY = 1e-15  # of a probability or a rate, so that its logarithm is finite


def aims_at_held_out_loss(trainer: Trainer, teams: Sequence[Team]) -> bool:
    """A user who smooths labels, stops by a score or does not stop has asked for something else."""
    is_smoothed = isinstance(trainer.task, Classes) and trainer.task.smoothing
    return not is_smoothed and not trainer.scorer and all(team.recipe.early_stopping for team in teams)


def _outputs(task: Task, predictions: Array) -> Array:
    """The inverse of `task.predictions`."""
    if isinstance(task, Labels):
        return np.asarray(special.logit(predictions.clip(_TINY, 1 - _TINY)))
    if not isinstance(task, Numbers):
        return np.asarray(np.log(predictions.clip(_TINY)))
    if not task.log_link:
        return predictions
    return np.hstack([np.log(task.means(predictions).clip(_TINY)), task.log_sizes(predictions)])


def _for_each_output(task: Task, factor: float) -> Array:
    """A regressor's sizes of errors stay as they are."""
    factors = np.full(task.outputs, factor)
    if isinstance(task, Numbers):
        task.log_sizes(factors)[:] = 1
    return factors


def _constants(trainer: Trainer) -> Array:
    """(folds, outputs): those of a network that knows only its fold's training targets."""
    _, targets, weights = trainer.rows
    trained = [fold.train for fold in trainer.folds]
    return np.array(
        [
            trainer.task.first_bias(targets[rows], None if weights is None else weights[rows])
            for rows in trained
        ]
    )


def _shrink(member: Member, constant: Array, factors: Array) -> None:
    last = member.model.layers[-1]
    state = last.state_dict()
    state["weight"] = state["weight"] * factors[:, None]
    state["bias"] = constant + (state["bias"] - constant) * factors
    last.load_state_dict(state)


def towards_constant(trainer: Trainer, trials: Sequence[Trial], held_out: HeldOut) -> HeldOut:
    """Shrink the networks just until their blend is no worse than the constant, and give its predictions."""
    task = trainer.task
    loss = trainer.loss_on(held_out.rows)
    constants = _constants(trainer)
    by_row = np.repeat(constants, [len(fold.held_out) for fold in trainer.folds], axis=0)
    to_beat = loss(trainer.held_out([Trial(trials[0].team, task.predictions(by_row))]).predictions)
    if loss(held_out.predictions) <= to_beat:
        return held_out
    distances = [(team, _outputs(task, predictions) - by_row) for team, predictions in trials]
    for factor in _FACTORS:
        factors = _for_each_output(task, factor)
        shrunk = [Trial(team, task.predictions(by_row + factors * own)) for team, own in distances]
        held_out = trainer.held_out(shrunk)
        if loss(held_out.predictions) <= to_beat:
            break
    for team, _ in trials:
        for member, constant in zip(team.members, constants, strict=True):
            _shrink(member, constant, factors)
    return held_out
