"""A file as people keep it gives the clean grid of cells, or a message that names the cause."""

import csv
import gzip
import io
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from thinned.tabular.io import Options, open_table, records, text, without_totals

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
        CSV + "?,,\n",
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
        ("cp950", "臺北市大安區,屏東縣恒春鎮"),
        ("gbk", "北京市,上海市"),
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
        (gzip.compress(CSV.encode()), "compressed. Unpack"),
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


@pytest.mark.filterwarnings("ignore:Row .* is empty")
@pytest.mark.parametrize("seed", range(24))
def test_arrow_gives_what_the_text_says(seed, read, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 3000)
    monkeypatch.setattr(text, "FOOT", 100)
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
    frame = read(out.getvalue())[1]
    monkeypatch.setattr(text, "FOOT", 10**9)  # No block is long enough for Arrow.
    assert frame.to_numpy().tolist() == rows
    assert frame.index.equals(read(out.getvalue())[1].index)


def totals_left_out(rows):
    frame = pd.DataFrame(rows)
    kept, remarks = without_totals(frame, lambda column: pd.to_numeric(column, errors="coerce"))
    assert bool(remarks) == (len(kept) < len(frame))
    return frame.index.difference(kept.index).tolist()


@pytest.mark.parametrize("n", [5, 40, 3000])
def test_totals_are_known_by_their_sums(n):
    values = np.random.default_rng(n).uniform(100, 900, (n, 3))
    rows = [[f"shop {k}", *row] for k, row in enumerate(values.round())]
    total = ["Insgesamt", *values.sum(0)[:2].round(), values[:, 2].mean()]  # rounded apart, and with a rate
    mean = ["Mittel", *values.round().mean(0).round(1)]
    assert totals_left_out([*rows, total]) == [n]
    assert totals_left_out([*rows, total, mean]) == [n, n + 1]
    assert totals_left_out([total, *rows]) == [0]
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
    monkeypatch.setattr(text, "BLOCK", 3000)
    monkeypatch.setattr(text, "FOOT", 100)
    monkeypatch.setattr(records, "HEAD", 200)
    lines = ["a,b", *(f"{k},{k}.25" for k in range(900))]
    frame = read(ending.join([*lines, ""]))[1]
    assert frame.to_numpy().tolist() == [[str(k), f"{k}.25"] for k in range(900)]
    written = ending.join([*lines, ""]).replace(f"\n500,500.25{ending}", f"\n500,500.25{ending.strip()}7\n")
    with pytest.raises(ValueError, match=r"Row 502 has \d cells for 2 columns"):
        read(written)


LONG = "".join(f"{['Oslo', 'Rome', 'Bern'][k % 3]},{k * 37 % 11}.5,{k * 13 % 17}\n" for k in range(60))


@pytest.mark.parametrize("names", [(), ["heat"]])
@pytest.mark.parametrize(
    "above",
    [
        "# One, two, three\n" * 3000,
        '# a; b\tc,"d\n# heat\n',
        "Some words on the station\n" * 100,
        "Station,Oslo\nHeight,94\nOpened,1937\n",
        "Station,Oslo,Norway\n\n",
    ],
    ids=lambda above: above[:10],
)
def test_what_stands_above_the_table_is_skipped_and_said(above, names, read):
    table, frame = read(above + "town,speed,heat\n" + LONG, names=names)
    assert (table.names, len(frame), frame.index[0]) == (NAMES, 60, above.count("\n") + 2)
    assert "above the table" in table.remarks[0]


@pytest.mark.parametrize("mark", ["# ", ""])
def test_comments_above_columns_of_numbers(mark, read):
    content = f"{mark}Ask the office (room 4; mornings)\n" * 9 + " 1990   1  3.5\n" * 30
    assert read(content, Options(no_header=True))[1].to_numpy().tolist() == [["1990", "1", "3.5"]] * 30


def test_a_note_beside_the_table_is_skipped_and_said(read):
    def book(path):
        book = openpyxl.Workbook()
        for row in [NAMES, *ROWS]:
            book.active.append(row)
        book.active["H3"] = book.active["H9"] = "At noon"
        book.save(path)

    for content in (book, CSV.replace("31\n", "31,,At noon\n")):
        table, frame = read(content)
        assert (table.names, frame.to_numpy().tolist()) == (NAMES, ROWS)
        assert "row 3 has 'At noon'" in table.remarks[0]


def test_a_second_header_of_words_is_known_by_the_vocabulary(read):
    rows = "".join(f"{k},{'ab'[k % 2]},{'pqr'[k % 3]}\n" for k in range(40))
    content = "id,one,two\n,Response,Response\n" + rows
    assert len(read(content)[1]) == 40
    assert len(read(content, Options(keep_rows="2"))[1]) == len(read(content, keep_doubtful=True)[1]) == 41


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (CSV + "Lima,4\n" + BODY, {"--skip-rows 6-6": 8, "--keep-rows 6": 9}),
        (CSV + "Lima,4,5,6\n" + BODY, {"--skip-rows 6-6": 8}),
        (CSV + 'Lima,"4,5\n' + BODY, {"--skip-rows 6-6": 8}),
        (CSV + "\ncity,wind,rain\n" + LONG, {"--skip-rows 7-": 4, "--header-row 7": 60, "--keep-rows 7": 65}),
        (BODY + "town,speed,heat\n" + LONG, {"--header-row 5": 60}),
        ("x,y\nWhy,How\n" + "a,p\nb,q\n" * 20, {"--skip-rows 2-2": 40, "--keep-rows 2": 41}),
    ],
    ids=["short", "long", "quote", "two tables", "data above", "new words"],
)
def test_each_cure_of_a_refusal_works(content, rows, read):
    for cure, count in rows.items():
        with pytest.raises(ValueError, match=re.escape(cure)):
            read(content)
        option, value = cure[2:].replace("-", "_", 1).split()
        assert (
            len(read(content, Options(**{option: int(value) if option == "header_row" else value}))[1])
            == count
        )


@pytest.mark.parametrize("form", ["csv", "excel", "parquet"])
def test_rows_are_skipped_by_their_numbers(form, read):
    def write(path):
        with path.open("wb") as file:
            getattr(pd.DataFrame({"x": range(12), "y": 5}), f"to_{form}")(file, index=False)

    rows = read(write)[1].index.tolist()
    kept = read(write, Options(skip_rows="3,5-7", skip_footer=2))[1].index.tolist()
    assert kept == [row for row in rows[:-2] if row not in (3, 5, 6, 7)]


def test_a_bare_number_of_rows_to_skip_is_a_count(read):
    table, frame = read(BODY + CSV, Options(skip_rows="4"))
    assert (table.names, frame.index.tolist()) == (NAMES, [6, 7, 8, 9])
    for mistake in ("5-3", "0,1", "x"):
        with pytest.raises(ValueError, match="such as 2,10-12"):
            read(CSV, Options(skip_rows=mistake))


def test_subtotals_and_their_total_are_left_out():
    rng = np.random.default_rng(0)
    groups = [rng.integers(100, 900, (size, 2)) for size in (2, 8, 1, 5)]
    rows = []
    for group in groups:
        rows += [["shop", *sales] for sales in group] + [["Subtotal", *group.sum(0)]]
    assert totals_left_out([*rows, ["Total", *np.vstack(groups).sum(0)]]) == [2, 11, 13, 19, 20]


def test_a_series_of_small_subtotals_without_a_label_is_asked_about():
    groups = np.random.default_rng(0).integers(10, 99, (4, 6))
    with pytest.raises(ValueError, match="--skip-rows 6,13,20,27 "):
        totals_left_out(np.column_stack([groups, groups.sum(1)]).ravel())


def test_a_header_that_numpy_wrote_as_a_comment(read):
    table, frame = read(lambda path: np.savetxt(path, np.eye(3), header="A title\na b c"), names=["c"])
    assert (table.names, len(frame)) == (["a", "b", "c"], 3)


def test_a_survey_with_a_question_over_several_columns_keeps_its_other_names(read):
    rows = "".join(f"{k},{'Bus' * (k % 2)},Car,{'ab'[k % 2]},{'pq'[k % 2]}\n" for k in range(40))
    table, frame = read("id,Which?,,one,two\n,Bus,Car,Response,Response\n" + rows)
    assert (table.names, len(frame)) == (["id", "Bus", "Car", "one", "two"], 40)


def test_a_question_of_a_survey_is_found_above_its_one_response(read):
    rows = "".join(f"{k},{'Bus' * (k % 2)},Car,{20 + k},{'pq'[k % 2]}\n" for k in range(40))
    content = "id,Which?,,age,happy\n,Bus,Car,Open-Ended Response,Response\n" + rows
    for expected in (["happy"], ["age", "Bus"]):
        assert read(content, names=expected)[0].names == ["id", "Bus", "Car", "age", "happy"]


def test_the_first_of_three_header_rows_gives_the_names(read):
    table, frame = read('town,speed,heat\ntown,"How\nfast?",How hot?\n{id:1},{id:2},{id:3}\n' + LONG)
    assert (table.names, len(frame)) == (NAMES, 60)


@pytest.mark.parametrize("header", ["city,wind,rain\n", "town,heat,speed\n", "\ntown,2020,2021\n"])
def test_a_second_table_of_the_same_width_is_not_read_as_more_rows(header, read):
    content = "town,speed,heat\n" + LONG + header + BODY
    row = 61 + header.count("\n")
    with pytest.raises(ValueError, match=f"Row {row} may start a second table"):
        read(content)
    assert len(read(content, Options(skip_rows=f"{row}-"))[1]) == 60
    assert read(content, Options(header_row=row))[1].to_numpy().tolist() == ROWS
    assert len(read(content, Options(keep_rows=str(row)))[1]) == 65


def test_a_first_row_with_a_gap_and_rare_categories_is_asked_about(read):
    content = "x,colour,kind\n,teal,c\n" + "1.5,red,a\n2.5,blue,b\n" * 20
    with pytest.raises(ValueError, match="--keep-rows 2 "):
        read(content)
    assert len(read(content, Options(keep_rows="2"))[1]) == 41


@pytest.mark.parametrize("names", [["T (°C)", "PM (µg)", "y"], ["x", "µg/m³", "y"]])
def test_units_alone_show_the_western_code_page(names, read):
    assert read((",".join(names) + "\n" + BODY).encode("cp1252"))[0].names == names


@pytest.mark.parametrize("separator", ["\t", ";"])
def test_the_row_names_of_r_may_be_any_that_differ(separator, read):
    frame = pd.DataFrame({"x": [1.5, 2.5, 4], "y": [7, 8, 9]}, ["Fiat 128", "Volvo", "17"])
    table, cells = read(frame.to_csv(sep=separator, index_label=False))
    assert (table.names, cells[0].tolist()) == (["Unnamed: 0", "x", "y"], list(frame.index))


@pytest.mark.parametrize("rule", ["---", "__________"])
def test_a_rule_may_start_the_footnotes(rule, read):
    assert read(f"{CSV}{rule}\nSource: the census\n")[1].to_numpy().tolist() == ROWS


def test_words_that_recur_in_columns_of_numbers_start_no_table(read):
    assert len(read("doors,seats\n" + "2,2\n3,4\n4,4\n2,4\n5more,more\n" * 9)[1]) == 45
