"""Batch normalisation, layer normalisation and softmax."""

import numpy as np

from thinned.autograd.context import launch
from thinned.autograd.parameter import Parameter
from thinned.autograd.products import column_sums
from thinned.autograd.variable import Gradient, Variable, as_rows
from thinned.kernels import losses, norms
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import Matrix, ceil_div, numbers


def batch_norm(
    x: Variable,
    gain: Variable,
    shift: Variable,
    running: tuple[Matrix, Matrix, Matrix],
    eps: float,
    momentum: float,
    training: bool,
) -> Variable:
    """`running` holds the mean, the variance and the count of batches, which training updates."""
    x, rows = x.on_kernels()
    strips = max(1, ceil_div(int(rows.width), STRIP))  # a batch counts even if all its units are dropped
    cycles = int(rows.rows) * STRIP
    with launch() as step:
        y, statistics = step.like(rows), step.matrix(3, rows.width)
        arguments = rows, gain.stored, shift.stored, *running, numbers(eps, momentum), training, y, statistics
        step.add_split(norms.batch_norm, *arguments, items=strips, cycles=cycles)

    def backward(gradient: Gradient) -> tuple[Matrix, ...]:
        with launch() as step:
            results = step.like(rows), step.like(gain.stored), step.like(shift.stored)
            arguments = rows, gain.stored, statistics, training, as_rows(gradient), *results
            step.add_split(norms.batch_norm_gradient, *arguments, items=strips, cycles=cycles)
        return results

    return Variable.of(y, x.shape[:-1]).computed_from([x, gain, shift], backward)


def layer_norm(x: Variable, gain: Parameter, shift: Parameter, eps: float) -> Variable:
    x, rows = x.on_kernels()
    with launch() as step:
        y, normal, inverses = step.like(rows), step.like(rows), step.unpadded(1, rows.rows, np.float64)
        arguments = rows, gain.matrix, shift.matrix, numbers(eps), y, normal, inverses
        step.add_split(norms.layer_norm, *arguments, items=rows.rows, cycles=int(rows.width) + 50)

    def backward(gradient: Gradient) -> tuple[Matrix, ...]:
        with launch() as step:
            dy, dx, gain_terms = as_rows(gradient), step.like(rows), step.like(rows)
            arguments = normal, inverses, gain.matrix, dy, dx, gain_terms
            step.add_split(
                norms.layer_norm_gradient, *arguments, items=rows.rows, cycles=int(rows.width) + 50
            )
            return dx, column_sums(step, gain_terms), column_sums(step, dy)

    return Variable.of(y, x.shape[:-1]).computed_from([x, gain, shift], backward)


def softmax(x: Variable) -> Variable:
    x, rows = x.on_kernels()
    with launch() as step:
        p = step.like(rows)
        step.add_split(losses.softmax, rows, p, items=rows.rows, cycles=2 * int(rows.width) + 50)

    def backward(gradient: Gradient) -> list[Matrix]:
        with launch() as step:
            dx = step.like(rows)
            arguments = p, as_rows(gradient), dx
            step.add_split(losses.softmax_gradient, *arguments, items=rows.rows, cycles=int(rows.width) + 20)
        return [dx]

    return Variable.of(p, x.shape[:-1]).computed_from([x], backward)
