"""Model selection: every recipe trains on the first fold, and only those likely to get weight go on."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thinned.estimators.ensemble import Team
from thinned.estimators.fitting import blending, feature_selection
from thinned.estimators.fitting.presets import Effort
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.trainer import Trainer
from thinned.kernels.matrix import Array

_RESAMPLES = 8  # The held-out rows are resampled, so that no recipe is given up for a few rows' luck.
_MAX_ROWS = 2000  # A resample has at most so many rows.
_ROUNDS = 6  # Each resample is blended in so many greedy rounds.
_MIN_WEIGHT = 0.12  # A recipe of less weight is not worth training on the other folds.


def finalists(trainer: Trainer, effort: Effort) -> list[Team]:
    """New teams, whose first networks may be trained. The other teams go to `trainer.given_up`."""
    recipes = [_at_best_rate(trainer, r, effort.rates, index) for index, r in enumerate(effort.recipes)]
    trainer.pool.expect(2 * len(recipes) + len(trainer.folds) * effort.finalists)
    teams = _teams(trainer, recipes)
    if len(teams) == 1 or not effort.races:
        return teams
    weights = _expected_weights(trainer, teams)
    leader, *runners_up = np.argsort(-weights, kind="stable")[: effort.finalists]
    chosen = {leader, *(index for index in runners_up if weights[index] >= _MIN_WEIGHT)}
    for index, team in enumerate(teams):
        if index not in chosen:
            trainer.give_up(team)
    return [teams[index] for index in sorted(chosen)]


def _at_best_rate(trainer: Trainer, recipe: Recipe, rates: Sequence[float], index: int) -> Recipe:
    """The recipe at the dropout rate that does best on the first fold, if there are rates to try."""
    if not rates:
        return recipe
    return trainer.best_of([dataclasses.replace(recipe, dropout=rate) for rate in rates], index)


def _teams(trainer: Trainer, recipes: Sequence[Recipe]) -> list[Team]:
    """A team for each recipe, except that feature selection gives none where most columns are useful."""
    teams = [
        feature_selection.team(trainer, recipe, index) if recipe.sifts else trainer.new_team(recipe, index)
        for index, recipe in enumerate(recipes)
    ]
    return [team for team in teams if team]


def _expected_weights(trainer: Trainer, teams: Sequence[Team]) -> Array:
    """What each team's weight will be, as far as the first fold can tell."""
    predictions = trainer.train(teams, [0])
    rows = trainer.folds[0].held_out
    random = np.random.default_rng(trainer.seed)
    weights = np.zeros(len(teams))
    for indices in random.integers(len(rows), size=(_RESAMPLES, min(len(rows), _MAX_ROWS))):
        resampled = [each[indices] for each in predictions]
        weights += blending.greedy(resampled, trainer.loss_on(rows[indices]), _ROUNDS)
    return weights / _RESAMPLES
