"""What a column holds, and its values as numbers or as names."""

import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

Kind = Literal["number", "date", "category"]
MISSING = ""  # the name of a missing category
CALENDAR = ("month", "weekday", "hour")  # the parts of a date that are also categories

_FEWEST_NUMBERS_IN_TEXT = 20  # text with fewer distinct numbers is taken for codes
_MOST_STRAY_WORDS = 3  # distinct ones, in text that is otherwise numbers or dates
_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_ISO_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d.*)?"


def _name(value: Any) -> str:
    # One missing value turns a column of whole numbers into floats; that must not rename them.
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if whole else str(value).strip()


def names_of(values: "pd.Series[Any]") -> tuple[NDArray[np.intp], list[str]]:
    """The distinct values as text, and each row's place among them."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError):  # cells that hold lists or dicts
        texts = [str(value) for value in values]
        codes, distinct = pd.factorize(pd.Series(texts, dtype=object).mask(values.isna().to_numpy()))
    return np.where(codes < 0, len(distinct), codes), [*map(_name, distinct), MISSING]


def _as_numbers(texts: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.to_numeric(texts, errors="coerce")


def _as_dates(texts: "pd.Series[Any]") -> "pd.Series[Any]":
    texts = texts.mask(texts.isin(["now", "today"]))  # pandas would read the clock
    # pandas 2 gives a time without a zone that of the one before it, so those with a zone go last.
    order = np.argsort(texts.str.contains(r"\d[T ]\d.*[-+]", na=False).to_numpy(bool), kind="stable")
    return pd.to_datetime(texts.iloc[order], errors="coerce", utc=True, format="ISO8601").sort_index()


def days_of(durations: "pd.Series[Any]") -> "pd.Series[Any]":
    # Divided by a Timedelta, pandas 2 would go through nanoseconds, which overflow after 292 years.
    return pd.Series(pd.to_timedelta(durations).to_numpy() / np.timedelta64(1, "D"), durations.index)


def _from_arrow(values: "pd.Series[Any]") -> "pd.Series[Any]":
    """pandas' tests of type know its own dtypes better than Arrow's."""
    if not isinstance(values.dtype, pd.ArrowDtype):
        return values
    return values.array.__arrow_array__().to_pandas(date_as_object=False)


def _refuse_complex(name: str, values: "pd.Series[Any]") -> None:
    if types.is_complex_dtype(values):
        raise ValueError(f"Complex data not supported, and column {name!r} is complex.")


@dataclass
class Column:
    """How one column of the training data is read. Later data is read in the same way."""

    name: str
    kind: Kind
    blanks: list[str] = field(default_factory=list)  # words that stand for a missing number or date
    aliases: dict[str, str] = field(default_factory=dict)  # other spellings of categories, from a file

    @staticmethod
    def of(name: str, values: "pd.Series[Any]") -> "Column":
        _refuse_complex(name, values)
        values = _from_arrow(values)
        if isinstance(values.dtype, pd.CategoricalDtype):
            return Column(name, "category")
        held = types.infer_dtype(values, skipna=True)
        if types.is_numeric_dtype(values) or held in _NUMERIC or held.startswith("timedelta"):
            return Column(name, "number")
        if held in ("datetime64", "datetime", "date", "period"):
            return Column(name, "date")
        texts = pd.Series([text for text in names_of(values)[1] if text], dtype=object)
        dated = texts.str.fullmatch(_ISO_DATE).astype(bool)
        kind: Kind = "date" if dated.any() else "number"
        words = texts[(_as_dates(texts.where(dated)) if dated.any() else _as_numbers(texts)).isna()].tolist()
        fewest = len(words) + 1 if dated.any() else _FEWEST_NUMBERS_IN_TEXT
        if len(texts) - len(words) < fewest or len(words) > _MOST_STRAY_WORDS:
            return Column(name, "category")
        if words:
            warnings.warn(f"Column {name!r} is read as {kind}s, with {words} taken as missing.", stacklevel=2)
        return Column(name, kind, words)

    @property
    def blank_numbers(self) -> list[float]:
        """The `blanks` that may come as numbers, such as -999."""
        if self.kind != "number" or not self.blanks:
            return []
        return list(_as_numbers(pd.Series(self.blanks, dtype=object)).dropna())

    def _parsed(self, values: "pd.Series[Any]", parse: Any) -> "pd.Series[Any]":
        codes, texts = names_of(values)
        given = pd.Series([None if not text or text in self.blanks else text for text in texts], dtype=object)
        parsed = parse(given)
        if (wrong := (parsed.isna() & given.notna()).to_numpy()[codes]).any():
            raise ValueError(
                f"Column {self.name!r} held {self.kind}s in training, but row {wrong.argmax()} has "
                f"{values.iloc[int(wrong.argmax())]!r}. Correct it, or make it a missing value."
            )
        return parsed.take(codes)

    def dates(self, values: "pd.Series[Any]") -> "pd.Series[Any]":
        """In UTC. A time without a zone is taken to be in it."""
        values = _from_arrow(values)
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        if types.is_datetime64_any_dtype(values):
            return pd.to_datetime(values, utc=True)
        return self._parsed(values, _as_dates)

    def numbers(self, values: "pd.Series[Any]") -> NDArray[np.float64]:
        """NaN where missing. Dates count days since 1970, and durations days."""
        _refuse_complex(self.name, values)
        values = _from_arrow(values)
        if self.kind == "date":
            values = self.dates(values) - pd.Timestamp(0, unit="s", tz="UTC")
        if not types.is_numeric_dtype(values):
            held = types.infer_dtype(values, skipna=True)
            if held.startswith("timedelta"):
                values = days_of(values)
            elif held not in _NUMERIC:
                values = self._parsed(values, _as_numbers)
        try:
            result = values.to_numpy(np.float64, na_value=np.nan)
        except ArithmeticError:
            raise ValueError(f"Column {self.name!r} has a number that no float holds. Correct it.") from None
        if blanks := self.blank_numbers:
            result = np.where(np.isin(result, blanks), np.nan, result)
        if np.isinf(result).any():
            raise ValueError(
                f"Column {self.name!r} has infinity in row {np.isinf(result).argmax()}. "
                "Make it NaN or a number."
            )
        return result  # type: ignore[no-any-return]

    def categories(self, values: "pd.Series[Any]", part: str | None) -> tuple[NDArray[np.intp], list[str]]:
        """`names_of` the values, or of one part of their dates."""
        if not part:
            codes, names = names_of(values)
            return codes, [self.aliases.get(name, name) for name in names]
        return names_of(getattr(self.dates(values).dt, "day_of_week" if part == "weekday" else part))
