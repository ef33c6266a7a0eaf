"""The base of the kinds whose cells each stand for one float64, of which more or less has a meaning."""

import dataclasses
import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.columns.unused import CONSTANT, EMPTY, Unused
from thinned.tabular.encoding import NumberBlock
from thinned.tabular.options import Choices
from thinned.tabular.values import Array

MAX_STRAYS = 3


def mostly(cells: Cells, fitting: Array) -> bool:
    """Most rows fit, or many values do beside a few words, however common those are."""
    is_majority = 2 * cells.counts[fitting].sum() > cells.counts.sum()
    return bool(is_majority or (fitting.sum() >= 10 and (~fitting).sum() <= MAX_STRAYS))


class Ordered(ColumnSpec, is_base=True):
    """A subclass needs only its `kind`, `parsed` and `spelled`."""

    blocks: ClassVar[tuple[Any, ...]] = (NumberBlock,)
    is_ordered = True

    @abstractmethod
    def parsed(self, cells: Cells) -> ArrayLike:
        """A value for each of `cells.words`, or NaN if it is not of this kind. With `styles`, a row each."""

    @abstractmethod
    def spelled(self, values: Array) -> list[str]:
        """The reverse of `parsed`, for distinct values of which none is NaN."""

    def typed(self, cells: Cells, style: str | None) -> Array | None:
        """The rows' values, if they need no parsing."""
        return None

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        """A column keeps its kind despite a few strays, so that reading names them."""
        spec = cls(cells.name)
        return spec if cells.is_written and mostly(cells, spec.fits(cells)) else None

    def readings(self, cells: Cells) -> dict[str, Array]:
        """What `parsed` gives, by style. It is called once for a column."""
        key = (self.kind, *self.units)
        if key not in cells.readings:
            styles = self.styles or ("",)
            rows = np.asarray(self.parsed(cells), np.float64).reshape(len(styles), len(cells.words))
            cells.readings[key] = dict(zip(styles, rows, strict=True))
        return cells.readings[key]

    def fits(self, cells: Cells) -> Array:
        """Which of `cells.words` can be read in some style."""
        return np.asarray(~np.isnan(list(self.readings(cells).values())).all(axis=0))

    def rows_read(self, cells: Cells) -> dict[str, int]:
        """How many rows each style can read. Empty if the style makes no difference."""
        readings = self.readings(cells)
        first, *others = readings.values()
        if all(np.array_equal(first, values, equal_nan=True) for values in others):
            return {}
        return {style: cells.counts[~np.isnan(values)].sum() for style, values in readings.items()}

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        read = self.rows_read(cells)
        return [style for style in read if read[style] == max(read.values())]

    def stray_words(self, cells: Cells) -> list[str]:
        strays = cells.words_among(~self.fits(cells)) if cells.is_written else []
        has_digits = re.search("[1-9]", "".join(strays))  # <5 is not missing
        return [] if len(strays) > MAX_STRAYS or has_digits else strays

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        cure = f", {choices.option('category', self.name)} or {choices.option('drop', self.name)}"
        values = self.values(cells, self.style, choices, cure)
        if np.isnan(values).all():
            return Unused(self.name, note=EMPTY), values
        if values.min() == values.max():
            return Unused(self.name, note=CONSTANT), values
        return dataclasses.replace(self, note=self.described(values)), values

    def described(self, values: Array) -> str:
        """The note for a column with these training values."""
        parts = [self.plural]
        if self.units:
            parts.append(f"in {' '.join(self.units)}")
        if self.style and (style := spellings.STYLE_NOTES.get(self.style, self.style)):
            parts.append(style)
        if gaps := np.isnan(values).sum():
            parts.append(f"{gaps:,} missing")
        return ", ".join(parts)

    def markers(self, choices: Choices) -> list[float]:
        """The values that stand for missing."""
        return self.missing_numbers

    def values(self, cells: Cells, style: str | None, choices: Choices, cure: str = "") -> Array:
        """`cure` is a further way out of a stray word. Two readings and no `style` raise ValueError too."""
        values = self.typed(cells, style)
        if values is None:
            values = cells.by_row(self._reading(cells, style, choices, cure))
        if markers := self.markers(choices):
            values = without(values, markers)
        if np.isinf(values).any():
            row = cells.row_numbers[int(np.isinf(values).argmax())]
            raise ValueError(f"Column {self.name!r} has infinity in row {row}. Make it NaN or a number.")
        return values

    def _reading(self, cells: Cells, style: str | None, choices: Choices, cure: str) -> Array:
        readings = self.readings(cells)
        styles = [style] if style else self.possible_styles(cells, choices) or list(readings)[:1]
        chosen = readings[styles[0]]
        key = self.style_option
        if (stray := np.isnan(chosen)).any():
            row, text = cells.where(stray)
            if self.fits(cells)[stray.argmax()]:
                either = " or ".join(choices.option(key, each) for each in readings)
                advice = f"That is not in the style of the others. Correct it, or pass {either}."
            else:
                advice = f"Correct it, or pass {choices.option('missing', text)}{cure}."
            raise ValueError(
                f"Column {self.name!r} holds {self.plural}, but row {row} has {text!r}. {advice}"
            )
        for other in styles[1:]:
            if (unsure := chosen != readings[other]).any():
                row, text = cells.where(unsure)
                either = " or ".join(choices.option(key, each) for each in styles)
                raise ValueError(
                    f"Row {row} of column {self.name!r} has {text!r}, which has two readings. Pass {either}."
                )
        return chosen

    def shown(self, values: Array) -> Array:
        distinct, places = np.unique(values, return_inverse=True)  # one NaN, at the end
        return np.array([*self.spelled(distinct[~np.isnan(distinct)]), None], object)[places]


def without(values: Array, markers: Sequence[float]) -> Array:
    return np.where(np.isin(values, markers), np.nan, values)
