"""What each column is worth: how held-out predictions change when its values are shuffled among the rows.

A column reaches a network only through its part of the first layer's sum. So nothing is encoded again, and
the first layer is computed only for the cells that change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thinned.estimators.ensemble import Member, Team
from thinned.estimators.fitting.trainer import Trainer
from thinned.kernels.matrix import Array
from thinned.model import Model

_CELLS = 60_000  # that are shuffled, in all folds
_ROWS = 100, 2000  # the fewest and the most, at a first look
_MAX_ROWS = 6000
_LEADING = 40  # columns of a wide table, that are measured again
_BLOCK = 256  # rows of sums, which stay in the cache
_STANDARD_ERRORS = 3.0  # chance gives so large a rise to under one column of noise in 100


class Importances(NamedTuple):
    """A sparse matrix may have billions of columns, so for it these are only of its encoder's `sources`."""

    losses: Array  # (columns,): by how much the held-out loss rises, and 0 if that may be chance
    changes: Array  # (columns, outputs): the root mean square of the change in the predictions


def _shuffled(
    trainer: Trainer, team: Team, member: Member, rows: Array, listed: Array
) -> tuple[Array, Array, Array]:
    """The predictions; the cells, as column * rows + row, that a shuffle changes; and each one's effect."""
    features = sparse.csr_array(trainer.features(team)[rows])
    first = member.model.layers[member.first_layer].tensors()
    weights = np.ascontiguousarray(first["weight"].T)
    sums = features @ weights + first["bias"]
    inputs = np.flatnonzero(np.isin(team.encoder.sources, listed))
    own = features[:, inputs]
    change = (own[np.roll(np.arange(len(rows)), 1)] - own).tocoo()
    moved = inputs[change.col]
    cells, places = np.unique(team.encoder.sources[moved] * len(rows) + change.row, return_inverse=True)
    owners = np.append(np.arange(len(rows)), cells % len(rows))  # each row as it is, and then each cell's row
    by_cell = sparse.csr_array((change.data, (len(rows) + places, moved)), (len(owners), len(weights)))
    changed = by_cell @ weights
    for start in range(0, len(owners), _BLOCK):
        changed[start : start + _BLOCK] += sums[owners[start : start + _BLOCK]]
    rest = Model(member.model.layers[member.first_layer + 1 :])
    predictions = trainer.task.predictions(rest.predict(changed))
    return predictions[: len(rows)], cells, (predictions - predictions[owners])[len(rows) :]


def measured(trainer: Trainer, teams: Sequence[Team]) -> Importances:
    """For teams whose networks are those of the trainer's folds.

    A first look at some rows finds the columns that deserve more: the leading ones of a wide table, or else
    those whose rise is in doubt.
    """
    numbers = trainer.rows.values.numbers
    is_sparse = sparse.issparse(numbers)
    listed = teams[0].encoder.sources if is_sparse else np.arange(numbers.shape[1])
    cells_in_row = sparse.csr_array(numbers).nnz / numbers.shape[0] if is_sparse else len(listed)
    rows = int(np.clip(_CELLS / max(cells_in_row, 1), *_ROWS))
    rises, errors, changes = _on_rows(trainer, teams, listed, rows)
    if cells_in_row > 2 * _LEADING:
        again = np.sort(np.argsort(changes.sum(axis=1), kind="stable")[-_LEADING:])
    else:
        again = np.flatnonzero((rises > errors) & (rises <= _STANDARD_ERRORS * errors))
    more = min(_CELLS // (len(again) + 1), _MAX_ROWS, sum(len(fold.held_out) for fold in trainer.folds))
    if len(again) and more > 1.5 * rows:
        rises[again], errors[again], changes[again] = _on_rows(trainer, teams, listed[again], more)
    return Importances(np.where(rises > _STANDARD_ERRORS * errors, rises, 0), changes)


def _on_rows(
    trainer: Trainer, teams: Sequence[Team], listed: Array, total: int
) -> tuple[Array, Array, Array]:
    """The rises, their standard errors and the changes of the `listed` columns, from about so many rows."""
    columns = len(listed)
    size = total // len(trainer.folds) + 2
    random = np.random.default_rng(trainer.seed)
    rises = np.zeros(columns)
    rise_squares = np.zeros(columns)
    squares = np.zeros((columns, trainer.task.outputs))
    counted = 0.0
    for k, fold in enumerate(trainer.folds):
        rows = random.permutation(fold.held_out)[:size]
        parts = [_shuffled(trainer, team, team.members[k], rows, listed) for team in teams]
        before = sum(team.weight * own for team, (own, _, _) in zip(teams, parts, strict=True))
        cells = np.unique(np.concatenate([own for _, own, _ in parts]))
        effects = np.zeros((len(cells), trainer.task.outputs))
        for team, (_, own, effect) in zip(teams, parts, strict=True):
            effects[np.searchsorted(cells, own)] += team.weight * effect
        column, row = np.divmod(cells, len(rows))
        column = np.searchsorted(listed, column)
        targets = trainer.rows.targets[rows]
        weights = trainer.rows.weights_of(rows)
        before = np.asarray(before)
        rise = trainer.task.row_losses(before[row] + effects, targets[row])
        rise -= trainer.task.row_losses(before, targets)[row]
        rises += np.bincount(column, rise * weights[row], columns)
        rise_squares += np.bincount(column, (rise * weights[row]) ** 2, columns)
        np.add.at(squares, column, effects**2 * weights[row, None])
        counted += weights.sum()
    counted = counted or 1.0
    # If a column says nothing of the target, a row's loss is as likely to fall as to rise.
    return rises / counted, np.sqrt(rise_squares) / counted, np.sqrt(squares / counted)
