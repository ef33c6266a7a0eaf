"""The table is the largest consistent block of a file's cells, and its header stands directly above it."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from thinned.tabular.io.records import Record, RowNumbers, extent, filled, is_comment, largest, tidy

# This matches a number, an amount, a date or a time.
VALUE = re.compile(r"\W{0,3}\d[\d\W]*+([eET][-+]?\d[\d\W]*+Z?)?")
NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_MISSING = re.compile(r"[-.?\u2013\u2014]*|#.*[!?]|#?n[./]?a[.n]?|null|none", re.IGNORECASE)
_SAMPLE_CELLS = 20_000
_MAX_DESCRIPTIONS = 3


class Hints(NamedTuple):
    """Hints are what is known of a table before its cells are seen. Their names and words are casefolded."""

    has_header: bool | None  # With None, only a row that has all the `names` is a header.
    header_row: int | None
    names: set[str]
    missing: set[str]
    data_rows: RowNumbers
    keep_doubtful: bool  # If it is true, a row that could be data is data, however odd it is.

    def found(self, row: list[str]) -> int:
        """Return how many of the expected names the row holds."""
        return len(self.names & {tidy(cell).casefold() for cell in row}) if self.names else 0


class Block:
    """A block records what a table's rows share: their length, and each column's type or vocabulary."""

    def __init__(self, rows: list[list[str]], is_text: bool, missing: set[str]) -> None:
        self.is_text = is_text
        self.missing = missing
        self.length = largest(rows, len)
        if is_text:
            rows = [row for row in rows if len(row) == self.length]
        self.extent = largest(rows, extent)
        step = 1 + len(rows) * self.extent // _SAMPLE_CELLS
        rows = rows[:: min(step, 1 + len(rows) // 12)]
        self.numeric: set[int] = set()
        self.vocabularies: dict[int, set[str]] = {}  # These words recur in each of the other columns.
        self.closed: set[int] = set()  # In these columns, a new word would be a surprise.
        self.dense = 0  # This is the number of columns that most rows fill.
        for k in range(self.extent):
            cells = [row[k].strip() for row in rows if k < len(row)]
            self.dense += 2 * len(filled(cells)) > len(rows)
            counts = Counter(filter(self.is_given, cells))
            if 2 * sum(count for cell, count in counts.items() if VALUE.fullmatch(cell)) > counts.total():
                self.numeric.add(k)
            elif len(counts) > 1:
                self.vocabularies[k] = {cell for cell, count in counts.items() if count > 1}
                if 20 * max(1, len(counts) - len(self.vocabularies[k])) <= counts.total():
                    self.closed.add(k)

    def is_given(self, cell: str) -> bool:
        return not _MISSING.fullmatch(cell) and cell.casefold() not in self.missing

    def given(self, row: list[str]) -> dict[int, str]:
        """Return the cells that are not missing values, by their columns."""
        return {k: cell for k, cell in enumerate(map(str.strip, row)) if self.is_given(cell)}

    def words(self, row: list[str]) -> list[str]:
        """Return the words that the row has in numeric columns."""
        cells = (cell.strip() for k, cell in enumerate(row) if k in self.numeric)
        return [cell for cell in cells if not VALUE.fullmatch(cell) and self.is_given(cell)]

    def agrees(self, row: list[str]) -> bool:
        """Return whether any cell is of its column's type or in its vocabulary."""
        return any(
            VALUE.fullmatch(cell) if k in self.numeric else cell in self.vocabularies.get(k, ())
            for k, cell in enumerate(map(str.strip, row))
            if self.is_given(cell)
        )

    def spans(self, row: list[str]) -> bool:
        """Return whether the row is as wide as the block, and mostly filled."""
        if self.is_text and extent(row) > self.length:
            return False
        return extent(row) >= self.extent and 2 * len(filled(row)) > self.dense

    def is_data(self, row: list[str]) -> bool:
        return self.spans(row) and self.agrees(row) and not self.words(row)

    def is_heading(self, row: list[str]) -> bool:
        if self.agrees(row) or not self.spans(row):
            return False
        words = self.words(row)
        return len(set(words)) == len(words) == len(self.numeric)


class Layout(NamedTuple):
    names: list[str]
    header: list[str]  # It is as written, if a repeat of it can be told from data.
    start: int  # This is the number of the first row that may be data.
    min_cells: int  # A complete row of a text file has at least this many cells.
    block: Block
    sample: list[Record]  # These are the first rows of data.
    remarks: list[str]
    has_header: bool = False
    header_is_like_data: bool = False
    has_descriptions: bool = False


def _block_of(head: list[Record], is_text: bool, hints: Hints) -> Block:
    """Comments may outnumber the rows of data, and headings may vouch for each other, so neither counts."""
    rows = [row for _, row in head if not is_comment(row)] or [row for _, row in head]
    return Block(rows[_MAX_DESCRIPTIONS:] if len(rows) > 20 else rows, is_text, hints.missing)


def _touches(upper: Record, lower: Record) -> bool:
    """Return whether no empty row stands between them. A cell of a text file may take several lines."""
    return lower[0] <= upper[0] + 1 + "".join(upper[1]).count("\n")


def _header_index(head: list[Record], block: Block, hints: Hints) -> int:
    """Return the row with the most expected names, or else the first heading directly above data."""
    rows = [row for _, row in head]
    first = next((k for k, row in enumerate(rows) if block.spans(row) and not is_comment(row)), 0)
    rows = rows[: first + 200]
    # The first row may be a header that holds numbers, such as years.
    is_data = [k not in (0, first) and block.is_data(row) for k, row in enumerate(rows)]
    touches = [_touches(*pair) for pair in itertools.pairwise(head[: len(rows)])]

    def rank(k: int) -> tuple[int, bool, bool, bool, bool]:
        below = range(k + 1, min(len(is_data), k + 2 + _MAX_DESCRIPTIONS))
        reaches_data = any(is_data[j] and all(touches[k:j]) for j in below)
        is_heading = block.is_heading(rows[k])
        return hints.found(rows[k]), block.spans(rows[k]), is_heading, not is_comment(rows[k]), reaches_data

    def is_candidate(k: int) -> bool:
        if k == first or hints.found(rows[k]):
            return not is_data[k]
        # Among words alone, a row of data with new words looks like a heading too.
        return block.is_heading(rows[k]) and (k < first or bool(block.numeric))

    index = max(filter(is_candidate, range(len(rows))), key=rank)
    above = [number for number, row in head[:index] if block.is_data(row) and not is_comment(row)]
    is_confirmed = hints.found(rows[index]) or not _touches(head[index - 1], head[index])
    if len(above) > (2 if is_confirmed else 0):
        raise ValueError(
            f"Row {head[index][0]} looks like the header, but row {above[0]} above it looks like data. Pass "
            f"--header-row {head[index][0]} or the header's own row, or --no-header if there is none."
        )
    return index


def _has_row_names(rows: list[list[str]], separator: str | None, hints: Hints) -> bool:
    """R's write.table starts each row with its name, for which the header has no cell."""
    top, *below = rows
    if not separator or set(map(len, below)) != {len(top) + 1} or not any(row[-1].strip() for row in below):
        return False
    names = [row[0] for row in below]
    if separator == ",":  # A decimal comma in each row would add a cell too.
        return names == [str(k + 1) for k in range(len(names))]
    is_header = hints.found(top) > 0 or any(map(NUMBER.fullmatch, below[0]))
    return is_header and not is_comment(top) and len(set(names)) == len(names)


def _is_like_data(top: list[str], below: list[Record]) -> bool:
    """Return whether it holds numbers, or most of its cells recur in their own columns."""
    if numbers := [cell for cell in filled(top) if NUMBER.fullmatch(cell)]:
        return numbers != [str(k) for k in range(len(top))]  # pandas names an array's columns so.
    again = {k for _, row in below for k, (a, b) in enumerate(zip(top, row, strict=False)) if a == b != ""}
    return 2 * len(again) > len(top)


def _describes(record: Record, block: Block, hints: Hints) -> bool:
    """Return whether a row under the header fits no column, as units and a survey's second header do."""
    number, row = record
    given = block.given(row)
    if number in hints.data_rows or block.agrees(row) or any(map(VALUE.fullmatch, given.values())):
        return False
    if len(row) > 1 and set("".join(row).replace(" ", "")) == {"-"}:  # It is a rule under the header.
        return True
    if is_comment(row) and len(given) == 1:
        return True
    words = block.words(row)
    # One word among numbers may be a typo in a row of data, and so may the same word in several columns.
    if len(set(words)) > 1 or any(word[0] in "([" for word in words):
        return True
    if len(row) > 1 and len(words) == len(given) > 0:
        return True
    new_words = [cell for k, cell in given.items() if k in block.closed]
    if hints.keep_doubtful or not new_words or len(words + new_words) < 2:
        return False
    if words or len(set(new_words)) == 1:
        return True
    raise ValueError(
        f"Row {number} has {new_words[0][:40]!r} and other words that no later row has. Pass --skip-rows "
        f"{number}-{number} if it belongs to the header, or --keep-rows {number} if it is data."
    )


def _spread(names: list[str]) -> list[str]:
    """Copy each name into the blanks to its right."""
    spread = names[:1]
    for name in names[1:]:
        spread.append(name or spread[-1])
    return spread


def _grouped(upper: list[str], lower: list[str]) -> set[int]:
    """Return the columns under a name that spans several."""
    spread = _spread(upper)
    pairs = [
        k for k in range(1, len(upper)) if spread[k] == spread[k - 1] != "" and lower[k] and lower[k - 1]
    ]
    return {*pairs, *(k - 1 for k in pairs)}


def _joined(upper: list[str], lower: list[str]) -> list[str]:
    """Return the lower names, prefixed with their groups' names where that is needed to tell them apart."""
    names = [own or above for above, own in zip(upper, lower, strict=True)]
    if len(set(filled(names))) == len(filled(names)):
        return names
    pairs = zip(_spread(upper), names, strict=True)
    return [own if own in (group, "") else tidy(f"{group} {own}") for group, own in pairs]


def _width(top: list[str], below: list[Record], block: Block) -> int:
    """The table has the columns that are named or mostly filled. A cell further right is a note."""
    width = max(extent(top), block.extent)
    while width < len(top) and any(filled(row[width : width + 1]) for _, row in below):
        width += 1
    return min(width, len(top)) if block.is_text and "" not in top else width


def _skipped(above: list[Record]) -> list[str]:
    if not above:
        return []
    first, last = above[0][0], above[-1][0]
    rows = f"Row {first} is" if first == last else f"Rows {first} to {last} are"
    return [f"{rows} above the table, and left out: {filled(above[0][1])[0][:40]!r}."]


def _with_header(head: list[Record], index: int, is_text: bool, hints: Hints) -> Layout:
    top = head[index][1]
    below = head[index + 1 :]
    block = _block_of(below, is_text, hints)
    width = _width(top, below, block)

    def padded(k: int) -> list[str]:
        return [tidy(cell) for cell in head[k][1][:width]] + [""] * (width - len(head[k][1]))

    def describes(k: int) -> bool:
        return k + 1 < len(head) and _describes((head[k][0], padded(k)), block, hints)

    names = padded(index)
    first = last = index
    if below and below[0][0] not in hints.data_rows and (grouped := _grouped(names, padded(index + 1))):
        lower = padded(index + 1)
        alone = [lower[k] in ("", names[k]) for k in range(width) if k not in grouped]
        lacks_numbers = (
            bool(block.numeric) and not block.agrees(lower) and not any(map(VALUE.fullmatch, lower))
        )
        if (alone and all(alone)) or lacks_numbers or describes(index + 1):
            # Outside the groups, the lower word may be no name, as with a survey's "Response".
            lone = {k for k in range(width) if k not in grouped and lower[k] not in ("", names[k])}
            words = [lower[k] for k in lone if k in block.vocabularies]
            if len(set(words)) < len(words) or hints.found([names[k] for k in lone]):
                lower = ["" if k in lone and names[k] else word for k, word in enumerate(lower)]
            names = _joined(names, lower)
            last += 1
    if last == index and index and _touches(head[index - 1], head[index]) and not hints.header_row:
        upper = padded(index - 1)
        is_whole = not is_text or len(head[index - 1][1]) >= width
        if is_whole and len(filled(upper)) > 1 and not is_comment(upper) and _grouped(upper, names):
            names = _joined(upper, names)
            first -= 1
    remarks = _skipped(head[:first])
    if last > first:
        remarks.append(f"Rows {head[first][0]} and {head[last][0]} are the header.")
    end = last
    while end < last + _MAX_DESCRIPTIONS and describes(end + 1):
        end += 1
        number = head[end][0]
        remarks.append(
            f"Row {number} holds units or descriptions, and is left out. --keep-rows {number} keeps it."
        )
    sample = head[end + 1 :][:200]
    is_like_data = not hints.header_row and _is_like_data(top, sample)
    header = top if len(top) > 1 and (not is_like_data or hints.found(top)) else []
    start = head[end][0] + 1
    return Layout(names, header, start, extent(top), block, sample, remarks, True, is_like_data, end > index)


def _without_header(head: list[Record], block: Block, hints: Hints) -> Layout:
    width = block.length if block.is_text else max(block.extent, *(extent(row) for _, row in head))

    def may_be_data(number: int, row: list[str]) -> bool:
        if number in hints.data_rows or block.is_data(row):
            return True
        is_whole = len(row) == width if block.is_text else len(filled(row)) > 1
        return not is_comment(row) and (is_whole or (block.agrees(row) and not block.words(row)))

    index = next((k for k, record in enumerate(head) if may_be_data(*record)), 0)
    names = [f"column_{k + 1}" for k in range(width)]
    return Layout(names, [], head[index][0], width, block, head[index:][:200], _skipped(head[:index]))


def layout_of(records: Iterable[Record], separator: str | None, hints: Hints) -> Layout:
    """Find the table among the first rows that hold anything. A sheet has no `separator`."""
    head = list(records)
    if not head:
        raise ValueError(
            "The file is empty, or all its rows are skipped. Give one with a row for each sample."
        )
    is_text = separator is not None
    if hints.header_row and head[0][0] != hints.header_row:
        raise ValueError(f"Row {hints.header_row} is empty or skipped. Try --header-row {head[0][0]}.")
    for number, row in head:
        is_named = len(row) == len(head[-1][1]) + 1 and hints.found(row) > 0
        if separator == " " and row[0] == "#" and (is_named or number == hints.header_row):
            del row[0]  # NumPy writes its header as a comment.
    if hints.has_header and _has_row_names([row for _, row in head], separator, hints):
        head[0][1].insert(0, "")
    if hints.header_row:
        return _with_header(head, 0, is_text, hints)
    block = _block_of(head, is_text, hints)
    if hints.has_header is None:
        has_header = any(hints.found(row) == len(hints.names) > 0 for _, row in head)
    else:
        has_header = hints.has_header
    if has_header:
        return _with_header(head, _header_index(head, block, hints), is_text, hints)
    return _without_header(head, block, hints)
