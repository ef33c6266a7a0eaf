"""Where trials run: on this machine's cores or on a Dask cluster, through joblib either way."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib

from thinned.estimators.fitting.workers import thread_count, using_scheduler
from thinned.kernels.threads import FIRST_PROCESS
from thinned.model import display

Call = tuple[Any, ...]  # It holds a function and its arguments.
Dispatch = Callable[[str, Sequence[Call]], list[Any]]
Progress = Callable[[str, int, int], object]  # It is told the stage, and its trials done and in all.


def _may_use_processes() -> bool:
    """joblib has one pool of processes for a whole program, and it serves one caller safely.

    Two threads deadlock in resizing it, and one's error cancels the other's work. A forked child waits
    for ever on its parent's pool, and a child of multiprocessing cannot exit while its own is idle.
    """
    is_child = os.getpid() != FIRST_PROCESS or multiprocessing.parent_process() is not None
    return not is_child and threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def workers(n_jobs: int | None, scheduler: str | None, progress: Progress | None) -> Iterator[Dispatch]:
    """Yield a function that runs calls in parallel, and returns their results in order."""
    with using_scheduler(scheduler), display.ProgressBar(display.QUIET_SECONDS) as bar:
        if progress is None and display.can_draw():
            progress = bar.update
        # Trials are long and of unequal length, so batches of them would leave workers idle.
        options = {"batch_size": 1, "max_nbytes": None, "return_as": "generator"}
        if not scheduler and not _may_use_processes():
            options["prefer"] = "threads"  # The kernels do not hold the GIL.
        jobs = -1 if scheduler else thread_count(n_jobs)

        def run(stage: str, calls: Sequence[Call]) -> list[Any]:
            results: list[Any] = []
            for result in joblib.Parallel(jobs, **options)(joblib.delayed(f)(*rest) for f, *rest in calls):
                results.append(result)
                if progress:
                    progress(stage, len(results), len(calls))
            return results

        yield run
