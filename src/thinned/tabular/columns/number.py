"""Parse numeric columns, and tell them from codes and row numbers."""

import re
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thinned.tabular.columns import spellings, times
from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.ordered import MAX_WORDS, Ordered, mostly, surely_not_mostly
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.columns.unused import Unused
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array, Tensor

_MANY = 20  # A column with fewer distinct values does as well as categories.
_COUNTER_NAME = re.compile(
    r"unnamed: 0(\.\d+)?|\.+1|#|index|idx|level_0|obs|case|serial|record|subject"
    r"|(.*[\W_])?id([\W_]*(no\.?|num(ber)?|code))?|.*(?-i:[a-z]I[dD])"
    r"|(customer|client|user|member|account|order|invoice|ticket|patient|employee)[ _.]*(id|no\.?|num(ber)?)"
    r"|row[ _.]?(names?|num(ber)?)?|(s[lr]?|row|serial|case)?[ _.]*no\.?",
    re.IGNORECASE,
)
_BOUND = re.compile(r"[<>≤≥]=? ?\d+|\d+\+")
_LONG_CODE = re.compile(r"-?\d{16,}")  # A float64 keeps only 15 digits.


class Number(Ordered):
    kind = "number"
    priority = 2
    is_number = True
    styles = spellings.MARKS
    style_option = "decimal"

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        if cells.is_timedelta:
            return cls(cells.name, units=["days"])
        if cells.numbers is not None or cells.plain:
            return None if _are_long_codes(cells) else cls(cells.name)
        if not cells.is_written or _are_postcodes(cells.words) or _are_long_codes(cells):
            return None
        # The unit of a lone cell may be any remark, which a model file must not hold.
        spec = cls(cells.name, units=spellings.units_of(cells.words) if cells.counts.sum() > 1 else [])
        if not spec.units and surely_not_mostly(cells, _are_numbers):
            return None
        fitting = spec.fits(cells)
        has_unit = bool(spec.units) and fitting.sum() >= _MANY
        are_numbers = has_unit or mostly(cells, fitting)
        return spec if are_numbers and not _are_codes(cells, fitting, choices) else None

    def typed(self, cells: Cells, style: str | None) -> Array | None:
        if cells.plain and (style == "point" or not cells.plain.has_point):
            return cells.plain.numbers
        if len(self.units) == 1 and cells.is_timedelta and (length := times.length_of(self.units[0])):
            return np.asarray(np.asarray(cells.numbers) * (timedelta(days=1) / length))
        return cells.numbers

    def parsed(self, cells: Cells) -> ArrayLike:
        point, comma = (spellings.numbers(cells.words, mark, self.units) for mark in self.styles)
        return [point, np.where(cells.were_floats, point, comma)]

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        if cells.numbers is not None:
            return []
        if cells.plain:
            return ["point"] if cells.plain.has_point else []
        return super().possible_styles(cells, choices)

    def witnesses(self, cells: Cells, style: str | None, choices: Choices) -> dict[tuple[str, str], str]:
        numbers = self.typed(cells, style)
        if numbers is None:
            return super().witnesses(cells, style, choices)
        if not (cells.plain and cells.plain.has_point):
            return {}
        # These were parsed in bulk with a decimal point, so only their values show how they were written.
        is_fraction = abs(numbers - np.trunc(numbers)) > 0
        has_three_decimals = (numbers.round(3) == numbers) & (numbers.round(2) != numbers)
        in_doubt = has_three_decimals & (abs(numbers) > 1) & (abs(numbers) < 1000)
        roles = {"in doubt": in_doubt, "for": is_fraction & ~in_doubt}
        firsts = {role: int(rows.argmax()) for role, rows in roles.items() if rows.any()}
        return {
            ("point", role): f"'{numbers[k]}' (row {cells.row_numbers[k]} of column {self.name!r})"
            for role, k in firsts.items()
        }

    def default_style(self, cells: Cells, choices: Choices) -> str | None:
        # Programs that write decimal commas separate with semicolons or tabs.
        has_commas = not (cells.is_typed or cells.plain) and "," in "".join(cells.words)
        return None if choices.separator in (";", "\t") or has_commas else "point"

    def sentinels(self, choices: Choices) -> list[float]:
        """Return the sentinels, with the user's words for missing that a typed column may hold."""
        if not choices.missing:
            return self.missing_numbers
        told = spellings.numbers(choices.missing, self.style or "point")
        return [*self.missing_numbers, *told[~np.isnan(told)].tolist()]

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        spec, numbers = super().learned(cells, choices, is_alone)
        if not spec.is_used:
            return spec, numbers
        spec.missing_numbers = self.sentinels(choices)
        if not is_alone and self.name not in choices.keep and _counts_rows(cells.heading, numbers):
            return Unused.unless_kept(self.name, "a row number", choices), numbers
        return spec, numbers

    def spelled(self, values: Array) -> list[str]:
        """Return the values as text, with the fewest digits."""
        for digits in range(3, 18):
            texts = [f"{x:,.0f}" if 10**digits <= abs(x) < 1e15 else f"{x:z,.{digits}g}" for x in values]
            if len(set(texts)) == len(texts):
                break
        return texts

    def shown(self, values: Array) -> Array:
        return values

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        return declare(np.float64)


def _are_numbers(words: list[str]) -> Array:
    """Return a (marks, words) mask of the numbers without a unit, under each decimal mark."""
    return np.asarray(~np.isnan([spellings.numbers(words, mark) for mark in spellings.MARKS]))


def _are_postcodes(words: list[str]) -> bool:
    """Return whether the words are digits of one length with leading zeros, as postcodes are."""
    return (
        len(set(map(len, words))) == 1 and "".join(words).isdigit() and len(words[0]) > 3 and min(words) < "1"
    )


def _are_long_codes(cells: Cells) -> bool:
    """Return whether these integers have more digits than a float keeps, and serve better as categories."""
    numbers = cells.plain.numbers if cells.plain else cells.numbers
    if cells.vector.dtype.kind == "f" or (numbers is not None and not (abs(numbers) >= 1e15).any()):
        return False
    is_long = np.array([bool(_LONG_CODE.fullmatch(word)) for word in cells.words]) & ~cells.were_floats
    codes = cells.words_among(is_long)
    as_floats = len(set(map(float, codes)))
    # Numbers that hardly repeat and stay apart as floats, such as times in nanoseconds, may be measurements.
    if as_floats > 0.9 * cells.counts.sum():
        return False
    return as_floats < len(codes) or 2 * len(codes) >= len(cells.words)


def _are_codes(cells: Cells, fitting: Array, choices: Choices) -> bool:
    """Return whether the words among the numbers, such as 1B or 3+, make the column categorical."""
    if fitting.all():
        return False
    unparsable = cells.words_among(~fitting)
    codes = list(filter(spellings.is_like_code, unparsable))
    word_rows = cells.counts[~fitting]
    distinct = int(fitting.sum())
    # Numbers that are few and repeat lose nothing as categories. Others would be lost.
    if cells.counts[fitting].sum() >= 2 * distinct:
        if distinct < _MANY and (codes or not choices.is_command or (distinct < 10 and word_rows.min() > 1)):
            return True
        if distinct <= 5 * _MANY and word_rows.min() > 1 and all(map(_BOUND.fullmatch, unparsable)):
            return True
    is_amount = len("".join(spellings.units_of(codes))) > 1  # 3 lb among kilograms is not a code.
    are_common = word_rows.min() > 2 or 5 * word_rows.sum() >= cells.counts.sum()
    return bool(codes) and not is_amount and (len(codes) > MAX_WORDS or bool(are_common))


def _counts_rows(name: str, numbers: Array) -> bool:
    """Return whether both name and values show a row number, since a day or dose may also run from 1 to n.

    It may be shuffled or thinned out. It would still leak the order of a table that was sorted by its target.
    """
    if not _COUNTER_NAME.fullmatch(name):
        # The ending of "itemid" is also that of "acid" and "paid", so only a count without gaps settles it.
        return name.casefold().endswith("id") and bool((np.diff(np.sort(numbers)) == 1).all())
    if not (numbers == numbers.round()).all():
        return False
    if numbers.min() > 1500 and numbers.max() < 2100:  # A table that is indexed by year has a trend to learn.
        return False
    rows = len(numbers)
    has_ties = len(np.unique(numbers)) < rows
    if name.startswith("Unnamed"):  # Joined frames start their index again.
        return not has_ties or bool(np.mean(np.diff(numbers) == 1) > 0.8)
    # Measurements that lay so close together would have five or more ties by chance.
    return not has_ties and rows**2 >= min(rows, 10) * float(np.ptp(numbers))


def amounts(column: "pd.Series[Any]") -> Array:
    """Return a column's numbers in the style that parses most of them, with NaN for its words."""
    cells = Cells("", column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array)
    if cells.plain:
        return cells.plain.numbers
    if cells.is_typed:
        return np.full(len(column), np.nan) if cells.numbers is None else cells.numbers
    spec = Number("", units=spellings.units_of(cells.words))
    return cells.by_row(min(spec.readings(cells).values(), key=lambda numbers: int(np.isnan(numbers).sum())))
