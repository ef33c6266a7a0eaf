"""Coarsening keeps a cell that occurs once out of a model file.

Every order statistic that a model stores, such as a median or a knot, is taken from the
coarsened column. So it is a value that repeats, or the mean of two cells, which tells neither. A bound
that must cover every cell is rounded outwards instead.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from thinned.tabular.parsed import Array

_STEPS_IN_OCTAVE = 8
MAX_DISTINCT = 1 << 15  # A column with more distinct values is described by a sample of it.
_END_VALUES = 64  # So many distinct values at each end are always in that sample.


def value_counts(column: Array) -> tuple[Array, Array]:
    """Return a column's distinct values in ascending order, without NaN, and their counts.

    Beyond `MAX_DISTINCT` values, they are those of a sample at even steps through the sorted column. It has
    the outermost values too, and shows whether they repeat, since bounds and sentinels rest on those.
    """
    cells = np.sort(column)
    cells = cells[: np.searchsorted(cells, np.nan)]  # NaN sorts last.
    is_first = np.ones(len(cells), bool)
    is_first[1:] = cells[1:] != cells[:-1]
    firsts = np.flatnonzero(is_first)
    if len(firsts) <= MAX_DISTINCT:
        return cells[firsts], np.diff(firsts, append=len(cells))
    ends = np.concatenate([firsts[:_END_VALUES], firsts[-_END_VALUES:]])
    seconds = np.minimum(ends + 1, len(cells) - 1)
    steps = np.arange(0, len(cells), math.ceil(len(firsts) / MAX_DISTINCT))
    return np.unique(cells[np.union1d(steps, [ends, seconds])], return_counts=True)


def at_ranks(values: Array, counts: Array, ranks: ArrayLike) -> Array:
    """Return the cells at those indices of a sorted column, which has each of `values` so many times."""
    return np.asarray(values[np.searchsorted(np.cumsum(counts), ranks, side="right")])


def replacements(values: Array, counts: Array) -> Array:
    """Return what stands for each of a column's distinct, ascending `values`, which occur `counts` times.

    A value that repeats stays. Neighbours that occur once are averaged in pairs, and one that has no partner
    takes the nearest of the other results.
    """
    is_single = counts == 1
    if not is_single.any():
        return values
    indices = np.arange(len(values))
    last_repeated = np.maximum.accumulate(np.where(is_single, -1, indices))
    opens_pair = (indices - last_repeated) % 2 == 1
    firsts = np.flatnonzero(opens_pair[:-1] & is_single[1:])
    result = np.where(is_single, np.nan, values)
    result[firsts] = values[firsts] / 2 + values[firsts + 1] / 2  # The sum itself could overflow.
    result[firsts + 1] = result[firsts]

    is_unpaired = np.isnan(result)
    kept = result[~is_unpaired]
    if not len(kept):  # The column has a single cell.
        return np.zeros(1)
    boundaries = kept[:-1] / 2 + kept[1:] / 2
    result[is_unpaired] = kept[np.searchsorted(boundaries, values[is_unpaired])]
    return result


def rounded_up(sizes: Array) -> Array:
    """Raise positive sizes by up to 9% to irrational powers of 2, which no cell is likely to equal."""
    steps = np.ceil(np.log2(sizes) * _STEPS_IN_OCTAVE - 0.5) + 0.5
    with np.errstate(over="ignore"):
        return np.asarray(np.minimum(np.exp2(steps / _STEPS_IN_OCTAVE), np.finfo(float).max))


def bounds(values: Array, counts: Array) -> Array:
    """Return a range around two or more distinct, sorted values. An end that occurs once moves outwards."""
    ends = values[[0, -1]]
    middle = at_ranks(replacements(values, counts), counts, [(counts.sum() - 1) // 2, counts.sum() // 2])
    centre = (middle / 2).sum()
    distances = np.abs(ends / 2 - centre / 2).clip(np.finfo(float).tiny)  # Halves cannot overflow.
    with np.errstate(over="ignore"):
        moved = np.nan_to_num((centre / 2 + rounded_up(distances) * [-1, 1]) * 2)
    return np.where(counts[[0, -1]] > 1, ends, moved)


def coarsened(column: Array, rows: Array | slice = slice(None)) -> Array:
    """Return those rows of a column, with each cell that occurs once in the column replaced. NaN stays."""
    cells = column[rows]
    values = np.unique(cells[~np.isnan(cells)])
    ordered = np.sort(column)
    counts = np.searchsorted(ordered, values, side="right") - np.searchsorted(ordered, values)
    # NaN sorts after every value, and so finds the entry that is appended.
    table = np.append(replacements(values, counts), np.nan)
    return np.asarray(table[np.searchsorted(values, cells)])
