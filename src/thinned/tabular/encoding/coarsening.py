"""The rule that keeps a cell that occurs once out of a model file.

Every order statistic that a model stores, such as a median or a knot, is taken from the
coarsened column. So it is a value that repeats, or the mean of two cells, which tells neither. A bound
that must cover every cell is rounded outwards instead.
"""

import numpy as np

from thinned.tabular.parsed import Array

_STEPS_IN_OCTAVE = 8


def replacements(values: Array, counts: Array) -> Array:
    """What stands for each of a column's distinct, ascending `values`, which occur `counts` times.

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
    """Positive sizes, raised by up to 9% to irrational powers of 2, which no cell is likely to equal."""
    steps = np.ceil(np.log2(sizes) * _STEPS_IN_OCTAVE - 0.5) + 0.5
    with np.errstate(over="ignore"):
        return np.asarray(np.minimum(np.exp2(steps / _STEPS_IN_OCTAVE), np.finfo(float).max))


def bounds(values: Array, counts: Array) -> Array:
    """A range around two or more distinct, ascending values. An end that occurs once is moved outwards."""
    ends = values[[0, -1]]
    middle = replacements(values, counts).repeat(counts)[[(counts.sum() - 1) // 2, counts.sum() // 2]]
    centre = (middle / 2).sum()
    distances = np.abs(ends / 2 - centre / 2).clip(np.finfo(float).tiny)  # Halves cannot overflow.
    with np.errstate(over="ignore"):
        moved = np.nan_to_num((centre / 2 + rounded_up(distances) * [-1, 1]) * 2)
    return np.where(counts[[0, -1]] > 1, ends, moved)


def coarsened(column: Array, rows: Array | slice = slice(None)) -> Array:
    """Those rows of a column, with each cell that occurs once in the column replaced. NaN stays."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    # NaN sorts after every value, and so finds the entry that is appended.
    table = np.append(replacements(values, counts), np.nan)
    return np.asarray(table[np.searchsorted(values, column[rows])])
