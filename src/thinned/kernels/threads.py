"""Helper threads: plain Python threads that wait for a job and do it without the GIL."""

import contextlib
import ctypes
import functools
import operator
import os
import queue
import sys
import threading
from collections.abc import Callable

import joblib

_libc = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
YIELD_CORE = ctypes.cast(
    _libc.SwitchToThread if sys.platform == "win32" else _libc.sched_yield, ctypes.c_void_p
).value
MAX_THREADS = 1024
FIRST_PROCESS = os.getpid()  # any other is a fork of the one that loaded the engine
# joblib sets both in its workers, and Dask the second, which may be a list that starts with the number.
_ASKED = (os.environ.get(name, "").partition(",")[0] for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"))
_LIMIT = next((int(text) for text in _ASKED if text.isdecimal() and int(text)), MAX_THREADS)

_chosen: int | None = None


class _Share(threading.local):
    threads: int | None = None  # set by code that runs several jobs at once, for its own thread


SHARE = _Share()


def set_num_threads(n: int | None) -> None:
    """Use `n` threads, or the default again for None. Results do not depend on the number."""
    global _chosen
    if n is not None and not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"The number of threads must be from 1 to {MAX_THREADS}, not {n}.")
    _chosen = None if n is None else int(n)


def get_num_threads() -> int:
    """The chosen number, or else the cores that this process may use."""
    if chosen := SHARE.threads or _chosen:
        return chosen
    return min(_usable_cores(os.getpid()), _LIMIT, MAX_THREADS)


@functools.cache
def _usable_cores(process: int) -> int:
    """Counted once in each process. joblib counts a container's quota too, which waiting would use up."""
    return int(joblib.cpu_count())


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._size = 0

    def _serve(self) -> None:
        while True:
            self._jobs.get()()

    def invite(self, job: Callable[[int], None], helpers: int) -> None:
        """Offer `job(seat)` for seats 1 to `helpers`. Nobody waits for it to be taken up."""
        if self._size < helpers:
            # A process at its limit of threads, or at its exit, can start none. It needs none either.
            with self._lock, contextlib.suppress(RuntimeError):
                while self._size < helpers:
                    threading.Thread(target=self._serve, name="thinned", daemon=True).start()
                    self._size += 1
        if self._jobs.qsize() <= 2 * helpers:  # else they are busy for another caller
            for seat in range(1, helpers + 1):
                self._jobs.put(functools.partial(job, seat))


POOL = _Pool()
if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=POOL.reset)
