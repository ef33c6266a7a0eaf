"""Outliers among a regression's targets: typos and sentinels, which a real tail does not give by chance."""

import re
import warnings

import numpy as np
from scipy import sparse

from thinned.kernels.matrix import Array
from thinned.tabular.parsed import Values

_MIN_GAP_RATIO = 8  # An outlier lies so many times as far from the median as the next target.
_TAIL_ROWS = 20  # So many targets below a gap tell how heavy the tail is.
_MAX_P_VALUE = 5e-3  # A gap counts if such a tail would leave it less often than this.
_MAX_TYPOS = 3  # More than these are a population, such as the total losses among claims.
_ROWS_PER_TYPO = 200
_FEW_APART = 5  # So many rows, or the share below, may each stand out in some column and still be rare.
_MAX_SHARE_APART = 0.01
_SENTINEL = re.compile(r"-999+(\.9+)?")


def _above_a_gap(distances: Array, max_rows: int) -> Array:
    """Return up to `max_rows` rows that lie above a gap which the tail below would hardly ever leave."""
    wanted = min(max_rows + _TAIL_ROWS + 1, len(distances))
    farthest = np.argpartition(-distances, wanted - 1)[:wanted]
    order = farthest[np.argsort(-distances[farthest])]
    logs = np.log(distances[order][distances[order] > 0])
    for count in range(min(max_rows, len(logs) - _TAIL_ROWS - 1), 0, -1):
        gap = logs[count - 1] - logs[count]
        # In a Pareto tail, each gap between logarithms times its rank is exponential (Hill 1975).
        excess = (logs[count : count + _TAIL_ROWS] - logs[count + _TAIL_ROWS]).sum()
        if gap > np.log(_MIN_GAP_RATIO) and (excess / (excess + count * gap)) ** _TAIL_ROWS < _MAX_P_VALUE:
            return order[:count]
    return order[:0]


def _extreme_rows(column: Array, count: int) -> Array:
    """Return so many rows, in order, if they lie twice as far from the median as any other row."""
    known = np.flatnonzero(~np.isnan(column))
    if len(known) <= count:
        return known[:0]
    distances = np.abs(column[known] / 2 - np.median(column[known] / 2))
    order = np.argpartition(-distances, count)
    is_apart = distances[order[:count]].min() / 2 > distances[order[count]]
    return np.sort(known[order[:count]]) if is_apart else known[:0]


def _are_explained_by_a_feature(rows: Array, values: Values) -> bool:
    """Whether some column sets these rows apart too, which it would hardly do by chance."""
    if sparse.issparse(values.numbers):
        return False
    rows = np.sort(rows)
    groups = {tuple(_extreme_rows(column, len(rows))) for column in values.numbers.T} - {()}
    if len(rows) == 1:
        # Among many skewed or rare columns, one or another sets many an ordinary row apart.
        return tuple(rows) in groups and len(groups) <= max(_FEW_APART, _MAX_SHARE_APART * values.rows)
    if tuple(rows) in groups:
        return True
    # Several rows may share a category, or a missing value, that no other row has.
    for column in values.numbers.T:
        alike = np.isnan(column) if np.isnan(column[rows[0]]) else column == column[rows[0]]
        if np.array_equal(np.flatnonzero(alike), rows):
            return True
    return False


def _sentinel_rows(y: Array) -> Array:
    """Return the rows that have a value such as -999, if it lies far below all others."""
    lowest = y.min()
    others = y[y > lowest]
    if not (len(others) and _SENTINEL.fullmatch(f"{lowest:.7g}")):
        return np.empty(0, int)
    is_far = others.min() - lowest > _MIN_GAP_RATIO * (np.median(others) - others.min()) or others.min() >= 0
    return np.flatnonzero((y == lowest) & is_far)


def outlier_mask(columns: Array, values: Values) -> Array:
    """Return a mask of the rows in which a target is an outlier. `columns` is (rows, targets)."""
    is_outlier = np.zeros(len(columns), bool)
    for y in columns.T:
        is_outlier[_sentinel_rows(y)] = True
        rest = np.flatnonzero(~is_outlier)
        distances = y[rest] / 2 - np.median(y[rest] / 2)  # Halving prevents an overflow.
        for side in (distances, -distances):
            max_rows = min(_MAX_TYPOS, 1 + int(np.count_nonzero(side > 0)) // _ROWS_PER_TYPO)
            rows = rest[_above_a_gap(side, max_rows)]
            if len(rows) and not _are_explained_by_a_feature(rows, values):
                is_outlier[rows] = True
    return is_outlier


def warn_of(targets: Array) -> None:
    """Tell the user of the outliers, given as their targets."""
    if len(targets):
        warnings.warn(
            f"{len(targets)} target(s), such as {targets[0]}, lie far beyond all others, and no column "
            "explains them. They are left out of training as outliers. If they are real, set outliers "
            'to "keep".',
            stacklevel=4,
        )
