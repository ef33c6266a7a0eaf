"""The rows of a text file or a workbook as lists of text, numbered as an editor would show them."""

import codecs
import csv
import itertools
import math
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

Record = tuple[int, list[str]]
MAX_COLUMNS = 25_000
MAX_CELL = 131_072  # characters; the csv module's own limit
MAX_LINE = 4_000_000
MAX_UNPACKED = 500_000_000  # bytes in a workbook
MAX_EXPANSION = 200  # real workbooks unpack to about 10 times their size
HEAD = 200  # rows from which the layout is judged
_SHEET_ROWS = 1 << 20
_SAMPLE_BYTES = 1 << 23
# A table has too little prose to choose among all code pages: "São" in cp1252 passes for Chinese.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_SEPARATORS = "\t;|,"  # the comma loses a tie, since it is also a decimal mark


class _RefusalError(ValueError):
    """Ours, as against those that openpyxl raises."""


def text_of(value: Any) -> str:
    """A typed cell as the text that means the same."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    # A further zero keeps 1.234 from being taken for thousands.
    return re.sub(r"^-?[1-9]\d{0,2}\.\d{3}$", r"\g<0>0", repr(float(value)).removesuffix(".0"))


def refuse_too_wide(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"The file has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. Keep fewer.")


def commonest(counts: Iterable[int]) -> tuple[int, int]:
    """The commonest count, or the largest of several, and how often it occurs."""
    return max(Counter(counts).items(), key=lambda pair: pair[::-1], default=(0, 0))


def encoding_of(path: Path) -> str:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    end = len(sample)
    while len(sample) == _SAMPLE_BYTES and end > 4 and sample[end - 1] > 127:  # end on a whole character
        end -= 4
    # It scores chunks as prose, and takes a table of £5 and 3 µm for noise. So it gets next to none.
    found = charset_normalizer.from_bytes(
        sample[:end],
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=_ENCODINGS,
        preemptive_behaviour=False,
    ).best()
    if not found:
        raise _not_text(path)
    return found.encoding


def _not_text(path: Path) -> ValueError:
    return ValueError(
        f"{path} is not CSV, TSV, Parquet or xlsx. If it is text, give its --encoding: UTF-16 without a "
        "byte-order mark is utf-16-le or utf-16-be."
    )


def _lines(path: Path, encoding: str) -> Generator[str]:
    try:
        file: TextIO = path.open(encoding=encoding, newline="")
    except LookupError:
        raise ValueError(f"There is no encoding named {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    with file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise ValueError(
                        f"Row {number} is over the limit of {MAX_LINE:,} characters. Shorten it."
                    )
                if number == 1 and "\0" in line:
                    raise _not_text(path)
                yield line.removeprefix("\ufeff")
        except UnicodeError:
            name = codecs.lookup(encoding).name
            raise ValueError(f"{path} is not all {name} text. Give its --encoding, such as cp1252.") from None


def _split(lines: Iterable[str], separator: str) -> Iterator[Record]:
    held: list[str] = []  # the lines of the row being read

    def fed() -> Iterator[str]:
        for line in lines:
            held.append(line.replace("\t", " ").strip() + "\n" if separator == " " else line)
            yield held[-1]
        held.append("")  # within a row, the reader asks for more only from inside quotes

    number = 1
    try:
        for cells in csv.reader(fed(), delimiter=separator, skipinitialspace=True):
            if len(held) > 1 and not _is_well_quoted(held, separator):
                raise ValueError(f"Row {number} opens a quote that it does not close. Close or remove it.")
            yield number, cells
            number += len(held)
            held.clear()
    except csv.Error:
        raise _too_long(number) from None


def _is_well_quoted(lines: list[str], separator: str) -> bool:
    """A stray quote swallows the rows up to the next one. A strict reader notices, but minds spaces too."""
    bare = lines if separator == " " else [line.replace(" ", "") for line in lines]
    try:
        next(csv.reader(bare, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _too_long(row: int) -> ValueError:
    return _RefusalError(
        f"Row {row} has a cell over the limit of {MAX_CELL:,} characters. Shorten it, or close its quote."
    )


def _fit_of(lines: list[str], separator: str, names: set[str]) -> tuple[int, int]:
    """How many of the names it finds in one row, and how many rows it splits alike."""
    rows = []
    try:
        for _, cells in _split(lines, separator):
            rows.append(cells)
    except ValueError:  # the sample may end inside quotes, and real faults are met again
        pass
    width, alike = commonest(map(len, filter(None, rows)))
    found = max((len(names & {cell.strip().casefold() for cell in row}) for row in rows[:20]), default=0)
    return found, alike * (width > 1)


def separator_of(path: Path, encoding: str, names: Iterable[str]) -> str:
    lines, size = [], 0
    for line in itertools.islice(filter(str.strip, _lines(path, encoding)), HEAD):
        lines.append(line)
        if (size := size + len(line)) > MAX_LINE:
            break
    if lines and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?[\r\n]*', lines[0])):
        return declared[1]
    wanted = {name.casefold() for name in names if not name.isdigit()}
    fits = {separator: _fit_of(lines, separator, wanted) for separator in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    (found, alike), (found_by_spaces, alike_by_spaces) = fits[best], _fit_of(lines, " ", wanted)
    short = '" "' in "".join(lines[:1]) or found_by_spaces > found  # R's header is a cell short
    if alike_by_spaces >= len(lines) - short and found_by_spaces >= found + bool(alike):
        return " "
    if alike:
        return best
    # There is one column, and any commas are part of its cells.
    return ";" if any("," in line for line in lines) else ","


def text_records(path: Path, encoding: str, separator: str) -> Iterator[Record]:
    return _split(_lines(path, encoding), separator)


def _refuse_expansion(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
    if size > min(MAX_UNPACKED, max(10_000_000, MAX_EXPANSION * path.stat().st_size)):
        raise _RefusalError(
            f"{path} unpacks to {size / 1e6:,.0f} MB, over the limit of {MAX_UNPACKED / 1e6:.0f} MB or "
            f"{MAX_EXPANSION} times its size. Save it as CSV."
        )


def sheet_records(path: Path, name: str | None) -> Iterator[Record]:
    """Of the named sheet, or else the first visible one that holds anything."""
    import openpyxl  # type: ignore[import-untyped]

    try:
        _refuse_expansion(path)
        with path.open("rb") as file:  # given a name, openpyxl would judge by the extension
            with warnings.catch_warnings(action="ignore"):  # about styles, which are of no use here
                sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            chosen = [
                sheet
                for sheet in sheets
                if (sheet.title.casefold() == name.casefold() if name else sheet.sheet_state == "visible")
            ]
            if not chosen:
                raise _RefusalError(f"There is no sheet {name!r}. Choose from {[s.title for s in sheets]}.")
            for sheet in chosen:
                if (first := next(records := _sheet_rows(sheet), None)) is not None:
                    if len(chosen) > 1:
                        warnings.warn(
                            f"Reading the sheet {sheet.title!r}. --sheet chooses another.", stacklevel=1
                        )
                    yield first
                    yield from records
                    return
    except _RefusalError:
        raise
    except Exception as error:  # openpyxl lets through whatever its zip and XML readers raise
        cure = "Save it as xlsx or CSV, or if it is a zip archive, unpack it."
        raise ValueError(f"{path} is not a readable xlsx file ({error}). {cure}") from None


def _sheet_rows(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # writers often declare them wrongly
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _SHEET_ROWS:
            raise _RefusalError(f"The sheet is over the limit of {_SHEET_ROWS:,} rows. Save it as CSV.")
        if values.count(None) < len(values):
            cells = list(map(text_of, values))
            if max(map(len, cells)) > MAX_CELL:
                raise _too_long(number)
            yield number, cells
