"""Target encoding describes a category by the targets of its rows, in high-cardinality columns.

A level's effect is the mean of its rows' targets, shrunk towards the mean of all by empirical Bayes. The
effects of several columns are fitted together by backfitting, as crossed random effects are. The levels of a
column of numbers are its repeated values.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from thinned.tabular.encoding import repeated
from thinned.tabular.encoding.block import Block, Entries
from thinned.tabular.parsed import Array, Tensor, Values

MIN_ROWS = 2  # A category of one row is no level, so a level with one row here must count as unseen too.
_SWEEPS = 3  # Backfitting gains nothing from more.
_GAIN = 2.0  # An effect of one standard deviation of the target gives about this input.
_MIN_RATIO = 0.01  # This keeps the logarithm of an effect finite.
_LOG_COUNT_UNIT = 4.0
_MIN_SPREAD = 1e-4  # Below it, the targets are constant but for rounding.
_STANDARD_ERRORS = 3.0
_NEIGHBOURS = 1 / 32  # So many of the levels on each side give the trend, which knots can follow.
_TINY = 1e-30


class Moments(NamedTuple):
    """These are the sufficient statistics of one column."""

    counts: Array  # (levels,): the rows that have weight
    weights: Array  # (levels,): their total weight
    means: Array  # (levels, targets)
    variance: Array  # (targets,): the pooled variance within the levels, for a row of weight 1

    @staticmethod
    def of(codes: Array, targets: Array, weights: Array, levels: int) -> Moments:
        """`targets` is (rows, targets). A row whose code is `levels` belongs to no level."""
        counts = np.bincount(codes, minlength=levels + 1)
        totals = np.bincount(codes, weights, levels + 1)
        weighted = targets * weights[:, None]
        sums = np.stack([np.bincount(codes, column, levels + 1) for column in weighted.T], axis=1)
        means = sums / np.maximum(totals, _TINY)[:, None]
        squares = np.einsum("rt,rt,r->t", weighted, targets, codes < levels)
        squares -= (sums * means)[:-1].sum(axis=0)
        variance = np.maximum(squares, 0) / max(_degrees_of_freedom(counts[:-1]), 1)
        return Moments(counts[:-1], totals[:-1], means[:-1], variance)

    def padded(self, levels: int) -> Moments:
        """Return the moments with empty levels added, up to that number."""
        more = 0, levels - len(self.counts)
        return Moments(
            np.pad(self.counts, more),
            np.pad(self.weights, more),
            np.pad(self.means, (more, (0, 0))),
            self.variance,
        )

    def plus(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows, by the formula of Chan, Golub and LeVeque."""
        if not self.counts.any():
            return other
        counts = self.counts + other.counts
        weights = self.weights + other.weights
        share = (other.weights / np.maximum(weights, _TINY))[:, None]
        change = other.means - self.means
        squares = (self.weights[:, None] * share * change**2).sum(axis=0)
        for each in (self, other):
            squares += each.variance * _degrees_of_freedom(each.counts)
        variance = squares / max(_degrees_of_freedom(counts), 1)
        return Moments(counts, weights, self.means + share * change, variance)

    def detrended(self, log_link: bool) -> Moments:
        """Return the moments of ascending numbers, with each mean relative to those of its neighbours.

        A network then learns the trend from the number itself, and so keeps it for an unseen value.
        """
        weights = np.where(self.counts >= MIN_ROWS, self.weights, 0).astype(np.float64)[:, None]
        terms = np.hstack([weights, weights * self.means])
        sums = np.pad(np.cumsum(terms, axis=0), ((1, 0), (0, 0)))
        reach = math.ceil(len(terms) * _NEIGHBOURS)
        indices = np.arange(len(terms))
        near = sums[np.minimum(indices + reach + 1, len(terms))] - sums[np.maximum(indices - reach, 0)]
        trend = near[:, 1:] / np.maximum(near[:, :1], _TINY)
        mean = sums[-1, 1:] / max(sums[-1, 0], _TINY)
        if log_link:
            ratios = np.divide(self.means, trend, out=np.ones_like(trend), where=trend > 0)
            return self._replace(means=ratios * mean)
        return self._replace(means=self.means - trend + mean)

    def shrunk(self) -> tuple[Array, Array, Array]:
        """Return the levels' effects, and the mean and the standard deviation of the targets.

        The variance between the levels is the estimate of one-way ANOVA. It is about 0 for random codes.
        """
        is_used = self.counts >= MIN_ROWS
        weights = np.where(is_used, self.weights, 0).astype(np.float64)[:, None]
        total = max(weights.sum(), _TINY)
        mean = (weights * self.means).sum(axis=0) / total
        deviations = self.means - mean
        squares = (weights * deviations**2).sum(axis=0)
        excess = np.maximum(squares - (is_used.sum() - 1) * self.variance, 0)
        between = excess / max(total - np.square(weights).sum() / total, _TINY) if is_used.sum() > 1 else 0.0
        reliability = weights * between / (weights * between + self.variance + _TINY)
        spread = np.sqrt((squares + self.variance * _degrees_of_freedom(self.counts)) / total)
        return reliability * deviations, mean, spread


def _degrees_of_freedom(counts: Array) -> int:
    return int(counts.sum() - np.count_nonzero(counts))


@dataclass(eq=False)
class StatisticsBlock(Block):
    """Its inputs are, for each column, a level's effect on each target and the logarithm of its count.

    An unseen category has 0 for all of them. The block learns from targets, so no kind of column names it.
    `estimators/fitting/cross_fitting.py` adds it to an encoder, and keeps a row's own target from that row.
    """

    NAME = "target_statistics"

    columns: Array
    numbers: list[Array]  # They are the ascending levels of each column of numbers. Categories have none.
    levels: Array  # It says how many each column has. The next three fields list them, column by column.
    counts: Array
    weights: Array
    means: Array
    variances: Array  # (columns, targets)
    log_link: bool  # Under a log link, an effect is the logarithm of a ratio to the mean.
    count_factor: float = 1.0  # A block of only some of the rows scales its counts up to those of all.

    @classmethod
    def empty(
        cls, columns: Sequence[int], targets: int, log_link: bool, numbers: Mapping[int, Array] | None = None
    ) -> Self:
        """Return a block that has seen no rows. `numbers` has the levels of its columns of numbers."""
        listed = [(numbers or {}).get(column, np.zeros(0)) for column in columns]
        nothing = Moments(np.zeros(0), np.zeros(0), np.zeros((0, targets)), np.zeros(targets))
        return cls._of(np.array(columns, np.int64), listed, [nothing] * len(columns), log_link)

    @classmethod
    def _of(cls, columns: Array, numbers: list[Array], moments: Sequence[Moments], log_link: bool) -> Self:
        return cls(
            columns,
            numbers,
            np.array([len(each.counts) for each in moments], np.int64),
            np.concatenate([each.counts for each in moments]).astype(np.int32),
            np.concatenate([each.weights for each in moments]).astype(np.float32),
            np.concatenate([each.means for each in moments]).astype(np.float32),
            np.stack([each.variance for each in moments]).astype(np.float32),
            log_link,
        )

    def emptied(self) -> Self:
        empty = self.empty(self.columns.tolist(), self.targets, self.log_link)
        return dataclasses.replace(empty, numbers=self.numbers)

    @property
    def targets(self) -> int:
        return int(self.means.shape[1])

    @property
    def width(self) -> int:
        return len(self.columns) * (self.targets + 1)

    @functools.cached_property
    def sources(self) -> Array:
        return np.repeat(self.columns, self.targets + 1)

    def codes(self, values: Values) -> Array:
        """Return the level of each cell, as (rows, its columns)."""
        codes = np.empty((values.rows, len(self.columns)), np.int32)
        for k, (column, numbers) in enumerate(zip(self.columns.tolist(), self.numbers, strict=True)):
            cells = values.numbers[:, column]
            codes[:, k] = repeated.codes_among(numbers, cells) if len(numbers) else cells
        return codes

    def _moments(self) -> list[Moments]:
        cuts = np.cumsum(self.levels)[:-1]
        parts = [np.split(array, cuts) for array in (self.counts, self.weights, self.means)]
        return [Moments(*fields) for fields in zip(*parts, self.variances, strict=True)]

    def updated(self, codes: Array, targets: Array, weights: Array) -> Self:
        """Return the block with those rows added. `codes` is (rows, its columns), and no weight is 0."""
        levels = np.maximum(self.levels, codes.max(axis=0, initial=-1) + 1).tolist()
        before = [each.padded(size) for each, size in zip(self._moments(), levels, strict=True)]
        indices = [np.where(own < 0, size, own) for own, size in zip(codes.T, levels, strict=True)]
        after = list(before)
        # Effects that multiply cannot be subtracted, so under a log link each column stands alone.
        backfits = len(levels) > 1 and not self.log_link
        fitted = [_effects_at(each, own) for each, own in zip(before, indices, strict=True) if backfits]
        residuals = targets.astype(np.float64) - sum(fitted)
        for _ in range(_SWEEPS if backfits else 1):
            for k, own in enumerate(indices):
                if backfits:
                    residuals += fitted[k]
                after[k] = before[k].plus(Moments.of(own, residuals, weights, levels[k]))
                if backfits:
                    fitted[k] = _effects_at(after[k], own)
                    residuals -= fitted[k]
        return self._of(self.columns, self.numbers, after, self.log_link)

    def has_seen(self, codes: Array, targets: Array, weights: Array) -> bool:
        """Return whether those rows are clearly among the block's own, as in a second epoch.

        Shrinkage takes the noise out of a level's mean. The errors of new rows have nothing to do with that
        noise, while those of the rows that made it follow it with a slope of 1.
        """
        noises = []
        effects = []
        for moments, own in zip(self._moments(), codes.T, strict=True):
            shrunk, mean, _ = moments.shrunk()
            indices = np.where((own >= 0) & (own < len(shrunk)), own, len(shrunk))
            noise = np.where((moments.counts >= MIN_ROWS)[:, None], moments.means - mean - shrunk, 0)
            noises.append(_at(noise, indices))
            effects.append(_at(shrunk, indices))
        errors = targets - np.average(targets, 0, weights)
        products = np.zeros(len(targets))
        expected = 0.0
        for noise, effect in zip(noises, effects, strict=True):
            products += weights * (noise * (errors - (effect if self.log_link else sum(effects)))).sum(axis=1)
            expected += np.sum(weights[:, None] * noise**2)
        return bool(products.sum() > max(expected / 2, _STANDARD_ERRORS * np.sqrt(np.sum(products**2))))

    def merged(self, earlier: StatisticsBlock) -> Self:
        """Return the block with the earlier statistics of each level that had more rows then.

        The two may have rows in common, so they cannot be added up.
        """
        moments = []
        for new, old in zip(self._moments(), earlier._moments(), strict=True):
            levels = max(len(new.counts), len(old.counts))
            new = new.padded(levels)
            old = old.padded(levels)
            keeps = old.counts > new.counts
            moments.append(
                Moments(
                    np.where(keeps, old.counts, new.counts),
                    np.where(keeps, old.weights, new.weights),
                    np.where(keeps[:, None], old.means, new.means),
                    old.variance if old.counts.sum() > new.counts.sum() else new.variance,
                )
            )
        return self._of(self.columns, self.numbers, moments, self.log_link)

    def without_single_rows(self) -> Self:
        """Return a block with the same inputs, in which no mean is the target of one row."""
        is_used = self.counts >= MIN_ROWS
        return dataclasses.replace(
            self,
            counts=np.where(is_used, self.counts, 0),
            weights=np.where(is_used, self.weights, 0),
            means=np.where(is_used[:, None], self.means, 0),
        )

    def _inputs_of(self, moments: Moments) -> Array:
        """Return (levels + 1, targets + 1). The last row is that of an unseen category."""
        effects, mean, spread = moments.shrunk()
        inputs = np.zeros((len(effects) + 1, self.targets + 1), np.float32)
        if self.log_link:
            inputs[:-1, :-1] = np.log(np.maximum(1 + effects / np.maximum(mean, _TINY), _MIN_RATIO))
        else:
            inputs[:-1, :-1] = _GAIN * np.arcsinh(effects / np.maximum(spread, _MIN_SPREAD))
        counts = np.where(moments.counts >= MIN_ROWS, moments.counts, 0)
        inputs[:-1, -1] = np.log1p(counts * self.count_factor) / _LOG_COUNT_UNIT
        return inputs

    @functools.cached_property
    def _table(self) -> Array:
        parts = []
        for moments, numbers in zip(self._moments(), self.numbers, strict=True):
            parts.append(self._inputs_of(moments.detrended(self.log_link) if len(numbers) else moments))
        return np.concatenate(parts)

    @functools.cached_property
    def _starts(self) -> Array:
        return np.asarray(np.cumsum(self.levels + 1) - (self.levels + 1))

    def inputs(self, codes: Array) -> Array:
        """Return (rows, width) for the codes (rows, its columns)."""
        is_level = (codes >= 0) & (codes < self.levels)
        indices = np.where(is_level, codes, self.levels).astype(np.int64) + self._starts
        return self._table.take(indices, axis=0).reshape(len(codes), self.width)

    def entries(self, values: Values) -> Entries:
        return Entries(None, self.inputs(self.codes(values)))

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        parts = []
        for column, numbers in zip(self.columns.tolist(), self.numbers, strict=True):
            cells = columns([column])
            parts.append(
                repeated.exported_codes_among(numbers, cells) if len(numbers) else cells.cast(np.int64)
            )
        codes = parts[0].op("Concat", *parts[1:], axis=1)
        is_level = codes.op("GreaterOrEqual", 0, dtype=bool).op(
            "And", codes.op("Less", self.levels, dtype=bool)
        )
        indices = codes.where(is_level, self.levels) + self._starts
        return codes.graph.constant(self._table, np.float32).op("Gather", indices).op("Flatten")


def _effects_at(moments: Moments, indices: Array) -> Array:
    effects, _, _ = moments.shrunk()
    return _at(effects, indices)


def _at(table: Array, indices: Array) -> Array:
    """Return those rows of the table. The index after its last row gives zeros."""
    return np.pad(table, ((0, 1), (0, 0))).take(indices, axis=0)
