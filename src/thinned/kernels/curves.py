"""Numbers as a network's inputs: scaled, flagged, and placed among quantile knots.

A row of the result has the same slots in every row, each with an input's place and its value.
"""

import math
from typing import Annotated

from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs
from thinned.kernels.signature import UNPADDED

LIMIT = 10.0  # of a scaled number, so that an outlier cannot swamp the rest
HAT_HEIGHT = 0.5
CENTRE, SCALE, BEND = range(3)  # the columns of `scalings`
# The columns of `curves`: the table's column, its stretch of the knots, the knot from which steps count, and
# its slots after the rank's.
COLUMN, START, END, MIDDLE, SLOTS = range(5)
KNOT, RANK = range(2)  # the rows of `knots`


@subroutine
def _position(knots: Doubles, start: int, end: int, x: float) -> tuple[int, float]:
    """The gap between knots that x lies in, and how far through it, from 0 to 1."""
    low = start
    count = end - start - 1
    while count > 1:
        half = count // 2
        low = low + half if knots[KNOT, low + half] <= x else low
        count -= half
    left = knots[KNOT, low] / 2  # halved, since the differences themselves could overflow
    return low - start, min(max((x / 2 - left) / (knots[KNOT, low + 1] / 2 - left), 0.0), 1.0)


@kernel
def encode(
    task: int,
    numbers: Annotated[Doubles, "rows _"],
    columns: Annotated[Longs, "1 scaled"],
    scalings: Annotated[Doubles, "scaled 3"],
    flagged: Annotated[Longs, "1 _"],
    curves: Annotated[Longs, "_ 5"],
    knots: Annotated[Doubles, "2 _"],
    steps: int,  # a thermometer code, and not the two hats around the number
    places: Annotated[Ints, "rows slots"],
    values: Annotated[Floats, "rows slots", UNPADDED],
) -> None:
    """A missing number gives zeros, and its flag. `places` is not written if it has no rows."""
    for i in range(numbers.rows):
        for k in range(columns.width):
            z = (numbers[i, columns[k]] - scalings[k, CENTRE]) / scalings[k, SCALE]
            bend = scalings[k, BEND]
            if abs(z) > bend:  # far values keep their order, and grow only as their logarithm
                z = math.copysign(min(bend + math.log1p(abs(z) - bend), LIMIT), z)
            values[i, k] = z if z == z else 0.0
        slot = columns.width
        for k in range(flagged.width):
            values[i, slot + k] = 1.0 if math.isnan(numbers[i, flagged[k]]) else 0.0
        slot += flagged.width
        for k in range(slot if places.rows else 0):
            places[i, k] = k
        place = slot
        for k in range(curves.rows):
            x = numbers[i, curves[k, COLUMN]]
            start = curves[k, START]
            gaps = curves[k, END] - curves[k, START] - 1
            known = 1.0 if x == x else 0.0
            gap, share = _position(knots, start, curves[k, END], x if known else knots[KNOT, start])
            rank = knots[RANK, start + gap]
            places[i, slot] = place
            values[i, slot] = known * (rank + share * (knots[RANK, start + gap + 1] - rank))
            if steps:
                middle = curves[k, MIDDLE]
                first = middle if gap >= middle else 0
                height = known * 2 / math.sqrt(gaps)
                for n in range(curves[k, SLOTS]):
                    j = first + n
                    passed = min(max(gap - j + share, 0.0), 1.0) - (1.0 if j < middle else 0.0)
                    places[i, slot + 1 + n] = place + 1 + min(j, gaps - 1)
                    values[i, slot + 1 + n] = height * passed if j < gaps else 0.0
                place += 1 + gaps
            else:
                places[i, slot + 1] = place + 1 + gap
                places[i, slot + 2] = place + 2 + gap
                values[i, slot + 1] = known * (1 - share) * HAT_HEIGHT
                values[i, slot + 2] = known * share * HAT_HEIGHT
                place += 2 + gaps
            slot += 1 + curves[k, SLOTS]
