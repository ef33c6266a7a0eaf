"""Numbers as a network's inputs: scaled, flagged, and placed among quantile knots.

A row of the result has the same slots in every row, each with an input's index and its value. The slots are
the scaled numbers, the flags of missing values, each curve's code, and the indicators of sentinels.
"""

import math
from typing import Annotated

from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs
from thinned.kernels.lang.vectors import count_bits, lane_bits, load, maximum, minimum, prefetch, share
from thinned.kernels.signature import FLAT, OPTIONAL, UNPADDED

LIMIT = 10.0  # of a scaled number, so that an outlier cannot swamp the rest
HAT_HEIGHT = 0.5
# A curve's code is its rank and two hats, its rank and cumulative steps, or the two look-ups that
# `kernels.tables` takes in place of either.
HATS, STEPS, HAT_LOOKUPS, STEP_LOOKUPS = range(4)
CODE, ROW_SLOTS, FIRST_SLOT, FIRST_INPUT = range(4)  # the words of `layout`
CENTRE, SCALE, BEND = range(3)  # the columns of `scalings`
# The columns of `curves`: the table's column, where its knots start, their number, the knot from which steps
# count, and its numbers of slots and of inputs.
COLUMN, START, KNOTS, MIDDLE, SLOTS, INPUTS = range(6)
# The rows of `knots`. The cuts are a curve's inner knots, filled up with NaN to whole vectors.
KNOT, RANK, CUT = range(3)
# The columns of `sentinels`: a value between its neighbours, which are infinite where training had none.
BELOW, VALUE, ABOVE, SENTINEL_COLUMN = range(4)
FADED_SLOT, FIRST_SENTINEL, END_SENTINEL = range(3)  # the columns of `fading`
_CHUNK = 16  # So many rows are encoded column by column, while the next ones are fetched.
_DOUBLES_IN_LINE = 8


@subroutine
def _position(knots: Doubles, start: int, count: int, x: float) -> tuple[int, float]:
    """The gap between knots that x lies in, and how far through it, from 0 to 1."""
    gap = 0
    for at in range(start, start + count - 2, LANES):
        gap += count_bits(lane_bits(load(knots, CUT, at) <= x))
    left = knots[KNOT, start + gap] / 2  # The differences themselves could overflow.
    passed = (x / 2 - left) / (knots[KNOT, start + gap + 1] / 2 - left)
    return gap, minimum(maximum(0.0, passed), 1.0)


@subroutine
def _indicator(sentinels: Doubles, k: int, x: float) -> float:
    """It is 1 at the sentinel, and falls to 0 at its neighbours. A missing value gives 0."""
    value = sentinels[k, VALUE] / 2
    offset = x / 2 - value
    neighbour = sentinels[k, BELOW] if offset < 0 else sentinels[k, ABOVE]
    return maximum(0.0, 1 - offset / (neighbour / 2 - value))  # type: ignore[no-any-return]


@kernel
def encode(
    task: int,
    numbers: Annotated[Doubles, "_ _"],
    picks: Annotated[Longs, "1 _", OPTIONAL],
    layout: Annotated[Longs, "1 4"],
    columns: Annotated[Longs, "1 _"],
    scalings: Annotated[Doubles, "_ 3"],
    flagged: Annotated[Longs, "1 _"],
    curves: Annotated[Longs, "_ 6"],
    knots: Annotated[Doubles, "3 _"],
    sentinels: Annotated[Doubles, "_ 4"],
    fading: Annotated[Longs, "_ 3"],
    indices: Annotated[Ints, "1 entries", OPTIONAL],
    values: Annotated[Floats, "1 entries", UNPADDED, FLAT],
    tasks: int,
) -> None:
    """Encode the rows at `picks`, or all. A missing number gives zeros, and its flag.

    `indices` may be left out only if there are no curves.
    """
    first_row, last_row = share(task, tasks, picks.width if picks.rows else numbers.rows)
    code = layout[CODE]
    stride = layout[ROW_SLOTS]
    for top in range(first_row, last_row, _CHUNK):
        bottom = minimum(top + _CHUNK, last_row)
        for i in range(bottom, minimum(bottom + _CHUNK, last_row) if picks.rows else bottom):
            for j in range(0, numbers.width + _DOUBLES_IN_LINE - 1, _DOUBLES_IN_LINE):
                prefetch(numbers, picks[i], j)

        slot = layout[FIRST_SLOT]
        place = layout[FIRST_INPUT]
        for i in range(top, bottom):
            row = picks[i] if picks.rows else i
            at = i * stride + slot
            for k in range(columns.width):
                z = (numbers[row, columns[k]] - scalings[k, CENTRE]) / scalings[k, SCALE]
                bend = scalings[k, BEND]
                if abs(z) > bend:  # Far values keep their order, and grow only as their logarithm.
                    z = math.copysign(min(bend + math.log1p(abs(z) - bend), LIMIT), z)
                values[at + k] = z if z == z else 0.0
            for k in range(flagged.width):
                values[at + columns.width + k] = 1.0 if math.isnan(numbers[row, flagged[k]]) else 0.0
            for k in range(columns.width + flagged.width if indices.rows else 0):
                indices[at + k] = place + k
        slot += columns.width + flagged.width
        place += columns.width + flagged.width

        for k in range(curves.rows):
            column = curves[k, COLUMN]
            start = curves[k, START]
            count = curves[k, KNOTS]
            middle = curves[k, MIDDLE]
            for i in range(top, bottom):
                x = numbers[picks[i] if picks.rows else i, column]
                at = i * stride + slot
                known = 1.0 if x == x else 0.0
                gap, passed = _position(knots, start, count, x)
                if code == HAT_LOOKUPS:
                    indices[at] = place + 1 + gap
                    indices[at + 1] = place + 2 + gap
                elif code == STEP_LOOKUPS:  # A knot has the input of the step that leads to it.
                    indices[at] = place + (gap + (gap < middle)) * (gap != middle)
                    indices[at + 1] = place + (gap + 1 + (gap + 1 < middle)) * (gap + 1 != middle)
                if code >= HAT_LOOKUPS:
                    values[at] = known * (1 - passed)
                    values[at + 1] = known * passed
                    continue
                rank = knots[RANK, start + gap]
                indices[at] = place
                values[at] = known * (rank + passed * (knots[RANK, start + gap + 1] - rank))
                if code == HATS:
                    indices[at + 1] = place + 1 + gap
                    indices[at + 2] = place + 2 + gap
                    values[at + 1] = known * (1 - passed) * HAT_HEIGHT
                    values[at + 2] = known * passed * HAT_HEIGHT
                    continue
                first = middle if gap >= middle else 0
                height = known * 2 / math.sqrt(count - 1)
                for n in range(1, curves[k, SLOTS]):
                    j = first + n - 1
                    step = min(max(gap - j + passed, 0.0), 1.0) - (1.0 if j < middle else 0.0)
                    indices[at + n] = place + 1 + min(j, count - 2)
                    values[at + n] = height * step if j < count - 1 else 0.0
            slot += curves[k, SLOTS]
            place += curves[k, INPUTS]

        for i in range(top, bottom if sentinels.rows else top):
            row = picks[i] if picks.rows else i
            at = i * stride + slot
            for k in range(sentinels.rows):
                values[at + k] = _indicator(sentinels, k, numbers[row, int(sentinels[k, SENTINEL_COLUMN])])
                if indices.rows:
                    indices[at + k] = place + k
            # A column's other inputs fade as its indicators rise, so a sentinel does not count as a size.
            for n in range(fading.rows):
                remaining = 1.0
                for k in range(fading[n, FIRST_SENTINEL], fading[n, END_SENTINEL]):
                    remaining -= values[at + k]
                values[i * stride + layout[FIRST_SLOT] + fading[n, FADED_SLOT]] *= remaining
