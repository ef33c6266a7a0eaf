"""What each column is worth: how held-out predictions change when its values are shuffled among the rows.

A column reaches a network only through its part of the first layer's sum. So nothing is encoded again, and
the first layer is computed only for the cells that change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from thinned.estimators.ensemble import Member, Team
from thinned.estimators.training import Trainer
from thinned.kernels.matrix import Array
from thinned.model import Model

_CELLS = 60_000  # that are shuffled, in all folds
_ROWS = 100, 2000  # the fewest and the most


class Importances(NamedTuple):
    """A sparse matrix may have billions of columns, so for it these are only of its encoder's `sources`."""

    losses: Array  # (columns,): by how much the held-out loss rises, and 0 if it does not
    changes: Array  # (columns, outputs): the root mean square of the change in the predictions


def _shuffled(
    trainer: Trainer, team: Team, member: Member, rows: Array, partners: Array
) -> tuple[Array, Array, Array]:
    """The predictions; the cells, as column * rows + row, that a shuffle changes; and each one's effect."""
    features = sparse.csr_array(trainer.features(team)[rows])
    first = member.model.layers[member.first_layer]
    rest = Model(member.model.layers[member.first_layer + 1 :])
    sums = Model([first]).predict(features)
    before = trainer.task.predictions(rest.predict(sums))
    change = (features[partners] - features).tocoo()
    cells, places = np.unique(team.encoder.sources[change.col] * len(rows) + change.row, return_inverse=True)
    by_cell = sparse.csr_array((change.data, (places, change.col)), (len(cells), features.shape[1]))
    weights = np.ascontiguousarray(first.tensors()["weight"].T)
    after = trainer.task.predictions(rest.predict(sums[cells % len(rows)] + by_cell @ weights))
    return before, cells, after - before[cells % len(rows)]


def measured(trainer: Trainer, teams: Sequence[Team]) -> Importances:
    """For teams whose networks are those of the trainer's folds."""
    numbers = trainer.rows.values.numbers
    listed = teams[0].encoder.sources if sparse.issparse(numbers) else np.arange(numbers.shape[1])
    columns = len(listed)
    cells_in_row = sparse.csr_array(numbers).nnz / numbers.shape[0] if sparse.issparse(numbers) else columns
    size = int(np.clip(_CELLS / max(cells_in_row, 1), *_ROWS)) // len(trainer.folds) + 2
    random = np.random.default_rng(trainer.seed)
    rises = np.zeros(columns)
    squares = np.zeros((columns, trainer.task.outputs))
    counted = 0.0
    for k, fold in enumerate(trainer.folds):
        rows = random.permutation(fold.held_out)[:size]
        partners = np.roll(np.arange(len(rows)), 1)
        parts = [_shuffled(trainer, team, team.members[k], rows, partners) for team in teams]
        before = sum(team.weight * own for team, (own, _, _) in zip(teams, parts, strict=True))
        cells = np.unique(np.concatenate([own for _, own, _ in parts]))
        effects = np.zeros((len(cells), trainer.task.outputs))
        for team, (_, own, effect) in zip(teams, parts, strict=True):
            effects[np.searchsorted(cells, own)] += team.weight * effect
        column, row = np.divmod(cells, len(rows))
        column = np.searchsorted(listed, column)
        targets = trainer.rows.targets[rows]
        weights = np.ones(len(rows)) if trainer.rows.weights is None else trainer.rows.weights[rows]
        before = np.asarray(before)
        rise = trainer.task.row_losses(before[row] + effects, targets[row])
        rise -= trainer.task.row_losses(before, targets)[row]
        rises += np.bincount(column, rise * weights[row], columns)
        np.add.at(squares, column, effects**2 * weights[row, None])
        counted += weights.sum()
    counted = counted or 1.0
    return Importances(np.maximum(rises / counted, 0), np.sqrt(squares / counted))
