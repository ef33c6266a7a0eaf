"""A table in a file: what its columns are called, and its rows in chunks."""

import codecs
import difflib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from thinned.tabular.io import layout, sheets, text
from thinned.tabular.io.bulk import BulkParser
from thinned.tabular.io.records import commonest, refuse_too_wide, tidy

CHUNK_ROWS = 20_000
BULK_BYTES = 1_000_000  # a smaller text file comes all as text
_CHUNK_CELLS = 1_000_000
_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces"}
_COMPRESSED = b"\x1f\x8b", b"BZh9", b"\xfd7zX", b"\x28\xb5\x2f\xfd"  # gzip, bzip2, xz and Zstandard
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DECLARED = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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
    """An open file. A cell is text as written, or typed where that loses nothing."""

    names: list[str]
    chunks: Iterator[pd.DataFrame]  # indexed by row number, with the columns' places as labels
    form: str  # for people
    separator: str | None = None
    has_header: bool = True
    header_is_like_data: bool = False
    sheet: str | None = None
    encoding: str | None = None
    remarks: list[str] = field(default_factory=list)  # what was skipped; complete once the chunks are read

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for k, name in enumerate(self.names):
            places[name.casefold()].append(k)
        return places

    def places(self, name: str, any_case: bool = True) -> list[int]:
        """The columns of that name, or failing that, of that name in another letter case."""
        alike = self._places.get(tidy(name).casefold(), [])
        exact = [k for k in alike if self.names[k] == tidy(name)]
        return exact if exact or not any_case else list(alike)

    def place(self, name: str, last: int) -> int:
        """Of the column that a user gives by name, by position from 1, or as "last", which is at `last`."""
        if len(places := self.places(name)) > 1:
            names = " or ".join(f"{self.names[k]!r} at {k + 1}" for k in places)
            raise ValueError(f"{name!r} may be {names}. Give the position of one.")
        if places:
            return places[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return int(name) - 1
        if name.casefold() == "last":
            return last
        raise self.lacks(name)

    def lacks(self, name: str) -> ValueError:
        """The error for a column that is not there."""
        shown = ", ".join(own[:30] for own in self.names[:12]) + ", ..." * (len(self.names) > 12)
        if self.header_is_like_data:
            cure = "The first row looks like data: if it is, pass --no-header."
        elif alike := self.places(name):
            own = self.names[alike[0]]
            cure = f"It has {own!r}, but letter case counts for this model. Rename it if it is the same."
        elif close := difflib.get_close_matches(name, [own for own in self.names if len(own) < 200], 1, 0.75):
            cure = f"Is it {close[0]!r}?"
        else:
            cure = f"The columns are: {shown}."
        return ValueError(f"The file has no column {name!r}. {cure}")


def heading(name: str, place: int) -> str:
    """A column's name as it is read from a file. One that has none gets pandas' name for it."""
    return tidy(name) or f"Unnamed: {place}"


def _named(header: Iterable[str]) -> list[str]:
    return [heading(name, k) for k, name in enumerate(header)]


def _chunk_rows(width: int) -> int:
    return min(CHUNK_ROWS, _CHUNK_CELLS // max(1, width))


def _table(found: layout.Layout, has_header: bool, form: str) -> Table:
    """As yet without rows."""
    form += f", {found.titles} title row{'s' * (found.titles > 1)} skipped" * bool(found.titles)
    names = _named(found.names)
    return Table(names, iter(()), form, None, has_header, found.header_is_like_data, remarks=found.remarks)


def _separator(given: str | None) -> str | None:
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(given or "", given)
    if given and (len(given) > 1 or given in '"\r\n'):
        raise ValueError(f"--separator takes one character, tab or space, not {given!r}.")
    return given


def _text_chunks(
    path: Path, table: Table, found: layout.Layout, decimal: str | None, as_text: Sequence[str]
) -> Iterator[pd.DataFrame]:
    separator = table.separator or ","
    blocks = text.blocks_of(path, table.encoding or "utf-8", found.start, text.BLOCK)
    rows = _chunk_rows(len(table.names))
    # A separator may end every line, which gives it more cells than there are columns.
    width = max(len(table.names), commonest(len(cells) for _, cells in found.sample)[0])
    sample = [cells for _, cells in found.sample if len(cells) == width]
    if path.stat().st_size < BULK_BYTES or not sample or separator == " " or not separator.isascii():
        return layout.frames_of(text.records_of(blocks, separator, found.start), found, True, rows)
    exact = {k for name in as_text for k in table.places(name)}
    exact |= {int(name) - 1 for name in as_text if name.isdecimal()}
    exact |= {len(table.names) - 1 for name in as_text if name.casefold() == "last"}
    points = decimal == "point" if decimal else separator == "," or None
    parser = BulkParser(separator, found.header, sample, exact, points, len(table.names))
    return map(parser.typed_alike, layout.frames_of(parser.pieces(blocks, found.start), found, True, rows))


def open_table(
    path: Path,
    options: Options,
    names: Sequence[str] = (),
    may_lack_header: bool = False,
    preferred_sheet: str | None = None,
    as_text: Sequence[str] = (),
    earlier_encoding: str | None = None,
) -> Table:
    """Open a text file, a workbook or a Parquet file. A fault raises ValueError, here or among the chunks.

    `names` are columns to expect. With `may_lack_header`, only a row that has them all is a header.
    `preferred_sheet` is read if the workbook has it and `options` name none. The columns `as_text`, given
    by name, by position from 1 or as "last", are never typed unless the file types them.
    """
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe. Give a file.")
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(_COMPRESSED):
        raise ValueError(f"{path} is compressed. Unpack it first.")
    if start == b"PAR1":
        from thinned.tabular.io import parquet

        titles = parquet.names_of(path)
        refuse_too_wide(len(titles))
        return Table(_named(titles), parquet.frames_of(path, _chunk_rows(len(titles))), "Parquet")
    header = False if options.no_header else None if may_lack_header else True
    wanted = {tidy(name).casefold() for name in names if not name.isdigit()}
    missing = {tidy(word).casefold() for word in options.missing}
    if start in _WORKBOOKS:
        form, sheet, rows = sheets.read_sheet(path, options.sheet, preferred_sheet)
        found, has_header = layout.layout_of(rows, None, header, wanted, missing)
        table = _table(found, has_header, form)
        table.sheet = sheet
        body = (row for row in rows if row[0] >= found.start)
        table.chunks = layout.frames_of(body, found, False, _chunk_rows(len(table.names)))
        return table
    encoding = (
        options.encoding
        or _DECLARED.get(start)
        or _DECLARED.get(start[:2])
        or text.encoding_of(path, earlier_encoding)
    )
    separator = _separator(options.separator) or text.separator_of(text.blocks_of(path, encoding), wanted)
    head = text.records_of(text.blocks_of(path, encoding), separator)
    found, has_header = layout.layout_of(head, separator, header, wanted, missing)
    form = f"{encoding.replace('_', '-')}, {_SEPARATOR_NAMES.get(separator, separator)}"
    table = _table(found, has_header, form)
    table.separator = separator
    table.encoding = encoding
    table.chunks = _text_chunks(path, table, found, options.decimal, as_text)
    return table
