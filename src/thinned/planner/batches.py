"""The two ends of a step: batches out of the user's arrays, and their losses or predictions back."""

import math

from thinned.kernels import batches, losses, pointwise
from thinned.kernels.buffers import Buffer, Count, unpadded
from thinned.kernels.signature import StageError
from thinned.planner import arithmetic, lookups, shapes
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Deferred, Forward, SparseBatch, Value


def _optional(buffer: Buffer) -> Buffer | None:
    return buffer if buffer.rows else None


def advance(forward: Forward, node: Node) -> Value:
    """Move a cursor to the next batch. The result has that batch's rows and no values.

    Matrices: the cursor, and any factors on the learning rate with the controls that take them.
    Options: whether the batch may have fewer rows than its dims say.
    """
    cursor, factors, controls = node.matrices
    (may_be_short,) = node.options
    rows = Count(node.dims[0])
    forward.add(
        batches.advance,
        cursor=cursor,
        capacity=rows.limit,
        rows=rows,
        factors=_optional(factors),
        controls=_optional(controls),
    )
    return Value(Buffer(rows if may_be_short else rows.limit, 0), node.dims)


def gather(forward: Forward, node: Node) -> Value:
    """The batch's rows of an array. Matrices: that array, the order of its rows, the cursor and `halt`."""
    source, order, cursor, halt = node.matrices
    assert node.like
    batch = Buffer(node.like.rows, node.dims[1]).owned_like()
    arguments = {"source": source, "order": _optional(order), "cursor": cursor, "batch": batch, "halt": halt}
    forward.by_blocks(batches.gather(source.dtype), batch, 30 * int(batch.rows) + batch.size, **arguments)
    return Value(batch, node.dims)


def gather_sparse(forward: Forward, node: Node) -> Value | Deferred:
    """`gather` from starts, columns and values. Options: the most entries, and if rows stay sparse."""
    starts, columns, values, order, cursor = node.matrices
    entries, stays_sparse = node.options
    assert node.like
    batch = SparseBatch(
        unpadded(1, node.dims[0] + 1, "int64"),
        unpadded(1, entries, "int32"),
        unpadded(1, entries),
        node.like.rows,
        node.dims[1],
    )
    forward.add(
        batches.gather_sparse,
        all_starts=starts,
        all_columns=columns,
        all_values=values,
        order=_optional(order),
        cursor=cursor,
        starts=batch.starts,
        columns=batch.columns,
        values=batch.values,
    )
    result = lookups.deferred(forward, batch)
    return result if stays_sparse else result.dense


def deliver(forward: Forward, node: Node) -> None:
    """Copy the input to the batch's rows of an array. Matrices: the cursor, and that array."""
    cursor, out = node.matrices
    (x,) = node.operands
    if not node.like or x.rows != node.like.rows:
        raise StageError("An output does not have the rows of its batch.")
    forward.by_rows(batches.deliver, x.rows, 10 + int(out.width), batch=x.buffer, cursor=cursor, out=out)


def loss(forward: Forward, node: Node) -> Value:
    """The weighted mean loss. Inputs: the output, and any targets and weights. Options: the kernel."""
    output, targets, weights = node.inputs
    assert output
    z = node.operand(output.value)
    if targets is None:  # the output is the losses themselves: any number for each row, or their mean
        z = shapes.reshaped(forward, z, (math.prod(z.dims[:1]), math.prod(z.dims[1:])))
    (kernel,) = node.options
    each = unpadded(1, z.rows, "float64")
    dz = z.buffer.like()
    mean = Buffer(1, 1)
    forward.by_rows(
        kernel,
        z.rows,
        100 + 3 * int(dz.width),
        z=z.buffer,
        y=targets.value.buffer if targets else z.buffer,
        weights=weights.value.buffer if weights else None,
        setting=node.numbers,
        losses=each,
        dz=dz,
    )
    forward.add(losses.mean, losses=each, y=mean)

    def pullback(back: Backward, gradient: Buffer) -> list[Buffer]:
        if gradient is back.one:
            return [dz]
        return [arithmetic.applied(back.stages, pointwise.multiply, [dz, gradient], dz)]

    result = forward.result(mean, (), [z], pullback)
    result.losses = each
    return result


def tally(forward: Forward, node: Node) -> None:
    """Add a loss to a total. Matrices: the cursor, the total, and any `halt` for a loss gone wrong."""
    cursor, total, halt = node.matrices
    each = node.sources[0].value.losses
    forward.add(batches.tally, losses=each, cursor=cursor, total=total, halt=_optional(halt))
