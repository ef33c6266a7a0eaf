"""Model selection: every recipe trains on the first fold, and only those likely to get weight go on."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from thinned.estimators.ensemble import FoldEnsemble
from thinned.estimators.fitting import blending, feature_selection
from thinned.estimators.fitting.presets import Effort
from thinned.estimators.fitting.recipes import MANY_ROWS, Recipe
from thinned.estimators.fitting.trainer import Trainer
from thinned.kernels.matrix import Array

_RESAMPLES = 8  # The held-out rows are resampled, so that no recipe is dropped by chance.
_MAX_ROWS = 2000  # A resample has at most so many rows.
_ROUNDS = 6  # Each resample is blended in so many greedy rounds.
_MIN_WEIGHT = 0.12  # A recipe of less weight is not worth training on the other folds.


def finalists(trainer: Trainer, effort: Effort) -> list[FoldEnsemble]:
    """Return the chosen candidates, whose first networks may be trained. The rest go to `given_up`."""
    recipes = [_at_best_rate(trainer, r, effort.rates, index) for index, r in enumerate(effort.recipes)]
    # On many rows the first fold ranks the recipes surely, and a third gains nothing.
    most = math.ceil(effort.finalists * 2 / 3) if len(trainer.rows.targets) > MANY_ROWS else effort.finalists
    trainer.pool.expect(2 * len(recipes) + len(trainer.folds) * most)
    candidates = _candidates(trainer, recipes)
    if len(candidates) > 1 and effort.selects_models:
        predictions = trainer.train(list(candidates.values()), [0])
        _note_dropout_gains(trainer, list(candidates.values()), predictions)
        weights = _expected_weights(trainer, predictions)
        leader, *runners_up = np.argsort(-weights, kind="stable")[:most]
        chosen = {leader, *(k for k in runners_up if weights[k] >= _MIN_WEIGHT)}
        for k, index in enumerate(list(candidates)):
            if k not in chosen:
                trainer.give_up(candidates.pop(index))
    for index, candidate in candidates.items():
        trainer.fill(candidate, index)
    return list(candidates.values())


def _at_best_rate(trainer: Trainer, recipe: Recipe, rates: Sequence[float], index: int) -> Recipe:
    """Return the recipe at the dropout rate that does best on the first fold, if there are rates to try."""
    if not rates:
        return recipe
    return trainer.best_of([dataclasses.replace(recipe, dropout=rate) for rate in rates], index)


def _candidates(trainer: Trainer, recipes: Sequence[Recipe]) -> dict[int, FoldEnsemble]:
    """Return the candidates by recipe index. Feature selection gives none if most columns are useful."""
    candidates = {
        index: feature_selection.candidate(trainer, recipe, index)
        if recipe.selects_features
        else trainer.new_fold_ensemble(recipe, index, size=1)
        for index, recipe in enumerate(recipes)
    }
    return {index: candidate for index, candidate in candidates.items() if candidate}


def _note_dropout_gains(
    trainer: Trainer, candidates: Sequence[FoldEnsemble], predictions: Sequence[Array]
) -> None:
    """Give each candidate with dropout the share of loss that it saves over its encoder's best without."""
    losses = list(map(trainer.loss_on(trainer.folds[0].held_out), predictions))
    for candidate, loss in zip(candidates, losses, strict=True):
        without = [
            other_loss
            for other, other_loss in zip(candidates, losses, strict=True)
            if other.encoder is candidate.encoder and not other.recipe.has_dropout
        ]
        if candidate.recipe.has_dropout and without and min(without) > 0:
            candidate.dropout_gain = 1 - loss / min(without)


def _expected_weights(trainer: Trainer, predictions: Sequence[Array]) -> Array:
    """Estimate each candidate's blending weight from the first fold."""
    rows = trainer.folds[0].held_out
    random = np.random.default_rng(trainer.seed)
    weights = np.zeros(len(predictions))
    for indices in random.integers(len(rows), size=(_RESAMPLES, min(len(rows), _MAX_ROWS))):
        resampled = [each[indices] for each in predictions]
        weights += blending.greedy(resampled, trainer.loss_on(rows[indices]), _ROUNDS)
    return weights / _RESAMPLES
