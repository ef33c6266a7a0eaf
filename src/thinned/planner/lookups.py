"""Sparse batches, and the products that cost only as much as their non-zeros: sparse input and embeddings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from thinned.kernels import idle, lookups, updates
from thinned.kernels.buffers import Buffer, Count, Home, as_count, outside, unpadded
from thinned.kernels.matrix import Layout, Padding
from thinned.kernels.stages import Bound, Stages
from thinned.planner.arithmetic import column_sums
from thinned.planner.nodes import Node
from thinned.planner.operands import Backward, Deferred, Forward, Gradient, RowGradient, SparseBatch, Value
from thinned.planner.rules import ADD, KEEP, storing

LAG_PARTS = "weights", "base", "momentum", "square", "steps", "table", "clock"


def densified(stages: Stages, batch: SparseBatch) -> Buffer:
    x = Buffer(batch.rows, batch.width)
    stages.by_rows(lookups.spread_out, batch.rows, 100 + batch.width / 4, x=x, **batch.arguments)
    return x


def deferred(forward: Forward, batch: SparseBatch) -> Deferred:
    dims = int(batch.rows), batch.width
    return Deferred(batch.rows, lambda: Value(densified(forward, batch), dims), sparse=batch)


def compressed(forward: Forward, node: Node) -> Deferred | Value:
    """Sparse rows from their starts, columns and values. Options: whether they stay sparse."""
    (stays_sparse,) = node.options
    starts, columns, values = (x.buffer for x in node.operands)
    result = deferred(forward, SparseBatch(starts, columns, values, node.dims[0], node.dims[1]))
    return result if stays_sparse else result.dense


def dropped(forward: Forward, batch: SparseBatch, start: Buffer, noise: Buffer) -> Deferred:
    kept = unpadded(1, batch.values.width)
    forward.split(
        lookups.drop,
        batch.rows,
        200 * int(kept.width) / max(int(batch.rows), 1),
        starts=batch.starts,
        count=as_count(batch.rows),
        columns=batch.columns,
        values=batch.values,
        width=batch.width,
        stream=start,
        noise=noise,
        kept=kept,
    )
    return deferred(forward, replace(batch, values=kept, groups=None, before_dropout=batch.origin))


def grouped(stages: Stages, batch: SparseBatch) -> tuple[Buffer, Count]:
    if batch.groups is None:
        entries = int(batch.values.width)
        groups = unpadded(4, entries, "int32")
        used = Count(min(entries, batch.width))
        stages.add(
            lookups.group,
            starts=batch.starts,
            count=as_count(batch.rows),
            columns=batch.columns,
            values=batch.values,
            groups=groups,
            used=used,
        )
        batch.groups = groups, used
    return batch.groups


def lag_buffers(weights: Layout) -> list[Buffer]:
    """What `kernels.idle` keeps for a parameter, in the order of LAG_PARTS."""
    steps = Layout(weights.rows, 2, "int32", Padding.NONE)
    table = Layout(2, idle.TABLE_WIDTH, "float64", Padding.NONE)
    clock = Layout(1, 2, "int64", Padding.NONE)
    return [outside(layout) for layout in (weights, weights, weights, weights, steps, table, clock)]


def row_cycles(weights: Buffer) -> float:
    """To fetch a row of weights with its state, from anywhere in memory."""
    return 200 + 4 * int(weights.width)


def catch_up(
    stages: Stages,
    lag: list[Buffer],
    action: int,
    rows: tuple[Buffer, Count] | None,
    when: Count | None = None,
) -> None:
    """On the given rows, or on all."""
    parts = dict(zip(LAG_PARTS, lag, strict=True))
    cycles = row_cycles(lag[0])
    if rows:
        stages.by_rows(idle.catch_up, rows[1], cycles, index=rows[0], used=rows[1], action=action, **parts)
    else:
        stages.split(
            idle.catch_up, lag[0].rows, cycles, when or 1, index=None, used=None, action=action, **parts
        )


def joined(parts: Sequence[RowGradient]) -> RowGradient:
    """The sum of gradients whose batches have one origin, which is still zero in the unused rows."""
    # The copy keeps any groups that one backward plan computes from the other plans of that graph.
    origin = replace(parts[0].batch.origin)
    return RowGradient(origin, parts[0].dz, tuple((part.batch.values, part.dz) for part in parts))


def hand_over(stages: Stages, gradient: RowGradient, update: Bound) -> None:
    """Give each used row of the gradient to a rule."""
    groups, used = grouped(stages, gradient.batch)

    def multiply(values: Buffer, dz: Buffer, rule: Bound) -> None:
        cycles = row_cycles(dz) * int(values.width) / max(int(used), 1)
        stages.by_rows(
            lookups.backward, used, cycles, groups=groups, used=used, values=values, dz=dz, update=rule
        )

    if not gradient.terms:
        multiply(gradient.batch.values, gradient.dz, update)
        return
    total = Buffer(used, gradient.dz.width, padding=Padding.VECTORS)
    for k, (values, dz) in enumerate(gradient.terms):
        multiply(values, dz, storing(total, rule=ADD if k else KEEP))
    stages.by_rows(updates.apply, used, row_cycles(total), gradient=total, update=update, by_rows=1)


def looked_up(forward: Forward, node: Node, batch: SparseBatch, w: Value, bias: Value | None) -> Value:
    """batch @ w + bias."""
    source = node.sources[1].result
    leaf = source.stored.leaf if isinstance(source, Deferred) and source.stored else None
    if leaf and w.buffer.home is Home.OUTSIDE:
        leaf.lookups.append(batch.origin)
        leaf.only_lookups = len(leaf.lookups) == len(node.sources[1].readers)
        leaf.lag = leaf.lag or lag_buffers(w.buffer.layout)
        catch_up(forward, leaf.lag, idle.SHOW, grouped(forward, batch))
    z = Buffer(batch.rows, w.buffer.width)
    forward.by_rows(
        lookups.forward,
        batch.rows,
        row_cycles(z) / 4 * int(batch.values.width) / max(int(batch.rows), 1),
        starts=batch.starts,
        columns=batch.columns,
        values=batch.values,
        w=w.buffer,
        bias=bias.buffer if bias else None,
        z=z,
    )

    def pullback(back: Backward, dz: Buffer) -> list[Gradient | None]:
        return [RowGradient(batch, dz), *([column_sums(back.stages, dz)] if bias else [])]

    return forward.result(z, node.dims, [w] + ([bias] if bias else []), pullback)


def embed(forward: Forward, node: Node) -> Value:
    """The rows of the second input that the first one lists: a product with one-hot rows."""
    index, table = node.sources
    assert isinstance(table.result, Deferred) and table.result.stored
    (rows,) = index.dims
    starts = Buffer(1, rows + 1, "int64", Padding.NONE, initial=lambda: np.arange(rows + 1))
    ones = Buffer(1, rows, "float32", Padding.NONE, initial=lambda: np.ones(rows))
    batch = SparseBatch(starts, index.value.buffer, ones, rows, table.dims[0])
    return looked_up(forward, node, batch, node.operand(table.result.stored), None)
