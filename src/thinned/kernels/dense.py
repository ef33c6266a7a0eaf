"""The products of a linear layer, for input with few zeros.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs).
All three products are `multiply_strip`, the one tile loop.
"""

from thinned.kernels.compiler import kernel
from thinned.kernels.elementwise import scaled
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Doubles, Floats, inline
from thinned.kernels.lang.system import invoke
from thinned.kernels.lang.values import MatrixRef, Site, Value
from thinned.kernels.lang.vectors import (
    Index,
    fma,
    least,
    load,
    prefetch,
    share,
    splat,
    store,
    transposed,
    trimmed,
    where,
)

DEPTH = 4096 // STRIP  # terms of a sum taken at a time: a packed strip fills 16 kB of the first cache
BLOCK_ROWS = 144  # rows taken at a time, which stay in the second cache from strip to strip
Tile = tuple[Value, ...]  # a few rows of a strip, in registers


@inline
def _load_tile(c: MatrixRef, i: Value, j: Value, last: Value, height: int) -> Tile:
    return tuple(load(c, least(i + r, last), j, STRIP) for r in range(height))


@inline
def _store_tile(c: MatrixRef, i: Value, j: Value, last: Value, tile: Tile) -> None:
    for r, row in enumerate(tile):
        store(c, least(i + r, last), j, row)


@inline
def _add_outer(tile: Tile, a: MatrixRef, flip: Value, i: Value, last: Value, k: Value, b: Value) -> Tile:
    """tile[r] += a[i + r, k] * b, or a[k, i + r] * b if flipped."""
    down, along = where(flip != 0, 1, a.stride), where(flip != 0, a.stride, 1)
    sums = []
    for r, row in enumerate(tile):
        at = least(i + r, last)
        a.check(where(flip != 0, k, at), where(flip != 0, at, k))
        start = a.unchecked_pointer(0, at * down)
        sums.append(fma(Value(Site.builder.load(Site.builder.gep(start, [(k * along).ir]))), b, row))
    return tuple(sums)


@kernel
def multiply_strip(
    c: Floats, ci: int, cj: int, rows: int, a: Floats, flip: int, ai: int, ak: int, depth: int, b: Floats
) -> None:
    """c[ci : ci + rows, cj : cj + STRIP] += a[ai : ai + rows, ak : ak + depth] @ b[:depth].

    A tile of c stays in registers while k runs over the depth. Each k loads one row of b and one
    number from each row of a, and does a multiply-add for every register of the tile. Each element
    adds its terms in the order of k, as in the sparse product. Tiles of six and of four rows cover
    any even count; a tile that hangs over the end does the last row again.
    """
    done, c_last, a_last = 0, ci + rows - 1, ai + rows - 1
    while done < rows:
        left = rows - done
        if left > 8 or left == 5 or left == 6:
            six = _load_tile(c, ci + done, cj, c_last, 6)
            for k in range(depth):
                six = _add_outer(six, a, flip, ai + done, a_last, ak + k, load(b, k, 0, STRIP))
            _store_tile(c, ci + done, cj, c_last, six)
            done += 6
        else:
            four = _load_tile(c, ci + done, cj, c_last, 4)
            for k in range(depth):
                four = _add_outer(four, a, flip, ai + done, a_last, ak + k, load(b, k, 0, STRIP))
            _store_tile(c, ci + done, cj, c_last, four)
            done += 4


@kernel
def forward(
    task: int, x: Floats, w: Floats, bias: Floats, z: Floats, row_tasks: int, column_tasks: int, multiply: int, packed: Floats
) -> None:
    """z = x @ w + bias. A task takes a block of z."""
    first, last = share(task % row_tasks, row_tasks, x.rows)
    left, right = share(task // row_tasks, column_tasks, z.width, STRIP)
    for i in range(first, last):
        for j in range(left, right, STRIP):
            store(z, i, j, load(bias, 0, j, STRIP))
    for k in range(0, x.width, DEPTH):
        depth = least(DEPTH, x.width - k)
        for j in range(left, right, STRIP):
            for n in range(depth):
                store(packed, n, 0, load(w, k + n, j, STRIP))
                prefetch(w, k + n, j + STRIP)
            invoke(multiply, z, first, j, last - first, x, 0, first, k, depth, packed)


@inline
def _pack_transposed(w: MatrixRef, unit: Value, last: Value, j: Value, packed: MatrixRef, n: Index, at: Index) -> None:
    square = transposed(*(load(w, least(unit + r, last), j) for r in range(LANES)))
    for r, row in enumerate(square):
        store(packed, n + r, at, row)


@kernel
def input_gradient(
    task: int, dz: Floats, w: Floats, slopes: Floats, dx: Floats, row_tasks: int, column_tasks: int, multiply: int, packed: Floats
) -> None:
    """dx = dz @ w.T, times the slopes if there are any. A task takes a block of dx."""
    first, last = share(task % row_tasks, row_tasks, dz.rows)
    left, right = share(task // row_tasks, column_tasks, dx.width, STRIP)
    for i in range(first, last):
        for unit in range(left, right, STRIP):
            store(dx, i, unit, splat(0.0, STRIP))
    for k in range(0, dz.width, DEPTH):
        depth = least(DEPTH, dz.width - k)
        for unit in range(left, right, STRIP):
            for at in range(0, STRIP, LANES):
                for n in range(0, depth, LANES):
                    _pack_transposed(w, unit + at, right - 1, k + n, packed, n, at)
            invoke(multiply, dx, first, unit, last - first, dz, 0, first, k, depth, packed)
    for i in range(first, last):
        for unit in range(left, right, STRIP):
            factor = load(slopes, i, unit, STRIP) if slopes.rows else splat(1.0, STRIP)
            store(dx, i, unit, scaled(load(dx, i, unit, STRIP), trimmed(factor, unit, right)))


@kernel
def weight_gradient(
    task: int,
    x: Floats,
    dz: Floats,
    rule: int,
    target: Floats,
    first_state: Floats,
    second_state: Floats,
    settings: Doubles,
    unit_tasks: int,
    column_tasks: int,
    multiply: int,
    packed: Floats,
    gradient: Floats,
) -> None:
    """Hand x.T @ dz to an update rule, a piece at a time. A task takes a block of the weights."""
    first, last = share(task % unit_tasks, unit_tasks, x.width)
    left, right = share(task // unit_tasks, column_tasks, dz.width, STRIP)
    for start in range(left, right, gradient.width):
        end = least(start + gradient.width, right)
        for unit in range(last - first):
            for j in range(0, end - start, STRIP):
                store(gradient, unit, j, splat(0.0, STRIP))
        for k in range(0, x.rows, DEPTH):
            depth = least(DEPTH, x.rows - k)
            for j in range(start, end, STRIP):
                for n in range(depth):
                    store(packed, n, 0, load(dz, k + n, j, STRIP))
                    prefetch(dz, k + n, j + STRIP)
                invoke(multiply, gradient, 0, j - start, last - first, x, 1, first, k, depth, packed)
        invoke(rule, gradient, 0, 0, first, last, start, end, target, first_state, second_state, settings)
