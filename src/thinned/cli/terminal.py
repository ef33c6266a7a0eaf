"""Write a command's data, messages, progress and errors."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

import typer


def printable(text: str) -> str:
    """A file's own text must not break a line or steer the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)


def listed(items: Sequence[object], limit: int) -> str:
    """Return the first items as text, with a count of the rest."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def _abandon(stream: TextIO) -> None:
    """Its reader has gone, as `head` does. Without this, Python's last flush would fail aloud."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """Write one line to standard error, since standard output is for data. A closed pipe is ignored."""
    try:
        print(printable(text), file=sys.stderr)
    except BrokenPipeError:
        _abandon(sys.stderr)


def emit(text: str) -> bool:
    """Write data to standard output, in UTF-8 whatever the locale. Return False if the pipe is closed."""
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        _abandon(sys.stdout)
        return False
    return True


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float, int], None]]:
    """Yield a callback of a stage, its steps done and its total. Off a terminal, it prints each new stage."""
    from thinned.model import display  # The help must not wait for the package to load.

    if display.can_draw():
        with display.ProgressBar() as bar:
            bar.update("Starting", 0, None)
            yield bar.update
        return
    stages = set()

    def announce(stage: str, done: float, total: int) -> None:
        if stage not in stages:
            stages.add(stage)
            say(stage)

    yield announce


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a mistake into one line and exit status 1, and each warning into one line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            yield
            return
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        except MemoryError:
            problem = "There is not enough memory. Use fewer rows or columns."
        except (ValueError, ImportError) as error:
            problem = str(error)
    say(f"Error: {problem}")
    raise typer.Exit(1)
