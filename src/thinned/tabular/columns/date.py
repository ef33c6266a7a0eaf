"""A date column is parsed to days since 1970 in UTC."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from thinned.tabular.columns import times
from thinned.tabular.columns.cells import Cells, days_of
from thinned.tabular.columns.ordered import Ordered, mostly, surely_not_mostly
from thinned.tabular.encoding import DateBlock, NumberBlock
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array, Tensor

_SECONDS_A_DAY = 86_400.0


def _is_season(word: str) -> bool:
    """Return whether this is a season such as 2010-11, which looks like a month."""
    return bool(re.fullmatch(r"\d{4}-\d\d", word)) and (int(word[:4]) + 1) % 100 == int(word[5:])


def _moments(days: Array) -> Array:
    return (days * _SECONDS_A_DAY).round().astype("M8[s]")


@dataclass
class Date(Ordered):
    kind = "date"
    priority = 3
    blocks = (NumberBlock, DateBlock)
    styles = times.ORDERS
    style_option = "dates"

    locales: list[str] = field(default_factory=list)  # These know its month names, unless English does.

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        if cells.days is not None:
            return cls(cells.name)
        if not cells.is_written or all(map(_is_season, cells.words)):
            return None
        if surely_not_mostly(cells, lambda words: [bool(times.date_parts(word)) for word in words]):
            return None
        # Dates are recognised by their form, so that parsing names a day that does not exist.
        dates = [times.date_parts(word) for word in cells.words]
        if not mostly(cells, np.array(list(map(bool, dates)))):
            return None
        locales = times.locales_of(dates)
        meanings = [len(times.months_named(x["name"], locales)) if "name" in x else bool(x) for x in dates]
        if not mostly(cells, np.array(meanings) > 0):
            return None
        if max(meanings) > 1:
            raise ValueError(
                f"The month in {cells.cited(np.array(meanings) > 1)} is ambiguous among the languages "
                f"{', '.join(locales[:5])}. Write the months as numbers."
            )
        return cls(cells.name, locales=list(locales))

    def typed(self, cells: Cells, style: str | None) -> Array | None:
        return cells.days

    def parsed(self, cells: Cells) -> ArrayLike:
        return [days_of(moments) for moments in times.dates(cells.words, tuple(self.locales))]

    def candidates(self, cells: Cells, style: str | None) -> dict[str, Array]:
        """Nearly any three pairs of digits parse as year first, so by default that only causes ambiguity."""
        readings = self.readings(cells)
        if style == "year-first":
            return readings
        day_first, month_first, year_first = readings.values()
        is_doubt = (style is None) & (day_first != month_first) & ~np.isnan(np.fmax(day_first, month_first))
        return readings | {"year-first": np.where(is_doubt, year_first, np.nan)}

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        if cells.days is not None or not (read := self.rows_read(cells)):
            return ()
        by_year = read.pop("year-first", 0)
        best = [style for style in read if read[style] == max(read.values())]
        if not by_year or by_year < read[best[0]]:
            return best
        # The year may come first with dashes, as in 24-01-02, or if the dates then lie closer.
        own, rival = (self.readings(cells)[order] for order in ("year-first", best[0]))
        is_closer = np.ptp(own[~np.isnan(own)]) < np.ptp(rival[~np.isnan(rival)]) if read[best[0]] else True
        has_dashes = any(re.match(r"\d\d-", word) for word in cells.words)
        return [*best, "year-first"] if has_dashes or is_closer else best

    def is_sound(self) -> bool:
        if self.locales == []:
            return super().is_sound()
        from babel.localedata import locale_identifiers

        return super().is_sound() and set(self.locales) <= set(locale_identifiers())

    def spelled(self, values: Array) -> list[str]:
        days = np.datetime_as_string(_moments(values), "D")
        are_distinct = len(set(days)) == len(days)
        return list(map(str, days if are_distinct else np.datetime_as_string(_moments(values), "s")))

    def shown(self, values: Array) -> Array:
        return np.asarray(np.datetime_as_string(_moments(values), "auto"), object)

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        return declare(np.float64) / _SECONDS_A_DAY
