"""The three products of a linear layer, a tile of the weights at a time.

x is (rows, inputs), w is (inputs, outputs), and z and its gradient dz are (rows, outputs). A tile is the
weights from one block of inputs to one panel of outputs, and stays in the first cache while it is used.
A task owns the same outputs in each product, so its weights and their optimiser state stay with one core.

Where a block of x is listed, a panel of sums stays in registers while each non-zero adds its multiple of a
row of the other matrix. Any other block goes to the dense tile loop, which adds in the same order.
"""

import functools
from collections.abc import Callable
from typing import Annotated, Any

from thinned.kernels import updates
from thinned.kernels.blocks import (
    BLOCK,
    block_columns,
    column_blocks,
    groups_of,
    owned,
    share_across,
    share_down,
)
from thinned.kernels.compiler import Kernel, kernel, subroutine
from thinned.kernels.dense import TILE_ROWS, Nothing, Packed, pack_transposed
from thinned.kernels.elementwise import rectified
from thinned.kernels.host import GRADIENT_PANEL, LANES, LINE, PANEL, STRIP
from thinned.kernels.lang.bridge import Floats, Ints, Longs, inline
from thinned.kernels.lang.expressions import MatrixRef, Value
from thinned.kernels.lang.system import invoke, invoke_bound
from thinned.kernels.lang.vectors import (
    Panel,
    fma,
    following,
    lane_sums,
    load,
    load_panel,
    maximum,
    minimum,
    prefetch,
    share,
    splat,
    store,
    store_panel,
    where,
)
from thinned.kernels.matrix import round_up
from thinned.kernels.nonzeros import IS_LISTED, Indices, Starts, Values, block_at
from thinned.kernels.signature import OPTIONAL, TILED, Scratch

_UNITS_AHEAD = 24  # how early the update's weights and state are fetched
Parts = Annotated[Floats, "_ inputs", TILED, OPTIONAL]  # as `nonzeros.sum_parts` takes them
Rule = tuple[tuple[Value, ...], tuple[MatrixRef, ...]]  # an update's coefficients and matrices


@inline
def _zero_panel(width: int) -> Panel:
    return (splat(0.0),) * (width // LANES)


@inline
def add_multiple(sums: Panel, factor: Value, row: Panel) -> Panel:
    return tuple(fma(factor, vector, total) for vector, total in zip(row, sums, strict=True))


@inline
def _add_products(total: Value, a: Panel, b: Panel) -> Value:
    for left, right in zip(a, b, strict=True):
        total = fma(left, right, total)
    return total


@kernel
def forward(
    task: int,
    x: Annotated[Floats, "rows inputs", TILED],
    indices: Indices,
    values: Values,
    starts: Starts,
    w: Annotated[Floats, "inputs outputs", TILED],
    bias: Annotated[Floats, "1 outputs", TILED],
    z: Annotated[Floats, "rows outputs", TILED],
    rectify: int,
    multiply: int,
    grid: int,
    nothing: Nothing,
) -> None:
    """z = x @ w + bias, and then ReLU if asked. The lists are by row."""
    first_row, last_row, left, right = owned(task, grid, z.rows, z.width)
    blocks = column_blocks(x.width)
    for top in range(first_row - first_row % BLOCK, last_row, BLOCK):
        first = maximum(top, first_row)
        last = minimum(top + BLOCK, last_row)
        # The tiles of a panel follow each other in memory, and its sums stay in the cache meanwhile.
        for j in range(left, right if first < last else left, PANEL):
            for block in range(blocks):
                k, k_end = block_columns(block, block + 1, x.width)
                at = block_at(top, block, x)
                relu = rectify if k_end == x.width else 0
                next_at, next_k, next_j = (
                    (at + 1, k_end, j) if block + 1 < blocks else (at - block, 0, j + PANEL)
                )
                if not (starts.rows and starts[at, IS_LISTED]):
                    for strip in range(j, minimum(j + PANEL, right), STRIP):
                        coming = (w, next_k, next_j + strip - j)
                        operands = x, 0, first, k, k_end - k, w, k, strip
                        invoke(
                            multiply, z, first, strip, last - first, operands, bias, k, nothing, relu, coming
                        )
                    continue
                # The next tile arrives while this one is used, or only its listed rows if those are few.
                # A single row's loads are the next instructions anyway.
                begin = starts[next_at, first - top]
                end = starts[next_at, last - top]
                ahead = (BLOCK + last - first - 1) // (last - first) if end - begin > BLOCK else 0
                for n in range(begin, begin if ahead or last - first == 1 else end):
                    prefetch(w, next_k + indices[next_at, n], next_j, PANEL)
                n = starts[at, first - top]
                for i in range(first, last):
                    for _ in range(ahead):
                        prefetch(w, next_k, next_j, PANEL)
                        next_k = following(next_k)
                    sums = load_panel(z, i, j) if k else load_panel(bias, 0, j)
                    end = starts[at, i - top + 1]
                    while n < end:  # the tile loop
                        sums = add_multiple(sums, values[at, n], load_panel(w, k + indices[at, n], j))
                        n = following(n)
                    store_panel(z, i, j, rectified(sums) if relu else sums)


@inline
def _group_columns(first: Value, last: Value, dz: MatrixRef) -> tuple[Value, Value]:
    """Where the groups from `first` up to `last` start and end."""
    groups = groups_of(dz.rows, dz.width)
    ends = (share(group, groups, column_blocks(dz.width))[0] for group in (first, last))
    return block_columns(*ends, dz.width)  # type: ignore[no-any-return]


@kernel
def input_gradient(
    task: int,
    dz: Annotated[Floats, "rows outputs", TILED],
    w: Annotated[Floats, "inputs outputs", TILED],
    x: Annotated[Floats, "rows inputs", TILED],  # only its shape is read
    starts: Starts,
    parts: Parts,
    multiply: int,
    grid: int,
    packed: Packed,
    nothing: Nothing,
) -> None:
    """Each group's part of dz @ w.T, for the blocks of x that are not listed. Tasks go down the inputs."""
    first_unit, last_unit = share_down(task, grid, x.width)
    first_group, last_group = share_across(task, grid, groups_of(dz.rows, dz.width))
    for block in range(column_blocks(x.width)):
        first, last = block_columns(block, block + 1, x.width)
        for unit in range(maximum(first, first_unit), minimum(last, last_unit), STRIP):
            for group in range(first_group, last_group):
                left, right = _group_columns(group, group + 1, dz)
                for k in range(left, maximum(right, left + 1), BLOCK):
                    depth = minimum(BLOCK, right - k)
                    is_packed = False
                    for top in range(0, dz.rows, BLOCK):
                        if starts.rows and starts[block_at(top, block, x), IS_LISTED]:
                            continue
                        if not is_packed:
                            pack_transposed(w, unit, last, k, depth, packed)
                            is_packed = True
                        result = parts, group * dz.rows + top, unit, minimum(BLOCK, dz.rows - top)
                        operands = dz, 0, top, k, depth, packed, 0, 0
                        coming = (w, unit + STRIP, k)
                        invoke(multiply, result, operands, nothing, k - left, nothing, 0, coming)


@inline
def _summed_lanes(vectors: MatrixRef, n: Value) -> Value:
    """Lane k is the sum of the lanes of vector n + k."""
    sums: Value = lane_sums(*(load(vectors, 0, (n + k) * LANES) for k in range(LANES)))
    return sums


@subroutine
def _store_parts(
    dots: Floats, starts: Ints, at: int, origin: int, first: int, last: int, parts: Floats, top: int
) -> None:
    """Sum the lanes of each listed element's dot product, into the strips that `sum_parts` reads."""
    for j in range(first, last, LANES):
        begin = starts[at, j - origin]
        for n in range(0, starts[at, j - origin + LANES] - begin, LANES):
            store(parts, top + n // LANES, j, _summed_lanes(dots, begin + n))


def fusing(
    formula: updates.Formula | None, finishes: bool
) -> tuple[updates.Fused, Callable[..., Any], Callable[..., Any]]:
    """A rule, with inline functions that read its bound arguments and that update a panel of weights.

    Without a `formula`, those do nothing.
    """
    fused = updates.Fused(formula or updates.keep_gradient, finishes)

    @inline
    def fused_rule(update: MatrixRef) -> Rule | int:
        return (updates.bound_coefficients(update), updates.bound_matrices(update)) if formula else 0

    @inline
    def step(rule: Rule, sums: Panel, i: Value, j: Value) -> None:
        for k, g in enumerate(sums if formula else ()):
            coefficients, matrices = rule
            shifted = [m.shifted(k * LANES) for m in matrices]
            fused.update(updates.Coefficients(*coefficients), g, None, i, j, shifted)

    return fused, fused_rule, step


@functools.cache
def backward(formula: updates.Formula | None, finishes: bool, wants_dx: bool) -> Kernel:
    """With a `formula`, it applies the rule of that formula itself, while each gradient is in registers."""
    fused, fused_rule, step = fusing(formula, finishes)
    is_fused = formula is not None
    width = GRADIENT_PANEL if wants_dx else PANEL

    @inline
    def prefetch_row(
        rule: Rule, u: Value, last: Value, j: Value, coming: tuple[Value, Value], columns: int
    ) -> None:
        """Fetch for a later unit of this tile, or else of the one that starts at `coming`."""
        soon = u + _UNITS_AHEAD
        row = where(soon < last, soon, coming[0] + soon - last)
        if is_fused:
            fused.prefetch(row, where(soon < last, j, coming[1]), columns, rule[1])

    def dot_products(rows: int) -> tuple[int, int]:
        return 1, (min(rows, BLOCK) * BLOCK + LANES) * LANES * wants_dx

    def backward(
        task: int,
        x: Annotated[Floats, "rows inputs", TILED],
        indices: Indices,
        values: Values,
        starts: Starts,
        w: Annotated[Floats, "inputs outputs", TILED],
        dz: Annotated[Floats, "rows outputs", TILED],
        parts: Parts,
        update: Annotated[Longs, "inputs outputs", OPTIONAL],
        whole_rows: int,  # whether the rule must get all the columns at once
        multiply: int,
        grid: int,
        gradient: Annotated[
            Floats,
            Scratch(lambda inputs, outputs: (min(inputs, BLOCK), round_up(outputs, PANEL) + LINE)),
        ],
        dots: Annotated[Floats, Scratch(dot_products)],
        nothing: Nothing,
    ) -> None:
        """Hand x.T @ dz to an update rule and, for the listed blocks, make each group's part of dz @ w.T.

        The lists are by unit, and tasks go down the units. Each load of dz serves both products, and each
        weight is read just before the rule changes it.
        """
        first_unit, last_unit = share_down(task, grid, x.width)
        first_group, last_group = share_across(task, grid, groups_of(dz.rows, dz.width))
        own_left, own_right = _group_columns(first_group, last_group, dz)
        rule = fused_rule(update)
        # A run of columns goes down all the blocks, so that its part of dz stays in the cache.
        runs = last_group - first_group if wants_dx else (own_right - own_left + PANEL - 1) // PANEL
        blocks = column_blocks(x.width)
        for place in range(runs * blocks):
            run, block = (place % runs, place // runs) if whole_rows else (place // blocks, place % blocks)
            k, k_end = block_columns(block, block + 1, x.width)
            first = maximum(k, first_unit)
            last = minimum(k_end, last_unit)
            if first >= last:
                continue
            group = first_group + run
            left = own_left + run * PANEL
            right = minimum(left + PANEL, own_right)
            if wants_dx:
                left, right = _group_columns(group, group + 1, dz)
            for top in range(0, maximum(x.rows, 1), BLOCK):
                bottom = minimum(top + BLOCK, x.rows)
                at = block_at(top, block, x)
                is_listed = starts.rows > 0 and x.rows > 0 and starts[at, IS_LISTED] != 0
                updates_now = is_fused and bottom == x.rows
                size = width if is_listed else STRIP
                # A listed block further down goes on from these sums, as far as its wider panels reach.
                reach = (right + (width - 1)) // width * width if starts.rows and bottom < x.rows else right
                for j in range(left, reach, size):
                    # Sums that wait for other rows or columns each need their own place.
                    column = j - own_left if whole_rows else j - left if x.rows > BLOCK else 0
                    coming = first, j + size
                    if j + size >= right:
                        coming = (last, left) if last < last_unit else (first_unit, right)
                    if is_listed:
                        n = starts[at, first - k]
                        for u in range(first, last):
                            sums = (
                                load_panel(gradient, u - first, column, width) if top else _zero_panel(width)
                            )
                            if updates_now:
                                prefetch_row(rule, u, last, j, coming, width)
                            if wants_dx:
                                weights = load_panel(w, u, j, width)
                            end = starts[at, u - k + 1]
                            while n < end:  # the tile loop
                                row = load_panel(dz, top + indices[at, n], j, width)
                                sums = add_multiple(sums, values[at, n], row)
                                if wants_dx:  # A dot product waits in `dots` from panel to panel.
                                    dot = load(dots, 0, n * LANES) if j > left else splat(0.0)
                                    store(dots, 0, n * LANES, _add_products(dot, row, weights))
                                n = following(n)
                            if updates_now:
                                step(rule, sums, u, j)
                            else:
                                store_panel(gradient, u - first, column, sums)
                    elif update.rows:
                        for unit in range(first, last, TILE_ROWS):
                            units = minimum(TILE_ROWS, last - unit)
                            for u in range(unit, unit + units if updates_now else 0):
                                prefetch_row(rule, u, last, j, coming, STRIP)
                            result = gradient, unit - first, column, units
                            operands = x, 1, unit, top, bottom - top, dz, top, j
                            invoke(multiply, result, operands, nothing, top, nothing, 0, gradient, 0, 0)
                            for u in range(unit, unit + units if updates_now else 0):
                                strip = load_panel(gradient, u - first, column, STRIP)
                                step(rule, strip, u, j)
                    if not is_fused and update.rows and bottom == x.rows and not whole_rows:
                        invoke_bound(update, gradient, 0, column, first, last, j, minimum(j + size, right))
                if wants_dx and is_listed:
                    _store_parts(dots, starts, at, k, first, last, parts, group * dz.rows + top)
            if whole_rows and run == runs - 1:
                invoke_bound(update, gradient, 0, 0, first, last, own_left, own_right)

    return Kernel(backward, fused.pasted if is_fused else None, finishes, wants_dx)
