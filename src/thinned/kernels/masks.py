"""Masks as matrices, for the kinds of dropout that do not draw inside `activate`.

Element k of a mask, in row-major order, is a formula of draw k from `start` and of a setting. The formulas
here serve several kinds of dropout. Any other stands in its class.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from llvmlite import ir

from thinned.kernels import pcg
from thinned.kernels.blocks import owned
from thinned.kernels.compiler import Kernel, Pasted, kernel
from thinned.kernels.host import LANES
from thinned.kernels.lang import maths
from thinned.kernels.lang.bridge import Doubles, Floats, Longs, inline
from thinned.kernels.lang.expressions import F32, F64, I32, I64, MatrixRef, Value
from thinned.kernels.lang.vectors import (
    fma,
    lane_sum,
    load,
    minimum,
    share,
    splat,
    store,
    trimmed,
    where,
)
from thinned.kernels.signature import OPTIONAL


@dataclass(frozen=True)
class Draw:
    """What a formula can read, for one vector of a mask."""

    bits: Value  # 32 random ones
    _settings: MatrixRef
    _logit: MatrixRef

    @property
    def uniform(self) -> Value:
        """Strictly between 0 and 1."""
        return ((self.bits >> 9).to(F32) + 0.5) * 2.0**-23

    @property
    def setting(self) -> Value:
        return splat(self._settings[0])  # type: ignore[no-any-return]

    @property
    def whole_setting(self) -> Value:
        """One int64, since float32 would round it."""
        return self._settings[0].to(I64)  # type: ignore[no-any-return]

    @property
    def logit(self) -> Value:
        """Of a learned rate. Only a layer that passes one to `fill` may read it."""
        return splat(self._logit[0])  # type: ignore[no-any-return]


Formula = Callable[[Draw], Value]


def bernoulli(draw: Draw) -> Value:
    """1 for draws up to the setting, and else 0."""
    limit = draw.whole_setting
    return where(pcg.at_most(draw.bits, limit) & (limit >= 0), 1.0, 0.0)  # type: ignore[no-any-return]


def ranked(draw: Draw) -> Value:
    """`bernoulli` for `top_up`: in place of 0, a negative number that is higher for a lower draw."""
    return where(bernoulli(draw) > 0.0, 1.0, -draw.uniform)  # type: ignore[no-any-return]


def pick(draw: Draw) -> Value:
    """A whole number below the setting."""
    return ((draw.bits.to(I64, signed=False) * draw.whole_setting) >> 32).to(F32)


def _pasted(formula: Formula) -> Pasted:
    def call(bits: Value, settings: Value, logit: Value) -> list[Value]:
        return [splat(formula(Draw(bits, MatrixRef(settings.ir, F64), MatrixRef(logit.ir, F32))))]

    return Pasted(formula, call, [ir.VectorType(I32, LANES), I64.as_pointer(), I64.as_pointer()])


@functools.cache
def draw(formula: Formula) -> Kernel:
    pasted = _pasted(formula)

    @inline
    def function(bits: Value, settings: MatrixRef, logit: MatrixRef) -> Value:
        return splat(pasted.formula(Draw(bits, settings, logit)))  # type: ignore[no-any-return]

    def draw(
        task: int,
        start: Annotated[Longs, "1 2"],
        settings: Annotated[Doubles, "1 1"],
        logit: Annotated[Floats, "1 1", OPTIONAL],
        mask: Annotated[Floats, "_ _"],
        grid: int,
    ) -> None:
        """Fill the mask. Each task leaps to its first draw, so any split gives the same mask."""
        first, last, left, right = owned(task, grid, mask.rows, mask.width)
        row_states, next_vector = pcg.lane_states(start, pcg.leap(start, first * mask.width + left))
        next_row = pcg.leap(start, mask.width)
        for i in range(first, last):
            states = row_states
            row_states = pcg.all_stepped(row_states, next_row)
            for j in range(left, right, LANES):
                store(mask, i, j, trimmed(function(pcg.draws(states), settings, logit), j, mask.width))
                states = pcg.all_stepped(states, next_vector)

    return Kernel(draw, pasted)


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
