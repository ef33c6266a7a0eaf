"""Progress on standard error: the package's one bar, and a line for each epoch where no bar can be drawn."""

import contextlib
import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 2.0  # A fit or a study that ends sooner draws no bar.


def can_draw() -> bool:
    """Return whether to draw a bar here. Workers draw none, as their bars would overwrite each other."""
    is_main = threading.current_thread() is threading.main_thread() and not multiprocessing.parent_process()
    # Rich's own is_terminal will not do, because FORCE_COLOR makes it true of a log.
    return is_main and sys.stderr is not None and sys.stderr.isatty()


class ProgressBar:
    """A context manager that draws a bar from the first update after `delay` seconds.

    A `transient` bar is erased at the end. Only one thread at a time may update it.
    """

    def __init__(self, delay: float = 0.0, transient: bool = True) -> None:
        self._due = time.monotonic() + delay
        self._transient = transient
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, description: str, done: float, total: float | None) -> None:
        """Show that `done` steps of `total` are done. None stands for an unknown total."""
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], description=description, completed=done, total=total)
        elif time.monotonic() >= self._due:
            from rich.console import Console  # Only a program that draws pays for this import.
            from rich.progress import Progress

            self._bar = Progress(
                console=Console(stderr=True),
                transient=self._transient,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            self._bar.add_task(description, total=total)
            self.update(description, done, total)
            self._bar.start()


class Display:
    """What `Model.train` shows of its epochs."""

    def __init__(
        self, first_epoch: int, epochs: int, bar: ProgressBar | None = None, lines: bool = False
    ) -> None:
        self._first = first_epoch
        self._epochs = epochs
        self._bar = bar
        self._lines = lines
        self._done = 0
        self._validation = ""

    def _text(self, epoch: int, loss: float) -> str:
        return f"epoch {epoch}/{self._epochs}  loss {loss:.4g}{self._validation}"

    def advance(self, epochs: float, loss: float) -> None:
        if self._bar:
            self._bar.update(self._text(self._done + 1, loss), epochs - self._first, self._epochs)

    def end_epoch(self, loss: float, val_loss: float | None) -> None:
        self._done += 1
        self._validation = "" if val_loss is None else f"  validation {val_loss:.4g}"
        if self._bar:
            self._bar.update(self._text(self._done, loss), self._done, self._epochs)
        elif self._lines:
            print(self._text(self._done, loss), file=sys.stderr)


@contextlib.contextmanager
def showing(verbose: bool | None, first_epoch: int, epochs: int) -> Iterator[Display]:
    if (verbose is None or verbose) and can_draw():
        with ProgressBar(transient=False) as bar:
            yield Display(first_epoch, epochs, bar)
    else:
        yield Display(first_epoch, epochs, lines=bool(verbose))
