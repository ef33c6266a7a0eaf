"""A file as people keep it gives the clean grid of cells, or a message that names the cause."""

import csv
import datetime as dt
import decimal
import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
import xlwt
from pyarrow import parquet

from thinned.tabular.io import Options, files, open_table, records, text, without_totals

ROWS = [["Oslo", "1.5", "20"], ["Rome", "2.5", "31"], ["Oslo", "4", "12"], ["Bern", "8", "7"]]
BODY = "".join(",".join(row) + "\n" for row in ROWS)
NAMES = ["town", "speed", "heat"]
CSV = "town,speed,heat\n" + BODY


@pytest.fixture
def read(tmp_path):
    def read(content, options=None, **arguments):
        path = tmp_path / "table"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = open_table(path, options or Options(), **arguments)
        return table, pd.concat(table.chunks)

    return read


@pytest.mark.parametrize(
    ("head", "foot", "remark"),
    [
        ("town,speed,heat\n,m/s,°C\n", "", "Row 2 holds units"),
        ("town,speed,heat\n,-,-\n", "", "Row 2 holds units"),
        ("town,speed,heat\n-,mm,mm\n", "", "Row 2 holds units"),
        ("town,speed,heat\nName of town,Top speed,Heat at noon\n,[m/s],\n", "", "Row 3 holds units"),
        ("town,Measured,\n,speed,heat\n", "", "Rows 1 and 2 are the header"),
        ("town,Measured,Measured\ntown,speed,heat\n", "", "Rows 1 and 2 are the header"),
        ("town,speed,heat\n", "\nProvisional\n", "notes from row 7"),
        ("town,speed,heat\n", "Source: the census, 2020\n* estimated\n", "notes from row 6"),
        ("town,speed,heat\n", ",,\nSource:,Census,\n1) Counted at noon,,\n", "notes from row 7"),
        ("town,speed,heat\n", "\nIn Oslo, Rome, Bern, and elsewhere\n", "notes from row 7"),
    ],
)
def test_rows_around_the_data_are_left_out_with_a_remark(head, foot, remark, read):
    table, frame = read(head + BODY + foot)
    assert (table.names, frame.to_numpy().tolist()) == (NAMES, ROWS)
    assert remark in " ".join(table.remarks)


@pytest.mark.parametrize("upper", ["town,Men,,Women,\n,", "town,Men,Men,Women,Women\ntown,"])
@pytest.mark.parametrize("lower", [("old", "young"), ("2020", "2021")])
def test_groups_tell_repeated_names_apart(upper, lower, read):
    table, frame = read(upper + ",".join(lower * 2) + "\n" + "Oslo,1,2,3,4\nRome,5,6,7,8\n" * 2)
    assert table.names == ["town", *(f"{group} {name}" for group in ("Men", "Women") for name in lower)]
    assert len(frame) == 4


@pytest.mark.parametrize(
    "content",
    [
        "town,speed,heat\nLima,NA,?\n" + BODY,
        "town,speed,heat\nLima,unknown,unknown\n" + BODY,
        "town,speed,heat\nLima,fast,3\n" + BODY,
        CSV + "Lima,,\n",
        CSV + "Note: a row of data,,\n" + BODY,
        "review,stars\n" + "It was very good indeed.,5\n" * 3 + "I did not like it.,\n",
        "review,stars\n" + "It was very good indeed.,\n" * 3,
    ],
)
def test_rows_of_data_with_gaps_and_slips_stay(content, read):
    table, frame = read(content)
    assert (len(frame), table.remarks) == (content.count("\n") - 1, [])


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *((name, "São Paulo,Zürich") for name in ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-32")),
        ("cp1251", "тепло,холодно"),
        ("cp932", "暖かい、晴れ①,寒い、曇り"),
        ("cp949", "서울특별시,부산광역시"),
    ],
)
def test_encodings(encoding, words, read):
    table, frame = read(("x,y\n" + f"{words}\n" * 5).encode(encoding))
    assert (table.names, frame.iloc[-1].tolist()) == (["x", "y"], words.split(","))
    assert table.encoding in table.form


def test_the_encoding_may_show_only_late(read):
    assert (
        read(("x,y\n" + "abcdefghi,1\n" * 50_000 + "Zürich,2\n").encode("cp1252"))[1].iloc[-1, 0] == "Zürich"
    )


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
        ("", "empty"),
        *((CSV.encode(name), f"--encoding.*{name}") for name in ("utf-16-le", "utf-16-be")),
        (CSV + "4\n", "Row 6 has 1 cell"),
        (CSV + "Lima,4", "Row 6 has 2 cells"),
        (CSV + "a,4,5,6\n", "Row 6 has 4 cells"),
        (CSV + 'a,4,"a\nb,5,b\n', "Row 6 opens a quote"),
        (CSV + 'a,4,"a\nb,5,b\nc,6,"c\n', "Row 6 opens a quote"),
        (lambda path: path.write_text("x,y\n1," + "a" * (records.MAX_CELL + 1)), "Row 2 has a cell over the"),
        (lambda path: path.write_text("y" + ",x" * records.MAX_COLUMNS), "columns, over the limit"),
        (bomb, "unpacks to 11 MB"),
        (b"PK\x03\x04 cut", "not a readable Excel"),
        (bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504), "not a readable Excel"),
        (formula_by_openpyxl, "formula in B2 has no stored value"),
        (formula_by_xlsxwriter, "formula in B2 has no stored value"),
        (ods([ods_cell("x"), '<table:table-cell table:formula="of:=1"/>']), "formula in row 2"),
        (gzip.compress(CSV.encode()), "compressed. Unpack"),
        (b"PAR1 cut", "not a readable Parquet"),
        (bytes(range(256)) * 3 + b"\x81", "not CSV|not all"),
    ],
    ids=lambda value: value[-20:] if isinstance(value, str) else "file",
)
def test_refusals(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_a_line_of_exactly_the_limit_is_read(end, read, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 100)
    assert read("x,y\n1," + "a" * 98 + end)[1].shape == (1, 2)
    with pytest.raises(ValueError, match="Row 2 is over the limit"):
        read("x,y\n1," + "a" * 99 + end)


FORMATTED = [
    (0.07, "0%", "7%"),
    (7, '0"%"', "7"),
    (1234, "00000", "01234"),
    (12345, r"000\-0000", "001-2345"),
    (1234.5678, "#,##0.00", "1234.5678"),
    (dt.date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
    (dt.time(13, 45), "h:mm", "13:45:00"),
    (1.5, "[h]:mm", "36:00:00"),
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
    ods_cell("WAHR", "boolean", 'office:boolean-value="true"'),
]
ODS = ods(
    [
        ods_cell("A title", more='table:number-columns-spanned="2"'),
        ods_cell("group") + ods_cell("value") + '<table:table-cell table:number-columns-repeated="16382"/>',
        ods_cell("north", more='table:number-rows-spanned="9"') + ODS_VALUES[0],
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


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zstd", "brotli", "lz4"])
def test_parquet_types(compression, read):
    noon = pd.Timestamp("2024-01-31 12:00", tz="Europe/Paris")
    columns = [
        ([1, 2], "[1, 2]"),
        ({"a": 1}, "{'a': 1}"),
        (decimal.Decimal("1.10"), 1.1),
        (dt.date(9999, 12, 31), dt.datetime(9999, 12, 31)),
        (noon, noon),
        (dt.timedelta(1.5), 1.5),
        (dt.time(13, 45), "13:45:00"),
        (2**60 + 1, str(2**60 + 1)),
        (3, 3),
        (True, "True"),
        ("007", "007"),
    ]
    arrays = [pa.array([value, None]) for value, _ in columns] + [pa.array(["a", None]).dictionary_encode()]
    table = pa.table(arrays, list("abcdefghijkl"))
    frame = read(lambda path: parquet.write_table(table, path, compression=compression))[1]
    assert frame.loc[1].tolist() == [*(value for _, value in columns), "a"]
    assert frame.loc[2].isna().all()
    assert frame[11].dtype == "category"


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_do_not_wrap(store_schema, read):
    times = [dt.datetime(9999, 12, 31), dt.datetime(1500, 1, 1), dt.datetime(2024, 1, 31, 1, 2, 3)]
    table = pa.table({"when": times, "tags": [[1], [], None], "n": ["a", "b", "c"]})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    assert read(lambda path: parquet.write_table(table, path, **options))[1][0].tolist() == times


def test_files_are_read_without_pyarrow(tmp_path):
    pd.DataFrame({"x": ["a"], "y": [1]}).to_parquet(tmp_path / "a")
    (tmp_path / "b").write_text("x,y\na,1\n")
    code = (
        "import sys, pathlib; sys.modules['pyarrow'] = None; from thinned.tabular.io import *\n"
        "for path in pathlib.Path().iterdir(): print(next(open_table(path, Options()).chunks).iloc[0, 0])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() == [b"a", b"a"]


@pytest.mark.filterwarnings("ignore:Row .* is empty")
@pytest.mark.parametrize("seed", range(24))
def test_the_bulk_parser_gives_what_the_text_says(seed, read, monkeypatch):
    for module, name, value in ((files, "BULK_BYTES", 0), (text, "BLOCK", 3000), (text, "FOOT", 100)):
        monkeypatch.setattr(module, name, value)
    rng = np.random.default_rng(seed)
    odd = [
        "007",
        "+1",
        "TRUE",
        "NA",
        "inf",
        "1e999",
        "9007199254740993",
        "1B",
        "1.000",
        "1.234",
        'a"b',
        "a\nb,;",
    ]
    rows = [[str(k), f"{rng.normal():.2f}", "1.10", "é" * (k % 3), str(k % 7 or "")] for k in range(900)]
    rows[rng.integers(300, 900)][0] = odd[seed // 2]
    rows[500][4] = "9007199254740993"
    separator = ",;"[seed % 2]
    out = io.StringIO()
    quoting = csv.QUOTE_ALL if seed % 3 == 0 else csv.QUOTE_MINIMAL
    writer = csv.writer(out, delimiter=separator, quoting=quoting, lineterminator="\r\n"[seed % 5 > 0 :])
    header = list("abcde")
    writer.writerows(
        [header, *rows[:250], [""] * 5, *rows[250:700], header, *rows[700:], ["Source: us"] + [""] * 4]
    )
    frame = read(out.getvalue(), as_text=["c"])[1]
    monkeypatch.setattr(files, "BULK_BYTES", 1e9)
    slow = read(out.getvalue())[1]
    assert slow.to_numpy().tolist() == rows
    assert frame.index.equals(slow.index)
    assert frame[1].dtype == float
    for got, written in zip(frame.to_numpy().ravel(), slow.to_numpy().ravel(), strict=True):
        if written in [*odd, "1.10"] and written != f"{float(got) if isinstance(got, float) else 0:.2f}":
            assert got == written or (
                separator == "," and written in ("1.000", "1.234") and got == float(written)
            )
        else:
            assert got == written or (got == float(written) if written else np.isnan(got))
    assert set(frame[2]) == {"1.10"}


def totals_left_out(rows):
    frame = pd.DataFrame(rows)
    kept, remarks = without_totals(frame, lambda column: pd.to_numeric(column, errors="coerce"))
    assert len(remarks) == len(frame) - len(kept)
    return frame.index.difference(kept.index).tolist()


@pytest.mark.parametrize("n", [5, 40, 3000])
def test_totals_are_known_by_their_sums(n):
    values = np.random.default_rng(n).uniform(100, 900, (n, 3))
    rows = [[f"shop {k}", *row] for k, row in enumerate(values.round())]
    total = ["Insgesamt", *values.sum(0)[:2].round(), values[:, 2].mean()]  # rounded apart, and with a rate
    mean = ["Mittel", *values.round().mean(0).round(1)]
    assert totals_left_out([*rows, total]) == [n]
    assert totals_left_out([*rows, total, mean, ["Counted at noon", "", "", ""]]) == [n, n + 1, n + 2]
    assert totals_left_out([*rows, mean, total]) == [n, n + 1]
    assert totals_left_out([*rows, total, rows[0]]) == [n]
    assert totals_left_out([*rows, ["Total", 500, 400, 300]]) == []


def test_ordinary_rows_are_no_totals():
    rng = np.random.default_rng(0)
    for _ in range(25):
        shape = rng.integers(6, 60), rng.integers(1, 30)
        for values in (rng.poisson(0.1, shape), rng.poisson(2, shape), rng.pareto(0.7, shape).round()):
            assert totals_left_out(values) == []
    assert totals_left_out(2 ** np.arange(30)) == []


@pytest.mark.parametrize("ending", [",\n", ",,\r\n"])
def test_lines_that_end_in_a_separator_are_parsed_in_bulk(ending, read, monkeypatch):
    for module, name, value in ((files, "BULK_BYTES", 0), (text, "BLOCK", 3000), (text, "FOOT", 100)):
        monkeypatch.setattr(module, name, value)
    lines = ["a,b", *(f"{k},{k}.25" for k in range(900))]
    frame = read(ending.join([*lines, ""]))[1]
    assert frame.to_numpy().tolist() == [[k, k + 0.25] for k in range(900)]
    written = ending.join([*lines, ""]).replace(f"\n500,500.25{ending}", f"\n500,500.25{ending.strip()}7\n")
    with pytest.raises(ValueError, match=r"Row 502 has \d cells for 2 columns"):
        read(written)
