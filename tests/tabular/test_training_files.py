"""Files as people save them give the clean file's table, or a message that names the place and the cure."""

import csv
import json
import re
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pytest

from thinned.tabular import matching
from thinned.tabular.io import Options, files
from thinned.tabular.saving import SCHEMA
from thinned.tabular.schema import Schema
from thinned.tabular.training import describe, read_training

CLEAN = pd.DataFrame(
    {
        "city": ["São Paulo", "None", "Na", "Zürich"] * 3,
        "price": [1234.5, -2.25, np.nan, 1.234, 7.0, 8.5] * 2,
        "day": pd.to_datetime(["2024-02-01", "2024-01-31", "2023-12-05"] * 4),
        "label": ["None", "NA"] * 6,
    }
)
CSV = CLEAN.to_csv(index=False, lineterminator="\n")


def spelled(**options):
    return CLEAN.to_csv(index=False, lineterminator="\n", **options)


def workbook(path):
    book = openpyxl.Workbook()
    rows = CLEAN.astype(object).where(CLEAN.notna(), None).to_numpy().tolist()
    for row in (["Sales"], [], list(CLEAN), *rows):
        book.active.append(row)
    book.save(path)


VARIANTS = {
    "semicolons": spelled(sep=";"),
    "tabs": spelled(sep="\t"),
    "decimal commas": spelled(sep=";", decimal=",").replace("1234,5", "1.234,5"),
    "thousands": CSV.replace("1234.5", '"1,234.5"').replace("-2.25", "(2.25)"),
    "byte-order mark": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "cp1252": CSV.encode("cp1252"),
    "crlf": CSV.replace("\n", "\r\n"),
    "spaces": spelled(quoting=1).replace(",", " , "),
    "empty rows": CSV.replace("\n", "\n\n  \n") + ",,,\n",
    "title": "Sales, by city\nExported,2024\n\n" + CSV,
    "declared separator": "sep=|\n" + spelled(sep="|"),
    "header case": CSV.replace("city,price,day,label", "CITY,Price,Day,LABEL"),
    "joined files": CSV.replace("\nNa,", "\ncity,price,day,label\nNa,"),
    "value case": CSV.replace("Zürich", "ZÜRICH", 1).replace(",None\n", ",none\n", 2),
    "not available": spelled(na_rep="#N/A"),
    "year and month name": spelled(date_format="%Y-%b-%d"),
    "spaced dots": spelled(date_format="%d. %m. %Y"),
    "question marks": spelled(na_rep="?"),
    "day first": spelled(date_format="%d.%m.%Y"),
    "month first": spelled(date_format="%m/%d/%y 12:00 AM"),
    "month names": spelled(date_format="%d %b %Y"),
    "column order": CLEAN.iloc[:, ::-1].to_csv(index=False),
    "parquet": CLEAN.to_parquet,
    "xlsx": workbook,
}

OTHER_SPELLINGS = {
    "decimal commas": Options(decimal="comma"),
    "spaced dots": Options(dates="day-first"),
    "day first": Options(dates="day-first"),
    "month first": Options(dates="month-first"),
}


class Trained(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray
    task: str
    source: tuple  # the schema and the source
    remarks: list


def decoded(schema, values):
    """The columns in use, with dates and levels in place of their numbers."""
    columns = {}
    for k in schema.used:
        spec, numbers = schema.columns[k], values.numbers[:, k]
        if spec.kind == "date":
            numbers = pd.Series(np.round(numbers * 86_400e3).astype("M8[ms]"))
        elif spec.kind == "category":
            numbers = pd.Series([[*spec.levels, "unseen"][int(code)] for code in numbers], dtype=object)
        columns[spec.name] = values.texts.get(k, numbers)
    return pd.DataFrame(columns)


def read_like(source, path, options):
    return (decoded(source[0], values) for values, _ in matching.read_like(*source, path, options).chunks)


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "table"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def train(write):
    def train(content, target="y", task=None, category=(), keep=(), **options):
        read = read_training(write(content), target, Options(**options), task, (), category, keep)
        return Trained(
            decoded(*read.table), read.y, read.task, (read.table.schema, read.source), read.remarks
        )

    return train


def column(*cells, separator=","):
    """A file with those cells, twice over, as x."""
    return "".join(f"{x}{separator}{y}\n" for x, y in [("x", "y"), *zip(cells * 2, "ab" * 99, strict=False)])


def cells_of(frame):
    return frame.astype(object).map(str).to_numpy().tolist()


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_table_in_training_and_prediction(name, train, write):
    source, features = train(CSV, "label").source, ["city", "price", "day"]
    X, y, task, *_ = train(VARIANTS[name], "label")
    assert cells_of(X.rename(columns=str.lower)[features]) == cells_of(CLEAN[features])
    assert (y.tolist(), task) == (CLEAN.label.tolist(), "classification")
    assert sorted(dtype.kind for dtype in X.dtypes) == ["M", "O", "f"]
    options = OTHER_SPELLINGS.get(name, Options())
    if name in OTHER_SPELLINGS:
        with pytest.raises(ValueError, match=r"ambiguous.*--(decimal comma|dates \w+-first)"):
            list(read_like(source, write(VARIANTS[name]), Options()))
    (again,) = read_like(source, write(VARIANTS[name]), options)
    assert cells_of(again) == cells_of(CLEAN[features])


@pytest.mark.parametrize(
    ("content", "message", "options", "first"),
    [
        (column("01/02/2024", "03/04/2024", "05/06/2024"), "Row 2 .*'01/02/2024'.*--dates day-first",
         {"dates": "day-first"}, pd.Timestamp("2024-02-01")),
        (column("7", "1.234", "5", separator=";"), "Row 3 .*'1.234'.*--decimal", {"decimal": "point"}, 7),
        (column("24-01-02", "24-01-13", ""), "Row 2 .*'24-01-02'.*--dates year-first",
         {"dates": "year-first"}, pd.Timestamp("2024-01-02")),
        (column('"1,234"', "2", "5"), "Row 2 .*'1,234'.*--decimal", {"decimal": "comma"}, 1.234),
        (column(*range(1, 12), "None"), "row 13 has 'None'.*--missing 'None'", {"missing": ("none",)}, 1),
        (column(*range(1, 12), "5*"), r"row 13 has '5\*'.*--category 'x'", {"category": ["x"]}, "1"),
        (column(*range(10), *["unknown"] * 20), "row 12 has 'unknown'", {"missing": ("unknown",)}, 0),
        (column("$3.5", *(f"${k}" for k in range(30)), "€5"), "row 33 has '€5'", {"missing": ("€5",)}, 3.5),
        (column("да", "нет", "да").encode("cp1251"), None, {"encoding": "cp1251"}, "да"),
    ],
)  # fmt: skip
def test_a_doubt_names_the_row_the_value_and_an_option_that_settles_it(
    content, message, options, first, train
):
    if message:
        with pytest.raises(ValueError, match=message):
            train(content)
    assert train(content, **options).X.x[0] == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n", "no rows"),
        ("x,x,y\n1,2,3\n", "Two columns are named 'x'"),
        ("1,2\n3,4\n", "--no-header"),
        ("a,p\nb,q\na,p\n", "--no-header"),
        ("x,z\n1,2\n", "no column 'y'.*x, z"),
        (column("5 Jan 24", "6 Jan 24", "45 Jan 24"), "row 4 has '45 Jan 24'"),
        (column(*range(10), "1e999"), "row 12 has '1e999'"),
        (column(*range(10), "1_0"), "row 12 has '1_0'"),
        (column("1,5", "2,5", "3.5", separator=";"), "row 4 has '3.5'.*style"),
        (column("2024-01-05", "2024-01-06", "2024-02-30"), "row 4 has '2024-02-30'"),
        (column(1, 1, 1), "'x' is left out: constant"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str) else "file",
)
def test_refusals(content, message, train):
    with pytest.raises(ValueError, match=message):
        train(content)


def test_useless_columns_and_rows_are_left_out_with_the_reason(train):
    rows = [
        f"{k},{k * 7},C{k},x,,seen near the {k}th gate,{k * k},0{k % 2}23,{k / 3 if k else 'NA'}"
        for k in range(13)
    ]
    text = "\n".join([",userid,code,same,none,note,paid,zip,y", *rows, "Total,,,,,,650,,26"])
    X, y, task, (schema, _), remarks = train(text)
    assert (list(X), len(y), task, X.zip[0]) == (["userid", "note", "paid", "zip"], 12, "regression", "0123")
    reasons = [re.sub(r"left out: | \(.*|,.*", "", spec.note) for spec in schema.columns[:6]]
    assert reasons == ["a row number", "numbers", "an identifier", "constant", "empty", "text"]
    assert re.fullmatch("Row 15 holds totals.* 1 of 13 rows have no target.*", " ".join(remarks))
    assert "Unnamed: 0" in train(text, keep=["1"]).X


def test_numbered_classes_keep_their_spelling_and_the_task_can_be_overridden(train):
    text = "x,y\n" + "1,01\n2,+2\n3,1.0\n4,?\n" * 3
    assert train(text).y.tolist() == ["01", "+2", "01"] * 3
    assert train(text, task="regression").y.tolist() == [1, 2, 1] * 3


@pytest.mark.parametrize("target", ["last", "3", "column_3"])
@pytest.mark.parametrize("row", ["{}, {}, {}\n", " {}  {}   {} \n", "{};{};{};\n"])
def test_a_file_without_a_header_is_matched_by_position(target, row, train, write):
    text = "".join(row.format(k * k, "pq"[k % 2], "ab"[k % 2]) for k in range(6))
    X, y, _, source, _ = train(text, target, no_header=True)
    assert (X.column_1.tolist(), y[0]) == ([0, 1, 4, 9, 16, 25], "a")
    for later in (text, "0,p\n", "column_2,column_1\np,0\n"):
        assert cells_of(next(read_like(source, write(later), Options())))[0] == ["0.0", "p"]


def test_prediction_settles_doubts_as_training_did(train, write):
    source = train(spelled(sep=";", decimal=",", date_format="%d/%m/%Y"), "label").source
    with pytest.warns(UserWarning, match="Row 3 .*'Oslo'"):
        (X,) = read_like(source, write("day;price;city\n02/03/2024;1.234;ZÜRICH\n;;Oslo"), Options())
    assert cells_of(X)[0] == ["Zürich", "1234.0", "2024-03-02 00:00:00"]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("3.5kg", 3.5),
        ("-4°C", -4),
        ("EUR 3.5", 3.5),
        ("R$ 3,5", 3.5),
        ("12,34,567.5", 1234567.5),
        ("12kWh", 12),
        ("35万円", 35),
        ("80m²", 80),
        ("80 m2", 80),
        ("5 mg/100ml", 5),
        ("₩1200", 1200),
        ("Rs. 1,200.50", 1200.5),
        ("12,50 zł", 12.5),
        ("($5.25)", -5.25),
        ("$5.5/h", 5.5),
        ("A12", "A12"),
        ("\uff11\uff12\uff0e\uff15", 12.5),
        ("TRUE", 1),
        ("13:45", 13.75),
        ("1:45:00 PM", 13.75),
        ("2021-03", pd.Timestamp("2021-03-01")),
        ("Mar 2021", pd.Timestamp("2021-03-01")),
        ("2010-11", "2010-11"),
        ('"two\nlines" ', "two lines"),
        ("15-Jan-70", pd.Timestamp("1970-01-15")),
        ("9999-12-31", pd.Timestamp(np.datetime64("9999-12-31"))),
        ("2024-01-31 10:00 GMT+2", pd.Timestamp("2024-01-31 08:00")),
        ("2024-01-31T10:00:01.5-03:30", pd.Timestamp("2024-01-31 13:30:01.5")),
        ("Jan 31, 2024, 1:05 p.m.", pd.Timestamp("2024-01-31 13:05")),
    ],
)
def test_a_cell_as_people_write_it(cell, value, train):
    assert train(column(cell, "", cell, separator="|")).X.x[0] == value


def test_letter_case_still_tells_codes_apart_and_words_on_request(train):
    for codes in (("k", "K", "q"), ("AaBb", "aabb", "AABB")):
        assert set(train(column(*codes)).X.x) == set(codes)
    assert train(column("may", "May", "June"), category=["x"]).X.x.nunique() == 3


def test_a_missing_number_is_found_however_it_is_padded(train):
    X = train(column("-999.0", "-999.00", "1,000", "2.5", separator=";"), missing=("-999", "1")).X
    assert X.x[:4].fillna(0).tolist() == [0, 0, 1000, 2.5]


def test_spaces_separate_where_only_they_give_the_target(train):
    assert train("x y\n" + "1,5 a\n2,5 b\n" * 3).X.x[0] == 1.5


def test_a_name_alone_makes_no_identifier(train):
    rows = "".join(f"{k * k},{k * k},{k % 2}\n" for k in range(12))
    assert list(train("lipid,custid,y\n" + rows).X) == ["lipid", "custid"]


def test_prediction_reads_what_a_spreadsheet_made_of_the_columns(train, write):
    source = train("zip,day,rate,y\n" + "01234,31/01/2024,12%,a\n55555,02/03/2024,5%,b\n" * 3).source
    later = write("zip,day,rate\n1234,03/02/2024,12\n55555,01/31/2024,5\n")
    with pytest.raises(ValueError, match="--dates month-first"):
        next(read_like(source, later, Options()))
    (X,) = read_like(source, later, Options(dates="month-first"))
    assert cells_of(X)[0] == ["01234", "2024-03-02 00:00:00", "12.0"]
    with pytest.raises(ValueError, match="'rate' held percentages"):
        next(read_like(source, write("zip,day,rate\n1234,03/02/2024,0.12\n"), Options()))


def test_columns_in_different_styles_each_keep_their_own(train, write):
    source = train("a,b,y\n" + "31/01/2024,01/31/2024,p\n30/01/2024,01/30/2024,q\n" * 3).source
    (X,) = read_like(source, write("a,b\n13/02/2024,02/03/2024\n"), Options())
    assert X.b[0] == pd.Timestamp("2024-02-03")


def test_rows_are_read_only_as_they_are_needed(train, write, monkeypatch):
    source = train(column(1, 2, 3)).source
    monkeypatch.setattr(files, "CHUNK_ROWS", 100)
    chunks = read_like(source, write('x\n""\n' + "1\n" * 299 + "oops\n"), Options())
    assert [len(next(chunks)) for _ in range(3)] == [100] * 3
    with pytest.raises(ValueError, match="row 302 has 'oops'"):
        next(chunks)


@pytest.mark.parametrize(("fitted", "later"), [("x,Y,y", "x,y"), ("x,X,y", "x,y"), ("ab,AB,y", "Ab,y")])
def test_no_other_column_stands_in_for_a_missing_one(fitted, later, train, write):
    source = train(fitted + "\n" + "1,2,3\n4,5,6\n" * 3).source
    with pytest.raises(ValueError, match="no column"):
        matching.read_like(*source, write(later + "\n1,2\n"), Options())


@pytest.mark.parametrize("name", ["", "Unnamed: 0", "index", "id", "row"])
def test_a_shuffled_index_is_left_out(name, train):
    text = f"{name},x,y\n" + "".join(f"{k * 7 % 13},{k * k},{k % 2}\n" for k in range(1, 12))
    assert list(train(text).X) == ["x"]
    assert train(text, keep=["1"]).X.shape[1] == 2


def test_totals_are_named_in_any_column(train):
    assert len(train("x,name,y\n" + "1,p,2\n3,q,5\n" * 3 + "12,Total,21\n").y) == 6


def test_distinct_spellings_stay_apart_on_request_and_never_merge_unsaid(train):
    spellings = ["TRUE", "true", "2.0", "2", "a b", "a  b"]
    text = "x,y\n" + "".join(f"{x},{y}\n" for x, y in zip(spellings, ["1.1", "1.10"] * 3, strict=True))
    text += text[4:] + "2,1.2\n"
    X, y, *_ = train(text, category=["x", "y"])
    assert (set(X.x), set(y)) == (set(spellings), {"1.1", "1.10", "1.2"})
    assert "'1.1' and '1.10' are one class" in train(text, category=["x"]).remarks[0]


def test_a_position_beside_a_header_of_years_is_answered_with_the_name(train):
    with pytest.raises(ValueError, match=r"--no-header.*name, '2021'"):
        train("2019,2020,2021\n" + "1,2,3\n4,5,6\n" * 3, "last")


@pytest.mark.parametrize("target", ["label", "last"])
@pytest.mark.parametrize(("separator", "names"), [(" ", "r{}"), (" ", "{}"), ("\t", "{}")])
def test_the_row_names_of_r_are_left_out(separator, names, target, train):
    frame = CLEAN.fillna(0).rename(lambda k: names.format(k + 1))
    text = frame.to_csv(sep=separator, index_label=False, quoting=csv.QUOTE_NONNUMERIC)
    assert cells_of(train(text, target).X) == cells_of(frame.iloc[:, :3])


def with_target(*targets):
    return "x,y\n" + "".join(f"{k * k},{y}\n" for k, y in enumerate(targets))


def test_the_na_of_r_is_no_label_and_is_asked_about_among_codes(train):
    assert train(with_target(*["yes", "no", "NA"] * 3)).y.tolist() == ["yes", "no"] * 3
    codes = with_target(*["EU", "AS", "NA"] * 3)
    with pytest.raises(ValueError, match=r"'NA' may be a class.*--category 'y' or --missing NA"):
        train(codes)
    assert set(train(codes, category=["y"]).y) == {"EU", "AS", "NA"}
    assert set(train(codes, missing=("NA",)).y) == {"EU", "AS"}


def test_a_marker_in_the_target_leaves_its_rows_out_or_is_asked_about(train):
    amounts = [3 + k / 4 for k in range(20)]
    assert train(with_target(*amounts, -999, -999)).y.tolist() == amounts
    doubtful = with_target(*amounts, -200, -200)
    with pytest.raises(ValueError, match=r"--missing -200.*--keep 'y'"):
        train(doubtful)
    assert train(doubtful, missing=("-200",)).y.tolist() == amounts
    assert train(doubtful, keep=["y"]).y.tolist() == [*amounts, -200, -200]


def test_the_target_and_the_columns_settle_each_others_decimal_mark(train):
    assert train("x;y\n" + "1.234;2,5\n7;3,5\n9;4,5\n" * 2).X.x[0] == 1234
    assert train("x;y\n" + "2,5;1.234\n3,5;7\n4,5;9\n" * 2).y[0] == 1234


def test_what_is_saved_has_no_value_that_occurs_once(train):
    rows = [f"{'Secret' if k == 3 else 'ab'[k % 2]},ref-{k}-q,{k * k},{7001.5 + k}" for k in range(30)]
    schema, source = train("\n".join(["kind,reference,x,y", *rows])).source
    saved = json.dumps([SCHEMA.encode(schema), source])
    assert not re.search("Secret|ref-|7001|7030|841", saved, re.IGNORECASE)
    assert schema.columns[0].levels == ["a", "b"]


def test_the_description_has_the_encoding_and_each_column_in_order(train):
    lines = list(describe(*train("a,y,b\n" + "é,p,1\nü,q,2\n" * 3).source))
    assert "utf-8" in lines[0].lower()
    assert [line.split()[:2] for line in lines[1:]] == [["a", "2"], ["y", "the"], ["b", "numbers"]]


def test_prediction_remembers_the_sheet(train, write):
    def two_sheets(path):
        book = openpyxl.Workbook()
        for sheet, factor in ((book.active, 100), (book.create_sheet("Clean"), 1)):
            for row in [["x", "y"], *([factor * k * k, "ab"[k % 2]] for k in range(6))]:
                sheet.append(row)
        book.save(path)

    source = train(two_sheets, sheet="Clean").source
    (X,) = read_like(source, write(two_sheets), Options())
    assert X.x.tolist() == [0, 1, 4, 9, 16, 25]


def test_a_model_of_an_array_reads_a_file_by_position_without_its_unused_column(write):
    schema, _ = Schema.learn(np.array([[1, 5, 0], [2, 7, 0]]))
    for text in ("a,b,c\n3,4,0\n", "0,1,2\n3,4,0\n"):
        ((values, _),) = matching.read_like(schema, None, write(text), Options()).chunks
        assert values.numbers.tolist() == [[3, 4, 0]]


@pytest.mark.parametrize("stray", ["#DIV/0!", "about 12.5", "1O"])
def test_one_bad_cell_never_costs_a_column_of_amounts(stray, train):
    with pytest.raises(ValueError, match=f"row 2 has '{stray}'"):
        train("x,y\n" + "".join(f"{x},{k % 2}\n" for k, x in enumerate([stray, 1.5, 2.5, 7, 8, 9.5, 11])))


def test_a_later_file_tells_of_the_rows_that_it_skips(train, write):
    source = train("x,z,y\n" + "".join(f"{k}.5,{k * k}.5,{k % 2}\n" for k in range(9))).source
    remarks = []
    later = write("x,z\n(kg),(m)\n1.5,2\n2.5,3\n4.5,4\n\nSource: a survey\n")
    ((values, _),) = matching.read_like(*source, later, Options(), remarks.append).chunks
    assert values.rows == 3
    assert [re.search(r"\d+", remark)[0] for remark in remarks] == ["2", "7"]


def test_a_later_file_keeps_the_code_page_of_training(train, write):
    text = "city,price,y\n" + "".join(
        f"{c},£{k}.50,{k % 2}\n" for k, c in enumerate(["Zürich", "São Paulo"] * 6)
    )
    source = train(text.encode("cp1252")).source
    for encoding in ("cp1252", "utf-8"):
        (X,) = read_like(source, write("city,price\n,£5\n,£6\n".encode(encoding)), Options())
        assert X["price"].tolist() == [5, 6]


def test_order_numbers_are_used_in_a_file_and_a_frame_alike(train):
    frame = pd.DataFrame({"Order number": np.arange(40) // 2 * 7 + 100, "x": np.arange(40) / 8})
    schema, _ = train(frame.assign(y=[0, 1] * 20).to_csv(index=False)).source
    assert schema.used == Schema.learn(frame)[0].used == [0, 1]


def test_a_later_file_keeps_its_total_and_any_row_that_may_be_data(train, write):
    sales = np.random.default_rng(0).integers(10, 99, 200)
    lines = ["code,sales,y", *(f"c{k:04},{x},{'ab'[k % 2]}" for k, x in enumerate(sales))]
    source = train("\n".join(lines)).source
    later = write("\n".join([*lines, f"Total,{sales.sum()},", "", "Lima,,", "Source: a survey,,"]))
    remarks = []
    _, chunks = matching.read_like(*source, later, Options(), remarks.append, ["code"])
    assert pd.concat(chunk.copied for chunk in chunks).code.tolist()[199:] == ["c0199", "Total", "Lima"]
    assert remarks == ["The notes from row 205 on are left out: 'Source: a survey'."]


def test_a_doubtful_total_is_asked_about_and_each_cure_works(train):
    text = with_target(21101, 21203, 21007, 21300, 21211, 21405, 127227).replace("36,", "11,")
    with pytest.raises(ValueError, match=r"Row 8 may be a total.*--skip-rows 8-8.*--keep-rows 8-8"):
        train(text)
    assert len(train(text, skip_rows="8-8").y) == len(train(text, skip_footer=1).y) == 6
    assert len(train(text, keep_rows="8-8").y) == 7
