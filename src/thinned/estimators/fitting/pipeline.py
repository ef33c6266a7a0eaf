"""The course of a fit: recipes are trained on folds and weighed, and held-out predictions calibrated."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thinned.estimators.ensemble import Ensemble, Team
from thinned.estimators.fitted import Fitted, spread_of
from thinned.estimators.fitting import refit, shrinkage
from thinned.estimators.fitting.trainer import HeldOut, Rows, Trainer
from thinned.estimators.inspection import importance
from thinned.estimators.targets import Classes, Numbers
from thinned.estimators.uncertainty.conformal import MAX_SCORES, Quantiles, Sets, Spread
from thinned.estimators.uncertainty.extrapolation import Novelty
from thinned.estimators.uncertainty.familiarity import Familiarity
from thinned.kernels.matrix import Array

_ROWS_FOR_DISAGREEMENT = 1000
_CHANCE_SHARE = 0.1  # of the variance of the errors' mean: the networks have followed most of that noise


def _bias(task: Numbers, held_out: HeldOut, rows: Rows) -> Array:
    """What to add to the predictions, so that their mean is that of the targets, less what may be chance."""
    errors = rows.targets[held_out.rows] - task.means(held_out.predictions)
    weights = rows.weights_of(held_out.rows)
    bias = np.average(errors, 0, weights)
    noise = np.sum((weights[:, None] * (errors - bias)) ** 2, axis=0) / weights.sum() ** 2
    return np.append(bias**3 / (bias**2 + _CHANCE_SHARE * noise + 1e-300), np.zeros(len(bias)))


def _is_inlier(rows: Rows, places: Array) -> Array:
    return rows.weights_of(places) > 0


def _floors(fitted: Fitted) -> Array:
    task = fitted.numbers
    return np.asarray((task.floor - task.centre) / task.scale)


def calibrated(fitted: Fitted, rows: Rows) -> Quantiles | Sets:
    """On rows that none of its networks has trained on."""
    task = fitted.ensemble.task
    if isinstance(task, Classes):
        return Sets.learn(fitted.in_blocks(fitted.ensemble.predict, rows.values), task.truths(rows.targets))
    places = np.random.default_rng(fitted.seed).permutation(len(rows.targets))[:MAX_SCORES]
    samples = len(fitted.ensemble.members) == 1  # then only its sub-networks can disagree
    parts = fitted.in_blocks(
        lambda values: np.stack(spread_of(fitted.ensemble, values, samples), axis=1), rows.values.take(places)
    )
    return Quantiles.learn(
        Spread(*parts.swapaxes(0, 1)), rows.targets[places], _is_inlier(rows, places), _floors(fitted)
    )


def _cross_calibrated(fitted: Fitted, trainer: Trainer, held_out: HeldOut) -> Quantiles | Sets:
    task = fitted.ensemble.task
    rows = trainer.rows
    if all(np.array_equal(fold.held_out, held_out.rows) for fold in trainer.folds):
        weights = None if rows.weights is None else rows.weights[held_out.rows]
        return calibrated(fitted, Rows(rows.values.take(held_out.rows), rows.targets[held_out.rows], weights))
    targets = rows.targets[held_out.rows]
    if isinstance(task, Classes):
        return Sets.learn(held_out.predictions, task.truths(targets))
    assert isinstance(task, Numbers)
    # The networks' disagreement is needed only for its usual size.
    some = rows.values.take(held_out.rows[:: len(targets) // _ROWS_FOR_DISAGREEMENT + 1])
    seen = spread_of(fitted.ensemble, some, samples=False)
    sizes = np.exp(2 * task.log_sizes(held_out.predictions))
    between = sizes * np.median(seen.between / seen.error_size, axis=0)
    spread = Spread(task.means(held_out.predictions), sizes, np.zeros_like(sizes), between)
    # A held-out prediction is already a mean over one network of each team.
    surplus = sum(team.weight**2 for team in fitted.ensemble.teams)
    return Quantiles.learn(spread, targets, _is_inlier(rows, held_out.rows), _floors(fitted), surplus)


def _on_all_rows(trainer: Trainer, teams: Sequence[Team], earlier: Sequence[Team]) -> list[Team]:
    """New teams, or the `earlier` ones trained on for as long as served their stand-ins on the folds."""
    if not earlier:
        return trainer.on_all_rows([team for team in teams if team.weight])
    rows = np.arange(len(trainer.rows.targets))
    renewed = []
    epochs = []
    for stand_in, team in zip(teams, earlier, strict=True):
        if not stand_in.weight:
            continue
        best = round(np.median([np.argmax(member.scores) + 1 for member in stand_in.members]))
        asked = team.recipe.epochs_for(len(rows))
        epochs.append(min(best, asked) if team.recipe.early_stopping else asked)
        renewed.append(
            dataclasses.replace(team, weight=stand_in.weight, held_out_loss=stand_in.held_out_loss)
        )
    return trainer.trained_on(renewed, rows, epochs)


def fit(
    start: Fitted,
    trainer: Trainer,
    teams: Sequence[Team],
    in_time_order: bool,
    are_unseen: bool,
    earlier: Sequence[Team] = (),
) -> Fitted:
    """Train the teams, and add all that follows from them to `start`.

    Under time order the folds only weigh and calibrate, and new networks then learn from all the rows. So do
    the `earlier` ones of a warm start, for which the teams stand in on the folds.
    Unless the held-out rows `are_unseen` by the teams so far, nothing is calibrated.
    """
    task = trainer.task
    trials = trainer.trials(teams)
    kept = [team for team in teams if team.weight]
    held_out = trainer.held_out(trials)
    # Under time order other networks will predict, and a warm start keeps its weights.
    if shrinkage.aims_at_held_out_loss(trainer, kept) and not in_time_order and not start.ensemble.teams:
        held_out = shrinkage.towards_constant(trainer, trials, held_out)
    shift = None
    if isinstance(task, Numbers) and task.estimates_mean and are_unseen and not (in_time_order or earlier):
        shift = _bias(task, held_out, trainer.rows)
        held_out = HeldOut(held_out.rows, held_out.predictions + shift)
    fitted = dataclasses.replace(
        start,
        ensemble=Ensemble(task, kept, shift),
        tried=[team.record() for team in teams] + trainer.given_up,
    )
    if not are_unseen:
        return fitted
    worth = importance.measured(trainer, kept)
    known = trainer.rows.values.take(trainer.known)
    predictions = np.full((len(trainer.rows.targets), task.outputs), np.nan)
    predictions[held_out.rows] = held_out.predictions
    has_range = isinstance(task, Numbers) and trainer.columns
    calibration = _cross_calibrated(fitted, trainer, held_out)
    ensemble = fitted.ensemble
    if in_time_order or earlier:
        ensemble = Ensemble(task, _on_all_rows(trainer, teams, earlier))
    elif not start.ensemble.teams:
        ensemble = Ensemble(task, refit.on_all_rows(trainer, kept, held_out), shift)
    return dataclasses.replace(
        fitted,
        calibration=calibration,
        ensemble=ensemble,
        novelty=Novelty.learn(trainer.columns or (), known, fitted.numbers.means(worth.changes))
        if has_range
        else None,
        familiarity=Familiarity.learn(trainer.columns, trainer.rows.values, trainer.known, trainer.folds),
        importances=worth.losses,
        held_out=predictions[trainer.known],
        folds=trainer.folds if trainer.known == slice(None) else (),
    )
