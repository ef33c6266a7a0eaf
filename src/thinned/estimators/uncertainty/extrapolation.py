"""What a row holds that training never showed: a missing value, a category, or a number out of range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinned.kernels.curves import VALUE
from thinned.kernels.matrix import Array
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import sentinels
from thinned.tabular.encoding.coarsening import bounds, replacements
from thinned.tabular.parsed import UNSEEN, Values

_MIN_EXAMPLES = 10  # From so many missing values or rare categories, the calibration knows them.
UNKNOWN_SHARE = 0.85  # This share of a column's importance is lost with its value. A shuffle counts twice.
# A row's reach is a column's importance times the spreads by which the row is out of range.
_SPREAD = 2.0  # A spread is so many standard deviations. With fewer, intervals cover more but score worse.
RANGE_SHARE = 0.25  # This share of the reach is added to the deviation.
# Errors grow fastest just past the edge, so a share of the geometric mean of reach and deviation is added.
EDGE_SHARE = 0.5
MAX_DISTANCE = 1e6


def _numbers_with_nan(values: Values, columns: Array) -> Array:
    """Return those columns' numbers, with NaN for a blank text."""
    numbers = values.numbers[:, columns]
    for column, cells in values.texts.items():
        numbers[np.ix_(cells == "", columns == column)] = np.nan
    return numbers


def _range_and_spread(distinct: Array, counts: Array) -> tuple[float, float, float]:
    """Return a column's ends and spread, from its value counts. A constant has an infinite spread."""
    if len(distinct) < 2:
        return 0.0, 0.0, np.inf
    low, high = bounds(distinct, counts).tolist()
    unit = high / 2 - low / 2  # In this unit, squares cannot overflow.
    scaled = np.repeat(replacements(distinct, counts), counts) / unit
    # The ends are clipped, since an outlier would stretch the spread.
    first, last = np.quantile(scaled, [0.02, 0.98])
    deviation = float(np.clip(scaled, first, last).std()) if first < last else 2.0
    return low, high, _SPREAD * deviation * unit


def reach_that_adds(extra: Array, deviation: Array) -> Array:
    """Return the reach at which `Novelty.widened` adds `extra` to a deviation."""
    edge = EDGE_SHARE * np.sqrt(deviation)
    root = (np.sqrt(edge**2 + 4 * RANGE_SHARE * extra) - edge) / (2 * RANGE_SHARE)
    return np.where(extra > 0, root**2, 0.0)


class Novelty(NamedTuple):
    """What training showed of each of the `columns` that matter to the prediction.

    `importance` is, for each column, the standard deviation of the change that shuffling it makes.
    """

    columns: Array
    is_category: Array
    knows_blanks: Array  # Training had enough missing values or rare categories.
    low: Array
    high: Array
    spread: Array  # It is infinite for a category, which has no range.
    importance: Array  # (columns, targets), on the targets' standardised scale
    sentinel_columns: Array  # These are indices into `columns`.
    sentinels: Array  # Training showed these values too, though they lie beyond the range.

    @staticmethod
    def learn(specs: Sequence[ColumnSpec], values: Values, importances: Array) -> Novelty:
        columns = np.flatnonzero(np.array([spec.is_used for spec in specs], bool) & importances.any(axis=1))
        is_category = np.array([spec.is_categorical for spec in specs], bool)[columns]
        n_unknown = np.zeros(len(columns), int)
        low, high, spread = np.tile([[0.0], [0.0], [np.inf]], len(columns))
        sentinel_columns = []
        tables = [np.empty((0, 3))]
        for k in range(len(columns)):
            column = _numbers_with_nan(values, columns[k : k + 1])[:, 0]
            n_unknown[k] = np.count_nonzero(column == UNSEEN if is_category[k] else np.isnan(column))
            if not is_category[k]:
                table, distinct, counts = sentinels.separated(column)
                low[k], high[k], spread[k] = _range_and_spread(distinct, counts)
                sentinel_columns += [k] * len(table)
                tables.append(table)
        knows_blanks = n_unknown >= _MIN_EXAMPLES
        found = np.array(sentinel_columns, np.int64), np.concatenate(tables)[:, VALUE]
        return Novelty(columns, is_category, knows_blanks, low, high, spread, importances[columns], *found)

    def widened(self, deviation: Array, values: Values) -> Array:
        """Widen standard deviations (rows, targets) by what the model does not know of those rows."""
        numbers = _numbers_with_nan(values, self.columns)
        is_unknown = np.where(self.is_category, numbers == UNSEEN, np.isnan(numbers)) & ~self.knows_blanks
        with np.errstate(over="ignore", invalid="ignore"):
            beyond = np.fmax(np.fmax(self.low - numbers, numbers - self.high) / self.spread, 0)
            for k, value in zip(self.sentinel_columns, self.sentinels, strict=True):
                distances = sentinels.distances(numbers[:, k], value) / self.spread[k]
                beyond[:, k] = np.fmin(beyond[:, k], distances)
        variance = deviation**2
        squares = np.zeros_like(deviation)
        # This goes column by column, so that a row's sums are the same in any batch.
        for k in np.flatnonzero(is_unknown.any(axis=0) | beyond.any(axis=0)):
            variance += is_unknown[:, k, None] * (UNKNOWN_SHARE * self.importance[k]) ** 2
            squares += (np.minimum(beyond[:, k, None], MAX_DISTANCE) * self.importance[k]) ** 2
        reach = np.sqrt(squares)
        return np.asarray(np.sqrt(variance) + RANGE_SHARE * reach + EDGE_SHARE * np.sqrt(reach * deviation))
