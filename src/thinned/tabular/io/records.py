"""All the readers share these rows of text, and their limits."""

import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

Record = tuple[int, list[str]]  # It is a row's number as an editor shows it, and its cells.
MAX_COLUMNS = 25_000
MAX_CELL = 131_072  # This is the csv module's own limit, in characters.
HEAD = 2000  # The layout is inferred from this many rows, besides comments.
TEXT = pd.StringDtype("pyarrow")
_HEAD_CHARACTERS = 1_000_000
_MAX_COMMENTS = 100_000
_COMMENT = re.compile(r"\s*(#|%|//|!)(?![\d.]|N/A|[A-Z/0]+[!?]|[\da-fA-F]{6}\b)")


class RefusalError(ValueError):
    """An error that thinned itself raises is not wrapped as a library's errors are."""


def tidy(text: str) -> str:
    """Normalise the invisible differences between texts."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def text_of(value: object) -> str:
    """Return a typed cell as the text that means the same."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    # A further zero keeps 1.234 from being taken for thousands.
    return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(float(value)).removesuffix(".0"))


@dataclass(frozen=True)
class RowNumbers:
    """A file's rows are selected by the numbers that messages give them."""

    ranges: tuple[range, ...] = ()

    @staticmethod
    def parse(text: str | None, option: str) -> "RowNumbers":
        """Parse a list such as 2,10-12,50- or the word "all". A mistake raises ValueError."""
        ranges = []
        for part in filter(None, (text or "").replace("all", "1-").replace(" ", "").split(",")):
            match = re.fullmatch(r"([1-9]\d*)(?:-(\d*))?", part)
            if match:
                last = match[1] if match[2] is None else match[2] or sys.maxsize - 1
                ranges.append(range(int(match[1]), int(last) + 1))
            if not match or not ranges[-1]:
                raise ValueError(f"{option} takes row numbers from 1, such as 2,10-12 or 50-, not {text!r}.")
        return RowNumbers(tuple(ranges))

    def __contains__(self, number: object) -> bool:
        # A range finds Python's int at once, but searches for NumPy's.
        return bool(self.ranges) and any(int(str(number)) in each for each in self.ranges)


def filled(cells: list[str]) -> list[str]:
    """Return the cells that are not empty, without surrounding spaces."""
    return list(filter(None, map(str.strip, cells)))


def extent(cells: list[str]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1].strip()), 0)


def is_comment(cells: list[str]) -> bool:
    """Return whether the row starts with a comment's mark, and not with a value such as #12 or #N/A."""
    return bool(cells and _COMMENT.match(cells[0]))


def largest(rows: Iterable[list[str]], width: Callable[[list[str]], int]) -> int:
    """Return the width of the rows that together hold the most cells."""
    cells: Counter[int] = Counter()
    for row in rows:
        cells[width(row)] += len(row) - row.count("")
    return max(cells, key=lambda each: (cells[each], each), default=0)


def head_of(records: Iterable[Record]) -> Iterator[Record]:
    """Return the first rows that are not empty."""
    rows = characters = 0
    for count, record in enumerate(record for record in records if extent(record[1])):
        refuse_too_wide(len(record[1]))
        yield record
        if count > _MAX_COMMENTS or not is_comment(record[1]):
            rows += 1
            characters += sum(map(len, record[1]))
        if rows >= HEAD or (rows >= 20 and characters > _HEAD_CHARACTERS):
            return


def refuse_too_wide(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"The file has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Keep fewer.")


def too_long(row: int) -> RefusalError:
    return RefusalError(
        f"Row {row} has a cell over the limit of {MAX_CELL:,} characters. Shorten it, or close its quote."
    )
