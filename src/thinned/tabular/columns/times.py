"""Parse dates, times of day and durations as people write them."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pandas as pd

from thinned.tabular.parsed import Array

ORDERS = ("day-first", "month-first", "year-first")
LONGEST = 400  # A cell with more characters is no number or date, and is not searched.
CLOCK = "hours since midnight"
ELAPSED_HOURS = "elapsed hours"
ELAPSED_MINUTES = "elapsed minutes"  # Under this unit, 04:36 is minutes and seconds.

_ENGLISH = "january february march april may june july august september october november december".split()  # noqa: SIM905
_NAME = r"(?![a-z]\b)[^\W\d_][^\d\s,/-]*"
_DAY = r"(?P<day>\d\d?)(st|nd|rd|th|er|º|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_ERA = r"(?P<year>(1[5-9]|2[01])\d\d)"  # A period needs a likely year, or codes would pass for periods.
_WEEKDAY = r"([^\d\s,]{2,13},? )?"
_FILLER = re.compile(r" (del?|of|[mdгр]\.|г|года)(?= |$)|(?<= )d['\u2019]", re.IGNORECASE)  # noqa: RUF001
_DATES = [
    re.compile(form + r"((T|,? )(?P<time>\d\d?:\d\d.*))?", re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/]|\. ?)(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
        # The exception is for version numbers, such as 1.2.10.
        rf"(?!\d\.\d+\.\d\d$)(?P<either>\d\d?)(?P<mark>[-/]|\. ?)(?P<other>\d\d?)(?P=mark){_YEAR}",
        rf"{_WEEKDAY}{_DAY}[- /](?P<name>{_NAME}( {_NAME}| \d\d?(?=,? \d{{4}}))?),?[- /]{_YEAR}\.?",
        rf"{_WEEKDAY}(?P<name>{_NAME})[- /]{_DAY},?[- /]{_YEAR}",
        rf"(?P<year>\d{{4}})\.?[- /](?P<name>{_NAME})[- /]{_DAY}",
        r"(?P<year>(19|20)\d\d)-(?P<month>0[1-9]|1[0-2])",
        rf"(?P<name>{_NAME})[- ](?P<year>\d{{4}})",
        rf"{_ERA}\.?[- ](?P<name>{_NAME})",
        rf"{_ERA}[- ]?M(?P<month>0?[1-9]|1[0-2])",
        rf"{_ERA}[- /:]?Q(?P<quarter>[1-4])",
        rf"Q(?P<quarter>[1-4])[- /]{_ERA}",
        rf"{_ERA}[- ]?W(?P<week>\d\d?)(-(?P<day>[1-7]))?",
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
_NO_DATE = np.iinfo(np.int64).min  # This is NaT.

# This maps pandas' name for each unit of time to how people write it.
_UNITS = {"W": "w|wks?|weeks?", "D": "d|days?", "h": "h|hrs?|hours?", "min": "m|mins?|minutes?"}
_UNITS |= {"s": "s|secs?|seconds?", "ms": "ms"}
_COUNT = r"\d{1,9}(\.\d+)?"
_DURATION = re.compile(
    "(?P<sign>[-+]?)"
    + "".join(f"((?P<{unit}>{_COUNT}) ?({words})(?![a-z]),? ?)?" for unit, words in _UNITS.items())
    + r"(?P<clock>((?<= )\+)?(?<![hms] )\d{1,6}:[0-5]\d:[0-5]\d(\.\d+)?)?"
)
_ISO_DURATION = re.compile(r"(-?)P((?:[\d.]+[WD])*)(?:T((?:[\d.]+[HMS])+))?")  # Months have no fixed length.
_TWO_FIELDS = re.compile(r"(-?)(\d+):([0-5]\d(\.\d+)?)")


def _folded(name: str) -> str:
    """Remove letter case, accents and full stops. The dotless i of Turkish becomes an i."""
    letters = unicodedata.normalize("NFKD", name.casefold().replace("\u0131", "i"))
    return re.sub(r"^(de |d\u2019)|[.\u0300-\u036f]", "", letters)


@functools.cache
def _month_names(locale: str) -> dict[str, set[int]]:
    """Return the months that each of a locale's names, or its first three or more letters, can mean."""
    import babel  # Only a column with month names that are not English pays for this.

    names: dict[str, set[int]] = {}
    beginnings: dict[str, set[int]] = {}
    for widths in babel.Locale.parse(locale).months.values():
        for month, name in [*widths["wide"].items(), *widths["abbreviated"].items()]:
            word = _folded(name)
            names.setdefault(word, set()).add(month)
            for end in range(3, len(word)):
                beginnings.setdefault(word[:end], set()).add(month)
    return beginnings | names


@functools.lru_cache(1024)
def months_named(name: str, locales: tuple[str, ...]) -> set[int]:
    """Return the months that a name means in any of those locales, or in English if there are none."""
    if locales:
        return {month for locale in locales for month in _month_names(locale).get(_folded(name), ())}
    found = re.fullmatch(r"([a-z]{3})[a-z]{0,6}\.?", name.casefold())
    return {month for month, english in enumerate(_ENGLISH, 1) if found and english.startswith(found[1])}


def locales_of(dates: Iterable[dict[str, str]]) -> tuple[str, ...]:
    """Return the locales that know the most of these dates' month names. English needs none."""
    named = [parts for parts in dates if "name" in parts and parts["year"][:-2] < "22"]
    names = {_folded(parts["name"]) for parts in named}
    is_english = all(any(english.startswith(name) for english in _ENGLISH) for name in names)
    # One word beside a number, as in Set 2001, or a great many words, are labels.
    if is_english or len(names) > 50 or (len(names) == 1 and "day" not in named[0]):
        return ()
    from babel.localedata import locale_identifiers

    known = {locale: len(names & _month_names(locale).keys()) for locale in sorted(locale_identifiers())}
    most = max(known.values())
    if most == known["en"] or most < 0.75 * len(names):
        return ()
    best = [locale for locale in known if known[locale] == most]
    # A region that has its language's names adds nothing.
    return tuple(x for x in best if "_" not in x or _month_names(x) != _month_names(x.partition("_")[0]))


def date_parts(text: str) -> dict[str, str]:
    """Return the fields of a text that has the form of a date, whether or not that date exists."""
    if len(text) > LONGEST:
        return {}
    text = _FILLER.sub("", text)
    return next((found.groupdict("") for form in _DATES if (found := form.fullmatch(text))), {})


def _microseconds(parts: dict[str, str], day: str, month: str | int) -> int:
    """Return microseconds since 1970. pandas is avoided: it guesses at odd dates, differently by version."""
    if not (time := _TIME.fullmatch(parts["time"] or "0:00")):
        return _NO_DATE
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 1900 if year > 68 else 2000
    hours, minutes, seconds, fraction, half, sign, zone_hours, zone_minutes = time.groups("")
    hour = int(hours) % 12 + 12 * (half in "pP") if half and int(hours) <= 12 else int(hours)
    try:
        if "week" in parts:
            year, month, number = date.fromisocalendar(year, int(parts["week"]), int(day)).timetuple()[:3]
            day = str(number)
        clock = hour, int(minutes), int(seconds or 0), int(fraction[:6].ljust(6, "0"))
        since = datetime(year, int(month), int(day), *clock) - _EPOCH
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


def _in_each_order(text: str, locales: tuple[str, ...]) -> tuple[int, int, int]:
    parts = date_parts(text)
    if "either" in parts:
        either = parts["either"]
        other = parts["other"]
        last = parts["year"]
        year_first = (
            _microseconds(parts | {"year": either}, last, other) if len(either + last) == 4 else _NO_DATE
        )
        return _microseconds(parts, either, other), _microseconds(parts, other, either), year_first
    month = int(parts.get("month", 1))
    if "quarter" in parts:
        month = 3 * int(parts["quarter"]) - 2
    elif "name" in parts:
        months = months_named(parts["name"], locales)
        month = min(months) if len(months) == 1 else 0
    only = _microseconds(parts, parts.get("day") or "1", month) if parts else _from_iso(text)
    return only, only, only


def dates(texts: Sequence[str], locales: tuple[str, ...]) -> Array:
    """Return a row of UTC dates for each of the `ORDERS`, with NaT for whatever is no date in that order."""
    if all(map(_ISO.fullmatch, texts)) and min(texts, default="") >= "0001":
        with contextlib.suppress(ValueError):  # The day may not exist.
            return np.tile(np.array(texts, "M8[us]"), (len(ORDERS), 1))
    readings = [_in_each_order(text, locales) for text in texts]
    return np.array(readings, np.int64).reshape(-1, 3).view("M8[us]").T


@functools.lru_cache(1024)
def length_of(unit: str) -> timedelta | None:
    """Return the length of a column's unit, if it is a unit of time."""
    word = "hours" if unit == CLOCK else unit.removeprefix("elapsed ")
    return next((pd.Timedelta(f"1{x}") for x, words in _UNITS.items() if re.fullmatch(words, word)), None)


def duration(text: str, unit: str) -> float:
    """Return a duration, or a time of day as the time since midnight, in that unit. Otherwise return NaN."""
    length = length_of(unit)
    if not length or len(text) > LONGEST:
        return np.nan
    if found := _TWO_FIELDS.fullmatch(text):
        first, second = "ms" if found[4] or unit == ELAPSED_MINUTES else "hm"
        # Beside 45 min, 1:30 has two readings. Beside 04:36, 04:36.45 casts doubt on what training read.
        if (first == "h" and length < timedelta(hours=1)) or (first == "m" and unit == CLOCK):
            return np.nan
        text = f"{found[1]}{found[2]}{first} {found[3]}{second}"
    elif (since := _microseconds({"year": "1970", "time": text}, "1", "1")) != _NO_DATE:
        return since / (length / _MICROSECOND) % (timedelta(days=1) / length)
    elif found := _ISO_DURATION.fullmatch(text):
        text = "".join(found.groups(""))
    # pandas misreads PT1.5H, P1M and 1,5h without an error, so it gets only terms that are checked.
    if found := _DURATION.fullmatch(re.sub(r"(?<=\dh)(\d\d)$", r"\1m", text.lower())):
        terms = [found[x] + x for x in _UNITS if found[x]]
        with contextlib.suppress(ValueError, OverflowError):
            if terms or found["clock"]:
                written = found["sign"] + " ".join([*terms, found["clock"] or ""])
                return float(pd.Timedelta(written.replace("D ", " days ").strip()) / length)
    return np.nan


def duration_unit(texts: Sequence[str]) -> str | None:
    """Return the unit of these distinct texts, if most are times or durations without a common suffix."""
    found = [text for text in texts if not np.isnan(duration(text, ELAPSED_HOURS))]
    if 2 * len(found) <= len(texts):
        return None
    suffixes = {re.sub(r"^[-+]?[\d.]+ ?|(?<=[a-z]{2})s$", "", text.lower()) for text in found}
    # Without a compound such as 2h 50m, an m may be months or metres.
    if all(map(str.isalpha, suffixes)) and (len(suffixes) == 1 or ("m" in suffixes and "h" not in suffixes)):
        return None
    short = [match for match in map(_TWO_FIELDS.fullmatch, found) if match]
    firsts = [int(match[2]) for match in short]
    hours = [int(text.partition(":")[0]) for text in found if re.fullmatch(r"\d+:\d\d:[\d.]+", text)]
    # A stopwatch goes from 59:59 to 1:00:00.
    passes_an_hour = (
        firsts and hours and min(hours) == 1 and max(hours) < np.median(firsts) and max(firsts) < 60
    )
    if passes_an_hour or any(match[4] for match in short):
        return ELAPSED_MINUTES
    is_clock = all(_TIME.fullmatch(text) and duration(text, CLOCK) < 24 for text in found)
    return CLOCK if is_clock else ELAPSED_HOURS
