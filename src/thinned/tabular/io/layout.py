"""Where a table stands among a file's rows: its titles, header, units and footnotes."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import pandas as pd

from thinned.tabular.io.records import HEAD, Record, commonest, refuse_too_wide, tidy

_NO_VALUE = re.compile(r"[-.?\u2013\u2014]*|#.*[!?]|#?n[./]?a[.n]?|null|none", re.IGNORECASE)
_VALUE = re.compile(r"\W{0,3}\d[\d\W]*+([eET][-+]?\d[\d\W]*+Z?)?")  # a number, an amount, a date or a time
_NOTE = re.compile(
    r"^(\W|\w\))|:(\s|$)|\uff1a|\w\w\w\.$|\S\s+\S+\s+\S+\s+\S"
)  # a mark, a colon or a sentence

_WIDE = 1000  # columns


class Layout(NamedTuple):
    names: list[str]
    header: list[str]  # as written; empty where there is none
    start: int  # the number of the first row that may be data
    min_cells: int  # of a whole row
    sample: list[Record]  # the first rows of data
    titles: int
    header_is_like_data: bool
    remarks: list[str]


def _extent(cells: list[str]) -> int:
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1].strip()), 0)


def _filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _padded(cells: list[str], width: int) -> list[str]:
    return [tidy(cell) for cell in cells[:width]] + [""] * (width - len(cells))


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell.strip()))


def _found(cells: list[str], wanted: set[str]) -> int:
    return len(wanted & {tidy(cell).casefold() for cell in cells})


def _is_like_data(top: list[str], below: list[list[str]]) -> bool:
    """It holds numbers, or most of its cells come again in their own columns."""
    if numbers := [cell.strip() for cell in top if _is_number(cell)]:
        return numbers != [str(k) for k in range(len(top))]  # as pandas names the columns of an array
    again = {k for row in below for k, (a, b) in enumerate(zip(top, row, strict=False)) if a == b != ""}
    return 2 * len(again) > len(top)


def _header_place(head: list[list[str]], wanted: set[str]) -> int:
    """The first row that spans the table, unless one close by holds more of the expected names."""
    width = commonest(map(_extent, head))[0]
    spans = (_extent(row) >= width and 2 * len(_filled(row)) > width for row in head)
    first = next((k for k, full in enumerate(spans) if full), 0)
    # Below it, only a row of words can be the header: group names may stand above it.
    last = first + (first + 1 < len(head) and not any(map(_is_number, head[first + 1])))
    return max(range(last + 1), key=lambda k: (_found(head[k], wanted), k == first, k))


def _has_row_names(head: list[list[str]], place: int, separator: str | None) -> bool:
    """R's write.table starts each row with its name, for which the header has no cell."""
    top, *rows = head
    if not separator or set(map(len, rows)) != {len(top) + 1} or not any(row[-1].strip() for row in rows):
        return False
    if separator == " ":  # R's own, so the names may be any
        return place == 0 or any(map(_is_number, rows[0]))
    return all(row[0] == str(k) for k, row in enumerate(rows, 1))


def _describes(row: list[str], below: list[list[str]], missing: set[str]) -> bool:
    """It has words where the rows below have numbers, and nothing that they have. All are equally long."""

    def given(cells: Iterable[str]) -> list[str]:
        return [cell for cell in cells if not _NO_VALUE.fullmatch(cell) and cell.casefold() not in missing]

    if any(map(_VALUE.fullmatch, given(row))):
        return False
    if len(row) > 1 and set("".join(row)) == {"-"}:  # a rule under the header, or no unit at all
        return True
    words = []
    for cell, *column in zip(row, *below, strict=True):
        if given([cell]) and cell in column[2:]:  # the next two rows may be descriptions too
            return False
        if given([cell]) and 2 * sum(map(bool, map(_VALUE.fullmatch, column))) > len(given(column)):
            words.append(cell)
    # One word among numbers may be a slip in a row of data, and so may the same word in several columns.
    is_all = len(row) > 1 and len(words) == len(given(row)) > 0
    return is_all or len(set(words)) > 1 or any(word[0] in "([" for word in words)


def _spread(names: list[str]) -> list[str]:
    """Each name also stands over the blanks to its right."""
    spread = names[:1]
    for name in names[1:]:
        spread.append(name or spread[-1])
    return spread


def _groups(upper: list[str], lower: list[str]) -> list[int]:
    """The columns under a name that stands over several."""
    spread = _spread(upper)
    pairs = [
        k for k in range(1, len(upper)) if spread[k] == spread[k - 1] != "" and lower[k] and lower[k - 1]
    ]
    return sorted({*pairs, *(k - 1 for k in pairs)})


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """The lower names, with those of their groups in front where that is needed to tell them apart."""
    names = [own or above for above, own in zip(upper, lower, strict=True)]
    if len(set(_filled(names))) == len(_filled(names)):
        return names
    spread = _spread(upper)
    return [
        own if own in (group, "") else tidy(f"{group} {own}")
        for group, own in zip(spread, names, strict=True)
    ]


def _headed(filled: list[Record], place: int, wanted: set[str], missing: set[str]) -> Layout:
    top = filled[place][1]
    width = max(_extent(top), max(_extent(row) for _, row in filled[place : place + 2]) if "" in top else 0)
    width = max(width, min(len(top), max(_extent(row) for _, row in filled[place:])))
    width = min(width, max(len(top), commonest(len(row) for _, row in filled[place:])[0]))
    names, *rows = (_padded(row, width) for _, row in filled[place : place + (50 if width <= _WIDE else 12)])
    last = place
    above = (
        _padded(filled[place - 1][1], width) if place and filled[place - 1][0] + 1 == filled[place][0] else []
    )
    if rows and (grouped := set(_groups(names, rows[0]))):
        alone = [rows[0][k] in ("", names[k]) for k in range(width) if k not in grouped]
        if (alone and all(alone)) or _describes(rows[0], rows[1:], missing):
            names = _joined(names, rows.pop(0))
            last += 1
    if last == place and len(_filled(above)) > 1 and _groups(above, names):
        names = _joined(above, names)
        place -= 1
    remarks = [f"Rows {filled[place][0]} and {filled[last][0]} are the header."] * (last > place)
    for _ in range(3):
        if len(rows) > 1 and _describes(rows[0], rows[1:], missing):
            del rows[0]
            last += 1
            remarks.append(f"Row {filled[last][0]} holds units or descriptions, and is left out.")
    sample = filled[last + 1 :]
    is_like_data = _is_like_data(top, [row for _, row in sample])
    repeated = top if len(top) > 1 and (not is_like_data or _found(top, wanted)) else []
    return Layout(names, repeated, filled[last][0] + 1, _extent(top), sample, place, is_like_data, remarks)


def layout_of(
    rows: Iterable[Record], separator: str | None, header: bool | None, wanted: set[str], missing: set[str]
) -> tuple[Layout, bool]:
    """The layout, and whether it has a header. With `header` None, only a row with all of `wanted` is one."""
    filled: list[Record] = []
    for record in itertools.islice((record for record in rows if _extent(record[1])), HEAD):
        refuse_too_wide(len(record[1]))
        filled.append(record)
    if not filled:
        raise ValueError("The file is empty. Give one with a row for each case.")
    cells = [row for _, row in filled]
    place = _header_place(cells, wanted)
    if header or (header is None and _found(cells[place], wanted) == len(wanted) > 0):
        if _has_row_names(cells, place, separator):
            place = 0
            cells[0].insert(0, "")
        return _headed(filled, place, wanted, missing), True
    width = commonest(map(len, cells))[0] if separator else max(map(_extent, cells))
    # Only a lone cell is surely a title. Any other row may be data with gaps.
    place = next((k for k, row in enumerate(cells) if len(row) > 1 or width == 1), 0)
    names = [f"column_{k + 1}" for k in range(width)]
    return Layout(names, [], filled[place][0], width, filled[place:], place, False, []), False


def _without_notes(
    pieces: Iterable[Record | pd.DataFrame], layout: Layout, is_text: bool
) -> Iterator[Record | pd.DataFrame]:
    """Rows that look like footnotes are held back, and are data after all if data follows."""
    width = len(layout.names)
    data = layout.sample[:1] + [record for record in layout.sample[1:] if 2 * len(_filled(record[1])) > width]
    has_prose = any(_NOTE.search(row[0]) and not _VALUE.fullmatch(row[0]) for _, row in data[:-1] or data)
    has_gaps = len(data) > 1 and data[1][0] > data[0][0] + 1
    held: list[Record] = []
    last = 0  # the number of the last row that holds anything; 0 before the first
    for piece in pieces:
        if not isinstance(piece, tuple):
            last = piece.index[-1]
        elif not any(map(str.strip, piece[1])):
            if held:
                continue
        else:
            number, cells = piece
            first = next(filter(str.strip, cells))
            is_apart = number > last + 1 and not has_gaps
            if last and width > 1 and len(held) < HEAD and not _VALUE.fullmatch(first):
                is_prose = not has_prose and bool(_NOTE.search(first))
                is_slight = len(_filled(cells)) == 1 or (
                    is_text and not layout.min_cells <= len(cells) <= width
                )
                is_phrase = len(_filled(cells)) == 2 and not any(map(_VALUE.fullmatch, cells[2:]))
                if (is_slight and (held or is_apart or is_prose)) or (
                    is_phrase and is_prose and (held or is_apart)
                ):
                    held.append(piece)
                    continue
            last = number
        yield from held
        held.clear()
        yield piece
    if held:
        layout.remarks.append(
            f"The notes from row {held[0][0]} on are left out: {_filled(held[0][1])[0][:40]!r}."
        )


def frames_of(
    pieces: Iterable[Record | pd.DataFrame], layout: Layout, is_text: bool, max_rows: int
) -> Iterator[pd.DataFrame]:
    """The rows of data in frames. `pieces` start at `layout.start`, and any frames in them are all data."""
    width = len(layout.names)
    block: dict[int, list[str]] = {}
    size = gap = 0
    is_told = False

    def gathered() -> Iterator[pd.DataFrame]:
        if block:
            # Each column of str is an array of its own, which is slow for a few wide rows.
            yield pd.DataFrame(list(block.values()), list(block), dtype=object if width > _WIDE else str)
            block.clear()

    for piece in _without_notes(pieces, layout, is_text):
        if not isinstance(piece, tuple):
            yield from gathered()
            yield from (piece.iloc[k : k + max_rows] for k in range(0, len(piece), max_rows))
            continue
        number, cells = piece
        text = "".join(cells)
        if not text.strip() and not (width == 1 and cells == [""]):  # "" is a lone column's missing value
            # It may be a record whose values are all missing, and the rows after it would shift.
            gap = gap or number * (max(1, len(cells)) >= width)
            continue
        if gap and not is_told:
            is_told = True
            warnings.warn(f"Row {gap} is empty. Empty rows are skipped.", stacklevel=1)
        if cells == layout.header:  # joined files repeat it
            continue
        if len(cells) != width:
            if (is_text and len(cells) < layout.min_cells) or _extent(cells) > width:
                raise ValueError(
                    f"Row {number} has {len(cells)} cell{'s' * (len(cells) > 1)} for {width} columns. "
                    f"Correct the row that starts {cells[0][:40]!r} or the header, or give the --separator."
                )
            cells = (cells + [""] * width)[:width]
        size = size * bool(block) + len(text)
        block[number] = cells
        if len(block) >= max_rows or size > 30_000_000:
            yield from gathered()
    yield from gathered()
