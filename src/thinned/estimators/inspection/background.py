"""The reference rows that an explanation compares with: mean inputs of groups of like rows.

They are saved with the model, so none of them is a training row. The groups are of one size, and come from
halving the rows again and again, so that neighbours can be merged where fewer references will do.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from thinned.estimators.ensemble import Ensemble, FoldEnsemble
from thinned.estimators.fitted import Fitted
from thinned.estimators.targets import Numbers
from thinned.kernels.matrix import Array
from thinned.tabular.encoding import Features
from thinned.tabular.parsed import Values

GROUPS = 16
SMALLEST_GROUP = 10  # A saved reference is the mean of at least so many training rows.
_MAX_ROWS = 2048  # A larger table is sampled.
_POWER_ITERATIONS = 4


def as_sparse(features: Features) -> sparse.csr_array:
    if isinstance(features, np.ndarray):
        return sparse.csr_array(features)
    return sparse.csr_array((features.values, features.columns, features.starts), features.shape)


def _bisect(points: Array, rows: Array, groups: int) -> list[Array]:
    """Split the rows into so many groups, a power of 2. Each cut is across the direction of most variance."""
    if groups == 1:
        return [rows]
    centred = points[rows] - points[rows].mean(axis=0)
    along = centred[:, centred.var(axis=0).argmax()]
    for _ in range(_POWER_ITERATIONS):
        direction = np.einsum("r,ru->u", along, centred)  # The sums of BLAS would depend on its threads.
        along = np.einsum("ru,u->r", centred, direction / (np.abs(direction).max() or 1))
    halves = np.array_split(rows[np.argsort(along, kind="stable")], 2)
    return [group for half in halves for group in _bisect(points, half, groups // 2)]


def _floor_power_of_2(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def _group_means(ensemble: Ensemble, table: Values, smallest_group: int) -> list[Array]:
    """Return (groups, inputs) for each recipe. Rows are grouped by the leading recipe's first layer."""
    table = table.take(np.random.default_rng(0).permutation(table.rows)[:_MAX_ROWS])
    encoded = list(ensemble.encoded(table))
    fold_ensemble, features = max(encoded, key=lambda pair: pair[0].weight)
    points = as_sparse(features) @ fold_ensemble.members[0].dense_layers[0].weight.T
    groups = _bisect(
        points, np.arange(table.rows), _floor_power_of_2(min(GROUPS, table.rows // smallest_group))
    )
    sizes = [len(group) for group in groups]
    starts = np.cumsum([0, *sizes])
    means = sparse.csr_array((1 / np.repeat(sizes, sizes), np.concatenate(groups), starts))
    return [(means @ as_sparse(own)).toarray().astype(np.float32) for _, own in encoded]


def mean_prediction(fitted: Fitted, table: Values) -> Array:
    """Return (outputs,): the mean over all the rows, which is the base value of an explanation.

    The references cannot give it, since the prediction for a mean row is not the mean of the predictions.
    """
    blocks = gen_batches(table.rows, fitted.block_rows)
    sums = (predictions(fitted, table.take(rows)).sum(axis=0) for rows in blocks)
    return np.asarray(sum(sums) / table.rows)


def predictions(fitted: Fitted, table: Values) -> Array:
    """Return (rows, outputs): what is explained, as probabilities or in the units of y."""
    is_regression = isinstance(fitted.ensemble.task, Numbers)
    return fitted.in_blocks(fitted.means if is_regression else fitted.ensemble.predict, table)


def with_background(fitted: Fitted, table: Values, smallest_group: int = 1) -> Fitted:
    """Return a copy that compares with those rows."""
    references = _group_means(fitted.ensemble, table, smallest_group)
    return dataclasses.replace(fitted, references=references, base_values=mean_prediction(fitted, table))


def with_training_background(fitted: Fitted, table: Values) -> Fitted:
    """Return a copy with the background to save. A tiny table has none, nor has a sparse matrix."""
    if table.rows < SMALLEST_GROUP or sparse.issparse(table.numbers):
        return dataclasses.replace(fitted, references=(), base_values=None)
    return with_background(fitted, table, SMALLEST_GROUP)


def empty_row(fitted: Fitted) -> Values:
    """Return the default background of a sparse matrix."""
    return Values(sparse.csr_array((1, fitted.columns)))


def suit(references: Sequence[Array], fold_ensembles: Sequence[FoldEnsemble]) -> bool:
    """Return whether a file's references are what a fit gives for such fold ensembles."""
    if not references:
        return True
    groups = _floor_power_of_2(len(references[0]))
    shapes = [(groups, fold_ensemble.encoder.width) for fold_ensemble in fold_ensembles]
    return [own.shape for own in references] == shapes and all(own.dtype == np.float32 for own in references)


def merged(references: Array, limit: int) -> Array:
    """Return fewer references, each the mean of neighbours. At least one is left."""
    groups = _floor_power_of_2(min(limit, len(references)))
    return np.asarray(references.reshape(groups, -1, references.shape[1]).mean(axis=1))
