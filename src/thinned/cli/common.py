"""What the commands share. `--help` imports this, so heavy libraries load only inside functions."""

import contextlib
import enum
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from thinned.tabular.training import Training


class TaskName(enum.StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


class DecimalMark(enum.StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(enum.StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


def _reading(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Reading the file")


File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Parquet or xlsx table.")]
Target = Annotated[str, typer.Option(metavar="COL", help="What to predict: a name, a position or 'last'.")]
Drop = Annotated[list[str] | None, typer.Option(metavar="COL", help="Leave a column out. Repeatable.")]
Task = Annotated[TaskName | None, typer.Option(help="Inferred from the target unless given.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the splits, weights and masks.")]
# Messages about a file name these options, so a command that reads one takes them all.
NoHeader = Annotated[bool, _reading("--no-header", "The first row is data.")]
Encoding = Annotated[str | None, _reading("--encoding", "Such as cp1252. Detected unless given.", "NAME")]
Separator = Annotated[str | None, _reading("--separator", "Such as ';', tab or space.", "CHAR")]
Sheet = Annotated[str | None, _reading("--sheet", "The sheet of an xlsx file.", "NAME")]
Decimal = Annotated[DecimalMark | None, _reading("--decimal", "Settles 1.234 against 1,234.")]
Dates = Annotated[DateOrder | None, _reading("--dates", "Settles 01/02/2024.")]
Missing = Annotated[
    list[str] | None, _reading("--missing", "A word for a missing value. Repeatable.", "WORD")
]
Category = Annotated[list[str] | None, _reading("--category", "Read it as categories. Repeatable.", "COL")]
Keep = Annotated[
    list[str] | None, _reading("--keep", "Use a column that would be left out. Repeatable.", "COL")
]


def printable(text: str) -> str:
    """A file's own text must not break a line or steer the terminal."""
    return "".join(c if c.isprintable() else " " if c.isspace() else repr(c)[1:-1] for c in text)


def say(text: str) -> None:
    """One line on standard error, since standard output is for data."""
    print(printable(text), file=sys.stderr)


def emit(text: str) -> None:
    """Data on standard output, in UTF-8 whatever the locale. Flushed, so that a closed pipe shows here."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn a mistake into one line and exit status 1, and each warning into one line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        try:
            yield
            return
        except BrokenPipeError:
            # The reader has all it wants. Without this, Python's last flush would fail aloud.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        except MemoryError:
            problem = "There is not enough memory. Use fewer rows or columns."
        except (ValueError, ImportError) as error:
            problem = str(error)
    say(f"Error: {problem}")
    raise typer.Exit(1)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Before any work: each output can be written, and is neither an input nor another output."""
    taken = list(inputs)
    for output in filter(None, outputs):
        for other in taken:
            linked = output.exists() and other.exists() and output.samefile(other)
            if linked or os.path.realpath(output) == os.path.realpath(other):
                raise ValueError(f"Writing {output} would replace {other}. Choose another name.")
        if output.is_dir():
            raise ValueError(f"{output} is a folder. Give the name of a file.")
        if not output.parent.is_dir():
            raise ValueError(f"The folder {output.parent} does not exist. Make it, or choose another.")
        if not output.exists() and not os.access(output.parent, os.W_OK):
            raise ValueError(f"The folder {output.parent} cannot be written to. Choose another.")
        taken.append(output)


def check_standard_output(inputs: Iterable[Path]) -> None:
    """`>> FILE` would feed predictions back into the file that is being read."""
    for path in inputs:
        with contextlib.suppress(OSError):  # no such input, or an output that is no file
            if path.is_file() and os.path.samestat(os.fstat(sys.stdout.fileno()), path.stat()):
                raise ValueError(f"The output is redirected to the input {path}. Choose another name.")


def load_training(
    file: Path,
    target: str,
    *,
    drop: Iterable[str] | None = (),
    task: str | None = None,
    no_header: bool = False,
    encoding: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    missing: Iterable[str] | None = (),
    category: Iterable[str] | None = (),
    keep: Iterable[str] | None = (),
) -> "Training":
    """A file's `.X`, `.y` and `.task`, and the `.source` to keep as an estimator's `source_`.

    It says on standard error how it read each column.
    """
    from thinned.tabular.files import Options
    from thinned.tabular.training import describe, read_training

    options = Options(no_header, encoding, separator, sheet, decimal, dates, tuple(missing or ()))
    training = read_training(
        file, target, options, task, *(list(given or ()) for given in (drop, category, keep))
    )
    for line in describe(training.source):
        say(line)
    return training
