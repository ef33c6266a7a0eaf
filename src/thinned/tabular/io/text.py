"""Read the rows of a delimited text file."""

import codecs
import contextlib
import csv
import io
import re
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from thinned.tabular.io.layout import NUMBER, Layout
from thinned.tabular.io.records import (
    MAX_CELL,
    TEXT,
    Record,
    RowNumbers,
    head_of,
    is_comment,
    largest,
    too_long,
)

MAX_LINE = 4_000_000
BLOCK = 4_000_000  # This is in characters.
FOOT = 20_000  # This is in characters.
_SAMPLE = 1 << 17  # This is in bytes.
_SEPARATORS = "\t;|,"  # The comma loses a tie, since it is also a decimal mark.
# Spreadsheets save tables in Unicode or a code page of Windows. Rarer encodings would only mislead.
_ENCODINGS = ("utf-8", "gb18030", "cp950", *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))))
_NON_ASCII_WORD = re.compile(rb"[A-Za-z]{0,20}+[\x80-\xff][@-\xff]*")
_UNIT_SYMBOLS = set("°µ±²³‰€£©".encode("cp1252"))
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}


def encoding_of(path: Path, earlier: str | None = None) -> str:
    """The code page of an `earlier` file of the same table holds for any file that is not Unicode."""
    with path.open("rb") as file:
        pieces = iter(lambda: file.read(_SAMPLE) + file.readline(4 * MAX_LINE), b"")
        sample = next((piece for piece in pieces if not piece.isascii()), b"")
    for mark, name in _BYTE_ORDER_MARKS.items():
        if sample.startswith(mark):
            return name
    # chardet knows prose, so a table's digits and repeats would mislead it.
    words = b" ".join(dict.fromkeys(_NON_ASCII_WORD.findall(sample)))
    found = chardet.detect(words, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
    name = (found or "utf-8").replace("big5hkscs", "cp950")  # chardet has one name for all of Big5.
    symbols = {byte for byte in set(words) if byte > 127}
    if symbols <= _UNIT_SYMBOLS and symbols & set("°µ".encode("cp1252")):
        name = "cp1252"  # Units are no prose, and chardet takes °C for a Korean syllable.
    if earlier and "utf" not in earlier.lower() and "utf" not in name:
        return earlier
    return name


def _last_row_start(block: str) -> int:
    """Return the start of a line before the footer, outside quotes if such a line is near."""
    cut = block.rfind("\n", 0, -FOOT) + 1
    has_open_lines = any(line.count('"') % 2 for line in block[cut:].split("\n"))
    quotes = block.count('"', 0, cut) if has_open_lines else 0
    for _ in range(200):
        if quotes % 2:
            start = block.rfind("\n", 0, cut - 1) + 1
            quotes -= block.count('"', start, cut)
            cut = start
    return cut


def _blocks(path: Path, encoding: str, first_line: int, size: int) -> Iterator[str]:
    """Yield the text in blocks of whole lines. The footer, where notes may stand, is a block of its own."""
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


def blocks_of(
    path: Path, encoding: str, skipped: RowNumbers, number: int = 1, size: int = 1 << 16
) -> Iterator[str]:
    """Yield the text from line `number` on. A skipped line is emptied before any fault in it is met."""
    for block in _blocks(path, encoding, number, size):
        if not skipped.ranges:
            yield block
            continue
        lines = io.StringIO(block, newline="").readlines()
        yield "".join("\r\n" if k in skipped else line for k, line in enumerate(lines, number))
        number += sum(line.endswith(("\n", "\r")) for line in lines)


def last_lines(path: Path, encoding: str, count: int) -> list[int]:
    """Return the numbers of the last lines that hold more than separators."""
    blocks = blocks_of(path, encoding, RowNumbers())
    lines = enumerate((line for block in blocks for line in io.StringIO(block, newline="")), 1)
    return list(deque((number for number, line in lines if line.strip(_SEPARATORS + ' "\r\n')), count))


def _split(block: str, later: Iterator[str], separator: str, number: int) -> Generator[Record, None, int]:
    """Yield a block's rows, and return the next row's number. It reads `later` only to close a quote."""
    held: list[str] = []  # These are the lines of the row being read.

    def lines(block: str) -> Iterator[str]:
        while block:
            for line in io.StringIO(block, newline=""):
                line = line.removeprefix("\ufeff")
                if len(line.rstrip("\r\n")) > MAX_LINE:
                    raise ValueError(
                        f"Row {number} is over the limit of {MAX_LINE:,} characters. Shorten it, or pass "
                        f"--skip-rows {number}-{number}."
                    )
                if not held and line.count('"') % 2 and is_comment([line]):
                    line = line.replace('"', "'")  # A comment's lone quote opens no cell.
                held.append(line.replace("\t", " ").strip() + "\n" if separator == " " else line)
                yield held[-1]
            block = next(later, "") if held else ""
        held.append("")  # Within a row, the reader asks for more only from inside quotes.

    try:
        for cells in csv.reader(lines(block), delimiter=separator, skipinitialspace=True):
            if len(held) > 1 and not _is_well_quoted(held, separator):
                raise ValueError(
                    f"Row {number} opens a quote that it does not close. Close it, or pass --skip-rows "
                    f"{number}-{number}."
                )
            yield number, cells
            number += len(held)
            held.clear()
    except csv.Error:
        raise too_long(number) from None
    return number


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    """An unclosed quote swallows the rows up to the next. A strict reader notices, but minds spaces too."""
    bare = lines if separator == " " else [line.replace(" ", "") for line in lines]
    try:
        next(csv.reader(bare, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def records_of(blocks: Iterator[str], separator: str) -> Iterator[Record]:
    number = 1
    for block in blocks:
        number = yield from _split(block, blocks, separator, number)


def _regular_frame(block: str, separator: str, layout: Layout) -> pd.DataFrame | None:
    """Parse a long block with Arrow. Return None unless each of its lines is plainly one row of data."""
    width = len(layout.names)
    if len(block) <= 2 * FOOT or block[-1] != "\n" or "\ufeff" in block:
        return None
    if separator == " " or not separator.isascii() or layout.block.length < width:
        return None
    names = list(map(str, range(layout.block.length)))
    data = block.encode()
    try:
        columns = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:
        return None
    if len(columns[0]) != data.count(b"\n") or columns[-1][-1].as_py().endswith("\n"):
        return None
    for k, column in enumerate(columns):
        if compute.any(compute.starts_with(column, " ")).as_py():
            if '"' in block:  # Arrow does not see a quote that follows a space.
                return None
            columns[k] = compute.ascii_ltrim(column, " ")
    lengths = np.array([compute.binary_length(column).to_numpy() for column in columns])
    characters = lengths.sum(0)
    if lengths[width:].any() or characters.min() == 0 or characters.max() > MAX_CELL:
        return None
    is_header = [
        compute.equal(column, name) for column, name in zip(columns, layout.header[:2], strict=False)
    ]
    if is_header and compute.any(compute.and_(is_header[0], is_header[-1])).as_py():
        return None
    return pd.DataFrame({k: pd.array(column, TEXT) for k, column in enumerate(columns[:width])}, copy=False)


def pieces_of(blocks: Iterator[str], separator: str, layout: Layout) -> Iterator[Record | pd.DataFrame]:
    """Yield a frame for each regular block, and rows for the other blocks and for the footer."""
    number = layout.start
    for block in blocks:
        if (frame := _regular_frame(block, separator, layout)) is not None:
            frame.index += number
            number += len(frame)
            yield frame
        else:
            number = yield from _split(block, blocks, separator, number)


def _fit_of(lines: list[str], separator: str, names: set[str]) -> tuple[int, list[list[str]]]:
    """Return how many of the names it finds in one row, and the largest set of rows that it splits alike."""
    rows = []
    with contextlib.suppress(ValueError):  # The sample may end inside quotes, and real faults are met again.
        for _, cells in records_of(iter(lines), separator):
            rows.append(cells)
    found = max((len(names & {cell.strip().casefold() for cell in row}) for row in rows[:300]), default=0)
    width = largest(rows, len)
    return found, [row for row in rows if len(row) == width > 1]


def separator_of(blocks: Iterable[str], names: set[str]) -> str:
    """Return the separator that gives the expected names, or else splits the most lines alike."""
    every = (line.removeprefix("\ufeff") for block in blocks for line in io.StringIO(block, newline=""))
    lines = [line for _, (line,) in head_of((0, [line]) for line in every)]
    if lines and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?[\r\n]*', lines[0])):
        return declared[1]
    lines = [line for line in lines if not is_comment([line])] or lines
    present = [separator for separator in _SEPARATORS if any(separator in line for line in lines)] or [","]
    fits = {separator: _fit_of(lines, separator, names) for separator in present}
    best = max(fits, key=lambda separator: (fits[separator][0], len(fits[separator][1])))
    found, alike = fits[best]
    # Words are split by spaces too, so spaces must give every line alike, or the names, or numbers.
    found_by_spaces, spaced = _fit_of(lines, " ", names)
    has_row_names = '" "' in "".join(lines[:1]) or found_by_spaces > found  # R's header is a cell short.
    if len(spaced) >= len(lines) - has_row_names and found_by_spaces >= found + bool(alike):
        return " "
    cells = [cell for row in spaced[-50:] for cell in row]
    has_numbers = 3 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > 2 * len(cells)
    if len(spaced) > len(alike) and (found_by_spaces > found or (has_numbers and not found)):
        return " "
    if alike:
        return best
    # There is one column, and any commas are part of its cells.
    return ";" if any("," in line for line in lines) else ","
