"""One table gives one schema and the same values, whatever holds it and however it is spelled."""

import dataclasses
import datetime
import decimal
import json
from string import ascii_lowercase as letters

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thinned.serialization.migrations import format_1
from thinned.tabular.io import Options
from thinned.tabular.matching import read_like
from thinned.tabular.parsed import UNSEEN
from thinned.tabular.saving import COLUMN, SCHEMA
from thinned.tabular.schema import Schema
from thinned.tabular.training import read_training

NUMBERS = pd.Series(np.arange(60.0) % 30).mask(np.arange(60) == 7)
NOODLES = ("Udon", "Soba", "Pho", "Ramen")
DAYS = pd.to_timedelta(NUMBERS * 9, "D")
DATES = pd.Timestamp("1970-01-01") + DAYS


def learned(cells, **reading):
    schema, values = Schema.learn(pd.DataFrame({"x": cells}), reading)
    return schema.columns[0], values.numbers[:, 0]


def read(spec, cells):
    return Schema([spec]).read(pd.DataFrame({"x": cells})).numbers[:, 0]


def random_table(rng, rows):
    """The text of a table in random spellings, the same table typed, and the values that it stands for."""
    amounts = rng.integers(-50_000, 900_000, rows) / 100
    amounts[rng.integers(0, rows, 3)] = np.nan
    marks = str.maketrans(",.", rng.choice([",.", ".,", " ,", "'."]).item())
    form = rng.choice(["{}", "${}", "{} €", "{}kWh", "{}万円", "CHF {}", "{} km/h", "{}%"]).item()
    digits = rng.choice([",.2f", ".2f"]).item()
    blank = rng.choice(["", "NA", "?", "#N/A"]).item()
    days = rng.integers(11_000, 20_000, rows)
    dates = pd.Series(days.astype("M8[D]").astype("M8[s]"))
    order = rng.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d 00:00"]).item()
    towns = rng.permutation(np.resize(["Ayr"] * 4 + ["São Paulo"] * 3 + [""] * 2 + ["東京"], rows))
    no_town = rng.choice(["", "NA"]).item()
    depths = np.where(np.arange(rows) % 7 == 0, -999, rng.integers(0, 400, rows))
    flags = rng.random(rows) < 0.5
    truths = [("FALSE", "TRUE"), ("false", "true"), ("0", "1")][rng.integers(3)]
    text = {
        "amount": [
            blank if np.isnan(x) else form.format(format(x, digits).translate(marks)) for x in amounts
        ],
        "day": dates.dt.strftime(order).tolist(),
        "town": [town or no_town for town in towns.tolist()],
        "depth": list(map(str, depths)),
        "flag": [truths[flag] for flag in flags.tolist()],
    }
    typed = {"amount": amounts, "day": dates, "town": [town or None for town in towns.tolist()]}
    typed |= {"depth": depths, "flag": flags}
    codes = [["Ayr", "São Paulo", "", "東京"].index(town) for town in towns]
    values = np.column_stack([amounts, days, codes, depths, flags])
    return pd.DataFrame(text), pd.DataFrame(typed), values


def frames_of(frame):
    return [frame, frame.astype(object), pl.from_pandas(frame), pa.Table.from_pandas(frame)]


@pytest.mark.parametrize("seed", range(24))
def test_every_route_gives_the_same_specs_and_values(seed, tmp_path):
    rng = np.random.default_rng(seed)
    text, typed, expected = random_table(rng, 1100 if seed % 12 == 0 else 60)
    path = tmp_path / "table"
    with_target = text.assign(y=np.resize(["p", "q"], len(text)))
    if seed % 6 == 4:
        with_target.to_parquet(path)
    elif seed % 6 == 5:
        with path.open("wb") as file:
            with_target.to_excel(file, index=False, engine="openpyxl")
    else:
        with_target.to_csv(
            path, index=False, sep=",;\t|"[seed % 6], encoding=["utf-8", "utf-16"][seed % 4 // 2]
        )
    training = read_training(path, "y", Options())
    schema = SCHEMA.decode(json.loads(json.dumps(SCHEMA.encode(training.table.schema))), "schema", {})
    assert schema == training.table.schema
    assert [spec.kind for spec in schema.columns] == ["number", "date", "category", "number", "number"]
    assert_array_equal(training.table.values.numbers, expected)
    ((again, _),) = read_like(schema, training.source, path, Options()).chunks
    assert_array_equal(again.numbers, expected)
    for X in frames_of(text):
        own, values = Schema.learn(X)
        assert [dataclasses.replace(c, allows_words=False) for c in own.columns] == schema.columns
        assert_array_equal(values.numbers, expected)
    for X in frames_of(typed):
        own, values = Schema.learn(X)
        assert [(c.kind, c.levels, c.missing_numbers) for c in own.columns] == [
            (c.kind, c.levels, c.missing_numbers) for c in schema.columns
        ]
        assert_array_equal(values.numbers, expected)
    for X in [*frames_of(text), *frames_of(typed), with_target.iloc[:, ::-1], text.to_numpy().tolist()]:
        assert_array_equal(schema.read(X).numbers, expected)
    for row in range(4):
        assert_array_equal(schema.read(text[row : row + 1]).numbers[0], expected[row])
        assert_array_equal(schema.read(typed[row : row + 1]).numbers[0], expected[row])


@pytest.mark.parametrize("index", [np.arange(8), np.arange(40) * 7 % 40, np.arange(40) % 20])
@pytest.mark.parametrize(("names", "kind"), [(["", "x"], "unused"), (["x", ""], "number")])
def test_a_column_without_a_name_is_judged_in_a_frame_as_in_a_file(index, names, kind, tmp_path):
    frame = pd.DataFrame({"": index + 2, "x": index / 8})[names]
    frame.assign(y=index % 2).to_csv(tmp_path / "table", index=False)
    schemas = [Schema.learn(X)[0] for X in (*frames_of(frame), frame.astype(str))]
    schemas.append(read_training(tmp_path / "table", "y", Options()).table.schema)
    assert {schema.columns[names.index("")].kind for schema in schemas} == {kind}


def arrow(values, kind=None):
    array = pa.array(values, from_pandas=True)
    return pd.Series(pd.arrays.ArrowExtensionArray(array if kind is None else array.cast(kind)))


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        *(("number", (NUMBERS * 9).astype(dtype)) for dtype in ("Int64", "float32", "string", object)),
        ("number", (NUMBERS * 9).astype(pd.SparseDtype(float, 0))),
        ("number", arrow(NUMBERS * 9, pa.decimal128(9, 2))),
        *(("number", days) for days in (DAYS, DAYS.astype(object), arrow(DAYS))),
        *(("date", DATES.dt.as_unit(unit)) for unit in ("s", "ms", "ns")),
        ("date", DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        ("date", DATES.dt.to_period("D")),
        ("date", DATES.dt.date),
        ("date", arrow(DATES, pa.date32())),
        ("date", arrow(DATES.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"))),
    ],
)
def test_the_type_does_not_change_the_values(kind, cells):
    spec, numbers = learned(cells)
    assert spec.kind == kind
    assert_array_equal(numbers, NUMBERS * 9)
    assert np.isnan(read(spec, cells[7:8])).all()


@pytest.mark.parametrize(
    "kind",
    [pl.Date, pl.Datetime("ms"), pl.Datetime("ns"), pl.Datetime("us", "Asia/Tokyo"), pl.Duration("ms")],
)
def test_times_from_polars_and_arrow_in_any_unit(kind):
    frame = pl.from_pandas(pd.DataFrame({"x": DAYS if kind == pl.Duration else DATES})).cast({"x": kind})
    for X in (frame, frame.to_arrow()):
        assert_array_equal(Schema.learn(X)[1].numbers[:, 0], NUMBERS * 9)


def test_other_types_from_polars_and_arrow():
    frame = pl.DataFrame(
        {
            "flag": [True, None, False, True],
            "code": pl.Series(["1", "2", None, "2"], dtype=pl.Categorical),
            "opens": [datetime.time(9, 30), None, datetime.time(6), datetime.time(6)],
            "cost": pl.Series([1, 2, None, 3], dtype=pl.Decimal(9, 2)),
            "tags": [[1], [2, 3], [1], None],
        }
    )
    expected = [[1, np.nan, 0, 1], [-1, 0, -1, 0], [9.5, np.nan, 6, 6], [1, 2, np.nan, 3], [0, -1, 0, -1]]
    for X in (frame, frame.to_arrow()):
        assert_array_equal(Schema.learn(X)[1].numbers.T, expected)


@pytest.mark.parametrize(
    ("fitted", "later"),
    [
        (["1.0", "2.0"], [1.0, 2.0]),
        ([1, 2], ["1.0", "2.0"]),
        (["001", "002"], [1, 2]),
        (np.float32([1.1, 2.2]), [1.1, 2.2]),
        ([1.1, 2.2], np.float32([1.1, 2.2])),
        ([False, True], [0, 1]),
        ([0, 1], ["FALSE", "TRUE"]),
        (["Ayr", "Bath"], [" AYR", "bath"]),
        (["", "Bath"], ["nan", "Bath"]),
        (["None", "Oak"], [None, "Oak"]),
    ],
)
def test_a_category_is_the_same_when_it_comes_back_in_another_type(fitted, later):
    spec, _ = learned(pd.Categorical(np.tile(fitted, 3)))
    assert read(spec, later).tolist() == [0, 1]
    assert read(spec, np.tile(later, 30)).tolist() == [0, 1] * 30


def test_the_spellings_for_a_graph_agree_with_reading():
    spec, _ = learned(pd.Categorical([1, 1, 1, 2, 2, None, None]))
    spellings = spec.spellings()
    assert [spellings[text] for text in ("1", "1.0", "True", "nan", "", "2.0")] == [0, 0, 0, 1, 1, 2]
    assert read(spec, list(spellings)).tolist() == list(spellings.values())


@pytest.mark.parametrize("sentinel", [-999, -99.9, 99, 65535, 99_999_999])
def test_a_distant_value_is_missing_only_on_request(sentinel):
    cells = np.r_[np.arange(20) / 4, sentinel, sentinel]
    assert_array_equal(learned(cells)[1], cells)
    expected = np.r_[cells[:20], np.nan, np.nan]
    for typed in (cells, cells.astype(np.float32), pd.array(cells, "Float32")):
        spec, numbers = learned(typed, missing=[sentinel])
        assert_array_equal(numbers, expected)
        assert_array_equal(read(spec, typed), expected)


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("Reynolds number", np.arange(40) ** 3, "number"),
        ("atomic number", np.arange(1, 41), "number"),
        ("day", np.arange(1, 41), "number"),
        ("1", np.arange(1, 41), "number"),
        ("index", np.arange(40) ** 2, "number"),
        ("store id", np.arange(40) % 20, "number"),
        ("", np.arange(1950, 1990), "number"),
        ("PassengerId", np.arange(1, 41), "unused"),
        ("index", np.random.default_rng(0).permutation(60)[:40], "unused"),
        ("", np.arange(40) ** 2, "unused"),
    ],
)
def test_a_row_number_needs_both_the_name_and_the_values_of_one(name, cells, kind):
    X = pd.DataFrame({name: cells, "x": np.arange(40) / 8})
    for table in (X, X.astype(str)):
        assert Schema.learn(table)[0].columns[0].kind == kind
    assert Schema.learn(X, {"keep": [name]})[0].used == [0, 1]


CODES = [10**18 + 1] * 4 + [10**18 + 2] * 3 + [10**18 + 3] * 2
FORMS_OF_CODES = [
    np.array(CODES, np.int64),
    np.array(CODES, np.uint64),
    pd.array(CODES, "Int64"),
    pd.Series(CODES, dtype=object),
    list(map(str, CODES)),
    list(map(decimal.Decimal, CODES)),
    arrow(CODES, pa.decimal128(38, 0)),
]


@pytest.mark.parametrize("cells", FORMS_OF_CODES)
@pytest.mark.parametrize("copies", [1, 120])
def test_long_codes_keep_all_their_digits(cells, copies):
    spec, _ = learned(pd.concat([pd.Series(cells)] * copies, ignore_index=True))
    assert spec.levels == ["1000000000000000001", "1000000000000000002", "1000000000000000003"]
    for later in FORMS_OF_CODES:
        assert read(spec, later).tolist() == [0] * 4 + [1] * 3 + [2] * 2
    assert read(spec, arrow([CODES[-1], None])).tolist() == [2, UNSEEN]


def test_large_measurements_are_no_codes():
    for cells in (np.arange(1, 31) * 10**16, np.r_[[0] * 20, np.arange(9), 10**17], np.array(CODES) * [1.0]):
        assert learned(np.append(cells, 5))[0].kind == "number"


def test_a_table_without_a_usable_column_can_be_refused():
    schema, _ = Schema.learn(pd.DataFrame({"ticket": ["TK1", "TK2", "TK3"], "same": 1}))
    with pytest.raises(ValueError, match=r"'ticket' is left out: an identifier.*'same' is left out: const"):
        schema.check_usable()


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("category", ["1", "2", "3", "1", "1B", "2"] * 5),
        ("category", [*map(str, range(40)), "1B", "2B", "7C", "9A"] * 2),
        ("category", ["<1", *map(str, range(1, 21)), ">20"] * 2),
        ("category", ["1st", "4th", "5th", "6th"] * 2),
        ("category", [f"c{k * 4}" for k in range(25)] * 2),
        ("category", [f"{k}{'AB'[k % 2]}" for k in range(50)] * 2),
        ("category", ["Strongly agree with it", "Do not agree at all", "Have no view on it"] * 9),
        ("number", [f"kr{k * 37}" for k in range(1, 50)]),
        ("category", [f"f{k * 37}" for k in range(1, 50)] * 2),
        ("category", [f"Upper {a}{b}{c}" for a in "ab" for b in letters for c in letters] * 3),
        ("number", ["1 day", *(f"{k} days" for k in range(2, 50))]),
        ("text", [f"the parcel came {k} days too late" for k in range(30)]),
        ("text", [f"{a} {b}" for a in ("Spicy", "Mild", "Hot", "Sour", "Rich") for b in NOODLES]),
        ("text", [f"荷物が{k}日遅れて届きました" for k in range(30)]),
        ("unused", [f"Order {k}" for k in range(30)]),
        ("unused", [f"{k * 7919:x}-ab-{k}" for k in range(30)]),
        ("unused", ["same"] * 9),
        ("unused", [None] * 9),
        ("number", np.arange(30)),
    ],
)  # fmt: skip
def test_kinds(kind, cells):
    assert learned(cells)[0].kind == kind


@pytest.mark.parametrize(
    ("cells", "message", "reading", "first"),
    [
        (["1,234", "5"], "'1,234'.*reading={'decimal': 'comma'}", {"decimal": "comma"}, 1.234),
        (["24-01-02", "24-01-13"], "year-first", {"dates": "year-first"}, 19_724),
        (["24/01/02", "24/02/25"], "'24/01/02'.*year-first", {"dates": "year-first"}, 19_724),
        ([f"{k}.5" for k in range(30)] + ["<1"], "row 30 has '<1'", {"missing": "<1"}, 0.5),
        ([f"{k} {'kg' if k % 3 else 'lb'}" for k in range(60)] * 2, "'0 lb'", {"category": ["x"]}, 0),
    ],
)
def test_a_doubt_names_the_option_of_the_estimator(cells, message, reading, first):
    with pytest.raises(ValueError, match=message):
        learned(cells)
    assert learned(cells, **reading)[1][0] == first


def test_a_word_is_missing_with_a_warning_and_is_saved_only_if_it_repeats():
    with pytest.warns(UserWarning, match="taken as missing"):
        spec, numbers = learned([*map(str, range(30)), "unknown", "unknown", "Ann Lee declined"])
    assert_array_equal(numbers, [*range(30), np.nan, np.nan, np.nan])
    assert spec.missing_words == ["unknown"]
    with pytest.warns(UserWarning, match="'rotary'"):
        assert_array_equal(read(spec, ["unknown", "rotary", "4"]), [np.nan, np.nan, 4])
    for corrupt in ("1O", "0O", "<5"):
        with pytest.raises(ValueError, match=f"'x'.*row 1 has '{corrupt}'"):
            read(spec, ["4", corrupt])
    with pytest.raises(ValueError, match="row 0 has 'rotary'"):
        read(learned(np.arange(30))[0], ["rotary"])
    assert "Ann" not in str(learned(["5 Ann Lee", None, None])[0])
    with pytest.raises(ValueError, match="'x' has infinity in row 1"):
        read(spec, [1, np.inf])


@pytest.mark.parametrize("reading", [{"decimals": "comma"}, {"dates": "dmy"}, {"drop": ["z"]}, "comma"])
def test_a_mistaken_reading_is_refused(reading):
    with pytest.raises(ValueError, match="reading"):
        Schema.learn(np.eye(3), reading)


def test_columns_are_matched_by_name_or_else_by_position():
    X = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=[2021, 2022, 2023])
    for fitted in (X, pd.DataFrame(X.to_numpy())):
        schema, _ = Schema.learn(fitted)
        for later in (fitted.iloc[:, ::-1], X.to_numpy(), X.to_numpy().tolist(), X):
            assert_array_equal(schema.read(later).numbers, X)
        with pytest.raises(ValueError, match="X has 2 features"):
            schema.read(X.to_numpy()[:, :2])
    with pytest.raises(ValueError, match="no column '2021'"):
        Schema.learn(X)[0].read(X.rename(columns={2021: 2024}))


@pytest.mark.parametrize("dtype", [int, float, str])
def test_a_masked_cell_is_missing(dtype):
    X = np.ma.array(np.array([[1], [2], [3]], dtype), mask=[[0], [1], [0]])
    schema, values = Schema.learn(X)
    for numbers in (values.numbers, schema.read(X).numbers):
        assert_array_equal(numbers[:, 0], [1, np.nan, 3])


def test_a_later_batch_adds_categories_and_wakes_columns():
    schema, _ = Schema.learn(pd.DataFrame({"k": list("bbbaa"), "same": 1, "none": None}))
    later = pd.DataFrame({"k": list("ccaad"), "same": [1, 2, 4, 8, 16], "none": list("ppqqq")})
    extended = schema.extended(later)
    assert schema.summary().kind.tolist() == ["category", "unused", "unused"]
    assert extended.columns[0].levels == ["b", "a", "c"]
    assert extended.read(later).numbers.T.tolist() == [
        [2, 2, 1, 1, UNSEEN],
        [1, 2, 4, 8, 16],
        [1, 1, 0, 0, 0],
    ]


def test_format_1_keeps_its_blanks_aliases_and_letter_case():
    columns = [
        {"name": "x", "kind": "number", "blanks": ["-999", "none"], "aliases": {}},
        {"name": "k", "kind": "category", "blanks": [], "aliases": {"": "None", "oak": "Elm"}},
        {"name": "same", "kind": "number", "blanks": [], "aliases": {}},
    ]
    schema = format_1.schema_of(columns, {1: ["None", "Elm"]}, {0, 1}, None)
    X = pd.DataFrame({"x": ["1.234", "none", -999, 2], "k": [None, "oak", "elm", "Elm"], "same": 1})
    assert_allclose(schema.read(X).numbers.T, [[1.234, np.nan, np.nan, 2], [0, 1, UNSEEN, 1], [0] * 4])


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": ["number"]},
        {"levels": "ab"},
        {"levels": ["a", "a"]},
        {"style": "x"},
        {"missing_numbers": ["1"]},
    ],
)
def test_a_damaged_spec_is_refused(fault):
    with pytest.raises(ValueError, match="has an invalid value"):
        COLUMN.decode({"name": "x", "kind": "number"} | fault, "column", {})


def test_a_year_comes_first_only_on_request_and_then_always():
    with pytest.raises(ValueError, match="row 2 has '31/02/24'"):
        learned(["30/01/24", "02/03/24", "31/02/24"])
    with pytest.raises(ValueError, match="row 0 has '31/02/24'"):
        read(learned(["30/01/24", "02/03/24"])[0], ["31/02/24"])
    spec, _ = learned(["24/01/02", "24/02/25"], dates="year-first")
    assert read(spec, ["24/01/13"]).tolist() == [19_735]


def test_dates_with_east_asian_words():
    _, days = learned(["1970年1月3日", "1970년 2월 1일", "1971年01月01日 12:00"])
    assert days.tolist() == [2, 31, 365.5]
