"""Each number is scaled, gets a missing indicator, and is located among its column's quantiles.

The scaled value lets a network extrapolate. A piecewise-linear encoding lets it follow a sharp change. The
triangular one ("hats") weights the two nearest knots, and the cumulative one ("steps") is a thermometer code
that counts from the median. Both leave most inputs at zero, which the products skip.

A repeated, distant value is encoded as a missing one is, but with an indicator of its own for the flag.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from thinned.autograd.table import Curve, Part, Stretch
from thinned.kernels import curves
from thinned.kernels.host import LANES
from thinned.kernels.matrix import EMPTY, Matrix, longs, round_up
from thinned.planner.tables import NUMBERS, PartShape
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import sentinels
from thinned.tabular.encoding.block import Block, Entries, Style
from thinned.tabular.encoding.coarsening import at_ranks, replacements, rounded_up, value_counts
from thinned.tabular.parsed import Array, Tensor, Values

BEND = 4.0  # Beyond this many scales from the centre, a number grows only as its logarithm.
_MIN_KNOTS = 8
# A wide table gets fewer knots for each column, and one as wide as an image gets none.
_MAX_KNOTS_IN_ALL = 4000
_FENCE = 12  # Beyond this many typical distances from the centre, a value does not widen the scale further.
_RARE_SHARE = 0.1  # Up to this share of the rows, a column's values beside its most frequent one are rare.
# Up to this many rows with rare values, they are scaled as a category's flag is, and get no knots.
_FEW_ROWS = 100


def _rarity(counts: Array) -> float:
    """Return from 0 to 1 how nearly constant a column is. `counts` are those of its values."""
    rows = int(counts.sum())
    others = max(rows - int(counts.max()), 1)
    if others > _RARE_SHARE * rows:
        return 0.0
    return min(float(np.sqrt(_FEW_ROWS / others)), 1.0)


def centre_and_scale(values: Array, counts: Array) -> tuple[float, float]:
    """Return the median, which keeps a mostly zero column sparse, and a spread that no outlier can stretch.

    The column has each of the distinct, ascending `values` so many times.
    """
    rows = int(counts.sum())
    centre = float(at_ranks(values, counts, round((rows - 1) / 2)))
    distances = values / 2 - centre / 2  # They are halved, since the differences could overflow.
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
    """Return the distinct values of the coarsened column, and their counts."""
    coarse = replacements(distinct, counts)
    firsts = np.flatnonzero(np.append(True, coarse[1:] != coarse[:-1]))
    return coarse[firsts], np.add.reduceat(counts, firsts)


def _scaling(coarse: Array, counts: Array, distinct: Array) -> tuple[float, float]:
    """Return a coarsened column's centre and scale. `distinct` are its ascending values before coarsening."""
    centre, scale = centre_and_scale(coarse, counts)
    if len(coarse) == 1 and len(distinct) > 1:
        # Only cells that occur once show the column's unit, so their scale is rounded.
        _, unit = centre_and_scale(distinct, np.ones(len(distinct), int))
        scale = float(rounded_up(np.array(unit)))
    return centre, scale


def _knots(values: Array, counts: Array, wanted: int) -> tuple[Array, Array]:
    """Return values at even steps through the rows, and their ranks at mean 0 and variance 1."""
    rows = counts.sum()
    ranks = ((np.cumsum(counts) - counts / 2) / rows - 0.5) * 12**0.5
    # The values are few and much repeated, so each may mean something of its own.
    if len(values) <= 2 * wanted:
        return values, ranks
    # Counts are capped, or one common value, such as zero, would take most of the knots.
    mass = np.cumsum(np.minimum(counts, max(1, rows // wanted)))
    chosen = np.unique(np.searchsorted(mass, np.linspace(mass[0], mass[-1], wanted)).clip(max=len(mass) - 1))
    return values[chosen], ranks[chosen]


class _Tables(NamedTuple):
    """These are the constant arguments of `kernels.curves.encode`, for one of its codes."""

    code: int
    slots: int  # A row has this many slots.
    layout: Matrix
    matrices: tuple[Matrix, ...]  # They are those of `planner.tables.NUMBER_TABLES`.


@dataclass(eq=False)
class NumberBlock(Block):
    """Its inputs are the scaled numbers, the flags, each curve's rank and code, and then the indicators."""

    NAME = "numbers"

    columns: Array
    centres: Array
    scales: Array
    bend: float
    flagged: Array  # These columns had missing values.
    curved: Array  # These columns have knots.
    knot_counts: Array
    knots: Array  # They are listed one curve after the other.
    ranks: Array  # There is one for each knot.
    steps: bool
    sentinel_columns: Array  # It has the column of each sentinel, in ascending order.
    sentinels: Array  # It is (sentinels, 3), with each value between its two neighbours.

    def __post_init__(self) -> None:
        # The kernel trusts the counts. Python's sum cannot overflow.
        if sum(self.knot_counts.tolist()) != len(self.knots) or (self.knot_counts < 2).any():
            raise ValueError("its numbers, knots and ranks do not fit each other")

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        # This leaves each knot enough rows to learn from.
        afforded = np.sqrt(values.rows) * max(1 / 2, style.knots / 128)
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
            if column in style.monotonic:  # A sentinel would leave the order of the values.
                table = np.empty((0, 3))
                distinct, counts = value_counts(numbers)
            else:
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

    @property
    def flag_inputs(self) -> slice:
        """Return the inputs that are missing indicators."""
        return slice(len(self.columns), len(self.columns) + len(self.flagged))

    @functools.cached_property
    def _curves(self) -> list[tuple[int, int, int, int]]:
        """Return each curve's column, its range of the knots, and the knot from which its steps count."""
        ends = np.cumsum(self.knot_counts).tolist()
        bounds = zip(self.curved.tolist(), [0, *ends], ends, strict=False)
        return [(k, start, end, int(np.abs(self.ranks[start:end]).argmin())) for k, start, end in bounds]

    def _tables(self, code: int) -> _Tables:
        if self.sources.min(initial=0) < 0:
            raise ValueError("a number's column is negative")
        described = []
        knots = [np.empty((3, 0))]
        at = 0
        for column, start, end, middle in self._curves:
            count = end - start
            slots = {curves.HATS: 3, curves.STEPS: 1 + max(middle, count - 1 - middle)}.get(code, 2)
            described.append([column, at, count, middle, slots, count + (not self.steps)])
            own = np.full((3, round_up(count, LANES)), np.nan)
            own[curves.KNOT, :count] = self.knots[start:end]
            own[curves.RANK, :count] = self.ranks[start:end]
            own[curves.CUT, : count - 2] = self.knots[start + 1 : end - 1]
            knots.append(own)
            at += own.shape[1]
        of_curves = np.array(described, np.int64).reshape(-1, 6)

        # A flag never fades, so its slot has no column.
        of_codes = np.repeat(self.curved, of_curves[:, curves.SLOTS])
        slot_columns = np.concatenate([self.columns, np.full(len(self.flagged), -1), of_codes])
        faded = np.flatnonzero(np.isin(slot_columns, self.sentinel_columns))
        ranges = [
            np.searchsorted(self.sentinel_columns, slot_columns[faded], side) for side in ("left", "right")
        ]
        scalings = np.stack([self.centres, self.scales, np.full(len(self.columns), self.bend)], axis=1)
        arrays = [
            np.array(self.columns, np.int64),
            scalings.astype(np.float64),
            np.array(self.flagged, np.int64),
            of_curves,
            np.hstack(knots),
            np.column_stack([self.sentinels, self.sentinel_columns]).astype(np.float64),
            np.column_stack([faded, *ranges]).astype(np.int64),
        ]
        slots = len(slot_columns) + len(self.sentinels)
        return _Tables(code, slots, longs(code, slots, 0, 0), tuple(map(Matrix, arrays)))

    @functools.cached_property
    def _full_tables(self) -> _Tables:
        return self._tables(curves.STEPS if self.steps else curves.HATS)

    @functools.cached_property
    def _lookup_tables(self) -> _Tables:
        return self._tables(curves.STEP_LOOKUPS if self.steps else curves.HAT_LOOKUPS)

    @functools.cached_property
    def _min_columns(self) -> int:
        return int(self.sources.max(initial=-1)) + 1

    def _numbers(self, values: Values) -> Array:
        if values.numbers.shape[1] < self._min_columns:
            raise ValueError("its encoder does not have its columns")
        return np.ascontiguousarray(values.numbers, np.float64)

    def _encoded(self, values: Values, tables: _Tables) -> Entries:
        numbers = Matrix(self._numbers(values))
        shape = values.rows, tables.slots
        indices = Matrix(np.empty(values.rows * tables.slots, np.int32)) if len(self.curved) else EMPTY
        result = Matrix(np.empty(values.rows * tables.slots, np.float32))
        arguments = numbers, EMPTY, tables.layout, *tables.matrices, indices, result
        curves.encode.function(0, *[matrix.address for matrix in arguments], 1)
        return Entries(
            indices.memory.reshape(shape) if len(self.curved) else None, result.memory.reshape(shape)
        )

    def entries(self, values: Values) -> Entries:
        return self._encoded(values, self._full_tables)

    def lookups(self, values: Values) -> Entries:
        return self._encoded(values, self._lookup_tables)

    def part(self, values: Values) -> Part:
        """Return its `lookups` for the engine, which makes those of each batch from the table as it is."""
        tables = self._lookup_tables
        numbers = Matrix.of_any_length(self._numbers(values))
        return Part(PartShape(NUMBERS, tables.slots, self.width, tables.code), (numbers, *tables.matrices))

    @property
    def stretches(self) -> list[Stretch]:
        plain = len(self.columns) + len(self.flagged)
        return [*[1] * plain, *(self._curve(*each[1:]) for each in self._curves), *[1] * len(self.sentinels)]

    def _curve(self, start: int, end: int, middle: int) -> Curve:
        """A knot is looked up at its triangle, or at the step that leads to it. None leads to the middle."""
        ranks = self.ranks[start:end]
        if not self.steps:
            return Curve(np.append(0, ranks), np.full(len(ranks) + 1, curves.HAT_HEIGHT), middle, False)
        height = 2 / np.sqrt(len(ranks) - 1)
        heights = np.where(np.arange(len(ranks)) > middle, height, -height)
        # So the middle knot takes the rank's input.
        return Curve(np.append(ranks[middle], np.delete(ranks, middle)), heights, middle, True)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        x = columns(self.columns.tolist())
        # This is in float64, or a large offset would take the significant digits.
        z = (x - self.centres) / self.scales
        size = z.op("Abs")
        beyond = ((size - self.bend).op("Max", 0.0) + 1.0).op("Log")
        bent = (size.op("Min", self.bend) + beyond).op("Min", curves.LIMIT) * z.op("Sign")
        parts = [bent.cast(np.float32).where(x.is_known())]
        if len(self.flagged):
            parts.append(columns(self.flagged.tolist()).op("IsNaN", dtype=bool).cast(np.float32))
        for column, start, end, middle in self._curves:
            parts += self._exported_curve(columns([column]), start, end, middle)
        inputs = parts[0].op("Concat", *parts[1:], axis=1)
        return self._exported_with_indicators(inputs, columns) if len(self.sentinels) else inputs

    def _exported_with_indicators(self, inputs: Tensor, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        """Compute the indicators of sentinels in an ONNX graph. A column's other inputs fade as they rise."""
        indicators = sentinels.exported_indicators(columns(self.sentinel_columns.tolist()), self.sentinels)
        # The column -1 has no sentinel, and stands for the inputs that never fade.
        owners = np.append(-1, np.unique(self.sentinel_columns))
        remaining = indicators.op("MatMul", self.sentinel_columns[:, None] == owners) * -1.0 + 1.0
        sources = self.sources[: -len(self.sentinels)]
        indices = np.where(np.isin(sources, owners), np.searchsorted(owners, sources), 0)
        indices[self.flag_inputs] = 0
        faded = inputs * remaining.cast(np.float32).take(indices)
        return faded.op("Concat", indicators.cast(np.float32), axis=1)

    def _exported_curve(self, x: Tensor, start: int, end: int, middle: int) -> list[Tensor]:
        knots = self.knots[start:end]
        passed = ((x - knots[:-1]) / np.diff(knots)).op("Clip", 0, 1).cast(np.float32)
        # A triangle is the share of the gap before its knot that x has passed, less that of the gap after.
        hats = passed.op("Pad", x.graph.constant([0, 1, 0, 0], np.int64), 1) - passed.indexed(
            "Pad", [0, 0, 0, 1]
        )
        hats = hats.where(x.is_known())
        rank = hats.op("MatMul", self.ranks[start:end, None])
        if not self.steps:
            return [rank, hats * curves.HAT_HEIGHT]
        below = (np.arange(len(knots) - 1) < middle).astype(float)
        return [rank, ((passed - below) * (2 / np.sqrt(len(below)))).where(x.is_known())]
