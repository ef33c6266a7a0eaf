"""Open a table file, and give its column names and its rows in chunks."""

import difflib
import functools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from thinned.tabular.io import body, text
from thinned.tabular.io.layout import Hints, Layout, layout_of
from thinned.tabular.io.records import RowNumbers, extent, head_of, refuse_too_wide, tidy

CHUNK_ROWS = 20_000
_CHUNK_CELLS = 1_000_000
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
# These start gzip, bzip2, xz and Zstandard files.
_COMPRESSED = b"\x1f\x8b", b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd"
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class Options(NamedTuple):
    """These are the parsing options for a file. None means that the setting is detected."""

    no_header: bool = False
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | None = None  # It is "point" or "comma".
    dates: str | None = None  # It is "day-first", "month-first" or "year-first".
    missing: tuple[str, ...] = ()
    header_row: int | None = None
    skip_rows: str | None = None  # It is a count of leading rows, or a list such as "2,10-12".
    skip_footer: int = 0
    keep_rows: str | None = None  # It lists rows that are data, whatever they look like.

    def data_rows(self) -> RowNumbers:
        return RowNumbers.parse(self.keep_rows, "--keep-rows")

    def skipped(self, last_rows: Sequence[int]) -> RowNumbers:
        """Return the rows to skip. `last_rows` are the numbers of the last rows that are not empty."""
        listed = (self.skip_rows or "").strip()
        if listed.isdecimal():  # A bare number is a count, as in pandas and polars.
            listed = f"1-{int(listed)}" if int(listed) else ""
        ranges = [*RowNumbers.parse(listed, "--skip-rows").ranges]
        if self.header_row:
            ranges.append(range(1, self.header_row))
        if self.skip_footer and last_rows:
            ranges.append(range(last_rows[-self.skip_footer :][0], last_rows[-1] + 1))
        return RowNumbers(tuple(ranges))


@dataclass
class TableFile:
    """In an open table file, a cell is text as written, unless the file gives it a type."""

    names: list[str]
    chunks: Iterator[pd.DataFrame]  # The index has row numbers, and the labels are column indices.
    form: str  # It describes the format to the user.
    separator: str | None = None
    has_header: bool = True
    header_is_like_data: bool = False
    has_descriptions: bool = False
    sheet: str | None = None
    encoding: str | None = None
    remarks: list[str] = field(default_factory=list)  # They say what was skipped, once the chunks are read.

    @functools.cached_property
    def _indices(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for k, name in enumerate(self.names):
            indices[name.casefold()].append(k)
        return indices

    def indices(self, name: str) -> list[int]:
        """Return the indices of the columns of that name, or else of that name in any letter case."""
        alike = self._indices.get(tidy(name).casefold(), [])
        exact = [k for k in alike if self.names[k] == tidy(name)]
        return exact or list(alike)

    def index(self, name: str, last: int) -> int:
        """Return the index of a column given by name, by position from 1, or as "last", which is `last`."""
        if len(indices := self.indices(name)) > 1:
            names = " or ".join(f"{self.names[k]!r} at {k + 1}" for k in indices)
            raise ValueError(f"{name!r} may be {names}. Give the position of one.")
        if indices:
            return indices[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if name.casefold() == "last":
            return last
        raise self.lacks(name)

    def lacks(self, name: str) -> ValueError:
        """Return the error for an absent column."""
        shown = ", ".join(own[:30] for own in self.names[:12])
        if len(self.names) > 12:
            shown += ", ..."
        if self.header_is_like_data:
            cure = "The first row looks like data: if it is, pass --no-header."
        elif alike := self.indices(name):
            own = self.names[alike[0]]
            cure = f"It has {own!r}, but letter case counts for this model. Rename it if it is the same."
        elif close := difflib.get_close_matches(name, [own for own in self.names if len(own) < 200], 1, 0.75):
            cure = f"Is it {close[0]!r}?"
        else:
            cure = f"The columns are: {shown}. If those are not its names, give the --header-row."
        return ValueError(f"The file has no column {name!r}. {cure}")


def heading(name: str, index: int) -> str:
    """Return a column's name as it is read from a file. An unnamed column gets pandas' name for it."""
    return tidy(name) or f"Unnamed: {index}"


def _named(header: Iterable[str]) -> list[str]:
    return [heading(name, k) for k, name in enumerate(header)]


def _chunk_rows(width: int) -> int:
    return min(CHUNK_ROWS, _CHUNK_CELLS // max(1, width))


def _table(layout: Layout, chunks: Iterator[pd.DataFrame], form: str) -> TableFile:
    return TableFile(
        _named(layout.names),
        chunks,
        form,
        has_header=layout.has_header,
        header_is_like_data=layout.header_is_like_data,
        has_descriptions=layout.has_descriptions,
        remarks=layout.remarks,
    )


def _separator(given: str | None) -> str | None:
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given)
    if given and (len(given) > 1 or given in '"\r\n'):
        raise ValueError(f"--separator takes one character, tab or space, not {given!r}.")
    return given


def _open_parquet(path: Path, options: Options) -> TableFile:
    from thinned.tabular.io import parquet

    names = parquet.names_of(path)
    refuse_too_wide(len(names))
    if options.header_row:
        raise ValueError("A Parquet file names its own columns. Leave out --header-row.")
    size = _chunk_rows(len(names))
    last_rows: deque[int] = deque(maxlen=options.skip_footer)
    if options.skip_footer:
        last_rows.extend(number for frame in parquet.frames_of(path, size) for number in frame.index)
    skipped = options.skipped(list(last_rows))
    frames = parquet.frames_of(path, size)
    if skipped.ranges:
        kept = (frame.loc[[number not in skipped for number in frame.index]] for frame in frames)
        frames = (frame for frame in kept if len(frame))
    return TableFile(_named(names), frames, "Parquet")


def _open_sheet(path: Path, options: Options, hints: Hints, preferred: str | None) -> TableFile:
    from thinned.tabular.io import sheets

    form, sheet, rows = sheets.read_sheet(path, options.sheet, preferred)
    skipped = options.skipped([number for number, cells in rows if extent(cells)])
    rows = [row for row in rows if row[0] not in skipped]
    layout = layout_of(head_of(rows), None, hints)
    below = (row for row in rows if row[0] >= layout.start)
    table = _table(layout, body.frames_of(below, layout, hints, _chunk_rows(len(layout.names))), form)
    table.sheet = sheet
    return table


def _open_text(path: Path, options: Options, hints: Hints, earlier_encoding: str | None) -> TableFile:
    encoding = options.encoding or text.encoding_of(path, earlier_encoding)
    last_lines = text.last_lines(path, encoding, options.skip_footer) if options.skip_footer else []
    blocks = functools.partial(text.blocks_of, path, encoding, options.skipped(last_lines))
    separator = _separator(options.separator) or text.separator_of(blocks(), hints.names)
    layout = layout_of(head_of(text.records_of(blocks(), separator)), separator, hints)
    pieces = text.pieces_of(blocks(layout.start, text.BLOCK), separator, layout)
    form = f"{encoding.replace('_', '-')}, {_SEPARATOR_NAMES.get(separator, separator)}"
    table = _table(layout, body.frames_of(pieces, layout, hints, _chunk_rows(len(layout.names))), form)
    table.separator = separator
    table.encoding = encoding
    return table


def open_table(
    path: Path,
    options: Options,
    names: Sequence[str] = (),
    may_lack_header: bool = False,
    preferred_sheet: str | None = None,
    earlier_encoding: str | None = None,
    keep_doubtful: bool = False,
) -> TableFile:
    """Open a text file, a workbook or a Parquet file. A fault raises ValueError, here or among the chunks.

    `names` are columns to expect. With `may_lack_header`, only a row that has them all is a header.
    `preferred_sheet` is read if the workbook has it and `options` name none. With `keep_doubtful`, a row
    that could be data stays, however unlike the others it is.
    """
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Give a file.")
    if options.no_header and options.header_row:
        raise ValueError("--no-header and --header-row contradict each other. Give one of them.")
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(_COMPRESSED):
        raise ValueError(f"{path} is compressed. Unpack it first.")
    hints = Hints(
        has_header=None if may_lack_header and not options.no_header else not options.no_header,
        header_row=options.header_row,
        names={tidy(name).casefold() for name in names if not name.isdigit()},
        missing={tidy(word).casefold() for word in options.missing},
        data_rows=options.data_rows(),
        keep_doubtful=keep_doubtful,
    )
    if start == b"PAR1":
        table = _open_parquet(path, options)
    elif start in _WORKBOOKS:
        table = _open_sheet(path, options, hints, preferred_sheet)
    else:
        table = _open_text(path, options, hints, earlier_encoding)
    if (count := options.skip_rows or "").isdecimal() and int(count) > 1:  # The user may have meant one row.
        table.remarks.insert(0, f"Rows 1 to {count} are skipped. --skip-rows {count}-{count} skips one row.")
    return table
