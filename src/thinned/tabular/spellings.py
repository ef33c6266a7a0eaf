"""Numbers and dates as people write them."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

MARKS = ("point", "comma")
ORDERS = ("day-first", "month-first")
CLOCK = "hours since midnight"  # the unit of a time of day

_GROUPED = r"[1-9]\d{{0,2}}([{0} '\u2019]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"  # the second as in India
_NUMBER = r"[-+]?(?=.?\d)(\d*|" + _GROUPED + r")({1}\d*)?([eE][-+]?\d+)?"
_NUMBERS = {"point": re.compile(_NUMBER.format(",", r"\.")), "comma": re.compile(_NUMBER.format(".", ","))}
_PLAIN = {
    "point": str.maketrans("", "", ", '\u2019"),
    "comma": str.maketrans(",", ".", ". '\u2019"),
}
_CURRENCY = r"[A-Z]{0,2}[$€£¥₹]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD)(?= )"
# Without a space only common measures count, since 11th and 4B are names.
_MEASURE = r" ?[%$€£¥₹]|[km]?g|lbs?|[kcm]?m|ml|°[CF]?| [^\d\s]{1,10}"
_UNIT = re.compile(rf"[-(]?({_CURRENCY}) ?[-\d., ]+\)?|[-+]?\d[\d., ]*?({_MEASURE})")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"([a-z]{3,9},? )?"
_DATES = [
    re.compile(form + r"((T|,? )(?P<time>\d\d?:\d\d.*))?", re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/]|\. ?)(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        # The exception is for version numbers, such as 1.2.10.
        rf"(?!\d\.\d+\.\d\d$)(?P<either>\d\d?)(?P<mark>[-/]|\. ?)(?P<other>\d\d?)(?P=mark){_YEAR}",
        rf"{_WEEKDAY}{_DAY}[- /]{_MONTH},?[- /]{_YEAR}",
        rf"{_WEEKDAY}{_MONTH}[- /]{_DAY},?[- /]{_YEAR}",
        rf"(?P<year>\d{{4}})[- /]{_MONTH}[- /]{_DAY}",
        r"(?P<year>(19|20)\d\d)-(?P<month>0[1-9]|1[0-2])",
        rf"{_MONTH}[- ](?P<year>\d{{4}})",
    )
]
_TIME = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)? ?(?:([ap])\.?m\.?)? ?(?:Z|UTC|GMT)? ?"
    r"(?:([-+])(\d\d?):?(\d\d)?)?",
    re.IGNORECASE,
)
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_NO_DATE = np.iinfo(np.int64).min  # NaT


def _number(text: str, mark: str, unit: str) -> float:
    if unit == CLOCK:
        since = _microseconds({"year": "1970", "time": text}, "1", "1")
        return math.nan if since == _NO_DATE else since / 3.6e9 % 24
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
    if 2 * sum(bool(_TIME.fullmatch(text)) for text in sample) > len(sample):
        return CLOCK
    units = Counter((found[1] or found[2]).strip() for found in map(_UNIT.fullmatch, sample) if found)
    return next((unit for unit, count in units.items() if 2 * count > len(sample)), "")


def _date_parts(text: str) -> dict[str, str] | None:
    return next((found.groupdict("") for form in _DATES if (found := form.fullmatch(text))), None)


def is_like_date(text: str) -> bool:
    return _date_parts(text) is not None


def _microseconds(parts: dict[str, str], day: str, month: str) -> int:
    """Since 1970. pandas is not asked: it guesses at odd dates, and differently in each version."""
    if not (time := _TIME.fullmatch(parts["time"] or "0:00")):
        return _NO_DATE
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year > 68 else 2000
    hours, minutes, seconds, fraction, half, sign, zone_hours, zone_minutes = time.groups("")
    hour = int(hours) % 12 + 12 * (half in "pP") if half and int(hours) <= 12 else int(hours)
    try:
        number = int(month) if month.isdecimal() else _MONTHS.index(month.casefold()) + 1
        clock = hour, int(minutes), int(seconds or 0), int(fraction[:6].ljust(6, "0"))
        since = datetime(year, number, int(day), *clock) - _EPOCH
    except ValueError:
        return _NO_DATE
    if sign:
        since -= timedelta(hours=int(sign + zone_hours), minutes=int(sign + (zone_minutes or "0")))
    return since // _MICROSECOND


def _in_each_order(text: str) -> tuple[int, int]:
    if not (parts := _date_parts(text)):
        return _NO_DATE, _NO_DATE
    if "month" in parts:
        return (only := _microseconds(parts, parts.get("day", "1"), parts["month"])), only
    either, other = parts["either"], parts["other"]
    return _microseconds(parts, either, other), _microseconds(parts, other, either)


def dates(texts: Sequence[str]) -> NDArray[Any]:
    """A row for each of the `ORDERS`: in UTC, and NaT for whatever is not a date in that order."""
    return np.array([_in_each_order(text) for text in texts], np.int64).reshape(-1, 2).view("M8[us]").T
