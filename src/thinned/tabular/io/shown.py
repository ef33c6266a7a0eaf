"""A workbook's cell is read as a spreadsheet displays it, but with all its digits."""

import datetime
import re

from thinned.tabular.io.records import text_of

ERROR = "#N/A"  # Every error value is a missing value, and this is the one that columns know as such.
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')  # These parts of a number format stand for themselves.


def _duration(span: datetime.timedelta) -> str:
    """Return hours, minutes and seconds, like a time of day, so that a column has one scale at any length."""
    sign = "-" if span.days < 0 else ""
    hours, rest = divmod(abs(span), datetime.timedelta(hours=1))
    clock = (datetime.datetime.min + rest).time()
    return f"{sign}{hours:02}{clock.isoformat().removeprefix('00')}"


def shown(value: object, pattern: str = "") -> str:
    """Return the cell as it is displayed. `pattern` is its number format."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.timedelta):
        return _duration(value)
    if not isinstance(value, int | float):
        return str(value).removesuffix(" 00:00:00")
    if "%" in pattern and "%" in _LITERALS.sub("", pattern):
        return text_of(float(f"{100 * value:.15g}")) + "%"
    mask = re.sub(r'[\\"]', "", pattern.partition(";")[0]) if pattern.startswith("00") else ""
    # This is a code, such as 00000-0000.
    if re.fullmatch(r"0[-0 ]*0", mask) and value >= 0 and value % 1 == 0:
        digits = f"{int(value):0{mask.count('0')}}"
        spare = len(digits) - mask.count("0")
        return digits[:spare] + mask.replace("0", "{}").format(*digits[spare:])
    return text_of(value)
