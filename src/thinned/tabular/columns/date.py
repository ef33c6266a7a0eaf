"""Dates, as days since 1970 in UTC."""

import re
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import Cells, days_of
from thinned.tabular.columns.ordered import Ordered, mostly
from thinned.tabular.encoding import DateBlock, NumberBlock
from thinned.tabular.options import Choices
from thinned.tabular.values import Array, Tensor

_SECONDS_A_DAY = 86_400.0


def _is_season(word: str) -> bool:
    """Such as 2010-11, which passes for a month."""
    return bool(re.fullmatch(r"\d{4}-\d\d", word)) and (int(word[:4]) + 1) % 100 == int(word[5:])


def _moments(days: Array) -> Array:
    return (days * _SECONDS_A_DAY).round().astype("M8[s]")


class Date(Ordered):
    kind = "date"
    priority = 3
    blocks = (NumberBlock, DateBlock)
    styles = spellings.ORDERS
    style_option = "dates"

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        if cells.days is not None:
            return cls(cells.name)
        if not cells.is_written or all(map(_is_season, cells.words)):
            return None
        # By their form, so that reading names a day that does not exist.
        fitting = np.array([spellings.is_like_date(word) for word in cells.words], bool)
        return cls(cells.name) if mostly(cells, fitting) else None

    def typed(self, cells: Cells, style: str | None) -> Array | None:
        return cells.days

    def parsed(self, cells: Cells) -> ArrayLike:
        return [days_of(times) for times in spellings.dates(cells.words)]

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        if cells.days is not None or not (read := self.rows_read(cells)):
            return ()
        # Nearly any three pairs of digits pass for year first, so that never wins by its count.
        by_year = read.pop("year-first", 0)
        best = [style for style in read if read[style] == max(read.values())]
        if not by_year or by_year < read[best[0]]:
            return best
        if self.style == "year-first":
            return [self.style]
        return best + ["year-first"] * spellings.may_start_with_year(
            cells.words, self.readings(cells), best[0]
        )

    def spelled(self, values: Array) -> list[str]:
        days = np.datetime_as_string(_moments(values), "D")
        are_distinct = len(set(days)) == len(days)
        return list(map(str, days if are_distinct else np.datetime_as_string(_moments(values), "s")))

    def shown(self, values: Array) -> Array:
        return np.asarray(np.datetime_as_string(_moments(values), "auto"), object)

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        return declare(np.float64) / _SECONDS_A_DAY
