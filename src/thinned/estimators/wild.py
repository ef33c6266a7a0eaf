"""Wild targets: a few that lie far beyond a gap, as slips and markers do, and that no column explains."""

import warnings

import numpy as np
from scipy import sparse

from thinned.kernels.matrix import Array
from thinned.tabular.values import Values

_MIN_ROWS = 30
_MAX_SHARE = 0.02  # of the rows, on each side
_GAP = 8  # times as far from the median as the next target. The tail of a log-normal rarely has such a gap.
_MIN_TO_EXPLAIN = 4


def _beyond_a_gap(distances: Array) -> Array:
    """The rows with the largest distances, down to the lowest gap."""
    order = np.argsort(-distances)[: max(3, int(_MAX_SHARE * len(distances))) + 1]
    ranked = distances[order]
    # What is left must have a spread of its own, or the rare values are all that there is to learn.
    gaps = np.flatnonzero(
        (ranked[:-1] / _GAP > np.maximum(ranked[1:], np.quantile(np.abs(distances), 0.9))) & (ranked[1:] > 0)
    )
    return order[: gaps[-1] + 1] if len(gaps) else order[:0]


def _are_explained(rows: Array, values: Values) -> bool:
    """Whether, in some column, few other rows lie within the range of those."""
    if len(rows) < _MIN_TO_EXPLAIN or sparse.issparse(values.numbers):
        return False
    own = values.numbers[rows]
    inside = (own.min(axis=0) <= values.numbers) & (values.numbers <= own.max(axis=0))
    counts = inside.sum(axis=0)
    expected = (counts / values.rows) ** (len(rows) - 1) * len(rows) * len(counts)
    return bool(((counts > 0) & (expected < 1e-3)).any())


def wild_rows(columns: Array, values: Values) -> Array:
    """Booleans for the rows in which one of the targets, given as (rows, targets), is wild."""
    is_wild = np.zeros(len(columns), bool)
    for y in columns.T if len(columns) >= _MIN_ROWS else ():
        distances = y / 2 - np.median(y / 2)  # halved, since the differences themselves could overflow
        for side in (distances, -distances):
            rows = _beyond_a_gap(side)
            is_wild[rows] |= not _are_explained(rows, values)
    return is_wild


def warn_of(wild_targets: Array) -> None:
    if len(wild_targets):
        warnings.warn(
            f"{len(wild_targets)} target(s), such as {wild_targets[0]}, lie far beyond all others, and no "
            "column explains them. They are left out of training.",
            stacklevel=5,
        )
