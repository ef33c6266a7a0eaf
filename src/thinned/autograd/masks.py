"""Drawing masks, and the two operations whose masks do more than multiply."""

import math
from typing import NamedTuple

import numpy as np

from thinned.autograd.context import launch
from thinned.autograd.elementwise import Noise, activate, keep_limit
from thinned.autograd.parameter import Parameter, Weight
from thinned.autograd.products import column_sums
from thinned.autograd.variable import Gradient, Variable, as_rows
from thinned.kernels import connections, masks, pcg
from thinned.kernels.matrix import UNUSED, Matrix, Size, as_count, numbers


class Draws(NamedTuple):
    """A stretch of a generator's stream, with one draw for each element of a mask."""

    start: Matrix
    rows: Size
    width: Size


def reserve(rows: Size, width: Size, batch_rows: Size) -> Draws:
    """Move the thread's generator past the draws of a mask. A batch without rows takes none."""
    with launch() as step:
        start = step.unpadded(1, 2, np.int64)
        step.add(pcg.reserve, step.stream, start, as_count(rows), as_count(width), as_count(batch_rows))
    return Draws(start, rows, width)


def fill(draws: Draws, formula: masks.Formula, setting: float, logit: Matrix = UNUSED) -> Matrix:
    with launch() as step:
        mask = step.matrix(draws.rows, draws.width)
        arguments = draws.start, numbers(setting), logit, mask
        step.add_split(masks.draw(formula), *arguments, items=draws.rows, cycles=4 * int(draws.width))
    return mask


def bernoulli(draws: Draws, rate: float, min_keep: int = 0) -> Matrix:
    """1 for kept and 0 for dropped, with at least `min_keep` ones in each row."""
    mask = fill(draws, masks.ranked if min_keep else masks.bernoulli, keep_limit(rate))
    if min_keep:
        with launch() as step:
            step.add_split(masks.top_up, mask, min_keep, items=mask.rows, cycles=int(mask.width))
    return mask


def keep_chance(rate: float, min_keep: int, width: int) -> float:
    """The chance that a unit survives `bernoulli`: the mean of max(survivors, min_keep), over the width."""
    least = min(min_keep, width)
    if not least or not rate:
        return 1 - rate
    if rate == 1:
        return least / width

    def chance(survivors: int) -> float:
        ways = math.lgamma(width + 1) - math.lgamma(survivors + 1) - math.lgamma(width - survivors + 1)
        return math.exp(ways + survivors * math.log1p(-rate) + (width - survivors) * math.log(rate))

    return 1 - rate + sum((least - k) * chance(k) for k in range(least)) / width


def concrete(
    x: Variable, mask: Matrix, logit: Parameter, temperature: float, entropy_weight: Matrix
) -> Variable:
    """x times a mask from `masks.concrete`, with a gradient for the logit that made the mask."""
    masked, y = activate(x, noise=Noise(mask=mask)).on_kernels()

    def backward(gradient: Gradient) -> tuple[Gradient, Matrix]:
        with launch() as step:
            d_logit = step.like(logit.matrix)
            arguments = y, as_rows(gradient), mask, logit.matrix, numbers(temperature), entropy_weight
            step.add(masks.concrete_gradient, *arguments, d_logit)
        return gradient, d_logit

    return Variable.of(y, x.shape[:-1]).computed_from([masked, logit], backward)


def anchored(draws: Draws, rate: float, anchors: Matrix) -> Matrix:
    """A Bernoulli mask on a weight matrix in which each output keeps its anchor."""
    mask = bernoulli(draws, rate)
    with launch() as step:
        step.add(connections.anchor, anchors, mask)
    return mask


def linear_with_row_masks(
    x: Variable,
    weight: Weight,
    bias: Parameter | None,
    start: Matrix,
    rate: float,
    anchors: Matrix,
    factor: float,
) -> Variable:
    """A linear layer under `kernels.connections`' masks, with the kept weights times the factor."""
    x, rows = x.on_kernels()
    w, noise = weight.matrix, (start, keep_limit(rate), anchors, numbers(factor))
    with launch() as step:
        z, shift = step.matrix(rows.rows, w.width), step.matrix(1, w.width) if bias is None else bias.matrix
        step.add_split(connections.forward, rows, w, shift, *noise, z, items=rows.rows, cycles=weight.size)
    source = x.before_slopes

    def backward(gradient: Gradient) -> list[Matrix]:
        with launch() as step:
            dz, dw = as_rows(gradient), step.like(w)
            dx = step.like(rows) if source.requires_grad else UNUSED
            arguments = rows, x.slopes or UNUSED, w, *noise, dz, dx, dw
            step.add_split(
                connections.backward, *arguments, items=w.rows, cycles=int(rows.rows) * int(w.width)
            )
            return [dx, dw] + ([] if bias is None else [column_sums(step, dz)])

    return Variable.of(z, x.shape[:-1]).computed_from(
        [source, weight] + ([] if bias is None else [bias]), backward
    )
