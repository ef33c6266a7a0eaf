"""Products for prediction alone, by `kernels.rowwise`. They have no gradient."""

from thinned.kernels import rowwise
from thinned.kernels.buffers import Buffer
from thinned.kernels.host import LANES
from thinned.planner.nodes import Node
from thinned.planner.operands import Deferred, Forward, Value


def _layer(node: Node) -> dict[str, Buffer]:
    """The inputs are x, a linear layer's weight and its bias."""
    x, weight, bias = node.sources
    assert isinstance(weight.result, Deferred) and weight.result.stored
    w = weight.result.stored.buffer
    return {"w": w, "bias": bias.value.buffer, "z": Buffer(x.rows, w.width)}


def linked(forward: Forward, node: Node) -> Value:
    """A layer on sparse rows. Matrices: the links and their factors. Options: whether a ReLU follows."""
    (rectify,) = node.options
    links, factors = node.matrices
    x = node.sources[0].result
    assert isinstance(x, Deferred) and x.sparse
    batch = x.sparse
    layer = _layer(node)
    outputs = node.dims[-1]
    forward.split(
        rowwise.linked(rowwise.panel_for(outputs)),
        batch.rows,
        int(batch.values.width) / max(int(batch.rows), 1) * outputs / LANES,
        starts=batch.starts,
        columns=batch.columns,
        values=batch.values,
        links=links,
        factors=factors,
        inputs=batch.width,
        rectify=rectify,
        **layer,
    )
    return Value(layer["z"], node.dims)


def hidden(forward: Forward, node: Node) -> Value:
    """A layer and its ReLU, on a matrix of which about half is zeros."""
    x = node.sources[0].value.buffer
    layer = _layer(node)
    outputs = node.dims[-1]
    cycles = int(x.width) * outputs / (2 * LANES)
    forward.split(rowwise.hidden(rowwise.panel_for(outputs)), x.rows, cycles, x=x, **layer)
    return Value(layer["z"], node.dims)
