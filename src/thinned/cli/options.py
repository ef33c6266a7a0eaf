"""Declare the shared options. `--help` imports this, so heavy libraries load only inside functions."""

import contextlib
import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from thinned.cli.terminal import say

if TYPE_CHECKING:
    from thinned.tabular.io import Options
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
    YEAR_FIRST = "year-first"


class Effort(enum.StrEnum):
    QUICK = "quick"
    STANDARD = "standard"
    THOROUGH = "thorough"


class OutlierRule(enum.StrEnum):
    AUTO = "auto"
    KEEP = "keep"


class Loss(enum.StrEnum):
    SQUARED_ERROR = "squared_error"
    ABSOLUTE_ERROR = "absolute_error"
    HUBER = "huber"
    POISSON = "poisson"
    GAMMA = "gamma"
    TWEEDIE = "tweedie"


def _reading(name: str, text: str, metavar: str | None = None, minimum: int | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, min=minimum, rich_help_panel="Reading the file")


def _columns(text: str) -> Any:
    return typer.Option(help=f"{text} Repeatable.", metavar="COL", rich_help_panel="Columns")


def _column(text: str) -> Any:
    return typer.Option(help=text, metavar="COL", rich_help_panel="Columns")


File = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Parquet, xlsx, xls or ods table.")]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Train the networks on the Dask cluster of this scheduler."),
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed the splits, weights and dropout masks.")]
Weight = Annotated[
    str | None, _column("Use this column as sample weights, such as exposure. It is not a feature.")
]
Increasing = Annotated[
    list[str] | None,
    _columns(
        "Monotonic constraint: the prediction, or the probability of the --positive class, "
        "never falls as this column rises."
    ),
]
Decreasing = Annotated[
    list[str] | None,
    _columns(
        "Monotonic constraint: the prediction, or the probability of the --positive class, "
        "never rises as this column rises."
    ),
]
Outliers = Annotated[
    OutlierRule, typer.Option(help="auto leaves out targets that are clearly typos; keep leaves none out.")
]


@dataclasses.dataclass
class Reading:
    """Messages about a file name these options, so a command that reads one takes them all."""

    no_header: Annotated[bool, _reading("--no-header", "Read the first row as data.")] = False
    header_row: Annotated[
        int | None, _reading("--header-row", "Use row N as the header, counting from 1.", "N", 1)
    ] = None
    skip_rows: Annotated[
        str | None,
        _reading(
            "--skip-rows", "Skip rows: 3 skips the first three; 3-3, 2,10-12 or 50- skip those rows.", "ROWS"
        ),
    ] = None
    skip_footer: Annotated[int, _reading("--skip-footer", "Skip the last N rows.", "N", 0)] = 0
    keep_rows: Annotated[
        str | None, _reading("--keep-rows", "Read these rows as data, such as 7, 2,10-12 or all.", "ROWS")
    ] = None
    encoding: Annotated[
        str | None,
        _reading("--encoding", "Set the encoding, such as cp1251. By default it is detected.", "NAME"),
    ] = None
    separator: Annotated[
        str | None, _reading("--separator", "Set the delimiter, such as ';', tab or space.", "CHAR")
    ] = None
    sheet: Annotated[str | None, _reading("--sheet", "Read this sheet of a workbook.", "NAME")] = None
    decimal: Annotated[
        DecimalMark | None, _reading("--decimal", "Set the decimal mark, for numbers such as 1,234.")
    ] = None
    dates: Annotated[
        DateOrder | None, _reading("--dates", "Set the date order, for dates such as 01/02/2024.")
    ] = None
    missing: Annotated[
        list[str] | None,
        _reading("--missing", "Read this word or number as a missing value. Repeatable.", "WORD"),
    ] = None

    def options(self) -> "Options":
        from thinned.tabular.io import Options

        return Options(**vars(self))._replace(missing=tuple(self.missing or ()))


@dataclasses.dataclass
class Roles:
    """These options give the roles of a training file's columns."""

    target: Annotated[
        str, typer.Option(metavar="COL", help="Predict this column: a name, a position from 1, or 'last'.")
    ]
    task: Annotated[
        TaskName | None, typer.Option(help="By default, the task is inferred from the target.")
    ] = None
    drop: Annotated[list[str] | None, _columns("Leave a column out.")] = None
    category: Annotated[
        list[str] | None, _columns("Read a column as categorical, exactly as it is spelled.")
    ] = None
    keep: Annotated[
        list[str] | None, _columns("Use a column that looks like an identifier or a row number.")
    ] = None
    group: Annotated[str | None, _column("Keep rows that share a value in one fold, as GroupKFold does.")] = (
        None
    )
    time: Annotated[
        str | None, _column("Validate on later rows, in the order of these dates or numbers.")
    ] = None

    def read(
        self,
        file: Path,
        reading: Reading,
        outliers: OutlierRule,
        weight: str | None = None,
        directions: Sequence[tuple[str, int]] = (),
    ) -> "Training":
        """Read the training file, and say on standard error how each column was read."""
        from thinned.tabular.training import describe, read_training

        keep = list(self.keep or ())
        if outliers == OutlierRule.KEEP:
            keep.append(self.target)  # Its sentinels stay too.
        training = read_training(
            file,
            self.target,
            reading.options(),
            self.task,
            self.drop or (),
            self.category or (),
            keep,
            self.group,
            self.time,
            weight,
            directions,
        )
        for line in [*describe(training.table.schema, training.source), *training.remarks]:
            say(line)
        return training


def check_coverage(coverage: float | None) -> None:
    if coverage is not None and not 0 < coverage < 1:
        raise ValueError(f"--coverage is a share between 0 and 1, such as 0.9, not {coverage:g}.")


def _answer(name: str, text: str, metavar: str | None = None, minimum: int | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, min=minimum, rich_help_panel="What to write")


@dataclasses.dataclass
class Asked:
    """These options say what `predict` writes."""

    copy: Annotated[
        list[str] | None,
        _answer("--copy", "Copy an input column, such as an ID, to the output. Repeatable.", "COL"),
    ] = None
    reasons: Annotated[
        int | None, _answer("--reasons", "Add each row's N largest feature contributions.", "N", 1)
    ] = None
    top: Annotated[
        int | None, _answer("--top", "Write only the N highest predictions, highest first.", "N", 1)
    ] = None
    threshold: Annotated[
        float | None, _answer("--threshold", "Predict the positive class from this probability up.", "P")
    ] = None
    positive: Annotated[
        str | None,
        _answer("--positive", "Set the positive class for --threshold, --top and --reasons.", "LABEL"),
    ] = None
    sets: Annotated[
        bool, _answer("--sets", "Add the prediction set: the classes that cannot be ruled out.")
    ] = False
    quantiles: Annotated[
        str | None, _answer("--quantiles", "Add these quantiles, such as 0.1,0.5,0.9.", "LEVELS")
    ] = None
    coverage: Annotated[
        float, _answer("--coverage", "Set the coverage of prediction intervals and sets.", "SHARE")
    ] = 0.9
    familiarity: Annotated[
        bool, _answer("--familiarity", "Add a score that is near 0 for an out-of-distribution row.")
    ] = False

    def levels(self) -> list[float]:
        """Parse the levels of the quantiles."""
        words = [] if self.quantiles is None else self.quantiles.split(",")
        with contextlib.suppress(ValueError):
            levels = list(dict.fromkeys(map(float, words)))
            if all(0 < level < 1 for level in levels):
                return levels
        raise ValueError(
            f"--quantiles takes shares between 0 and 1, such as 0.1,0.9, not {self.quantiles!r}."
        )

    def check(self) -> None:
        """Raise ValueError for an option that is wrong for any model."""
        check_coverage(self.coverage)
        self.levels()
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ValueError(f"--threshold is a probability, such as 0.3, not {self.threshold:g}.")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer cannot share options. Here a parameter of one of these classes stands for its fields."""
    own = inspect.signature(command).parameters
    groups = {name: p.annotation for name, p in own.items() if p.annotation in (Reading, Roles, Asked)}
    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in (inspect.signature(groups[name]).parameters.values() if name in groups else [parameter])
    ]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
