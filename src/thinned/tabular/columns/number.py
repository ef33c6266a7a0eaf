"""Numbers: which columns hold them, which values mark a gap, and which columns only count or name rows."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.ordered import MAX_STRAYS, Ordered, mostly, without
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.columns.unused import ID_NAME, Unused
from thinned.tabular.options import Choices
from thinned.tabular.values import Array, Tensor

_MANY = 20  # distinct values; fewer do as well as categories
_INDEX_NAME = re.compile(r"(unnamed: 0(\.\d+)?|index|idx|level_0|row[ _.]?(names?|no|num)?|#)", re.IGNORECASE)
_WORD_IN_ID = re.compile(r"(pa|ac|gr|b|lip|flu|qu|sol|val|hum|rap|hybr|o)id$", re.IGNORECASE)  # not userid
_BOUND = re.compile(r"[<>≤≥]=? ?\d+|\d+\+")
_NINES = re.compile(r"-?9+(\.9+)?")
_GREATEST = {2**bits - 1 for bits in (15, 16, 31, 32)}


class Number(Ordered):
    kind = "number"
    priority = 2
    is_number = True
    styles = spellings.MARKS
    style_option = "decimal"

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        if cells.numbers is not None or cells.plain:
            return cls(cells.name)
        if not cells.is_written or _are_postcodes(cells.words):
            return None
        spec = cls(cells.name, units=spellings.units_of(cells.words))
        fitting = spec.fits(cells)
        has_unit = bool(spec.units) and fitting.sum() >= _MANY
        are_numbers = has_unit or mostly(cells, fitting)
        return spec if are_numbers and not _are_codes(cells, fitting, choices) else None

    def typed(self, cells: Cells, style: str | None) -> Array | None:
        if cells.plain and not (style == "comma" and cells.plain.has_point):
            return cells.plain.numbers
        return cells.numbers

    def parsed(self, cells: Cells) -> ArrayLike:
        point, comma = (spellings.numbers(cells.words, mark, self.units) for mark in self.styles)
        return [point, np.where(cells.were_floats, point, comma)]

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        if cells.numbers is not None:
            # The fractions of a text file arrive typed only if they were written with a point.
            return ["point"] if choices.separator and (cells.numbers % 1 > 0).any() else []
        if cells.plain:
            return ["point"] if cells.plain.has_point else []
        return super().possible_styles(cells, choices)

    def default_style(self, cells: Cells, choices: Choices) -> str | None:
        # Programs that write decimal commas separate with semicolons or tabs.
        return None if choices.separator in (";", "\t") or "," in "".join(cells.words) else "point"

    def markers(self, choices: Choices) -> list[float]:
        """With those of the user's words for missing that a typed column may hold."""
        if not choices.missing:
            return self.missing_numbers
        told = spellings.numbers(choices.missing, self.style or "point")
        return [*self.missing_numbers, *told[~np.isnan(told)].tolist()]

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        spec, numbers = super().learned(cells, choices, is_alone)
        if not spec.is_used:
            return spec, numbers
        spec.missing_numbers = self.markers(choices)
        if self.name in choices.keep:
            return spec, numbers
        if found := markers_of(numbers):
            numbers = without(numbers, found)
            spec.missing_numbers = spec.missing_numbers + found
            spec.note = f"{self.described(numbers)}, {' and '.join(f'{x:g}' for x in found)} taken as missing"
        is_typed = cells.is_typed and not choices.is_command
        reason = _useless_numbers(cells.heading, numbers, is_alone, is_typed)
        return Unused.unless_kept(self.name, reason, choices) if reason else spec, numbers

    def spelled(self, values: Array) -> list[str]:
        """With the fewest digits."""
        for digits in range(3, 18):
            texts = [f"{x:,.0f}" if 10**digits <= abs(x) < 1e15 else f"{x:z,.{digits}g}" for x in values]
            if len(set(texts)) == len(texts):
                break
        return texts

    def shown(self, values: Array) -> Array:
        return values

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        return declare(np.float64)


def _are_postcodes(words: list[str]) -> bool:
    """Or other digits of one length, with leading zeros."""
    return (
        len(set(map(len, words))) == 1 and "".join(words).isdigit() and len(words[0]) > 3 and min(words) < "1"
    )


def _are_codes(cells: Cells, fitting: Array, choices: Choices) -> bool:
    """Whether the words among numbers, such as 1B or 3+, make names of them all."""
    if fitting.all():
        return False
    strays = cells.words_among(~fitting)
    codes = list(filter(spellings.is_like_code, strays))
    stray_rows = cells.counts[~fitting]
    distinct = int(fitting.sum())
    # Numbers that are few and repeat lose nothing as categories. Others would be lost.
    if cells.counts[fitting].sum() >= 2 * distinct:
        if distinct < _MANY and (codes or not choices.is_command or (distinct < 10 and stray_rows.min() > 1)):
            return True
        if distinct <= 5 * _MANY and stray_rows.min() > 1 and all(map(_BOUND.fullmatch, strays)):
            return True
    is_amount = len("".join(spellings.units_of(codes))) > 1  # 3 lb among kilograms is no code
    are_common = stray_rows.min() > 2 or 5 * stray_rows.sum() >= cells.counts.sum()
    return bool(codes) and not is_amount and (len(codes) > MAX_STRAYS or bool(are_common))


def is_made_up(number: float) -> bool:
    """All nines, or the greatest that an integer type holds."""
    return number in _GREATEST or bool(_NINES.fullmatch(f"{number:.15g}"))


def markers_of(numbers: Array) -> list[float]:
    """The repeated values, such as -999, that lie far from all others and look made up."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or (known.min() > -9 and not is_made_up(known.max())):
        return []
    values, counts = np.unique(known, return_counts=True)
    # Below zero, several markers may lie together, as -999 and -888 do.
    for size in (3, 2, 1):
        low = values[:size]
        rest = values[size:]
        if len(rest) < 2 or counts[:size].min() < 2 or low[-1] > -9:
            continue
        nines = list(map(is_made_up, low))
        are_markers = all(nine or (x <= -100 and x % 1 == 0) for x, nine in zip(low, nines, strict=True))
        gap = rest[0] - low[-1]
        # Where nothing else is negative, it need only stand well clear of the values' own spacing.
        is_far = gap > 2 * (rest[-1] - rest[0]) or (rest[0] >= 0 and gap > 5 * np.median(np.diff(rest)))
        if are_markers and is_far and (any(nines) or len(rest) >= 10):
            return list(map(float, low))
    if len(values) > 2 and counts[-1] > 1 and values[-1] >= 99 and is_made_up(values[-1]):
        return [float(values[-1])] * bool(values[-1] - values[-2] > 3 * (values[-2] - values[0]))
    return []


def _useless_numbers(name: str, numbers: Array, is_alone: bool, is_typed: bool) -> str | None:
    is_index = _INDEX_NAME.fullmatch(name)
    ends_in_id = name.casefold().endswith("id") and not _WORD_IN_ID.search(name)
    is_named = is_index or ends_in_id or ID_NAME.search(name)
    if (is_typed and (is_alone or not is_named)) or not (numbers == numbers.round()).all():
        return None
    share = len(np.unique(numbers)) / len(numbers) if is_named else 0
    # In any order, since it keeps the order from before a shuffle. Joined frames repeat theirs.
    if is_index and (share == 1 or name.startswith("Unnamed")):
        return "a row number"
    if len(numbers) < 10 or is_alone:
        return None
    if (share > 0.4 and ID_NAME.search(name)) or (share == 1 and not is_index):
        return "an identifier"
    return "a row number" if not is_typed and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all() else None


def amounts(column: "pd.Series[Any]") -> Array:
    """A column's numbers in whichever style reads most of them, and NaN for its words."""
    cells = Cells("", column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array)
    if cells.plain:
        return cells.plain.numbers
    if cells.is_typed:
        return np.full(len(column), np.nan) if cells.numbers is None else cells.numbers
    spec = Number("", units=spellings.units_of(cells.words))
    return cells.by_row(min(spec.readings(cells).values(), key=lambda numbers: int(np.isnan(numbers).sum())))
