"""The one description of a column: what it holds, how that is spelled, and its cells as values."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thinned.tabular import spellings
from thinned.tabular.cells import Cells, word_key
from thinned.tabular.choices import Choices
from thinned.tabular.values import UNSEEN, Array

KINDS = ("number", "date", "category", "text", "unused")
MISSING = ""  # the level of a missing category
MAX_LEVELS = 1_000
STYLE_OPTIONS = {"number": "decimal", "date": "dates"}
_STYLES = {"number": spellings.MARKS, "date": spellings.ORDERS}


@dataclass
class ColumnSpec:
    """How one column of the training table is read. Later tables are read in the same way."""

    name: str
    kind: str  # one of KINDS
    levels: list[str] = field(default_factory=list)  # the categories that repeat, commonest first
    note: str = ""  # how it was read, or why it is left out
    style: str | None = None  # the decimal mark or the order of a date, if training showed one
    units: list[str] = field(default_factory=list)  # what stands before or after each number
    missing_words: list[str] = field(default_factory=list)  # beyond the usual ones
    missing_numbers: list[float] = field(default_factory=list)  # markers such as -999
    exact: bool = False  # letter case and inner spaces tell categories apart
    synonyms: dict[str, str] = field(default_factory=dict)  # further texts for levels, from format 1

    def saved(self) -> dict[str, Any]:
        """Plain JSON, without the keys that have nothing to say."""
        optional = {
            "levels": list(self.levels),
            "note": self.note,
            "style": self.style,
            "units": list(self.units),
            "missing_words": list(self.missing_words),
            "missing_numbers": list(self.missing_numbers),
            "exact": self.exact,
            "synonyms": [[text, level] for text, level in self.synonyms.items()],
        }
        return {"name": self.name, "kind": self.kind} | {
            key: value for key, value in optional.items() if value
        }

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> "ColumnSpec":
        """The reverse of `saved`. Whatever that could not have written raises ValueError."""
        try:
            spec = ColumnSpec(
                name=saved["name"],
                kind=saved["kind"],
                levels=saved.get("levels", []),
                note=saved.get("note", ""),
                style=saved.get("style"),
                units=saved.get("units", []),
                missing_words=saved.get("missing_words", []),
                missing_numbers=saved.get("missing_numbers", []),
                exact=saved.get("exact", False),
                synonyms=dict(saved.get("synonyms", [])),
            )
            texts = [spec.name, spec.note, *spec.synonyms, *spec.synonyms.values()]
            texts = texts + spec.levels + spec.units + spec.missing_words
            is_sound = (
                spec.kind in KINDS
                and spec.style in (None, *_STYLES.get(spec.kind, ()))
                and all(isinstance(text, str) for text in texts)
                and len(set(spec.levels)) == len(spec.levels) <= MAX_LEVELS
                and all(spec.units)
                and isinstance(spec.missing_numbers, list)
                and not any(map(math.isnan, spec.missing_numbers))
                and isinstance(spec.exact, bool)
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            is_sound = False
        if not is_sound:
            raise ValueError(f"the description of a column is not sound: {saved!r:.80}")
        return spec

    @functools.cached_property
    def known(self) -> dict[str | None, int]:
        """The codes of the levels as they are written, with None for a missing cell."""
        codes = {level: code for code, level in enumerate(self.levels)}
        # pandas reads a category such as None as missing, so missing stands for it if nothing else does.
        blank = next(
            (codes[word] for word in (MISSING, *spellings.MISSING_TO_PANDAS) if word in codes), UNSEEN
        )
        codes = {MISSING: blank} | codes | {text: codes.get(to, UNSEEN) for text, to in self.synonyms.items()}
        return {None: codes[MISSING], **codes}  # type: ignore[dict-item]

    @functools.cached_property
    def _alike(self) -> dict[object, int]:
        blanks = spellings.MISSING_TO_PANDAS if self.exact else (*spellings.MISSING_TO_PANDAS, "?")
        codes = [(word, self.known[MISSING]) for word in blanks]
        codes += reversed([(level, code) for code, level in enumerate(self.levels)])  # the commonest wins
        return {spellings.loose(text, self.exact): code for text, code in codes}

    def code_of(self, text: str) -> int:
        """The place among the levels, or UNSEEN. 1, 1.0 and TRUE stand in for each other."""
        if text in self.known:
            return self.known[text]
        if self.missing_words and word_key(text) in map(word_key, self.missing_words):
            return self.known[MISSING]
        if not self.exact and spellings.tidy(text) in self.known:
            return self.known[spellings.tidy(text)]
        return self._alike.get(spellings.loose(text, self.exact), UNSEEN)

    def spellings(self) -> dict[str, int]:
        """The likely texts for each level, with its code, for a graph that can only look texts up."""
        texts = [*self.levels, *self.synonyms, MISSING, *spellings.MISSING_TO_PANDAS, "NaT", "?"]
        texts += self.missing_words
        texts += [
            variant for text in (*self.levels, *self.missing_words) for variant in spellings.variants(text)
        ]
        return {text: code for text in texts if (code := self.code_of(text)) != UNSEEN}

    def possible_styles(self, cells: Cells) -> Sequence[str]:
        """The styles in which most rows can be read. Empty if the style makes no difference."""
        if self.kind not in _STYLES or cells.typed == self.kind:
            return ()
        if self.kind == "number" and cells.plain:
            return ("point",) if cells.plain[1] else ()
        readings = cells.readings(self.kind, self.units)
        first, *others = readings.values()
        if all(np.array_equal(first, values, equal_nan=True) for values in others):
            return ()
        read = {style: cells.counts[~np.isnan(values)].sum() for style, values in readings.items()}
        # Nearly any three pairs of digits pass for year first, so that never wins by its count.
        by_year = read.pop("year-first", 0)
        best = [style for style in read if read[style] == max(read.values())]
        if not by_year or by_year < read[best[0]]:
            return best
        if self.style == "year-first":
            return [self.style]
        return best + ["year-first"] * spellings.may_start_with_year(cells.words, readings, best[0])

    def values(self, cells: Cells, style: str | None, choices: Choices, cure: str = "") -> Array:
        """The rows as `Values` holds them. `cure` is a further way out of a stray word.

        A cell that cannot be read, or has two readings and no `style` to choose by, raises ValueError.
        """
        if self.kind == "category":
            return np.array([self.code_of(text) for text in cells.texts], np.float64)[cells.codes]
        if self.kind == "text":
            texts = ["" if text in spellings.MISSING_TO_PANDAS else text for text in cells.texts]
            return np.array(texts, object)[cells.codes]
        if cells.typed == self.kind:
            numbers = cells.numbers
        elif self.kind == "number" and cells.plain and not (style == "comma" and cells.plain[1]):
            numbers = cells.plain[0]
        else:
            distinct = np.full(len(cells.texts), np.nan)
            distinct[cells.given] = self._parsed(cells, style, choices, cure)
            numbers = distinct[cells.codes]
        if self.missing_numbers:
            numbers = np.where(np.isin(numbers, self.missing_numbers), np.nan, numbers)
        if np.isinf(numbers).any():
            row = cells.row_numbers[int(np.isinf(numbers).argmax())]
            raise ValueError(f"Column {self.name!r} has infinity in row {row}. Make it NaN or a number.")
        return numbers

    def _parsed(self, cells: Cells, style: str | None, choices: Choices, cure: str) -> Array:
        readings = cells.readings(self.kind, self.units)
        styles = [style] if style else self.possible_styles(cells) or list(readings)[:1]
        chosen = readings[styles[0]]
        key = STYLE_OPTIONS[self.kind]
        if (stray := np.isnan(chosen)).any():
            row, text = cells.where(stray)
            if cells.fits(self.kind, self.units)[stray.argmax()]:
                either = " or ".join(choices.option(key, each) for each in readings)
                advice = f"That is not in the style of the others. Correct it, or pass {either}."
            else:
                advice = f"Correct it, or pass {choices.option('missing', text)}{cure}."
            raise ValueError(f"Column {self.name!r} holds {self.kind}s, but row {row} has {text!r}. {advice}")
        for other in styles[1:]:
            if (unsure := chosen != readings[other]).any():
                row, text = cells.where(unsure)
                either = " or ".join(choices.option(key, each) for each in styles)
                raise ValueError(
                    f"Row {row} of column {self.name!r} has {text!r}, which has two readings. Pass {either}."
                )
        return chosen


def settled_styles(
    columns: Sequence[tuple[ColumnSpec, Cells]], choices: Choices, earlier: Sequence[str | None] = ()
) -> list[str | None]:
    """Each column's style: as told, as in `earlier` rows, or as it, training or the other columns show."""
    possible = [spec.possible_styles(cells) for spec, cells in columns]
    for k, (spec, cells) in enumerate(columns):
        # The fractions of a text file arrive typed only if they were written with a point.
        if choices.separator and spec.kind == cells.typed == "number" and (cells.numbers % 1 > 0).any():
            possible[k] = ["point"]
    styles = [
        getattr(choices, STYLE_OPTIONS[spec.kind]) or before or (own[0] if len(own) == 1 else None)
        if spec.kind in STYLE_OPTIONS
        else None
        for (spec, _), own, before in zip(columns, possible, earlier or [None] * len(columns), strict=True)
    ]
    for kind in STYLE_OPTIONS:
        alike = [k for k, (spec, _) in enumerate(columns) if spec.kind == kind]
        shown = {styles[k] for k in alike if styles[k]}
        shown |= {choices.shown} & set(_STYLES[kind])
        # Styles go with the program that wrote a table, so training counts only while this one agrees.
        as_trained = all(columns[k][0].style in (styles[k], None) for k in alike if styles[k])
        for k in alike:
            if styles[k] or not possible[k]:
                continue
            spec, cells = columns[k]
            others = next(iter(shown)) if len(shown) == 1 else None
            hints = [spec.style, others] if as_trained else [others, spec.style]
            # Programs that write decimal commas separate with semicolons or tabs.
            if kind == "number" and choices.separator not in (";", "\t") and "," not in "".join(cells.words):
                hints.append("point")
            styles[k] = next((hint for hint in hints if hint in possible[k]), None)
    return styles
