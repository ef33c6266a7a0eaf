"""Each repeated, distant value gets an indicator input, so it may be a sentinel or a real price.

An indicator is triangular: it is 1 at its value, and falls to 0 at the neighbouring values of training. So a
float32 copy of -99.9 counts as -99.9, and a price of 98 is encoded almost as 99 is.
"""

from collections.abc import Iterable

import numpy as np

from thinned.kernels.curves import VALUE
from thinned.tabular.encoding.coarsening import replacements, value_counts
from thinned.tabular.parsed import Array, Tensor

FLOAT32_ERROR = float(np.finfo(np.float32).eps)  # This is relative to the value.
_MAX_SENTINELS = 8  # Of one column, the most frequent are kept.
_MAX_CLUSTER = 5  # More distinct values than this, close together, are a second mode of the column.
_MIN_SHARE_IF_WIDE = 0.05
_FEW_VALUES = 8  # A spread that is measured on few values is uncertain, so the gap must be wider.


def _distant(values: Array) -> Array:
    """Return which of three or more distinct, ascending values lie in a small cluster beyond a wide gap.

    The spread is that of the shortest half of the distinct values, so it does not matter how many rows have a
    sentinel. The gap must also grow with the distance, as the gaps of a heavy tail do.
    """
    quarters = values / 4  # Their differences, and sums of two of those, cannot overflow.
    half = (len(values) + 1) // 2
    widths = quarters[half - 1 :] - quarters[: len(values) - half + 1]
    start = int(widths.argmin())
    distances = np.abs(quarters - quarters[start + half // 2])
    excess = np.diff(quarters) - np.minimum(distances[:-1], distances[1:]) / 2
    is_gap = excess / (1 + _FEW_VALUES / half) > widths[start]
    clusters = np.concatenate([[0], np.cumsum(is_gap)])
    is_small = np.bincount(clusters) <= _MAX_CLUSTER
    is_small[clusters[start]] = False
    return np.asarray(is_small[clusters])


def separated(column: Array, is_wide: bool = False) -> tuple[Array, Array, Array]:
    """Return a column's table of sentinels (sentinels, 3), and the `value_counts` of its other values.

    A table that `is_wide`, such as one of pixels, affords indicators only for frequent values. Its zeros stay
    zeros, which the products skip.
    """
    values, counts = value_counts(column)
    if len(values) < 3 or counts.max() == 1:
        return np.empty((0, 3)), values, counts
    is_sentinel = _distant(values) & (counts > 1)
    if is_wide:
        is_sentinel &= (values != 0) & (counts >= _MIN_SHARE_IF_WIDE * counts.sum())
    found = np.flatnonzero(is_sentinel)
    if not len(found):
        return np.empty((0, 3)), values, counts
    found = np.sort(found[np.argsort(-counts[found], kind="stable")[:_MAX_SENTINELS]])
    is_other = np.ones(len(values), bool)
    is_other[found] = False
    others = replacements(values[is_other], counts[is_other])
    stops = np.unique(np.concatenate([[-np.inf, np.inf], values[found], others]))
    indices = np.searchsorted(stops, values[found])
    table = np.stack([stops[indices - 1], stops[indices], stops[indices + 1]], axis=1)
    return table, values[is_other], counts[is_other]


def of_columns(numbers: Array, columns: Iterable[int]) -> tuple[Array, Array]:
    """Return the column and the value of each sentinel in those columns of a table."""
    found = [(k, value) for k in columns for value in separated(numbers[:, k])[0][:, VALUE]]
    return np.array([k for k, _ in found], np.int64), np.array([value for _, value in found], np.float64)


def distances(x: Array, values: Array) -> Array:
    """Return how far `x` (rows, sentinels) is from the sentinels' values. A float32 copy of one gives 0."""
    with np.errstate(over="ignore"):
        return np.asarray(np.maximum(np.abs(x - values) - FLOAT32_ERROR * np.abs(values), 0))


def exported_indicators(x: Tensor, table: Array) -> Tensor:
    """Return the indicators of `x` (rows, sentinels) in an ONNX graph, from 0 to 1. NaN gives 0."""
    below, value, above = table.T / 2
    offsets = x * 0.5 - value
    fallen = (offsets / (below - value)).op("Max", offsets / (above - value))
    return (fallen * -1.0 + 1.0).op("Max", 0.0).where(x.is_known())
