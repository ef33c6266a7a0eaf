"""What a fit needs of Dask beyond joblib's backend. Only a fit on a cluster imports this module."""

import contextlib
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from distributed import Client, WorkerPlugin, get_worker
from joblib._dask import DaskDistributedBackend


class ClusterBackend(DaskDistributedBackend):  # type: ignore[misc]
    """joblib's Dask backend, which by itself waits for ever for a task that the scheduler has given up."""

    @classmethod
    def like(cls, backend: Any) -> "ClusterBackend":
        """Return a backend with the client and the options of the user's backend."""
        timeout = backend.wait_for_workers_timeout
        return cls(client=backend.client, wait_for_workers_timeout=timeout, **backend.submit_kwargs)

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Future[Any]:
        def report_failure(future: Future[Any]) -> None:
            if cause := future.exception():
                error = ChildProcessError(
                    "The cluster could not run a task. Check that its workers have enough memory and this "
                    f"version of thinned. Dask says: {cause}"
                )
                callback(error)

        future: Future[Any] = super().submit(func, callback)
        future.add_done_callback(report_failure)
        return future


class Broadcast(WorkerPlugin):
    """A worker's copy of the data of a fit.

    The scheduler sends a plugin once to each worker, and to any that joins later. Scattered data would not
    do: it is lost with the workers that hold it, and Dask drops its replicas between the stages of a fit.
    """

    def __init__(self, data: Any) -> None:
        self.data = data

    def setup(self, worker: Any) -> None:
        self.stop = threading.Event()

    def teardown(self, worker: Any) -> None:
        """Dask cannot cancel a running task, so those of a fit that has ended must stop themselves."""
        self.stop.set()


@contextlib.contextmanager
def broadcast(client: Client, data: Any) -> Iterator[str]:
    """Keep the data on every worker, and give the name under which `received` finds it there."""
    name = f"thinned-{uuid.uuid4().hex}"
    try:
        client.register_plugin(Broadcast(data), name=name)
        yield name
    finally:
        # A worker that has just died must not cost the fit its result, or hide the fit's own error.
        with contextlib.suppress(OSError, ValueError):
            client.unregister_worker_plugin(name)  # type: ignore[no-untyped-call]


def received(name: str) -> Broadcast:
    """Return this worker's copy of a broadcast."""
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, Broadcast)
    return plugin


def is_in_task() -> bool:
    """Whether this thread is running a task of a Dask worker."""
    try:
        get_worker()
    except ValueError:
        return False
    return True
