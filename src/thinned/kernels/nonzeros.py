"""Lists of the non-zeros of x, block by block, and the way back from a list to a matrix.

The task that computed a block lists it, so other cores read a few bytes for each non-zero and never the
block itself. Lists are made a vector at a time. Each block has a row in `indices`, `values` and `starts`.
"""

from typing import Annotated

from thinned.kernels.blocks import BLOCK, block_columns, column_blocks, groups_of, share_across, share_down
from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.elementwise import scaled
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Bytes, Doubles, Floats, Ints, inline
from thinned.kernels.lang.expressions import F32, I32, MatrixRef, Value, spread
from thinned.kernels.lang.lists import compressed, expanded
from thinned.kernels.lang.vectors import (
    columns,
    count_bits,
    lane_bits,
    load,
    minimum,
    prefetch,
    store,
    transposed,
    where,
)
from thinned.kernels.signature import FLAT, OPTIONAL, UNPADDED, Scratch

# A row of `starts` has where each row's or each unit's list starts, and where the last one ends.
# Then comes whether the block is listed at all. One with few zeros is left to the dense tile loop.
IS_LISTED = BLOCK + 1
STARTS_WIDTH = BLOCK + 16
MASKS_WIDTH = BLOCK * BLOCK // LANES  # for each unit, a bitmask for each vector of its rows
MAX_SHARE, MIN_DENSE_ROWS = range(2)  # the words of `limits`
_SAMPLED_ROWS = 8
_SKIPPED = -1  # as a float, a NaN that no arithmetic makes

Indices = Annotated[Bytes, "blocks entries", OPTIONAL]
Values = Annotated[Floats, "blocks entries", OPTIONAL, UNPADDED, FLAT]
Starts = Annotated[Ints, f"blocks {STARTS_WIDTH}", OPTIONAL]
Masks = Annotated[Ints, f"blocks {MASKS_WIDTH}", OPTIONAL]
Staged = Annotated[Floats, Scratch(lambda: (1, BLOCK * LANES))]


@inline
def block_at(top: Value, column_block: Value, x: MatrixRef) -> Value:
    """The row of a block in the lists."""
    return top // BLOCK * column_blocks(x.width) + column_block  # type: ignore[no-any-return]


@inline
def _append(
    indices: MatrixRef, values: MatrixRef, at: Value, n: Value, first: Value, x: Value, bits: Value
) -> Value:
    """Add the lanes that the bits name to a list of length n with a vector to spare. Gives its new length."""
    store(indices, at, n, compressed(columns(first), bits))
    store(values, at, n, compressed(x, bits))
    length: Value = n + count_bits(bits)
    return length


@inline
def _is_live(x: MatrixRef, slopes: MatrixRef, i: Value, j: Value) -> Value:
    """Where the value or its slope is not zero."""
    return (load(x, i, j) != 0.0) | (load(slopes, i, j) != 0.0)  # type: ignore[no-any-return]


@inline
def _stage_square(
    x: MatrixRef, slopes: MatrixRef, i: Value, bottom: Value, j: Value, staged: MatrixRef, at: Value
) -> None:
    """A square of x from (i, j), as one vector for each unit, in which the skipped elements can be told."""
    skipped = spread(_SKIPPED, LANES, I32).bits_as(F32)
    rows = []
    for r in range(LANES):
        row = minimum(i + r, bottom - 1)
        rows.append(where(_is_live(x, slopes, row, j), load(x, row, j), skipped))
    for unit, vector in enumerate(transposed(*rows)):
        store(staged, 0, at + unit * LANES, vector)


@inline
def _kept_bits(staged: Value, i: Value, rows: Value) -> Value:
    bits: Value = lane_bits((staged.bits_as(I32) != _SKIPPED) & (columns(i) < rows))
    return bits


@subroutine
def _is_sparse(
    x: Floats, slopes: Floats, top: int, bottom: int, left: int, right: int, limits: Doubles
) -> bool:
    live = 0
    seen = 0
    for i in range(top, bottom, (bottom - top) // _SAMPLED_ROWS + 1):
        seen += right - left
        for j in range(left, right, LANES):
            live += count_bits(lane_bits(_is_live(x, slopes, i, j)))
    return bool(live <= limits[MAX_SHARE] * seen or bottom - top < limits[MIN_DENSE_ROWS])


@kernel
def list_blocks(
    task: int,
    x: Annotated[Floats, "rows width"],
    slopes: Annotated[Floats, "rows width"],  # or x again, if it has none
    limits: Annotated[Doubles, "1 2"],
    row_indices: Indices,
    row_values: Values,
    row_starts: Starts,
    unit_indices: Indices,
    unit_values: Values,
    unit_starts: Starts,
    masks: Masks,
    grid: int,
    staged: Staged,
) -> None:
    """List each sparse block by row, for the forward product, and if asked by unit, for the backward one.

    The second list also has the zeros whose slope is not zero, since their gradient is needed.
    """
    first_row, last_row = share_down(task, grid, x.rows)
    first_block, last_block = share_across(task, grid, column_blocks(x.width))
    for top in range(first_row, last_row, BLOCK):
        bottom = minimum(top + BLOCK, last_row)
        for block in range(first_block, last_block):
            left, right = block_columns(block, block + 1, x.width)
            at = block_at(top, block, x)
            is_listed = _is_sparse(x, slopes, top, bottom, left, right, limits)
            row_starts[at, IS_LISTED] = 1 if is_listed else 0
            if unit_starts.rows:
                unit_starts[at, IS_LISTED] = 1 if is_listed else 0
            n = 0
            for i in range(top, bottom if is_listed else top):
                for j in range(left, right, LANES):
                    vector = load(x, i, j)
                    n = _append(row_indices, row_values, at, n, j - left, vector, lane_bits(vector != 0.0))
                row_starts[at, i - top + 1] = n
            n = 0
            for j in range(left, right if is_listed and unit_starts.rows else left, LANES):
                for i in range(top, bottom, LANES):
                    _stage_square(x, slopes, i, bottom, j, staged, (i - top) * LANES)
                for u in range(LANES):
                    for i in range(0, bottom - top, LANES):
                        vector = load(staged, 0, (i + u) * LANES)
                        bits = _kept_bits(vector, i, bottom - top if j + u < right else 0)
                        masks[at, ((j - left + u) * BLOCK + i) // LANES] = bits
                        n = _append(unit_indices, unit_values, at, n, i, vector, bits)
                    unit_starts[at, j - left + u + 1] = n


@inline
def _unstage_square(
    staged: MatrixRef, at: Value, slopes: MatrixRef, dx: MatrixRef, i: Value, bottom: Value, j: Value
) -> None:
    rows = transposed(*(load(staged, 0, at + unit * LANES) for unit in range(LANES)))
    for r in reversed(range(LANES)):  # Those past the bottom land on the last row, before its own.
        row = minimum(i + r, bottom - 1)
        store(dx, row, j, scaled(rows[r], load(slopes, row, j)))


@subroutine
def _summed(parts: Floats, groups: int, rows: int, i: int, j: int) -> Value:
    total = load(parts, i, j)
    for group in range(1, groups):
        total = total + load(parts, group * rows + i, j)
    return total  # type: ignore[no-any-return]


@kernel
def sum_parts(
    task: int,
    parts: Annotated[Floats, "_ width"],
    dz: Annotated[Floats, "rows _"],  # only its shape is read
    slopes: Annotated[Floats, "rows width", OPTIONAL],
    starts: Starts,
    masks: Masks,
    dx: Annotated[Floats, "rows width"],
    grid: int,
    sums: Annotated[Floats, Scratch(lambda: (1, (BLOCK + 2) * LANES))],
    staged: Staged,
) -> None:
    """dx = the sum of each group's partial sums, times the slopes.

    `parts` has a matrix like dx for each group. In a listed block, each strip of one vector's width holds
    only the sums of its units' listed elements, in the order of the list.
    """
    groups = groups_of(dz.rows, dz.width)
    first_row, last_row = share_down(task, grid, dx.rows)
    first_block, last_block = share_across(task, grid, column_blocks(dx.width))
    for top in range(first_row, last_row, BLOCK):
        bottom = minimum(top + BLOCK, last_row)
        for block in range(first_block, last_block):
            left, right = block_columns(block, block + 1, dx.width)
            at = block_at(top, block, dx)
            if not (starts.rows and starts[at, IS_LISTED]):
                for i in range(top, bottom):
                    for j in range(left, right, LANES):
                        total = _summed(parts, groups, dx.rows, i, j)
                        store(dx, i, j, scaled(total, load(slopes, i, j)) if slopes.rows else total)
                continue
            for j in range(left, right, LANES):
                listed = starts[at, j - left + LANES] - starts[at, j - left]
                for n in range(0, listed, LANES):
                    for group in range(groups):
                        prefetch(parts, group * dx.rows + top + n // LANES, j + LANES)
                    store(sums, 0, n, _summed(parts, groups, dx.rows, top + n // LANES, j))
                n = 0
                for u in range(LANES):
                    for i in range(0, bottom - top, LANES):
                        bits = masks[at, ((j - left + u) * BLOCK + i) // LANES]
                        store(staged, 0, (i + u) * LANES, expanded(load(sums, 0, n), bits))
                        n += count_bits(bits)
                for i in range(top, bottom, LANES):
                    _unstage_square(staged, (i - top) * LANES, slopes, dx, i, bottom, j)
