"""Kernels that move elements to other places, and reductions along a row."""

import functools
import math
from typing import Annotated

from thinned.kernels.compiler import Kernel, kernel, subroutine
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, inline
from thinned.kernels.lang.expressions import F64, MatrixRef, Value
from thinned.kernels.lang.vectors import (
    lane_bits,
    lane_max,
    lane_sum,
    load,
    maximum,
    minimum,
    share,
    splat,
    store,
    trimmed,
    where,
)
from thinned.kernels.signature import UNPADDED

# A part of a matrix is given by places. Element (i, j) of the part lies in row down[ROW, i] + across[ROW, j]
# of the whole, and likewise for its column. Slices, transposes and broadcasts all have this form.
ROW, COLUMN = range(2)


@inline
def _room(m: MatrixRef, j: Value, length: Value) -> Value:
    """How many of so many columns from j on lie side by side."""
    return where(m.skip != 0, minimum(PANEL - j % PANEL, length), length)  # type: ignore[no-any-return]


@subroutine
def _move_run(
    source: Floats, i: int, j: int, target: Floats, row: int, column: int, length: int, adds: int
) -> None:
    end = j + length
    while j < end:
        run = _room(target, column, _room(source, j, end - j))
        whole = run - run % LANES
        for k in range(0, whole, LANES):
            vector = load(source, i, j + k)
            store(target, row, column + k, load(target, row, column + k) + vector if adds else vector)
        for k in range(whole, run):
            element = source[i, j + k]
            target[row, column + k] = target[row, column + k] + element if adds else element
        j += run
        column += run


@kernel
def reshape(
    task: int, x: Annotated[Floats, "_ _", UNPADDED], y: Annotated[Floats, "_ _", UNPADDED], tasks: int
) -> None:
    """y gets the elements of x in row-major order. Tasks share out the elements that both have."""
    first, last = share(task, tasks, minimum(x.rows * x.width, y.rows * y.width))
    if first == last:
        return
    i, j = first // x.width, first % x.width
    row, column = first // y.width, first % y.width
    while first < last:
        length = minimum(minimum(x.width - j, y.width - column), last - first)
        _move_run(x, i, j, y, row, column, length, 0)
        first += length
        i, j = (i + 1, 0) if j + length == x.width else (i, j + length)
        row, column = (row + 1, 0) if column + length == y.width else (row, column + length)


@kernel
def pick(
    task: int,
    whole: Annotated[Floats, "_ _", UNPADDED],
    down: Annotated[Ints, "2 >=rows"],
    across: Annotated[Ints, "2 >=width"],
    contiguous: int,  # whether each row of the part is a run in a row of the whole
    part: Annotated[Floats, "rows width", UNPADDED],
    tasks: int,
) -> None:
    """Copy a part out of a matrix."""
    first, last = share(task, tasks, part.rows)
    for i in range(first, last):
        row, column = down[ROW, i], down[COLUMN, i]
        if contiguous:
            _move_run(whole, row, column, part, i, 0, part.width, 0)
        else:
            for j in range(part.width):
                part[i, j] = whole[row + across[ROW, j], column + across[COLUMN, j]]


@kernel
def place(
    task: int,
    part: Annotated[Floats, "rows width", UNPADDED],
    down: Annotated[Ints, "2 >=rows"],
    across: Annotated[Ints, "2 >=width"],
    contiguous: int,
    adds: int,  # to what is there; if places repeat, one task must do them all
    whole: Annotated[Floats, "_ _", UNPADDED],
    tasks: int,
) -> None:
    """The reverse of `pick`. It leaves the other places of the whole alone."""
    first, last = share(task, tasks, part.rows)
    for i in range(first, last):
        row, column = down[ROW, i], down[COLUMN, i]
        if contiguous:
            _move_run(part, i, 0, whole, row, column, part.width, adds)
        elif adds:
            for j in range(part.width):
                whole[row + across[ROW, j], column + across[COLUMN, j]] += part[i, j]
        else:
            for j in range(part.width):
                whole[row + across[ROW, j], column + across[COLUMN, j]] = part[i, j]


@inline
def _widened(x: Value) -> Value:
    return x.to(F64)


@kernel
def row_sums(
    task: int,
    x: Annotated[Floats, "rows _"],
    divisor: Annotated[Doubles, "1 1"],
    sums: Annotated[Floats, "rows 1"],
    tasks: int,
) -> None:
    """Each row's sum in float64, over the divisor."""
    first, last = share(task, tasks, x.rows)
    for i in range(first, last):
        total = _widened(splat(0.0))
        for j in range(0, x.width, LANES):
            total = total + _widened(trimmed(load(x, i, j), j, x.width))
        sums[i, 0] = lane_sum(total) / divisor[0]


@functools.cache
def row_extremes(sign: int) -> Kernel:
    """Sign 1 finds the largest, and -1 the smallest."""

    def row_extremes(
        task: int, x: Annotated[Floats, "rows _"], extremes: Annotated[Floats, "rows 1"], tasks: int
    ) -> None:
        """Each row's extreme, or NaN if it has one."""
        first, last = share(task, tasks, x.rows)
        for i in range(first, last):
            highest = splat(-math.inf)
            missing = 0
            for j in range(0, x.width, LANES):
                vector = trimmed(load(x, i, j) * sign, j, x.width, -math.inf)
                highest = maximum(highest, vector)
                missing |= lane_bits(vector != vector)
            extremes[i, 0] = math.nan if missing else lane_max(highest) * sign

    return Kernel(row_extremes, "largest" if sign > 0 else "smallest")
