"""One column as it was given: typed numbers or dates, or distinct texts that are each parsed once."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from thinned.tabular import spellings
from thinned.tabular.frames import Vector, listed
from thinned.tabular.values import Array

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_IDLE_ZEROS = re.compile(r"(?<=\d)[.,](00?|0{4,})$")  # three may be thousands
_SURELY_POINT = re.compile(r"-?(0\.\d+|\d{4,}\.\d+|\d+\.(\d\d?|\d{4,}))")
_MICROSECONDS_A_DAY = 86_400e6
FEW_ROWS = 32  # up to which a loop over cells beats finding the distinct ones


def name_of(value: object) -> str:
    """A cell as text. One blank turns whole numbers into floats, which must not rename them."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def word_key(text: str) -> str:
    """What a word for a missing value is known by: -999.0 is -999."""
    return _IDLE_ZEROS.sub("", spellings.tidy(text)).casefold()


def _days(times: Array) -> Array:
    """Of datetime64 or timedelta64. Microseconds give the same bits whatever the unit was."""
    counts = times.astype(f"{times.dtype.kind}8[us]").view(np.int64)
    return np.where(np.isnat(times), np.nan, counts / _MICROSECONDS_A_DAY)


def _typed(name: str, vector: Vector) -> tuple[str, Array] | None:
    """The kind and the values of a column that is not text."""
    kind = vector.dtype.kind
    if isinstance(vector.dtype, pd.StringDtype | pd.CategoricalDtype) or kind in "UST":
        return None
    if kind == "c":
        raise ValueError(f"Complex data not supported, and column {name!r} is complex.")
    if isinstance(vector.dtype, pd.PeriodDtype):
        return "date", _days(vector.to_timestamp().to_numpy())
    if kind in "mM":
        times = vector if isinstance(vector, np.ndarray) else vector.to_numpy(f"{kind}8[{vector.unit}]")
        return "date" if kind == "M" else "number", _days(times)
    if kind in "biuf" and isinstance(vector, np.ndarray):
        return "number", vector.astype(np.float64, copy=False)
    held = "floating" if kind in "biuf" else types.infer_dtype(vector, skipna=True)
    if held.startswith("timedelta"):
        return "number", _days(pd.to_timedelta(vector).to_numpy())
    if held not in _NUMERIC:
        return None
    try:
        return "number", pd.Series(vector, dtype=vector.dtype).to_numpy(np.float64, na_value=np.nan)
    except ArithmeticError:
        raise ValueError(f"Column {name!r} has a number that no float holds. Correct it.") from None


class Cells:
    """`typed` is "number" or "date" if the type says so, and `numbers` then has the values."""

    def __init__(
        self, name: str, vector: Vector, missing: Iterable[str] = (), row_numbers: Sequence[int] | None = None
    ) -> None:
        if isinstance(vector.dtype, pd.ArrowDtype) and vector.dtype.kind != "U":
            series = vector.__arrow_array__().to_pandas(date_as_object=False)
            vector = series.to_numpy() if series.dtype == object else series.array
        self.name = name
        self.vector = vector
        self.missing = set(map(word_key, missing))
        self.row_numbers = range(len(vector)) if row_numbers is None else row_numbers
        typed = _typed(name, vector)
        self.typed = typed[0] if typed else None
        self.numbers = typed[1] if typed else np.empty(0)
        self._readings: dict[tuple[str, ...], dict[str, Array]] = {}

    @functools.cached_property
    def plain(self) -> tuple[Array, bool] | None:
        """The numbers of a long column of text that Arrow can parse, and whether they show a point.

        It saves a Python step for each cell, and gives up wherever the full rules might differ.
        """
        if (
            self.typed
            or len(self.vector) < 1000
            or not isinstance(self.vector, pd.arrays.ArrowExtensionArray)
        ):
            return None
        import pyarrow as pa  # type: ignore[import-untyped]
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
            return numbers, True
        in_doubt = compute.or_(compute.match_substring(texts, "."), compute.starts_with(texts, "00"))
        padded = compute.and_(compute.starts_with(texts, "0"), compute.not_equal(texts, "0"))
        return None if compute.any(compute.or_(in_doubt, padded)).as_py() else (numbers, False)

    @functools.cached_property
    def _distinct(self) -> tuple[Array, list[Any]]:
        try:
            codes, found = pd.factorize(self.vector)
        except (TypeError, NotImplementedError):  # cells that hold lists or dicts
            texts = np.array([str(cell) for cell in self.vector], object)
            codes, found = pd.factorize(np.where(pd.isna(self.vector), np.array(None), texts))
        values = list(found) if found.dtype.kind in "mM" else listed(found)
        if len(codes) and codes.min() < 0:
            return np.where(codes < 0, len(values), codes), [*values, ""]
        return codes, values

    @property
    def codes(self) -> Array:
        """Each row's place among the `texts`."""
        return self._distinct[0]

    @functools.cached_property
    def texts(self) -> list[str]:
        """The distinct cells without spaces at their ends, and "" for a missing one."""
        texts = list(map(name_of, self._distinct[1]))
        return ["" if word_key(text) in self.missing else text for text in texts] if self.missing else texts

    @functools.cached_property
    def given(self) -> Array:
        """Which of the `texts` do not stand for a missing number or date."""
        return np.array([text.casefold() not in spellings.NOT_AVAILABLE for text in self.texts], bool)

    @functools.cached_property
    def words(self) -> list[str]:
        """The texts that are `given`, tidied."""
        return [spellings.tidy(text) for text, given in zip(self.texts, self.given, strict=True) if given]

    @functools.cached_property
    def counts(self) -> Array:
        """The rows that have each of the `words`."""
        return np.bincount(self.codes, minlength=len(self.texts))[self.given]

    def readings(self, kind: str, units: Sequence[str] = ()) -> dict[str, Array]:
        """The `words` under each decimal mark, or each order of a date. NaN is what cannot be read so."""
        key = (kind, *units)
        if key not in self._readings and kind == "date":
            self._readings[key] = dict(
                zip(spellings.ORDERS, map(_days, spellings.dates(self.words)), strict=True)
            )
        elif key not in self._readings:
            point, comma = (spellings.numbers(self.words, mark, units) for mark in spellings.MARKS)
            is_float = np.array([isinstance(value, float) for value in self._distinct[1]], bool)[self.given]
            self._readings[key] = {"point": point, "comma": np.where(is_float, point, comma)}
        return self._readings[key]

    def fits(self, kind: str, units: Sequence[str] = ()) -> Array:
        """Which of the `words` can be read in some style."""
        return np.asarray(~np.isnan(list(self.readings(kind, units).values())).all(axis=0))

    def where(self, among_words: Array) -> tuple[int, str]:
        """The first row that has one of those words, and the word."""
        code = np.flatnonzero(self.given)[among_words.argmax()]
        return self.row_numbers[int((self.codes == code).argmax())], self.texts[code][:60]


def amounts(column: "pd.Series[Any]") -> Array:
    """A column's numbers in whichever style reads most of them, and NaN for its words."""
    cells = Cells("", column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array)
    if cells.typed or cells.plain:
        return cells.plain[0] if cells.plain else np.where(cells.typed == "number", cells.numbers, np.nan)
    readings = cells.readings("number", spellings.units_of(cells.words)).values()
    distinct = np.full(len(cells.texts), np.nan)
    distinct[cells.given] = min(readings, key=lambda numbers: int(np.isnan(numbers).sum()))
    return distinct[cells.codes]
