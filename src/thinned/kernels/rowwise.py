"""The products of a small layer for prediction, with a whole panel of a row's sums in registers.

Prediction is bound by how many rows of weights it loads, and from which cache. So these kernels make no lists
and pack nothing, and a panel may be half again as wide where that fits the layer exactly.
"""

import functools
from typing import Annotated

from thinned.kernels.compiler import Kernel
from thinned.kernels.elementwise import rectified
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.expressions import Index, MatrixRef, Value
from thinned.kernels.lang.vectors import (
    Panel,
    bit_range,
    fma,
    following,
    lane_bits,
    load,
    load_panel,
    lowest_bit,
    minimum,
    share,
    splat,
    store,
    store_panel,
)
from thinned.kernels.lookups import Columns, Starts, Values
from thinned.kernels.matrix import round_up
from thinned.kernels.signature import TILED, Scratch

# The rows of `links`. Each link makes the weights of an INPUT: those of its PARENT, which an earlier link has
# made, or zeros for NO_PARENT, plus a multiple of the layer's row SOURCE.
INPUT, PARENT, SOURCE = range(3)
NO_PARENT = -1
_PIECE = 4 * LANES  # columns that share an address
_DEPTH = PANEL  # inputs at a time, whose busiest rows of weights stay in the first cache


def panel_for(outputs: int) -> int:
    """Twelve, eight or four vectors: the most that do not reach past the padding."""
    return next(vectors * LANES for vectors in (12, 8, 4) if not round_up(outputs, PANEL) % (vectors * LANES))


@inline
def _load(m: MatrixRef, i: Index, j: Index, width: int) -> Panel:
    return tuple(vector for at in range(0, width, _PIECE) for vector in load_panel(m, i, j + at, _PIECE))


@inline
def _store(m: MatrixRef, i: Index, j: Index, sums: Panel) -> None:
    for k in range(0, len(sums), _PIECE // LANES):
        store_panel(m, i, j + k * LANES, sums[k : k + _PIECE // LANES])


@inline
def _add_row(sums: Panel, factor: Value, w: MatrixRef, i: Index, j: Index) -> Panel:
    row = _load(w, i, j, len(sums) * LANES)
    return tuple(fma(factor, vector, total) for vector, total in zip(row, sums, strict=True))


@inline
def _marks(x: MatrixRef, i: Index, start: Index, depth: int) -> Value:
    """A bit for each of the next inputs that is not zero."""
    word: Value = lane_bits(load(x, i, start) != 0)
    for at in range(LANES, depth, LANES):
        word |= lane_bits(load(x, i, start + at) != 0) << at
    return word


@functools.cache
def linked(panel: int) -> Kernel:
    def linked(
        task: int,
        starts: Starts,
        columns: Columns,
        values: Values,
        links: Annotated[Longs, "3 links"],
        factors: Annotated[Doubles, "1 links"],
        w: Annotated[Floats, "_ outputs", TILED],
        bias: Annotated[Floats, "1 outputs", TILED],
        z: Annotated[Floats, "rows outputs", TILED],
        inputs: int,
        rectify: int,
        tasks: int,
        needed: Annotated[Ints, Scratch(lambda inputs: (1, inputs))],
        table: Annotated[Floats, Scratch(lambda inputs, outputs: (inputs, round_up(outputs, panel)))],
    ) -> None:
        """z = x @ table + bias for compressed sparse rows, and then ReLU if asked.

        The links make the table from w, each time, so it is never out of date. They make only the rows that
        this task needs. There must be more outputs than a strip has.
        """
        first, last = share(task, tasks, z.rows)
        for k in range(inputs):
            needed[k] = 0
        for n in range(starts[first], starts[last]):
            needed[columns[n]] = 1
        for k in range(links.width - 1, -1, -1):
            if links[PARENT, k] != NO_PARENT and needed[links[INPUT, k]]:
                needed[links[PARENT, k]] = 1
        for k in range(links.width):
            own = links[INPUT, k]
            if needed[own]:
                parent = links[PARENT, k]
                source = links[SOURCE, k]
                factor = splat(factors[k])
                j = 0
                while j < table.width:
                    before = splat(0.0) if parent == NO_PARENT else load(table, parent, j)
                    store(table, own, j, fma(factor, load(w, source, j), before))
                    j = following(j, LANES)

        for i in range(first, last):
            for j in range(0, z.width, panel):
                sums = _load(bias, 0, j, panel)
                n = starts[i]
                end = starts[i + 1]
                while n < end:  # the tile loop
                    if values[n] != 0:
                        sums = _add_row(sums, values[n], table, columns[n], j)
                    n = following(n)
                _store(z, i, j, rectified(sums) if rectify else sums)

    return Kernel(linked, panel)


@functools.cache
def hidden(panel: int) -> Kernel:
    def hidden(
        task: int,
        x: Annotated[Floats, "rows inputs", TILED],
        w: Annotated[Floats, "inputs outputs", TILED],
        bias: Annotated[Floats, "1 outputs", TILED],
        z: Annotated[Floats, "rows outputs", TILED],
        tasks: int,
    ) -> None:
        """z = relu(x @ w + bias), adding in the same order as the other products.

        There must be more inputs, and more outputs, than a strip has.
        """
        first, last = share(task, tasks, z.rows)
        for j in range(0, z.width, panel):
            for start in range(0, x.width, _DEPTH):
                depth = minimum(_DEPTH, x.width - start)
                for i in range(first, last):
                    sums = _load(z, i, j, panel) if start else _load(bias, 0, j, panel)
                    word = bit_range(_marks(x, i, start, _DEPTH), 0, depth)
                    while word:  # the tile loop
                        unit = start + lowest_bit(word)
                        sums = _add_row(sums, x[i, unit], w, unit, j)
                        word &= word - 1
                    _store(z, i, j, rectified(sums) if start + depth == x.width else sums)

    return Kernel(hidden, panel)
