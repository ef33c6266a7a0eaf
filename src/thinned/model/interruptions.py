"""Keeps signals and other threads from seeing a model in the middle of a step."""

import contextlib
import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Self

_Handler = Callable[[int, FrameType | None], object]
# Ctrl-C, and what schedulers and containers send before they stop a job.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class _Terminated(SystemExit):
    """Leaves the `with` block in order, so that a progress bar gives the terminal back."""


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated(128 + number)


_SIGACTION_BYTES = 512  # more than any system's `struct sigaction`, which is only ever copied here
_sigaction = ctypes.CDLL(None).sigaction if os.name == "posix" else None


def _c_handler_restorer(number: int) -> Callable[[], object]:
    """Return a function that puts back the system's present handler of the signal.

    `signal.signal` overwrites a handler that a library such as polars or faulthandler has installed in C,
    and `signal.getsignal` cannot see one.
    """
    if _sigaction is None:
        return lambda: None
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    return functools.partial(_sigaction, number, action, None)


def _swap_python_handler(number: int, handler: _Handler) -> None:
    """Replace one Python function by another. A handler in C stays in front, and passes the signal on."""
    restore = _c_handler_restorer(number)
    try:
        signal.signal(number, handler)
    finally:
        restore()


class HeldSignals:
    """Inside the `with` block, signal handlers wait for `deliver`. A second Ctrl-C does not wait.

    With `hold_termination`, a SIGTERM that has no handler waits too, and then ends the process.
    """

    def __init__(self, hold_termination: bool) -> None:
        self.pending: list[int] = []
        self._hold_termination = hold_termination
        self._handlers: dict[int, _Handler] = {}
        self._process = os.getpid()

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self  # Python runs handlers in the main thread only
        for number in _SIGNALS:
            handler = signal.getsignal(number)
            if number == signal.SIGTERM and handler == signal.SIG_DFL and self._hold_termination:
                # A handler in C would not pass this one on to Python, so it steps aside until the end.
                self._restore_termination = _c_handler_restorer(number)
                self._handlers[number] = _terminate
                signal.signal(number, self._hold)
            elif callable(handler):
                self._handlers[number] = handler
                _swap_python_handler(number, self._hold)
        return self

    def _hold(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:  # a callback's forked child would never deliver it
            self._restore()
            signal.raise_signal(number)
        elif number not in self.pending:
            self.pending.append(number)
        elif number == signal.SIGINT:  # for a user's layer that never returns
            self.pending.remove(number)
            self._handlers[number](number, frame)

    def deliver(self) -> None:
        while self.pending:
            number = self.pending.pop(0)
            self._handlers[number](number, None)

    def _restore(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) != self._hold:  # a callback has set another
                continue
            if handler is _terminate:
                signal.signal(number, signal.SIG_DFL)
                self._restore_termination()
            else:
                _swap_python_handler(number, handler)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._restore()
        is_due = signal.SIGTERM in self.pending and self._handlers[signal.SIGTERM] is _terminate
        if kind is _Terminated or is_due:
            signal.raise_signal(signal.SIGTERM)  # a container's first process outlives it, and exits
        self.deliver()


class Turns:
    """Lets steps and saves of one model take turns."""

    def __init__(self) -> None:
        self.training = threading.Lock()  # held for a whole run
        self._next = threading.Lock()  # held while waiting, so that a stream of steps cannot starve a save
        self._current = threading.RLock()  # Only its owner can release it.
        self._threads_inside: set[int] = set()

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        thread = threading.get_ident()
        if thread in self._threads_inside:
            raise RuntimeError(
                "The model is in the middle of a step, and cannot be saved now. Save it from a Callback, "
                "or pass checkpoint= to train."
            )
        try:
            self._threads_inside.add(thread)
            with self._next:
                self._current.acquire()
            yield
        finally:
            with contextlib.suppress(RuntimeError):  # Ctrl-C came before its turn.
                self._current.release()
            self._threads_inside.discard(thread)
