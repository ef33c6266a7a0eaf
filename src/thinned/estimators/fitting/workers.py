"""The worker pool of a fit, which trains whole networks as joblib tasks.

Whole networks are cheaper to spread over cores than the parts of a step. The tasks run on threads, unless
`joblib.parallel_config` has chosen processes or a Dask cluster.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import joblib

from thinned.estimators.fitting.thread_backend import ThreadBackend
from thinned.kernels.threads import MAX_THREADS, SHARE, get_num_threads
from thinned.model import Callback, History, Model, display
from thinned.settings import count

Progress = Callable[[float], None]  # It is told the share of a fit that is done.
_Data = TypeVar("_Data")
_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def thread_count(n_jobs: int | None) -> int:
    """Count this machine's threads. joblib's effective_n_jobs would count a whole Dask cluster's."""
    if n_jobs is None:
        return get_num_threads()
    if not (asked := count("n_jobs", n_jobs, -MAX_THREADS)):
        raise ValueError("n_jobs cannot be 0. Give a number of threads, or None for all cores.")
    return min(asked, MAX_THREADS) if asked > 0 else max(1, get_num_threads() + 1 + asked)


@contextlib.contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    before = SHARE.threads
    SHARE.threads = before or thread_count(n_jobs)  # Inside a task, its share holds.
    try:
        yield
    finally:
        SHARE.threads = before


class _StoppedError(Exception):
    """Ends a task whose fit has failed or was interrupted."""


class _Watch(Callback):
    """Prints a network's epochs if asked, and ends its training once `stop` is set."""

    def __init__(self, index: int, verbose: bool, stop: threading.Event | None = None) -> None:
        self.index = index
        self.verbose = verbose
        self.stop = stop

    def on_pause(self, model: Model) -> None:
        if self.stop and self.stop.is_set():
            raise _StoppedError

    def on_epoch(self, model: Model, history: History) -> None:
        if self.verbose:
            line = f"network {self.index + 1}, epoch {len(history.loss)}/{model.epochs}"
            line += f": loss {history.loss[-1]:.4g}"
            if history.val_loss:
                line += f", validation {history.val_loss[-1]:.4g}"
            sys.stderr.write(line + "\n")  # It goes out in one piece, since other threads write too.


class _ThreadWatch(_Watch):
    """On a thread it also reports each epoch, and takes over the cores that finished tasks have left."""

    def __init__(self, index: int, pool: "WorkerPool", stop: threading.Event) -> None:
        super().__init__(index, pool.verbose, stop)
        self.pool = pool

    def on_pause(self, model: Model) -> None:
        super().on_pause(model)
        SHARE.threads = self.pool.threads_per_task

    def on_epoch(self, model: Model, history: History) -> None:
        super().on_epoch(model, history)
        self.pool.report(self.index, len(history.loss) / model.epochs)


class _RemoteTask:
    """A task for another process. If its data was broadcast, its pickle holds only the broadcast's name."""

    def __init__(
        self, function: Callable[..., Any], data: Any, job: Any, watch: _Watch, broadcast: str | None
    ) -> None:
        self.function = function
        self.data = data
        self.job = job
        self.watch = watch
        self.broadcast = broadcast

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "data": None} if self.broadcast else vars(self)

    def run(self) -> Any:
        data = self.data
        if self.broadcast and data is None:
            from thinned.estimators.fitting import cluster

            received = cluster.received(self.broadcast)
            data = received.data
            self.watch.stop = received.stop
        return self.function(data, self.job, self.watch)


class WorkerPool:
    """Runs the tasks of one fit, and reports its progress. `worker_pool` makes the one that a user asks for.

    Without a joblib `backend`, the tasks run on `n_jobs` threads and the pool needs no closing.
    """

    def __init__(
        self, n_jobs: int, verbose: bool = False, progress: Progress | None = None, backend: Any = None
    ) -> None:
        self.n_jobs = n_jobs
        self.verbose = verbose
        self._progress = progress
        self._backend = backend
        self._expected = 0
        self._unfinished = 0
        self._shares: list[float] = []  # It has the share that is done of each task so far.
        self._done = 0.0
        self._lock = threading.Lock()
        self._broadcasts: dict[Any, str] = {}
        self._exits = contextlib.ExitStack()

    @property
    def threads_per_task(self) -> int:
        return max(1, self.n_jobs // max(1, self._unfinished))

    def expect(self, tasks: int) -> None:
        """Tell the progress that about so many more tasks will run."""
        self._expected = len(self._shares) + tasks

    def report(self, index: int, share: float) -> None:
        """Note that this share of a task is done."""
        if self._progress:
            with self._lock:
                self._shares[index] = share
                done = sum(self._shares) / max(self._expected, len(self._shares))
                # Model selection may add tasks, and the progress must not go back.
                self._done = max(self._done, done)
                self._progress(self._done)

    def finish(self) -> None:
        """Report the end, since some of the expected tasks may not have been needed."""
        if self._progress and self._done < 1:
            self._progress(1.0)

    def close(self) -> None:
        """Take the data off a cluster's workers, which also stops any task that is still running there."""
        self._exits.close()

    def map(
        self, function: Callable[[_Data, _Job, Callback], _Result], data: _Data, jobs: Sequence[_Job]
    ) -> list[_Result]:
        """Give `function(data, job, callback)` for each job. The first error ends them all.

        The function trains one network with that callback. It may run in another process, so it must return
        all that it makes. `data` must be hashable, and must not change: a Dask worker receives it only once.
        """
        if not jobs:
            return []
        numbered = dict(enumerate(jobs, len(self._shares)))
        self._shares += [0.0] * len(jobs)
        if self._backend is None:
            return self._on_threads(functools.partial(function, data), numbered)
        broadcast = self._broadcast(data)
        tasks = [
            _RemoteTask(function, data, job, _Watch(index, self.verbose), broadcast)
            for index, job in numbered.items()
        ]
        # Tasks are long and of unequal length, so batches of them would leave workers idle.
        parallel = joblib.Parallel(
            self.n_jobs, self._backend, batch_size=1, max_nbytes=None, return_as="generator"
        )
        results = []
        with contextlib.closing(parallel(joblib.delayed(task.run)() for task in tasks)) as outputs:
            for index, result in zip(numbered, outputs, strict=True):
                results.append(result)
                self.report(index, 1.0)
        return results

    def _on_threads(
        self, function: Callable[[_Job, Callback], _Result], jobs: dict[int, _Job]
    ) -> list[_Result]:
        stop = threading.Event()
        self._unfinished = len(jobs)

        def task(index: int) -> _Result:
            before = SHARE.threads
            SHARE.threads = self.threads_per_task
            try:
                result = function(jobs[index], _ThreadWatch(index, self, stop))
            finally:
                SHARE.threads = before
            self.report(index, 1.0)
            with self._lock:
                self._unfinished -= 1
            return result

        threads = min(self.n_jobs, len(jobs))
        parallel = joblib.Parallel(threads, ThreadBackend(stop), batch_size=1, pre_dispatch="all")
        return list(parallel(joblib.delayed(task)(index) for index in jobs))

    def _broadcast(self, data: Any) -> str | None:
        """Return the name under which Dask's workers have the data. Other backends send it with each task."""
        if not _is_dask(self._backend):
            return None
        if data not in self._broadcasts:
            from thinned.estimators.fitting import cluster

            self._broadcasts[data] = self._exits.enter_context(cluster.broadcast(self._backend.client, data))
        return self._broadcasts[data]


@contextlib.contextmanager
def using_scheduler(address: str | None) -> Iterator[None]:
    """Send joblib's tasks to the Dask scheduler at this address. None changes nothing."""
    if not address:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ImportError("A scheduler needs Dask. Install it: pip install 'dask[distributed]'") from None
    from thinned.estimators.fitting.cluster import ClusterBackend

    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address}. Give the address that `dask scheduler` prints."
        ) from error
    with client, joblib.parallel_config(backend=ClusterBackend(client=client)):
        yield


def _is_dask(backend: Any) -> bool:
    """Tell Dask's backend by its name, because importing its class would import Dask."""
    return any(kind.__name__ == "DaskDistributedBackend" for kind in type(backend).__mro__)


def _remote_backend() -> tuple[Any, int | None]:
    """Return the process backend that `joblib.parallel_config` chose and its n_jobs, or two Nones."""
    backend, n_jobs = joblib.parallel.get_active_backend(prefer="threads")
    # The "multiprocessing" backend can neither pickle a scorer nor give results as they come.
    if getattr(backend, "uses_threads", False) or not backend.supports_return_generator:
        return None, None
    if _is_dask(backend):
        from thinned.estimators.fitting import cluster

        if cluster.is_in_task():  # A search has spread its fits over the cluster already.
            return None, None
        backend = cluster.ClusterBackend.like(backend)
    return backend, n_jobs


@contextlib.contextmanager
def worker_pool(n_jobs: int | None, verbose: int | Progress | None) -> Iterator[WorkerPool]:
    """Make the pool for one fit, from an estimator's parameters and joblib's active backend."""
    backend, backend_jobs = _remote_backend()
    workers = thread_count(backend_jobs if n_jobs is None else n_jobs)
    with display.ProgressBar(display.QUIET_SECONDS) as bar:
        progress: Progress | None = None
        if callable(verbose):
            progress = verbose
        elif verbose is None and display.can_draw():
            progress = functools.partial(bar.update, "Training", total=1)
        prints_epochs = bool(verbose) and not callable(verbose)
        with contextlib.closing(WorkerPool(workers, prints_epochs, progress, backend)) as pool:
            yield pool
            pool.finish()
