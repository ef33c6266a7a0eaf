"""Read the sheets of xlsx, xls and ods workbooks, through openpyxl, xlrd and odfdo.

python-calamine reads all three, but it drops number formats, and reads an ods file's error values as 0.
"""

import datetime
import functools
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import isodate
import odfdo
import xlrd
from openpyxl.cell.cell import ERROR_CODES
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.styles.stylesheet import Stylesheet
from openpyxl.utils import get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.xml.constants import ARC_STYLE
from openpyxl.xml.functions import fromstring

from thinned.tabular.io.records import MAX_COLUMNS, Record, RefusalError
from thinned.tabular.io.shown import ERROR, shown

# openpyxl lacks the East Asian and Thai formats (ECMA-376, 18.8.30), of which only the kind matters here.
_BUILT_IN = {
    **BUILTIN_FORMATS,
    **dict.fromkeys([*range(27, 37), *range(50, 59), *range(71, 82)], "yyyy-mm-dd"),
    67: "0%",
    68: "0%",
    79: "[h]:mm:ss",
}
_is_date = functools.lru_cache(is_date_format)

Merge = tuple[int, int, int, int]  # Rows from 1 and columns from 0, each as a start and a stop.


class Sheet(NamedTuple):
    name: str
    is_visible: bool
    rows: Callable[[list[Merge]], Iterator[Record]]  # It adds the merged ranges to that list.


def _no_value(address: str) -> RefusalError:
    return RefusalError(
        f"The formula in {address} has no stored value. Open the workbook in a spreadsheet, "
        "and save it again."
    )


def _shown_time(days: float, pattern: str, epoch: datetime.datetime) -> str:
    try:
        return shown(from_excel(days, epoch, is_timedelta_format(pattern)))
    except (OverflowError, ValueError):  # Excel shows #### for a number that no date has.
        return ERROR


class _XlsxParser(WorkSheetParser):  # type: ignore[misc]
    """openpyxl's public reader streams no merged ranges, and gives either formulas or their values."""

    def __init__(self, source: Any, strings: list[str]) -> None:
        super().__init__(source, strings, data_only=True)
        self.formulas: dict[str, object] = {}  # These are their stored values, by cell address.

    def parse_cell(self, element: Any) -> Any:
        cell = super().parse_cell(element)
        if element.find(FORMULA_TAG) is not None:
            address = f"{get_column_letter(cell['column'])}{cell['row']}"
            is_empty_text = element.get("t") == "str" and cell["value"] is None
            self.formulas[address] = "" if is_empty_text else cell["value"]
        return cell

    def parse_extensions(self, element: Any) -> None:
        """These hold no cells, and openpyxl would warn that it cannot keep them."""

    parse_formatting = parse_extensions


def xlsx(content: io.BytesIO) -> Iterator[Sheet]:
    reader = ExcelReader(content, keep_links=False)
    reader.read_manifest()
    reader.read_strings()
    reader.read_workbook()
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', reader.archive.read(reader.parser.workbook_part_name))
    patterns = {}
    if ARC_STYLE in reader.valid_files:
        styles = Stylesheet.from_tree(fromstring(reader.archive.read(ARC_STYLE)))
        formats = _BUILT_IN | styles.custom_formats
        patterns = {k: formats.get(style.numFmtId, "") for k, style in enumerate(styles.cellXfs.xf)}

    def text(cell: dict[str, Any]) -> str:
        pattern = patterns.get(cell["style_id"], "")
        if cell["data_type"] == "n" and cell["value"] is not None and _is_date(pattern):
            return _shown_time(cell["value"], pattern, reader.wb.epoch)
        return ERROR if cell["data_type"] == "e" else shown(cell["value"], pattern)

    def rows(part: str, merges: list[Merge]) -> Iterator[Record]:
        parser = _XlsxParser(reader.archive.open(part), reader.shared_strings)
        for number, cells in parser.parse():
            texts = {cell["column"]: text(cell) for cell in cells}
            yield number, [texts.get(column, "") for column in range(1, max(texts, default=0) + 1)]
        # XlsxWriter stores 0 for every formula, and asks the spreadsheet to work them out.
        are_stand_ins = is_stale and all(value in (None, "", 0) for value in parser.formulas.values())
        for address, value in parser.formulas.items():
            if value is None or are_stand_ins:
                raise _no_value(address)
        for span in parser.merged_cells.mergeCell if parser.merged_cells else ():
            merges.append((span.min_row, span.max_row + 1, span.min_col - 1, span.max_col))

    for sheet, link in reader.parser.find_sheets():
        if link.Type.endswith("/worksheet"):
            yield Sheet(sheet.name, sheet.state == "visible", functools.partial(rows, link.target))


def xls(content: io.BytesIO) -> Iterator[Sheet]:
    book = xlrd.open_workbook(file_contents=content.read(), formatting_info=True, logfile=io.StringIO())
    formats = _BUILT_IN | {key: own.format_str for key, own in book.format_map.items() if own.format_str}

    def text(cell: Any) -> str:
        pattern = formats.get(book.xf_list[cell.xf_index].format_key, "")
        # xlrd takes a duration with fractions of a second for a plain number.
        is_duration = cell.ctype == xlrd.XL_CELL_NUMBER and is_timedelta_format(pattern)
        if cell.ctype == xlrd.XL_CELL_DATE or is_duration:
            return _shown_time(cell.value, pattern, MAC_EPOCH if book.datemode else WINDOWS_EPOCH)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return ERROR
        return shown(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value, pattern)

    def rows(sheet: Any, merges: list[Merge]) -> Iterator[Record]:
        merges += [(top + 1, bottom + 1, left, right) for top, bottom, left, right in sheet.merged_cells]
        return enumerate((list(map(text, cells)) for cells in sheet.get_rows()), 1)

    for sheet in book.sheets():
        yield Sheet(sheet.name, not sheet.visibility, functools.partial(rows, sheet))


def _ods_text(cell: Any, row: int) -> str:
    kind = cell.type
    lines = [child.inner_text for child in cell.children if child.tag == "text:p"]
    displayed = "\n".join(lines)
    # Excel stores an error value as the number 0, and LibreOffice as empty text, in the user's language.
    is_worded_error = kind != "string" and re.match(r"#[^\W\d]|Err:\d", displayed)
    if is_worded_error or displayed in ERROR_CODES or cell.get_attribute("calcext:value-type") == "error":
        return ERROR
    if kind == "time":  # odfdo's own reading drops the point from fractions of a second.
        return shown(isodate.parse_duration(cell.get_attribute("office:time-value")))
    value = cell.value
    if kind in ("float", "currency", "percentage") and value is not None:
        if value % 1 == 0 and re.fullmatch(r"0[-\d ]+", displayed):  # This is a code with leading zeros.
            return displayed
        return shown(value if isinstance(value, int) else float(value), "0%" if kind == "percentage" else "")
    if cell.formula and not lines and value is None:
        raise _no_value(f"row {row}")
    return shown(value) or displayed


def _ods_rows(table: Any, merges: list[Merge]) -> Iterator[Record]:
    """Empty rows and cells are repeated to the edge of the sheet, so only the others are written out."""
    number = 1
    for row in table.get_elements("descendant::table:table-row"):
        cells: list[str] = []
        index = 0
        for cell in row.children:
            across, down = (max(1, count) for count in cell.span_area())
            if down * across > 1:
                merges.append((number, number + down, index, index + across))
            repeats = cell.repeated or 1
            if text := _ods_text(cell, number):
                if index + repeats > MAX_COLUMNS:
                    raise RefusalError(
                        f"Row {number} is over the limit of {MAX_COLUMNS:,} columns. Keep fewer."
                    )
                cells += [""] * (index - len(cells)) + [text] * repeats
            index += repeats
        repeats = row.repeated or 1
        if cells:
            yield from ((number + k, list(cells)) for k in range(repeats))
        number += repeats


def ods(content: io.BytesIO) -> Iterator[Sheet]:
    book = odfdo.Document(content)
    for table in book.body.tables:
        is_visible = not table.style or book.get_table_displayed(table)
        yield Sheet(table.name or "", is_visible, functools.partial(_ods_rows, table))
