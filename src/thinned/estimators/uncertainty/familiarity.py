"""How usual a row is, beside the held-out rows. It looks at the table alone, and not at any network.

A row can be odd in three ways, each with a score: its numbers do not go together, its categories are rare
all at once, or one cell is very rare. Held-out rows bring the scores to one scale, and the largest counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from thinned.estimators.fitting.splits import Fold
from thinned.estimators.uncertainty.rare_words import CommonWords
from thinned.kernels.matrix import Array
from thinned.tabular.columns.kinds import Number
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import sentinels
from thinned.tabular.encoding.coarsening import coarsened
from thinned.tabular.parsed import Values

_CELLS = 400_000  # A profile learns from about so many cells, and as many are held out.
_ROWS = 100, 5000
_MAX_COMPONENTS = 24
_MAX_EXACT_COLUMNS = 128  # Up to here, exact components are also the quicker ones.
_MIN_VARIANCE = 0.02  # Without this floor, a nearly constant direction would count for everything.
_TAIL = 0.05  # A number's rarity is measured beyond this share of the rows on each side.
_UNSEEN_SURPRISE = 30.0  # This is the surprise, in nats, at a kind of cell that no training row had.


class Profile(NamedTuple):
    """What the training rows are like. A sparse row counts as two numbers: its non-zeros and their size."""

    numeric: Array  # columns
    quantiles: Array  # (3, numeric): the lower tail's start, the median and the upper tail's
    scales: Array  # (3, numeric): of the lower tail, the whole and the upper tail
    gap_surprise: Array
    mean: Array
    components: Array  # (components, numeric)
    variances: Array  # The last is that of the residual, and the others are the components'.
    categorical: Array  # columns
    starts: Array  # Each column's surprises start here, with that of an unseen value.
    surprises: Array
    sentinel_columns: Array
    sentinels: Array  # These values count as missing ones, each with a surprise of its own.
    sentinel_surprise: Array

    def standardised(self, numbers: Array) -> Array:
        x = numbers.take(self.numeric, axis=1)  # In C order, a row's sums are the same in any batch.
        with np.errstate(over="ignore"):
            z = np.nan_to_num((x - self.quantiles[1]) / self.scales[1])
        return np.asarray(2 * np.arcsinh(z / 2))

    def scores(self, numbers: Array) -> Array:
        """Return (rows, 3): the Mahalanobis distance, the categories' surprise, and the rarest cell's."""
        numbers, is_sentinel = _without_sentinels(numbers, self.sentinel_columns, self.sentinels)
        x = numbers[:, self.numeric]
        centred = self.standardised(numbers) - self.mean
        along = np.empty((len(x), len(self.components)))
        for k, component in enumerate(self.components):
            along[:, k] = (centred * component).sum(axis=1) ** 2
        across = np.maximum((centred**2).sum(axis=1) - along.sum(axis=1), 0)
        together = (along / self.variances[: along.shape[1]]).sum(axis=1) + across / self.variances[-1]
        with np.errstate(over="ignore"):
            beyond = np.fmax(
                (self.quantiles[0] - x) / self.scales[0], (x - self.quantiles[2]) / self.scales[2]
            )
        # The tails are taken to be exponential.
        by_number = np.where(
            np.isnan(x), self.gap_surprise, np.where(beyond > 0, np.minimum(beyond, 1e6) - np.log(_TAIL), 0)
        )
        rows, found = np.nonzero(is_sentinel)
        indices = np.searchsorted(self.numeric, self.sentinel_columns)
        by_number[rows, indices[found]] = self.sentinel_surprise[found]
        codes = numbers[:, self.categorical].astype(int) + 1
        by_category = self.surprises[self.starts[:-1] + np.where(codes < np.diff(self.starts), codes, 0)]
        rarest = np.maximum(by_number.max(axis=1, initial=0), by_category.max(axis=1, initial=0))
        return np.stack([np.sqrt(together), np.ascontiguousarray(by_category).sum(axis=1), rarest], axis=1)


def _without_sentinels(numbers: Array, columns: Array, values: Array) -> tuple[Array, Array]:
    """Return the numbers with NaN for each sentinel, and a mask (rows, sentinels) of where those were."""
    is_sentinel = sentinels.distances(numbers[:, columns], values) == 0
    rows, found = np.nonzero(is_sentinel)
    if len(rows):
        numbers = numbers.copy()
        numbers[rows, columns[found]] = np.nan
    return numbers, is_sentinel


def _surprise(counts: Array, rows: int) -> Array:
    return np.where(counts > 0, -np.log(np.maximum(counts, 1) / rows), _UNSEEN_SURPRISE)


def _as_numbers(values: Values, words: CommonWords, in_training: Array | bool = False) -> Array:
    if not sparse.issparse(values.numbers):
        numbers = values.numbers.copy() if values.texts else values.numbers
        for column, cells in values.texts.items():
            numbers[:, column] = words.rare_share(column, cells, in_training)
        return numbers
    X = sparse.csr_array(values.numbers)
    return np.stack([(X != 0).sum(axis=1), np.log1p(np.nan_to_num(abs(X).sum(axis=1)))], axis=1)


def _sample_size(numbers: Array) -> int:
    return int(np.clip(_CELLS // numbers.shape[1], *_ROWS))


def _rare_cell_counts(numbers: Array, rows: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return how many of those rows lack each column, and how many have each sentinel."""
    columns, values = found
    n_missing = np.zeros(numbers.shape[1], int)
    n_sentinels = np.zeros(len(values), int)
    for batch in gen_batches(len(rows), _sample_size(numbers)):
        block = numbers.take(rows[batch], axis=0)
        n_missing += np.bincount(np.flatnonzero(np.isnan(block)) % len(n_missing), minlength=len(n_missing))
        n_sentinels += (sentinels.distances(block[:, columns], values) == 0).sum(axis=0)
    return n_missing, n_sentinels


def _learn_profile(
    specs: Sequence[ColumnSpec],
    numbers: Array,
    rows: Array,
    found: tuple[Array, Array],
    is_saved: bool = False,
) -> Profile:
    """`found` has the columns and the values of the sentinels. A profile that is saved is coarsened."""
    numeric = np.flatnonzero([spec.is_ordered or spec.is_text for spec in specs])
    categorical = np.flatnonzero([spec.is_categorical for spec in specs])
    counts = [np.bincount(numbers[:, k][rows].astype(int) + 1) for k in categorical]
    sampled = slice(None, None, len(rows) // _sample_size(numbers) + 1)
    sample = _without_sentinels(numbers[rows[sampled]].astype(np.float64), *found)[0]
    for k in numeric if is_saved else ():
        is_own = found[0] == k
        ordinary, _ = _without_sentinels(
            numbers[:, k][rows, None], np.zeros(is_own.sum(), int), found[1][is_own]
        )
        sample[:, k] = coarsened(ordinary[:, 0], sampled)
    n_missing, n_sentinels = _rare_cell_counts(numbers, rows, found)
    x = np.sort(sample[:, numeric], axis=0)  # Missing values go last.
    known = (~np.isnan(x)).sum(axis=0)
    levels = np.array([_TAIL / 10, _TAIL, 0.5, 1 - _TAIL, 1 - _TAIL / 10])
    at = np.nan_to_num(
        np.take_along_axis(x, np.round(levels[:, None] * (known - 1).clip(0)).astype(int), axis=0)
    )
    with np.errstate(over="ignore"):
        span = np.nan_to_num(np.fmax.reduce(x, axis=0, initial=-np.inf) - x[0], neginf=0)
        inner = np.where(at[3] > at[1], (at[3] - at[1]) / 3.3, np.where(at[4] > at[0], at[4] - at[0], span))
        whole = np.where(inner > 0, np.nan_to_num(inner), 1e-9 * (1 + np.abs(at[2])))
        tails = np.maximum(np.nan_to_num([at[1] - at[0], at[4] - at[3]]) / np.log(10), whole / 5)
    profile = Profile(
        numeric=numeric,
        quantiles=at[1:4],
        scales=np.array([tails[0], whole, tails[1]]),
        gap_surprise=_surprise(n_missing[numeric], len(rows)),
        mean=np.zeros(len(numeric)),
        components=np.empty((0, len(numeric))),
        variances=np.ones(1),
        categorical=categorical,
        starts=np.cumsum([0, *map(len, counts)]),
        surprises=_surprise(np.concatenate([np.empty(0), *counts]), len(rows)),
        sentinel_columns=found[0],
        sentinels=found[1],
        sentinel_surprise=_surprise(n_sentinels, len(rows)),
    )
    return _with_components(profile, profile.standardised(sample)) if len(numeric) else profile


def _with_components(profile: Profile, z: Array) -> Profile:
    centred = z - z.mean(axis=0)
    count = max(1, min(_MAX_COMPONENTS, z.shape[1], len(z) // 5))
    if z.shape[1] <= _MAX_EXACT_COLUMNS:
        squares, vectors = np.linalg.eigh(centred.T @ centred)  # The largest come last.
        squares = squares[::-1][:count].clip(0)
        components = np.ascontiguousarray(vectors.T[::-1][:count])
    else:
        _, singular, components = randomized_svd(centred, count, n_iter=2, random_state=0)
        squares = singular**2
    along = squares / len(z)
    across = (centred.var(axis=0).sum() - along.sum()) / max(z.shape[1] - count, 1)
    variances = np.append(along, max(across, 0)) + _MIN_VARIANCE
    return profile._replace(mean=z.mean(axis=0), components=components, variances=variances)


class Familiarity(NamedTuple):
    profile: Profile
    usual: Array  # (2, 3): each score's held-out median, and how far above that its 99th percentile is
    out_of_fold_scores: Array  # These are the held-out rows' largest scores on that scale, sorted.
    words: CommonWords

    @staticmethod
    def learn(
        specs: Sequence[ColumnSpec] | None, values: Values, known: Array | slice, folds: Sequence[Fold]
    ) -> Familiarity:
        """Each held-out row is scored by a profile of its fold's training rows."""
        words = CommonWords.learn(values.take(known))
        in_training = np.zeros(values.rows, bool)
        in_training[known] = True
        numbers = _as_numbers(values, words, in_training)
        ordered = [k for k, spec in enumerate(specs or ()) if spec.is_ordered]
        found = sentinels.of_columns(numbers[known], ordered)
        specs = specs or [Number("non-zeros"), Number("size")]
        step = sum(len(fold.held_out) for fold in folds) // _sample_size(numbers) + 1
        tested = [fold.held_out[::step] for fold in folds]
        by_folds = [
            _learn_profile(specs, numbers, fold.train, found).scores(numbers[rows])
            for fold, rows in zip(folds, tested, strict=True)
        ]
        profile = _learn_profile(specs, numbers, np.arange(len(numbers))[known], found, is_saved=True)
        # A common value may lie in this profile's tail and in no fold's. So its own scores are a floor.
        scores = np.stack([np.concatenate(by_folds), profile.scores(numbers[np.concatenate(tested)])])
        median, high = np.quantile(scores, [0.5, 0.99], axis=1).max(axis=1)  # scores: (2, rows, 3)
        usual = np.array([median, np.maximum(high - median, 0.5)])
        largest = np.sort(((scores - usual[0]) / usual[1]).max(axis=2), axis=1)
        return Familiarity(profile, usual, largest.max(axis=0), words)

    def of(self, values: Values) -> Array:
        """Return, for each row, the share of held-out rows that are at least as unusual."""
        numbers = _as_numbers(values, self.words)
        scores = ((self.profile.scores(numbers) - self.usual[0]) / self.usual[1]).max(axis=1)
        return np.asarray(1 - np.searchsorted(self.out_of_fold_scores, scores) / len(self.out_of_fold_scores))
