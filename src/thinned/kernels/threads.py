"""Helper threads: plain Python threads that wait for a job and do it without the GIL."""

import collections
import contextlib
import ctypes
import functools
import math
import operator
import os
import queue
import sys
import threading
import time
from collections.abc import Callable

import joblib
import numpy as np

from thinned.kernels import runner
from thinned.kernels.matrix import EMPTY, Matrix, aligned_zeros

_libc = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
YIELD_CORE = ctypes.cast(
    _libc.SwitchToThread if sys.platform == "win32" else _libc.sched_yield, ctypes.c_void_p
).value
MAX_THREADS = 1024
FIRST_PROCESS = os.getpid()  # any other is a fork of the one that loaded the engine
# joblib sets both in its workers, and Dask the second, which may be a list that starts with the number.
_ASKED = (os.environ.get(name, "").partition(",")[0] for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
_LIMIT = next((int(text) for text in _ASKED if text.isdecimal() and int(text)), MAX_THREADS)

_WAKING_CYCLES = 1_000_000  # a shorter run ends before a sleeping thread has woken
_LOOP_SECONDS = 0.0005  # runs that follow so closely are a loop, which repays waking
_NO_HELPERS = Matrix(np.zeros((runner.QUEUES, 1), np.int64))

_chosen: int | None = None


class _Share(threading.local):
    threads: int | None = None  # set by code that runs several jobs at once, for its own thread


SHARE = _Share()


def set_num_threads(n: int | None) -> None:
    """Set the number of threads that the kernels use. Results do not depend on it.

    Parameters
    ----------
    n : int or None
        The number of threads, from 1 to 1024. None restores the default.

    Raises
    ------
    ValueError
        `n` is out of range.

    Examples
    --------
    >>> thinned.set_num_threads(1)
    >>> thinned.get_num_threads()
    1
    >>> thinned.set_num_threads(None)
    """
    global _chosen
    if n is not None and not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"The number of threads must be from 1 to {MAX_THREADS}, not {n}.")
    _chosen = None if n is None else int(n)


def get_num_threads() -> int:
    """Return the number of threads that the kernels use.

    Returns
    -------
    int
        The number from `set_num_threads`, or else the number of cores that this process may use.

    Examples
    --------
    >>> thinned.set_num_threads(2)
    >>> thinned.get_num_threads()
    2
    """
    if chosen := SHARE.threads or _chosen:
        return chosen
    return _usable_cores()


@functools.cache
def _usable_cores() -> int:
    """Counted once in each process. joblib counts a container's quota too, which waiting would use up."""
    return min(int(joblib.cpu_count()), _LIMIT, MAX_THREADS)


class _Board(threading.local):
    """Where a leading thread meets its helpers. It outlasts a run, so that they can stay for the next."""

    def __init__(self) -> None:
        self.set_up(1)

    def set_up(self, threads: int) -> None:
        self.threads = threads
        self.matrix = Matrix(aligned_zeros((runner.QUEUES + threads, runner.BOARD_WIDTH), np.int64))
        self.absent = collections.deque(range(1, threads))  # helpers put themselves back when they leave
        self.last_run = -math.inf


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.board = _Board()
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def _serve(self) -> None:
        while True:
            self._jobs.get()()

    def invite(self, board: _Board) -> None:
        """Ask for the absent helpers. Nobody waits for them to come."""
        helpers = board.threads - 1
        if self._size < helpers:
            # A process at its limit of threads, or at its exit, can start none. It needs none either.
            with self._lock, contextlib.suppress(RuntimeError):
                while self._size < helpers:
                    threading.Thread(target=self._serve, name="thinned", daemon=True).start()
                    self._size += 1
        while board.absent and self._jobs.qsize() <= 2 * helpers:  # else they are busy for another caller
            self._jobs.put(functools.partial(_help, board.matrix, board.absent, board.absent.popleft()))


def _help(board: Matrix, absent: collections.deque[int], thread: int) -> None:
    while True:
        runner.run.function(EMPTY.address, board.address, thread, 0, EMPTY.address, YIELD_CORE)
        # A run may have begun, and counted on this helper, while it waited for the GIL on its way out.
        if not board.memory[runner.TABLE, 0]:
            break
    absent.append(thread)


def lead(table: Matrix, steps: int, halt: Matrix, threads: int, shared_cycles: float) -> None:
    """Run a table in this thread, with helpers if it has work to share."""
    if not shared_cycles:
        runner.run.function(table.address, _NO_HELPERS.address, 0, steps, halt.address, YIELD_CORE)
        return
    board = POOL.board
    if board.threads != threads:
        board.set_up(threads)
    if board.absent and (
        shared_cycles > _WAKING_CYCLES or time.perf_counter() < board.last_run + _LOOP_SECONDS
    ):
        POOL.invite(board)
    runner.run.function(table.address, board.matrix.address, 0, steps, halt.address, YIELD_CORE)
    board.last_run = time.perf_counter()


POOL = _Pool()
if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=POOL.reset)
    os.register_at_fork(after_in_child=_usable_cores.cache_clear)
