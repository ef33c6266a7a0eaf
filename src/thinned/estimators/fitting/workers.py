"""Trains networks side by side. Whole networks are cheaper to spread over cores than the parts of a step."""

import contextlib
import multiprocessing
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from thinned.kernels.threads import MAX_THREADS, SHARE, get_num_threads
from thinned.model import Callback, History, Model
from thinned.settings import count

Progress = Callable[[float], None]  # is told the share of a fit that is done
_QUIET_SECONDS = 2.0  # a shorter fit draws no bar
_BAR_WIDTH = 20
_Result = TypeVar("_Result")


def thread_count(n_jobs: int | None) -> int:
    """Not joblib's effective_n_jobs, which under Dask gives the whole cluster's cores for any n_jobs."""
    if n_jobs is None:
        return get_num_threads()
    if not (asked := count("n_jobs", n_jobs, -MAX_THREADS)):
        raise ValueError("n_jobs cannot be 0. Give a number of threads, or None for all cores.")
    return min(asked, MAX_THREADS) if asked > 0 else max(1, get_num_threads() + 1 + asked)


@contextlib.contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    before = SHARE.threads
    SHARE.threads = before or thread_count(n_jobs)  # inside a job, its share holds
    try:
        yield
    finally:
        SHARE.threads = before


class Bar:
    """A `Progress` that draws one line on standard error, once the fit has turned out to be long."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._line = ""

    def __call__(self, share: float) -> None:
        line = f"Training [{'#' * int(share * _BAR_WIDTH):<{_BAR_WIDTH}}] {share:4.0%}"
        if line != self._line and time.monotonic() - self._start >= _QUIET_SECONDS:
            self._line = line
            print("\r" + line, end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._line:
            print("\r" + " " * len(self._line), end="\r", file=sys.stderr, flush=True)
            self._line = ""


def progress_for(verbose: int | Progress | None) -> Progress | None:
    """None asks for a bar on a terminal. Workers draw none, or theirs would overwrite each other."""
    if callable(verbose):
        return verbose
    is_main = threading.current_thread() is threading.main_thread() and not multiprocessing.parent_process()
    return Bar() if verbose is None and is_main and sys.stderr and sys.stderr.isatty() else None


class _StoppedError(Exception):
    pass


class _Watch(Callback):
    """Ends a network's training when the crew stops, and else gives it the cores that others have left."""

    def __init__(self, crew: "Crew", number: int) -> None:
        self.crew = crew
        self.number = number

    def on_pause(self, model: Model | None = None) -> None:
        if self.crew.stop.is_set():
            raise _StoppedError
        SHARE.threads = max(1, self.crew.threads // max(1, self.crew.unfinished))

    def on_epoch(self, model: Model, history: History) -> None:
        self.crew.note(self.number, len(history.loss) / model.epochs)
        if self.crew.verbose:
            line = f"network {self.number + 1}, epoch {len(history.loss)}/{model.epochs}"
            line += f": loss {history.loss[-1]:.4g}"
            line += f", validation {history.val_loss[-1]:.4g}" if history.val_loss else ""
            sys.stderr.write(line + "\n")  # in one piece, since other threads write too


class Crew:
    """`expected` is the number of networks that all its runs will train, by which it tells the progress."""

    def __init__(self, threads: int, verbose: bool = False, progress: Progress | None = None) -> None:
        self.threads = threads
        self.verbose = verbose
        self.expected = 0
        self.unfinished = 0
        self.stop = threading.Event()
        self._progress = progress
        self._shares: list[float] = []  # of each network, that is done
        self._done = 0.0
        self._lock = threading.Lock()

    def expect(self, networks: int) -> None:
        """So many more will train."""
        self.expected = len(self._shares) + networks

    def note(self, number: int, share: float) -> None:
        if self._progress:
            with self._lock:
                self._shares[number] = share
                done = sum(self._shares) / max(self.expected, len(self._shares))
                self._done = max(self._done, done)  # a race may add networks, and progress never goes back
                self._progress(self._done)

    def finish(self) -> None:
        """Networks that were expected may not have been needed."""
        if self._progress and self._done < 1 and not isinstance(self._progress, Bar):  # a bar is erased
            self._progress(1.0)

    def run(self, jobs: Sequence[Callable[[Callback], _Result]]) -> list[_Result]:
        """Each job trains one network, with the callback that it is given. The first error ends them all."""
        waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        for k in range(len(jobs)):
            waiting.put(k)
        first = len(self._shares)
        self._shares += [0.0] * len(jobs)
        self.unfinished = len(jobs)
        self.stop.clear()
        results: dict[int, _Result] = {}
        errors: list[BaseException] = []

        def work() -> None:
            before = SHARE.threads
            try:
                while True:
                    k = waiting.get_nowait()
                    results[k] = self._do(jobs[k], first + k)
            except queue.Empty:
                pass
            except BaseException as error:
                errors.append(error)
                self.stop.set()
            finally:
                SHARE.threads = before

        try:
            self._in_threads(work, min(self.threads, len(jobs)))
        finally:
            if isinstance(self._progress, Bar):
                self._progress.erase()
        if errors:
            raise errors[0]
        return [results[k] for k in range(len(jobs))]

    def _do(self, job: Callable[[Callback], _Result], number: int) -> _Result:
        watch = _Watch(self, number)
        watch.on_pause()
        result = job(watch)
        self.note(number, 1.0)
        with self._lock:
            self.unfinished -= 1
        return result

    def _in_threads(self, work: Callable[[], None], threads: int) -> None:
        # Not a ThreadPoolExecutor, which refuses work once the program's main thread has ended.
        helpers = []
        try:
            with contextlib.suppress(RuntimeError):  # a process at its limit of threads needs no more
                for _ in range(threads - 1):
                    helper = threading.Thread(target=work, name="thinned")
                    helper.start()
                    helpers.append(helper)
            work()
            for helper in helpers:
                helper.join()
        finally:
            self.stop.set()  # after Ctrl-C, the others end too
            for helper in helpers:
                helper.join()
