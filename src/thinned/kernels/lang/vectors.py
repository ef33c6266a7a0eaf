"""Loads, stores and lane-wise operations, for kernels and for other inline functions."""

from collections.abc import Callable

from llvmlite import ir

from thinned.kernels.host import LANES, LINE, PANEL
from thinned.kernels.lang.bridge import inline
from thinned.kernels.lang.expressions import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    Index,
    MatrixRef,
    Operand,
    Site,
    Value,
    alike,
    call_llvm,
    llvm,
    scalar,
    shuffle,
    spread,
)

Panel = tuple[Value, ...]


@inline
def load(m: MatrixRef, i: Index, j: Index, lanes: int = LANES) -> Value:
    return Value(Site.builder.load(m.pointer(i, j, lanes), align=1))


@inline
def store(m: MatrixRef, i: Index, j: Index, x: Value) -> None:
    Site.builder.store(x.to(m.element).ir, m.pointer(i, j, x.lanes), align=1)


@inline
def load_panel(m: MatrixRef, i: Index, j: Index, width: int = PANEL) -> Panel:
    """Several vectors side by side, from one address. They must not be wider than a panel."""
    wide = load(m, i, j, width)
    return tuple(shuffle(wide, wide, list(range(at, at + LANES))) for at in range(0, width, LANES))


@inline
def store_panel(m: MatrixRef, i: Index, j: Index, panel: Panel) -> None:
    first = Site.builder.bitcast(m.pointer(i, j, len(panel) * LANES), panel[0].ir.type.as_pointer())
    for k, vector in enumerate(panel):
        Site.builder.store(vector.ir, Site.builder.gep(first, [I64(k)]), align=1)


def _fetch(m: MatrixRef, i: Index, j: Index, width: int, to_write: bool) -> None:
    start = m.unchecked_pointer(i, j)
    for at in range(0, width, LINE):
        address = Site.builder.bitcast(Site.builder.gep(start, [I64(at)]), I8.as_pointer())
        call_llvm("prefetch.p0", ir.VoidType(), address, I32(int(to_write)), I32(2), I32(1))


@inline
def prefetch(m: MatrixRef, i: Index, j: Index, width: int = 1) -> None:
    """Start fetching cache lines. It is a hint that never faults, so it may point past the matrix."""
    _fetch(m, i, j, width, to_write=False)


@inline
def prefetch_for_write(m: MatrixRef, i: Index, j: Index, width: int = 1) -> None:
    """`prefetch` for lines that will be written. Else each store waits for other cores to give theirs up."""
    _fetch(m, i, j, width, to_write=True)


@inline
def following(n: Index, step: int = 1) -> Value:
    """n + step, hidden from the optimiser, so that a loop which counts with it is not unrolled.

    An unrolled loop ends in further branches on its length, and for a short list they are mispredicted.
    """
    return Value(Site.builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [(scalar(n) + step).ir], False))


@inline
def splat(x: Operand, lanes: int = LANES) -> Value:
    return spread(x, lanes)


@inline
def narrowed(x: Value) -> Value:
    """A float64, rounded to the nearest float32."""
    return x.to(F32).to(F64)


@inline
def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c. Nothing else is contracted or reordered, so NaN and the order of sums are kept."""
    return llvm("fmuladd", a, b, c)


@inline
def sqrt(x: Value) -> Value:
    return llvm("sqrt", x)


@inline
def where(condition: Value, a: Operand, b: Operand) -> Value:
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = scalar(a, F32)
    a, b = (spread(x, condition.lanes, x.element) for x in alike(a, b))
    return Value(Site.builder.select(condition.ir, a.ir, b.ir))


@inline
def minimum(a: Operand, b: Operand) -> Value:
    """The smaller one; `a` if either is NaN."""
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)  # type: ignore[return-value]
    a, b = alike(a, b)
    return where(b < a, b, a)  # type: ignore[no-any-return]


@inline
def maximum(a: Operand, b: Operand) -> Value:
    """The larger one; `a` if either is NaN."""
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)  # type: ignore[return-value]
    a, b = alike(a, b)
    return where(b > a, b, a)  # type: ignore[no-any-return]


@inline
def columns(j: Index, lanes: int = LANES) -> Value:
    """The column of each lane of a vector that starts at column j."""
    return Value(ir.Constant(ir.VectorType(I32, lanes), list(range(lanes)))) + j


@inline
def trimmed(x: Value, j: Index, width: Index, fill: float = 0.0) -> Value:
    """`x`, which starts at column j, with `fill` in the lanes past the width."""
    return where(columns(j, x.lanes) < width, x, fill)  # type: ignore[no-any-return]


@inline
def permuted(x: Value, picks: Value) -> Value:
    """Lane k is x[picks[k]]. Most CPUs do this in one instruction."""
    builder = Site.builder
    result = x.ir
    picks = picks & (x.lanes - 1)
    for k in map(I32, range(x.lanes)):
        lane = builder.extract_element(x.ir, builder.extract_element(picks.ir, k))
        result = builder.insert_element(result, lane, k)
    return Value(result)


def folded(x: Value, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
    """Its halves combined, again and again, until so many lanes are left."""
    while x.lanes > lanes:
        half = x.lanes // 2
        x = combine(shuffle(x, x, list(range(half))), shuffle(x, x, list(range(half, 2 * half))))
    return x


def _fold(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    return Value(Site.builder.extract_element(folded(x, combine, 1).ir, I32(0)))


@inline
def lane_sum(x: Value) -> Value:
    return _fold(x, Value.__add__)


@inline
def lane_max(x: Value) -> Value:
    return _fold(x, maximum)


@inline
def lane_bits(condition: Value) -> Value:
    """An integer with one bit for each lane."""
    return Value(Site.builder.bitcast(condition.ir, ir.IntType(condition.lanes))).to(I64, signed=False)


@inline
def lowest_bit(word: Value) -> Value:
    return Value(call_llvm("cttz.i64", I64, word.ir, I1(1)))


@inline
def count_bits(word: Value) -> Value:
    return llvm("ctpop", word)


@inline
def bit_range(word: Value, first: Index, count: Index) -> Value:
    """`count` bits of the word, from 1 to 64 of them, starting at bit `first`."""
    return (word >> first) & (scalar(-1) >> (64 - count))


def _swapped(a: Value, b: Value, block: int) -> tuple[Value, Value]:
    """With every other block of a's lanes exchanged for the block before it in b."""
    n = a.lanes
    low = [n + k - block if k & block else k for k in range(n)]
    high = [n + k if k & block else k + block for k in range(n)]
    return shuffle(a, b, low), shuffle(a, b, high)


@inline
def transposed(*rows: Value) -> tuple[Value, ...]:
    """The columns of a square of vectors, by swapping ever larger blocks across the diagonal."""
    square = list(rows)
    block = 1
    while block < len(rows):
        for i in (i for i in range(len(rows)) if not i & block):
            square[i], square[i + block] = _swapped(square[i], square[i + block], block)
        block *= 2
    return tuple(square)


@inline
def lane_sums(*rows: Value) -> Value:
    """Lane k is the sum of the lanes of row k, added in an order that is the same for every k."""
    sums = list(rows)
    block = 1
    while len(sums) > 1:
        sums = [Value.__add__(*_swapped(a, b, block)) for a, b in zip(sums[::2], sums[1::2], strict=True)]
        block *= 2
    return sums[0]


@inline
def share(task: Value, tasks: Value, count: Value, multiple: int = 1) -> tuple[Value, Value]:
    """The start and end of a task's even share of `count` items, cut at multiples of `multiple`."""
    groups = (count + (multiple - 1)) // multiple
    start, end = (minimum(groups * k // tasks * multiple, count) for k in (task, task + 1))
    return start, end
