"""Kernels that move batches between the user's arrays and a recorded step."""

import functools

from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.values import F32, MatrixRef, Site, Value
from thinned.kernels.lang.vectors import lane_sum, least, load, prefetch, share, splat, store
from thinned.kernels.updates import LR

# The words of a cursor: where this batch starts and ends, the rows in all, the most rows in a batch,
# and the batches taken in this run.
START, END, TOTAL, BATCH, STEP = range(5)
BAD_INPUT, BAD_LOSS = 1, 2  # reasons to halt
DTYPES = ("float32", "float64", "uint8")  # these are read in place


@kernel
def advance(task: int, cursor: Longs, rows: Longs, rates: Doubles, settings: Doubles) -> None:
    """Move to the next batch and, if there are rates, to its learning rate."""
    cursor[START] = cursor[END]
    cursor[END] = least(cursor[END] + cursor[BATCH], cursor[TOTAL])
    rows[0] = cursor[END] - cursor[START]
    if rates.rows:
        settings[LR] = rates[cursor[STEP]]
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
        task: int, source: Floats, order: Longs, cursor: Longs, batch: Floats, halt: Longs, tasks: int
    ) -> None:
        """Copy a batch of rows, in the given order if there is one. The source has any strides."""
        first, last = share(task, tasks, batch.rows)
        start, width = cursor[START], batch.width
        whole = width - width % LANES if source.step == 1 else 0
        ahead = 16 if width <= 128 else 4  # rows, whose fetching overlaps
        poison, tail_poison = splat(0.0), 0.0  # x - x is 0 unless x is infinite or NaN
        for i in range(first, last):
            row = order[start + i] if order.rows else start + i
            soon = order[least(start + i + ahead, order.width - 1)] if order.rows else row + ahead
            prefetch(source, soon, width - 1)
            for j in range(0, whole, LANES):
                prefetch(source, soon, j)
                vector = _vector(source, row, j)
                store(batch, i, j, vector)
                poison = poison + (vector - vector)
            for j in range(whole, width):
                element = _element(source, row, j)
                batch[i, j] = element
                tail_poison += element - element
        if lane_sum(poison) + tail_poison != 0.0:
            halt[0] = BAD_INPUT

    return Kernel(gather, source=dtype)


@kernel
def deliver(task: int, batch: Floats, cursor: Longs, out: Floats, tasks: int) -> None:
    """Copy a batch to its rows of an array that has no padding."""
    first, last = share(task, tasks, batch.rows)
    start, whole = cursor[START], batch.width - batch.width % LANES
    for i in range(first, last):
        for j in range(0, whole, LANES):
            store(out, start + i, j, load(batch, i, j))
        for j in range(whole, batch.width):
            out[start + i, j] = batch[i, j]


@kernel
def tally(task: int, losses: Doubles, total: Doubles, halt: Longs) -> None:
    """Add a batch's losses to the total, and halt before the update, if asked, when they are not finite."""
    batch_total = 0.0
    for i in range(losses.width):
        batch_total += losses[i]
    total[0] += batch_total
    if halt.rows and batch_total - batch_total != 0.0:
        halt[0] = BAD_LOSS


@kernel
def gather_sparse(
    task: int,
    values: Floats,
    columns: Ints,
    starts: Longs,
    order: Longs,
    cursor: Longs,
    batch: Floats,
    tasks: int,
) -> None:
    """`gather` from compressed sparse rows. Only the batch is ever spread out."""
    first, last = share(task, tasks, batch.rows)
    for i in range(first, last):
        row = order[cursor[START] + i] if order.rows else cursor[START] + i
        for j in range(0, batch.width, LANES):
            store(batch, i, j, splat(0.0))
        for n in range(starts[row], starts[row + 1]):
            batch[i, columns[n]] += values[n]
