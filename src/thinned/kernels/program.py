"""A list of kernel calls that is written once and run many times."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from thinned.kernels import runner
from thinned.kernels.compiler import Kernel
from thinned.kernels.lang.system import BOUND_ARGUMENTS
from thinned.kernels.matrix import ALIGNMENT, UNUSED, Count, Matrix, Size, aligned_bytes, round_up
from thinned.kernels.threads import POOL, YIELD_CORE, get_num_threads

_Replay = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)  # ctypes releases the GIL during the call
_ALWAYS = Count(1)
_SOLO_BOARD = Matrix(np.zeros((runner.QUEUES + 1, 1), np.int64))
_MIN_TASK_CYCLES = 8_000  # a smaller task costs more to hand over than to do
_MIN_HELPER_CYCLES = 1_000_000  # a shorter run ends before a sleeping thread has woken


class Scratch(NamedTuple):
    """An argument that becomes uninitialised memory of each thread's own, for the length of a task."""

    rows: int
    columns: int


# A tuple is a kernel and its last arguments, which becomes a matrix for `invoke_bound`.
Argument = int | Matrix | Scratch | Kernel | tuple[Kernel | Matrix, ...]


class _Call(NamedTuple):
    kernel: Kernel
    arguments: tuple[Argument, ...]
    tasks: int
    when: Count


class Program:
    """One thread at a time may run it."""

    def __init__(self) -> None:
        self.threads = get_num_threads()
        self.halt = Matrix(np.zeros(1, np.int64))  # a kernel sets it to end the run
        self._calls: list[_Call] = []
        self._shared_cycles = 0.0
        self._table: Matrix | None = None

    def pieces(self, cycles: float) -> int:
        """How many tasks are worth making of so much work: two a thread, to even out their pace."""
        worthwhile = int(cycles // _MIN_TASK_CYCLES)
        if self.threads == 1 or worthwhile < 2:
            return 1
        self._shared_cycles += cycles
        return 2 * self.threads if worthwhile >= 8 * self.threads else min(worthwhile, self.threads)

    def add(self, kernel: Kernel, *arguments: Argument, tasks: int = 1, when: Size = 1) -> None:
        """Append `kernel(task, *arguments)` for each task. It is skipped while `when` is 0."""
        _check(kernel, arguments, kernel.dtypes[1:], runner.MAX_ARGUMENTS)
        if tasks > runner.MAX_TASKS:
            raise ValueError("This batch is too large for one step. Use fewer rows at a time.")
        if tasks and int(when):
            self._calls.append(_Call(kernel, arguments, tasks, when if isinstance(when, Count) else _ALWAYS))

    def add_split(
        self, kernel: Kernel, *arguments: Argument, items: Size, cycles: float, when: Size = 1
    ) -> None:
        """Append a kernel whose last parameter is the number of tasks that share its items."""
        tasks = min(int(items), self.pieces(int(items) * cycles))
        self.add(kernel, *arguments, tasks, tasks=tasks, when=when)

    def _link(self) -> Matrix:
        """Turn the calls into the runner's table, which compiles their kernels."""
        self._replay = _Replay(runner.replay.compiled.address)
        scratch = [[x for x in call.arguments if isinstance(x, Scratch)] for call in self._calls]
        seat_bytes = max((sum(map(_bytes, group)) for group in scratch), default=0)
        memory = aligned_bytes(self.threads * seat_bytes).reshape(self.threads, seat_bytes)
        self._kept: list[Any] = [memory]
        table = np.zeros((len(self._calls), runner.SEAT_STEPS + runner.MAX_ARGUMENTS), np.int64)
        for row, call in zip(table, self._calls, strict=True):
            words, used = [call.kernel.compiled.address, call.tasks, call.when.word], 0
            for k, x in enumerate(call.arguments):
                if isinstance(x, Scratch):
                    descriptors = Matrix.for_each_row(memory[:, used:], *x)
                    self._kept.append(descriptors)
                    words.append(descriptors.ctypes.data)
                    row[runner.SEAT_STEPS + k] = descriptors.strides[0]
                    used += _bytes(x)
                elif isinstance(x, tuple):
                    self._kept.append(bound := Matrix(np.array([*map(_word, x)], np.int64)))
                    words.append(bound.address)
                else:
                    words.append(_word(x))
            row[: len(words)] = words
        return Matrix(table)

    def run(self, steps: int = 1) -> bool:
        """Run the calls `steps` times. False means that a kernel halted the run."""
        self._table = self._table or self._link()
        table, halt = self._table.address, self.halt
        halt.memory[0, 0] = 0
        if self._shared_cycles * steps < _MIN_HELPER_CYCLES:
            self._replay(table, _SOLO_BOARD.address, 0, steps, halt.address, YIELD_CORE)
        else:
            # Each run has its own board, so a helper that comes late finds it closed and leaves.
            board = Matrix(np.zeros((runner.QUEUES + self.threads, 16), np.int64))

            def help_from(seat: int) -> None:
                self._replay(table, board.address, seat, 0, halt.address, YIELD_CORE)

            try:
                POOL.invite(help_from, self.threads - 1)
                self._replay(table, board.address, 0, steps, halt.address, YIELD_CORE)
            finally:
                board.memory[runner.CLOSED, 0] = 1
        return not halt.memory[0, 0]


def _check(kernel: Kernel, arguments: tuple[Any, ...], dtypes: list[str | None], most: int) -> None:
    """A kernel gets bare words, and would read any mistake as memory."""
    if len(arguments) > most:
        raise TypeError(f"{kernel.name} takes more than {most} arguments. Pack some into a matrix.")
    for x, dtype in zip(arguments, dtypes, strict=True):
        if isinstance(x, Matrix) and x is not UNUSED and x.memory.dtype != dtype:
            raise TypeError(f"{kernel.name} takes {dtype} where it was given {x.memory.dtype}.")
        if isinstance(x, tuple) and not isinstance(x, Scratch):
            _check(x[0], x[1:], x[0].dtypes[-BOUND_ARGUMENTS:], BOUND_ARGUMENTS)


def _word(x: int | Matrix | Kernel) -> int:
    return x.compiled.address if isinstance(x, Kernel) else x.address if isinstance(x, Matrix) else x


def _bytes(scratch: Scratch) -> int:
    return round_up(4 * scratch.rows * scratch.columns, ALIGNMENT)  # scratch holds 4-byte elements
