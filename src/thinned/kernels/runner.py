"""The compiled loop that runs a table of stages on any number of threads.

The calling thread leads. It deals each stage's tasks into one queue for each thread, and goes on when
the tasks are done, not when the threads arrive. A thread empties its own queue and then those of
the others, so a helper that is late, busy or descheduled costs nothing but its help. Helpers stay for
a moment after a run, because a loop in Python starts the next one sooner than a thread can wake.
"""

from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.lang.bridge import Longs, inline
from thinned.kernels.lang.expressions import I64, MatrixRef, Site, Value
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

# A row of the table: a kernel, its tasks, the address of a word that is 0 to skip it, the rows in the chain
# that it starts, its arguments, and how far each moves from thread to thread (only scratch memory does).
MAX_ARGUMENTS = 16
FUNCTION, TASKS, WHEN, CHAIN, ARGUMENTS = range(5)
THREAD_STEPS = ARGUMENTS + MAX_ARGUMENTS
ROW_WORDS = THREAD_STEPS + MAX_ARGUMENTS
# The rows of a board, two cache lines each: the table's address while a run lasts, the tasks done, and
# then a queue for each thread. A queue is one word: stage, end and next task.
TABLE, DONE, QUEUES = range(3)
BOARD_WIDTH = 16
TASK_BITS = 20
MAX_TASKS = (1 << TASK_BITS) - 1
_SPINS_BEFORE_YIELD = 200
_SPINS_BEFORE_LEAVING = 3000  # about a millisecond


@inline
def _address(table: MatrixRef) -> Value:
    return Value(Site.builder.ptrtoint(table.unchecked_pointer(0, 0), I64))


@inline
def _invoke_row(row: Value, task: Value, thread: Value) -> None:
    def word(k: int) -> Value:
        return read_word(row + 8 * k)  # type: ignore[no-any-return]

    # C lets a caller pass more arguments than the function takes.
    arguments = (word(ARGUMENTS + k) + word(THREAD_STEPS + k) * thread for k in range(MAX_ARGUMENTS))
    invoke(word(FUNCTION), task, *arguments)


@subroutine
def _run_task(table: int, stage: int, task: int, thread: int) -> None:
    row = table + 8 * ROW_WORDS * stage
    for k in range(read_word(row + 8 * CHAIN)):
        _invoke_row(row + 8 * ROW_WORDS * k, task, thread)


@subroutine
def _work(board: Longs, thread: int, goal: int, yield_core: int) -> None:
    """Take tasks: the leader until so many are done, and a helper until no run has come for a while."""
    queues = board.rows - QUEUES
    queue = thread
    idle = 0
    while idle < _SPINS_BEFORE_LEAVING if thread else atomic_load(board, DONE) != goal:
        ticket = atomic_load(board, QUEUES + queue)
        task = ticket & MAX_TASKS
        if task < (ticket >> TASK_BITS) & MAX_TASKS:
            if atomic_swap(board, QUEUES + queue, ticket, ticket + 1):
                # The run cannot end before this task, so this is its table.
                _run_task(atomic_load(board, TABLE), ticket >> 2 * TASK_BITS, task, thread)
                atomic_add(board, DONE, 1)
                queue = thread
                idle = 0
        else:
            queue = queue + 1 if queue + 1 < queues else 0
            idle += 1
            if idle > _SPINS_BEFORE_YIELD:
                invoke(yield_core)
                if atomic_load(board, TABLE):
                    idle = _SPINS_BEFORE_YIELD
            pause()


@kernel
def run(table: Longs, board: Longs, thread: int, steps: int, halt: Longs, yield_core: int) -> None:
    """Thread 0 runs the table `steps` times, or until a kernel sets `halt`. The others help it.

    A board without queues makes thread 0 do everything itself.
    """
    # Optimiser state decays to subnormal numbers for units that stay off, and those are slow.
    mode = get_float_mode()
    set_float_mode(mode | FLUSH_TO_ZERO)
    queues = board.rows - QUEUES
    if thread:
        _work(board, thread, 0, yield_core)
    elif queues:
        atomic_store(board, TABLE, _address(table))
    dealt = atomic_load(board, DONE)
    for _ in range(steps):
        for stage in range(table.rows):
            tasks = table[stage, TASKS]
            if halt[0] or not table[stage, CHAIN] or not read_word(table[stage, WHEN]):
                continue
            if tasks == 1 or not queues:
                for task in range(tasks):
                    _run_task(_address(table), stage, task, 0)
                continue
            end = tasks
            for queue in range(queues - 1, -1, -1):
                first = (tasks * queue + queues - 1) // queues
                atomic_store(board, QUEUES + queue, (stage << TASK_BITS | end) << TASK_BITS | first)
                end = first
            dealt += tasks
            _work(board, 0, dealt, yield_core)
    if queues and not thread:
        atomic_store(board, TABLE, 0)
    set_float_mode(mode)
