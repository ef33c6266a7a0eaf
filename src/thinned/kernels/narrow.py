"""The products of a layer whose outputs fit in one vector, as most last layers' do.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs). A vector of two
outputs would be mostly padding, so these kernels compute the transposed result with the dense tile loop.
"""

from typing import Annotated

from thinned.kernels.compiler import kernel
from thinned.kernels.dense import DEPTH, Nothing, Packed, pack, pack_transposed
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Floats, Longs, inline
from thinned.kernels.lang.system import invoke, invoke_bound
from thinned.kernels.lang.values import Index, MatrixRef, Value
from thinned.kernels.lang.vectors import load, maximum, minimum, share, splat, store, transposed, trimmed
from thinned.kernels.signature import TILED, Scratch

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
    z: Annotated[Floats, "rows outputs", TILED],
    rectify: int,
    multiply: int,
    tasks: int,
    packed: Packed,
    sums: Sums,
    nothing: Nothing,
) -> None:
    """z = (w.T @ x.T).T + bias, and then ReLU if asked. Tasks share out strips of rows."""
    first, last = share(task, tasks, x.rows, STRIP)
    for top in range(first, last, STRIP):
        rows = minimum(STRIP, last - top)
        for output in range(z.width):
            store(sums, output, 0, splat(bias[output], STRIP))
        for k in range(0, maximum(x.width, 1), DEPTH):
            depth = minimum(DEPTH, x.width - k)
            relu = rectify if k + depth == x.width else 0
            for at in range(0, rows, LANES):
                for n in range(0, depth, LANES):
                    pack_transposed(x, top + at, last - 1, k + n, packed, n, at)
            operands = w, 1, 0, k, depth, packed
            invoke(multiply, sums, 0, 0, z.width, operands, sums, nothing, relu, z, top, 0)
        for at in range(0, rows, LANES):
            _unpack(sums, at, z.width, z, top + at, last - 1)


@kernel
def weight_gradient(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    dz: Annotated[Floats, "rows outputs", TILED],
    update: Annotated[Longs, "inputs outputs"],
    multiply: int,
    tasks: int,
    packed: Packed,
    sums: Sums,
    nothing: Nothing,
    gradient: Annotated[Floats, Scratch(lambda: (STRIP, 2 * LANES))],  # a rule may read a vector further
) -> None:
    """Hand (dz.T @ x).T to an update rule. Tasks share out strips of inputs."""
    first, last = share(task, tasks, x.width, STRIP)
    for j in range(first, last, STRIP):
        for k in range(0, maximum(x.rows, 1), DEPTH):
            depth = minimum(DEPTH, x.rows - k)
            pack(x, k, depth, j, packed)
            operands = dz, 1, 0, k, depth, packed
            invoke(multiply, sums, 0, 0, dz.width, operands, nothing, nothing, 0, sums, 0, 0)
        for at in range(0, STRIP, LANES):
            _unpack(sums, at, dz.width, gradient, at, STRIP - 1)
        invoke_bound(update, gradient, 0, 0, j, minimum(j + STRIP, last), 0, dz.width)
