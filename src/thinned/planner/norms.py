"""Batch normalisation, layer normalisation and softmax."""

from thinned.kernels import losses, norms
from thinned.kernels.buffers import Buffer, unpadded
from thinned.planner import thinning
from thinned.planner.arithmetic import column_sums
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Forward, Value


def batch_norm(forward: Forward, node: Node) -> Value:
    """Inputs: x, gain and shift. Its numbers are eps and the momentum.

    In training, its matrices are the running mean and variance and the count of batches, which it updates.
    Otherwise the mean and the variance are two more inputs.
    """
    x, gain, shift, *given = node.operands
    training = bool(node.matrices)
    gain = thinning.take_parameter(forward, gain, None, x.units)
    shift = thinning.take_parameter(forward, shift, None, x.units)
    running = node.matrices[:2] if training else [each.buffer for each in given]
    mean, variance = (
        (thinning.taken(forward, each, None, x.units) for each in running) if x.units else running
    )
    cycles = x.buffer.size
    y = x.buffer.owned_like()
    statistics = Buffer(3, x.buffer.width)
    common = {"x": x.buffer, "gain": gain.buffer, "statistics": statistics}
    forward.by_columns(
        norms.batch_norm,
        y,
        cycles,
        shift=shift.buffer,
        running_mean=mean,
        running_variance=variance,
        batches=node.matrices[2] if training else None,
        settings=node.numbers,
        training=training,
        y=y,
        **common,
    )
    if training and x.units:
        thinning.put(forward, mean, None, x.units, running[0])
        thinning.put(forward, variance, None, x.units, running[1])

    def pullback(back: Backward, dy: Buffer) -> list[Buffer]:
        results = {"dx": y.owned_like(), "d_gain": gain.buffer.like(), "d_shift": shift.buffer.like()}
        back.stages.by_columns(
            norms.batch_norm_gradient, y, cycles, training=training, dy=dy, **common, **results
        )
        return [*results.values()]

    result = forward.result(y, node.dims, [x, gain, shift], pullback)
    result.units = x.units
    return result


def layer_norm(forward: Forward, node: Node) -> Value:
    """Inputs: x, gain and shift. Its number is eps."""
    x, gain, shift = node.operands
    y = x.buffer.like()
    cycles = node.dims[-1] + 50
    common = {"gain": gain.buffer, "normal": y.like(), "inverses": unpadded(1, x.rows, "float64")}
    forward.by_rows(
        norms.layer_norm, x.rows, cycles, x=x.buffer, shift=shift.buffer, eps=node.numbers, y=y, **common
    )

    def pullback(back: Backward, dy: Buffer) -> list[Buffer]:
        dx = y.like()
        gain_terms = y.like()
        back.stages.by_rows(
            norms.layer_norm_gradient, x.rows, cycles, dy=dy, dx=dx, gain_terms=gain_terms, **common
        )
        return [dx, column_sums(back.stages, gain_terms), column_sums(back.stages, dy)]

    return forward.result(y, node.dims, [x, gain, shift], pullback)


def softmax(forward: Forward, node: Node) -> Value:
    (x,) = node.operands
    p = x.buffer.like()
    width = int(p.width)
    forward.by_rows(losses.softmax, x.rows, 2 * width + 50, z=x.buffer, p=p)

    def pullback(back: Backward, dp: Buffer) -> list[Buffer]:
        dx = p.like()
        back.stages.by_rows(losses.softmax_gradient, x.rows, width + 20, p=p, dp=dp, dz=dx)
        return [dx]

    return forward.result(p, node.dims, [x], pullback)
