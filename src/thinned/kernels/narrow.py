"""The products of a layer whose outputs fit in one vector, as most last layers' do.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs). A vector of two
outputs would be mostly padding, so these kernels compute the transposed result with the dense tile loop.
A task owns the inputs that it computed, so only partial sums of z cross between cores.
"""

from typing import Annotated

from thinned.kernels.blocks import BLOCK, block_columns, column_blocks, owned, share_across, share_down
from thinned.kernels.compiler import kernel
from thinned.kernels.dense import TILE_ROWS, Nothing, Packed, pack_transposed
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Floats, Longs, inline
from thinned.kernels.lang.expressions import Index, MatrixRef, Value
from thinned.kernels.lang.system import invoke, invoke_bound
from thinned.kernels.lang.vectors import load, maximum, minimum, share, splat, store, transposed, trimmed
from thinned.kernels.signature import OPTIONAL, TILED, Scratch

Parts = Annotated[Floats, "_ _"]  # z.T for each block of inputs, from row block * LANES on, and a spare strip
Sums = Annotated[Floats, Scratch(lambda: (LANES, STRIP))]  # a row for each output


@inline
def _unpack(sums: MatrixRef, at: Index, outputs: Value, m: MatrixRef, i: Value, last: Index) -> None:
    """m[i : i + LANES] = sums[:outputs, at : at + LANES].T, as far as m's row `last`."""
    rows = transposed(*(load(sums, output, at) for output in range(LANES)))
    for r in reversed(range(LANES)):  # those past the last row land on it, before its own
        store(m, minimum(i + r, last), 0, trimmed(rows[r], 0, outputs))


@kernel
def forward(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    w: Annotated[Floats, "inputs outputs", TILED],
    bias: Annotated[Floats, "1 outputs", TILED],
    parts: Parts,
    multiply: int,
    grid: int,
    packed: Packed,
    nothing: Nothing,
) -> None:
    """Each block's part of w.T @ x.T. That of the first starts from the bias."""
    first, last = share_down(task, grid, x.rows)
    first_block, last_block = share_across(task, grid, column_blocks(x.width))
    for top in range(first, last, STRIP):
        for block in range(first_block, last_block):
            k, k_end = block_columns(block, block + 1, x.width)
            for output in range(w.width):
                store(parts, block * LANES + output, top, splat(0.0 if block else bias[output], STRIP))
            pack_transposed(x, top, last, k, k_end - k, packed)
            operands = w, 1, 0, k, k_end - k, packed, 0, 0
            invoke(
                multiply, parts, block * LANES, top, w.width, operands, nothing, 1, nothing, 0, packed, 0, 0
            )


@kernel
def sum_parts(
    task: int,
    parts: Parts,
    w: Annotated[Floats, "_ outputs", TILED],  # only its shape is read
    z: Annotated[Floats, "rows outputs", TILED],
    rectify: int,
    tasks: int,
    sums: Sums,
) -> None:
    """z = the sum of the parts, transposed, and then ReLU if asked."""
    first, last = share(task, tasks, z.rows)
    for i in range(first, last, LANES):
        for output in range(z.width):
            total = load(parts, output, i)
            for block in range(1, column_blocks(w.rows)):
                total = total + load(parts, block * LANES + output, i)
            store(sums, output, 0, maximum(total, 0.0) if rectify else total)
        _unpack(sums, 0, z.width, z, i, last - 1)


@kernel
def input_gradient(
    task: int,
    dz: Annotated[Floats, "rows outputs", TILED],
    w: Annotated[Floats, "inputs outputs", TILED],
    slopes: Annotated[Floats, "rows inputs", TILED, OPTIONAL],
    dx: Annotated[Floats, "rows inputs", TILED],
    multiply: int,
    grid: int,
    packed: Packed,
    nothing: Nothing,
) -> None:
    """dx = dz @ w.T, times the slopes if there are any."""
    top, bottom, left, right = owned(task, grid, dx.rows, dx.width)
    for unit in range(left, right, STRIP):
        pack_transposed(w, unit, right, 0, dz.width, packed)
        operands = dz, 0, top, 0, dz.width, packed, 0, 0
        coming = dx, top + TILE_ROWS, unit
        invoke(multiply, dx, top, unit, bottom - top, operands, nothing, 0, slopes, 0, coming)


@kernel
def weight_gradient(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    dz: Annotated[Floats, "rows outputs", TILED],
    update: Annotated[Longs, "inputs outputs"],
    multiply: int,
    grid: int,
    sums: Sums,
    nothing: Nothing,
    gradient: Annotated[Floats, Scratch(lambda: (STRIP, 2 * LANES))],  # a rule may read a vector further
) -> None:
    """Hand (dz.T @ x).T to an update rule."""
    _, _, left, right = owned(task, grid, x.rows, x.width)
    for j in range(left, right, STRIP):
        for k in range(0, maximum(x.rows, 1), BLOCK):
            operands = dz, 1, 0, k, minimum(BLOCK, x.rows - k), x, k, j
            invoke(multiply, sums, 0, 0, dz.width, operands, nothing, k, nothing, 0, sums, 0, 0)
        for at in range(0, STRIP, LANES):
            _unpack(sums, at, dz.width, gradient, at, STRIP - 1)
        invoke_bound(update, gradient, 0, 0, j, minimum(j + STRIP, right), 0, dz.width)
