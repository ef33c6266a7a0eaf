"""A table in a file: where its header is, what its columns are called, and its rows in chunks."""

import difflib
import itertools
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular.reading import records
from thinned.tabular.reading.records import Record, commonest

CHUNK_ROWS = 20_000
_CHUNK_CELLS = 1_000_000
_CHUNK_CHARACTERS = 30_000_000
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_COMPRESSED = b"\x1f\x8b", b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd"  # gzip, bzip2, xz and Zstandard


class Options(NamedTuple):
    """What the user says of a file. None leaves it to be worked out."""

    no_header: bool = False
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # "point" or "comma"
    dates: str | None = None  # "day-first" or "month-first"
    missing: tuple[str, ...] = ()


@dataclass
class Table:
    names: list[str]
    chunks: Iterator[pd.DataFrame]  # indexed by row number, with the columns' places as labels
    form: str  # for people
    separator: str | None = None
    has_header: bool = True
    header_is_like_data: bool = False
    sheet: str | None = None
    encoding: str | None = None
    remarks: list[str] = field(default_factory=list)  # complete once the chunks are read

    def places(self, name: str, any_case: bool = True) -> list[int]:
        """The columns of that name, or failing that, of that name in another letter case."""
        exact = [k for k, own in enumerate(self.names) if own == tidy(name)]
        if exact or not any_case:
            return exact
        return [k for k, own in enumerate(self.names) if own.casefold() == tidy(name).casefold()]

    def lacks(self, name: str) -> ValueError:
        shown = ", ".join(own[:30] for own in self.names[:12]) + ", ..." * (len(self.names) > 12)
        if self.header_is_like_data:
            cure = "The first row looks like data: if it is, pass --no-header."
        elif alike := self.places(name):
            own = self.names[alike[0]]
            cure = f"It has {own!r}, but letter case counts for this model. Rename it if it is the same."
        elif close := difflib.get_close_matches(name, self.names, 1, 0.75):
            cure = f"Is it {close[0]!r}?"
        else:
            cure = f"The columns are: {shown}."
        return ValueError(f"The file has no column {name!r}. {cure}")


def tidy(text: str) -> str:
    """Without the differences that nobody can see."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())


def _named(header: Iterable[str]) -> list[str]:
    return [tidy(name) or f"Unnamed: {k}" for k, name in enumerate(header)]  # as pandas names them


def _extent(cells: list[str]) -> int:
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1].strip()), 0)


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell.strip()))


def _is_like_data(top: list[str], below: list[list[str]]) -> bool:
    """It holds numbers, or most of its cells come again in their own columns."""
    if numbers := [cell.strip() for cell in top if _is_number(cell)]:
        return numbers != [str(k) for k in range(len(top))]  # as pandas names the columns of an array
    again = {k for row in below for k, (a, b) in enumerate(zip(top, row, strict=False)) if a == b != ""}
    return 2 * len(again) > len(top)


def _header_place(head: list[list[str]], names: set[str]) -> int:
    """The first row that spans the table, unless one close by holds more of the expected names."""
    width = commonest(map(_extent, head))[0]
    spans = (_extent(row) >= width and 2 * sum(bool(c.strip()) for c in row) > width for row in head)
    first = next((k for k, full in enumerate(spans) if full), 0)
    # Below it, only a row of words can be the header: group names may stand above it.
    last = first + (first + 1 < len(head) and not any(map(_is_number, head[first + 1])))
    found = [len(names & {tidy(cell).casefold() for cell in row}) for row in head[: last + 1]]
    return max(range(last + 1), key=lambda k: (found[k], k == first, k))


def _has_row_names(head: list[list[str]], place: int, separator: str | None) -> bool:
    """R's write.table starts each row with its name, for which the header has no cell."""
    top, *rows = head
    if not separator or set(map(len, rows)) != {len(top) + 1} or not any(row[-1].strip() for row in rows):
        return False
    if separator == " ":  # R's own, so the names may be any
        return place == 0 or any(map(_is_number, rows[0]))
    return all(row[0] == str(k) for k, row in enumerate(rows, 1))


def _chunks(rows: Iterable[Record], width: int, least: int) -> Iterator[pd.DataFrame]:
    """`least` is the fewest cells that a whole row has."""
    numbers: list[int] = []
    block: list[list[str]] = []
    size, gap, told = 0, 0, False
    for number, cells in rows:
        text = "".join(cells)
        if not text.strip() and not (width == 1 and cells == [""]):  # "" is a lone column's missing value
            # It may be a record whose values are all missing, and the rows after it would shift.
            gap = gap or number * (max(1, len(cells)) >= width)
            continue
        if gap and not told:
            told = True
            warnings.warn(f"Row {gap} is empty. Empty rows are skipped.", stacklevel=1)
        if len(cells) != width:
            if len(cells) < least or _extent(cells) > width:
                raise ValueError(
                    f"Row {number} has {len(cells)} cell{'s' * (len(cells) > 1)} for {width} columns. "
                    f"Correct the row that starts {cells[0][:40]!r} or the header, or give the --separator."
                )
            cells = (cells + [""] * width)[:width]
        numbers.append(number)
        block.append(cells)
        size += len(text)
        if len(block) >= _chunk_rows(width) or size > _CHUNK_CHARACTERS:
            yield pd.DataFrame(block, numbers, dtype="string[pyarrow]")
            numbers, block, size = [], [], 0
    if block:
        yield pd.DataFrame(block, numbers, dtype="string[pyarrow]")


def _chunk_rows(width: int) -> int:
    return min(CHUNK_ROWS, _CHUNK_CELLS // max(1, width))


def _laid_out(
    rows: Iterator[Record], form: str, separator: str | None, header: bool | None, names: Sequence[str]
) -> Table:
    head: list[Record] = []
    filled: list[Record] = []
    for record in rows:
        records.refuse_too_wide(len(record[1]))
        if is_filled := _extent(record[1]):
            filled.append(record)
        if is_filled or 0 < len(head) < 2 * records.HEAD:
            head.append(record)
        if len(filled) == records.HEAD:
            break
    if not filled:
        raise ValueError("The file is empty. Give one with a row for each case.")
    cells, wanted = [row for _, row in filled], {name.casefold() for name in names if not name.isdigit()}
    place = _header_place(cells, wanted)
    if header is None:
        header = bool(wanted) and wanted <= {tidy(cell).casefold() for cell in cells[place]}
    if header and _has_row_names(cells, place, separator):
        place, cells[0] = 0, ["", *cells[0]]
    if header:
        start, top = filled[place][0] + 1, cells[place]
        width = max(_extent(top), min(len(top), max(map(_extent, cells[place:]))))
        titles, least = top[:width], _extent(top)
    else:
        least = commonest(map(len, cells))[0] if separator else max(map(_extent, cells))
        # Only a lone cell is surely a title. Any other row may be data with gaps.
        start, top = next((n for n, row in filled if len(row) > 1 or least == 1), 0), []
        titles = [f"column_{k + 1}" for k in range(least)]
    if above := sum(number < start for number, _ in filled) - header:
        form += f", {above} title row{'s' * (above > 1)} skipped"
    body = (record for record in itertools.chain(head, rows) if record[0] >= start)
    is_like_data = _is_like_data(top, cells[place + 1 :])
    if len(top) > 1 and (not is_like_data or wanted & {tidy(cell).casefold() for cell in top}):
        body = (record for record in body if record[1] != top)  # joined files repeat their header
    chunks = _chunks(body, len(titles), least if separator else 0)
    return Table(_named(titles), chunks, form, separator, header, is_like_data)


def _parquet_chunks(path: Path) -> Iterator[Any]:
    """The names, and then the chunks."""
    import pyarrow as pa  # type: ignore[import-untyped]
    from pyarrow import parquet

    try:
        with path.open("rb") as handle:
            file = parquet.ParquetFile(handle, buffer_size=1 << 16, pre_buffer=False)
            names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            records.refuse_too_wide(len(names))
            yield names
            start = 1
            for batch in file.iter_batches(_chunk_rows(len(names)), columns=names, use_threads=False):
                frame = batch.to_pandas(ignore_metadata=True, date_as_object=False, use_threads=False)
                frame.columns, frame.index = range(len(names)), range(start, start := start + len(frame))
                for k, kind in enumerate(batch.schema.types):
                    if pa.types.is_decimal(kind):
                        frame[k] = frame[k].astype(float)
                    elif pa.types.is_duration(kind):
                        frame[k] = frame[k].to_numpy() / np.timedelta64(1, "D")
                    elif pa.types.is_nested(kind):
                        frame[k] = frame[k].map(str, na_action="ignore")
                yield frame
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is not a readable Parquet file ({error}). Write it again.") from None


def open_table(
    path: Path,
    options: Options,
    names: Sequence[str] = (),
    may_lack_header: bool = False,
    preferred_sheet: str | None = None,
    as_text: Sequence[str] = (),
) -> Table:
    """`names` are columns to expect. With `may_lack_header`, only a row that has them all is a header."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Give a file.")
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(_COMPRESSED):
        raise ValueError(f"{path} is compressed. Unpack it first.")
    if start == b"PAR1":
        chunks = _parquet_chunks(path)
        return Table(_named(next(chunks)), chunks, "Parquet")
    header = False if options.no_header else None if may_lack_header else True
    if start == b"PK\x03\x04":
        return _laid_out(records.sheet_records(path, options.sheet), "xlsx", None, header, names)
    encoding = options.encoding or records.encoding_of(path)
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator or "", options.separator)
    if given and (len(given) > 1 or given in '"\r\n'):
        raise ValueError(f"--separator takes one character, tab or space, not {given!r}.")
    separator = given or records.separator_of(path, encoding, names)
    form = f"{encoding.replace('_', '-')}, {_SEPARATOR_NAMES.get(separator, separator)}"
    return _laid_out(records.text_records(path, encoding, separator), form, separator, header, names)


def without_totals(
    frame: pd.DataFrame, as_numbers: Callable[["pd.Series[Any]"], Any]
) -> tuple[pd.DataFrame, list[str]]:
    """The whole table but its totals, and remarks. `as_numbers` gives a column's floats, NaN for words."""
    for place, cell in frame.iloc[-1].items():
        if (
            re.fullmatch(r"(grand )?totals?:?|sum", str(cell).strip(), re.I)
            and (frame[place] == cell).sum() == 1
        ):
            return frame.iloc[:-1], [f"Row {frame.index[-1]} holds totals, and is left out."]
    return frame, []
