"""The options that commands share. `--help` imports this, so heavy libraries load only inside functions."""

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
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the splits, weights and masks.")]
Weight = Annotated[
    str | None, _column("Count each row by this number, such as the exposure of a rate. Not a feature.")
]
Increasing = Annotated[list[str] | None, _columns("The prediction never falls as this column rises.")]
Decreasing = Annotated[list[str] | None, _columns("The prediction never rises as this column rises.")]
Outliers = Annotated[OutlierRule, typer.Option(help="With keep, no distant target is left out as a typo.")]


@dataclasses.dataclass
class Reading:
    """Messages about a file name these options, so a command that reads one takes them all."""

    no_header: Annotated[bool, _reading("--no-header", "The first row is data.")] = False
    header_row: Annotated[int | None, _reading("--header-row", "The header's row, from 1.", "N", 1)] = None
    skip_rows: Annotated[
        str | None,
        _reading("--skip-rows", "3 is the first three; 3-3, 2,10-12 or 50- are those rows.", "ROWS"),
    ] = None
    skip_footer: Annotated[int, _reading("--skip-footer", "Skip the last N rows.", "N", 0)] = 0
    keep_rows: Annotated[
        str | None, _reading("--keep-rows", "Rows that are data, such as 7, 2,10-12 or all.", "ROWS")
    ] = None
    encoding: Annotated[
        str | None, _reading("--encoding", "Such as cp1251. Detected unless given.", "NAME")
    ] = None
    separator: Annotated[str | None, _reading("--separator", "Such as ';', tab or space.", "CHAR")] = None
    sheet: Annotated[str | None, _reading("--sheet", "The sheet of a workbook.", "NAME")] = None
    decimal: Annotated[DecimalMark | None, _reading("--decimal", "Settles 1.234 against 1,234.")] = None
    dates: Annotated[DateOrder | None, _reading("--dates", "Settles 01/02/2024.")] = None
    missing: Annotated[
        list[str] | None, _reading("--missing", "A word for a missing value. Repeatable.", "WORD")
    ] = None

    def options(self) -> "Options":
        from thinned.tabular.io import Options

        return Options(**vars(self))._replace(missing=tuple(self.missing or ()))


@dataclasses.dataclass
class Roles:
    """What the columns of a training file are for."""

    target: Annotated[str, typer.Option(metavar="COL", help="What to predict: a name, a position or 'last'.")]
    task: Annotated[TaskName | None, typer.Option(help="Inferred from the target unless given.")] = None
    drop: Annotated[list[str] | None, _columns("Leave a column out.")] = None
    category: Annotated[list[str] | None, _columns("Read it as categories, as they are spelled.")] = None
    keep: Annotated[list[str] | None, _columns("Use a column that would be left out.")] = None
    group: Annotated[str | None, _column("Hold out together the rows that share a value.")] = None
    time: Annotated[str | None, _column("Hold out later rows, by these dates or numbers.")] = None

    def read(
        self,
        file: Path,
        reading: Reading,
        outliers: OutlierRule,
        weight: str | None = None,
        directions: Sequence[tuple[str, int]] = (),
    ) -> "Training":
        """It says on standard error how it read each column."""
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
    """What `predict` is to write."""

    copy: Annotated[
        list[str] | None, _answer("--copy", "An input column, as it was written. Repeatable.", "COL")
    ] = None
    reasons: Annotated[int | None, _answer("--reasons", "Each row's N strongest reasons.", "N", 1)] = None
    top: Annotated[int | None, _answer("--top", "Only the N highest rows, highest first.", "N", 1)] = None
    threshold: Annotated[
        float | None, _answer("--threshold", "Predict the positive class from this probability up.", "P")
    ] = None
    positive: Annotated[
        str | None, _answer("--positive", "The class for --threshold, --top and --reasons.", "LABEL")
    ] = None
    sets: Annotated[bool, _answer("--sets", "The classes that cannot be ruled out.")] = False
    quantiles: Annotated[str | None, _answer("--quantiles", "Such as 0.1,0.5,0.9.", "LEVELS")] = None
    coverage: Annotated[
        float, _answer("--coverage", "The share of true values that intervals and sets hold.", "SHARE")
    ] = 0.9
    familiarity: Annotated[bool, _answer("--familiarity", "Near 0 for a row unlike any in training.")] = False

    def levels(self) -> list[float]:
        """Of the quantiles."""
        words = [] if self.quantiles is None else self.quantiles.split(",")
        with contextlib.suppress(ValueError):
            levels = list(dict.fromkeys(map(float, words)))
            if all(0 < level < 1 for level in levels):
                return levels
        raise ValueError(
            f"--quantiles takes shares between 0 and 1, such as 0.1,0.9, not {self.quantiles!r}."
        )

    def check(self) -> None:
        """What is wrong for any model raises ValueError."""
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
