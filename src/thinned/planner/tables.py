"""Batches of a table that are encoded within the step, and their product with a first layer."""

from typing import NamedTuple

from thinned.kernels import batches, curves, tables
from thinned.kernels.buffers import Buffer, Size, constants, unpadded
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.matrix import Padding, padded_shape
from thinned.planner.arithmetic import column_sums
from thinned.planner.nodes import Node
from thinned.planner.operands import (
    Backward,
    Deferred,
    Forward,
    Gradient,
    SparseBatch,
    TableBatch,
    Value,
    integers,
)
from thinned.planner.rules import storing

# The kinds of a table's parts: numbers that are yet to be encoded, stored values, or those with indices.
NUMBERS, DENSE, INDEXED = range(3)
NUMBER_TABLES = "columns", "scalings", "flagged", "curves", "knots", "sentinels", "fading"
_CYCLES_FOR_A_NUMBER = 8  # for each of its slots


class PartShape(NamedTuple):
    """What a plan knows of one block of a table's inputs."""

    kind: int
    slots: int  # in a row
    inputs: int
    code: int = 0  # Numbers have one of those in `kernels.curves`.


def _deferred(forward: Forward, table: TableBatch) -> Deferred:
    batch = table.entries

    def make() -> Value:
        x = Buffer(batch.rows, batch.width)
        arguments = {"curves": table.curves, "factors": table.factors, **batch.arguments}
        forward.by_rows(tables.spread_out, batch.rows, 100 + 2 * batch.width, x=x, **arguments)
        return Value(x, (int(batch.rows), batch.width))

    return Deferred(batch.rows, make, table=table)


def _encoded(
    forward: Forward, parts: tuple[PartShape, ...], matrices: list[Buffer], picks: Buffer, rows: Size
) -> SparseBatch:
    """Append the stages that fill each part's slots, for the rows at `picks`."""
    slots = sum(part.slots for part in parts)
    size = int(rows) * slots
    starts = integers(range(0, size + 1, slots))
    inputs = sum(part.inputs for part in parts)
    batch = SparseBatch(starts, unpadded(1, size, "int32"), unpadded(1, size), rows, inputs)
    results = {"picks": picks, "indices": batch.columns, "values": batch.values}
    remaining = iter(matrices)
    first_slot = 0
    first_input = 0
    for part in parts:
        if part.kind == NUMBERS:
            arguments = {name: next(remaining) for name in ("numbers", *NUMBER_TABLES)}
            layout = integers([part.code, slots, first_slot, first_input])
            cycles = _CYCLES_FOR_A_NUMBER * part.slots
            forward.by_rows(curves.encode, rows, cycles, layout=layout, **arguments, **results)
        else:
            forward.by_rows(
                tables.gather,
                rows,
                20 + 2 * part.slots,
                all_values=next(remaining),
                all_indices=next(remaining) if part.kind == INDEXED else None,
                row_slots=slots,
                first_slot=first_slot,
                first_input=first_input,
                **results,
            )
        first_slot += part.slots
        first_input += part.inputs
    return batch


def gather(forward: Forward, node: Node) -> Value | Deferred:
    """The batch's rows of a table. Options: its parts, its tallest tile, and whether it has a mask.

    Matrices: the indices of its rows, their order, the cursor, `halt`, the three of its tiling, any mask on
    its inputs, and those of each part.
    """
    parts, tallest, is_masked = node.options
    indices, order, cursor, halt, tiles, tiled_curves, factors, *matrices = node.matrices
    is_open = matrices.pop(0) if is_masked else None
    assert node.like
    rows = node.like.rows
    picks = unpadded(1, rows, "int64")
    forward.add(
        batches.pick, indices=indices, order=order if order.rows else None, cursor=cursor, picks=picks
    )
    if [part.kind for part in parts] == [DENSE] and not is_masked:
        x = Buffer(rows, node.dims[1]).owned_like()
        arguments = {"source": matrices[0], "order": picks, "cursor": integers([0] * 5), "halt": halt}
        forward.by_blocks(batches.gather("float32"), x, 30 * int(rows) + x.size, batch=x, **arguments)
        return Value(x, node.dims)
    table = TableBatch(_encoded(forward, parts, matrices, picks, rows), tiles, tiled_curves, factors, tallest)
    return masked(forward, table, is_open, None, constants(1)) if is_open else _deferred(forward, table)


def masked(
    forward: Forward, table: TableBatch, kept: Buffer, owners: Buffer | None, noise: Buffer
) -> Deferred:
    """The batch under a mask that is the same for all the inputs of a curve."""
    batch = table.entries
    result = unpadded(1, batch.values.width)
    forward.end_chain()
    forward.by_rows(
        tables.mask,
        batch.rows,
        3 * int(result.width) / max(int(batch.rows), 1),
        owners=owners,
        kept=kept,
        noise=noise,
        rows=unpadded(1, batch.rows, "int64"),
        result=result,
        **batch.arguments,
    )
    entries = SparseBatch(batch.starts, batch.columns, result, batch.rows, batch.width)
    return _deferred(forward, table._replace(entries=entries))


def tiled(forward: Forward, node: Node) -> Deferred:
    """Sparse rows of look-ups as a table's batch. Matrices: the tiling. Options: its tallest tile."""
    (tallest,) = node.options
    x = node.sources[0].result
    assert isinstance(x, Deferred) and x.sparse
    tiles, tiled_curves, factors = node.matrices
    return _deferred(forward, TableBatch(x.sparse, tiles, tiled_curves, factors, tallest))


def suits(table: TableBatch, outputs: int) -> bool:
    """Whether look-ups can serve, and are so few that they beat the dense product."""
    _, padded = padded_shape(1, outputs, Padding.TILES)
    batch = table.entries
    are_few = bool(table.curves.rows) or 2 * int(batch.values.width) <= int(batch.rows) * batch.width
    return are_few and not padded % PANEL


def product(forward: Forward, node: Node, table: TableBatch, w: Value, bias: Value | None) -> Value:
    """table @ w + bias."""
    batch = table.entries
    outputs = int(w.buffer.width)
    z = Buffer(batch.rows, outputs).owned_like()
    cycles = (int(batch.values.width) + 4 * batch.width) * outputs / LANES
    common = {"tiles": table.tiles, "curves": table.curves, "factors": table.factors, **batch.arguments}
    forward.end_chain()
    # A task that has all the rows makes each look-up table once.
    forward.by_columns(
        tables.forward,
        z,
        cycles,
        w=w.buffer,
        bias=bias.buffer if bias else Buffer(1, outputs),
        z=z,
        tallest=table.tallest,
        rectify=bool(node.absorbed),
        **common,
    )
    if w.leaf and w.tracked and outputs > PANEL:
        w.leaf.is_multiplied = True

    def pullback(back: Backward, dz: Buffer) -> list[Gradient | None]:
        d_bias = column_sums(back.stages, dz) if bias and back.wants(bias) else None
        dw = None
        update = back.update_for(w, result, None, None)
        if back.wants(w) and not update:
            dw = w.buffer.like()
            update = storing(dw)
        if update:
            kernel = tables.backward(*update.fusable or (None, False))
            back.stages.by_columns(
                kernel, dz, 2 * cycles, dz=dz, update=update, tallest=table.tallest, **common
            )
        return [dw, d_bias] if bias else [dw]

    result = forward.result(z, node.dims, [w, bias] if bias else [w], pullback)
    return result
