"""A product for prediction alone, by `kernels.rowwise`. It has no gradient."""

from thinned.kernels import rowwise
from thinned.kernels.buffers import Buffer
from thinned.kernels.host import LANES
from thinned.planner.nodes import Node
from thinned.planner.operands import Deferred, Forward, Value


def hidden(forward: Forward, node: Node) -> Value:
    """A layer and its ReLU, on a matrix of which about half is zeros. Inputs: x, the weight and the bias."""
    x = node.sources[0].value.buffer
    _, weight, bias = node.sources
    assert isinstance(weight.result, Deferred) and weight.result.stored
    w = weight.result.stored.buffer
    z = Buffer(x.rows, w.width)
    outputs = node.dims[-1]
    cycles = int(x.width) * outputs / (2 * LANES)
    kernel = rowwise.hidden(rowwise.panel_for(outputs))
    forward.split(kernel, x.rows, cycles, x=x, w=w, bias=bias.value.buffer, z=z)
    return Value(z, node.dims)
