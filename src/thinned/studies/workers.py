"""Where trials run: on this machine's cores or on a Dask cluster, through joblib either way."""

import contextlib
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib

from thinned.estimators.fitting.workers import thread_count
from thinned.kernels.threads import FIRST_PROCESS

Call = tuple[Any, ...]  # a function and its arguments
Dispatch = Callable[[str, Sequence[Call]], list[Any]]
Progress = Callable[[str, int, int], object]  # the stage, and its trials done and in all


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[None]:
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("A scheduler needs Dask. Install it: pip install 'dask[distributed]'") from None
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Give the address that `dask scheduler` prints."
        ) from error
    with client, joblib.parallel_config(backend="dask", client=client):
        yield


def _may_use_processes() -> bool:
    """joblib has one pool of processes for a whole program, and it serves one caller safely.

    Two threads deadlock in resizing it, and one's error cancels the other's work. A forked child waits
    for ever on its parent's pool, and a child of multiprocessing cannot exit while its own is idle.
    """
    is_child = os.getpid() != FIRST_PROCESS or multiprocessing.parent_process() is not None
    return not is_child and threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def workers(n_jobs: int | None, scheduler: str | None, progress: Progress | None) -> Iterator[Dispatch]:
    """A function that makes calls side by side, and gives their results in order."""
    with _cluster(scheduler) if scheduler else contextlib.nullcontext():
        # Trials are long and of unequal length, so batches of them would leave workers idle.
        options = {"batch_size": 1, "max_nbytes": None, "return_as": "generator"}
        if not scheduler and not _may_use_processes():
            options["prefer"] = "threads"  # the kernels do not hold the GIL
        jobs = -1 if scheduler else thread_count(n_jobs)

        def run(stage: str, calls: Sequence[Call]) -> list[Any]:
            results: list[Any] = []
            for result in joblib.Parallel(jobs, **options)(joblib.delayed(f)(*rest) for f, *rest in calls):
                results.append(result)
                if progress:
                    progress(stage, len(results), len(calls))
            return results

        yield run
