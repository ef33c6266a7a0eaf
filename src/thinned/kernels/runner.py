"""The compiled loop that replays a table of kernel calls on any number of threads.

The calling thread leads. It deals each call's tasks into one queue for each seat, and goes on when
the tasks are done, not when the threads arrive. A thread empties its own queue and then those of
the others, so a helper that is late, busy or descheduled costs nothing but its help.
"""

from typing import Any

from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.lang.bridge import Longs, inline
from thinned.kernels.lang.system import (
    FLUSH_TO_ZERO,
    atomic_add,
    atomic_load,
    atomic_store,
    atomic_swap,
    get_float_mode,
    invoke,
    pause,
    read_word,
    set_float_mode,
)
from thinned.kernels.lang.values import MatrixRef

# A row of the table: a kernel, its tasks, the address of a word that is 0 to skip it, its arguments,
# and how far each argument moves from seat to seat (scratch memory is the only kind that does).
MAX_ARGUMENTS = 16
FUNCTION, TASKS, WHEN, ARGUMENTS = range(4)
SEAT_STEPS = ARGUMENTS + MAX_ARGUMENTS
# The rows of the board, a cache line or two each. A queue is one word: call, end and next task.
CLOSED, DONE, QUEUES = range(3)
TASK_BITS = 20
MAX_TASKS = (1 << TASK_BITS) - 1
_SPINS_BEFORE_YIELD = 200


@inline
def _run_task(table: MatrixRef, call: Any, task: Any, seat: Any) -> None:
    # C lets a caller pass more arguments than the function takes.
    words = (table[call, ARGUMENTS + k] + table[call, SEAT_STEPS + k] * seat for k in range(MAX_ARGUMENTS))
    invoke(table[call, FUNCTION], task, *words)


@subroutine
def _work_until(table: Longs, board: Longs, seat: int, row: int, goal: int, yield_core: int) -> None:
    """Take tasks until a row of the board reaches the goal."""
    seats, queue, idle = board.rows - QUEUES, seat, 0
    while atomic_load(board, row) != goal:
        ticket = atomic_load(board, QUEUES + queue)
        task = ticket & MAX_TASKS
        if task < (ticket >> TASK_BITS) & MAX_TASKS:
            if atomic_swap(board, QUEUES + queue, ticket, ticket + 1):
                _run_task(table, ticket >> 2 * TASK_BITS, task, seat)
                atomic_add(board, DONE, 1)
                queue, idle = seat, 0
        else:
            queue = queue + 1 if queue + 1 < seats else 0
            idle += 1
            if idle > _SPINS_BEFORE_YIELD:
                invoke(yield_core)
            pause()


@kernel
def replay(table: Longs, board: Longs, seat: int, steps: int, halt: Longs, yield_core: int) -> None:
    """Seat 0 runs the table `steps` times, or until a kernel sets `halt`. Other seats help it."""
    # Optimiser state decays to subnormal numbers for units that stay off, and those are slow.
    mode = get_float_mode()
    set_float_mode(mode | FLUSH_TO_ZERO)
    if seat:
        _work_until(table, board, seat, CLOSED, 1, yield_core)
    seats, dealt = board.rows - QUEUES, 0
    for _ in range(steps):
        for call in range(table.rows):
            tasks = table[call, TASKS]
            if halt[0] or not read_word(table[call, WHEN]):
                continue
            if tasks == 1 or seats == 1:
                for task in range(tasks):
                    _run_task(table, call, task, 0)
                continue
            end = tasks
            for queue in range(seats - 1, -1, -1):
                first = (tasks * queue + seats - 1) // seats
                atomic_store(board, QUEUES + queue, (call << TASK_BITS | end) << TASK_BITS | first)
                end = first
            dealt += tasks
            _work_until(table, board, 0, DONE, dealt, yield_core)
    set_float_mode(mode)
