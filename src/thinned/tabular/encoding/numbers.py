"""Numbers: each one scaled, flagged where it is missing, and placed among its column's quantiles.

The scaled value lets a network extrapolate. The quantiles let it follow a sharp change: either by "hats", the
weights on the two nearest knots, or by "steps", a thermometer code that counts from the median. Both leave
most inputs at zero, which the products skip.

A repeated, distant value is encoded as a missing one is, but with an indicator of its own for the flag.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from thinned.kernels import curves
from thinned.kernels.matrix import EMPTY, Matrix
from thinned.kernels.rowwise import NO_PARENT
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import sentinels
from thinned.tabular.encoding.block import Block, Entries, Links, Style
from thinned.tabular.encoding.coarsening import at_ranks, replacements, rounded_up
from thinned.tabular.parsed import Array, Tensor, Values

BEND = 4.0  # scales from the centre, beyond which a number grows only as its logarithm
_MIN_KNOTS = 8
_MAX_KNOTS_IN_ALL = 4000  # a wide table gets fewer for each column, and one as wide as an image none
_FENCE = 12  # typical distances from the centre, beyond which a value does not widen the scale further
_RARE_SHARE = 0.1  # of the rows, up to which a column's values beside its commonest are rare
_FEW_ROWS = 100  # with such values, up to which they are scaled as a category's flag is, and get no knots


def _rarity(counts: Array) -> float:
    """From 0 to 1, for a column that is constant in all but a few rows. `counts` are those of its values."""
    rows = int(counts.sum())
    others = max(rows - int(counts.max()), 1)
    if others > _RARE_SHARE * rows:
        return 0.0
    return min(float(np.sqrt(_FEW_ROWS / others)), 1.0)


def centre_and_scale(values: Array, counts: Array) -> tuple[float, float]:
    """The median, which keeps a mostly zero column sparse, and a spread that no outlier can stretch.

    The column has each of the distinct, ascending `values` so many times.
    """
    rows = int(counts.sum())
    centre = float(at_ranks(values, counts, round((rows - 1) / 2)))
    distances = values / 2 - centre / 2  # halved, since the differences themselves could overflow
    others = np.flatnonzero(distances)
    if not len(others):
        return centre, 1.0
    others = others[np.argsort(np.abs(distances[others]), kind="stable")]
    upper_quartile = 3 * (counts[others].sum() - 1) // 4
    typical = abs(float(at_ranks(distances[others], counts[others], upper_quartile)))
    with np.errstate(over="ignore"):
        relative = np.clip(distances / typical, -_FENCE, _FENCE)
    relative -= (relative * counts).sum() / rows
    deviation = float(np.sqrt((relative**2 * counts).sum() / rows))
    # A few rows would get large inputs from the deviation, and so a large effect from little evidence.
    return centre, min(typical * max(2 * deviation, 2 * _rarity(counts), 1 / 3), float(np.finfo(float).max))


def _coarse_counts(distinct: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct values of the coarsened column, and their counts."""
    coarse = replacements(distinct, counts)
    firsts = np.flatnonzero(np.append(True, coarse[1:] != coarse[:-1]))
    return coarse[firsts], np.add.reduceat(counts, firsts)


def _scaling(coarse: Array, counts: Array, distinct: Array) -> tuple[float, float]:
    """The centre and scale of a coarsened column. `distinct` are its ascending values before coarsening."""
    centre, scale = centre_and_scale(coarse, counts)
    if len(coarse) == 1 and len(distinct) > 1:
        # Only cells that occur once show the column's unit, so their scale is rounded.
        _, unit = centre_and_scale(distinct, np.ones(len(distinct), int))
        scale = float(rounded_up(np.array(unit)))
    return centre, scale


def _knots(values: Array, counts: Array, wanted: int) -> tuple[Array, Array]:
    """Values at even steps through the rows, and their ranks at mean 0 and variance 1."""
    rows = counts.sum()
    ranks = ((np.cumsum(counts) - counts / 2) / rows - 0.5) * 12**0.5
    if len(values) <= 2 * wanted:  # few and much repeated, so each value may mean something of its own
        return values, ranks
    # Counts are capped, or one common value, such as zero, would take most of the knots.
    mass = np.cumsum(np.minimum(counts, max(1, rows // wanted)))
    chosen = np.unique(np.searchsorted(mass, np.linspace(mass[0], mass[-1], wanted)).clip(max=len(mass) - 1))
    return values[chosen], ranks[chosen]


def _running_sums(knots: int, middle: int) -> Links:
    """For one curve: a hat's weights are the sum of those of the steps from the middle knot to its own."""
    above = np.arange(middle + 1, knots)
    below = np.arange(middle)[::-1]
    height = 2 / np.sqrt(knots - 1) / curves.HAT_HEIGHT
    return Links(
        np.concatenate([[middle], above, below]),
        np.concatenate([[NO_PARENT], above - 1, below + 1]),
        np.concatenate([[0], above - 1, below]),
        np.repeat([0, height, -height], [1, len(above), len(below)]),
    )


@dataclass(eq=False)
class NumberBlock(Block):
    """Its inputs are the scaled numbers, the flags, each curve's rank and code, and then the indicators."""

    NAME = "numbers"

    columns: Array
    centres: Array
    scales: Array
    bend: float
    flagged: Array  # columns that had missing values
    curved: Array  # columns that have knots
    knot_counts: Array
    knots: Array  # of one curve after the other
    ranks: Array  # at the knots
    steps: bool
    sentinel_columns: Array  # the column of each sentinel, in ascending order
    sentinels: Array  # (sentinels, 3): each value between its two neighbours

    def __post_init__(self) -> None:
        # The kernel trusts the counts. Python's sum cannot overflow.
        if sum(self.knot_counts.tolist()) != len(self.knots) or (self.knot_counts < 2).any():
            raise ValueError("its numbers, knots and ranks do not fit each other")

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        afforded = np.sqrt(values.rows) * max(1 / 2, style.knots / 128)  # so that each has rows to learn from
        wanted = min(style.knots, max(_MIN_KNOTS, int(afforded)))
        share = _MAX_KNOTS_IN_ALL // max(len(specs), 1)
        is_wide = share < _MIN_KNOTS
        wanted = 0 if style.numbers == "plain" or is_wide else min(wanted, share)
        scalings: dict[int, tuple[float, float]] = {}
        flagged = []
        curved: dict[int, tuple[Array, Array]] = {}
        sentinel_columns = []
        tables = [np.empty((0, 3))]
        for column in sorted(specs):
            numbers = np.ascontiguousarray(values.numbers[:, column])
            has_missing = np.isnan(numbers).any()
            table, distinct, counts = sentinels.separated(numbers, is_wide)
            if not len(distinct) or (len(distinct) == 1 and not has_missing):
                continue
            sentinel_columns += [column] * len(table)
            tables.append(table)
            coarse, counts = _coarse_counts(distinct, counts)
            scalings[column] = _scaling(coarse, counts, distinct)
            if has_missing:
                flagged.append(column)
            may_curve = wanted >= _MIN_KNOTS // 2 and _rarity(counts) < 1
            if may_curve and len((curve := _knots(coarse, counts, wanted))[0]) > 2:
                curved[column] = curve
        centres, scales = np.reshape(list(scalings.values()), (-1, 2)).T
        return cls(
            np.array(list(scalings), np.int64),
            centres,
            scales,
            BEND,
            np.array(flagged, np.int64),
            np.array(list(curved), np.int64),
            np.array([len(knots) for knots, _ in curved.values()], np.int64),
            np.concatenate([np.empty(0), *(knots for knots, _ in curved.values())]),
            np.concatenate([np.empty(0), *(ranks for _, ranks in curved.values())]),
            style.numbers == "steps",
            np.array(sentinel_columns, np.int64),
            np.concatenate(tables),
        )

    @functools.cached_property
    def sources(self) -> Array:
        widths = self.knot_counts + (not self.steps)
        parts = [self.columns, self.flagged, np.repeat(self.curved, widths), self.sentinel_columns]
        return np.concatenate(parts).astype(np.int64)

    @functools.cached_property
    def _curves(self) -> Array:
        ends = np.cumsum(self.knot_counts)
        starts = ends - self.knot_counts
        middles = np.array([np.abs(self.ranks[a:b]).argmin() for a, b in zip(starts, ends, strict=True)], int)
        slots = np.maximum(middles, self.knot_counts - 1 - middles) if self.steps else np.full(len(ends), 2)
        return np.stack([self.curved, starts, ends, middles, slots], axis=1).astype(np.int64)

    @functools.cached_property
    def _tables(self) -> tuple[list[Matrix], int, int]:
        """The kernel's constant arguments, the slots of a row, and how many columns the table must have."""
        scalings = np.stack([self.centres, self.scales, np.full(len(self.columns), self.bend)], axis=1)
        arrays = [
            np.array(self.columns, np.int64),
            scalings.astype(np.float64),
            np.array(self.flagged, np.int64),
            self._curves,
            np.stack([self.knots, self.ranks]).astype(np.float64),
        ]
        if self.sources.min(initial=0) < 0:
            raise ValueError("a number's column is negative")
        slots = len(self.columns) + len(self.flagged) + int((1 + self._curves[:, curves.SLOTS]).sum())
        return [Matrix(array) for array in arrays], slots, int(self.sources.max(initial=-1)) + 1

    def entries(self, values: Values) -> Entries:
        tables, slots, min_columns = self._tables
        numbers = Matrix(np.ascontiguousarray(values.numbers, np.float64))
        if numbers.shape[1] < min_columns:
            raise ValueError("its encoder does not have its columns")
        indices = Matrix(np.empty((values.rows, slots), np.int32)) if len(self.curved) else EMPTY
        result = Matrix(np.empty((values.rows, slots), np.float32))
        constants = [matrix.address for matrix in tables]
        curves.encode.function(
            0, numbers.address, *constants, int(self.steps), indices.address, result.address
        )
        entries = Entries(indices.memory if len(self.curved) else None, result.memory)
        return self._with_indicators(entries, values) if len(self.sentinels) else entries

    @functools.cached_property
    def _fading(self) -> tuple[Array, Array, Array]:
        """Each column's first sentinel, the slots of such columns, and each slot's index among those."""
        columns, firsts = np.unique(self.sentinel_columns, return_index=True)
        of_curves = np.repeat(self.curved, 1 + self._curves[:, curves.SLOTS])
        slot_columns = np.concatenate([self.columns, np.full(len(self.flagged), -1), of_curves])
        slots = np.flatnonzero(np.isin(slot_columns, columns))
        return firsts, slots, np.searchsorted(columns, slot_columns[slots])

    def _with_indicators(self, entries: Entries, values: Values) -> Entries:
        """A column's other inputs fade as its indicators rise, so a sentinel does not count as a size."""
        indicators = sentinels.indicators(values.numbers[:, self.sentinel_columns], self.sentinels)
        firsts, slots, owners = self._fading
        remaining = 1 - np.add.reduceat(indicators, firsts, axis=1)
        entries.values[:, slots] *= remaining[:, owners]
        joined = np.concatenate([entries.values, indicators], axis=1, dtype=np.float32)
        if entries.indices is None:
            return Entries(None, joined)
        own = np.arange(len(self.sources) - len(self.sentinels), len(self.sources), dtype=np.int32)
        return Entries(np.hstack([entries.indices, np.broadcast_to(own, indicators.shape)]), joined)

    def abridged(self) -> tuple[Block, Links]:
        """Two hats stand for all of a number's steps, and for its rank too, whose own input stays at 0."""
        plain = np.arange(len(self.columns) + len(self.flagged))
        parts = [Links.same(plain, plain)]
        rank = len(plain)  # its place among the abridged inputs,
        source = len(plain)  # and among the full ones
        for _, start, end, middle, _ in self._curves.tolist():
            knots = np.arange(end - start)
            code = _running_sums(len(knots), middle) if self.steps else Links.same(knots, knots)
            hats = rank + 1 + knots
            parts.append(Links.same(np.array([rank]), np.array([source])))
            parts.append(code.moved(rank + 1, source + 1))
            ranks = self.ranks[start:end] / curves.HAT_HEIGHT
            parts.append(Links(hats, hats, np.full(len(hats), source), ranks))
            rank += 1 + len(knots)
            source += len(knots) + (not self.steps)
        indicators = np.arange(len(self.sentinels))
        parts.append(Links.same(rank + indicators, source + indicators))
        return replace(self, steps=False, ranks=np.zeros_like(self.ranks)), Links.joined(parts)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        x = columns(self.columns.tolist())
        z = (x - self.centres) / self.scales  # in float64, or a large offset would take the digits that count
        size = z.op("Abs")
        beyond = ((size - self.bend).op("Max", 0.0) + 1.0).op("Log")
        bent = (size.op("Min", self.bend) + beyond).op("Min", curves.LIMIT) * z.op("Sign")
        parts = [bent.cast(np.float32).where(x.is_known())]
        if len(self.flagged):
            parts.append(columns(self.flagged.tolist()).op("IsNaN", dtype=bool).cast(np.float32))
        for column, start, end, middle, _ in self._curves.tolist():
            parts += self._exported_curve(columns([column]), start, end, middle)
        inputs = parts[0].op("Concat", *parts[1:], axis=1)
        return self._exported_with_indicators(inputs, columns) if len(self.sentinels) else inputs

    def _exported_with_indicators(self, inputs: Tensor, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        """`_with_indicators` in an ONNX graph."""
        indicators = sentinels.exported_indicators(columns(self.sentinel_columns.tolist()), self.sentinels)
        # The column -1 has no sentinel, and stands for the inputs that never fade.
        owners = np.append(-1, np.unique(self.sentinel_columns))
        remaining = indicators.op("MatMul", self.sentinel_columns[:, None] == owners) * -1.0 + 1.0
        sources = self.sources[: -len(self.sentinels)]
        indices = np.where(np.isin(sources, owners), np.searchsorted(owners, sources), 0)
        indices[len(self.columns) : len(self.columns) + len(self.flagged)] = 0
        faded = inputs * remaining.cast(np.float32).take(indices)
        return faded.op("Concat", indicators.cast(np.float32), axis=1)

    def _exported_curve(self, x: Tensor, start: int, end: int, middle: int) -> list[Tensor]:
        knots = self.knots[start:end]
        passed = ((x - knots[:-1]) / np.diff(knots)).op("Clip", 0, 1).cast(np.float32)
        # A hat is the share of the gap before its knot that x has passed, less that of the gap after.
        hats = passed.op("Pad", x.graph.constant([0, 1, 0, 0], np.int64), 1) - passed.indexed(
            "Pad", [0, 0, 0, 1]
        )
        hats = hats.where(x.is_known())
        rank = hats.op("MatMul", self.ranks[start:end, None])
        if not self.steps:
            return [rank, hats * curves.HAT_HEIGHT]
        below = (np.arange(len(knots) - 1) < middle).astype(float)
        return [rank, ((passed - below) * (2 / np.sqrt(len(below)))).where(x.is_known())]
