"""Some numbers are really codes or locations: their values repeat, and each has an effect of its own."""

import numpy as np
import pandas as pd

from thinned.tabular.columns.spec import MAX_LEVELS
from thinned.tabular.encoding.categories import FEW_LEVELS
from thinned.tabular.parsed import UNSEEN, Array, Tensor

_FLOAT32_INTEGERS = 2.0**24  # Beyond it, float32 would merge consecutive identifiers.
_STANDARD_ERRORS = 5.0  # Second differences overlap, so these are about 3.6 true ones.
_MIN_ROUGH_SHARE = 0.02  # With less of the variance between the values, an effect counts as smooth.


def _rounded(cells: Array) -> Array:
    """Round to float32, so that a float32 copy of a value counts as that value. Large numbers stay."""
    with np.errstate(over="ignore"):
        return np.where(np.abs(cells) < _FLOAT32_INTEGERS, cells.astype(np.float32), cells)


def repeated_values(cells: Array) -> Array:
    """Return the rounded values that occur more than once, in ascending order."""
    values, counts = np.unique(cells[~np.isnan(cells)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts > 1), MAX_LEVELS)]
    return np.unique(_rounded(values[commonest]))


def codes_among(values: Array, cells: Array) -> Array:
    """Return each cell's index among the `repeated_values`, or UNSEEN."""
    rounded = _rounded(cells)
    indices = np.minimum(np.searchsorted(values, rounded), len(values) - 1)
    return np.where(values[indices] == rounded, indices, UNSEEN)


def exported_codes_among(values: Array, cells: Tensor) -> Tensor:
    """Return `codes_among` in an ONNX graph. No operator looks up a float64, so it is a binary search."""
    is_small = cells.op("Abs").op("Less", _FLOAT32_INTEGERS, dtype=bool)
    rounded = cells.cast(np.float32).cast(np.float64).where(is_small, cells)
    table = cells.graph.constant(values, np.float64)
    indices = cells.graph.constant(0, np.int64)
    remaining = len(values)
    while half := remaining // 2:
        middle = indices + half
        indices = indices.where(rounded.op("Less", table.op("Gather", middle), dtype=bool), middle)
        remaining -= half
    return indices.where(rounded.op("Equal", table.op("Gather", indices), dtype=bool), UNSEEN)


def has_own_effects(cells: Array, targets: Array, weights: Array, halves: Array) -> bool:
    """Return whether the mean targets of many repeated values jump from each value to the next.

    `targets` is (rows, targets), and `halves` puts each row in half 0 or 1. Second differences along the
    values remove a smooth effect. What remains agrees between the halves only if it is not noise. The sum of
    its products is judged by their own sizes, so neither a few thresholds nor a few outliers can pass.
    """
    codes, values = pd.factorize(cells)
    bins = 2 * (codes + 1) + halves  # The first two bins take the missing values.

    def sums(terms: Array) -> Array:
        return np.bincount(bins, terms, 2 * len(values) + 2).reshape(-1, 2)[1:]

    totals = sums(weights)
    shared = np.flatnonzero(totals.all(axis=1))
    if len(shared) <= FEW_LEVELS:
        return False
    shared = shared[np.argsort(values[shared])]
    totals = totals[shared]
    means = np.stack([sums(weights * column)[shared] / totals for column in targets.T], axis=2)
    noise = (1 / totals).sum(axis=1)
    precisions = 1 / np.convolve(noise, [1, 4, 1], "valid")
    # For independent effects, a second difference has six times their variance.
    products = precisions * np.diff(means, 2, axis=0).prod(axis=1).sum(axis=1) / 6
    deviations = means[1:-1] - np.average(means[1:-1], 0, precisions)
    between = (precisions * deviations.prod(axis=1).sum(axis=1)).sum()
    standard_error = np.sqrt(np.square(products).sum())
    return bool(products.sum() > max(_STANDARD_ERRORS * standard_error, _MIN_ROUGH_SHARE * between))
