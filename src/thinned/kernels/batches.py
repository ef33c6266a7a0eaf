"""Kernels that move batches between the user's arrays and a recorded step."""

import functools
from typing import Annotated

from thinned.kernels.blocks import owned
from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.expressions import F32, MatrixRef, Site, Value
from thinned.kernels.lang.vectors import following, lane_sum, load, minimum, prefetch, share, splat, store
from thinned.kernels.signature import FLAT, OPTIONAL, UNPADDED
from thinned.kernels.updates import RATE_FACTOR

# The words of a cursor: where this batch starts and ends, the rows in all, the most rows in a batch,
# and the batches taken in this run.
START, END, TOTAL, BATCH, STEP = range(5)
# reasons to halt
BAD_INPUT = 1
BAD_LOSS = 2
DTYPES = ("float32", "float64", "uint8")  # these are read in place


Cursor = Annotated[Longs, "1 5"]
Order = Annotated[Longs, "1 _", OPTIONAL]


@kernel
def advance(
    task: int,
    cursor: Cursor,
    capacity: int,
    rows: Annotated[Longs, "1 1"],
    factors: Annotated[Doubles, "1 _", OPTIONAL],
    controls: Annotated[Doubles, "1 3", OPTIONAL],
) -> None:
    """Move to the next batch and, if there are factors, to its factor on the learning rates."""
    cursor[START] = cursor[END]
    cursor[END] = minimum(cursor[END] + minimum(cursor[BATCH], capacity), cursor[TOTAL])
    rows[0] = cursor[END] - cursor[START]
    if factors.rows:
        controls[RATE_FACTOR] = factors[cursor[STEP]]
    cursor[STEP] += 1


@inline
def _vector(source: MatrixRef, i: Value, j: Value) -> Value:
    return load(source, i, j).to(F32)  # type: ignore[no-any-return]


@inline
def _element(source: MatrixRef, i: Value, j: Value) -> Value:
    source.check(i, j)
    return Value(Site.builder.load(source.unchecked_pointer(i, j * source.step))).to(F32)


@functools.cache
def gather(dtype: str) -> Kernel:
    def gather(
        task: int,
        source: Annotated[Floats, "_ width", UNPADDED, FLAT],
        order: Order,
        cursor: Cursor,
        batch: Annotated[Floats, "_ width"],
        halt: Annotated[Longs, "1 1"],
        grid: int,
    ) -> None:
        """Copy a batch of rows, in the given order if there is one. The source has any strides."""
        first, last, left, right = owned(task, grid, batch.rows, batch.width)
        start = cursor[START]
        whole = right - (right - left) % LANES if source.step == 1 else left
        ahead = 16 if right - left <= 128 else 4  # rows, whose fetching overlaps
        # x - x is 0 unless x is infinite or NaN
        poison = splat(0.0)
        for i in range(first, last):
            row = order[start + i] if order.rows else start + i
            soon = order[minimum(start + i + ahead, order.width - 1)] if order.rows else row + ahead
            prefetch(source, soon, right - 1)
            for j in range(left, whole, LANES):
                prefetch(source, soon, j)
                vector = _vector(source, row, j)
                store(batch, i, j, vector)
                poison = poison + (vector - vector)
            j = whole
            while j < right:
                batch[i, j] = _element(source, row, j)
                j = following(j)
        # The last columns are checked afterwards, as vectors, so that no copy waits for a check.
        for i in range(first, last):
            for j in range(whole, right, LANES):
                vector = load(batch, i, j)
                poison = poison + (vector - vector)
        if lane_sum(poison) != 0.0:
            halt[0] = BAD_INPUT

    return Kernel(gather, source=dtype)


@kernel
def pick(
    task: int, indices: Annotated[Longs, "1 _"], order: Order, cursor: Cursor, picks: Annotated[Longs, "1 _"]
) -> None:
    """The batch's part of some indices, in the given order if there is one."""
    start = cursor[START]
    for i in range(picks.width):
        picks[i] = indices[order[start + i] if order.rows else start + i]


@kernel
def deliver(
    task: int,
    batch: Annotated[Floats, "_ width"],
    cursor: Cursor,
    out: Annotated[Floats, "_ width", UNPADDED, FLAT],
    tasks: int,
) -> None:
    """Copy a batch to its rows of an array that has no padding."""
    first, last = share(task, tasks, batch.rows)
    start = cursor[START]
    whole = batch.width - batch.width % LANES
    for i in range(first, last):
        for j in range(0, whole, LANES):
            store(out, start + i, j, load(batch, i, j))
        for j in range(whole, batch.width):
            out[start + i, j] = batch[i, j]


@kernel
def tally(
    task: int,
    losses: Annotated[Doubles, "1 _"],
    cursor: Cursor,
    total: Annotated[Doubles, "1 1"],
    halt: Annotated[Longs, "1 1", OPTIONAL],
) -> None:
    """Add a batch's losses to the total, and halt before the update, if asked, when they are not finite."""
    batch_total = 0.0
    for i in range(losses.width):
        batch_total += losses[i]
    if losses.width == 1:  # it may be the mean of the batch
        batch_total *= cursor[END] - cursor[START]
    total[0] += batch_total
    if halt.rows and batch_total - batch_total != 0.0:
        halt[0] = BAD_LOSS


@kernel
def gather_sparse(
    task: int,
    all_starts: Annotated[Longs, "1 _"],
    all_columns: Annotated[Ints, "1 _"],
    all_values: Annotated[Floats, "1 _", UNPADDED],
    order: Order,
    cursor: Cursor,
    starts: Annotated[Longs, "1 _"],
    columns: Annotated[Ints, "1 entries"],
    values: Annotated[Floats, "1 entries", UNPADDED],
) -> None:
    """`gather` from compressed sparse rows into others. It never writes past their room."""
    entries = 0
    for i in range(minimum(cursor[END] - cursor[START], starts.width - 1)):
        row = order[cursor[START] + i] if order.rows else cursor[START] + i
        for n in range(
            all_starts[row], minimum(all_starts[row + 1], all_starts[row] + values.width - entries)
        ):
            columns[entries] = all_columns[n]
            values[entries] = all_values[n]
            entries += 1
        starts[i + 1] = entries
