"""Progress on standard error: a bar on a terminal, and elsewhere a line for each epoch if asked."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


class Display:
    def __init__(
        self, first_epoch: int, epochs: int, bar: "Progress | None" = None, lines: bool = False
    ) -> None:
        self._first = first_epoch
        self._epochs = epochs
        self._bar = bar
        self._lines = lines
        self._done = 0
        self._validation = ""
        self._task = bar.add_task("", total=epochs) if bar else None

    def _text(self, epoch: int, loss: float) -> str:
        return f"epoch {epoch}/{self._epochs}  loss {loss:.4g}{self._validation}"

    def advance(self, epochs: float, loss: float) -> None:
        if self._bar and self._task is not None:
            text = self._text(self._done + 1, loss)
            self._bar.update(self._task, completed=epochs - self._first, description=text)

    def end_epoch(self, loss: float, val_loss: float | None) -> None:
        self._done += 1
        self._validation = "" if val_loss is None else f"  validation {val_loss:.4g}"
        if self._bar and self._task is not None:
            self._bar.update(self._task, description=self._text(self._done, loss))
        elif self._lines:
            print(self._text(self._done, loss), file=sys.stderr)


@contextlib.contextmanager
def showing(verbose: bool | None, first_epoch: int, epochs: int) -> Iterator[Display]:
    if (verbose is None or verbose) and sys.stderr is not None and sys.stderr.isatty():
        from rich.console import Console  # only a terminal pays for this import
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), redirect_stdout=False, refresh_per_second=4) as bar:
            yield Display(first_epoch, epochs, bar)
    else:
        yield Display(first_epoch, epochs, lines=bool(verbose))
