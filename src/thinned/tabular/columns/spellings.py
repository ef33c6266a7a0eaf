"""Numbers, dates and categories as people write them."""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thinned.tabular.io import tidy as tidy

MARKS = ("point", "comma")
ORDERS = ("day-first", "month-first", "year-first")
STYLE_NOTES = {"point": "", "comma": "decimal comma"}  # where a note does not just name the style
TRUTHS = {"true": "1", "false": "0"}
WRITTEN_FOR_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
MISSING_TO_PANDAS = (*WRITTEN_FOR_MISSING, "None")
NOT_AVAILABLE = {"", "?", "nat", *map(str.casefold, WRITTEN_FOR_MISSING)}  # among numbers and dates
_LONGEST = 400  # characters in a number or a date; a longer cell is not searched
CLOCK = "hours since midnight"  # the unit of a time of day

_GROUPED = r"[1-9]\d{{0,2}}([{0} '\u2019]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"  # the second as in India
_NUMBER = r"[-+]?(?=.?\d)(\d*|" + _GROUPED + r")({1}\d*)?([eE][-+]?\d+)?"
_NUMBERS = {"point": re.compile(_NUMBER.format(",", r"\.")), "comma": re.compile(_NUMBER.format(".", ","))}
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces
_PLAIN = {
    "point": str.maketrans("", "", ", '\u2019"),
    "comma": str.maketrans(",", ".", ". '\u2019"),
}
_NARROW = {0x2212: "-"} | {0xFEE0 + ord(sign): sign for sign in "+,-."}  # and full-width signs
_AMOUNT = re.compile(
    r"[-+(\u2212]?(?P<before>[^\d\s()+\u2212-]{0,6}?) ?[-+(\u2212]?"
    r"(?P<number>\.?\d(?:[\d.,'\u2019 ]{0,30}\d)?) ?"
    r"(?P<after>(?:[^\d\s().,:+-](?:[^\d\s()]| (?=\D)){0,15}(?:[23]|(?<=/)\d+[^\d\s]+)?)?)[-)]?"
)
_CURRENCIES = {"USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD"}
_DECIMAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"([a-z]{3,9},? )?"
_DATES = [
    re.compile(form + r"((T|,? )(?P<time>\d\d?:\d\d.*))?", re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/]|\. ?)(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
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
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_NO_DATE = np.iinfo(np.int64).min  # NaT


def loose(text: str, exact: bool) -> str | Decimal:
    """What of a category survives other programs (TRUE is 1, and so is 01.0) and, unless exact, retyping."""
    text = text if exact else tidy(text).casefold()
    text = TRUTHS.get(text.casefold(), text)
    if len(text) > _LONGEST or not _DECIMAL.fullmatch(text):
        return text
    number = float(text)
    if abs(number) < 1e6 and float(np.float32(number)) == number:  # a float32 that was widened
        return Decimal(str(np.float32(number)))
    return Decimal(text)


def variants(text: str) -> list[str]:
    """Other ways in which programs and people write that category."""
    texts = [text.lower(), text.upper(), text.title(), text.capitalize(), f" {text}", f"{text} "]
    if isinstance(number := loose(text, True), Decimal) and math.isfinite(number):
        texts += [str(float(number))] + [str(int(number))] * (number == int(number))
        for word, digit in TRUTHS.items():
            texts += [word, word.title(), word.upper()] * (number == int(digit))
    return texts


def _number(text: str, mark: str, units: Sequence[str]) -> float:
    if len(text) > _LONGEST:
        return math.nan
    if CLOCK in units:
        since = _microseconds({"year": "1970", "time": text}, "1", "1")
        return math.nan if since == _NO_DATE else since / 3.6e9 % 24
    for unit in units:
        before, _, after = text.partition(unit if unit in text else unit.removesuffix("s") or unit)  # 1 day
        if not (re.search(r"\d", before) and re.search(r"\d", after)):
            text = before.strip() + after.strip()
    text = TRUTHS.get(text.casefold(), text).translate(_NARROW)
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):  # as in accounts
        text = "-" + (text[:-1] if text.endswith("-") else text[1:-1])
    try:
        return float(text.translate(_PLAIN[mark])) if _NUMBERS[mark].fullmatch(text) else math.nan
    except ValueError:
        return math.nan


def numbers(texts: Sequence[str], mark: str, units: Sequence[str] = ()) -> NDArray[np.float64]:
    """NaN for whatever is not a finite number with that decimal mark."""
    joined = "".join(texts)
    try:
        if "_" in joined or (mark == "comma" and "." in joined):  # where Python would read it wrongly
            raise ValueError
        values = np.array(texts, np.float64)
    except ValueError:
        values = np.array([_number(text, mark, units) for text in texts], np.float64)
    return np.where(np.isinf(values), np.nan, values)


def is_like_code(text: str) -> bool:
    """It has both letters and digits, as 1B has."""
    has_both = re.search(r"\d", text) and re.search(r"[^\W\d_]", text)
    return bool(has_both and text[0].isalnum() and not _DECIMAL.fullmatch(text))


def _is_currency(sign: str, amounts: list[str]) -> bool:
    """Letters before a number make a name, as in A12, unless the numbers look like amounts."""
    if sign in _CURRENCIES or any(unicodedata.category(character) == "Sc" for character in sign):
        return True
    if len(sign.rstrip(".")) > 3 or not sign.rstrip(".").isalpha():
        return False
    if not all(map(str.isdecimal, amounts)):
        return all(re.search(r"^\d+$|[.,' ]\d{2,3}$|\d\d[.,]\d$", amount) for amount in amounts)
    whole = list(map(int, amounts))
    is_scattered = len(whole) >= 20 and np.median(whole) >= 100 and max(whole) - min(whole) > 3 * len(whole)
    return bool(is_scattered) and len(set(map(len, amounts))) > 1 and min(amounts)[0] != "0"


def units_of(texts: Sequence[str]) -> list[str]:
    """What stands before and after the number in most of these distinct texts, if anything."""
    sample = [text[:_LONGEST] for text in texts[:2000]]
    if 2 * sum(bool(_TIME.fullmatch(text)) for text in sample) > len(sample):
        return [CLOCK]
    matches = map(_AMOUNT.fullmatch, sample)
    found = [each for each in matches if each and (each["before"] or each["after"])]
    if 2 * len(found) <= len(sample):
        return []
    units = Counter((each["before"], each["after"].strip()) for each in found)
    (before, after), count = units.most_common(1)[0]
    # A few units in one column are amounts that cannot be compared, which reading then says. Letters
    # that vary, as in 12A and 11th, make names.
    is_name = len(units) > 1 and ((len(before + after) == 1 and (before + after).isupper()) or after == "th")
    if is_name or (len(units) > 4 and count < 0.9 * len(found)):
        return []
    if before and not _is_currency(before, [each["number"] for each in found if each["before"] == before]):
        return []
    return [unit for unit in (before, after) if unit]


def _date_parts(text: str) -> dict[str, str] | None:
    if len(text) > _LONGEST:
        return None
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


def _from_iso(text: str) -> int:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return _NO_DATE
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH.replace(tzinfo=UTC)) // _MICROSECOND


def _in_each_order(text: str) -> tuple[int, int, int]:
    parts = _date_parts(text)
    if not parts or "month" in parts:
        only = _microseconds(parts, parts.get("day", "1"), parts["month"]) if parts else _from_iso(text)
        return only, only, only
    either = parts["either"]
    other = parts["other"]
    last = parts["year"]
    year_first = _microseconds(parts | {"year": either}, last, other) if len(either + last) == 4 else _NO_DATE
    return _microseconds(parts, either, other), _microseconds(parts, other, either), year_first


def may_start_with_year(texts: Sequence[str], days: Mapping[str, NDArray[np.float64]], rival: str) -> bool:
    """With dashes, as in 24-01-02, it may. With other marks, only if the dates then lie closer."""
    own, other = (days[order][~np.isnan(days[order])] for order in ("year-first", rival))
    if not len(other):
        return True
    return any(re.match(r"\d\d-", text) for text in texts) or bool(np.ptp(own) < np.ptp(other))


def dates(texts: Sequence[str]) -> NDArray[Any]:
    """A row for each of the `ORDERS`: in UTC, and NaT for whatever is not a date in that order."""
    if all(map(_ISO.fullmatch, texts)) and min(texts, default="") >= "0001":
        with contextlib.suppress(ValueError):  # a day that does not exist
            return np.tile(np.array(texts, "M8[us]"), (len(ORDERS), 1))
    return np.array([_in_each_order(text) for text in texts], np.int64).reshape(-1, 3).view("M8[us]").T
