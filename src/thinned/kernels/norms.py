"""Batch and layer normalisation. Variances take a second pass, so a large mean costs no precision.

A spread is the root of the variance plus eps. Where it is extreme, squares overflow or vanish in float32,
so those rows or columns are done in float64, one number at a time.
"""

import math
from typing import Annotated

import numpy as np

from thinned.kernels.blocks import owned
from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Doubles, Floats, Longs, inline
from thinned.kernels.lang.expressions import Value
from thinned.kernels.lang.vectors import fma, lane_bits, lane_sum, load, share, splat, sqrt, store, trimmed
from thinned.kernels.signature import OPTIONAL, TILED

# The rows of a batch's statistics. The remainder is what rounding took from the mean. Without it a column
# of nearly equal numbers is off centre, and its gradient is wrong by far more than rounding.
MEAN, REMAINDER, SPREAD = range(3)
# their squares leave room for sums over any batch
_MIN_SPREAD = 1e-12
_MAX_SPREAD = 1e12
_LARGEST = float(np.finfo(np.float32).max)


@inline
def _within(x: Value, low: float, high: float) -> Value:
    """Whether a number, or every lane of a vector, is in the range. NaN is not."""
    inside = (x >= low) & (x <= high)
    return lane_bits(inside == 0) == 0 if x.lanes else inside  # type: ignore[no-any-return]


@subroutine
def _moments(x: Floats, top: int, bottom: int, left: int, right: int) -> tuple[float, float]:
    """The mean and the variance of a block, in float64."""
    count = (bottom - top) * (right - left)
    total = 0.0
    squares = 0.0
    for i in range(top, bottom):
        for j in range(left, right):
            total += x[i, j]
    mean = total / count
    for i in range(top, bottom):
        for j in range(left, right):
            squares += (x[i, j] - mean) ** 2
    return mean, squares / count


@subroutine
def _held(variance: float) -> float:
    """NaN for a variance that float32 cannot hold. Infinity would turn every input into 0."""
    return variance if variance <= _LARGEST else math.nan


@subroutine
def _extreme_column(
    j: int,
    x: Floats,
    gain: Floats,
    shift: Floats,
    running_mean: Floats,
    running_variance: Floats,
    settings: Doubles,
    measured: bool,
    y: Floats,
    statistics: Floats,
) -> None:
    """`batch_norm` of one column, in float64."""
    rows = x.rows
    momentum = settings[1]
    mean: float = np.float64(running_mean[j])
    variance = _held(np.float64(running_variance[j]))
    if measured:
        batch_mean, batch_variance = _moments(x, 0, rows, j, j + 1)
        running_mean[j] = mean + momentum * (batch_mean - mean)
        running_variance[j] = _held(variance + momentum * (batch_variance * rows / (rows - 1) - variance))
        mean = batch_mean
        variance = batch_variance
    spread = sqrt(variance + settings[0])
    statistics[MEAN, j] = mean
    statistics[REMAINDER, j] = mean - statistics[MEAN, j]
    statistics[SPREAD, j] = spread
    for i in range(rows):
        y[i, j] = (x[i, j] - mean) / spread * gain[j] + shift[j]


@subroutine
def _extreme_column_gradient(
    j: int,
    x: Floats,
    gain: Floats,
    statistics: Floats,
    each: float,
    dy: Floats,
    dx: Floats,
    d_gain: Floats,
) -> None:
    """`batch_norm_gradient` of one column, in float64."""
    mean = np.float64(statistics[MEAN, j]) + statistics[REMAINDER, j]
    spread = np.float64(statistics[SPREAD, j])
    total = 0.0
    moment = 0.0
    for i in range(x.rows):
        total += dy[i, j]
        moment += dy[i, j] * (x[i, j] - mean) / spread
    d_gain[j] = moment
    for i in range(x.rows):
        pull = dy[i, j] - each * (total + moment * (x[i, j] - mean) / spread)
        dx[i, j] = pull / spread * gain[j]


@kernel
def batch_norm(
    task: int,
    x: Annotated[Floats, "rows width", TILED],
    gain: Annotated[Floats, "1 width", TILED],
    shift: Annotated[Floats, "1 width", TILED],
    running_mean: Annotated[Floats, "1 width", TILED],
    running_variance: Annotated[Floats, "1 width", TILED],
    batches: Annotated[Longs, "1 1", OPTIONAL],
    settings: Annotated[Doubles, "1 2"],  # eps, momentum
    training: int,
    y: Annotated[Floats, "rows width", TILED],
    statistics: Annotated[Floats, "3 width", TILED],
    grid: int,
) -> None:
    """Tasks share out the columns. One row has no variance, so it takes the running statistics."""
    _, _, left, right = owned(task, grid, x.rows, x.width)
    rows = x.rows
    momentum = settings[1]
    measured = training != 0 and rows > 1
    if measured and task == 0:
        batches[0] += 1
    for j in range(left, right, STRIP):
        old_mean = load(running_mean, 0, j, STRIP)
        old_variance = load(running_variance, 0, j, STRIP)
        mean = old_mean
        variance = old_variance
        remainder = splat(0.0, STRIP)
        squares = splat(0.0, STRIP)
        if measured:
            origin = load(x, 0, j, STRIP)
            total = splat(0.0, STRIP)
            for i in range(rows):
                total = total + (load(x, i, j, STRIP) - origin)
            distance = total / rows
            mean = origin + distance
            remainder = origin - mean + distance
            for i in range(rows):
                centred = load(x, i, j, STRIP) - mean
                squares = fma(centred, centred, squares)
            squares = squares - remainder * remainder * rows
            variance = squares / rows
        spread = sqrt(variance + settings[0])
        if not _within(spread, _MIN_SPREAD, _MAX_SPREAD):
            for k in range(j, j + STRIP):
                _extreme_column(
                    k, x, gain, shift, running_mean, running_variance, settings, measured, y, statistics
                )
            continue
        if measured:
            store(running_mean, 0, j, fma(mean - old_mean, momentum, old_mean))
            store(running_variance, 0, j, fma(squares / (rows - 1) - old_variance, momentum, old_variance))
        store(statistics, MEAN, j, mean)
        store(statistics, REMAINDER, j, remainder)
        store(statistics, SPREAD, j, spread)
        factor = 1.0 / spread * load(gain, 0, j, STRIP)
        offset = load(shift, 0, j, STRIP) - remainder * factor
        for i in range(rows):
            store(y, i, j, fma(load(x, i, j, STRIP) - mean, factor, offset))


@kernel
def batch_norm_gradient(
    task: int,
    x: Annotated[Floats, "rows width", TILED],
    gain: Annotated[Floats, "1 width", TILED],
    statistics: Annotated[Floats, "3 width", TILED],
    training: int,
    dy: Annotated[Floats, "rows width", TILED],
    dx: Annotated[Floats, "rows width", TILED],
    d_gain: Annotated[Floats, "1 width", TILED],
    d_shift: Annotated[Floats, "1 width", TILED],
    grid: int,
) -> None:
    """The gradients of `batch_norm`, from its statistics. Tasks share out the columns: no sum is split."""
    _, _, left, right = owned(task, grid, x.rows, x.width)
    each = 1.0 / x.rows if training != 0 and x.rows > 1 else 0.0  # a row's part in the statistics
    for j in range(left, right, STRIP):
        mean = load(statistics, MEAN, j, STRIP)
        spread = load(statistics, SPREAD, j, STRIP)
        inverse = 1.0 / spread
        total = splat(0.0, STRIP)
        moment = splat(0.0, STRIP)
        for i in range(x.rows):
            total = total + load(dy, i, j, STRIP)
            moment = fma(load(dy, i, j, STRIP), load(x, i, j, STRIP) - mean, moment)
        remainder = load(statistics, REMAINDER, j, STRIP)
        moment = moment - remainder * total
        store(d_shift, 0, j, total)
        if not (_within(spread, _MIN_SPREAD, _MAX_SPREAD) and _within(moment, -_LARGEST, _LARGEST)):
            for k in range(j, j + STRIP):
                _extreme_column_gradient(k, x, gain, statistics, each, dy, dx, d_gain)
            continue
        store(d_gain, 0, j, moment * inverse)
        factor = inverse * load(gain, 0, j, STRIP)
        tilt = moment * inverse * inverse * -each
        drift = fma(remainder, tilt, total * each)
        for i in range(x.rows):
            store(dx, i, j, fma(load(x, i, j, STRIP) - mean, tilt, load(dy, i, j, STRIP) - drift) * factor)


@kernel
def layer_norm(
    task: int,
    x: Annotated[Floats, "rows width"],
    gain: Annotated[Floats, "1 width"],
    shift: Annotated[Floats, "1 width"],
    eps: Annotated[Doubles, "1 1"],
    y: Annotated[Floats, "rows width"],
    normal: Annotated[Floats, "rows width"],
    inverses: Annotated[Doubles, "1 rows"],
    tasks: int,
) -> None:
    """`normal` gets the rows at mean 0 and variance 1, and `inverses` one over their spreads."""
    first, last = share(task, tasks, x.rows)
    width = x.width
    for i in range(first, last):
        origin = x[i, 0]
        total = splat(0.0)
        squares = splat(0.0)
        for j in range(0, width, LANES):
            total = total + trimmed(load(x, i, j) - origin, j, width)
        mean = origin + lane_sum(total) / width
        for j in range(0, width, LANES):
            centred = trimmed(load(x, i, j) - mean, j, width)
            squares = fma(centred, centred, squares)
        spread = sqrt(lane_sum(squares) / width + eps[0])
        inverse = 1.0 / spread
        for j in range(0, width, LANES):
            value = trimmed((load(x, i, j) - mean) * inverse, j, width)
            store(normal, i, j, value)
            store(y, i, j, fma(value, load(gain, 0, j), load(shift, 0, j)))
        if not _within(spread, _MIN_SPREAD, _MAX_SPREAD):
            mean, variance = _moments(x, i, i + 1, 0, width)
            inverse = 1.0 / sqrt(variance + eps[0])
            for j in range(width):
                normal[i, j] = (x[i, j] - mean) * inverse
                y[i, j] = normal[i, j] * gain[j] + shift[j]
        inverses[i] = inverse


@kernel
def layer_norm_gradient(
    task: int,
    normal: Annotated[Floats, "rows width"],
    inverses: Annotated[Doubles, "1 rows"],
    gain: Annotated[Floats, "1 width"],
    dy: Annotated[Floats, "rows width"],
    dx: Annotated[Floats, "rows width"],
    gain_terms: Annotated[Floats, "rows width"],
    tasks: int,
) -> None:
    """The column sums of `gain_terms` are the gain's gradient."""
    first, last = share(task, tasks, dy.rows)
    width = dy.width
    for i in range(first, last):
        total = splat(0.0)
        moment = splat(0.0)
        for j in range(0, width, LANES):
            store(gain_terms, i, j, load(dy, i, j) * load(normal, i, j))
            total = fma(load(dy, i, j), load(gain, 0, j), total)
            moment = fma(load(gain_terms, i, j), load(gain, 0, j), moment)
        drift = lane_sum(total) / width
        tilt = lane_sum(moment) / width
        inverse = inverses[i]
        for j in range(0, width, LANES):
            pull = load(dy, i, j) * load(gain, 0, j) - drift - load(normal, i, j) * tilt
            if inverse < 1 / _MAX_SPREAD:  # float32 may hold the spread, but not its inverse
                store(dx, i, j, trimmed(pull / (1 / inverse), j, width))
            else:
                store(dx, i, j, trimmed(pull * inverse, j, width))
