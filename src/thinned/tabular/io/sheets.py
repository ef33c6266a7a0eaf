"""Choose a workbook's sheet and read its rows, within the limits on size."""

import io
import itertools
import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from thinned.tabular.io.records import MAX_CELL, Record, RefusalError, too_long

if TYPE_CHECKING:
    from thinned.tabular.io.workbooks import Merge, Sheet

MAX_UNPACKED = 500_000_000  # This is in bytes.
MAX_EXPANSION = 200  # Real workbooks unpack to about 10 times their size.
MAX_CELLS = 200_000_000
_MAX_ROWS = 1 << 20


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


def _records(sheet: "Sheet") -> list[Record]:
    """Return the rows that are not empty, with a merged range's value in each of its cells."""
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
    """Return the workbook's format, and the name and the rows of the sheet that was read."""
    from thinned.tabular.io import workbooks  # Its libraries are slow to import, and few runs need them.

    try:
        form = _form_of(path)
        reader = {"xlsx": workbooks.xlsx, "xls": workbooks.xls, "ods": workbooks.ods}[form]
        sheets = list(reader(io.BytesIO(path.read_bytes())))
        named = [sheet for sheet in sheets if sheet.name.casefold() == (name or preferred or "").casefold()]
        if name and not named:
            raise RefusalError(f"There is no sheet {name!r}. Choose from {[sheet.name for sheet in sheets]}.")
        chosen = named or [sheet for sheet in sheets if sheet.is_visible]
        read = ((sheet.name, _records(sheet)) for sheet in chosen)
        title, rows = next((pair for pair in read if pair[1]), ("", []))
    except RefusalError:
        raise
    except Exception as error:  # The libraries let through whatever their zip and XML readers raise.
        raise ValueError(
            f"{path} is not a readable Excel or OpenDocument workbook ({error}). It may be damaged, or "
            "have a password. Save it again as xlsx or CSV, or if it is a zip archive, unpack it."
        ) from None
    if rows and len(chosen) > 1:
        warnings.warn(f"Reading the sheet {title!r}. --sheet chooses another.", stacklevel=1)
    return form, title, rows
