"""The product of a small layer for prediction, with a whole panel of a row's sums in registers.

Prediction is bound by how many rows of weights it loads, and from which cache. So this kernel makes no lists
and packs nothing, and a panel may be half again as wide where that fits the layer exactly.
"""

import functools
from typing import Annotated

from thinned.kernels.compiler import Kernel
from thinned.kernels.elementwise import rectified
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.lang.bridge import Floats, inline
from thinned.kernels.lang.expressions import Index, MatrixRef, Value
from thinned.kernels.lang.vectors import (
    Panel,
    bit_range,
    fma,
    lane_bits,
    load,
    load_panel,
    lowest_bit,
    minimum,
    share,
    store_panel,
)
from thinned.kernels.matrix import round_up
from thinned.kernels.signature import TILED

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
