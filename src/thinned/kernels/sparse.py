"""The products of a linear layer, with the zeros of its input left out.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs). A task
turns its part of x's marks into lists of survivors. It then keeps a panel of sums in registers
while it runs down a list, and each survivor adds its multiple of one row of the other matrix.
"""

import functools
from typing import Annotated

from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.elementwise import rectified
from thinned.kernels.host import LANES, LINE, PANEL, WORD
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.system import invoke_bound
from thinned.kernels.lang.values import Index, MatrixRef, Value
from thinned.kernels.lang.vectors import (
    count_bits,
    fma,
    following,
    load,
    maximum,
    minimum,
    prefetch,
    prefetch_for_write,
    share,
    splat,
    store,
)
from thinned.kernels.matrix import ceil_div, round_up
from thinned.kernels.signature import OPTIONAL, TILED, Scratch
from thinned.kernels.survivors import list_by_row, list_by_unit, summed_lanes, unlist_by_unit

BLOCK_ROWS = 128  # rows that are listed at a time
DEPTH = 8192 // PANEL  # inputs that the forward product lists at a time: a packed block is 32 kB
_USES_THAT_REPAY_PACKING = 3  # of each row of a block
_SAMPLED_ROWS = 16
Panel = tuple[Value, ...]


@inline
def _load_panel(m: MatrixRef, i: Index, j: Index, width: int = PANEL) -> Panel:
    return tuple(load(m, i, j + at) for at in range(0, width, LANES))


@inline
def _store_panel(m: MatrixRef, i: Index, j: Index, panel: Panel) -> None:
    for k, vector in enumerate(panel):
        store(m, i, j + k * LANES, vector)


@inline
def _zero_panel(width: int) -> Panel:
    return (splat(0.0),) * (width // LANES)


@inline
def _add_multiple(sums: Panel, factor: Value, row: Panel) -> Panel:
    return tuple(fma(factor, vector, total) for vector, total in zip(row, sums, strict=True))


@inline
def _add_products(total: Value, a: Panel, b: Panel) -> Value:
    for left, right in zip(a, b, strict=True):
        total = fma(left, right, total)
    return total


@kernel
def choose(
    task: int,
    x: Annotated[Floats, "rows width"],
    marks: Annotated[Longs, "rows >=width/WORD"],
    max_share: Annotated[Doubles, "1 1"],
    sparse: Annotated[Longs, "1 1"],
    dense: Annotated[Longs, "1 1"],
) -> None:
    """Pick the sparse or the dense products, by the share of marked elements in a sample of rows."""
    marked = 0
    seen = 0
    for i in range(0, x.rows, x.rows // _SAMPLED_ROWS + 1):
        seen += x.width
        for start in range(0, x.width, WORD):
            marked += count_bits(marks[i, start // WORD])
    sparse[0] = 1 if marked <= max_share[0] * seen else 0
    dense[0] = 1 - sparse[0]


_LISTS = Scratch(lambda rows, row_tasks, inputs: (1, ceil_div(rows, row_tasks) * min(inputs, DEPTH) + LANES))


@kernel
def forward(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    marks: Annotated[Longs, "rows >=inputs/WORD"],
    w: Annotated[Floats, "inputs outputs", TILED],
    bias: Annotated[Floats, "1 outputs", TILED],
    z: Annotated[Floats, "rows outputs", TILED],
    rectify: int,
    row_tasks: int,
    column_tasks: int,
    places: Annotated[Ints, _LISTS],
    values: Annotated[Floats, _LISTS],
    ends: Annotated[Ints, Scratch(lambda rows, row_tasks: (1, ceil_div(rows, row_tasks)))],
    packed: Annotated[Floats, Scratch(lambda: (1, DEPTH * PANEL))],
) -> None:
    """z = x @ w + bias, and then ReLU if asked. A task takes a block of z."""
    first, last = share(task % row_tasks, row_tasks, x.rows)
    left, right = share(task // row_tasks, column_tasks, z.width, PANEL)
    for k in range(0, maximum(x.width, 1), DEPTH):
        k_end = minimum(k + DEPTH, x.width)
        listed = list_by_row(x, marks, first, last, k, k_end, PANEL, places, values, ends)

        # A panel of w is rows far apart, which the caches and the address translation serve badly.
        packs = listed >= _USES_THAT_REPAY_PACKING * (k_end - k)
        ahead = (k_end - k + last - first - 1) // maximum(last - first, 1) if packs else 0
        for j in range(left, right, PANEL):
            for u in range(k_end - k if packs else 0):
                _store_panel(packed, 0, u * PANEL, _load_panel(w, k + u, j))
            for n in range(0 if packs or j + PANEL >= right else listed):
                prefetch(w, k + places[n] // PANEL, j + PANEL, PANEL)
            n = 0
            fetch, next_j = (k, j + PANEL) if j + PANEL < right else (k_end, left)
            for i in range(first, last):
                for _ in range(ahead):  # the next block of weights arrives while this one is used
                    prefetch(w, fetch, next_j, PANEL)
                    fetch += 1
                if not k:
                    prefetch_for_write(z, i + 4, j, PANEL)
                sums = _load_panel(z, i, j) if k else _load_panel(bias, 0, j)
                end = ends[i - first]
                if packs:
                    while n < end:  # the tile loop
                        sums = _add_multiple(sums, values[n], _load_panel(packed, 0, places[n]))
                        n = following(n)
                else:
                    while n < end:
                        sums = _add_multiple(sums, values[n], _load_panel(w, k + places[n] // PANEL, j))
                        n = following(n)
                _store_panel(z, i, j, rectified(sums) if rectify and k_end == x.width else sums)


def _task_units(inputs: int, unit_tasks: int) -> int:
    return ceil_div(ceil_div(inputs, LINE), unit_tasks) * LINE


def _lists_by_unit(rows: int, inputs: int, unit_tasks: int) -> tuple[int, int]:
    return 1, _task_units(inputs, unit_tasks) * min(rows, BLOCK_ROWS) + LANES


def _ends_and_marks(inputs: int, unit_tasks: int) -> tuple[int, int]:
    return 1 + BLOCK_ROWS // LANES, _task_units(inputs, unit_tasks)


@functools.cache
def backward(wants_dx: bool) -> Kernel:
    width = PANEL // 2 if wants_dx else PANEL  # the weights need as many registers as the sums

    def dot_products(rows: int, inputs: int, unit_tasks: int) -> tuple[int, int]:
        return 1, _lists_by_unit(rows, inputs, unit_tasks)[1] * LANES * wants_dx

    def backward(
        task: int,
        x: Annotated[Floats, "rows inputs", TILED],
        marks: Annotated[Longs, "rows >=inputs/WORD"],
        slopes: Annotated[Floats, "rows inputs", TILED, OPTIONAL],
        w: Annotated[Floats, "inputs outputs", TILED],
        dz: Annotated[Floats, "rows outputs", TILED],
        dx: Annotated[Floats, "rows inputs", TILED, OPTIONAL],
        update: Annotated[Longs, "inputs outputs", OPTIONAL],
        unit_tasks: int,
        column_tasks: int,
        piece: int,  # columns that the rule gets at a time, in whole panels; all, for over a block of rows
        places: Annotated[Ints, Scratch(_lists_by_unit)],
        values: Annotated[Floats, Scratch(_lists_by_unit)],
        ends: Annotated[Ints, Scratch(_ends_and_marks)],
        gradient: Annotated[
            Floats, Scratch(lambda inputs, unit_tasks, piece: (_task_units(inputs, unit_tasks), piece + LINE))
        ],
        dots: Annotated[Floats, Scratch(dot_products)],
        packed: Annotated[Floats, Scratch(lambda rows: (1, round_up(min(rows, BLOCK_ROWS), LANES) * PANEL))],
    ) -> None:
        """Hand x.T @ dz to an update rule and, if it is wanted, set dx = (dz @ w.T) * slopes.

        A task owns some input units, and so their rows of w. It reads each weight for dx just before
        the rule changes it, and the weight's gradient never leaves the cache. dx is needed at the
        survivors only: the slope is zero everywhere else.
        """
        first, last = share(task // column_tasks, unit_tasks, x.width, LINE)
        left, right = share(task % column_tasks, column_tasks, dz.width, PANEL)
        units = last - first
        for top in range(0, maximum(x.rows, 1) if units else 0, BLOCK_ROWS):
            bottom = minimum(top + BLOCK_ROWS, x.rows)
            list_by_unit(x, marks, top, bottom, first, last, width, places, values, ends, packed)
            if wants_dx:
                for n in range(ends[units - 1]):
                    store(dots, 0, n * LANES, splat(0.0))

            for start in range(left, right, piece):
                end = minimum(start + piece, right)
                for j in range(start, end, width):
                    for i in range(top, bottom):
                        prefetch(dz, i, j + width, width)
                        _store_panel(packed, 0, (i - top) * width, _load_panel(dz, i, j, width))
                    n = 0
                    for u in range(units):
                        sums = _load_panel(gradient, u, j - start, width) if top else _zero_panel(width)
                        if wants_dx:
                            prefetch_for_write(w, first + u, j + width, width)
                            weights = _load_panel(w, first + u, j, width)
                        list_end = ends[u]
                        while n < list_end:  # the tile loop
                            row = _load_panel(packed, 0, places[n], width)
                            sums = _add_multiple(sums, values[n], row)
                            if wants_dx:  # a survivor's dot product waits in `dots` from panel to panel
                                dot = _add_products(load(dots, 0, n * LANES), row, weights)
                                store(dots, 0, n * LANES, dot)
                            n = following(n)
                        _store_panel(gradient, u, j - start, sums)
                if bottom == x.rows and update.rows:
                    invoke_bound(update, gradient, 0, 0, first, last, start, end)

            if wants_dx:
                for n in range(0, ends[units - 1], LANES):
                    store(values, 0, n, summed_lanes(dots, n))
                unlist_by_unit(values, ends, slopes, dx, top, bottom, first, last, packed)

    return Kernel(backward, wants_dx)
