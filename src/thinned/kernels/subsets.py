"""Kernels that move between a matrix and the compact matrix of its kept rows and columns.

An index says what is kept. An index without rows stands for everything.
"""

from typing import Annotated

from thinned.kernels.compiler import kernel
from thinned.kernels.host import LANES, PANEL
from thinned.kernels.lang.bridge import Floats, Ints, Longs
from thinned.kernels.lang.vectors import (
    load,
    maximum,
    minimum,
    permuted,
    prefetch,
    prefetch_for_write,
    share,
    splat,
    store,
)
from thinned.kernels.signature import FLAT, OPTIONAL, TILED

# The rows of an index. The first lists what is kept, in order. The others move a whole vector at a time:
# START is where its kept lanes lie in the compact row, PACK picks them out of the whole vector, UNPACK
# picks each lane out of the compact one, and KEPT has all bits set for a kept lane.
INDEX_ROWS = 5
START, PACK, UNPACK, KEPT = range(1, INDEX_ROWS)


@kernel
def list_kept(
    task: int,
    mask: Annotated[Floats, "1 _"],
    candidates: Annotated[Longs, "1 1"],
    index: Annotated[Ints, "5 _"],
    count: Annotated[Longs, "1 1"],
) -> None:
    """The mask has one entry for each candidate, or one for all."""
    total = 0
    for k in range(index.width):
        keeps = 1 if k < candidates[0] and mask[k if mask.width > 1 else 0] != 0 else 0
        index[total] = k
        index[KEPT, k] = -keeps
        index[PACK, k] = 0
        total += keeps
    count[0] = total
    kept = 0
    for j in range(0, index.width, LANES):
        # no vector may hang over the end
        before = kept
        start = minimum(kept, maximum(total - LANES, 0))
        index[START, j] = start
        for lane in range(LANES):
            index[PACK, j + kept - before] = lane
            index[UNPACK, j + lane] = minimum(kept - start, LANES - 1)
            kept -= index[KEPT, j + lane]


@kernel
def take(
    task: int,
    whole: Annotated[Floats, "all_rows all_columns"],
    rows: Annotated[Ints, "1 >=all_rows", OPTIONAL],
    columns: Annotated[Ints, "5 >=all_columns", OPTIONAL],
    part: Annotated[Floats, "_ _", TILED, FLAT],
    padded: int,
    tasks: int,
) -> None:
    """part = whole[rows][:, columns]. Its width changes from step to step, so it clears its padding."""
    first, last = share(task, tasks, part.rows)
    # up to column `runs` of the whole, a vector's store stays inside the part
    width = part.width
    runs = 0
    while runs + LANES < columns.width and columns[START, runs] + LANES < width:
        runs += LANES
    for n in range(first, last):
        i, soon = (rows[n], rows[minimum(n + 2, last - 1)]) if rows.rows else (n, n + 2)
        if columns.rows:
            for j in range(0, runs, LANES):  # each store runs on into the place of the next
                prefetch(whole, soon, j)
                prefetch_for_write(part, n + 2, columns[START, j])
                store(part, n, columns[START, j], permuted(load(whole, i, j), load(columns, PACK, j)))
            for j in range(
                width - width % LANES, minimum((width + PANEL - 1) // PANEL * PANEL, padded), LANES
            ):
                store(part, n, j, splat(0.0))
            for j in range(minimum(width - width % LANES, columns[START, runs]) if width else 0, width):
                part[n, j] = whole[i, columns[j]]
        else:
            for j in range(0, width, LANES):
                store(part, n, j, load(whole, i, j))


@kernel
def clear(task: int, whole: Annotated[Floats, "_ _"], tasks: int) -> None:
    """Set a matrix to zero, since `put` writes only its kept part."""
    first, last = share(task, tasks, whole.rows)
    for i in range(first, last):
        for j in range(0, whole.width, LANES):
            store(whole, i, j, splat(0.0))


@kernel
def put(
    task: int,
    part: Annotated[Floats, "_ _"],
    rows: Annotated[Ints, "1 >=all_rows", OPTIONAL],
    columns: Annotated[Ints, "5 >=all_columns", OPTIONAL],
    whole: Annotated[Floats, "all_rows all_columns"],
    tasks: int,
) -> None:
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
