"""In an ordered kind of column, each cell stands for one float64 on a scale."""

import dataclasses
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.columns.unused import CONSTANT, EMPTY, Unused
from thinned.tabular.encoding import NumberBlock
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array

MAX_WORDS = 3  # A column may have this many distinct unparsable values and keep its kind.
_SAMPLE_ROWS = 200
_WORD = re.compile(r"\D*|#DIV/0!|0+([-/.: ]0+){2,}")  # The last is how databases write no date: 0000-00-00.


def mostly(cells: Cells, fitting: Array) -> bool:
    """Return whether most rows parse, or many values do beside a few words, however common those are."""
    is_majority = 2 * cells.counts[fitting].sum() > cells.counts.sum()
    return bool(is_majority or (fitting.sum() >= 10 and (~fitting).sum() <= MAX_WORDS))


def surely_not_mostly(cells: Cells, fit: Callable[[list[str]], ArrayLike]) -> bool:
    """Return whether a sample of the rows rules out `mostly`, which saves parsing thousands of names.

    If most rows did fit, chance would never leave them all out of the sample.
    """
    if len(cells.words) <= 2 * _SAMPLE_ROWS:
        return False
    drawn = np.random.default_rng(0).choice(
        len(cells.words), _SAMPLE_ROWS, p=cells.counts / cells.counts.sum()
    )
    sample = [cells.words[k] for k in np.unique(drawn)]
    return len(sample) > MAX_WORDS and not np.any(fit(sample))


class Ordered(ColumnSpec, is_base=True):
    """A subclass needs only its `kind`, `parsed` and `spelled`."""

    blocks: ClassVar[tuple[Any, ...]] = (NumberBlock,)
    is_ordered = True

    @abstractmethod
    def parsed(self, cells: Cells) -> ArrayLike:
        """Return a value for each of `cells.words`, or NaN. With `styles`, return a row for each style."""

    @abstractmethod
    def spelled(self, values: Array) -> list[str]:
        """Invert `parsed`, for distinct values of which none is NaN."""

    def typed(self, cells: Cells, style: str | None) -> Array | None:
        """Return the rows' values, if they need no parsing."""
        return None

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        """A column keeps its kind despite a few unparsable values, so that parsing names them."""
        spec = cls(cells.name)
        return spec if cells.is_written and mostly(cells, spec.fits(cells)) else None

    def readings(self, cells: Cells) -> dict[str, Array]:
        """Return the result of `parsed` by style. It is computed once for a column."""
        key = (self.kind, *self.units)
        if key not in cells.readings:
            styles = self.styles or ("",)
            rows = np.asarray(self.parsed(cells), np.float64).reshape(len(styles), len(cells.words))
            cells.readings[key] = dict(zip(styles, rows, strict=True))
        return cells.readings[key]

    def candidates(self, cells: Cells, style: str | None) -> dict[str, Array]:
        """Return the `readings` that count where that style is expected."""
        return self.readings(cells)

    def fits(self, cells: Cells) -> Array:
        """Return a mask of the `cells.words` that can be parsed in some style."""
        return np.asarray(~np.isnan(list(self.readings(cells).values())).all(axis=0))

    def rows_read(self, cells: Cells) -> dict[str, int]:
        """Return how many rows each style can parse, or nothing if the style makes no difference."""
        readings = self.readings(cells)
        first, *others = readings.values()
        if all(np.array_equal(first, values, equal_nan=True) for values in others):
            return {}
        return {style: cells.counts[~np.isnan(values)].sum() for style, values in readings.items()}

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        read = self.rows_read(cells)
        return [style for style in read if read[style] == max(read.values())]

    def unparsable_words(self, cells: Cells) -> list[str]:
        unparsable = cells.words_among(~self.fits(cells)) if cells.is_written else []
        return [word for word in unparsable if _WORD.fullmatch(word)]

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        cure = [choices.option("category", self.name), choices.option("drop", self.name)]
        values = self.training_values(cells, choices, cure)
        if np.isnan(values).all():
            return Unused(self.name, note=EMPTY), values
        if values.min() == values.max():
            return Unused(self.name, note=CONSTANT), values
        return dataclasses.replace(self, note=self.described(values)), values

    def described(self, values: Array) -> str:
        """Return the note for a column with these training values."""
        parts = [self.plural]
        if self.units:
            parts.append(f"in {' '.join(self.units)}")
        if self.style and (style := spellings.STYLE_NOTES.get(self.style, self.style)):
            parts.append(style)
        if missing := np.isnan(values).sum():
            parts.append(f"{missing:,} missing")
        return ", ".join(parts)

    def sentinels(self, choices: Choices) -> list[float]:
        """Return the values that stand for a missing value."""
        return self.missing_numbers

    def training_values(self, cells: Cells, choices: Choices, cure: Sequence[str]) -> Array:
        """Training settles a column's style, so there all cells must share one."""
        if self.typed(cells, self.style) is None and (possible := self.possible_styles(cells, choices)):
            style = self.style or possible[0]
            if (misfits := np.isnan(self.readings(cells)[style]) & self.fits(cells)).any():
                self._refuse(cells, misfits, choices, cure, f"That is not in the style {style}. ")
        return self.values(cells, self.style, choices, cure)

    def values(self, cells: Cells, style: str | None, choices: Choices, cure: Sequence[str] = ()) -> Array:
        """Parse the cells. An ambiguous cell is read in `style`, and without one raises ValueError.

        `cure` names further options that get past an unparsable value.
        """
        values = self.typed(cells, style)
        if values is None:
            values = cells.by_row(self._reading(cells, style, choices, cure))
        if sentinels := self.sentinels(choices):
            # A float32 holds -99.9 as another number, even once widened. 99999999 becomes a plausible 1e8.
            is_narrow = str(cells.vector.dtype).lower() == "float32"
            with np.errstate(over="ignore"):
                narrowed = [float(np.float32(x)) for x in sentinels if is_narrow or x % 1 or abs(x) > 1e16]
            values = np.where(np.isin(values, [*sentinels, *narrowed]), np.nan, values)
        if np.isinf(values).any():
            row = cells.row_numbers[int(np.isinf(values).argmax())]
            raise ValueError(f"Column {self.name!r} has infinity in row {row}. Make it NaN or a number.")
        return values

    def _reading(self, cells: Cells, style: str | None, choices: Choices, cure: Sequence[str]) -> Array:
        readings = self.candidates(cells, style)
        least, greatest = _extremes(readings)
        if np.isnan(least).any():
            self._refuse(cells, np.isnan(least), choices, cure)
        expected = readings[style] if style else np.full(len(least), np.nan)
        if (unsure := np.isnan(expected) & (least != greatest)).any():
            row, text = cells.where(unsure)
            options = self._style_options(cells, choices)
            advice = choices.advice(options) if options else "write the whole column in one way"
            where = f"Row {row} of column {self.name!r}"
            raise ValueError(f"{where} has {text!r}, which is ambiguous. To choose its format, {advice}.")
        return np.where(np.isnan(expected), least, expected)

    def _style_options(self, cells: Cells, choices: Choices) -> list[str]:
        """Return the options, other than the one given, under which the whole column can be parsed."""
        whole = [style for style, values in self.readings(cells).items() if not np.isnan(values).any()]
        return [choices.option(self.style_option, x) for x in whole if x != self.told_style(choices)]

    def _refuse(
        self, cells: Cells, refused: Array, choices: Choices, cure: Sequence[str], reason: str = ""
    ) -> NoReturn:
        row, text = cells.where(refused)
        as_missing = choices.option("missing", cells.words[int(refused.argmax())][:400])
        advice = choices.advice([*self._style_options(cells, choices), as_missing, *cure])
        raise ValueError(
            f"Column {self.name!r} holds {self.plural}, but row {row} has {text!r}. "
            f"{reason}Correct it, or {advice}."
        )

    def witnesses(self, cells: Cells, style: str | None, choices: Choices) -> dict[tuple[str, str], str]:
        if cells.is_typed or not self.styles:
            return {}
        readings = self.candidates(cells, style)
        least, greatest = _extremes(readings)
        roles = {
            (each, "against"): np.isnan(readings[each]) for each in ([style] if style else self.styles[:2])
        }
        if style:
            rivals, _ = _extremes({each: readings[each] for each in readings if each != style})
            roles |= {(style, "in doubt"): least != greatest, (style, "for"): np.isnan(rivals)}
        return {key: cells.cited(chosen) for key, chosen in roles.items() if chosen.any()}

    def shown(self, values: Array) -> Array:
        distinct, indices = np.unique(values, return_inverse=True)  # There is at most one NaN, at the end.
        return np.array([*self.spelled(distinct[~np.isnan(distinct)]), None], object)[indices]


def _extremes(readings: dict[str, Array]) -> tuple[Array, Array]:
    """Return each word's least and greatest value. They differ if it is ambiguous; NaN is unparsable."""
    rows = np.array(list(readings.values()))
    return np.fmin.reduce(rows), np.fmax.reduce(rows)
