"""The products of a linear layer, for input with few zeros.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs).
All three products are `multiply_strip`, the one tile loop.
"""

import functools
from typing import Annotated

from thinned.kernels.compiler import Kernel, kernel, subroutine
from thinned.kernels.elementwise import rectified, scaled
from thinned.kernels.host import LANES, LINE, STRIP
from thinned.kernels.lang.bridge import Floats, Longs, inline
from thinned.kernels.lang.system import invoke, invoke_bound
from thinned.kernels.lang.values import Index, MatrixRef, Site, Value
from thinned.kernels.lang.vectors import (
    fma,
    load,
    maximum,
    minimum,
    prefetch,
    prefetch_for_write,
    share,
    splat,
    store,
    transposed,
    trimmed,
    where,
)
from thinned.kernels.matrix import ceil_div
from thinned.kernels.signature import OPTIONAL, TILED, Scratch

DEPTH = 4096 // STRIP  # terms of a sum taken at a time: a packed strip fills 16 kB of the first cache
BLOCK_ROWS = 144  # rows taken at a time, which stay in the second cache from strip to strip
Tile = tuple[Value, ...]  # a few rows of a strip, in registers

Packed = Annotated[Floats, Scratch(lambda: (DEPTH, STRIP))]
Nothing = Annotated[Floats, Scratch(lambda: (0, 0))]  # for an operand that a product does without


@inline
def _load_tile(c: MatrixRef, i: Value, j: Value, last: Value, height: int, lanes: int) -> Tile:
    return tuple(load(c, minimum(i + r, last), j, lanes) for r in range(height))


@inline
def _prefetch_tile(c: MatrixRef, i: Value, j: Value, lanes: int) -> None:
    for r in range(6):
        prefetch_for_write(c, i + r, j, lanes)


@inline
def _repeated(row: Value, height: int) -> Tile:
    return (row,) * height


@inline
def _scaled_tile(tile: Tile, factors: Tile) -> Tile:
    return tuple(map(scaled, tile, factors))


@inline
def _store_tile(c: MatrixRef, i: Value, j: Value, last: Value, tile: Tile) -> None:
    for r, row in enumerate(tile):
        store(c, minimum(i + r, last), j, row)


@inline
def _add_outer(tile: Tile, a: MatrixRef, flip: Value, i: Value, last: Value, k: Value, b: Value) -> Tile:
    """tile[r] += a[i + r, k] * b, or a[k, i + r] * b if flipped."""
    down, along = where(flip != 0, 1, a.stride), where(flip != 0, a.stride, 1)
    sums = []
    for r, row in enumerate(tile):
        at = minimum(i + r, last)
        a.check(where(flip != 0, k, at), where(flip != 0, at, k))
        start = a.unchecked_pointer(0, at * down)
        sums.append(fma(Value(Site.builder.load(Site.builder.gep(start, [(k * along).ir]))), b, row))
    return tuple(sums)


@functools.cache
def multiply_strip(lanes: int) -> Kernel:
    """`lanes` is the width of a strip: STRIP, or one register for a result that is no wider."""

    def multiply_strip(
        c: Floats,
        ci: int,
        cj: int,
        rows: int,
        a: Floats,
        flip: int,
        ai: int,
        ak: int,
        depth: int,
        b: Floats,
        bias: Floats,
        factors: Floats,
        rectify: int,
        coming: Floats,
        coming_i: int,
        coming_j: int,
    ) -> None:
        """c[ci : ci + rows, cj : cj + lanes] += a[ai : ai + rows, ak : ak + depth] @ b[:depth].

        When ak is 0 the sums start from the bias, which is one row, or c itself, or nothing. They end times
        the factors, if there are any, and under ReLU if asked. Meanwhile it fetches a strip of `coming`,
        which is written soon, `coming_i` rows below its own.

        A tile of c stays in registers while k runs over the depth. Each k loads one row of b and one
        number from each row of a, and does a multiply-add for every register of the tile. Each element
        adds its terms in the order of k, as in the sparse product. Tiles of six and of four rows cover
        any even count; a tile that hangs over the end does the last row again.
        """
        i = ci
        last = ci + rows - 1
        a_last = ai + rows - 1
        origin = load(bias, 0, cj, lanes) if bias.rows else splat(0.0, lanes)
        resumes = ak > 0 or bias.rows > 1
        while i <= last:
            left = last + 1 - i
            if not ak:
                _prefetch_tile(coming, coming_i + i, coming_j, lanes)
            if left > 8 or left == 5 or left == 6:
                six = _load_tile(c, i, cj, last, 6, lanes) if resumes else _repeated(origin, 6)
                for k in range(depth):  # the tile loop
                    six = _add_outer(six, a, flip, ai + i - ci, a_last, ak + k, load(b, k, 0, lanes))
                if factors.rows:
                    six = _scaled_tile(six, _load_tile(factors, i, cj, last, 6, lanes))
                _store_tile(c, i, cj, last, rectified(six) if rectify else six)
                i += 6
            else:
                four = _load_tile(c, i, cj, last, 4, lanes) if resumes else _repeated(origin, 4)
                for k in range(depth):
                    four = _add_outer(four, a, flip, ai + i - ci, a_last, ak + k, load(b, k, 0, lanes))
                if factors.rows:
                    four = _scaled_tile(four, _load_tile(factors, i, cj, last, 4, lanes))
                _store_tile(c, i, cj, last, rectified(four) if rectify else four)
                i += 4

    return Kernel(multiply_strip, lanes)


@subroutine
def pack(m: Floats, top: int, depth: int, j: int, packed: Floats) -> None:
    """packed[:depth] = m[top : top + depth, j : j + STRIP]."""
    for n in range(depth):
        store(packed, n, 0, load(m, top + n, j, STRIP))
        prefetch(m, top + n, j + STRIP)


@kernel
def forward(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    w: Annotated[Floats, "inputs outputs", TILED],
    bias: Annotated[Floats, "1 outputs", TILED, OPTIONAL],
    z: Annotated[Floats, "rows outputs", TILED],
    rectify: int,
    row_tasks: int,
    column_tasks: int,
    multiply: int,
    packed: Packed,
    nothing: Nothing,
) -> None:
    """z = x @ w + bias, and then ReLU if asked. A task takes a block of z."""
    first, last = share(task % row_tasks, row_tasks, x.rows)
    left, right = share(task // row_tasks, column_tasks, z.width, STRIP)
    for k in range(0, maximum(x.width, 1), DEPTH):
        depth = minimum(DEPTH, x.width - k)
        relu = rectify if k + depth == x.width else 0
        for j in range(left, right, STRIP):
            pack(w, k, depth, j, packed)
            operands = x, 0, first, k, depth, packed
            invoke(multiply, z, first, j, last - first, operands, bias, nothing, relu, z, 6, j)


@inline
def pack_transposed(
    w: MatrixRef, unit: Value, last: Value, j: Value, packed: MatrixRef, n: Index, at: Index
) -> None:
    """A square of w from (unit, j), transposed, to (n, at). Rows past `last` count as zeros."""
    square = transposed(*(load(w, minimum(unit + r, last), j) for r in range(LANES)))
    for r, row in enumerate(square):
        store(packed, n + r, at, trimmed(row, unit, last + 1))


@kernel
def input_gradient(
    task: int,
    dz: Annotated[Floats, "rows outputs", TILED],
    w: Annotated[Floats, "inputs outputs", TILED],
    slopes: Annotated[Floats, "rows inputs", TILED, OPTIONAL],
    dx: Annotated[Floats, "rows inputs", TILED],
    row_tasks: int,
    column_tasks: int,
    multiply: int,
    packed: Packed,
    nothing: Nothing,
) -> None:
    """dx = dz @ w.T, times the slopes if there are any. A task takes a block of dx."""
    first, last = share(task % row_tasks, row_tasks, dz.rows)
    left, right = share(task // row_tasks, column_tasks, dx.width, STRIP)
    for k in range(0, maximum(dz.width, 1), DEPTH):
        depth = minimum(DEPTH, dz.width - k)
        factors = slopes if k + depth == dz.width else nothing
        for unit in range(left, right, STRIP):
            for at in range(0, STRIP, LANES):
                for n in range(0, depth, LANES):
                    pack_transposed(w, unit + at, right - 1, k + n, packed, n, at)
            operands = dz, 0, first, k, depth, packed
            invoke(multiply, dx, first, unit, last - first, operands, nothing, factors, 0, dx, 6, unit)


@kernel
def weight_gradient(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    w: Annotated[Floats, "inputs outputs", TILED],
    dz: Annotated[Floats, "rows outputs", TILED],
    update: Annotated[Longs, "inputs outputs"],
    unit_tasks: int,
    column_tasks: int,
    piece: int,  # columns that the rule gets at a time, in whole strips
    multiply: int,
    packed: Packed,
    nothing: Nothing,
    gradient: Annotated[
        Floats, Scratch(lambda inputs, unit_tasks, piece: (ceil_div(inputs, unit_tasks), piece + LINE))
    ],
) -> None:
    """Hand x.T @ dz to an update rule, a piece at a time. A task takes a block of the weights."""
    first, last = share(task % unit_tasks, unit_tasks, x.width)
    left, right = share(task // unit_tasks, column_tasks, dz.width, STRIP)
    for start in range(left, right, piece):
        end = minimum(start + piece, right)
        for k in range(0, maximum(x.rows, 1), DEPTH):
            depth = minimum(DEPTH, x.rows - k)
            for j in range(start, end, STRIP):
                pack(dz, k, depth, j, packed)
                operands = gradient, 0, j - start, last - first, x, 1, first, k, depth, packed
                invoke(multiply, operands, nothing, nothing, 0, w, first, j)
        invoke_bound(update, gradient, 0, 0, first, last, start, end)
