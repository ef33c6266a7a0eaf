"""The first layer of a network on a table, at two look-ups for each number.

A curve is the inputs that encode one number piecewise linearly: its rank, and then its steps or hats. Their
product with the weights is linear between two knots. So it interpolates between two rows of a look-up table,
which for steps is a prefix sum of the weights. The backward pass is the transpose: it adds dz to those two
rows, and takes suffix sums.

A batch is compressed sparse rows, as in `kernels.lookups`. A tile is a stretch of inputs whose look-up table
stays in the first cache, and a row's entries come in the order of the tiles.
"""

import functools
from typing import Annotated

from thinned.kernels.blocks import owned
from thinned.kernels.compiler import Kernel, kernel, subroutine
from thinned.kernels.elementwise import FACTOR, rectified
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.expressions import Value
from thinned.kernels.lang.system import invoke_bound
from thinned.kernels.lang.vectors import (
    Panel,
    following,
    load_panel,
    maximum,
    minimum,
    narrowed,
    prefetch,
    share,
    splat,
    store,
    store_panel,
)
from thinned.kernels.lookups import Columns, Starts, Values
from thinned.kernels.products import add_multiple, fusing
from thinned.kernels.signature import FLAT, OPTIONAL, TILED, UNPADDED, Scratch
from thinned.kernels.updates import Formula

# The columns of `tiles`: a stretch of inputs, and its curves. A tile with curves has no other inputs.
FIRST_INPUT, END_INPUT, FIRST_CURVE, END_CURVE = range(4)
# The columns of `curves`: the input of its rank, the last input below its middle knot, the end of its inputs,
# and whether they are steps. Steps count from the middle, so the sums run outwards from there.
RANK_INPUT, LAST_BELOW, END, IS_CUMULATIVE = range(4)
# The rows of `factors`. For each input: the rank at its knot, and its own value there.
RANK, HEIGHT = range(2)
_FEW_ROWS = 8  # For fewer, it pays to find out which rows of the look-up table they need.
_ROWS_AHEAD = 16

Tiles = Annotated[Longs, "_ 4"]
Curves = Annotated[Longs, "_ 4"]
Factors = Annotated[Floats, "2 inputs", UNPADDED, FLAT]
Tile = Annotated[Floats, Scratch(lambda tallest: (tallest, PANEL))]
Cursors = Annotated[Ints, Scratch(lambda rows: (1, rows))]  # each row's next entry


@inline
def _zeros() -> Panel:
    return (splat(0.0),) * (PANEL // LANES)


@inline
def _times(factor: Value, panel: Panel) -> Panel:
    return tuple(factor * vector for vector in panel)


@subroutine
def _prefix_sums(
    w: Floats,
    j: int,
    factors: Floats,
    curves: Longs,
    curve: int,
    low: int,
    high: int,
    table: Floats,
    origin: int,
) -> None:
    """Fill a curve's rows of the look-up table, from the middle down to `low` and up to `high`."""
    own = curves[curve, RANK_INPUT]
    below = curves[curve, LAST_BELOW]
    carry = splat(float(curves[curve, IS_CUMULATIVE]))
    slope = load_panel(w, own, j)
    store_panel(table, own - origin, 0, _times(splat(factors[RANK, own]), slope))
    for side in range(2):
        sums = _zeros()
        for n in range(high - below if side else below + 1 - low):
            k = below + 1 + n if side else below - n
            sums = add_multiple(_times(carry, sums), splat(factors[HEIGHT, k]), load_panel(w, k, j))
            store_panel(table, k - origin, 0, add_multiple(sums, splat(factors[RANK, k]), slope))


@subroutine
def _suffix_sums(table: Floats, origin: int, factors: Floats, curves: Longs, curve: int) -> None:
    """Turn the gradient of a curve's rows of the look-up table into that of its weights."""
    own = curves[curve, RANK_INPUT]
    below = curves[curve, LAST_BELOW]
    end = curves[curve, END]
    carry = splat(float(curves[curve, IS_CUMULATIVE]))
    slope = _times(splat(factors[RANK, own]), load_panel(table, own - origin, 0))
    for side in range(2):
        sums = _zeros()
        for n in range(end - 1 - below if side else below - own):
            k = end - 1 - n if side else own + 1 + n
            row = load_panel(table, k - origin, 0)
            slope = add_multiple(slope, splat(factors[RANK, k]), row)
            sums = add_multiple(row, carry, sums)
            store_panel(table, k - origin, 0, _times(splat(factors[HEIGHT, k]), sums))
    store_panel(table, own - origin, 0, slope)


@kernel
def forward(
    task: int,
    starts: Starts,
    columns: Columns,
    values: Values,
    tiles: Tiles,
    curves: Curves,
    factors: Factors,
    w: Annotated[Floats, "inputs outputs", TILED],
    bias: Annotated[Floats, "1 outputs", TILED],
    z: Annotated[Floats, "rows outputs", TILED],
    tallest: int,
    rectify: int,
    grid: int,
    table: Tile,
    cursors: Cursors,
) -> None:
    """z = x @ w + bias, and then ReLU if asked. The outputs must be padded to whole panels."""
    top, bottom, left, right = owned(task, grid, z.rows, z.width)
    for j in range(left, right, PANEL):
        for i in range(top, bottom):
            cursors[i] = starts[i]
        for tile in range(tiles.rows):
            origin = tiles[tile, FIRST_INPUT]
            limit = tiles[tile, END_INPUT]
            for curve in range(tiles[tile, FIRST_CURVE], tiles[tile, END_CURVE]):
                low = curves[curve, RANK_INPUT] + 1
                high = curves[curve, END] - 1
                if bottom - top < _FEW_ROWS:
                    lowest = high + 1
                    highest = low - 1
                    for i in range(top, bottom):
                        n = int(cursors[i])
                        while n < starts[i + 1] and columns[n] <= high:
                            if columns[n] >= low:
                                lowest = minimum(lowest, columns[n])
                                highest = maximum(highest, columns[n])
                            n += 1
                    low = lowest
                    high = highest
                _prefix_sums(w, j, factors, curves, curve, low, high, table, origin)
            has_curves = tiles[tile, FIRST_CURVE] < tiles[tile, END_CURVE]
            relu = rectify and tile == tiles.rows - 1
            for i in range(top, bottom):
                sums = load_panel(z, i, j) if tile else load_panel(bias, 0, j)
                n = int(cursors[i])
                end = starts[i + 1]
                if has_curves:
                    while n < end and columns[n] < limit:  # the tile loop
                        row = load_panel(table, maximum(columns[n] - origin, 0), 0)
                        sums = add_multiple(sums, values[n], row)
                        n = following(n)
                else:
                    while n < end and columns[n] < limit:  # the tile loop
                        sums = add_multiple(sums, values[n], load_panel(w, columns[n], j))
                        n = following(n)
                cursors[i] = n
                store_panel(z, i, j, rectified(sums) if relu else sums)


@functools.cache
def backward(formula: Formula | None, finishes: bool) -> Kernel:
    """With a `formula`, it applies the rule of that formula itself."""
    fused, fused_rule, step = fusing(formula, finishes)
    is_fused = formula is not None

    def backward(
        task: int,
        starts: Starts,
        columns: Columns,
        values: Values,
        tiles: Tiles,
        curves: Curves,
        factors: Factors,
        dz: Annotated[Floats, "rows outputs", TILED],
        update: Annotated[Longs, "inputs outputs"],
        tallest: int,
        grid: int,
        table: Tile,
        cursors: Cursors,
    ) -> None:
        """Hand x.T @ dz to an update rule, a tile at a time. A task must own all the rows."""
        _, _, left, right = owned(task, grid, dz.rows, dz.width)
        rule = fused_rule(update)
        for j in range(left, right, PANEL):
            for i in range(dz.rows):
                cursors[i] = starts[i]
            for tile in range(tiles.rows):
                origin = tiles[tile, FIRST_INPUT]
                limit = tiles[tile, END_INPUT]
                for k in range(limit - origin):
                    store_panel(table, k, 0, _zeros())
                for i in range(dz.rows):
                    gradient = load_panel(dz, i, j)
                    n = int(cursors[i])
                    end = starts[i + 1]
                    while n < end and columns[n] < limit:  # the tile loop
                        k = maximum(columns[n] - origin, 0)
                        store_panel(table, k, 0, add_multiple(load_panel(table, k, 0), values[n], gradient))
                        n = following(n)
                    cursors[i] = n
                for curve in range(tiles[tile, FIRST_CURVE], tiles[tile, END_CURVE]):
                    _suffix_sums(table, origin, factors, curves, curve)
                if is_fused:
                    for k in range(origin, limit):
                        step(rule, load_panel(table, k - origin, 0), k, j)
                else:
                    invoke_bound(update, table, 0, 0, origin, limit, j, minimum(j + PANEL, right))

    return Kernel(backward, fused.pasted if is_fused else None, finishes)


@kernel
def spread_out(
    task: int,
    starts: Starts,
    columns: Columns,
    values: Values,
    curves: Curves,
    factors: Factors,
    x: Annotated[Floats, "rows inputs"],
    tasks: int,
) -> None:
    """The batch as a dense matrix, in which each curve has its rank and its steps or hats."""
    first, last = share(task, tasks, x.rows)
    for i in range(first, last):
        for j in range(0, x.width, LANES):
            store(x, i, j, splat(0.0))
        for n in range(starts[i], starts[i + 1]):
            x[i, columns[n]] += values[n]
        for curve in range(curves.rows):
            own = curves[curve, RANK_INPUT]
            below = curves[curve, LAST_BELOW]
            end = curves[curve, END]
            rank = float(factors[RANK, own] * x[i, own])
            for side in range(2):
                total = 0.0
                for n in range(end - 1 - below if side else below - own):
                    k = end - 1 - n if side else own + 1 + n
                    rank += factors[RANK, k] * x[i, k]
                    total = total * curves[curve, IS_CUMULATIVE] + x[i, k]
                    x[i, k] = factors[HEIGHT, k] * total
            x[i, own] = rank


@kernel
def gather(
    task: int,
    all_indices: Annotated[Ints, "_ slots", OPTIONAL],
    all_values: Annotated[Floats, "_ slots", UNPADDED, FLAT],
    picks: Annotated[Longs, "1 _"],
    row_slots: int,
    first_slot: int,
    first_input: int,
    indices: Columns,
    values: Values,
    tasks: int,
) -> None:
    """Copy stored entries to their slots of a batch. Without `all_indices`, each slot has its own input."""
    first, last = share(task, tasks, picks.width)
    for i in range(first, last):
        soon = picks[minimum(i + _ROWS_AHEAD, last - 1)]
        prefetch(all_values, soon, 0)
        prefetch(all_indices, soon, 0)
        row = picks[i]
        at = i * row_slots + first_slot
        for k in range(all_values.width):
            values[at + k] = all_values[row, k]
            indices[at + k] = first_input + (all_indices[row, k] if all_indices.rows else k)


@kernel
def mask(
    task: int,
    starts: Starts,
    columns: Columns,
    values: Values,
    owners: Annotated[Longs, "1 _", OPTIONAL],
    kept: Annotated[Floats, "_ _", UNPADDED],
    noise: Annotated[Doubles, "1 1"],
    rows: Annotated[Longs, "1 rows"],  # Only its width is read.
    result: Values,
    tasks: int,
) -> None:
    """Scale each entry by the mask of its input's owner, or of the input. One row of `kept` serves all."""
    first, last = share(task, tasks, rows.width)
    for i in range(first, last):
        row = minimum(i, kept.rows - 1)
        for n in range(starts[i], starts[i + 1]):
            owner = owners[columns[n]] if owners.rows else columns[n]
            result[n] = narrowed(noise[FACTOR]) * kept[row, owner] * values[n]
