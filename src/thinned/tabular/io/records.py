"""What all the readers share: rows of text, and their limits."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

Record = tuple[int, list[str]]  # a row's number as an editor shows it, and its cells
MAX_COLUMNS = 25_000
MAX_CELL = 131_072  # characters; the csv module's own limit
HEAD = 200  # rows from which the layout is judged


class RefusalError(ValueError):
    """Ours, as against those that a library raises."""


def tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def text_of(value: object) -> str:
    """A typed cell as the text that means the same."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    # A further zero keeps 1.234 from being taken for thousands.
    return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(float(value)).removesuffix(".0"))


def commonest(counts: Iterable[int]) -> tuple[int, int]:
    """The commonest count, or the largest of several, and how often it occurs."""
    return max(Counter(counts).items(), key=lambda pair: pair[::-1], default=(0, 0))


def refuse_too_wide(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"The file has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Keep fewer.")


def too_long(row: int) -> RefusalError:
    return RefusalError(
        f"Row {row} has a cell over the limit of {MAX_CELL:,} characters. Shorten it, or close its quote."
    )
