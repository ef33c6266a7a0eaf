"""Permutation importance: how out-of-fold predictions change when a column is shuffled among the rows.

A column reaches a network only through its part of the first layer's sum. So nothing is encoded again, and
the first layer is computed only for the cells that change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thinned.estimators.ensemble import FoldEnsemble
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.predictor import map_blocks
from thinned.kernels.matrix import Array
from thinned.model import Model

_CELLS = 60_000  # About so many cells are shuffled, in all folds together.
_FIRST_PASS_ROWS = 100, 2000  # These are the fewest and the most.
_MAX_SECOND_PASS_ROWS = 6000
_LEADING = 40  # So many columns of a wide table are measured again.
_BLOCK_ROWS = 2048  # The first layer's sums are held for so many changed rows at a time.
_STANDARD_ERRORS = 3.0  # Chance gives so large a rise to under one column of noise in 100.


class Importances(NamedTuple):
    """A sparse matrix may have billions of columns, so for it these are only of its encoder's `sources`."""

    losses: Array  # (columns,): by how much the held-out loss rises
    errors: Array  # (columns,): the standard errors of those rises
    changes: Array  # (columns, outputs): the root mean square of the change in the predictions


def _permutation_effects(
    trainer: Trainer, fold_ensemble: FoldEnsemble, k: int, rows: Array, measured_columns: Array
) -> tuple[Array, Array, Array]:
    """Return the predictions, the cells that a shuffle changes (column * rows + row), and their effects."""
    member = fold_ensemble.members[k]
    features = sparse.csr_array(trainer.features.matrix(fold_ensemble.encoder, trainer.folds[k], rows))
    first = member.dense_layers[0]
    weights = np.ascontiguousarray(first.weight.T)
    sums = features @ weights + first.bias
    inputs = np.flatnonzero(np.isin(fold_ensemble.encoder.sources, measured_columns))
    own = features[:, inputs]
    change = (own[np.roll(np.arange(len(rows)), 1)] - own).tocoo()
    moved = inputs[change.col]
    cells, cell_indices = np.unique(
        fold_ensemble.encoder.sources[moved] * len(rows) + change.row, return_inverse=True
    )
    # The batch has each row as it is, and then a changed row for each cell.
    owners = np.append(np.arange(len(rows)), cells % len(rows))
    by_cell = sparse.csr_array((change.data, (len(rows) + cell_indices, moved)), (len(owners), len(weights)))
    rest = Model(member.model.layers[member.first_layer + 1 :])

    def predict_block(block: slice) -> Array:
        return np.asarray(rest.predict(by_cell[block] @ weights + sums[owners[block]]))

    predictions = trainer.task.predictions(map_blocks(predict_block, len(owners), _BLOCK_ROWS))
    return predictions[: len(rows)], cells, (predictions - predictions[owners])[len(rows) :]


def measured(trainer: Trainer, fold_ensembles: Sequence[FoldEnsemble]) -> Importances:
    """Measure the importances, with networks that were trained on the trainer's folds.

    A first pass over some rows finds the columns that deserve more: the leading ones of a wide table, or
    else those whose rise is in doubt.
    """
    numbers = trainer.rows.values.numbers
    is_sparse = sparse.issparse(numbers)
    measured_columns = fold_ensembles[0].encoder.sources if is_sparse else np.arange(numbers.shape[1])
    cells_in_row = sparse.csr_array(numbers).nnz / numbers.shape[0] if is_sparse else len(measured_columns)
    rows = int(np.clip(_CELLS / max(cells_in_row, 1), *_FIRST_PASS_ROWS))
    rises, errors, changes = _measure_on_sample(trainer, fold_ensembles, measured_columns, rows)
    if cells_in_row > 2 * _LEADING:
        again = np.sort(np.argsort(changes.sum(axis=1), kind="stable")[-_LEADING:])
    else:
        again = np.flatnonzero((rises > errors) & (rises <= _STANDARD_ERRORS * errors))
    more = min(
        _CELLS // (len(again) + 1), _MAX_SECOND_PASS_ROWS, sum(len(fold.held_out) for fold in trainer.folds)
    )
    if len(again) and more > 1.5 * rows:
        rises[again], errors[again], changes[again] = _measure_on_sample(
            trainer, fold_ensembles, measured_columns[again], more
        )
    return Importances(rises, errors, changes)


def _measure_on_sample(
    trainer: Trainer, fold_ensembles: Sequence[FoldEnsemble], measured_columns: Array, total: int
) -> tuple[Array, Array, Array]:
    """Return the rises in loss, their standard errors and the changes, from about `total` rows."""
    columns = len(measured_columns)
    size = total // len(trainer.folds) + 2
    random = np.random.default_rng(trainer.seed)
    rises = np.zeros(columns)
    rise_squares = np.zeros(columns)
    squares = np.zeros((columns, trainer.task.outputs))
    total_weight = 0.0
    for k, fold in enumerate(trainer.folds):
        rows = random.permutation(fold.held_out)[:size]
        parts = [
            _permutation_effects(trainer, fold_ensemble, k, rows, measured_columns)
            for fold_ensemble in fold_ensembles
        ]
        before = sum(
            fold_ensemble.weight * own
            for fold_ensemble, (own, _, _) in zip(fold_ensembles, parts, strict=True)
        )
        cells = np.unique(np.concatenate([own for _, own, _ in parts]))
        effects = np.zeros((len(cells), trainer.task.outputs))
        for fold_ensemble, (_, own, effect) in zip(fold_ensembles, parts, strict=True):
            effects[np.searchsorted(cells, own)] += fold_ensemble.weight * effect
        column, row = np.divmod(cells, len(rows))
        column = np.searchsorted(measured_columns, column)
        targets = trainer.rows.targets[rows]
        weights = trainer.rows.weights_of(rows)
        before = np.asarray(before)
        rise = trainer.task.row_losses(before[row] + effects, targets[row])
        rise -= trainer.task.row_losses(before, targets)[row]
        rises += np.bincount(column, rise * weights[row], columns)
        rise_squares += np.bincount(column, (rise * weights[row]) ** 2, columns)
        np.add.at(squares, column, effects**2 * weights[row, None])
        total_weight += weights.sum()
    total_weight = total_weight or 1.0
    # If a column says nothing of the target, a row's loss is as likely to fall as to rise.
    return rises / total_weight, np.sqrt(rise_squares) / total_weight, np.sqrt(squares / total_weight)
