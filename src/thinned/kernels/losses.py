"""Losses and softmax. A loss kernel gives each row's weighted loss and the gradient of their mean."""

import functools
import math
from collections.abc import Callable
from typing import Annotated

from thinned.kernels import pointwise
from thinned.kernels.compiler import Kernel, kernel, subroutine
from thinned.kernels.host import LANES
from thinned.kernels.lang import maths
from thinned.kernels.lang.bridge import Doubles, Floats, inline
from thinned.kernels.lang.expressions import I32, Value, llvm
from thinned.kernels.lang.maths import exp
from thinned.kernels.lang.vectors import (
    columns,
    fma,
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
from thinned.kernels.signature import OPTIONAL, UNPADDED, Scratch

# A formula takes the output z, the target y and a setting. It gives the loss and its slopes in z and in y,
# so it also serves `kernels.pointwise`.
Terms = tuple[Value, Value, Value]
Formula = Callable[[Value, Value, Value], Terms]
_TOP, _TOTAL, _LOG_TOTAL = range(3)  # what `cross_entropy` notes for each row


def given(z: Value, y: Value, a: Value) -> Terms:
    """The output is itself a loss."""
    return z, splat(1.0), splat(0.0)


def squared_error(z: Value, y: Value, a: Value) -> Terms:
    return (z - y) * (z - y), (z - y) * 2.0, (y - z) * 2.0


def absolute_error(z: Value, y: Value, a: Value) -> Terms:
    slope = where(z > y, 1.0, where(z < y, -1.0, 0.0))
    return abs(z - y), slope, -slope


def huber(z: Value, y: Value, delta: Value) -> Terms:
    slope = minimum(maximum(z - y, -delta), delta)
    return slope * (z - y - slope * 0.5), slope, -slope


def poisson(z: Value, y: Value, a: Value) -> Terms:
    return exp(z) - y * z, exp(z) - y, -z


def gamma(z: Value, y: Value, a: Value) -> Terms:
    return z + y * exp(-z), 1.0 - y * exp(-z), exp(-z)


def tweedie(z: Value, y: Value, power: Value) -> Terms:
    rising = exp(z * (2.0 - power))
    decay = exp(z * (1.0 - power))
    falling = y * decay
    return rising / (2.0 - power) + falling / (power - 1.0), rising - falling, decay / (power - 1.0)


LOG_LINKED = poisson, gamma, tweedie  # their output is the logarithm of the mean


def logistic(z: Value, y: Value, a: Value) -> Terms:
    return maximum(z, 0.0) - z * y + maths.log1p(exp(-abs(z))), maths.sigmoid(z) - y, -z


def kl_divergence(z: Value, y: Value, a: Value) -> Terms:
    """A target of 0 adds nothing, even where z is minus infinity. NaN in z still reaches the loss."""
    log_ratio = where(y > 0.0, pointwise.log(y)[0] - z, where(z != z, z, 0.0))
    return y * log_ratio, -y, where(y > 0.0, log_ratio + 1.0, 0.0)


@functools.cache
def elementwise(formula: Formula) -> Kernel:
    sums_row = formula is kl_divergence  # a row is one distribution
    function = inline(formula)

    def loss(
        task: int,
        z: Annotated[Floats, "rows width"],
        y: Annotated[Floats, "rows width"],
        weights: Annotated[Floats, "rows 1", OPTIONAL, UNPADDED],
        setting: Annotated[Doubles, "1 1"],
        losses: Annotated[Doubles, "1 rows"],
        dz: Annotated[Floats, "rows width"],
        tasks: int,
    ) -> None:
        """Each row's weighted mean of the formula, and dz in the same pass, since both need z and y."""
        first, last = share(task, tasks, z.rows)
        for i in range(first, last):
            weight = (weights[i, 0] if weights.rows else 1.0) / (1 if sums_row else z.width)
            total = splat(0.0)
            for j in range(0, z.width, LANES):
                value, slope, _ = function(load(z, i, j), load(y, i, j), splat(setting[0]))
                total = total + trimmed(value, j, z.width)
                store(dz, i, j, trimmed(slope * (weight / z.rows), j, z.width))
            losses[i] = lane_sum(total) * weight

    return Kernel(loss, formula.__name__)


_LOG_TWO_PI = math.log(2 * math.pi)


@inline
def _scalar_exp(x: Value) -> Value:
    return llvm("exp", x)


@inline
def _is_class(j: Value, label: Value) -> Value:
    return where(columns(j) == label.to(I32), 1.0, 0.0)  # type: ignore[no-any-return]


@kernel
def gaussian(
    task: int,
    z: Annotated[Floats, "rows >=2*targets"],
    y: Annotated[Floats, "rows targets"],
    weights: Annotated[Floats, "rows 1", OPTIONAL, UNPADDED],
    setting: Annotated[Doubles, "1 1"],
    losses: Annotated[Doubles, "1 rows"],
    dz: Annotated[Floats, "rows >=2*targets"],
    tasks: int,
) -> None:
    """A row of z holds the means and then the log variances."""
    first, last = share(task, tasks, z.rows)
    for i in range(first, last):
        weight = (weights[i, 0] if weights.rows else 1.0) / y.width
        total = 0.0
        for j in range(y.width):
            error = z[i, j] - y[i, j]
            log_variance = z[i, y.width + j]
            pull = error * _scalar_exp(-log_variance)
            total += 0.5 * (_LOG_TWO_PI + log_variance + error * pull)
            dz[i, j] = pull * weight / z.rows
            dz[i, y.width + j] = 0.5 * (1.0 - error * pull) * weight / z.rows
        losses[i] = total * weight


@subroutine
def _exponentials(z: Floats, i: int, out: Floats) -> tuple[float, float]:
    """Write exp(z[i] - top) to out[i], where top is the row's largest. Gives top and their sum."""
    highest = splat(-math.inf)
    for j in range(0, z.width, LANES):
        highest = maximum(highest, trimmed(load(z, i, j), j, z.width, -math.inf))
    top = lane_max(highest)
    total = splat(0.0)
    for j in range(0, z.width, LANES):
        grown = trimmed(exp(load(z, i, j) - top), j, z.width)
        store(out, i, j, grown)
        total = total + grown
    return top, lane_sum(total)


@kernel
def cross_entropy(
    task: int,
    z: Annotated[Floats, "rows width"],
    y: Annotated[Floats, "rows width|1"],
    weights: Annotated[Floats, "rows 1", OPTIONAL, UNPADDED],
    setting: Annotated[Doubles, "1 1"],
    losses: Annotated[Doubles, "1 rows"],
    dz: Annotated[Floats, "rows width"],
    tasks: int,
    staged: Annotated[Floats, Scratch(lambda: (3, LANES))],
) -> None:
    """y has one column of class indices, or a row of probabilities. The setting is the smoothing."""
    first, last = share(task, tasks, z.rows)
    sharp = splat(1.0 - setting[0])
    flat = splat(setting[0] / z.width)
    # Rows go a vector's worth at a time, so that one logarithm serves them all.
    for start in range(first, last, LANES):
        count = minimum(LANES, last - start)
        for n in range(count):
            staged[_TOP, n], staged[_TOTAL, n] = _exponentials(z, start + n, dz)
        totals = load(staged, _TOTAL, 0)
        store(staged, _LOG_TOTAL, 0, where(totals > 0.0, maths.log(totals), totals))  # A NaN stays one.
        for n in range(count):
            i = start + n
            weight = weights[i, 0] if weights.rows else 1.0
            shortfall = splat(0.0)
            for j in range(0, z.width, LANES):
                wanted = _is_class(j, y[i, 0]) if y.width == 1 else load(y, i, j)
                wanted = trimmed(fma(wanted, sharp, flat), j, z.width)
                shortfall = shortfall + where(wanted != 0.0, wanted * (staged[_TOP, n] - load(z, i, j)), 0.0)
                store(dz, i, j, (load(dz, i, j) / staged[_TOTAL, n] - wanted) * (weight / z.rows))
            losses[i] = (staged[_LOG_TOTAL, n] + lane_sum(shortfall)) * weight


@kernel
def softmax(
    task: int, z: Annotated[Floats, "rows width"], p: Annotated[Floats, "rows width"], tasks: int
) -> None:
    """p = softmax(z) in each row. The row's largest is taken off first, so that nothing overflows."""
    first, last = share(task, tasks, z.rows)
    for i in range(first, last):
        _, total = _exponentials(z, i, p)
        for j in range(0, z.width, LANES):
            store(p, i, j, load(p, i, j) / total)


@kernel
def softmax_gradient(
    task: int,
    p: Annotated[Floats, "rows width"],
    dp: Annotated[Floats, "rows width"],
    dz: Annotated[Floats, "rows width"],
    tasks: int,
) -> None:
    """dz = p * (dp - sum(p * dp)) in each row, which needs no Jacobian."""
    first, last = share(task, tasks, p.rows)
    for i in range(first, last):
        products = splat(0.0)
        for j in range(0, p.width, LANES):
            products = fma(load(p, i, j), load(dp, i, j), products)
        for j in range(0, p.width, LANES):
            store(dz, i, j, trimmed(load(p, i, j) * (load(dp, i, j) - lane_sum(products)), j, p.width))


@inline
def _first_lane(x: Value) -> Value:
    return lane_max(x)  # type: ignore[no-any-return]  # all lanes are equal


@functools.cache
def with_error_size(formula: Formula) -> Kernel:
    """A row of z holds predictions under the formula, and then the log of each one's mean absolute error.

    That second half learns by the Poisson loss, whose gradient is as large as the error itself. So it
    never drowns the predictions' gradient, as a Gaussian likelihood's does where errors are small.
    """
    function = inline(formula)
    logarithmic = formula in LOG_LINKED

    def loss_and_size(
        task: int,
        z: Annotated[Floats, "rows >=2*targets"],
        y: Annotated[Floats, "rows targets"],
        weights: Annotated[Floats, "rows 1", OPTIONAL, UNPADDED],
        setting: Annotated[Doubles, "1 1"],
        losses: Annotated[Doubles, "1 rows"],
        dz: Annotated[Floats, "rows >=2*targets"],
        tasks: int,
    ) -> None:
        """Only the predictions count in `losses`, so that it is comparable with the plain loss."""
        first, last = share(task, tasks, z.rows)
        for i in range(first, last):
            weight = (weights[i, 0] if weights.rows else 1.0) / y.width
            total = 0.0
            for j in range(y.width):
                value, slope, _ = function(splat(z[i, j]), splat(y[i, j]), splat(setting[0]))
                error = abs((_scalar_exp(z[i, j]) if logarithmic else z[i, j]) - y[i, j])
                total += _first_lane(value)
                dz[i, j] = _first_lane(slope) * weight / z.rows
                dz[i, y.width + j] = (_scalar_exp(z[i, y.width + j]) - error) * weight / z.rows
            losses[i] = total * weight

    return Kernel(loss_and_size, formula.__name__)


@kernel
def mean(task: int, losses: Annotated[Doubles, "1 _"], y: Annotated[Floats, "1 1"]) -> None:
    """The batch's loss from those of its rows. One task adds them, so that the order is fixed."""
    total = 0.0
    for i in range(losses.width):
        total += losses[i]
    y[0] = total / losses.width
