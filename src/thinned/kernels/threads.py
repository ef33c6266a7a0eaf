"""Helper threads: plain Python threads that wait for a job and do it without the GIL."""

import ctypes
import functools
import operator
import os
import queue
import sys
import threading
from collections.abc import Callable

_libc = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
YIELD_CORE = ctypes.cast(
    _libc.SwitchToThread if sys.platform == "win32" else _libc.sched_yield, ctypes.c_void_p
).value
MAX_THREADS = 1024
_LIMIT = max(1, int(os.environ.get("NUMBA_NUM_THREADS", MAX_THREADS)))  # joblib sets it in its workers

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
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _LIMIT)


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
            with self._lock:
                while self._size < helpers:
                    threading.Thread(target=self._serve, name="thinned", daemon=True).start()
                    self._size += 1
        if self._jobs.qsize() <= 2 * helpers:  # else they are busy for another caller
            for seat in range(1, helpers + 1):
                self._jobs.put(functools.partial(job, seat))


POOL = _Pool()
if hasattr(os, "register_at_fork"):  # a forked child has none of its parent's threads
    os.register_at_fork(after_in_child=POOL.reset)
