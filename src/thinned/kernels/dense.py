"""The dense tile loop, which serves all three products where x has few zeros."""

import functools
from typing import Annotated

from thinned.kernels.blocks import BLOCK
from thinned.kernels.compiler import Kernel, subroutine
from thinned.kernels.elementwise import rectified, scaled
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Floats, inline
from thinned.kernels.lang.expressions import MatrixRef, Site, Value
from thinned.kernels.lang.vectors import (
    fma,
    load,
    minimum,
    prefetch,
    splat,
    store,
    transposed,
    trimmed,
    where,
)
from thinned.kernels.signature import Scratch

TILE_ROWS = 6
Tile = tuple[Value, ...]  # a few rows of a strip, in registers

Packed = Annotated[Floats, Scratch(lambda: (BLOCK, STRIP))]
Nothing = Annotated[Floats, Scratch(lambda: (0, 0))]  # for an operand that a product does without


@inline
def _load_tile(c: MatrixRef, i: Value, j: Value, last: Value, height: int, lanes: int) -> Tile:
    return tuple(load(c, minimum(i + r, last), j, lanes) for r in range(height))


@inline
def _prefetch_tile(c: MatrixRef, i: Value, j: Value, lanes: int) -> None:
    for r in range(TILE_ROWS):
        prefetch(c, i + r, j, lanes)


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
    along = where(flip != 0, k * a.stride, a.offset(k))
    sums = []
    for r, row in enumerate(tile):
        at = minimum(i + r, last)
        a.check(where(flip != 0, k, at), where(flip != 0, at, k))
        down = where(flip != 0, a.offset(at), at * a.stride)
        start = Site.builder.gep(a.unchecked_pointer(0, 0), [down.ir])
        sums.append(fma(Value(Site.builder.load(Site.builder.gep(start, [along.ir]))), b, row))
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
        bk: int,
        bj: int,
        bias: Floats,
        resumes: int,
        factors: Floats,
        rectify: int,
        coming: Floats,
        coming_i: int,
        coming_j: int,
    ) -> None:
        """A strip of c from (ci, cj) = a[ai : ai + rows, ak : ak + depth] @ a strip of b from (bk, bj).

        The sums start from c itself if it `resumes`, and else from the bias, if there is one. They end times
        the factors, if there are any, and under ReLU if asked. Meanwhile it fetches a strip of `coming`.

        A tile of c stays in registers while k runs over the depth. Each k loads one row of b and one
        number from each row of a, and does a multiply-add for every register of the tile. Each element
        adds its terms in the order of k, as in the sparse product. Tiles of six and of four rows cover
        any even count; a tile that hangs over the end does the last row again.
        """
        i = ci
        last = ci + rows - 1
        a_last = ai + rows - 1
        origin = load(bias, 0, cj, lanes) if bias.rows else splat(0.0, lanes)
        while i <= last:
            left = last + 1 - i
            _prefetch_tile(coming, coming_i + i - ci, coming_j, lanes)
            if left > 8 or left == 5 or left == 6:
                six = _load_tile(c, i, cj, last, 6, lanes) if resumes else _repeated(origin, 6)
                for k in range(depth):  # the tile loop
                    six = _add_outer(six, a, flip, ai + i - ci, a_last, ak + k, load(b, bk + k, bj, lanes))
                if factors.rows:
                    six = _scaled_tile(six, _load_tile(factors, i, cj, last, 6, lanes))
                _store_tile(c, i, cj, last, rectified(six) if rectify else six)
                i += 6
            else:
                four = _load_tile(c, i, cj, last, 4, lanes) if resumes else _repeated(origin, 4)
                for k in range(depth):
                    four = _add_outer(four, a, flip, ai + i - ci, a_last, ak + k, load(b, bk + k, bj, lanes))
                if factors.rows:
                    four = _scaled_tile(four, _load_tile(factors, i, cj, last, 4, lanes))
                _store_tile(c, i, cj, last, rectified(four) if rectify else four)
                i += 4

    return Kernel(multiply_strip, lanes)


@inline
def _pack_square(
    m: MatrixRef, i: Value, last: Value, j: Value, packed: MatrixRef, n: Value, at: Value
) -> None:
    square = transposed(*(load(m, minimum(i + r, last - 1), j) for r in range(LANES)))
    for r, row in enumerate(square):
        store(packed, n + r, at, trimmed(row, i, last))


@subroutine
def pack_transposed(m: Floats, first: int, last: int, j: int, depth: int, packed: Floats) -> None:
    """packed[:depth] = m[first : first + STRIP, j : j + depth].T, with zeros for the rows from `last` on."""
    for at in range(0, STRIP, LANES):
        for n in range(0, depth, LANES):
            if first + at < last:
                _pack_square(m, first + at, last, j + n, packed, n, at)
            else:
                for r in range(LANES):
                    store(packed, n + r, at, splat(0.0))
