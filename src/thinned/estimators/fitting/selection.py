"""Tries every recipe on the first fold, so that only those that will get weight train on the others."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from thinned.estimators.ensemble import Team
from thinned.estimators.fitting import blending, feature_selection
from thinned.estimators.fitting.presets import Effort
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.trainer import Trainer

_EARLY = 0.3  # of its length: a network that was best before then has overfitted
_LATE = 0.8  # and one that was best after then would gain from more
_LONGER = 2.0
_RESAMPLES = 8  # of the held-out rows, so that a recipe is not given up for a few rows' luck
_MAX_ROWS = 2000  # in each
_MIN_WEIGHT = 0.12
_ENOUGH_ROWS = 800  # in the first fold; with fewer, only a clear loser is given up
_CLEAR = 3.0  # standard errors


def _best_moment(team: Team) -> float:
    """The share of its length after which its first network was best."""
    member = team.members[0]
    return float(np.argmax(member.scores) + 1) / member.model.epochs


def _weights(trainer: Trainer, teams: Sequence[Team]) -> list[float]:
    """What each team's weight will be, as far as the first fold can tell."""
    predictions = trainer.train(teams, [0])
    rows = trainer.folds[0].held_out
    random = np.random.default_rng(trainer.seed)
    weights = np.zeros(len(teams))
    for places in random.integers(len(rows), size=(_RESAMPLES, min(len(rows), _MAX_ROWS))):
        weights += blending.greedy([each[places] for each in predictions], trainer.loss_on(rows[places]), 6)
    return list(weights / _RESAMPLES)


def _may_be_as_good(trainer: Trainer, teams: Sequence[Team], leader: int) -> list[int]:
    """The places of the teams whose loss on the first fold is not clearly above the leader's."""
    targets = trainer.rows.targets[trainer.folds[0].held_out]
    losses = np.array([trainer.task.row_losses(each, targets) for each in trainer.train(teams, [0])])
    gaps = losses - losses[leader]
    return np.flatnonzero(gaps.mean(axis=1) <= _CLEAR * gaps.std(axis=1) / np.sqrt(len(targets))).tolist()


def _teams(trainer: Trainer, recipes: Sequence[Recipe], first_place: int) -> list[Team]:
    teams = [
        feature_selection.team(trainer, recipe, place) if recipe.sifts else trainer.new_team(recipe, place)
        for place, recipe in enumerate(recipes, first_place)
    ]
    return [team for team in teams if team]


def _with_best_rates(trainer: Trainer, effort: Effort) -> Effort:
    """Under dropout="auto", each recipe takes the rate that does best on the first fold."""

    def at_best_rates(recipes: Sequence[Recipe]) -> list[Recipe]:
        return [
            trainer.best_of([dataclasses.replace(recipe, dropout=rate) for rate in effort.rates], index)
            for index, recipe in enumerate(recipes)
        ]

    return effort.changed(at_best_rates) if effort.rates else effort


def finalists(trainer: Trainer, effort: Effort) -> list[Team]:
    """New teams, of which the first networks may be trained. The others go to `trainer.given_up`."""
    effort = _with_best_rates(trainer, effort)
    trainer.pool.expect(2 * len(effort.recipes) + len(trainer.folds) * effort.finalists)
    teams = _teams(trainer, effort.recipes, 0)
    if len(teams) == 1 or not effort.races:
        return teams
    trainer.train(teams, [0])
    later = effort.if_overfitted if _best_moment(teams[0]) < _EARLY else effort.if_underfitted
    teams += _teams(trainer, later, len(effort.recipes))
    weights = _weights(trainer, teams)
    leader = teams[int(np.argmax(weights))]
    recipe = leader.recipe
    if effort.lengthens and recipe.max_iter == "auto" and _best_moment(leader) > _LATE:
        longer = dataclasses.replace(recipe, name=f"{recipe.name}, longer", length=recipe.length * _LONGER)
        rival = trainer.new_team(longer, len(effort.recipes) + len(later), encoder=leader.encoder)
        rival.sift_like(leader)
        trainer.train([rival], [0])
        worse, better = sorted([leader, rival], key=lambda team: max(team.members[0].scores))
        trainer.give_up(worse)
        teams = [better if team is leader else team for team in teams]
        weights = _weights(trainer, teams)
    best = np.argsort(np.negative(weights), kind="stable")[: effort.finalists]
    chosen = {place for place in best if place == best[0] or weights[place] >= _MIN_WEIGHT}
    if effort.finalists > 1 and len(trainer.folds[0].held_out) < _ENOUGH_ROWS:
        chosen.update(_may_be_as_good(trainer, teams, best[0]))
    for place, team in enumerate(teams):
        if place not in chosen:
            trainer.give_up(team)
    return [team for place, team in enumerate(teams) if place in chosen]
