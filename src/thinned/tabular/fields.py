"""How one column of a file is read: its cells as numbers, dates or categories, or a message."""

import functools
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from thinned.tabular import spellings
from thinned.tabular.reading import Options, text_of, tidy

Array = NDArray[Any]
# Missing among numbers and dates. Among categories they may be real.
NOT_AVAILABLE = {"", "?", "na", "n/a", "#n/a", "nan", "null"}
_IDLE_ZEROS = re.compile(r"(?<=\d)[.,](00?|0{4,})$")  # three may be thousands
TRUTHS = {"true": "1", "false": "0"}
_MISSING_TO_PANDAS = "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"


def _loose(text: str, exact: bool) -> str | Decimal:
    """What survives other programs (TRUE is 1, and 01.0 too) and, unless it must be exact, retyping."""
    text = text if exact else tidy(text).casefold()
    text = TRUTHS.get(text.casefold(), text)
    return Decimal(text) if re.fullmatch(r"[-+]?\d*\.?\d+", text) else text


class Cells:
    """A column's distinct texts, so that each is parsed once. The values are indexed by row number."""

    def __init__(
        self, values: "pd.Series[Any]", missing: Iterable[str] = (), truths: bool = False, exact: bool = False
    ) -> None:
        self.values = values
        self._tidy = str.strip if exact else tidy
        self._swaps = dict(TRUTHS) if truths else {}
        self._swaps |= (blanks := {self._key(tidy(word)): "" for word in missing})
        self.is_typed = types.is_any_real_numeric_dtype(values) and not blanks
        self._readings: dict[tuple[str, str], tuple[Array, Array]] = {}

    @staticmethod
    def _key(text: str) -> str:
        return _IDLE_ZEROS.sub("", text).casefold()

    def respelled(self, words: Iterable[str]) -> "Cells":
        """With these words for the texts that differ from them only in letter case."""
        cells = Cells(self.values)
        cells._swaps = {self._key(word): word for word in words} | self._swaps
        return cells

    @functools.cached_property
    def _distinct(self) -> tuple[Array, list[str]]:
        codes, found = pd.factorize(self.values)
        texts = [self._tidy(value if isinstance(value, str) else text_of(value)) for value in found.tolist()]
        if self._swaps:
            texts = [self._swaps.get(self._key(text), text) for text in texts]
        codes, kept = pd.factorize(np.array([*texts, ""], object)[codes])
        return codes, kept.tolist()

    @property
    def codes(self) -> Array:
        return self._distinct[0]

    @property
    def texts(self) -> list[str]:
        return self._distinct[1]

    @functools.cached_property
    def given(self) -> Array:
        """Which texts do not stand for a missing number."""
        return np.array([text.casefold() not in NOT_AVAILABLE for text in self.texts], bool)

    @functools.cached_property
    def words(self) -> list[str]:
        """The texts that are `given`."""
        return [text for text, given in zip(self.texts, self.given, strict=True) if given]

    @functools.cached_property
    def counts(self) -> Array:
        """The rows that have each of the `words`."""
        return np.bincount(self.codes)[self.given]

    def readings(self, kind: str, unit: str = "") -> tuple[Array, Array]:
        """The `words` under each decimal mark, or each order of day and month."""
        if (kind, unit) not in self._readings:
            if kind == "date":
                first, second = spellings.dates(self.words)
            else:
                first, second = (spellings.numbers(self.words, mark, unit) for mark in spellings.MARKS)
            self._readings[kind, unit] = first, second
        return self._readings[kind, unit]

    def where(self, among_words: Array) -> tuple[int, str]:
        """The first row that has one of those words, and the word."""
        code = np.flatnonzero(self.given)[among_words.argmax()]
        return self.values.index[(self.codes == code).argmax()], self.texts[code][:60]


@dataclass
class Field:
    """Its attributes are plain data, and are saved with the estimator."""

    name: str
    kind: str  # "number", "date" or "category"
    style: str | None = None  # the decimal mark, or the order of day and month, once it is known
    unit: str = ""
    levels: list[str] = field(default_factory=list)  # the categories seen in training
    missing: list[str] = field(default_factory=list)  # further words that stand for a missing value
    truths: bool = False  # true and false count as 1 and 0
    exact: bool = False  # letter case and inner spaces tell categories apart
    warned: bool = False  # of a new category

    def shown_style(self, cells: Cells) -> str | None:
        """The style in which more of the cells can be read."""
        if self.kind == "category" or cells.is_typed:
            return None
        first, second = (cells.counts[~pd.isna(each)].sum() for each in cells.readings(self.kind, self.unit))
        return None if first == second else self._styles[int(second > first)]

    @property
    def _styles(self) -> tuple[str, str]:
        return spellings.ORDERS if self.kind == "date" else spellings.MARKS

    def read(self, cells: Cells, cure: str = "") -> Any:
        """`cure` is a further way out of a stray word."""
        if self.kind == "category":
            return self._categories(cells)
        if self.kind == "number" and cells.is_typed:
            numbers = cells.values.to_numpy(np.float64, na_value=np.nan)
            if not np.isinf(numbers).any():
                return numbers
        readings = cells.readings(self.kind, self.unit)
        chosen, other = readings[::-1] if self.style == self._styles[1] else readings
        option = "--dates" if self.kind == "date" else "--decimal"
        either = " or ".join(f"{option} {style}" for style in self._styles)
        if (stray := pd.isna(chosen)).any():
            row, text = cells.where(stray)
            if pd.isna(other[stray.argmax()]):
                advice = f"Correct it, or pass --missing {text!r}{cure}."
            else:
                advice = f"That is not in the style of the others. Correct it, or pass {either}."
            raise ValueError(f"Column {self.name!r} holds {self.kind}s, but row {row} has {text!r}. {advice}")
        if self.style is None and (unsure := chosen != other).any():
            row, text = cells.where(unsure)
            raise ValueError(
                f"Row {row} of column {self.name!r} has {text!r}, which has two readings. Pass {either}."
            )
        values = np.full(len(cells.texts), None, chosen.dtype)
        values[cells.given] = chosen
        return values[cells.codes]

    def _categories(self, cells: Cells) -> pd.Categorical:
        names = cells.texts
        if self.levels:
            known = {"", *self.levels}
            blanks = _MISSING_TO_PANDAS if self.exact else (*_MISSING_TO_PANDAS, *NOT_AVAILABLE)
            # A word for "missing" that training never met as a category is no category now.
            loose = {_loose(word, self.exact): "" for word in blanks}
            loose |= {_loose(level, self.exact): level for level in reversed(self.levels)}  # commonest last
            names = [name if name in known else loose.get(_loose(name, self.exact), name) for name in names]
            new = next((k for k, name in enumerate(names) if name not in known), None)
            if new is not None and not self.warned:
                self.warned, row = True, cells.values.index[(cells.codes == new).argmax()]
                warnings.warn(
                    f"Row {row} of column {self.name!r} has {names[new][:60]!r}, which was rare or absent in "
                    "training. Such values tell the model little.",
                    stacklevel=1,
                )
        codes, levels = pd.factorize(np.array([name or None for name in names], object))
        return pd.Categorical.from_codes(codes[cells.codes], pd.Index(levels, dtype=object))


def settle_styles(
    columns: Sequence[tuple[Field, Cells]],
    options: Options,
    separator: str | None,
    usual: dict[str, str | None],
) -> None:
    """Fill in the styles that the user, the column or else the whole file makes plain.

    `usual` has, by column, the style to take where the file does not show one.
    """
    for kind, told in (("number", options.decimal), ("date", options.dates)):
        alike = [(each, cells) for each, cells in columns if each.kind == kind]
        for each, cells in alike:
            each.style = (str(told) if told else None) or each.style or each.shown_style(cells)
        shown = {each.style for each, _ in alike if each.style}
        as_usual = all(usual.get(each.name) == each.style for each, _ in alike if each.style)
        for each, cells in alike:
            if not each.style and as_usual:
                each.style = usual.get(each.name)
            if not each.style:
                each.style = next(iter(shown)) if len(shown) == 1 else usual.get(each.name)
            # Programs that write decimal commas separate with semicolons or tabs.
            if not each.style and kind == "number" and separator not in (";", "\t") and not cells.is_typed:
                joined = "".join(cells.words)
                each.style = "point" if "." in joined and "," not in joined else None
