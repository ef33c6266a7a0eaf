"""One thread for NumPy's products. On small matrices more gain nothing, and on a busy machine they spin."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

_controller = functools.cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


class _OneThread:
    """The limit is the whole process's, so the first caller sets it and the last one lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callers = 0
        self._limit = contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._callers:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._callers += 1
        try:
            yield
        finally:
            with self._lock:
                self._callers -= 1
                if not self._callers:
                    self._limit.close()


one_thread = _OneThread()
