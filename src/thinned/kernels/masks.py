"""Masks as matrices, for the kinds of dropout that do not draw inside `activate`.

Element k of a mask, in row-major order, is a formula of draw k from `start` and of the settings.
"""

import functools
from collections.abc import Callable
from typing import Annotated

from thinned.kernels import pcg
from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.host import LANES
from thinned.kernels.lang import maths
from thinned.kernels.lang.bridge import Doubles, Floats, Longs, inline
from thinned.kernels.lang.values import F32, I64, MatrixRef, Value
from thinned.kernels.lang.vectors import (
    fma,
    lane_sum,
    load,
    minimum,
    share,
    splat,
    sqrt,
    store,
    trimmed,
    where,
)
from thinned.kernels.signature import OPTIONAL

Formula = Callable[[Value, MatrixRef, MatrixRef], Value]  # draws, settings, a learned logit


def _uniform(draws: Value) -> Value:
    """Strictly between 0 and 1."""
    return ((draws >> 9).to(F32) + 0.5) * 2.0**-23


def bernoulli(draws: Value, settings: MatrixRef, logit: MatrixRef) -> Value:
    """1 for draws up to settings[0], and else 0."""
    return where(pcg.at_most(draws, settings[0].to(I64)) & (settings[0] >= 0.0), 1.0, 0.0)  # type: ignore[no-any-return]


def ranked(draws: Value, settings: MatrixRef, logit: MatrixRef) -> Value:
    """`bernoulli` for `top_up`: in place of 0, a negative number that is higher for a lower draw."""
    return where(bernoulli(draws, settings, logit) > 0.0, 1.0, -_uniform(draws))  # type: ignore[no-any-return]


def pick(draws: Value, settings: MatrixRef, logit: MatrixRef) -> Value:
    """A whole number below settings[0]."""
    return ((draws.to(I64, signed=False) * settings[0].to(I64)) >> 32).to(F32)  # type: ignore[no-any-return]


def gaussian(draws: Value, settings: MatrixRef, logit: MatrixRef) -> Value:
    """1 + settings[0] times the normal quantile, by formula 26.2.23 of Abramowitz and Stegun."""
    u = _uniform(draws)
    t = sqrt(maths.log(minimum(u, 1.0 - u)) * -2.0)
    above = fma(fma(t, 0.010328, 0.802853), t, 2.515517)
    below = fma(fma(fma(t, 0.001308, 0.189269), t, 1.432788), t, 1.0)
    return fma(where(u < 0.5, above / below - t, t - above / below), settings[0], 1.0)  # type: ignore[no-any-return]


def concrete(draws: Value, settings: MatrixRef, logit: MatrixRef) -> Value:
    """A smooth Bernoulli mask at the temperature settings[0], over the keep probability."""
    u = _uniform(draws)
    level = splat(logit[0])
    kept = maths.sigmoid((maths.log((1.0 - u) / u) - level) / settings[0])
    return kept / maths.sigmoid(-level)


@functools.cache
def draw(formula: Formula) -> Kernel:
    function = inline(formula)

    def draw(
        task: int,
        start: Annotated[Longs, "1 2"],
        settings: Annotated[Doubles, "1 1"],
        logit: Annotated[Floats, "1 1", OPTIONAL],
        mask: Annotated[Floats, "_ _"],
        tasks: int,
    ) -> None:
        """Fill the mask. Each task leaps to its first row's draws, so any split gives the same mask."""
        first, last = share(task, tasks, mask.rows)
        row_states, next_vector = pcg.lane_states(start, pcg.leap(start, first * mask.width))
        next_row = pcg.leap(start, mask.width)
        for i in range(first, last):
            states = row_states
            row_states = pcg.all_stepped(row_states, next_row)
            for j in range(0, mask.width, LANES):
                store(mask, i, j, trimmed(function(pcg.draws(states), settings, logit), j, mask.width))
                states = pcg.all_stepped(states, next_vector)

    return Kernel(draw, formula.__name__)


@kernel
def top_up(task: int, mask: Annotated[Floats, "_ _"], survivors: int, tasks: int) -> None:
    """Turn a `ranked` mask into 1 and 0. A row with too few survivors keeps its lowest draws too."""
    first, last = share(task, tasks, mask.rows)
    for i in range(first, last):
        kept = splat(0.0)
        for j in range(0, mask.width, LANES):
            kept = kept + where(load(mask, i, j) > 0.0, 1.0, 0.0)
        for _ in range(minimum(mask.width, survivors) - int(lane_sum(kept))):
            best = 0
            highest = -2.0
            for j in range(mask.width):
                if highest < mask[i, j] < 0:
                    best = j
                    highest = mask[i, j]
            mask[i, best] = 1.0
        for j in range(0, mask.width, LANES):
            store(mask, i, j, where(load(mask, i, j) > 0.0, 1.0, 0.0))


@inline
def _rate(logit: MatrixRef) -> Value:
    return maths.sigmoid(splat(logit[0]))


@kernel
def concrete_gradient(
    task: int,
    y: Annotated[Floats, "rows width"],
    dy: Annotated[Floats, "rows width"],
    mask: Annotated[Floats, "rows|1 width"],
    logit: Annotated[Floats, "1 1"],
    settings: Annotated[Doubles, "1 2"],  # the temperature and the weight of the entropy
    d_logit: Annotated[Floats, "1 1"],
) -> None:
    """The gradient of the logit, where y = x * mask, less the weighted entropy of each unit's mask."""
    p = _rate(logit)
    total = 0.0
    for i in range(y.rows):
        sums = splat(0.0)
        for j in range(0, y.width, LANES):
            dropped = 1.0 - load(mask, i if mask.rows > 1 else 0, j) * (1.0 - p)
            sums = fma(load(dy, i, j) * load(y, i, j), p - dropped / settings[0], sums)
        total += lane_sum(sums)
    d_logit[0] = total + settings[1] * y.width * logit[0] * lane_sum(p * (1.0 - p)) / LANES


@kernel
def spread_columns(
    task: int,
    kept: Annotated[Floats, "rows columns"],
    starts: Annotated[Longs, "1 >=columns+1"],
    inputs: Annotated[Longs, "1 width"],  # those of column k stand from starts[k] to starts[k + 1]
    mask: Annotated[Floats, "rows width"],
    tasks: int,
) -> None:
    """A mask on the inputs from one on the columns that they come from."""
    first, last = share(task, tasks, mask.rows)
    for i in range(first, last):
        for j in range(0, mask.width, LANES):
            store(mask, i, j, trimmed(splat(1.0), j, mask.width))
        for k in range(kept.width):
            for n in range(starts[k], starts[k + 1] if kept[i, k] == 0 else 0):
                mask[i, inputs[n]] = 0.0
