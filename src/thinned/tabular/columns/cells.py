"""A raw column holds typed numbers or dates, or distinct texts that are each parsed once."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from thinned.tabular.columns import spellings
from thinned.tabular.frames import Vector, listed
from thinned.tabular.parsed import Array

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_IDLE_ZEROS = re.compile(r"(?<=\d)[.,](00?|0{4,})$")  # Three zeros may be a group of thousands.
_SURELY_POINT = re.compile(r"-?(0\.\d+|\d{4,}\.\d+|\d+\.(\d\d?|\d{4,}))")
_MICROSECONDS_A_DAY = 86_400e6
MISSING = ""  # This is the text of a missing value, and the level of a missing category.
FEW_ROWS = 32  # Up to this many rows, a loop over cells is faster than finding the distinct ones.


def name_of(value: object) -> str:
    """Return a cell as text. One blank turns integers into floats, which must not rename them."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def word_key(text: str) -> str:
    """Return the key by which a word for a missing value is compared, so that -999.0 equals -999."""
    return _IDLE_ZEROS.sub("", spellings.tidy(text)).casefold()


def days_of(times: Array) -> Array:
    """Convert datetime64 or timedelta64 to days. Microseconds give the same bits whatever the unit was."""
    counts = times.astype(f"{times.dtype.kind}8[us]").view(np.int64)
    return np.where(np.isnat(times), np.nan, counts / _MICROSECONDS_A_DAY)


def _typed_days(vector: Vector) -> Array | None:
    if isinstance(vector.dtype, pd.PeriodDtype):
        return days_of(vector.to_timestamp().to_numpy())
    return _days_in(vector) if vector.dtype.kind == "M" else None


def _days_in(vector: Vector) -> Array:
    is_numpy = isinstance(vector, np.ndarray)
    return days_of(vector if is_numpy else vector.to_numpy(f"{vector.dtype.kind}8[{vector.unit}]"))


def _typed_numbers(name: str, vector: Vector) -> Array | None:
    kind = vector.dtype.kind
    if isinstance(vector.dtype, pd.StringDtype | pd.CategoricalDtype) or kind in "UST":
        return None
    if kind == "c":
        raise ValueError(f"Complex data not supported, and column {name!r} is complex.")
    if kind == "m":
        return _days_in(vector)
    if kind in "biuf" and isinstance(vector, np.ndarray):
        return np.ascontiguousarray(vector, np.float64)
    held = "floating" if kind in "biuf" else types.infer_dtype(vector, skipna=True)
    if held.startswith("timedelta"):
        return days_of(pd.to_timedelta(vector).to_numpy())
    if held not in _NUMERIC:
        return None
    try:
        return np.asarray(pd.Series(vector, dtype=vector.dtype).to_numpy(np.float64, na_value=np.nan))
    except ArithmeticError:
        raise ValueError(f"Column {name!r} has a number too large for float64. Correct it.") from None


class Plain(NamedTuple):
    numbers: Array
    has_point: bool


class Cells:
    """If its type says that it holds `numbers` or `days` since 1970, that attribute has them."""

    def __init__(
        self, name: str, vector: Vector, missing: Iterable[str] = (), row_numbers: Sequence[int] | None = None
    ) -> None:
        if isinstance(vector.dtype, pd.ArrowDtype) and vector.dtype.kind != "U":
            series = vector.__arrow_array__().to_pandas(date_as_object=False, integer_object_nulls=True)
            vector = series.to_numpy() if series.dtype == object else series.array
        self.name = name
        self.heading = name  # Training judges by this whether the column names or counts the rows.
        self.vector = vector
        self.missing = set(map(word_key, missing))
        self.row_numbers = range(len(vector)) if row_numbers is None else row_numbers
        self.days = _typed_days(vector)
        self.numbers = _typed_numbers(name, vector) if self.days is None else None
        self.is_typed = self.days is not None or self.numbers is not None
        # This is the cache of `Ordered.readings`.
        self.readings: dict[tuple[str, ...], dict[str, Array]] = {}

    @property
    def is_written(self) -> bool:
        """Return whether the column has no dtype, so that only its `words` can tell what it holds."""
        is_declared = self.is_typed or self.plain or isinstance(self.vector.dtype, pd.CategoricalDtype)
        return not is_declared and bool(self.words)

    @property
    def is_timedelta(self) -> bool:
        """Return whether its `numbers` are durations in days."""
        is_objects = self.vector.dtype == object and self.numbers is not None
        return self.vector.dtype.kind == "m" or (is_objects and "timedelta" in types.infer_dtype(self.vector))

    @functools.cached_property
    def plain(self) -> Plain | None:
        """Return the numbers of a long column of text, if Arrow can parse it.

        It saves a Python step for each cell, and gives up wherever the full rules might differ.
        """
        if (
            self.is_typed
            or len(self.vector) < 1000
            or not isinstance(self.vector, pd.arrays.ArrowExtensionArray)
        ):
            return None
        import pyarrow as pa
        from pyarrow import compute

        texts = self.vector.__arrow_array__()
        head = [text for text in texts[:100].to_pylist() if text and text != "NA"]
        if np.isnan(spellings.numbers(head[:3], "point")).any():
            return None
        texts = compute.if_else(compute.is_in(texts, pa.array(["", "NA"], texts.type)), None, texts)
        try:
            numbers = texts.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        if len(numbers) - np.isfinite(numbers).sum() != texts.null_count or texts.null_count == len(numbers):
            return None
        if any(map(_SURELY_POINT.fullmatch, head)):
            return Plain(numbers, True)
        in_doubt = compute.or_(compute.match_substring(texts, "."), compute.starts_with(texts, "00"))
        padded = compute.and_(compute.starts_with(texts, "0"), compute.not_equal(texts, "0"))
        return None if compute.any(compute.or_(in_doubt, padded)).as_py() else Plain(numbers, False)

    @functools.cached_property
    def _distinct(self) -> tuple[Array, list[Any]]:
        try:
            codes, found = pd.factorize(self.vector)
        except (TypeError, NotImplementedError):  # Some cells hold lists or dicts.
            texts = np.array([str(cell) for cell in self.vector], object)
            codes, found = pd.factorize(np.where(pd.isna(self.vector), np.array(None), texts))
        values = list(found) if found.dtype.kind in "mM" else listed(found)
        if len(codes) and codes.min() < 0:
            return np.where(codes < 0, len(values), codes), [*values, ""]
        return codes, values

    @property
    def codes(self) -> Array:
        """Return each row's index among the `texts`."""
        return self._distinct[0]

    @functools.cached_property
    def texts(self) -> list[str]:
        """Return the distinct cells without surrounding spaces, and "" for a missing value."""
        texts = list(map(name_of, self._distinct[1]))
        return ["" if word_key(text) in self.missing else text for text in texts] if self.missing else texts

    @functools.cached_property
    def given(self) -> Array:
        """Return a mask of the `texts` that do not stand for a missing number or date."""
        return np.array([text.casefold() not in spellings.NOT_AVAILABLE for text in self.texts], bool)

    @functools.cached_property
    def words(self) -> list[str]:
        """Return the texts that are `given`, normalised."""
        return [spellings.tidy(text) for text, given in zip(self.texts, self.given, strict=True) if given]

    @functools.cached_property
    def counts(self) -> Array:
        """Return the number of rows that have each of the `words`."""
        return np.bincount(self.codes, minlength=len(self.texts))[self.given]

    @property
    def were_floats(self) -> Array:
        """Return a mask of the `words` that were floats among other objects."""
        return np.array([isinstance(value, float) for value in self._distinct[1]], bool)[self.given]

    def words_among(self, chosen: Array) -> list[str]:
        return [word for word, is_chosen in zip(self.words, chosen, strict=True) if is_chosen]

    def by_row(self, numbers: Array) -> Array:
        """Expand a number for each of the `words` to one for each row, with NaN for a missing value."""
        distinct = np.full(len(self.texts), np.nan)
        distinct[self.given] = numbers
        return distinct[self.codes]

    def where(self, among_words: Array) -> tuple[int, str]:
        """Return the first row that has one of those words, and the word."""
        code = np.flatnonzero(self.given)[among_words.argmax()]
        return self.row_numbers[int((self.codes == code).argmax())], self.texts[code][:60]

    def cited(self, among_words: Array) -> str:
        """Return the first of those words and its row, as text for a message."""
        row, text = self.where(among_words)
        return f"{text!r} (row {row} of column {self.name!r})"

    def categories(self, exact: bool) -> list[str]:
        """Return, for each of the `texts`, the most frequent spelling of its category."""
        return self.texts if exact else self._usual_spellings

    def category_counts(self, exact: bool) -> Counter[str]:
        return self._counted(self.categories(exact))

    def _counted(self, texts: list[str]) -> Counter[str]:
        counts: Counter[str] = Counter()
        for text, count in zip(texts, np.bincount(self.codes).tolist(), strict=True):
            counts[text] += count
        return counts

    @functools.cached_property
    def _usual_spellings(self) -> list[str]:
        texts = [re.sub(r"^(-?\d+)\.0$", r"\1", spellings.tidy(text)) for text in self.texts]
        if MISSING not in texts:  # In a column with blanks, NA may be a real value.
            texts = [MISSING if text in spellings.WRITTEN_FOR_MISSING else text for text in texts]
        counts = self._counted(texts)
        forms: dict[str, list[str]] = {}
        for text in sorted(counts, key=lambda text: (-counts[text], text)):
            forms.setdefault(spellings.TRUTHS.get(text.casefold(), text.casefold()), []).append(text)
        twins = [word for group in forms.values() if len(group) > 1 for word in group]
        # In codes such as k and K, or AaBb and aabb, letter case has a meaning.
        are_words = any(len(word) > 2 for word in counts) or set(forms) - {MISSING} in (
            {"y", "n"},
            {"m", "f"},
        )
        if not are_words or any(w not in (w.lower(), w.upper(), w.title(), w.capitalize()) for w in twins):
            return texts
        usual = {word: group[0] for group in forms.values() for word in group}
        return [usual[text] for text in texts]
