"""Permutation importance: how the out-of-fold loss rises when a column is shuffled among the rows.

The rise that the targets show is noisy on a small table and for a rare event. If the predictions are
calibrated, it has the same mean as the rise that they expect of themselves, which is free of the targets'
noise. So the estimate is the expected rise, and the observed one corrects it where they clearly differ.

A column reaches a network only through its part of the first layer's sum. So nothing is encoded again, and
the first layer is computed only for the cells that change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from thinned.estimators.ensemble import FoldEnsemble, Member
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.predictor import map_blocks
from thinned.estimators.targets import Labels, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.model import Model

_CELLS = 60_000  # About so many cells are shuffled, in all folds together.
_DRAWS = 100, 2000  # These are the fewest and the most rows that are drawn, in all folds together.
_SMALL_TABLE_DRAWS = 300  # A table with fewer rows has each of them drawn several times.
_BLOCK_ROWS = 2048  # The first layer's sums are held for so many changed rows at a time.
_STANDARD_ERRORS = 2.0  # Up to this distance, the observed rise differs from the expected one by chance.
_TINY = 1e-15


class Importances(NamedTuple):
    """A sparse matrix may have billions of columns, so for it these are only of its encoder's `sources`."""

    losses: Array  # (columns,): by how much the held-out loss rises
    errors: Array  # (columns,): the standard errors of the observed rises
    changes: Array  # (columns, outputs): the root mean square of the change in the predictions


class _Shuffle(NamedTuple):
    """A fold's sample. Each draw is a row, which takes one cell at a time from its donor."""

    rows: Array  # (distinct rows,): indices into the table
    drawn: Array  # (draws,): indices into `rows`
    donors: Array  # (draws,): indices into `rows`
    weights: Array  # (draws,): how much of the fold's weight each draw stands for


def _rarities(task: Task, targets: Array) -> Array:
    """Return how unusual each target is: its distance from the mean, or the inverse of its class's size."""
    if isinstance(task, Numbers):
        return np.asarray(np.abs(targets - targets.mean(axis=0)).sum(axis=1), np.float64) + _TINY
    strata = task.strata(targets).astype(int)
    return np.asarray(1 / np.bincount(strata)[strata])


def _systematic_sample(shares: Array, draws: int, random: np.random.Generator) -> Array:
    """Return sorted indices. Each occurs `draws` times its share, rounded up or down."""
    ends = np.cumsum(shares)
    points = (np.arange(draws) + random.random()) / draws
    return np.searchsorted(ends / ends[-1], points, side="right")


def _shuffle(trainer: Trainer, held_out: Array, draws: int, random: np.random.Generator) -> _Shuffle:
    """Draw rows by their weights. Half of the draws favour unusual targets, which hold most of the loss."""
    rows = random.permutation(held_out)
    weights = trainer.rows.weights_of(rows).astype(np.float64)
    favoured = weights * _rarities(trainer.task, trainer.rows.targets[rows])
    shares = (weights / weights.sum() + favoured / favoured.sum()) / 2
    drawn = _systematic_sample(shares, draws, random)
    donors = random.permutation(_systematic_sample(weights, draws, random))
    distinct, indices = np.unique(np.append(drawn, donors), return_inverse=True)
    return _Shuffle(
        rows[distinct], indices[:draws], indices[draws:], weights[drawn] / (draws * shares[drawn])
    )


def _network_effects(
    task: Task, member: Member, features: sparse.csr_array, sources: Array, shuffle: _Shuffle
) -> tuple[Array, Array, Array]:
    """Return the draws' predictions, the cells that change (column * draws + draw), and their effects."""
    draws = len(shuffle.drawn)
    first = member.dense_layers[0]
    weights = np.ascontiguousarray(first.weight.T)
    own = features[shuffle.drawn]
    sums = own @ weights + first.bias
    change = (features[shuffle.donors] - own).tocoo()
    cells, cell_indices = np.unique(sources[change.col] * draws + change.row, return_inverse=True)
    # The batch has each draw as it is, and then a changed row for each cell.
    owners = np.append(np.arange(draws), cells % draws)
    by_cell = sparse.csr_array((change.data, (draws + cell_indices, change.col)), (len(owners), len(weights)))
    rest = Model(member.model.layers[member.first_layer + 1 :])

    def predict_block(block: slice) -> Array:
        changed = by_cell[block] @ weights
        changed += sums[owners[block]]
        return np.asarray(rest.predict(changed))

    predictions = task.predictions(map_blocks(predict_block, len(owners), _BLOCK_ROWS))
    return predictions[:draws], cells, (predictions - predictions[owners])[draws:]


def _blend_effects(
    trainer: Trainer, fold_ensembles: Sequence[FoldEnsemble], k: int, shuffle: _Shuffle
) -> tuple[Array, Array, Array]:
    """Return the same as `_network_effects`, for the blend of the networks of fold `k`."""
    parts = []
    for fold_ensemble in fold_ensembles:
        encoder = fold_ensemble.encoder
        features = sparse.csr_array(trainer.features.matrix(encoder, trainer.folds[k], shuffle.rows))
        member = fold_ensemble.members[k]
        parts.append(_network_effects(trainer.task, member, features, encoder.sources, shuffle))
    cells = np.unique(np.concatenate([own_cells for _, own_cells, _ in parts]))
    predictions = np.zeros((len(shuffle.drawn), trainer.task.outputs))
    effects = np.zeros((len(cells), trainer.task.outputs))
    for fold_ensemble, (own_predictions, own_cells, own_effects) in zip(fold_ensembles, parts, strict=True):
        predictions += fold_ensemble.weight * own_predictions
        effects[np.searchsorted(cells, own_cells)] += fold_ensemble.weight * own_effects
    return predictions, cells, effects


def _expected_rises(task: Task, before: Array, after: Array) -> Array:
    """Return each row's mean rise in the loss, if its target is distributed as was predicted `before`."""
    if isinstance(task, Numbers):
        means = task.means(before)
        return np.asarray(task.row_losses(after, means) - task.row_losses(before, means))
    divergences = special.rel_entr(before, after.clip(_TINY))
    if isinstance(task, Labels):
        divergences += special.rel_entr((1 - before).clip(0), (1 - after).clip(_TINY))
        return np.asarray(divergences.mean(axis=1))
    return np.asarray(divergences.sum(axis=1))


def _combined(expected: Array, observed: Array, errors: Array) -> Array:
    """Shrink the observed rises towards the expected ones, by the non-negative garrote (Breiman, 1995).

    An overfitted network expects much of a column of noise, and then the observed rise prevails. No column
    can be worth less than nothing, and scikit-learn's selectors would take the size of a negative value.
    """
    differences = observed - expected
    chance = (_STANDARD_ERRORS * errors) ** 2 / (differences**2).clip(_TINY**2)
    return np.asarray((observed - differences * chance.clip(max=1)).clip(0))


def measured(trainer: Trainer, fold_ensembles: Sequence[FoldEnsemble]) -> Importances:
    """Measure the importances, with networks that were trained on the trainer's folds."""
    task = trainer.task
    numbers = trainer.rows.values.numbers
    is_sparse = sparse.issparse(numbers)
    columns = fold_ensembles[0].encoder.sources if is_sparse else np.arange(numbers.shape[1])
    cells_in_row = sparse.csr_array(numbers).nnz / numbers.shape[0] if is_sparse else len(columns)
    held_out_rows = sum(len(fold.held_out) for fold in trainer.folds)
    affordable = int(np.clip(_CELLS / max(cells_in_row, 1), *_DRAWS))
    draws = min(affordable, max(held_out_rows, _SMALL_TABLE_DRAWS)) // len(trainer.folds) + 1

    random = np.random.default_rng(trainer.seed)
    expected, observed, variances = np.zeros((3, len(columns)))
    squares = np.zeros((len(columns), task.outputs))
    total_weight = 0.0
    for k, fold in enumerate(trainer.folds):
        if not trainer.rows.weights_of(fold.held_out).any():
            continue
        shuffle = _shuffle(trainer, fold.held_out, draws, random)
        predictions, cells, effects = _blend_effects(trainer, fold_ensembles, k, shuffle)
        column, draw = np.divmod(cells, draws)
        column = np.searchsorted(columns, column)
        weights = shuffle.weights[draw]
        targets = trainer.rows.targets[shuffle.rows[shuffle.drawn]]
        before = predictions[draw]
        after = before + effects
        rises = task.row_losses(after, targets[draw]) - task.row_losses(predictions, targets)[draw]
        # The draws of one row share its target, so the row is the independent unit of the standard error.
        by_row = sparse.csc_array((rises * weights, (column, shuffle.drawn[draw])), (len(columns), 2 * draws))
        observed += by_row.sum(axis=1)
        variances += by_row.power(2).sum(axis=1)
        expected += np.bincount(column, _expected_rises(task, before, after) * weights, len(columns))
        np.add.at(squares, column, effects**2 * weights[:, None])
        total_weight += shuffle.weights.sum()

    total_weight = total_weight or 1.0
    errors = np.sqrt(variances) / total_weight
    losses = _combined(expected / total_weight, observed / total_weight, errors)
    return Importances(losses, errors, np.sqrt(squares / total_weight))
