"""A fold ensemble that sees only the useful columns, for tables in which most are noise.

A small network under strong decay finds them. Each fold has its own, which never sees the held-out rows, so
choosing the columns does not bias the held-out loss.
"""

import dataclasses

import numpy as np

from thinned.estimators.ensemble import FoldEnsemble
from thinned.estimators.fitting import column_decay as relevance
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.trainer import Trainer
from thinned.kernels.matrix import Array

MIN_COLUMNS = 12
_SIEVE = Recipe(
    "sieve",
    numbers="steps",
    knots=8,
    steps=1000,
    epochs=(4, 100),
    l1=0.15,
    largest_batch=64,
    hidden_layer_sizes=(64, 32),
    dropout=0.05,
    learning_rate_init=8e-3,
    beta_2=0.95,
    column_decay=30,
    decays_from=0,
)
_MIN_SIZE = 0.08  # of a useful column's weights, beside the strongest columns'
_KNOTS_IN_ALL = 1000
MIN_KNOTS = 24
_MAX_KNOTS = 192
_MAX_USEFUL = 0.6  # of the columns; with more, feature selection would change too little


def _useful_columns(trainer: Trainer, index: int) -> list[Array]:
    """Select the useful columns for each fold."""
    sieves = trainer.new_fold_ensemble(_SIEVE, index)
    sizes = relevance.ColumnSizes(trainer.features, sieves.encoder, trainer.folds[0])
    columns = np.unique(sieves.encoder.sources)
    useful: list[Array] = []
    for folds in (slice(1), slice(1, None)):  # The first fold tells whether to go on to the others.
        pairs = list(zip(sieves.members[folds], trainer.folds[folds], strict=True))
        jobs = [trainer.job(sieves, member, Fold(fold.train, fold.train[:0])) for member, fold in pairs]
        useful += [columns[sizes.relative(each.member.model) >= _MIN_SIZE] for each in trainer.run(jobs)]
        if len(useful[0]) > _MAX_USEFUL * len(columns):
            return []
    return useful


def candidate(trainer: Trainer, recipe: Recipe, index: int) -> FoldEnsemble | None:
    """Return an untrained fold ensemble without the irrelevant columns, or None if those are few."""
    if not (useful := _useful_columns(trainer, index)):
        return None
    columns = np.unique(np.concatenate(useful)).tolist()
    # The fewer the columns, the more finely each can be cut, and a sharp rule needs a knot at its threshold.
    recipe = dataclasses.replace(
        recipe, knots=int(np.clip(_KNOTS_IN_ALL // len(columns), MIN_KNOTS, _MAX_KNOTS))
    )
    encoder = trainer.table_encoder(recipe.style, only=columns)
    selecting = trainer.new_fold_ensemble(recipe, index, encoder=encoder)
    for member, own in zip(selecting.members, useful, strict=True):
        member.first_weights[:, ~np.isin(encoder.sources, own)] = 0
    return selecting
