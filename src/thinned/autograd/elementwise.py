"""Activation functions and masks, which run as one operation, and the sum of two matrices."""

import math
from typing import NamedTuple

from thinned.autograd.context import launch
from thinned.autograd.products import new_marks
from thinned.autograd.variable import Gradient, Variable, added, as_rows, needs_gradient
from thinned.kernels import activations, elementwise
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import UNUSED, Matrix, numbers


class Function(NamedTuple):
    formula: activations.Formula
    setting: float = 0.0


class Noise(NamedTuple):
    """x becomes x * m * factor, where m is 1, or is drawn from `start` at the rate, or is the mask.

    A mask may have one row or one column for all, and then shift + m * kept_shift is added.
    """

    factor: float = 1.0
    start: Matrix | None = None
    rate: float = 0.0
    mask: Matrix | None = None
    shift: float = 0.0
    kept_shift: float = 0.0


IDENTITY, NO_NOISE = Function(activations.identity), Noise()


def keep_limit(rate: float) -> int:
    """The largest draw for which draw / 2**32 < 1 - rate, or -1."""
    return math.ceil((1 - rate) * 2**32) - 1


def activate(
    x: Variable, function: Function = IDENTITY, noise: Noise = NO_NOISE, in_place: bool = False
) -> Variable:
    """function(x) under the noise. `in_place` says that x is not needed again."""
    if not x.ndim or (x.ndim > 1 and not x.has_rows and not noise.mask and x.shape[-1] < STRIP):
        return activate(x.reshape(-1), function, noise).reshape(x.shape)  # rows would be mostly padding
    x, rows = x.on_kernels()
    sloped = needs_gradient(x)
    with launch() as step:
        y = rows if in_place else step.like(rows)
        slopes, marks = step.like(rows) if sloped else UNUSED, new_marks(step, rows)
        source = (
            elementwise.DRAWN if noise.start else elementwise.GIVEN if noise.mask else elementwise.NO_MASK
        )
        settings = numbers(function.setting, noise.factor, noise.shift, noise.kept_shift)
        step.add_split(
            elementwise.activate(function.formula, source, sloped, sloped and x.slopes is not None),
            *(rows, y, slopes, x.slopes or UNUSED, marks, settings),
            *(noise.start or UNUSED, keep_limit(noise.rate), noise.mask or UNUSED),
            items=rows.rows,
            cycles=int(rows.width) * (3 if noise.start else 1),
        )

    def backward(gradient: Gradient) -> list[Gradient]:
        with launch() as step:
            dx = step.like(rows)
            step.add_split(
                elementwise.scale, as_rows(gradient), slopes, dx, items=rows.rows, cycles=int(rows.width)
            )
        return [dx]

    # A chain of these operations has one matrix of slopes, against the input of the first.
    result = Variable.of(y, x.shape[:-1]).computed_from([x.before_slopes], backward)
    result.slopes, result.marks, result.units = slopes if sloped else None, marks, x.units
    return result


def add(a: Variable, b: Variable) -> Variable:
    """a + b for equal shapes, on the kernels."""
    (a, left), (b, right) = a.on_kernels(), b.on_kernels()
    result = Variable.of(added(left, right), a.shape[:-1]).computed_from([a, b], lambda g: (g, g))
    result.units = a.units
    return result
