"""In a categorical column, each cell is an index among the levels that repeated in training."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

import numpy as np

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import MISSING, Cells, name_of, word_key
from thinned.tabular.columns.spec import MAX_LEVELS, ColumnSpec
from thinned.tabular.columns.unused import CONSTANT, EMPTY, Unused
from thinned.tabular.encoding import CategoryBlock
from thinned.tabular.frames import Vector
from thinned.tabular.options import Choices
from thinned.tabular.parsed import UNSEEN, Array, Tensor

_FLOAT_DIGITS = 15


def repeated(counts: Counter[str]) -> list[str]:
    """Return the levels that repeat, most frequent first. A level of one row cannot generalise."""
    return sorted((text for text in counts if counts[text] > 1), key=lambda text: (-counts[text], text))


@dataclass
class Category(ColumnSpec):
    kind = "category"
    priority = 0
    blocks = (CategoryBlock,)
    is_categorical = True

    exact: bool = False  # If it is true, letter case and inner spaces tell categories apart.
    # Each pairs a text with the level that it counts as.
    synonyms: list[list[str]] = field(default_factory=list)

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        return cls(cells.name)

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        spec = self._with_levels(cells, choices)
        return spec, spec.values(cells, None, choices)

    def _with_levels(self, cells: Cells, choices: Choices) -> ColumnSpec:
        name = self.name
        counts = cells.category_counts(self.exact)
        if len(counts) == 1:
            return Unused(name, note=EMPTY if MISSING in counts else CONSTANT)
        levels = repeated(counts)[:MAX_LEVELS]
        if not levels:
            return Unused(name, note="left out: an identifier, different in every row")
        missing = counts[MISSING]
        distinct = len(counts) - bool(missing)
        # Where many rows have none, having one may tell something.
        is_identifier = distinct > max(2, counts.total() * 0.9)
        if is_identifier and not self.exact and name not in choices.keep:
            return Unused.unless_kept(name, "an identifier", choices)
        note = f"{distinct:,} categories"
        if len(levels) == MAX_LEVELS:
            note += f", of which the most frequent {MAX_LEVELS:,} are learned"
        written = set(cells.words)
        if not self.exact and len(set(map(str.casefold, written))) < len(written) and written - set(counts):
            note += ", in any letter case"
        if missing:
            note += f", {missing:,} missing"
        return dataclasses.replace(self, levels=levels, note=note)

    def extended(self, vector: Vector) -> Self:
        """Return the spec with the new categories that repeat, after the old ones."""
        found = repeated(Cells(self.name, vector, self.missing_words).category_counts(self.exact))
        new = [text for text in found if self.code_of(text) == UNSEEN]
        return dataclasses.replace(self, levels=(self.levels + new)[:MAX_LEVELS])

    @functools.cached_property
    def known(self) -> dict[str | None, int]:
        """Return the codes of the levels as they are written, with None for a missing value."""
        codes = {level: code for code, level in enumerate(self.levels)}
        # pandas reads a category such as None as missing, so missing stands for it if nothing else does.
        blank = next(
            (codes[word] for word in (MISSING, *spellings.MISSING_TO_PANDAS) if word in codes), UNSEEN
        )
        codes = {MISSING: blank} | codes | {text: codes.get(to, UNSEEN) for text, to in self.synonyms}
        return {None: codes[MISSING], **codes}  # type: ignore[dict-item]

    @functools.cached_property
    def _alike(self) -> dict[object, int]:
        blanks = spellings.MISSING_TO_PANDAS if self.exact else (*spellings.MISSING_TO_PANDAS, "?")
        codes = [(word, self.known[MISSING]) for word in blanks]
        # The most frequent level wins.
        codes += reversed([(level, code) for code, level in enumerate(self.levels)])
        return {spellings.loose(text, self.exact): code for text, code in codes}

    def code_of(self, text: str) -> int:
        """Return the index among the levels, or UNSEEN. 1, 1.0 and TRUE stand in for each other."""
        if text in self.known:
            return self.known[text]
        if self.missing_words and word_key(text) in map(word_key, self.missing_words):
            return self.known[MISSING]
        if not self.exact and spellings.tidy(text) in self.known:
            return self.known[spellings.tidy(text)]
        return self._alike.get(spellings.loose(text, self.exact), UNSEEN)

    def values(self, cells: Cells, style: str | None, choices: Choices) -> Array:
        if cells.vector.dtype.kind == "f" and (lost := self._rounded_levels.intersection(cells.texts)):
            raise ValueError(
                f"Column {self.name!r} holds long codes, but comes as floats, such as {min(lost)}, which "
                "have lost their last digits. Load it as text, as with pandas' dtype=str."
            )
        return np.array([self.code_of(text) for text in cells.texts], np.float64)[cells.codes]

    @functools.cached_property
    def _rounded_levels(self) -> set[str]:
        """Return the float64 roundings of the levels that have more digits than a float64 keeps."""
        codes = [level for level in self.levels if level.isdecimal() and len(level) > _FLOAT_DIGITS]
        return {name_of(float(code)) for code in codes if float(code) != Decimal(code)}

    def shown(self, values: Array) -> Array:
        # UNSEEN indexes the last entry.
        return np.array([*self.levels, None], object).take(values.astype(int))

    def is_sound(self) -> bool:
        return super().is_sound() and all(len(pair) == 2 for pair in self.synonyms)

    def spellings(self) -> dict[str, int]:
        """Return the likely texts for each level with its code, since a graph can only look texts up."""
        texts = [
            *self.levels,
            *(text for text, _ in self.synonyms),
            MISSING,
            *spellings.MISSING_TO_PANDAS,
            "NaT",
            "?",
        ]
        texts += self.missing_words
        texts += [
            variant for text in (*self.levels, *self.missing_words) for variant in spellings.variants(text)
        ]
        return {text: code for text in texts if (code := self.code_of(text)) != UNSEEN}

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        """ONNX cannot trim text. A split at no place does, though in some runtimes only at the front."""
        texts = declare(object)
        codes = self.spellings()
        whole = _looked_up(_parts(texts, 1), codes)
        # So the rest is looked up word by word. Where inner spaces count, that is safe only for single words.
        count = 1 if self.exact else max((len(text.split()) for text in codes), default=1)
        by_words = {}
        for text, code in reversed(codes.items()):
            if len(words := text.split()) <= count:
                by_words[" ".join(words + [""] * (count + 1 - len(words)))] = code
        rest = _looked_up(_parts(texts, count + 1), by_words)
        return rest.where(whole.op("Equal", UNSEEN, dtype=bool), whole).cast(np.float64)


def _parts(texts: Tensor, count: int) -> Tensor:
    """Split each text at spaces into so many parts, some perhaps empty, and join them by single spaces."""
    # A last text keeps the parts' axis at its full length, whatever the rows are.
    parts = texts.op("Concat", [" ".join("-" * count)], axis=0).op(
        "StringSplit", outputs=2, maxsplit=count - 1
    )
    result = parts.take(0)
    for k in range(1, count):
        result = result.op("StringConcat", [" "]).op("StringConcat", parts.take(k))
    return result.indexed("Slice", [0], [-1])


def _looked_up(texts: Tensor, codes: Mapping[str, int]) -> Tensor:
    codes = codes or {"": UNSEEN}
    return texts.op(
        "LabelEncoder",
        dtype=np.int64,
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_int64s=list(codes.values()),
        default_int64=UNSEEN,
    )
