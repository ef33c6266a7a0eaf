"""Which rows are held out together: the one way in which rows are split into folds."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from thinned.kernels.matrix import Array
from thinned.tabular.parsed import Values

# Equal rows are copies if they are so much commoner than independent columns would make them,
_TIMES_CHANCE = 20
_NEAR_MISSES = 0.25  # and if for each such pair there are at most so many that differ in just one column
_MAX_LEVELS = 20  # of a small column
_MIN_DIFFERENT = 10  # rows, below which too little is left to split
_BANDS = 8  # of a sparse matrix's columns, which each stand for one column
SAMPLE_ROWS = 100_000  # A few parameters are learned as well from so many rows as from any more.


class Fold(NamedTuple):
    train: Array
    held_out: Array


def sample(rows: int) -> Array:
    """Return ascending indices of all of so many rows, or of a fixed random sample of `SAMPLE_ROWS`."""
    if rows <= SAMPLE_ROWS:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, SAMPLE_ROWS, replace=False))


def stratified(
    strata: Array, count: int, seed: int, groups: Array | None = None, share: float = 0.2
) -> list[Fold]:
    """Assign rows, or whole groups, to folds in turn, stratum by stratum. It takes a class of one row too.

    With a count of 1, the one fold holds out that share. There are never more folds than rows or groups.
    """
    if groups is not None:
        codes = pd.factorize(groups, use_na_sentinel=False)[0]
        strata = strata[np.unique(codes, return_index=True)[1]]
    n = len(strata)
    if n < 2:
        raise ValueError(
            f"There is only 1 {'sample' if groups is None else 'group'}, so nothing can be held out."
        )
    turn = np.empty(n, np.intp)
    turn[np.lexsort((np.random.default_rng(seed).random(n), strata))] = np.arange(n)
    if groups is not None:
        turn = turn[codes]
    if (count := min(count, n)) > 1:
        held = [turn % count == k for k in range(count)]
    else:
        held = [np.isin(turn, np.linspace(0, n - 1, int(np.clip(round(share * n), 1, n - 1))).round())]
    # The folds together list every row `count` times, so the width of an index matters on a large table.
    rows = np.arange(len(turn), dtype=np.int32 if len(turn) < 2**31 else np.int64)
    return [Fold(rows[~is_held], rows[is_held]) for is_held in held]


def units_of(groups: Array | None, times: Array | None = None) -> Array | None:
    """Number the rows for cross-fitting, whose parts are runs of these numbers.

    Times keep their order, so that a part is a stretch of time. Groups come in a random order.
    """
    if times is not None:
        return np.asarray(np.unique(times, return_inverse=True)[1])
    if groups is None:
        return None
    codes, labels = pd.factorize(groups, use_na_sentinel=False)
    return np.asarray(np.random.default_rng(0).permutation(len(labels))[codes])


def of_originals(groups: Array, copied: Array) -> Array:
    """Return, for each row, the number of the group in which the first of its duplicates lies."""
    own, shared = (pd.factorize(labels, use_na_sentinel=False)[0] for labels in (groups, copied))
    return np.asarray(own[np.unique(shared, return_index=True)[1]][shared])


def joined(groups: Array, copied: Array) -> Array:
    """Return a label for each row, which is the same across all groups that duplicates link."""
    own = pd.factorize(groups, use_na_sentinel=False)[0]
    originals = of_originals(groups, copied)
    links = sparse.coo_array((np.ones(len(own)), (own, originals)), shape=(own.max() + 1,) * 2)
    return np.asarray(csgraph.connected_components(links, directed=False)[1][own])


def in_time_order(times: Array, count: int) -> list[Fold]:
    """Each fold holds out a stretch of the later half, and trains on all before it. Ties stay together."""
    moments, ranks, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(moments) < 2:
        raise ValueError("All rows have the same time, so none can be held out as later. Leave the time out.")
    rows_before = np.cumsum(sizes) - sizes
    starts = np.searchsorted(rows_before, np.linspace(0.5, 1, count, endpoint=False) * len(times))
    edges = [*np.unique(starts.clip(1, len(moments) - 1)), len(moments)]
    return [
        Fold(np.flatnonzero(ranks < start), np.flatnonzero((start <= ranks) & (ranks < end)))
        for start, end in itertools.pairwise(edges)
    ]


def look_forward(folds: list[Fold]) -> bool:
    """Whether each fold holds out only rows that come after all of its training rows, as in time order."""
    return len(folds) > 1 and all(fold.train.max() < fold.held_out.min() for fold in folds)


def _equal_pairs(hashes: Array) -> float:
    ordered = np.sort(hashes)
    repeats = np.unique(ordered[1:][ordered[1:] == ordered[:-1]], return_counts=True)[1].astype(float)
    return float((repeats * (repeats + 1)).sum() / 2)


def _hashes(column: Array, index: int) -> Array:
    """Hash one column's cells. A row's hash is the sum of its cells', so a column can be subtracted."""
    return np.asarray(pd.util.hash_array(pd.util.hash_array(column, categorize=False) + np.uint64(index)))


def _bands(values: Values) -> Array:
    """Hash a sparse matrix's cells in bands of neighbouring columns, as (bands, rows)."""
    cells = sparse.coo_array(values.numbers)
    is_set = np.abs(cells.data.astype(np.float64)) > 0  # NaN counts as 0, as in the encoding
    used, indices = np.unique(cells.col[is_set], return_inverse=True)
    numbers = pd.util.hash_array(cells.data[is_set].astype(np.float64))
    bands = np.zeros((_BANDS, values.rows), np.uint64)
    hashes = pd.util.hash_array(numbers + indices.astype(np.uint64))
    np.add.at(bands, (indices * _BANDS // max(len(used), 1), cells.row[is_set]), hashes)
    return bands


def _row_hashes(columns: list[Array]) -> Array:
    rows = np.zeros(len(columns[0]), np.uint64)
    for index, column in enumerate(columns):
        rows += _hashes(column, index)
    return rows


def _repeat_by_chance(columns: list[Array], may_be_one_hot: bool) -> bool:
    """A one-hot category cannot differ in just one column, so there two neighbours count as one."""
    rows = _row_hashes(columns)
    pairs = _equal_pairs(rows)
    every_pair = len(rows) * (len(rows) - 1) / 2
    expected = every_pair
    near_misses = 0.0
    neighbour = np.zeros_like(rows)
    for index, column in enumerate(columns):
        cells = _hashes(column, index)
        expected *= _equal_pairs(cells) / every_pair
        near_misses = max(near_misses, _equal_pairs(rows - cells - neighbour) - pairs)
        if may_be_one_hot:
            neighbour = cells
    return pairs <= _TIMES_CHANCE * expected or near_misses > _NEAR_MISSES * pairs


def copies(values: Values, targets: Array) -> Array | None:
    """Return a label for each row that its duplicates share, or None if rows repeat only by chance.

    A copy must be held out with its original, or a network is judged on rows that it knows by heart. But
    where a few small columns repeat by chance, so will those of new rows. Such a table also has many pairs
    of rows that differ in just one column, and a table with copies has few.
    """
    if sparse.issparse(values.numbers):
        features = list(_bands(values))
    else:
        features = [*values.numbers.T, *values.texts.values()]
    columns = [*features, *targets.reshape(len(targets), -1).T]
    rows = _row_hashes(columns)
    pairs = _equal_pairs(rows)
    if not pairs or len(pd.unique(rows)) < _MIN_DIFFERENT:
        return None
    # A target that small columns settle is no further sign of copying, and would hide their near misses.
    are_small = all(len(pd.unique(column)) <= _MAX_LEVELS for column in features)
    is_lookup = are_small and _equal_pairs(_row_hashes(features)) == pairs
    return None if _repeat_by_chance(features if is_lookup else columns, is_lookup) else rows
