"""Activation functions and dropout masks, which run as one operation."""

import math
from typing import NamedTuple

from thinned.autograd.context import launch
from thinned.autograd.products import new_marks
from thinned.autograd.variable import Gradient, Variable, as_rows, needs_gradient
from thinned.kernels import activations, elementwise, pcg
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import UNUSED, numbers


class Function(NamedTuple):
    formula: activations.Formula
    setting: float = 0.0


IDENTITY = Function(activations.identity)


def activate(
    x: Variable, function: Function = IDENTITY, rate: float = 0.0, in_place: bool = False
) -> Variable:
    """function(x), with each element then dropped at the rate. `in_place` says that x is not needed again."""
    if x.ndim != 1 and not x.has_rows and (not x.ndim or x.shape[-1] < STRIP):  # it would be mostly padding
        return activate(x.reshape(-1), function, rate).reshape(x.shape)
    x, rows = x.on_kernels()
    with launch() as step:
        y = rows if in_place else step.like(rows)
        sloped = needs_gradient(x)
        slopes, marks = step.like(rows) if sloped else UNUSED, new_marks(step, rows)
        # An element is kept when draw / 2**32 < 1 - rate. No draw is at most -1.
        keep_limit = math.ceil((1 - rate) * 2**32) - 1
        settings = numbers(function.setting, 1 / (1 - rate) if rate < 1 else 0.0)
        step.add_split(
            elementwise.activate(function.formula, rate > 0, sloped, sloped and x.slopes is not None),
            *(
                rows,
                y,
                slopes,
                x.slopes or UNUSED,
                marks,
                settings,
                step.stream if rate else UNUSED,
                keep_limit,
            ),
            items=rows.rows,
            cycles=int(rows.width) * (3 if rate else 1),
        )
        if 0 < rate < 1:
            step.add(pcg.skip, step.stream, rows)

    def backward(gradient: Gradient) -> list[Gradient]:
        with launch() as step:
            dx = step.like(rows)
            step.add_split(
                elementwise.scale, as_rows(gradient), slopes, dx, items=rows.rows, cycles=int(rows.width)
            )
        return [dx]

    # A chain of these operations has one matrix of slopes, against the input of the first.
    result = Variable.of(y, x.shape[:-1]).computed_from([x.inputs[0] if x.slopes else x], backward)
    result.slopes, result.marks = (slopes if result.requires_grad else None), marks
    return result
