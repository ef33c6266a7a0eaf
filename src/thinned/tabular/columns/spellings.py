"""Parse numbers and categories as people write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from thinned.tabular.columns import times
from thinned.tabular.io import tidy as tidy

MARKS = ("point", "comma")
STYLE_NOTES = {"point": "", "comma": "decimal comma"}  # Other styles appear in a note under their own names.
TRUTHS = {"true": "1", "false": "0"}
WRITTEN_FOR_MISSING = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>")
MISSING_TO_PANDAS = (*WRITTEN_FOR_MISSING, "None")
# These are missing values among numbers and dates.
NOT_AVAILABLE = {"", "?", "nat", *map(str.casefold, WRITTEN_FOR_MISSING)}

# The second pattern is Indian digit grouping.
_GROUPED = r"[1-9]\d{{0,2}}([{0} '\u2019]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
_NUMBER = r"[-+]?(?=.?\d)(\d*|" + _GROUPED + r")({1}\d*)?([eE][-+]?\d+)?"
_NUMBERS = {"point": re.compile(_NUMBER.format(",", r"\.")), "comma": re.compile(_NUMBER.format(".", ","))}
# These scripts have no spaces.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_PLAIN = {
    "point": str.maketrans("", "", ", '\u2019"),
    "comma": str.maketrans(",", ".", ". '\u2019"),
}
# This maps the minus sign and the full-width signs to ASCII.
_NARROW = {0x2212: "-"} | {0xFEE0 + ord(sign): sign for sign in "+,-."}
_AMOUNT = re.compile(
    r"[-+(\u2212]?(?P<before>[^\d\s()+\u2212-]{0,6}?) ?[-+(\u2212]?"
    r"(?P<number>\.?\d(?:[\d.,'\u2019 ]{0,30}\d)?) ?"
    r"(?P<after>(?:[^\d\s().,:+-](?:[^\d\s()]| (?=\D)){0,15}(?:[23]|(?<=/)\d+[^\d\s]+)?)?)[-)]?"
)
_CURRENCIES = {"USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD"}
# These may also start a code, so the numbers after them must look like amounts.
_CURRENCY_LETTERS = re.compile(
    r"([DNS]?[Kk]r|R[Msp]?|S?Fr|Ft|Kč|[KU]?Sh|Ksh|Tk|Php|zł|lei|TL|AED|ARS|BDT|BRL|CLP|COP|CZK|DKK|EGP|HKD|HUF"
    r"|IDR|ILS|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|VND|ZAR)\.?"
)
_DECIMAL = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d{1,3})?")


def loose(text: str, exact: bool) -> str | Decimal:
    """Return a category's canonical form: TRUE and 01.0 are 1. Unless exact, retyping is ignored too."""
    text = text if exact else tidy(text).casefold()
    text = TRUTHS.get(text.casefold(), text)
    if len(text) > times.LONGEST or not _DECIMAL.fullmatch(text):
        return text
    number = float(text)
    if abs(number) < 1e6 and float(np.float32(number)) == number:  # This is a float32 that was widened.
        return Decimal(str(np.float32(number)))
    return Decimal(text)


def variants(text: str) -> list[str]:
    """Return other ways in which programs and people write that category."""
    texts = [text.lower(), text.upper(), text.title(), text.capitalize(), f" {text}", f"{text} "]
    if isinstance(number := loose(text, True), Decimal) and math.isfinite(number):
        texts += [str(float(number))] + [str(int(number))] * (number == int(number))
        for word, digit in TRUTHS.items():
            texts += [word, word.title(), word.upper()] * (number == int(digit))
    return texts


def _number(text: str, mark: str, units: Sequence[str]) -> float:
    if len(text) > times.LONGEST:
        return math.nan
    # Beside 2h 50m or 13:45, a bare number other than 0 has no known unit.
    if units and units[0] in (times.CLOCK, times.ELAPSED_HOURS, times.ELAPSED_MINUTES) and text != "0":
        return times.duration(text, units[0])
    written = text
    for unit in units:
        before, _, after = text.partition(unit if unit in text else unit.removesuffix("s") or unit)  # 1 day
        if not (re.search(r"\d", before) and re.search(r"\d", after)):
            text = before.strip() + after.strip()
    text = TRUTHS.get(text.casefold(), text).translate(_NARROW)
    # Accounts write negative numbers so.
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = "-" + (text[:-1] if text.endswith("-") else text[1:-1])
    if not _NUMBERS[mark].fullmatch(text):
        is_compound = len(units) == 1 and re.search("[:a-zA-Z]", text)  # A column of minutes may get 1h 5m.
        return times.duration(written, units[0]) if is_compound else math.nan
    try:
        return float(text.translate(_PLAIN[mark]))
    except ValueError:
        return math.nan


def numbers(texts: Sequence[str], mark: str, units: Sequence[str] = ()) -> NDArray[np.float64]:
    """Parse the texts, with NaN for whatever is not a finite number with that decimal mark."""
    joined = "".join(texts)
    try:
        if "_" in joined or (mark == "comma" and "." in joined):  # Python would misread these.
            raise ValueError
        values = np.array(texts, np.float64)
    except ValueError:
        values = np.array([_number(text, mark, units) for text in texts], np.float64)
    return np.where(np.isinf(values), np.nan, values)


def is_like_code(text: str) -> bool:
    """Return whether it has both letters and digits, as 1B has."""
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
    if not _CURRENCY_LETTERS.fullmatch(sign):  # The codes of films or customers are scattered too.
        return False
    whole = list(map(int, amounts))
    is_scattered = len(whole) >= 20 and np.median(whole) >= 100 and max(whole) - min(whole) > 3 * len(whole)
    return bool(is_scattered) and len(set(map(len, amounts))) > 1 and min(amounts)[0] != "0"


def units_of(texts: Sequence[str]) -> list[str]:
    """Return the unit that stands before and after the number in most of these distinct texts, if any."""
    sample = [text[: times.LONGEST] for text in texts[:2000]]
    if all(map(_DECIMAL.fullmatch, sample)):
        return []
    if unit := times.duration_unit(sample):
        return [unit]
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
