"""Kernels that move between a matrix and the compact matrix of its kept rows and columns.

An index lists what is kept, in order. An index without rows stands for everything.
"""

from thinned.kernels.compiler import kernel
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.system import invoke
from thinned.kernels.lang.values import F32, I32, MatrixRef, Site, Value, scalar
from thinned.kernels.lang.vectors import least, load, prefetch, share, splat, store

_RUN = 8  # elements moved between two tests of a loop


@kernel
def list_kept(task: int, mask: Floats, candidates: Longs, index: Ints, count: Longs) -> None:
    """The mask has one entry for each candidate, or one for all."""
    kept = 0
    for k in range(candidates[0]):
        index[kept] = k
        kept += 1 if mask[k if mask.width > 1 else 0] != 0 else 0
    count[0] = kept


@inline
def _take_run(whole: MatrixRef, i: Value, index: MatrixRef, j: Value) -> Value:
    run = splat(0.0, _RUN).ir
    for k in range(_RUN):
        run = Site.builder.insert_element(run, whole[i, index[j + k]].ir, I32(k))
    return Value(run)


@kernel
def take(task: int, whole: Floats, rows: Ints, columns: Ints, part: Floats, padded: int, tasks: int) -> None:
    """part = whole[rows][:, columns]. Its width changes from step to step, so it clears its padding."""
    first, last = share(task, tasks, part.rows)
    width = part.width
    runs = width - width % _RUN
    for n in range(first, last):
        i, soon = (rows[n], rows[least(n + 1, last - 1)]) if rows.rows else (n, n + 1)
        if columns.rows:
            for j in range(0, runs, _RUN):
                prefetch(whole, soon, columns[j])
                store(part, n, j, _take_run(whole, i, columns, j))
            for j in range(runs, least((width + PANEL - 1) // PANEL * PANEL, padded), 4):
                store(part, n, j, splat(0.0, 4))
            for j in range(runs, width):
                part[n, j] = whole[i, columns[j]]
        else:
            for j in range(0, width, LANES):
                store(part, n, j, load(whole, i, j))


@kernel
def clear(task: int, whole: Floats, tasks: int) -> None:
    first, last = share(task, tasks, whole.rows)
    for i in range(first, last):
        for j in range(0, whole.width, LANES):
            store(whole, i, j, splat(0.0))


@kernel
def put(task: int, part: Floats, rows: Ints, columns: Ints, whole: Floats, tasks: int) -> None:
    """whole[rows][:, columns] = part."""
    first, last = share(task, tasks, part.rows)
    for n in range(first, last):
        i = rows[n] if rows.rows else n
        if columns.rows:
            for j in range(part.width):
                whole[i, columns[j]] = part[n, j]
        else:
            for j in range(0, part.width, LANES):
                store(whole, i, j, load(part, n, j))


@inline
def _all_bits() -> Value:
    return scalar(-1, I32).bits_as(F32)


@inline
def _put_run(gradient: MatrixRef, n: Value, index: MatrixRef, j: Value, spread: MatrixRef) -> None:
    for k in range(_RUN):
        spread[0, index[j + k]] = gradient[n, j + k]


@kernel
def update_kept(
    task: int,
    gradient: Floats,
    rows: Ints,
    columns: Ints,
    rule: int,
    target: Floats,
    first_state: Floats,
    second_state: Floats,
    settings: Doubles,
    spread: Floats,
    tasks: int,
) -> None:
    """Run a rule on the kept rows of the target, from a compact gradient.

    With kept columns it is a masked rule, and gets each row of the gradient spread out above their mask.
    """
    first, last = share(task, tasks, gradient.rows)
    width, runs = target.width, gradient.width - gradient.width % _RUN
    if columns.rows:
        for j in range(0, width, LANES):
            store(spread, 0, j, splat(0.0))
            store(spread, 1, j, splat(0.0))
        for j in range(gradient.width):
            spread[1, columns[j]] = _all_bits()
    for n in range(first, last):
        i = rows[n] if rows.rows else n
        if columns.rows:
            for j in range(0, runs, _RUN):
                _put_run(gradient, n, columns, j, spread)
            for j in range(runs, gradient.width):
                spread[0, columns[j]] = gradient[n, j]
        source, row = (spread, 0) if columns.rows else (gradient, n)
        invoke(rule, source, row, 0, i, i + 1, 0, width, target, first_state, second_state, settings)
