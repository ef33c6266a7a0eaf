"""The products of a linear layer, with the zeros of its input left out.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs). A task
turns its part of x's marks into lists of survivors. It then keeps a panel of sums in registers
while it runs down a list, and each survivor adds its multiple of one row of the other matrix.
"""

from thinned.kernels.compiler import kernel
from thinned.kernels.elementwise import rectified, scaled
from thinned.kernels.host import LANES, LINE, PANEL, WORD
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.system import invoke
from thinned.kernels.lang.values import MatrixRef, Value
from thinned.kernels.lang.vectors import (
    Index,
    bit_range,
    count_bits,
    fma,
    folded,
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
DEPTH = 8192 // PANEL  # inputs that the forward product lists at a time: a packed block is 32 kB
DOT_LANES = 4  # of a dot product under way; more would crowd the packed block out of the first cache
_USES_THAT_REPAY_PACKING = 3  # of each row of a block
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
    sums: Panel, factor: Value, dz: MatrixRef, i: Value, weights: Panel
) -> tuple[Panel, Value]:
    """sums += factor * dz[i], and the lanes of dz[i] . weights. Each load of dz serves both gradients."""
    added: list[Value] = []
    chains: list[Value] = []  # two chains of products, so that neither waits long for its last term
    for k, (total, weight) in enumerate(zip(sums, weights, strict=True)):
        vector = load(dz, i, k * LANES)
        added.append(fma(factor, vector, total))
        chains.append(vector * weight if k < 2 else fma(vector, weight, chains[k - 2]))
    return tuple(added), folded(chains[-2] + chains[-1], Value.__add__, DOT_LANES)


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
    rectify: int,
    row_tasks: int,
    column_tasks: int,
    units: Ints,
    values: Floats,
    ends: Ints,
    packed: Floats,
) -> None:
    """z = x @ w + bias, and then ReLU if asked. A task takes a block of z."""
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
                    units[listed], values[listed] = unit - k, x[i, unit]
                    listed += 1
                    word &= word - 1
            ends[i - first] = listed

        # A panel of w is rows far apart, which the caches and the address translation serve badly.
        packs = listed >= _USES_THAT_REPAY_PACKING * (k_end - k)
        ahead = (k_end - k + last - first - 1) // most(last - first, 1) if packs else 0
        for j in range(left, right, PANEL):
            source, top, column = (packed, 0, 0) if packs else (w, k, j)
            for u in range(k_end - k if packs else 0):
                _store_panel(packed, u, 0, _load_panel(w, k + u, j))
            for n in range(0 if packs or j + PANEL >= right else listed):
                _prefetch_panel(w, k + units[n], j + PANEL)
            n = 0
            fetch, next_j = (k, j + PANEL) if j + PANEL < right else (k_end, left)
            for i in range(first, last):
                for _ in range(ahead):  # the next block of weights arrives while this one is used
                    _prefetch_panel(w, fetch, next_j)
                    fetch += 1
                sums = _load_panel(z, i, j) if k else _load_panel(bias, 0, j)
                end = ends[i - first]
                while n < end:  # the tile loop
                    sums = _add_multiple(sums, values[n], _load_panel(source, top + units[n], column))
                    n += 1
                _store_panel(z, i, j, rectified(sums) if rectify and k_end == x.width else sums)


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
    packed: Floats,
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
    for top in range(0, most(x.rows, 1), BLOCK_ROWS):
        bottom = least(top + BLOCK_ROWS, x.rows)
        for u in range(units):
            counts[u] = 0
        listed = 0
        for i in range(top, bottom):
            _prefetch_panel(x, i + 4, first)
            word = bit_range(marks[i, first // WORD], first % WORD, units)
            while word:
                u = lowest_bit(word)
                n = counts[u]
                rows[u, n], values[u, n], counts[u] = i - top, x[i, first + u], n + 1
                listed += 1
                word &= word - 1

        for slot in range(listed if dx.rows else 0):
            store(dots, slot, 0, splat(0.0, DOT_LANES))
        for i in range(top, bottom if dx.rows else top):
            _prefetch_panel(slopes, i, first)
            for unit in range(first, first + units, LANES):
                store(dx, i, unit, splat(0.0))

        for start in range(left, right, gradient.width - LINE):
            end = least(start + gradient.width - LINE, right)
            for j in range(start, end, PANEL):
                for i in range(top, bottom):
                    _store_panel(packed, i - top, 0, _load_panel(dz, i, j))
                slot = 0
                for u in range(units):
                    sums = _load_panel(gradient, u, j - start) if top else _zero_panel()
                    if dx.rows:
                        _prefetch_panel(w, first + u, j + PANEL)
                        weights = _load_panel(w, first + u, j)
                        for n in range(counts[u]):  # the tile loop
                            sums, dot = _add_multiple_and_dot(sums, values[u, n], packed, rows[u, n], weights)
                            # A survivor's dot product waits in `dots` from panel to panel.
                            store(dots, slot, 0, dot + load(dots, slot, 0, DOT_LANES))
                            slot += 1
                    else:
                        for n in range(counts[u]):
                            sums = _add_multiple(sums, values[u, n], _load_panel(packed, rows[u, n], 0))
                    _store_panel(gradient, u, j - start, sums)
            if bottom == x.rows and rule:
                invoke(
                    rule,
                    gradient,
                    0,
                    0,
                    first,
                    first + units,
                    start,
                    end,
                    target,
                    first_state,
                    second_state,
                    settings,
                )

        slot = 0
        for u in range(units if dx.rows and right else 0):
            for n in range(counts[u]):
                i = top + rows[u, n]
                dx[i, first + u] = scaled(lane_sum(load(dots, slot, 0, DOT_LANES)), slopes[i, first + u])
                slot += 1
