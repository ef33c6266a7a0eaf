"""The joblib backend on which a fit runs unless the user has chosen processes or a cluster."""

import collections
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import ParallelBackendBase


class ThreadBackend(ParallelBackendBase):  # type: ignore[misc]
    """Threads, among which is the caller's. It serves one call of `Parallel`, with `pre_dispatch="all"`.

    joblib's own threading backend polls for results every 10 ms, which is as long as a whole `partial_fit`.
    It also leaves its threads running after an error, and fails in a process that may start no more.
    This one sets `stop` at the first error or Ctrl-C, and waits for the tasks, which must watch that event.
    """

    uses_threads = True
    supports_sharedmem = True

    def __init__(self, stop: threading.Event) -> None:
        super().__init__(nesting_level=0)
        self._stop = stop
        self._waiting: collections.deque[tuple[Callable[[], Any], Future[Any]]] = collections.deque()
        self._helpers: list[threading.Thread] = []
        self._errors: list[BaseException] = []

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def submit(self, func: Callable[[], Any], callback: Callable[[Any], None]) -> Future[Any]:
        future: Future[Any] = Future()
        future.add_done_callback(callback)
        self._waiting.append((func, future))
        return future

    def retrieve_result(self, out: Future[Any], timeout: float | None = None) -> Any:
        """The first call runs all the tasks, so that the later ones have nothing to wait for."""
        if self._waiting:
            self._start_helpers(self.parallel.n_jobs - 1)
            self._work()
            self._join()
        if self._errors:
            raise self._errors[0]  # The later errors only say that their tasks were stopped.
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self._stop.set()
        self._join()

    def _start_helpers(self, number: int) -> None:
        with contextlib.suppress(RuntimeError):  # A process at its limit of threads manages with fewer.
            for _ in range(number):
                helper = threading.Thread(target=self._work, name="thinned")
                helper.start()
                self._helpers.append(helper)

    def _work(self) -> None:
        while not self._stop.is_set():
            try:
                func, future = self._waiting.popleft()
            except IndexError:
                return
            try:
                future.set_result(func())
            except BaseException as error:
                self._errors.append(error)
                self._stop.set()

    def _join(self) -> None:
        for helper in self._helpers:
            helper.join()
