"""What a command writes: data, messages, progress and errors."""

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
    """The first of them, and how many more there are."""
    more = f" and {len(items) - limit:,} more" * (len(items) > limit)
    return ", ".join(map(str, items[:limit])) + more


def _abandon(stream: TextIO) -> None:
    """Its reader has gone, as `head` does. Without this, Python's last flush would fail aloud."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str) -> None:
    """One line on standard error, since standard output is for data. The work goes on if nobody reads it."""
    try:
        print(printable(text), file=sys.stderr)
    except BrokenPipeError:
        _abandon(sys.stderr)


def emit(text: str) -> bool:
    """Data on standard output, in UTF-8 whatever the locale. False if nobody reads it any more."""
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        _abandon(sys.stdout)
        return False
    return True


def is_watched() -> bool:
    """Whether messages go to a terminal. Not Rich's is_terminal, which FORCE_COLOR makes true of a log."""
    return sys.stderr.isatty()


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, float, int], None]]:
    """Takes a stage, the steps done and the steps in all. A bar on a terminal, and else a line a stage."""
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4)
    line = bar.add_task("Starting", total=None)
    stages = set()
    is_terminal = is_watched()

    def show(stage: str, done: float, total: int) -> None:
        bar.update(line, description=stage, completed=done, total=total)
        if stage not in stages and not is_terminal:
            say(stage)
        stages.add(stage)

    with bar if is_terminal else contextlib.nullcontext():
        yield show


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
