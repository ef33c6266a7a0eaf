"""The products of a layer whose input is a few non-zeros in very many columns, as words or identifiers are.

A batch is compressed sparse rows: the entries of row i are starts[i] to starts[i + 1] of `columns` and
`values`. The weights have a row for each column. No kernel here looks at a row that the batch does not use.
"""

from typing import Annotated

from thinned.kernels import pcg
from thinned.kernels.compiler import kernel
from thinned.kernels.elementwise import FACTOR, KEEP_LIMIT
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs
from thinned.kernels.lang.system import invoke_bound
from thinned.kernels.lang.vectors import fma, load, maximum, minimum, narrowed, prefetch, share, splat, store
from thinned.kernels.matrix import round_up
from thinned.kernels.signature import FLAT, OPTIONAL, UNPADDED, Scratch

Starts = Annotated[Longs, "1 >=rows+1"]
Columns = Annotated[Ints, "1 entries"]
Values = Annotated[Floats, "1 entries", UNPADDED, FLAT]

# The rows of `groups`. For each column in use: its number, and its first entry. For each entry: the next one
# of its column, or -1, and its row.
COLUMN, FIRST, NEXT, OWNER = range(4)
_SPREAD = 0x9E3779B1  # Knuth's multiplicative hash


@kernel
def spread_out(
    task: int, starts: Starts, columns: Columns, values: Values, x: Annotated[Floats, "rows _"], tasks: int
) -> None:
    """The batch as a dense matrix."""
    first, last = share(task, tasks, x.rows)
    for i in range(first, last):
        for j in range(0, x.width, LANES):
            store(x, i, j, splat(0.0))
        for n in range(starts[i], starts[i + 1]):
            x[i, columns[n]] += values[n]


@kernel
def drop(
    task: int,
    starts: Annotated[Longs, "1 _"],
    count: Annotated[Longs, "1 1"],  # of rows
    columns: Columns,
    values: Values,
    width: int,
    stream: Annotated[Longs, "1 2"],
    noise: Annotated[Doubles, "1 4"],
    kept: Values,
    tasks: int,
) -> None:
    """Dropout by the same draws as on the dense matrix. The generator leaps from entry to entry."""
    first, last = share(task, tasks, count[0])
    for i in range(first, last):
        for n in range(starts[i], starts[i + 1]):
            draw = pcg.draw_at(pcg.stepped(stream[0], pcg.leap(stream, i * width + columns[n])))
            kept[n] = narrowed(noise[FACTOR]) * values[n] if draw <= noise[KEEP_LIMIT] else 0.0


@kernel
def group(
    task: int,
    starts: Annotated[Longs, "1 _"],
    count: Annotated[Longs, "1 1"],  # of rows
    columns: Columns,
    values: Values,
    groups: Annotated[Ints, "4 entries"],
    used: Annotated[Longs, "1 1"],
    slots: Annotated[Ints, Scratch(lambda entries: (1, 4 * entries + 4))],
) -> None:
    """List the columns that have a non-zero entry, and chain each one's entries in the order of the rows."""
    size = 2  # of a hash table from columns to their places in the list
    while size < 2 * starts[count[0]]:
        size *= 2
    for slot in range(size):
        slots[slot] = -1
    listed = 0
    for i in range(count[0] - 1, -1, -1):
        for n in range(starts[i], starts[i + 1]):
            if values[n] == 0:
                continue
            slot = (columns[n] * _SPREAD >> 16) & (size - 1)
            while slots[slot] >= 0 and groups[COLUMN, slots[slot]] != columns[n]:
                slot = (slot + 1) & (size - 1)
            if slots[slot] < 0:
                slots[slot] = listed
                groups[COLUMN, listed] = columns[n]
                groups[FIRST, listed] = -1
                listed += 1
            groups[NEXT, n] = groups[FIRST, slots[slot]]
            groups[OWNER, n] = i
            groups[FIRST, slots[slot]] = n
    used[0] = listed


@kernel
def forward(
    task: int,
    starts: Starts,
    columns: Columns,
    values: Values,
    w: Annotated[Floats, "_ outputs"],
    bias: Annotated[Floats, "1 outputs", OPTIONAL],
    z: Annotated[Floats, "rows outputs"],
    tasks: int,
) -> None:
    """z = x @ w + bias, adding in the same order as the other products."""
    first, last = share(task, tasks, z.rows)
    final = starts[last] - 1
    for i in range(first, last):
        for j in range(0, z.width, LANES):
            store(z, i, j, load(bias, 0, j) if bias.rows else splat(0.0))
        for n in range(starts[i], starts[i + 1]):
            column = columns[n]
            value = splat(values[n])
            soon = columns[minimum(n + maximum(2, 256 // z.width), final)]
            for j in range(0, z.width if values[n] != 0 else 0, LANES):
                prefetch(w, soon, j)
                store(z, i, j, fma(value, load(w, column, j), load(z, i, j)))


@kernel
def backward(
    task: int,
    groups: Annotated[Ints, "4 entries"],
    used: Annotated[Longs, "1 1"],
    values: Values,
    dz: Annotated[Floats, "_ outputs"],
    update: Annotated[Longs, "_ outputs"],
    gradient: Annotated[Floats, Scratch(lambda outputs: (1, round_up(outputs, LANES)))],
    tasks: int,
) -> None:
    """Hand each used row of x.T @ dz to an update rule. Tasks share out those rows."""
    first, last = share(task, tasks, used[0])
    for u in range(first, last):
        for j in range(0, dz.width, LANES):
            store(gradient, 0, j, splat(0.0))
        n = groups[FIRST, u]
        while n >= 0:
            row = groups[OWNER, n]
            value = splat(values[n])
            for j in range(0, dz.width, LANES):
                store(gradient, 0, j, fma(value, load(dz, row, j), load(gradient, 0, j)))
            n = groups[NEXT, n]
        invoke_bound(update, gradient, 0, 0, u, u + 1, 0, dz.width)
