"""Dates and durations as people write them, and cells that have two readings."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thinned import DropoutRegressor
from thinned.tabular.frames import frame_of
from thinned.tabular.options import Choices
from thinned.tabular.saving import SCHEMA
from thinned.tabular.schema import Schema
from thinned.tabular.targets import read_target

DAY_FIRST = ["25/10/2023", "26/11/2023"]


def fitted(cells, options=None):
    """The schema as a file gives it back, and the training values."""
    schema, values = Schema.learn(pd.DataFrame({"x": cells}), options)
    return SCHEMA.decode(json.loads(json.dumps(SCHEMA.encode(schema))), "schema", {}), values.numbers[:, 0]


def read(schema, cells, options=None, carried=None):
    return schema.read(pd.DataFrame({"x": cells}), options, carried).numbers[:, 0]


def days(*dates):
    return np.array(dates, "M8[D]").astype(float)


@pytest.mark.parametrize(
    ("cells", "dates"),
    [
        (["1970 Q1", "Q2 1970", "1970-Q3", "1970Q4"], ["1970-01", "1970-04", "1970-07", "1970-10"]),
        (["1991 W06", "2020-W53", "2020-W01-3"], ["1991-02-04", "2020-12-28", "2020-01-01"]),
        (["1960 Jan", "1960M02", "1960-Mar"], ["1960-01", "1960-02", "1960-03"]),
        (["1er juin 2020", "2 juil. 2020", "mardi 4 AOUT 2020"], ["2020-06-01", "2020-07-02", "2020-08-04"]),
        (["3 MAYIS 2020", "4 N\u0130SAN 2020", "5 Şubat 2020"], ["2020-05-03", "2020-04-04", "2020-02-05"]),
        (["3 de enero de 2020", "abril de 2021"], ["2020-01-03", "2021-04-01"]),
        (["3 марта 2020 \u0433.", "январь 2021"], ["2020-03-03", "2021-01-01"]),
        (["3. März 2020 12:00 +12", "4. Okt. 2020"], ["2020-03-03", "2020-10-04"]),
        (["2020. március 3.", "2020. június 4."], ["2020-03-03", "2020-06-04"]),
        (["3 tháng 3, 2020", "4 tháng 11, 2020"], ["2020-03-03", "2020-11-04"]),
        (["3 marras 2020", "4 maalis 2020"], ["2020-11-03", "2020-03-04"]),
        (["3 listopada 2020", "4 stycznia 2020"], ["2020-11-03", "2020-01-04"]),
        (["3 listopada 2020", "4 siječnja 2020"], ["2020-10-03", "2020-01-04"]),
    ],
)
def test_periods_and_month_names(cells, dates):
    schema, values = fitted(cells)
    assert_array_equal(values, days(*dates))
    assert_array_equal(read(schema, cells[:1]), days(dates[0]))


def test_a_month_that_languages_dispute_is_refused_and_labels_are_no_dates():
    with pytest.raises(ValueError, match=r"'3 listopada 2020'.*ambiguous.*hr, pl"):
        fitted(["3 listopada 2020", "4 listopada 2021"])
    for labels in (["Spring 2020", "Fall 2020"], ["Set 2001", "Set 2002"], ["1234M05", "1235M06"]):
        assert fitted(labels * 2)[0].columns[0].kind == "category"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["2h 30m", "45m", "-1h 15m", "2 hrs 6 mins", "2h30", "0"], [2.5, 0.75, -1.25, 2.1, 2.5, 0]),
        (["13:45", "38:30:00", "-1:30:00", "25:15", "100:00:00"], [13.75, 38.5, -1.5, 25.25, 100]),
        (["1 day 02:00:00", "2 days, 0:30:00", "-1 days +22:00:00", "1w 2d"], [26, 48.5, -2, 216]),
        (["PT2H30M", "PT1.5H", "P1DT2H", "-PT120M"], [2.5, 1.5, 26, -2]),
        (["04:36.6", "04:30", "1:02:30.0"], [4.61, 4.5, 62.5]),
        (["45:30", "59:30", "1:02:30"], [45.5, 59.5, 62.5]),
        (["30 min", "2 h"], [0.5, 2]),
    ],
)
def test_durations_in_a_column_are_on_one_scale(cells, values):
    schema, found = fitted(cells)
    assert schema.columns[0].kind == "number"
    assert_allclose(found, values)
    assert_array_equal([read(schema, [cell])[0] for cell in cells], found)


@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (["13:45", "14:00"], 25.5),
        (["2h 5m", "3h 0m"], 25.5),
        (["5 min", "7 min"], 1530),
        (pd.to_timedelta([1, 2], "h"), 25.5 / 24),
    ],
)
def test_later_durations_come_in_the_unit_of_training(cells, value):
    schema, _ = fitted(cells)
    for later in (["25:30:00"], ["1d 1h 30m"], pd.to_timedelta([1530], "min")):
        assert_allclose(read(schema, later), [value])
    for corrupt in ("P1M", "1:75:00", "1,5h 2m"):
        with pytest.raises(ValueError, match=corrupt):
            read(schema, [corrupt])


@pytest.mark.parametrize(("cells", "later"), [(["5 min", "7 min"], "1:30"), (["04:36", "05:10"], "04:36.45")])
def test_two_fields_that_may_be_hours_or_minutes_are_refused(cells, later):
    with pytest.raises(ValueError, match=later):
        read(fitted(cells)[0], [later])


@pytest.mark.parametrize(
    ("training", "cells", "alone", "option", "told"),
    [
        (DAY_FIRST, ["03/10/2023", "10/13/2023"], days("2023-10-03", "2023-10-13"),
         {"dates": "month-first"}, days("2023-03-10", "2023-10-13")),
        (["1,5", "2,5"], ["1.234", "2.5"], [1234, 2.5], {"decimal": "point"}, [1.234, 2.5]),
        (["1.5", "2.5"], ["1.234", "2,5"], [1.234, 2.5], {"decimal": "comma"}, [1234, 2.5]),
        ([1.5, 2.5], ["1.234", "2,5"], [1.234, 2.5], {"decimal": "comma"}, [1234, 2.5]),
    ],
)  # fmt: skip
def test_a_contradiction_stops_in_any_order_and_across_chunks(training, cells, alone, option, told):
    schema, _ = fitted(training)
    assert_array_equal([read(schema, [cell])[0] for cell in cells], alone)
    with pytest.raises(ValueError, match=f"{cells[0]}.*{option}.*set_params"):
        read(schema, cells)
    for (first, second), copies in [(cells, 1), (cells[::-1], 1), (cells, 1000)]:
        carried = {}
        read(schema, pd.array([first] * copies, "string[pyarrow]"), None, carried)
        with pytest.raises(ValueError, match=f"{cells[0]}.*{cells[1]}.*{option}"):
            read(schema, [second], None, carried)
    assert_array_equal(read(schema, cells, option), told)


def test_other_rows_never_settle_what_training_left_open():
    with pytest.raises(ValueError, match="'03/10/2023', which is ambiguous"):
        read(fitted(["2023-01-01", "2023-01-02"])[0], ["03/10/2023", *DAY_FIRST])
    with pytest.raises(ValueError, match=r"'1\.234', which is ambiguous.*--decimal point"):
        cells = pd.array(["2.5"] * 1000 + ["1.234"], "string[pyarrow]")
        read(fitted([1, 2])[0], cells, Choices(is_command=True, separator=";"))


def test_an_option_that_cannot_work_is_not_advised():
    with pytest.raises(ValueError, match="no --dates fits all"):
        read(fitted(DAY_FIRST)[0], ["03/10/2023", "10/13/2023", *DAY_FIRST], Choices(is_command=True))
    with pytest.raises(ValueError, match=r"'2,81'.*pass --missing") as refusal:
        fitted(["1.5", "2.25", "2,81"], Choices("point", is_command=True))
    assert "--decimal" not in str(refusal.value)


def test_a_fitted_estimator_takes_an_option():
    X = pd.DataFrame({"x": pd.date_range("2023-01-01", periods=40, freq="9D")})
    model = DropoutRegressor(8, max_iter=2, n_networks=1, random_state=0)
    model.fit(X.assign(x=X.x.dt.strftime("%d/%m/%Y")), np.arange(40.0))
    expected = model.predict(X)
    model.set_params(reading={"dates": "month-first"})
    assert_array_equal(model.predict(X.assign(x=X.x.dt.strftime("%m/%d/%Y"))), expected)


@pytest.mark.parametrize(("least", "value"), [(0, -200), (0, 999), (0, -9), (-3, -999), (0, 65535)])
def test_a_distant_target_that_may_be_real_is_asked_about(least, value):
    frame = frame_of(pd.DataFrame({"y": np.r_[least + np.arange(20) / 4, value, value]}))
    with pytest.raises(ValueError, match=f"--missing {value} .*--keep 'y'"):
        read_target(frame, 0, None, Choices(is_command=True))
    assert read_target(frame, 0, None, Choices(keep=("y",))).has.all()
    assert read_target(frame, 0, None, Choices(missing=(str(value),))).has.sum() == 20


def test_a_contradiction_is_found_in_another_block_of_a_long_frame():
    days = pd.date_range("2023-01-01", periods=40, freq="9D")
    model = DropoutRegressor(8, max_iter=2, n_networks=1, random_state=0)
    model.fit(pd.DataFrame({"x": days.strftime("%d/%m/%Y")}), np.arange(40.0))
    with pytest.raises(ValueError, match=r"row 0 .*'10/13/2023' \(row 300000 "):
        model.predict(pd.DataFrame({"x": ["03/10/2023"] + ["2023-10-03"] * 299_999 + ["10/13/2023"]}))


def test_long_codes_that_come_back_as_floats_are_refused():
    codes = [120200000000000001 + k % 3 for k in range(30)]
    schema, _ = Schema.learn(pd.DataFrame({"x": codes}))
    with pytest.raises(ValueError, match="lost their last digits"):
        schema.read(pd.DataFrame({"x": [codes[0], None]}))


@pytest.mark.parametrize(
    ("name", "step", "is_used"),
    [
        *[(name, 3, True) for name in ("acid", "Amount paid", "BID", "Atomic number")],
        *[(name, 3, False) for name in ("shop_id", "ShopID", "userid", "Order No", "id_number")],
        ("itemid", 1, False),
    ],
)
def test_a_name_counts_rows_only_by_whole_words(name, step, is_used):
    schema, _ = Schema.learn(pd.DataFrame({name: np.arange(60) * step, "x": np.arange(60) % 7}))
    assert schema.columns[0].is_used == is_used


def test_the_saved_note_names_a_sentinel_in_the_target():
    frame = frame_of(pd.DataFrame({"y": np.r_[np.arange(20) / 4, -999, -999]}))
    assert "-999 is taken as missing" in read_target(frame, 0, None, Choices(is_command=True)).note
