"""Batch and layer normalisation. Variances take a second pass, so a large mean costs no precision."""

from thinned.kernels.compiler import kernel
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Doubles, Floats, Longs
from thinned.kernels.lang.vectors import fma, lane_sum, load, share, splat, sqrt, store, trimmed

MEAN, INVERSE_SPREAD = range(2)  # the rows of a batch's statistics


@kernel
def batch_norm(
    task: int,
    x: Floats,
    gain: Floats,
    shift: Floats,
    running_mean: Floats,
    running_variance: Floats,
    batches: Longs,
    settings: Doubles,  # eps, momentum
    training: int,
    y: Floats,
    statistics: Floats,
    tasks: int,
) -> None:
    """Tasks share out the columns. One row has no variance, so it takes the running statistics."""
    left, right = share(task, tasks, x.width, STRIP)
    rows, momentum = x.rows, settings[1]
    measured = training != 0 and rows > 1
    if measured and task == 0:
        batches[0] += 1
    for j in range(left, right, STRIP):
        mean, variance = load(running_mean, 0, j, STRIP), load(running_variance, 0, j, STRIP)
        if measured:
            origin, total, squares = load(x, 0, j, STRIP), splat(0.0, STRIP), splat(0.0, STRIP)
            for i in range(rows):
                total = total + (load(x, i, j, STRIP) - origin)
            batch_mean = origin + total / rows
            for i in range(rows):
                centred = load(x, i, j, STRIP) - batch_mean
                squares = fma(centred, centred, squares)
            store(running_mean, 0, j, fma(batch_mean - mean, momentum, mean))
            store(running_variance, 0, j, fma(squares / (rows - 1) - variance, momentum, variance))
            mean, variance = batch_mean, squares / rows
        inverse = 1.0 / sqrt(variance + settings[0])
        store(statistics, MEAN, j, mean)
        store(statistics, INVERSE_SPREAD, j, inverse)
        factor, offset = inverse * load(gain, 0, j, STRIP), load(shift, 0, j, STRIP)
        for i in range(rows):
            store(y, i, j, fma(load(x, i, j, STRIP) - mean, factor, offset))


@kernel
def batch_norm_gradient(
    task: int,
    x: Floats,
    gain: Floats,
    statistics: Floats,
    training: int,
    dy: Floats,
    dx: Floats,
    d_gain: Floats,
    d_shift: Floats,
    tasks: int,
) -> None:
    left, right = share(task, tasks, x.width, STRIP)
    each = 1.0 / x.rows if training != 0 and x.rows > 1 else 0.0  # a row's part in the statistics
    for j in range(left, right, STRIP):
        mean, inverse = load(statistics, MEAN, j, STRIP), load(statistics, INVERSE_SPREAD, j, STRIP)
        total, moment = splat(0.0, STRIP), splat(0.0, STRIP)
        for i in range(x.rows):
            total = total + load(dy, i, j, STRIP)
            moment = fma(load(dy, i, j, STRIP), load(x, i, j, STRIP) - mean, moment)
        store(d_shift, 0, j, total)
        store(d_gain, 0, j, moment * inverse)
        factor = inverse * load(gain, 0, j, STRIP)
        drift, tilt = total * each, moment * inverse * inverse * -each
        for i in range(x.rows):
            store(dx, i, j, fma(load(x, i, j, STRIP) - mean, tilt, load(dy, i, j, STRIP) - drift) * factor)


@kernel
def layer_norm(
    task: int,
    x: Floats,
    gain: Floats,
    shift: Floats,
    eps: Doubles,
    y: Floats,
    normal: Floats,
    inverses: Floats,
    tasks: int,
) -> None:
    """`normal` gets the rows at mean 0 and variance 1, and `inverses` one over their spreads."""
    first, last = share(task, tasks, x.rows)
    width = x.width
    for i in range(first, last):
        origin, total, squares = x[i, 0], splat(0.0), splat(0.0)
        for j in range(0, width, LANES):
            total = total + trimmed(load(x, i, j) - origin, j, width)
        mean = origin + lane_sum(total) / width
        for j in range(0, width, LANES):
            centred = trimmed(load(x, i, j) - mean, j, width)
            squares = fma(centred, centred, squares)
        inverse = 1.0 / sqrt(lane_sum(squares) / width + eps[0])
        inverses[i] = inverse
        for j in range(0, width, LANES):
            value = trimmed((load(x, i, j) - mean) * inverse, j, width)
            store(normal, i, j, value)
            store(y, i, j, fma(value, load(gain, 0, j), load(shift, 0, j)))


@kernel
def layer_norm_gradient(
    task: int,
    normal: Floats,
    inverses: Floats,
    gain: Floats,
    dy: Floats,
    dx: Floats,
    gain_terms: Floats,
    tasks: int,
) -> None:
    """The column sums of `gain_terms` are the gain's gradient."""
    first, last = share(task, tasks, dy.rows)
    width = dy.width
    for i in range(first, last):
        total, moment = splat(0.0), splat(0.0)
        for j in range(0, width, LANES):
            store(gain_terms, i, j, load(dy, i, j) * load(normal, i, j))
            total = fma(load(dy, i, j), load(gain, 0, j), total)
            moment = fma(load(gain_terms, i, j), load(gain, 0, j), moment)
        drift, tilt = lane_sum(total) / width, lane_sum(moment) / width
        for j in range(0, width, LANES):
            pull = load(dy, i, j) * load(gain, 0, j) - drift - load(normal, i, j) * tilt
            store(dx, i, j, trimmed(pull * inverses[i], j, width))
