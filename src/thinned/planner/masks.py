"""Drawing masks, and the two operations whose masks do more than multiply."""

import numpy as np

from thinned.kernels import connections, masks, pcg
from thinned.kernels.buffers import Buffer, Size, as_count, unpadded
from thinned.planner.activations import activated
from thinned.planner.arithmetic import broadcast, column_sums
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Deferred, Forward, Value, integers

ROWS = -1  # in the size of a mask: as many as `like` has rows


def _size(node: Node, size: int) -> Size:
    assert node.like
    return node.like.rows if size == ROWS else size


def reserve(forward: Forward, node: Node) -> Value:
    """Move a generator past the draws of a mask, and give where they start and the mask's size.

    Options: its rows and width, and whether it takes draws at all. A batch without rows takes none.
    """
    rows, width, draws = node.options
    start = unpadded(1, 4, "int64")
    forward.add_early(
        pcg.reserve,
        stream=node.matrices[0],
        start=start,
        rows=as_count(_size(node, rows)),
        width=as_count(_size(node, width)),
        wanted=as_count(_size(node, ROWS) if draws else 0),
    )
    return Value(start, node.dims)


def fill(forward: Forward, node: Node) -> Value:
    """Inputs: the start of the draws, and a logit or None. Options: a formula, rows, width and `min_keep`."""
    formula, rows, width, min_keep = node.options
    start, *logit = (x.buffer for x in node.operands)
    mask = Buffer(_size(node, rows), _size(node, width))
    arguments = {"start": start, "settings": node.numbers, "logit": logit[0] if logit else None, "mask": mask}
    forward.by_elements(masks.draw(formula), mask, mask.size / 2, **arguments)
    if min_keep:
        forward.by_rows(masks.top_up, mask.rows, int(mask.width), mask=mask, survivors=min_keep)
    return Value(mask, node.dims)


def spread_columns(forward: Forward, node: Node) -> Deferred:
    """A mask on inputs from a mask on their columns. Options: each input's column, counted from 0."""
    (kept,) = node.operands
    columns = np.array(node.options)

    def make() -> Value:
        ends = np.cumsum([0, *np.bincount(columns, minlength=kept.dims[-1])])
        mask = Buffer(kept.rows, len(columns))
        forward.by_rows(
            masks.spread_columns,
            mask.rows,
            len(columns) / 2,
            kept=kept.buffer,
            starts=integers(ends),
            inputs=integers(np.argsort(columns)),
            mask=mask,
        )
        return Value(mask, node.dims)

    return Deferred(kept.rows, make, by_column=(kept.buffer, integers(columns)))


def anchor(forward: Forward, node: Node) -> Value:
    """A mask on a weight matrix in which each output keeps its anchor. It takes over the mask's buffer."""
    mask, anchors = node.operands
    forward.add(connections.anchor, anchors=anchors.buffer, mask=mask.buffer)
    return mask


def concrete(forward: Forward, node: Node) -> Value:
    """x times a mask of `ConcreteDropout`, with a gradient for the logit that made the mask."""
    x, mask, logit = node.operands
    mask = broadcast(forward, mask, node.dims)
    masked = activated(forward, x, mask=mask.buffer)

    def pullback(back: Backward, dy: Buffer) -> list[Buffer]:
        d_logit = logit.buffer.like()
        back.stages.add(
            masks.concrete_gradient,
            y=masked.buffer,
            dy=dy,
            mask=mask.buffer,
            logit=logit.buffer,
            settings=node.numbers,
            d_logit=d_logit,
        )
        return [dy, d_logit]

    return forward.result(masked.buffer, node.dims, [masked, logit], pullback)


def product_with_row_masks(forward: Forward, node: Node) -> Value:
    """A linear layer under `kernels.connections`' masks. Inputs: x, weight, start, anchors, and any bias."""
    first, weight, start, anchors, *biases = node.sources
    assert isinstance(weight.result, Deferred) and weight.result.stored
    x = node.operand(first.value)
    w = node.operand(weight.result.stored)
    bias = [node.operand(each.value) for each in biases]
    inputs, outputs = w.buffer.shape
    common = {
        "x": x.buffer,
        "w": w.buffer,
        "start": start.value.buffer,
        "anchors": anchors.value.buffer,
        "settings": node.numbers,
    }
    z = Buffer(x.rows, outputs)
    shift = bias[0].buffer if bias else Buffer(1, outputs)
    forward.by_rows(connections.forward, x.rows, inputs * outputs, bias=shift, z=z, **common)
    source = x.before_slopes

    def pullback(back: Backward, dz: Buffer) -> list[Buffer | None]:
        dx = x.buffer.like() if back.wants(source) else None
        dw = w.buffer.like()
        cycles = int(x.rows) * outputs
        back.stages.split(
            connections.backward, inputs, cycles, slopes=x.slopes, dz=dz, dx=dx, dw=dw, **common
        )
        return [dx, dw, *(column_sums(back.stages, dz) for _ in bias)]

    return forward.result(z, node.dims, [source, w, *bias], pullback)
