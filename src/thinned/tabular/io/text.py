"""The rows of a text file."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import chardetng_py

from thinned.tabular.io.records import HEAD, Record, commonest, too_long

MAX_LINE = 4_000_000
BLOCK = 4_000_000  # characters
FOOT = 20_000  # characters
_SAMPLE = 1 << 17  # bytes
_SEPARATORS = "\t;|,"  # the comma loses a tie, since it is also a decimal mark
# chardetng uses the web's names, and by these two Python means smaller sets of characters.
_CODECS = {"Shift_JIS": "cp932", "EUC-KR": "cp949"}


def encoding_of(path: Path, earlier: str | None = None) -> str:
    """The code page of an `earlier` file of the same table holds for any that is not UTF-8."""
    with path.open("rb") as file:
        pieces = iter(lambda: file.read(_SAMPLE) + file.readline(4 * MAX_LINE), b"")
        sample = next((piece for piece in pieces if not piece.isascii()), b"")  # ASCII tells nothing
    name = chardetng_py.detect(sample, allow_utf8=True)
    if earlier and "utf" not in earlier.lower() and name != "UTF-8":
        return earlier
    return _CODECS.get(name, name.lower())


def _last_row_start(block: str) -> int:
    """The start of a line before the foot, and outside quotes if such a line is near."""
    cut = block.rfind("\n", 0, -FOOT) + 1
    has_open_lines = any(line.count('"') % 2 for line in block[cut:].split("\n"))
    quotes = block.count('"', 0, cut) if has_open_lines else 0
    for _ in range(HEAD):
        if quotes % 2:
            start = block.rfind("\n", 0, cut - 1) + 1
            quotes -= block.count('"', start, cut)
            cut = start
    return cut


def blocks_of(path: Path, encoding: str, first_line: int = 1, size: int = 1 << 16) -> Iterator[str]:
    """The text in blocks of whole lines. The foot, where notes may stand, is a block of its own."""
    try:
        file = path.open(encoding=encoding, newline="")
    except LookupError:
        raise ValueError(f"There is no encoding named {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    with file:
        try:
            if "\0" in file.readline(MAX_LINE):
                raise ValueError(
                    f"{path} is not CSV, TSV, Parquet or a workbook. If it is text, give its --encoding: "
                    "UTF-16 without a byte-order mark is utf-16-le or utf-16-be."
                )
            file.seek(0)
            for _ in range(1, first_line):
                file.readline()
            block = ""
            while more := file.read(size) + file.readline(MAX_LINE + 3):
                block += more
                if cut := _last_row_start(block):
                    yield block[:cut]
                    block = block[cut:]
                if len(block) > MAX_LINE or "\n" not in block:
                    yield block
                    block = ""
            yield block
        except UnicodeError:
            name = codecs.lookup(encoding).name
            raise ValueError(f"{path} is not all {name} text. Give its --encoding, such as cp1252.") from None


def split(block: str, later: Iterator[str], separator: str, number: int) -> Iterator[tuple[Record, int]]:
    """A block's rows, each with the number of the next. It reads `later` blocks only to close a quote."""
    held: list[str] = []  # the lines of the row being read

    def lines(block: str) -> Iterator[str]:
        while block:
            for line in io.StringIO(block, newline=""):
                line = line.removeprefix("\ufeff")
                if len(line.rstrip("\r\n")) > MAX_LINE:
                    raise ValueError(
                        f"Row {number} is over the limit of {MAX_LINE:,} characters. Shorten it."
                    )
                held.append(line.replace("\t", " ").strip() + "\n" if separator == " " else line)
                yield held[-1]
            block = next(later, "") if held else ""
        held.append("")  # within a row, the reader asks for more only from inside quotes

    try:
        for cells in csv.reader(lines(block), delimiter=separator, skipinitialspace=True):
            if len(held) > 1 and not _is_well_quoted(held, separator):
                raise ValueError(f"Row {number} opens a quote that it does not close. Close or remove it.")
            yield (number, cells), number + len(held)
            number += len(held)
            held.clear()
    except csv.Error:
        raise too_long(number) from None


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    """A stray quote swallows the rows up to the next one. A strict reader notices, but minds spaces too."""
    bare = lines if separator == " " else [line.replace(" ", "") for line in lines]
    try:
        next(csv.reader(bare, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def records_of(blocks: Iterator[str], separator: str, number: int = 1) -> Iterator[Record]:
    for block in blocks:
        for record, following in split(block, blocks, separator, number):
            number = following
            yield record


def _fit_of(lines: list[str], separator: str, names: set[str]) -> tuple[int, int]:
    """How many of the names it finds in one row, and how many rows it splits alike."""
    rows = []
    try:
        for _, cells in records_of(iter(lines), separator):
            rows.append(cells)
    except ValueError:  # the sample may end inside quotes, and real faults are met again
        pass
    width, alike = commonest(map(len, filter(None, rows)))
    found = max((len(names & {cell.strip().casefold() for cell in row}) for row in rows[:20]), default=0)
    return found, alike * (width > 1)


def separator_of(blocks: Iterable[str], wanted: set[str]) -> str:
    every = (line.removeprefix("\ufeff") for block in blocks for line in io.StringIO(block, newline=""))
    lines: list[str] = []
    for line in itertools.islice(filter(str.strip, every), HEAD):
        lines.append(line)
        if sum(map(len, lines)) > MAX_LINE:
            break
    if lines and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?[\r\n]*', lines[0])):
        return declared[1]
    fits = {separator: _fit_of(lines, separator, wanted) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    found, alike = fits[best]
    found_by_spaces, alike_by_spaces = _fit_of(lines, " ", wanted)
    short = '" "' in "".join(lines[:1]) or found_by_spaces > found  # R's header is a cell short
    if alike_by_spaces >= len(lines) - short and found_by_spaces >= found + bool(alike):
        return " "
    if alike:
        return best
    # There is one column, and any commas are part of its cells.
    return ";" if any("," in line for line in lines) else ","
