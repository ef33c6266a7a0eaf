"""What a row holds that training never showed: a gap, a category, or a number beyond the range."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from thinned.kernels.matrix import Array
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.values import UNSEEN, Values

_MIN_EXAMPLES = 10  # of gaps or rare categories, from which the networks and the calibration know them
UNKNOWN_SHARE = 0.85  # of a column's worth, that is lost with its value. A shuffle adds the variance twice.
# A row's reach is a column's worth times the standard deviations by which the row lies beyond its range.
RANGE_SHARE = 0.25  # of the reach, that is added to the deviation
EDGE_SHARE = 0.5  # of the geometric mean of reach and deviation: errors grow fastest just past the edge
MAX_DISTANCE = 1e6


def _with_gaps(values: Values, columns: Array) -> Array:
    """Those columns' numbers, with NaN for a blank text."""
    numbers = values.numbers[:, columns]
    for column, cells in values.texts.items():
        numbers[np.ix_(cells == "", columns == column)] = np.nan
    return numbers


class Novelty(NamedTuple):
    """For each of the `columns` that count. Its worth is the deviation of the change that a shuffle makes."""

    columns: Array
    is_category: Array
    knows_blanks: Array  # training had enough gaps or rare categories
    low: Array
    high: Array
    spread: Array  # infinite for a category, which has no range
    worth: Array  # (columns, targets), on the targets' standardised scale

    @staticmethod
    def learn(specs: Sequence[ColumnSpec], values: Values, worth: Array) -> Novelty:
        columns = np.flatnonzero(np.array([spec.is_used for spec in specs], bool) & worth.any(axis=1))
        is_category = np.array([spec.is_categorical for spec in specs], bool)[columns]
        numbers = _with_gaps(values, columns)
        blanks = np.where(is_category, numbers == UNSEEN, np.isnan(numbers)).sum(axis=0)
        with warnings.catch_warnings(action="ignore"):  # of a column that is empty in these rows
            low, first, last, high = np.nanquantile(numbers, [0, 0.02, 0.98, 1], axis=0).reshape(4, -1)
            # Without its ends, which a sentinel would stretch.
            unit = high / 2 - low / 2  # in which squares cannot overflow
            spread = np.nanstd(np.clip(numbers, first, last) / unit, axis=0) * unit
            spread = np.where(spread > 0, spread, high - low)
        spread = np.where(is_category | ~(spread > 0), np.inf, spread)
        knows_blanks = blanks >= _MIN_EXAMPLES
        return Novelty(
            columns,
            is_category,
            knows_blanks,
            np.nan_to_num(low),
            np.nan_to_num(high),
            spread,
            worth[columns],
        )

    def widened(self, deviation: Array, values: Values) -> Array:
        """Standard deviations (rows, targets), with what the model does not know of those rows."""
        numbers = _with_gaps(values, self.columns)
        is_unknown = np.where(self.is_category, numbers == UNSEEN, np.isnan(numbers)) & ~self.knows_blanks
        with np.errstate(over="ignore", invalid="ignore"):
            beyond = np.fmax(np.fmax(self.low - numbers, numbers - self.high) / self.spread, 0)
        variance = deviation**2
        squares = np.zeros_like(deviation)
        # Column by column, so that a row's sums are the same in any batch.
        for k in np.flatnonzero(is_unknown.any(axis=0) | beyond.any(axis=0)):
            variance += is_unknown[:, k, None] * (UNKNOWN_SHARE * self.worth[k]) ** 2
            squares += (np.minimum(beyond[:, k, None], MAX_DISTANCE) * self.worth[k]) ** 2
        reach = np.sqrt(squares)
        return np.asarray(np.sqrt(variance) + RANGE_SHARE * reach + EDGE_SHARE * np.sqrt(reach * deviation))
