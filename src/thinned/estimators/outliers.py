"""Outliers among a regression's targets: typos and sentinels, which a real tail does not give by chance."""

import re
import warnings

import numpy as np
from scipy import sparse

from thinned.kernels.matrix import Array
from thinned.tabular.values import Values

_GAP = 8  # An outlier lies so many times as far from the median as the next target.
_TAIL = 20  # The targets below a gap, which tell how heavy the tail is.
_MAX_CHANCE = 1e-3  # That such a tail leaves such a gap.
_MAX_TYPOS = 3  # More than these are a population, such as the total losses among claims.
_ROWS_PER_TYPO = 200
_SENTINEL = re.compile(r"-999+(\.9+)?")


def _above_a_gap(distances: Array, most: int) -> Array:
    """The rows, at most so many, that lie above a gap which the tail below it would hardly ever leave."""
    order = np.argsort(-distances)[: most + _TAIL + 1]
    logs = np.log(distances[order][distances[order] > 0])
    for count in range(min(most, len(logs) - _TAIL - 1), 0, -1):
        gap = logs[count - 1] - logs[count]
        # In a Pareto tail, each gap between logarithms times its rank is exponential (Hill 1975).
        excess = (logs[count : count + _TAIL] - logs[count + _TAIL]).sum()
        if gap > np.log(_GAP) and (excess / (excess + count * gap)) ** _TAIL < _MAX_CHANCE:
            return order[:count]
    return order[:0]


def _are_explained(rows: Array, values: Values) -> bool:
    """Whether some column sets these rows apart too, by twice the distance of any other row."""
    if sparse.issparse(values.numbers):
        return False
    is_other = np.ones(values.rows, bool)
    is_other[rows] = False
    for column in values.numbers.T:
        known = column[is_other & ~np.isnan(column)]
        if not len(known):
            continue
        centre = np.median(known / 2)
        own = np.abs(column[rows] / 2 - centre)
        if (own / 2 > np.abs(known / 2 - centre).max()).all():
            return True
        # Several rows may share a category, or a missing value, that no other row has.
        alike = np.isnan(column) if np.isnan(own[0]) else column == column[rows[0]]
        if len(rows) > 1 and np.array_equal(alike, ~is_other):
            return True
    return False


def _sentinels(y: Array) -> Array:
    """The rows that have a value such as -999, if it lies far below all others."""
    lowest = y.min()
    others = y[y > lowest]
    if not (len(others) and _SENTINEL.fullmatch(f"{lowest:.7g}")):
        return np.empty(0, int)
    is_far = others.min() - lowest > _GAP * (np.median(others) - others.min()) or others.min() >= 0
    return np.flatnonzero((y == lowest) & is_far)


def outlier_mask(columns: Array, values: Values) -> Array:
    """Booleans for the rows in which one of the targets, given as (rows, targets), is an outlier."""
    is_outlier = np.zeros(len(columns), bool)
    for y in columns.T:
        is_outlier[_sentinels(y)] = True
        rest = np.flatnonzero(~is_outlier)
        distances = y[rest] / 2 - np.median(y[rest] / 2)  # Halved, since a difference could overflow.
        for side in (distances, -distances):
            most = min(_MAX_TYPOS, 1 + int(np.count_nonzero(side > 0)) // _ROWS_PER_TYPO)
            rows = rest[_above_a_gap(side, most)]
            if len(rows) and not _are_explained(rows, values):
                is_outlier[rows] = True
    return is_outlier


def warn_of(targets: Array) -> None:
    """Tell the user of the outliers, given as their targets."""
    if len(targets):
        warnings.warn(
            f"{len(targets)} target(s), such as {targets[0]}, lie far beyond all others, and no column "
            'explains them. They are left out of training. If they are real, set outliers to "keep".',
            stacklevel=4,
        )
