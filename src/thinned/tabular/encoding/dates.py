"""The periodic parts of a date, such as its weekday, are one-hot encoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding.block import Block, Entries, Style
from thinned.tabular.parsed import Array, Tensor, Values

PARTS = ("month", "weekday", "hour", "day_in_year")
NO_DATE = -1  # This stands for any part of a missing date.
_HOUR = 3_600_000  # This is in milliseconds.
_DAY = 24 * _HOUR
_LAST_DAY = 1231  # No part is greater than 31 December.
# Flags for hundreds of days learn noise. So a day must have come in so many years, or have so many rows.
_MIN_YEARS = 5
_MIN_ROWS_IN_DAY = 30


def calendar(days: Array, part: str) -> Array:
    """Return the month from 1, weekday from 0 for Monday, hour, or day in the year, of days since 1970.

    The day in the year is 100 times the month plus the day, so that a leap year does not shift a holiday.
    """
    known = np.abs(days) < 1e10
    moments = np.rint(np.where(known, days, 0) * _DAY).astype(np.int64)
    if part == "hour":
        numbers = moments // _HOUR % 24
    elif part == "weekday":
        numbers = (moments // _DAY + 3) % 7
    else:
        months = moments.view("M8[ms]").astype("M8[M]")
        numbers = months.view(np.int64) % 12 + 1
        if part == "day_in_year":
            first_days = months.astype("M8[D]").view(np.int64)
            numbers = 100 * numbers + moments // _DAY - first_days + 1
    return np.where(known, numbers, NO_DATE)


def _levels(days: Array, part: str) -> tuple[list[int], bool]:
    """Return the values of a part that get a flag each, and whether the others share one."""
    found, counts = np.unique(calendar(days, part), return_counts=True)
    if part != "day_in_year":
        levels = found[counts > 1].tolist()  # One row teaches nothing about a level but that row.
        return levels, len(levels) < len(found)
    dates = np.unique(np.floor(days))
    years = np.bincount(calendar(dates, part).clip(0), minlength=_LAST_DAY + 1)[found.clip(0)]
    is_frequent = (years >= _MIN_YEARS) | (counts >= _MIN_ROWS_IN_DAY)
    # The month's flag stands for a rare day, and for a day that is the only one of its month.
    _, months, days_in_month = np.unique(found // 100, return_inverse=True, return_counts=True)
    return found[is_frequent & (days_in_month[months] > 1)].tolist(), False


@dataclass(eq=False)
class DateBlock(Block):
    """A date's month, weekday, hour and day in the year in UTC are categories. It is also a number."""

    NAME = "dates"

    columns: list[int]  # It has an entry for each part, as the other lists do.
    parts: list[str]
    levels: list[list[int]]
    has_rare: list[bool]

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        block = cls([], [], [], [])
        for column in specs:
            for part in PARTS:
                levels, has_rare = _levels(values.numbers[:, column], part)
                if len(levels) + has_rare > 1:
                    block.columns.append(column)
                    block.parts.append(part)
                    block.levels.append(levels)
                    block.has_rare.append(has_rare)
        return block

    @functools.cached_property
    def sources(self) -> Array:
        widths = [len(levels) + rare for levels, rare in zip(self.levels, self.has_rare, strict=True)]
        return np.repeat(np.array(self.columns, np.int64), widths)

    @functools.cached_property
    def _inputs(self) -> list[Array]:
        """Return, for each part, the input that each of its values sets, or -1. NO_DATE finds the last."""
        tables = []
        start = 0
        for levels, has_rare in zip(self.levels, self.has_rare, strict=True):
            table = np.full(_LAST_DAY + 2, start + len(levels) if has_rare else -1, np.int32)
            tables.append(table)
            table[levels] = start + np.arange(len(levels))
            start += len(levels) + has_rare
        return tables

    def entries(self, values: Values) -> Entries:
        parts = zip(self._inputs, self.columns, self.parts, strict=True)
        indices = np.stack(
            [inputs[calendar(values.numbers[:, k], part)] for inputs, k, part in parts], axis=1
        )
        return Entries(np.maximum(indices, 0), (indices >= 0).astype(np.float32))

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        flags = []
        for inputs, column, part in zip(self._inputs, self.columns, self.parts, strict=True):
            days = columns([column])
            known = days.op("Abs").op("Less", 1e10, dtype=bool)
            moments = (days.where(known) * float(_DAY)).op("Round")
            number = _exported_part(moments, part).where(known, len(inputs) - 1).cast(np.int64)
            index = days.graph.constant(inputs, np.int64).op("Gather", number)
            flags.append(index.op("Equal", np.unique(inputs[inputs >= 0]), dtype=bool))
        return flags[0].op("Concat", *flags[1:], axis=1).cast(np.float32)


def _exported_part(moments: Tensor, part: str) -> Tensor:
    """Compute `calendar` of whole milliseconds in float64. Months use Howard Hinnant's civil_from_days."""

    def quotient(x: Tensor, divisor: int) -> Tensor:
        return ((x + 0.5) / float(divisor)).op("Floor")  # The half keeps rounding away from whole numbers.

    def remainder(x: Tensor, divisor: int) -> Tensor:
        return x - quotient(x, divisor) * float(divisor)

    if part == "hour":
        return remainder(quotient(moments, _HOUR), 24)
    days = quotient(moments, _DAY)
    if part == "weekday":
        return remainder(days + 3.0, 7)
    in_era = remainder(days + 719_468.0, 146_097)  # Eras of 400 years start on 1 March.
    year = quotient(
        in_era - quotient(in_era, 1460) + quotient(in_era, 36_524) - quotient(in_era, 146_096), 365
    )
    in_year = in_era - (year * 365.0 + quotient(year, 4) - quotient(year, 100))
    since_march = quotient(in_year * 5.0 + 2.0, 153)
    month = remainder(since_march + 2.0, 12) + 1.0
    if part == "month":
        return month
    return month * 100.0 + in_year - quotient(since_march * 153.0 + 2.0, 5) + 1.0
