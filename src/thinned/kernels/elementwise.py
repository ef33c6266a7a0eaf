"""Kernels that treat each element alone, on the part of a matrix that their task owns."""

import functools
from typing import Annotated

from thinned.kernels import pcg
from thinned.kernels.activations import Formula
from thinned.kernels.blocks import owned
from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Doubles, Floats, Longs, inline
from thinned.kernels.lang.expressions import Value
from thinned.kernels.lang.vectors import (
    columns,
    fma,
    lane_bits,
    load,
    maximum,
    splat,
    store,
    where,
)
from thinned.kernels.signature import FLAT, OPTIONAL, TILED, UNPADDED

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
    """An activation function and a dropout mask in one pass."""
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
        settings: Annotated[Doubles, "1 1"],  # the formula's
        noise: Annotated[Doubles, "1 4"],
        stream: Annotated[Longs, "1 2", OPTIONAL],  # if drawn: where the draws start
        mask: Annotated[Floats, "rows|1 width|1", OPTIONAL],  # if given
        grid: int,
    ) -> None:
        """y = formula(x) under the mask, while each vector is in a register, so that x is read once."""
        first, last, left, right = owned(task, grid, x.rows, x.width)
        width = x.width
        setting = splat(settings[0])
        factor = splat(noise[FACTOR])
        shift = splat(noise[SHIFT])
        kept_shift = splat(noise[KEPT_SHIFT])
        keep_limit = int(noise[KEEP_LIMIT])
        reach = width if keep_limit >= 0 else 0
        if drops:
            row_states, next_vector = pcg.lane_states(stream, pcg.leap(stream, first * width + left))
            next_row = pcg.leap(stream, width)
        for i in range(first, last):
            if drops:
                states = row_states
                row_states = pcg.all_stepped(row_states, next_row)
            remaining = reach - columns(left)
            for j in range(left, right, LANES):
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
                store(y, i, j, where(kept, value, 0.0))
                if sloped:
                    slope = where(kept, slope, 0.0)
                    if chained:
                        slope = scaled(slope, load(earlier_slopes, i, j))
                    store(slopes, i, j, slope)

    return Kernel(activate, formula.__name__, source, sloped, chained)


@kernel
def scale(
    task: int,
    x: Annotated[Floats, "rows width"],
    factors: Annotated[Floats, "rows width"],
    y: Annotated[Floats, "rows width"],
    grid: int,
) -> None:
    """y = x * factors, which takes a gradient back through stored slopes."""
    first, last, left, right = owned(task, grid, x.rows, x.width)
    for i in range(first, last):
        for j in range(left, right, LANES):
            store(y, i, j, scaled(load(x, i, j), load(factors, i, j)))


@kernel
def column_sums(
    task: int, x: Annotated[Floats, "_ width", TILED], sums: Annotated[Floats, "1 width", TILED], grid: int
) -> None:
    """sums = x.sum(0), a bias's gradient. Tasks share out the columns, so that no sum is split."""
    _, _, left, right = owned(task, grid, x.rows, x.width)
    for j in range(left, right, STRIP):
        total = splat(0.0, STRIP)
        for i in range(x.rows):
            total = total + load(x, i, j, STRIP)
        store(sums, 0, j, total)


@kernel
def find_not_finite(
    task: int, x: Annotated[Floats, "1 _", UNPADDED, FLAT], found: Annotated[Longs, "1 1"]
) -> None:
    """Set `found` if x has a number that is infinite or NaN. Only for those is x - x not 0."""
    whole = x.width - x.width % LANES
    bits = 0
    for j in range(0, whole, LANES):
        bits |= lane_bits(load(x, 0, j) - load(x, 0, j) != 0.0)
    for j in range(whole, x.width):
        bits |= int(x[j] - x[j] != 0.0)
    found[0] = bits
