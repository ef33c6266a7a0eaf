"""The rows of a workbook's sheet, as a spreadsheet shows them but with all their digits."""

import datetime
import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from thinned.tabular.io.records import MAX_CELL, MAX_COLUMNS, Record, RefusalError, text_of, too_long

MAX_UNPACKED = 500_000_000  # bytes
MAX_EXPANSION = 200  # real workbooks unpack to about 10 times their size
MAX_CELLS = 200_000_000
_MAX_ROWS = 1 << 20
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]')  # in a number format
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\b([^<>]*)>\s*<(?:\w+:)?f\b[^<]*(?:</[\w:]+>\s*)?(?:<(?:\w+:)?v\b[^>]*>([^<]*))?"
)
_ODF = "{urn:oasis:names:tc:opendocument:xmlns:%s:1.0}%s"

Merge = tuple[int, int, int, int]  # rows from 1 and columns from 0, each as a start and a stop


class _Sheet(NamedTuple):
    name: str
    is_visible: bool
    rows: Callable[[list[Merge]], Iterator[Record]]  # it adds the merged ranges to that list


def _shown(value: object, pattern: str = "") -> str:
    """`pattern` is the cell's number format."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    if not isinstance(value, int | float):
        return str(value).removesuffix(" 00:00:00")
    if "%" in pattern and "%" in _LITERALS.sub("", pattern):
        return text_of(float(f"{100 * value:.15g}")) + "%"
    mask = re.sub(r'[\\"]', "", pattern.partition(";")[0]) if pattern.startswith("00") else ""
    if re.fullmatch(r"0[-0 ]*0", mask) and value >= 0 and value % 1 == 0:  # a code, such as 00000-0000
        digits = f"{int(value):0{mask.count('0')}}"
        spare = len(digits) - mask.count("0")
        return digits[:spare] + mask.replace("0", "{}").format(*digits[spare:])
    return text_of(value)


def _no_value(place: str) -> RefusalError:
    return RefusalError(
        f"The formula in {place} has no stored value. Open the workbook in a spreadsheet, and save it again."
    )


def _xlsx(path: Path) -> Iterator[_Sheet]:
    from openpyxl.reader.excel import ExcelReader
    from openpyxl.utils import range_boundaries

    reader = ExcelReader(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    reader.read()
    parts = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', reader.archive.read(reader.parser.workbook_part_name))

    def rows(sheet: Any, merges: list[Merge]) -> Iterator[Record]:
        xml = reader.archive.read(
            parts[sheet.title]
        )  # openpyxl streams neither merges nor both formula and value
        formulas = _FORMULA.findall(xml)
        are_stand_ins = is_stale and all(value in (b"", b"0") for _, value in formulas)  # as XlsxWriter's are
        for attributes, value in formulas:
            if are_stand_ins or not (value or b'"str"' in attributes):
                raise _no_value(b"".join(re.findall(rb'\br="(\w+)"', attributes)).decode() or "a cell")
        for span in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', xml):
            left, top, right, bottom = range_boundaries(span.decode())
            merges.append((top, bottom + 1, left - 1, right))
        sheet.reset_dimensions()  # writers often declare them wrongly
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield number, ["" if c.value is None else _shown(c.value, c.number_format) for c in cells]

    for sheet in reader.wb.worksheets:
        yield _Sheet(sheet.title, sheet.sheet_state == "visible", functools.partial(rows, sheet))


def _xls(path: Path) -> Iterator[_Sheet]:
    import xlrd
    from openpyxl.styles.numbers import is_timedelta_format
    from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel

    book = xlrd.open_workbook(file_contents=path.read_bytes(), formatting_info=True, logfile=io.StringIO())

    def shown(cell: Any) -> str:
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        pattern = (style and style.format_str) or ""
        if cell.ctype == xlrd.XL_CELL_DATE:
            epoch = MAC_EPOCH if book.datemode else WINDOWS_EPOCH
            return _shown(from_excel(cell.value, epoch, is_timedelta_format(pattern)))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code[cell.value])
        return _shown(bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value, pattern)

    def rows(sheet: Any, merges: list[Merge]) -> Iterator[Record]:
        merges += [(top + 1, bottom + 1, left, right) for top, bottom, left, right in sheet.merged_cells]
        return enumerate((list(map(shown, cells)) for cells in sheet.get_rows()), 1)

    for sheet in book.sheets():
        yield _Sheet(sheet.name, not sheet.visibility, functools.partial(rows, sheet))


def _ods_text(element: ElementTree.Element) -> str:
    own = " " * element.tag.endswith(("}s", "}tab", "}line-break")) + (element.text or "")
    return own + "".join(_ods_text(child) + (child.tail or "") for child in element)


def _ods_cell(cell: ElementTree.Element, row: int) -> str:
    own = {key.rpartition("}")[2]: value for key, value in cell.items()}
    lines = cell.findall(_ODF % ("text", "p"))
    shown = "\n".join(map(_ods_text, lines))
    kind = own.get("value-type")
    if "formula" in own and not lines and not any(key.endswith("value") for key in own):
        raise _no_value(f"row {row}")
    if kind in ("float", "currency", "percentage") and not re.fullmatch(r"0[-\d ]+", shown):
        return _shown(float(own["value"]), "%" * (kind == "percentage"))
    if kind == "time" and (time := re.fullmatch(r"PT(\d+)H(\d+)M([\d.]+)S", own["time-value"])):
        return ":".join(part.zfill(2) for part in time.groups())
    if kind == "date":
        return own["date-value"].replace("T", " ").removesuffix(" 00:00:00")
    return own["boolean-value"].upper() if kind == "boolean" else shown or own.get("string-value", "")


def _ods_rows(table: ElementTree.Element, merges: list[Merge]) -> Iterator[Record]:
    def count(element: ElementTree.Element, name: str) -> int:
        return int(element.get(_ODF % ("table", f"number-{name}"), 1))

    number = 1
    for row in table.iter(_ODF % ("table", "table-row")):
        cells: list[str] = []
        place = 0
        for cell in row:
            down, across = (count(cell, f"{way}-spanned") for way in ("rows", "columns"))
            if down * across > 1:
                merges.append((number, number + down, place, place + across))
            repeats = count(cell, "columns-repeated")
            if shown := _ods_cell(cell, number):  # empty cells are repeated to the edge of the sheet
                if place + repeats > MAX_COLUMNS:
                    raise RefusalError(
                        f"Row {number} is over the limit of {MAX_COLUMNS:,} columns. Keep fewer."
                    )
                cells += [""] * (place - len(cells)) + [shown] * repeats
            place += repeats
        repeats = count(row, "rows-repeated")
        if cells:
            yield from ((number + k, list(cells)) for k in range(repeats))
        number += repeats


def _ods(path: Path) -> Iterator[_Sheet]:
    with zipfile.ZipFile(path) as archive:
        root = ElementTree.fromstring(archive.read("content.xml"))
    styles = root.iterfind(f".//*[@{_ODF % ('table', 'display')}='false']/..")
    hidden = [style.get(_ODF % ("style", "name"), "") for style in styles]
    for table in root.iterfind(f".//{_ODF % ('office', 'spreadsheet')}/{_ODF % ('table', 'table')}"):
        is_visible = table.get(_ODF % ("table", "style-name")) not in hidden
        yield _Sheet(table.get(_ODF % ("table", "name"), ""), is_visible, functools.partial(_ods_rows, table))


def _form_of(path: Path) -> str:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return "xls"
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
        if size > min(MAX_UNPACKED, max(10_000_000, MAX_EXPANSION * path.stat().st_size)):
            raise RefusalError(
                f"{path} unpacks to {size / 1e6:,.0f} MB, over the limit of {MAX_UNPACKED / 1e6:.0f} MB or "
                f"{MAX_EXPANSION} times its size. Save it as CSV."
            )
        return "ods" if "content.xml" in archive.namelist() else "xlsx"


def _records(sheet: _Sheet) -> list[Record]:
    """The rows that hold anything, with a merged range's value in each of its cells."""
    merges: list[Merge] = []
    rows: dict[int, list[str]] = {}
    size = 0
    for number, cells in sheet.rows(merges):
        size += len(cells)
        if number > _MAX_ROWS or size > MAX_CELLS:
            limit = f"{_MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
            raise RefusalError(f"The sheet is over the limit of {limit}. Save it as CSV.")
        if any(cells):
            if max(map(len, cells)) > MAX_CELL:
                raise too_long(number)
            rows[number] = cells
    # Spread across its row, a title or a footnote would pass for a row of the table.
    lone = {number for number, cells in rows.items() if len(cells) - cells.count("") == 1}
    width = max(map(len, rows.values()), default=0)
    for top, bottom, left, right in merges:
        right = min(right, width)
        value = "".join(rows.get(top, [])[left : left + 1])
        for number in filter(rows.__contains__, range(top, min(bottom, _MAX_ROWS + 1))):
            if value and not (top in lone and right - left > 1):
                rows[number] += itertools.repeat("", right - len(rows[number]))
                rows[number][left:right] = [value] * (right - left)
    return list(rows.items())


def read_sheet(path: Path, name: str | None, preferred: str | None) -> tuple[str, str, list[Record]]:
    """The workbook's form, and the name and the rows of the sheet that was read."""
    try:
        form = _form_of(path)
        with warnings.catch_warnings(action="ignore"):  # about styles, which are of no use here
            sheets = list({"xlsx": _xlsx, "xls": _xls, "ods": _ods}[form](path))
        named = [sheet for sheet in sheets if sheet.name.casefold() == (name or preferred or "").casefold()]
        if name and not named:
            raise RefusalError(f"There is no sheet {name!r}. Choose from {[sheet.name for sheet in sheets]}.")
        chosen = named or [sheet for sheet in sheets if sheet.is_visible]
        read = ((sheet.name, _records(sheet)) for sheet in chosen)
        title, rows = next((pair for pair in read if pair[1]), ("", []))
    except RefusalError:
        raise
    except Exception as error:  # the libraries let through whatever their zip and XML readers raise
        raise ValueError(
            f"{path} is not a readable Excel or OpenDocument workbook ({error}). It may be damaged, or "
            "have a password. Save it again as xlsx or CSV, or if it is a zip archive, unpack it."
        ) from None
    if rows and len(chosen) > 1:
        warnings.warn(f"Reading the sheet {title!r}. --sheet chooses another.", stacklevel=1)
    return form, title, rows
