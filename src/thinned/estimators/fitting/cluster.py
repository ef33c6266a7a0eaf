"""What a fit needs of Dask beyond joblib's backend. Only a fit on a cluster imports this module."""

import contextlib
import threading
import uuid
from collections.abc import Iterator
from typing import Any

from distributed import Client, WorkerPlugin, get_worker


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
    """The copy that this worker has of a broadcast."""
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
