"""The products of a linear layer, with the zeros of its input left out.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs). A task
turns its part of x's marks into lists of survivors. It then keeps a panel of sums in registers
while it runs down a list, and each survivor adds its multiple of one row of the other matrix.
"""

from thinned.kernels.compiler import kernel
from thinned.kernels.elementwise import scaled
from thinned.kernels.host import LANES, LINE, PANEL, WORD
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.system import invoke
from thinned.kernels.lang.values import MatrixRef, Value
from thinned.kernels.lang.vectors import (
    Index,
    bit_range,
    count_bits,
    fma,
    lane_sum,
    least,
    load,
    lowest_bit,
    most,
    prefetch,
    share,
    splat,
    store,
)

BLOCK_ROWS = 128  # rows that are listed at a time
DEPTH = 256  # inputs that the forward product lists at a time
UPDATE_UNITS = 8  # rows of a panel that go to the update rule together
_SAMPLED_ROWS = 16
Panel = tuple[Value, ...]


@inline
def _load_panel(m: MatrixRef, i: Index, j: Index) -> Panel:
    return tuple(load(m, i, j + at) for at in range(0, PANEL, LANES))


@inline
def _store_panel(m: MatrixRef, i: Index, j: Index, panel: Panel) -> None:
    for k, vector in enumerate(panel):
        store(m, i, j + k * LANES, vector)


@inline
def _prefetch_panel(m: MatrixRef, i: Index, j: Index) -> None:
    for at in range(0, PANEL, LINE):
        prefetch(m, i, j + at)


@inline
def _zero_panel() -> Panel:
    return (splat(0.0),) * (PANEL // LANES)


@inline
def _add_multiple(sums: Panel, factor: Value, row: Panel) -> Panel:
    return tuple(fma(factor, vector, total) for vector, total in zip(row, sums, strict=True))


@inline
def _add_multiple_and_dot(
    sums: Panel, factor: Value, dz: MatrixRef, i: Value, j: Value, weights: Panel, dot: Value
) -> tuple[Panel, Value]:
    """sums += factor * dz[i], and dot += dz[i] * weights: each load of dz serves both gradients."""
    added = []
    for k, (total, weight) in enumerate(zip(sums, weights, strict=True)):
        vector = load(dz, i, j + k * LANES)
        added.append(fma(factor, vector, total))
        dot = fma(vector, weight, dot)
    return tuple(added), dot


@kernel
def choose(task: int, x: Floats, marks: Longs, most_share: Doubles, sparse: Longs, dense: Longs) -> None:
    """Pick the sparse or the dense products, by the share of marked elements in a sample of rows."""
    marked, seen = 0, 0
    for i in range(0, x.rows, x.rows // _SAMPLED_ROWS + 1):
        seen += x.width
        for start in range(0, x.width, WORD):
            marked += count_bits(marks[i, start // WORD])
    sparse[0] = 1 if marked <= most_share[0] * seen else 0
    dense[0] = 1 - sparse[0]


@kernel
def forward(
    task: int,
    x: Floats,
    marks: Longs,
    w: Floats,
    bias: Floats,
    z: Floats,
    row_tasks: int,
    column_tasks: int,
    units: Ints,
    values: Floats,
    ends: Ints,
) -> None:
    """z = x @ w + bias. A task takes a block of z."""
    first, last = share(task % row_tasks, row_tasks, x.rows)
    left, right = share(task // row_tasks, column_tasks, z.width, PANEL)
    for k in range(0, most(x.width, 1), DEPTH):
        k_end = least(k + DEPTH, x.width)
        listed = 0
        for i in range(first, last):
            for start in range(k, k_end, WORD):
                word = marks[i, start // WORD]
                while word:
                    unit = start + lowest_bit(word)
                    units[listed], values[listed] = unit, x[i, unit]
                    listed += 1
                    word &= word - 1
            ends[i - first] = listed

        ahead = (k_end - k) // most(last - first, 8) + 1
        for j in range(left, right, PANEL):
            n = 0
            fetch, next_j = (k, j + PANEL) if j + PANEL < right else (k_end, left)
            for i in range(first, last):
                for _ in range(ahead):  # the next block of weights arrives while this one is used
                    _prefetch_panel(w, fetch, next_j)
                    fetch += 1
                sums = _load_panel(z, i, j) if k else _load_panel(bias, 0, j)
                end = ends[i - first]
                while n < end:  # the tile loop
                    sums = _add_multiple(sums, values[n], _load_panel(w, units[n], j))
                    n += 1
                _store_panel(z, i, j, sums)


@kernel
def backward(
    task: int,
    x: Floats,
    marks: Longs,
    slopes: Floats,
    w: Floats,
    dz: Floats,
    dx: Floats,
    rule: int,
    target: Floats,
    first_state: Floats,
    second_state: Floats,
    settings: Doubles,
    task_units: int,
    column_tasks: int,
    rows: Ints,
    values: Floats,
    counts: Ints,
    gradient: Floats,
    dots: Floats,
) -> None:
    """Hand x.T @ dz to an update rule and, if dx has rows, set dx = (dz @ w.T) * slopes.

    A task owns some input units, all within one word of the marks, and so their rows of w. It reads
    each weight for dx just before the rule changes it, and the weight's gradient never leaves the
    cache. dx is needed at the survivors only: the slope is zero everywhere else.
    """
    first = task // column_tasks * task_units
    units = least(task_units, x.width - first)
    left, right = share(task % column_tasks, column_tasks, dz.width, PANEL)
    if units <= 0:
        return
    for top in range(0, x.rows, BLOCK_ROWS):
        bottom = least(top + BLOCK_ROWS, x.rows)
        for u in range(units):
            counts[u] = 0
        for i in range(top, bottom):
            word = bit_range(marks[i, first // WORD], first % WORD, units)
            while word:
                u = lowest_bit(word)
                n = counts[u]
                rows[u, n], values[u, n], counts[u] = i, x[i, first + u], n + 1
                word &= word - 1

        for j in range(left, right, PANEL):
            slot = 0
            for group in range(0, units, UPDATE_UNITS):
                group_end = least(group + UPDATE_UNITS, units)
                # With one block of rows nothing is carried over, so one corner of the scratch serves.
                row_shift, column = (0, j) if x.rows > BLOCK_ROWS else (group, 0)
                for u in range(group, group_end):
                    soon = u + UPDATE_UNITS
                    soon_unit, soon_j = (first + soon, j) if soon < units else (first + soon - units, j + PANEL)
                    _prefetch_panel(w, soon_unit, soon_j)
                    _prefetch_panel(first_state, soon_unit, soon_j)
                    _prefetch_panel(second_state, soon_unit, soon_j)
                    sums = _load_panel(gradient, u, j) if top else _zero_panel()
                    if dx.rows:
                        weights = _load_panel(w, first + u, j)
                        for n in range(counts[u]):  # the tile loop
                            dot = load(dots, slot, 0) if j else splat(0.0)
                            sums, dot = _add_multiple_and_dot(sums, values[u, n], dz, rows[u, n], j, weights, dot)
                            store(dots, slot, 0, dot)
                            slot += 1
                    else:
                        for n in range(counts[u]):
                            sums = _add_multiple(sums, values[u, n], _load_panel(dz, rows[u, n], j))
                    _store_panel(gradient, u - row_shift, column, sums)
                if bottom == x.rows and rule:
                    end = least(j + PANEL, right)
                    invoke(
                        rule, gradient, group - row_shift, column, first + group, first + group_end, j, end,
                        target, first_state, second_state, settings,
                    )  # fmt: skip

        if dx.rows:
            for i in range(top, bottom):
                for unit in range(first, first + units, LANES):
                    store(dx, i, unit, splat(0.0))
            slot = 0
            for u in range(units):
                for n in range(counts[u]):
                    i = rows[u, n]
                    dx[i, first + u] = scaled(lane_sum(load(dots, slot, 0)), slopes[i, first + u])
                    slot += 1
