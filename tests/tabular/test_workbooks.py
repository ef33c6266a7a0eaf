"""xlsx, xls and ods files give what a spreadsheet shows."""

import datetime as dt
import warnings
import zipfile

import odfdo
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt

from thinned.tabular.io import Options, open_table
from thinned.tabular.io.sheets import read_sheet


@pytest.fixture
def read(tmp_path):
    def read(content, options=None, **arguments):
        path = tmp_path / "table"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content)
        table = open_table(path, options or Options(), **arguments)
        return table, pd.concat(table.chunks)

    return read


def bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 11_000_000)


def formula_by_openpyxl(path):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    book.active.append([1, "=A2"])
    book.save(path)


def formula_by_xlsxwriter(path, value=0):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["x", 7])
        sheet.write(0, 1, "y")
        sheet.write_formula(1, 1, "=A2", None, value)


def ods(rows):
    def write(path):
        spaces = (
            f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text")
        )
        body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr(
                "content.xml",
                f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
                f'<table:table table:name="Data">{body}</table:table>'
                "</office:spreadsheet></office:body></office:document-content>",
            )

    return write


def ods_cell(shown, kind="string", more=""):
    return f'<table:table-cell office:value-type="{kind}" {more}><text:p>{shown}</text:p></table:table-cell>'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (bomb, "unpacks to 11 MB"),
        (b"PK\x03\x04 cut", "not a readable Excel"),
        (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504), "not a readable Excel"),
        (formula_by_openpyxl, "formula in B2 has no stored value"),
        (formula_by_xlsxwriter, "formula in B2 has no stored value"),
        (ods([ods_cell("x"), '<table:table-cell table:formula="of:=1"/>']), "formula in row 2"),
        (ods([ods_cell("x", more='table:number-columns-repeated="999999999"')]), "Row 1 is over the limit"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "file",
)
def test_refusals(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


FORMATTED = [
    (0.07, "0%", "7%"),
    (7, '0"%"', "7"),
    (1234, "00000", "01234"),
    (12345, r"000\-0000", "001-2345"),
    (1234.5678, "#,##0.00", "1234.5678"),
    (dt.date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
    (dt.time(13, 45), "h:mm", "13:45:00"),
    (1.5, "[h]:mm", "36:00:00"),
    (0.25, "[h]:mm", "06:00:00"),
    (50.5, "[h]:mm", "1212:00:00"),
    (-0.0625, "[h]:mm", "-01:30:00"),
    (276.45 / 86400, "[mm]:ss.00", "00:04:36.450000"),
    (True, "General", "TRUE"),
]


def xlsx(path):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet("Data")
        sheet.merge_range(0, 0, 0, 1, "A title")
        sheet.write_row(1, 0, ["group", "value"])
        sheet.merge_range(2, 0, len(FORMATTED) + 1, 0, "north")
        for k, (value, pattern, _) in enumerate(FORMATTED, 2):
            sheet.write(k, 1, value, book.add_format({"num_format": pattern}))


def xls(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data")
    sheet.write_merge(0, 0, 0, 1, "A title")
    sheet.write(1, 0, "group")
    sheet.write(1, 1, "value")
    sheet.write_merge(2, len(FORMATTED) + 1, 0, 0, "north")
    for k, (value, pattern, _) in enumerate(FORMATTED, 2):
        sheet.write(k, 1, value, xlwt.easyxf(num_format_str=pattern))
    book.save(path)


ODS_VALUES = [
    ods_cell("7 %", "percentage", 'office:value="0.07"'),
    ods_cell("7%", "float", 'office:value="7"'),
    ods_cell("01234", "float", 'office:value="1234"'),
    ods_cell("001-2345", "float", 'office:value="12345"'),
    ods_cell("1.234,57", "float", 'office:value="1234.5678"'),
    ods_cell("01/02/24", "date", 'office:date-value="2024-02-01"'),
    ods_cell("13:45", "time", 'office:time-value="PT13H45M00S"'),
    ods_cell("36:00", "time", 'office:time-value="PT36H00M00S"'),
    ods_cell("6:00", "time", 'office:time-value="PT6H"'),
    ods_cell("1212:00", "time", 'office:time-value="PT1212H00M00S"'),
    ods_cell("-1:30", "time", 'office:time-value="-PT01H30M00S"'),
    ods_cell("04:36.45", "time", 'office:time-value="PT00H04M36.45S"'),
    ods_cell("WAHR", "boolean", 'office:boolean-value="true"'),
]
ODS = ods(
    [
        ods_cell("A title", more='table:number-columns-spanned="2"'),
        ods_cell("group") + ods_cell("value") + '<table:table-cell table:number-columns-repeated="16382"/>',
        ods_cell("north", more=f'table:number-rows-spanned="{len(FORMATTED)}"') + ODS_VALUES[0],
        *("<table:covered-table-cell/>" + cell for cell in ODS_VALUES[1:]),
    ]
)


@pytest.mark.parametrize("book", [xlsx, xls, ODS])
def test_a_workbook_gives_what_a_spreadsheet_shows(book, read):
    table, frame = read(book)
    assert (table.names, table.sheet) == (["group", "value"], "Data")
    assert frame.to_numpy().tolist() == [["north", shown] for *_, shown in FORMATTED]


def test_a_formula_gives_its_stored_value(read):
    assert read(lambda path: formula_by_xlsxwriter(path, 7))[1].loc[2, 1] == "7"


def test_the_preferred_sheet_is_read_where_there_is_one(read):
    def book(path):
        with xlsxwriter.Workbook(path) as book:
            for name in ("Summary", "Farms"):
                book.add_worksheet(name).write_column(0, 0, [name, 1])

    assert read(book, preferred_sheet="Farms")[0].names == ["Farms"]
    assert read(book, Options(sheet="summary"), preferred_sheet="Farms")[0].sheet == "Summary"
    with pytest.warns(UserWarning, match="Reading the sheet 'Summary'"):
        read(book, preferred_sheet="Other")


def cells_of(write, folder):
    write(folder / "book")
    return [cell for _, cells in read_sheet(folder / "book", None, None)[2] for cell in cells]


def test_error_values_of_ods_are_missing(tmp_path):
    office = 'xmlns:calcext="urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0"'
    errors = [
        *(ods_cell(word, "float", 'office:value="0"') for word in ("#N/A", "#DIV/0!", "#WERT!", "Err:502")),
        ods_cell("#NV", more=f'office:string-value="" {office} calcext:value-type="error"'),
        ods_cell("#REF!", more='office:string-value=""'),
    ]
    others = [ods_cell("#hashtag"), ods_cell("###", "float", 'office:value="5"')]
    assert cells_of(ods(errors + others), tmp_path) == ["#N/A"] * len(errors) + ["#hashtag", "5"]


def test_error_values_of_excel_are_missing(tmp_path):
    def new(path):
        with xlsxwriter.Workbook(path) as book:
            book.add_worksheet().write_formula(0, 0, "=1/0", None, "#DIV/0!")

    def old(path):
        book = xlwt.Workbook()
        book.add_sheet("Data").row(0).set_cell_error(0, "#DIV/0!")
        book.save(path)

    assert cells_of(new, tmp_path) == cells_of(old, tmp_path) == ["#N/A"]


@pytest.mark.parametrize("from_1904", [False, True])
def test_every_built_in_date_format_gives_a_date(from_1904, tmp_path):
    formats = [14, 15, 16, 17, 22, *range(27, 37), *range(50, 59), 71, 72, 73, 74, 77, 81]

    def book(path):
        with xlsxwriter.Workbook(path, {"date_1904": from_1904}) as book:
            sheet = book.add_worksheet()
            for row, number in enumerate(formats):
                sheet.write(row, 0, dt.date(2023, 3, 15), book.add_format({"num_format": number}))

    assert cells_of(book, tmp_path) == ["2023-03-15"] * len(formats)


def test_hidden_sheets_and_charts_are_passed_over(tmp_path):
    def book(path):
        with xlsxwriter.Workbook(path) as book:
            chart = book.add_chart({"type": "bar"})
            chart.add_series({"values": "=Shown!$A$1:$A$1"})
            book.add_chartsheet().set_chart(chart)
            for name in ("Hidden", "Shown"):
                book.add_worksheet(name).write(0, 0, name)
            book.get_worksheet_by_name("Hidden").hide()

    def open_book(path):
        book = odfdo.Document("spreadsheet")
        book.body.clear()
        for name in ("Hidden", "Shown"):
            table = odfdo.Table(name)
            table.set_value("A1", name)
            book.body.append(table)
        book.set_table_displayed("Hidden", False)
        book.save(path)

    assert cells_of(book, tmp_path) == cells_of(open_book, tmp_path) == ["Shown"]


def test_what_holds_no_cells_brings_no_warning(tmp_path):
    def book(path):
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            sheet.write(0, 0, 1)
            sheet.add_sparkline("B1", {"range": "A1:A1"})
            sheet.conditional_format("A1", {"type": "data_bar", "data_bar_2010": True})

    with warnings.catch_warnings(action="error"):
        assert cells_of(book, tmp_path) == ["1"]
