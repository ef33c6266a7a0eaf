"""Numbers and dates as people write them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MARKS = ("point", "comma")
ORDERS = ("day-first", "month-first")

_NUMBER = r"[-+]?(?=.?\d)(\d*|[1-9]\d{{0,2}}([{0} '\u2019]\d{{3}})+)({1}\d*)?([eE][-+]?\d+)?"
_NUMBERS = {"point": re.compile(_NUMBER.format(",", r"\.")), "comma": re.compile(_NUMBER.format(".", ","))}
_PLAIN = {
    "point": str.maketrans("", "", ", '\u2019"),
    "comma": str.maketrans(",", ".", ". '\u2019"),
}
_UNIT = re.compile(r"[-(]?([$€£¥₹]) ?[-\d., ]+\)?|[-+]?\d[\d., ]*?( ?[%$€£¥₹]| [^\d\s]{1,10})")
_TIME = r"((?:[T ]|, )\d\d?:\d\d.*)?"
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?)\2(\d\d?)" + _TIME)
# The exception is for version numbers, such as 1.2.10.
_YEAR_LAST = re.compile(r"(?!\d\.\d+\.\d\d$)(\d\d?)([-/.])(\d\d?)\2(\d{4}|\d\d)" + _TIME)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(st|nd|rd|th|\.)?"
_WORDED = re.compile(
    rf"([a-z]{{3,9}},? )?({_DAY}[- /]{_MONTH}|{_MONTH}[- /]{_DAY}),?[- /](\d{{4}}|\d\d){_TIME}", re.IGNORECASE
)


def _number(text: str, mark: str, unit: str) -> float:
    text = (text.replace(unit, "", 1).strip() if unit else text).replace("\u2212", "-")
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):  # as in accounts
        text = "-" + (text[:-1] if text.endswith("-") else text[1:-1])
    try:
        return float(text.translate(_PLAIN[mark])) if _NUMBERS[mark].fullmatch(text) else math.nan
    except ValueError:
        return math.nan


def numbers(texts: Sequence[str], mark: str, unit: str = "") -> NDArray[np.float64]:
    """NaN for whatever is not a finite number with that decimal mark."""
    joined = "".join(texts)
    try:
        if "_" in joined or (mark == "comma" and "." in joined):  # where Python would read it wrongly
            raise ValueError
        values = np.array(texts, np.float64)
    except ValueError:
        values = np.array([_number(text, mark, unit) for text in texts], np.float64)
    return np.where(np.isinf(values), np.nan, values)


def unit_of(texts: Sequence[str]) -> str:
    """The currency sign or unit that most of them carry, if any."""
    sample = texts[:200]
    units = Counter((found[1] or found[2]).strip() for found in map(_UNIT.fullmatch, sample) if found)
    return next((unit for unit, count in units.items() if 2 * count > len(sample)), "")


def is_like_date(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _WORDED))


def _iso(text: str, order: str) -> str | None:
    if found := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, time = found.groups("")
    elif found := _YEAR_LAST.fullmatch(text):
        day, _, month, year, time = found.groups("")
        day, month = (day, month) if order == "day-first" else (month, day)
        year = year if len(year) == 4 else ("19" if int(year) > 68 else "20") + year
    else:
        return text if _WORDED.fullmatch(text) else None
    return f"{year}-{month:0>2}-{day:0>2}{time.removeprefix(',')}" if int(month) <= 12 else None


def dates(texts: Sequence[str], order: str) -> NDArray[Any]:
    """In UTC, and NaT for whatever is not a date in that order."""
    given = pd.Series([_iso(text, order) for text in texts], dtype=object)
    result = np.full(len(given), np.datetime64("NaT", "us"))
    for form in ("ISO8601", "mixed"):  # the second is slow, and knows month names and AM or PM
        left = np.isnat(result) & given.notna().to_numpy()
        parsed = pd.to_datetime(given[left], format=form, utc=True, errors="coerce")
        result[left] = parsed.dt.tz_localize(None).to_numpy("datetime64[us]")
    return result
