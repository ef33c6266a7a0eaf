"""Yield the rows under a table's header as frames, without side notes and footnotes."""

import re
import warnings
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import pandas as pd

from thinned.tabular.io.layout import VALUE, Hints, Layout
from thinned.tabular.io.records import HEAD, TEXT, Record, extent, filled

_MARKED = re.compile(r"^([\W_]|\w\))|:(\s|$)|\uff1a")  # This matches a leading mark or a colon.
# This also matches a full stop, or four words.
_PROSE = re.compile(_MARKED.pattern + r"|\w\w\w\.$|\S\s+\S+\s+\S+\s+\S")
_WIDE = 1000  # A table with more columns is wide.
_MAX_CHARACTERS = 30_000_000  # This limits the size of one frame.

Piece: TypeAlias = Record | pd.DataFrame


def _is_prose(cell: str) -> bool:
    return bool(_PROSE.search(cell)) and not VALUE.fullmatch(cell)


def _without_side_notes(pieces: Iterable[Piece], layout: Layout) -> Iterator[Piece]:
    """In a text file, only an empty cell tells a note from a row whose cells have shifted."""
    width = len(layout.names)
    is_told = False
    for piece in pieces:
        if isinstance(piece, tuple) and len(piece[1]) > width and (notes := filled(piece[1][width:])):
            number, cells = piece
            if not layout.block.is_text or not (cells[width].strip() or VALUE.fullmatch(notes[0])):
                if not is_told:
                    layout.remarks.append(
                        f"The notes beside the table are left out: row {number} has {notes[0][:40]!r}."
                    )
                is_told = True
                yield number, cells[:width] if extent(cells[:width]) else []
                continue
        yield piece


def _second_table(start: int, number: int, cells: list[str]) -> ValueError:
    return ValueError(
        f"Row {number} may start a second table, with {filled(cells)[0][:40]!r}. Pass --skip-rows {start}- "
        f"for the first table, --header-row {number} for the second, or --keep-rows {number} if it is data."
    )


def _without_footnotes(pieces: Iterable[Piece], layout: Layout, hints: Hints) -> Iterator[Piece]:
    """Rows that look like footnotes are held back, and are data after all if data follows."""
    block = layout.block
    width = len(layout.names)
    data = layout.sample[:1] + [record for record in layout.sample[1:] if block.spans(record[1])]
    prose = {k for _, row in data[:-1] or data for k, cell in enumerate(row[:5]) if _is_prose(cell)}
    is_double_spaced = len(data) > 2 and all(data[k + 1][0] > data[k][0] + 1 for k in range(2))

    def is_note(cells: list[str], is_apart: bool) -> bool:
        is_ragged = block.is_text and (len(cells) < layout.min_cells or extent(cells) > width)
        texts = filled(cells)
        if width == 1 or VALUE.fullmatch(texts[0]) or not (is_ragged or block.given(cells)):
            return False
        column = list(map(str.strip, cells)).index(texts[0])
        is_prose = column not in prose and _is_prose(texts[0])
        if block.agrees(cells):
            return is_ragged and is_prose
        if is_ragged or block.words(cells):  # It cannot be read as data.
            return is_prose or is_apart
        if len(texts) > 1:
            return len(texts) == 2 and is_prose and is_apart
        if hints.keep_doubtful:  # It may be a long name with missing values.
            return is_prose and (is_apart or bool(_MARKED.search(texts[0])))
        return is_prose or is_apart

    def is_header(cells: list[str], is_apart: bool) -> bool:
        """Return whether it has a name over each numeric column, or starts like the header after a gap."""
        if is_apart and cells[:1] == layout.header[:1] and any(map(str.isalpha, cells[0])):
            return True
        numbers = (VALUE.fullmatch(cells[k].strip()) for k in block.numeric if k < len(cells))
        if len(block.numeric) < 2 or any(numbers) or not block.is_heading(cells):
            return False
        # A word that other rows have too is a value, as in a column of 2, 4 and "more".
        words = set(block.words(cells))
        return sum(not words.isdisjoint(row) for _, row in data) < 2

    held: list[Record] = []
    last = 0  # This is the number of the last row that is not empty.
    for piece in pieces:
        if not isinstance(piece, tuple):
            last = piece.index[-1]
        elif any(map(str.strip, piece[1])):
            number, cells = piece
            is_apart = bool(held) or (number > last + 1 and not is_double_spaced)
            may_be_note = last > 0 and number not in hints.data_rows and cells != layout.header
            if may_be_note and len(held) < HEAD and is_note(cells, is_apart):
                held.append(piece)
                continue
            if may_be_note and is_header(cells, is_apart):
                raise _second_table(held[0][0] if held else number, number, cells)
            last = number
        elif held:
            continue
        for number, cells in held:
            if len(filled(cells)) > 1 and block.words(cells):
                raise _second_table(held[0][0], number, cells)
        yield from held
        held.clear()
        yield piece
    if held:
        number, cells = held[0]
        layout.remarks.append(f"The notes from row {number} on are left out: {filled(cells)[0][:40]!r}.")


def _ragged(number: int, cells: list[str], width: int) -> ValueError:
    count = "1 cell" if len(cells) == 1 else f"{len(cells)} cells"
    fill = f" --keep-rows {number} reads the rest as missing." if len(cells) < width else ""
    return ValueError(
        f"Row {number} has {count} for {width} columns, and starts {cells[0][:40]!r}. Correct it, or pass "
        f"--skip-rows {number}-{number} ({number}- skips to the end).{fill} If the columns are wrong, give "
        "the --header-row or the --separator."
    )


def frames_of(pieces: Iterable[Piece], layout: Layout, hints: Hints, max_rows: int) -> Iterator[pd.DataFrame]:
    """Yield the rows of data in frames. `pieces` start at `layout.start`, and their frames are all data."""
    width = len(layout.names)
    rows: dict[int, list[str]] = {}
    # Each column of Arrow's strings is an array of its own, which is slow for a few wide rows.
    dtype = object if width > _WIDE else TEXT
    characters = empty_row = 0
    is_told = False

    def gathered() -> Iterator[pd.DataFrame]:
        if rows:
            yield pd.DataFrame(list(rows.values()), list(rows), dtype=dtype)
            rows.clear()

    for piece in _without_footnotes(_without_side_notes(pieces, layout), layout, hints):
        if not isinstance(piece, tuple):
            dtype = TEXT
            yield from gathered()
            yield from (piece.iloc[k : k + max_rows] for k in range(0, len(piece), max_rows))
            continue
        number, cells = piece
        text = "".join(cells)
        if not text.strip() and not (width == 1 and cells == [""]):  # "" is a lone column's missing value.
            # It may be a record whose values are all missing, and the rows after it would shift.
            if not empty_row and max(1, len(cells)) >= width:
                empty_row = number
            continue
        if empty_row and not is_told:
            is_told = True
            warnings.warn(f"Row {empty_row} is empty. Empty rows are skipped.", stacklevel=1)
        if cells == layout.header:  # Joined files repeat it.
            continue
        if len(cells) != width:
            is_short = layout.block.is_text and len(cells) < layout.min_cells
            if (is_short and number not in hints.data_rows) or extent(cells) > width:
                raise _ragged(number, cells, width)
            cells = (cells + [""] * width)[:width]
        characters = characters + len(text) if rows else len(text)
        rows[number] = cells
        if len(rows) >= max_rows or characters > _MAX_CHARACTERS:
            yield from gathered()
    yield from gathered()
