"""Kernels that treat each element alone. Tasks share out the rows.

`marks` has one bit for each element, set where the value or its slope is not zero. It is all that
the sparse products need to know of a matrix in order to skip the rest.
"""

import functools
from typing import Annotated

from thinned.kernels import pcg
from thinned.kernels.activations import Formula
from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.host import LANES, STRIP, WORD
from thinned.kernels.lang.bridge import Doubles, Floats, Longs, inline
from thinned.kernels.lang.values import Value
from thinned.kernels.lang.vectors import (
    columns,
    fma,
    lane_bits,
    load,
    maximum,
    minimum,
    prefetch_for_write,
    share,
    splat,
    store,
    where,
)
from thinned.kernels.signature import OPTIONAL, TILED

# The words of `noise`. The keep limit is the largest draw that keeps its element.
FACTOR, SHIFT, KEPT_SHIFT, KEEP_LIMIT = range(4)
NO_MASK, DRAWN, GIVEN = range(3)  # where `activate` gets its mask


@inline
def scaled(x: Value, factor: Value) -> Value:
    """x * factor, but 0 where the factor is 0, even if x is infinite."""
    return where(factor != 0.0, x * factor, 0.0)  # type: ignore[no-any-return]


@inline
def rectified(vectors: tuple[Value, ...]) -> tuple[Value, ...]:
    return tuple(maximum(x, 0.0) for x in vectors)


@functools.cache
def activate(formula: Formula, source: int, sloped: bool, chained: bool) -> Kernel:
    """An activation function, a dropout mask and the marks in one pass."""
    function = inline(formula)
    drops = source == DRAWN
    given = source == GIVEN

    def activate(
        task: int,
        x: Annotated[Floats, "rows width"],
        y: Annotated[Floats, "rows width"],
        slopes: Annotated[Floats, "rows width", OPTIONAL],  # if sloped: dy/dx, times the earlier slopes
        earlier_slopes: Annotated[
            Floats, "rows width", OPTIONAL
        ],  # if chained: those of an activation that gave x
        marks: Annotated[Longs, "rows >=width/WORD"],
        settings: Annotated[Doubles, "1 1"],  # the formula's
        noise: Annotated[Doubles, "1 4"],
        stream: Annotated[Longs, "1 2", OPTIONAL],  # if drawn: where the draws start
        mask: Annotated[Floats, "rows|1 width|1", OPTIONAL],  # if given
        tasks: int,
    ) -> None:
        """y = formula(x) under the mask, while each vector is in a register, so that x is read once."""
        first, last = share(task, tasks, x.rows)
        width = x.width
        setting = splat(settings[0])
        factor = splat(noise[FACTOR])
        shift = splat(noise[SHIFT])
        kept_shift = splat(noise[KEPT_SHIFT])
        keep_limit = int(noise[KEEP_LIMIT])
        reach = width if keep_limit >= 0 else 0
        if drops:
            row_states, next_vector = pcg.lane_states(stream, pcg.leap(stream, first * width))
            next_row = pcg.leap(stream, width)
        for i in range(first, last):
            if drops:
                states = row_states
                row_states = pcg.all_stepped(row_states, next_row)
            remaining = reach - columns(0)
            for start in range(0, width, WORD):
                word = 0
                prefetch_for_write(y, i + 2, start, WORD)
                if sloped:
                    prefetch_for_write(slopes, i + 2, start, WORD)
                for j in range(start, minimum(start + WORD, width), LANES):
                    value, slope = function(load(x, i, j), setting)
                    kept = remaining > 0
                    remaining = remaining - LANES
                    if drops:
                        kept = kept & pcg.at_most(pcg.draws(states), keep_limit)
                        states = pcg.all_stepped(states, next_vector)
                    if given:
                        row = i if mask.rows > 1 else 0
                        m = load(mask, row, j) if mask.width > 1 else splat(mask[row, 0])
                        value = scaled(value, m * factor) + fma(m, kept_shift, shift)
                        slope = scaled(slope, m * factor)
                    else:
                        value = value * factor
                        slope = slope * factor
                    value = where(kept, value, 0.0)
                    store(y, i, j, value)
                    live = value != 0.0
                    if sloped:
                        slope = where(kept, slope, 0.0)
                        if chained:
                            slope = scaled(slope, load(earlier_slopes, i, j))
                        store(slopes, i, j, slope)
                        live = live | (slope != 0.0)
                    word |= lane_bits(live) << (j - start)
                marks[i, start // WORD] = word

    return Kernel(activate, formula.__name__, source, sloped, chained)


@kernel
def mark(
    task: int,
    x: Annotated[Floats, "rows width"],
    slopes: Annotated[Floats, "rows width", OPTIONAL],
    marks: Annotated[Longs, "rows >=width/WORD"],
    tasks: int,
) -> None:
    """The marks of a matrix that did not come straight from `activate`. The slopes are optional."""
    first, last = share(task, tasks, x.rows)
    for i in range(first, last):
        for start in range(0, x.width, WORD):
            word = 0
            for j in range(start, minimum(start + WORD, x.width), LANES):
                live = load(x, i, j) != 0.0
                if slopes.rows:
                    live = live | (load(slopes, i, j) != 0.0)
                word |= lane_bits(live & (columns(j) < x.width)) << (j - start)
            marks[i, start // WORD] = word


@kernel
def scale(
    task: int,
    x: Annotated[Floats, "rows width"],
    factors: Annotated[Floats, "rows width"],
    y: Annotated[Floats, "rows width"],
    tasks: int,
) -> None:
    """y = x * factors, which takes a gradient back through stored slopes."""
    first, last = share(task, tasks, x.rows)
    for i in range(first, last):
        for j in range(0, x.width, LANES):
            store(y, i, j, scaled(load(x, i, j), load(factors, i, j)))


@kernel
def column_sums(
    task: int, x: Annotated[Floats, "_ width", TILED], sums: Annotated[Floats, "1 width", TILED], tasks: int
) -> None:
    """sums = x.sum(0), a bias's gradient. Tasks share out the columns, so that no sum is split."""
    left, right = share(task, tasks, x.width, STRIP)
    for j in range(left, right, STRIP):
        total = splat(0.0, STRIP)
        for i in range(x.rows):
            total = total + load(x, i, j, STRIP)
        store(sums, 0, j, total)
