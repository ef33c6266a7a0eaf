"""Lists of the marked elements of x, for the sparse products, and the way back from a list to a matrix.

They are made a vector at a time. A loop over the set bits would cost as much as a narrow layer's product.
"""

from thinned.kernels.compiler import subroutine
from thinned.kernels.elementwise import scaled
from thinned.kernels.host import LANES, WORD
from thinned.kernels.lang.bridge import Floats, Ints, Longs, inline
from thinned.kernels.lang.lists import compressed, expanded, lane_flags
from thinned.kernels.lang.values import F32, I32, MatrixRef, Value, spread
from thinned.kernels.lang.vectors import (
    bit_range,
    columns,
    count_bits,
    lane_bits,
    lane_sums,
    load,
    minimum,
    prefetch,
    prefetch_for_write,
    store,
    transposed,
    where,
)

_UNMARKED = -1  # as a float, a NaN that no arithmetic makes


@inline
def _marks_at(marks: MatrixRef, i: Value, j: Value) -> Value:
    """Of a vector of row i, from column j."""
    bits: Value = bit_range(marks[i, j >> WORD.bit_length() - 1], j & WORD - 1, LANES)
    return bits


@inline
def _append(places: MatrixRef, values: MatrixRef, n: Value, own: Value, x: Value, bits: Value) -> Value:
    """Add the marked lanes to a list of length n with a vector to spare, and give its new length."""
    store(places, 0, n, compressed(own, bits))
    store(values, 0, n, compressed(x, bits))
    length: Value = n + count_bits(bits)
    return length


@subroutine
def list_by_row(
    x: Floats,
    marks: Longs,
    top: int,
    bottom: int,
    first: int,
    last: int,
    width: int,
    places: Ints,
    values: Floats,
    ends: Ints,
) -> int:
    """The survivors of x[top:bottom, first:last], row after row. A place is a unit times the width."""
    n = 0
    for i in range(top, bottom):
        for j in range(first, last, LANES):
            prefetch(x, i + 4, j)
            n = _append(places, values, n, columns(j - first) * width, load(x, i, j), _marks_at(marks, i, j))
        ends[i - top] = n
    return n


@inline
def _stage_square(
    x: MatrixRef, marks: MatrixRef, i: Value, bottom: Value, j: Value, staged: MatrixRef, at: Value
) -> None:
    """A square of x from (i, j), as one vector for each unit, in which unmarked elements can be told."""
    unmarked = spread(_UNMARKED, LANES, I32).bits_as(F32)
    rows = []
    for r in range(LANES):
        row = minimum(i + r, bottom - 1)
        bits = where(i + r < bottom, _marks_at(marks, row, j), 0)
        rows.append(where(lane_flags(bits), load(x, row, j), unmarked))
        prefetch(x, row, j + 2 * LANES)
    for unit, vector in enumerate(transposed(*rows)):
        store(staged, 0, at + unit * LANES, vector)


@inline
def _marked(staged: Value) -> Value:
    bits: Value = lane_bits(staged.bits_as(I32) != _UNMARKED)
    return bits


@subroutine
def list_by_unit(
    x: Floats,
    marks: Longs,
    top: int,
    bottom: int,
    first: int,
    last: int,
    width: int,
    places: Ints,
    values: Floats,
    ends: Ints,
    staged: Floats,
) -> None:
    """The survivors of x[top:bottom, first:last], unit after unit. A place is a row times the width.

    Below its first row, `ends` keeps the marks of each vector of a unit's rows, for `unlist_by_unit`.
    """
    n = 0
    for j in range(first, last, LANES):
        for i in range(top, bottom, LANES):
            _stage_square(x, marks, i, bottom, j, staged, (i - top) * LANES)
        for u in range(minimum(LANES, last - j)):
            for i in range(0, bottom - top, LANES):
                vector = load(staged, 0, (i + u) * LANES)
                bits = _marked(vector)
                ends[1 + i // LANES, j - first + u] = bits
                n = _append(places, values, n, columns(i) * width, vector, bits)
            ends[j - first + u] = n


@inline
def summed_lanes(vectors: MatrixRef, n: Value) -> Value:
    """Lane k is the sum of the lanes of vector n + k."""
    sums: Value = lane_sums(*(load(vectors, 0, (n + k) * LANES) for k in range(LANES)))
    return sums


@inline
def _unstage_square(
    staged: MatrixRef, at: Value, slopes: MatrixRef, dx: MatrixRef, i: Value, bottom: Value, j: Value
) -> None:
    rows = transposed(*(load(staged, 0, at + unit * LANES) for unit in range(LANES)))
    for r in reversed(range(LANES)):  # those past the bottom land on the last row, before its own
        row = minimum(i + r, bottom - 1)
        store(dx, row, j, scaled(rows[r], load(slopes, row, j)))
        prefetch(slopes, row, j + 2 * LANES)
        prefetch_for_write(dx, row, j + 2 * LANES)


@subroutine
def unlist_by_unit(
    values: Floats,
    ends: Ints,
    slopes: Floats,
    dx: Floats,
    top: int,
    bottom: int,
    first: int,
    last: int,
    staged: Floats,
) -> None:
    """dx[top:bottom, first:last] = the listed values times their slopes, and zero elsewhere."""
    n = 0
    for j in range(first, last, LANES):
        for u in range(LANES):
            for i in range(0, bottom - top, LANES):
                bits = ends[1 + i // LANES, j - first + u] if j + u < last else 0
                store(staged, 0, (i + u) * LANES, expanded(load(values, 0, n), bits))
                n += count_bits(bits)
        for i in range(top, bottom, LANES):
            _unstage_square(staged, (i - top) * LANES, slopes, dx, i, bottom, j)
