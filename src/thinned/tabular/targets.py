"""Read the target column of a training file: its task, its labels or numbers, and the rows that have one."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import MISSING, Cells
from thinned.tabular.columns.kinds import Category, Number
from thinned.tabular.columns.spec import ColumnSpec, settled_styles
from thinned.tabular.frames import Frame
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array

MIN_ROWS = 5
_MAX_SENTINELS = 100  # Only this many distinct values at each end can be sentinels.
MAX_NUMBERED_CLASSES = 20
_NINES = re.compile(r"(-9+|99+)(\.9+)?")
_GREATEST = [2**bits - 1 for bits in (15, 16, 31, 32)]


class Target(NamedTuple):
    y: Array  # It has only the rows that have a target.
    has: Array  # It says for every row whether it has a target.
    task: str
    style: str | None  # It is the decimal mark, if the column shows one.
    note: str
    remarks: list[str]


def task_of(numbers: Array) -> str:
    """Infer the task of a numeric target. A few integers that repeat are classes."""
    distinct = np.unique(numbers)
    is_few = len(distinct) <= min(MAX_NUMBERED_CLASSES, len(numbers) / 3)
    is_whole = (distinct == distinct.round()).all()
    return "classification" if (is_few and is_whole) or len(distinct) == 2 else "regression"


def _spec(cells: Cells, task: str | None, choices: Choices) -> Number | Category:
    name = cells.name
    if name in choices.category and task == "classification":
        return Category(name, exact=True)
    spec = ColumnSpec.of(cells, choices)
    if spec.is_ordered and not spec.is_number and task is None:
        raise ValueError(
            f"The target {name!r} holds {spec.plural}. Make it a number, such as days, or a class."
        )
    if task == "regression" and not isinstance(spec, Number):
        spec = Number(name, units=spellings.units_of(cells.words))
        if not spec.fits(cells).any():
            example = f", such as {cells.words[0][:40]!r}" if cells.words else ""
            raise ValueError(
                f"Regression needs numbers, and {name!r} holds others{example}. Leave out --task."
            )
    if not isinstance(spec, Number) or (task == "classification" and not Number(name).fits(cells).all()):
        return Category(name)
    return spec


def _style(spec: ColumnSpec, cells: Cells, frame: Frame, choices: Choices) -> str | None:
    columns = [(spec, cells)]
    if len(spec.possible_styles(cells, choices)) > 1:  # The other columns may show the style.
        others = (Cells(name, vector, choices.missing) for name, vector in zip(*frame[:2], strict=True))
        columns += [(ColumnSpec.of(other, choices), other) for other in others]
    return settled_styles(columns, choices)[0]


def _labels(cells: Cells, exact: bool) -> Array:
    """Return each row's label, or "". R's NA is missing, except among two labels or codes such as EU."""
    if exact:
        return np.array(cells.texts, object)[cells.codes]
    usual = cells.categories(exact)
    blanks = spellings.WRITTEN_FOR_MISSING
    others = set(usual) - {MISSING, *blanks}
    if len(others) < 2:
        labels = [text if text in blanks else label for text, label in zip(cells.texts, usual, strict=True)]
    elif "NA" in cells.texts and all(re.fullmatch("[A-Z]{2}", label) for label in others):
        raise ValueError(
            f"In the target {cells.name!r}, 'NA' may be a class or a missing value. "
            f"Pass --category {cells.name!r} or --missing NA."
        )
    else:
        labels = [MISSING if label in blanks else label for label in usual]
    return np.array(labels, object)[cells.codes]


def _is_nines(number: float) -> bool:
    return bool(_NINES.fullmatch(f"{round(number, 4):.15g}"))  # The rounding undoes a float32's error.


def _sentinels(numbers: Array) -> list[float]:
    """Return the repeated values, such as -999 or 65535, that look made up and lie far from all others."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    # Only the ends can lie far from the others.
    is_at_an_end = np.ones(len(values), bool)
    is_at_an_end[_MAX_SENTINELS:-_MAX_SENTINELS] = False
    repeated = values[(counts > 1) & is_at_an_end]
    suspects = [x for x in repeated if x in _GREATEST or _is_nines(x)]
    if (values > -100).sum() >= 10:
        suspects += [x for x in repeated if x <= -100 and x % 1 == 0]
    rest = np.setdiff1d(values, suspects)
    if len(rest) < 2:
        return []
    spread = rest[-1] - rest[0]
    floor = 0 if rest[0] >= 0 else rest[0] - 2 * spread
    return sorted({float(x) for x in suspects if not floor <= x <= rest[-1] + 3 * spread})


def _numbers(spec: Number, cells: Cells, task: str | None, choices: Choices) -> tuple[Array, list[float]]:
    """Return the targets with NaN where they are missing, and the sentinels that were read as missing."""
    numbers = spec.training_values(cells, choices, [] if task else ["--task classification"])
    sentinels = [] if spec.name in choices.keep else _sentinels(numbers)
    others = np.where(np.isin(numbers, sentinels), np.nan, numbers)
    for x in sentinels:
        # Only -99 or more nines, in a target that is otherwise never negative, is no real value.
        if x > -99 or not _is_nines(x) or np.nanmin(others) < 0:
            raise ValueError(
                f"In the target {spec.name!r}, {x:.15g} repeats far from all other values. Pass "
                f"--missing {x:.15g} if it marks a missing value, or else --keep {spec.name!r}."
            )
    return others, sentinels


def read_weights(frame: Frame, index: int, choices: Choices) -> Array:
    """Return the sample weights in that column. Every row needs a number of 0 or more."""
    name = frame.names[index]
    cells = Cells(name, frame.columns[index], choices.missing, frame.row_numbers)
    spec = Number(name, units=spellings.units_of(cells.words))
    has_only_words = not (cells.is_typed or cells.plain or spec.fits(cells).any())
    if cells.days is not None or has_only_words:
        raise ValueError(f"--weight needs numbers, and {name!r} holds others. Choose another column.")
    spec.style = _style(spec, cells, frame, choices)
    weights = spec.training_values(cells, choices, [])
    for is_bad, fault in ((np.isnan(weights), "no weight"), (weights < 0, "a negative weight")):
        if is_bad.any():
            row = cells.row_numbers[int(is_bad.argmax())]
            raise ValueError(
                f"Row {row} has {fault} in {name!r}. Give it a number of 0 or more, "
                f"or pass --skip-rows {row}-{row}."
            )
    if not weights.any():
        raise ValueError(f"Every weight in {name!r} is 0. Choose another column for --weight.")
    return weights


def read_target(frame: Frame, index: int, task: str | None, choices: Choices) -> Target:
    """Read the target, and infer the `task` if it is None. An unusable target raises ValueError."""
    name = frame.names[index]
    task = task or ("classification" if name in choices.category else None)
    cells = Cells(name, frame.columns[index], choices.missing, frame.row_numbers)
    spec = _spec(cells, task, choices)
    remarks = []
    sentinels: list[float] = []
    if isinstance(spec, Number):
        spec.style = _style(spec, cells, frame, choices)
        values, sentinels = _numbers(spec, cells, task, choices)
        has = ~np.isnan(values)
    else:
        values = _labels(cells, spec.exact)
        has = values != MISSING
    if not has.all():
        remarks.append(f"{(~has).sum():,} of {len(has):,} rows have no target, and are left out.")
    if has.sum() < MIN_ROWS:
        raise ValueError(f"Only {has.sum()} rows have a {name!r}. Training needs {MIN_ROWS} or more.")
    # This goes into the note, which is saved, so that `show` and the report have it too.
    left_out = "".join(f"; {x:g} is taken as missing (--keep {name!r} keeps it)" for x in sentinels)
    y = values[has]
    style = spec.style if len(spec.possible_styles(cells, choices)) == 1 else None
    task = task or (task_of(y) if spec.is_number else "classification")
    codes, distinct = pd.factorize(y)
    if len(distinct) < 2:
        raise ValueError(f"The target {name!r} is the same in every row. Choose another --target.")
    if task == "regression":
        note = ", in ".join(["the target: regression", *spec.units])
        return Target(y, has, task, style, note + left_out, remarks)
    if len(distinct) > max(MAX_NUMBERED_CLASSES, len(y) / 2):
        raise ValueError(
            f"The target {name!r} has {len(distinct):,} classes in {len(y):,} rows, too many to learn. "
            "Choose another --target, or for numbers --task regression."
        )
    note = f"the target: classification, {len(distinct):,} classes"
    spelled = np.array(cells.texts, object)[cells.codes[has]]
    if spec.is_number:  # A class keeps its first spelling, though 1 and 1.0 are one class.
        y = spelled[np.unique(codes, return_index=True)[1]][codes]
        if len(distinct) > 2:
            note += " (for an amount, pass --task regression)"
    elif doubt := next((label for label in distinct if label.casefold() in spellings.NOT_AVAILABLE), None):
        note += f" ({doubt!r} is one; --missing {doubt!r} leaves its rows out)"
    if (merged := spelled != y).any():
        pair = f"{y[merged][0][:40]!r} and {spelled[merged][0][:40]!r}"
        remarks.append(f"In {name!r}, {pair} are one class (--category keeps them apart).")
    return Target(y, has, task, style, note + left_out, remarks)
