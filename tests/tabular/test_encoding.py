"""Columns of every kind, as the inputs of a network."""

import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from thinned.kernels.curves import LIMIT
from thinned.tabular.columns.kinds import Date, Number
from thinned.tabular.encoding import DateBlock, Encoder, NumberBlock, SparseEncoder, Style
from thinned.tabular.parsed import Values
from thinned.tabular.saving import encoder_codec
from thinned.tabular.schema import Schema

NUMBERS = pd.Series(np.arange(60.0) % 30).mask(np.arange(60) == 7)
FLAGS = (NUMBERS % 2).astype("boolean")
WORDS = (NUMBERS % 3).map({0: "ash", 1: "elm", 2: "oak"}).astype(object)
SPANS = pd.to_timedelta(NUMBERS, "D")
DATES = pd.Timestamp("2020-01-01") + SPANS * 9


def arrow(values, kind=None):
    array = pa.array(values, from_pandas=True)
    return pd.Series(pd.arrays.ArrowExtensionArray(array if kind is None else array.cast(kind)))


def dense(features):
    if isinstance(features, np.ndarray):
        return features
    result = np.zeros(features.shape)
    rows = np.repeat(np.arange(len(result)), np.diff(features.starts))
    np.add.at(result, (rows, features.columns), features.values)
    return result


def encoded_table(train, later=None):
    schema, values = Schema.learn(train)
    encoder = Encoder.learn(schema.columns, values, Style())
    return dense(encoder.encode(schema.read(train if later is None else later)))


def encoded(train, later=None):
    return encoded_table(*(pd.DataFrame({"x": x}) for x in (train, train if later is None else later)))


def naive_numbers(block, row):
    """One row's inputs, a number at a time."""
    inputs = []
    for column, centre, scale in zip(block.columns, block.centres, block.scales, strict=True):
        z = (row[column] - centre) / scale
        inputs.append(np.sign(z) * min(4 + np.log(abs(z) - 3), 10) if abs(z) > 4 else z)
    inputs += [np.isnan(row[column]) for column in block.flagged]
    ends = np.cumsum(block.knot_counts)
    for column, start, end in zip(block.curved, ends - block.knot_counts, ends, strict=True):
        x, knots, ranks = row[column], block.knots[start:end], block.ranks[start:end]
        inputs.append(np.interp(x, knots, ranks))
        if block.steps:
            gaps = len(knots) - 1
            passed = [np.interp(x, knots[k : k + 2], [0, 1]) for k in range(gaps)]
            inputs += [(passed[k] - (k < np.abs(ranks).argmin())) * 2 / gaps**0.5 for k in range(gaps)]
        else:
            inputs += [np.interp(x, knots, peak) / 2 for peak in np.eye(len(knots))]
    return np.nan_to_num(np.array(inputs, float))


@pytest.mark.parametrize("style", ["hats", "steps", "plain"])
def test_numbers_against_a_naive_twin(style):
    random = np.random.default_rng(0)
    train = np.stack([random.normal(size=400), random.lognormal(size=400), np.arange(400) % 5], axis=1)
    train[::9, 1] = np.nan
    later = np.vstack([train[:30], random.normal(size=(30, 3)) * 20, [[np.nan] * 3, [1e300, -1e300, 0]]])
    encoder = Encoder.learn([Number(name) for name in "abc"], Values(train), Style(style))
    (block,) = encoder.blocks
    assert (block.flagged.tolist(), len(block.curved)) == ([1], 0 if style == "plain" else 3)
    expected = [naive_numbers(block, row) for row in later]
    for each in (encoder, encoder_codec().decode(encoder_codec().encode(encoder), "encoder", {})):
        assert_allclose(dense(each.encode(Values(later))), expected, atol=1e-6)


def test_the_parts_of_dates_against_the_calendar():
    def flags(days):
        if np.isnan(days):
            return [*[1] + [0] * 12, *[1] + [0] * 7, *[1] + [0] * 24]
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(hours=round(days * 24))
        parts = (13, moment.month), (8, moment.weekday() + 1), (25, moment.hour + 1)
        return np.concatenate([np.eye(size)[index] for size, index in parts])

    days = np.append(np.random.default_rng(0).integers(-(10**7), 10**7, 600) / 24, [np.nan] * 2)
    values = Values(days[:, None])
    block = DateBlock.learn({0: Date("x")}, values, Style())
    assert_array_equal(dense(Encoder([block]).encode(values))[:, : 13 + 8 + 25], list(map(flags, days)))


def test_a_day_in_the_year_has_one_flag_in_leap_years_and_others():
    dates = pd.date_range("1896-01-01", "1903-12-31")  # 1900 is no leap year, so 29 February comes once.
    values = Values(dates.to_numpy().astype("M8[D]").astype(float)[:, None])
    block = DateBlock.learn({0: Date("x")}, values, Style())
    expected = pd.get_dummies(dates.strftime("%m-%d")).drop(columns="02-29")
    assert_array_equal(dense(Encoder([block]).encode(values))[:, 12 + 7 :], expected)


@pytest.mark.parametrize(
    ("frequency", "rows", "has_flags"), [("MS", 240, False), ("8h", 4 * 3 * 365, False), ("30min", 999, True)]
)
def test_a_day_needs_many_years_or_rows_and_must_not_repeat_the_month(frequency, rows, has_flags):
    dates = pd.date_range("2001-01-01", periods=rows, freq=frequency)
    values = Values(dates.to_numpy().astype("M8[D]").astype(float)[:, None])
    assert ("day_in_year" in DateBlock.learn({0: Date("x")}, values, Style()).parts) == has_flags


@pytest.mark.parametrize("width", [1, 500])
def test_a_sentinel_does_not_stretch_the_scale(width):
    train = np.random.default_rng(0).normal(size=(200, width))
    train[:3] = 999_999
    block = NumberBlock.learn({k: Number(str(k)) for k in range(width)}, Values(train), Style())
    assert (dense(Encoder([block]).encode(Values(train)))[3:, :width].std(axis=0) > 0.35).all()


def test_a_grown_encoder_keeps_the_old_inputs_and_adds_the_new():
    first = pd.DataFrame({"w": list("aabbc"), "n": 1.0})
    later = pd.DataFrame({"w": list("azzbq"), "n": [1.0, 2, 1, 2, 1]})
    schema, values = Schema.learn(first)
    old = Encoder.learn(schema.columns, values, Style())
    wider = schema.extended(later)
    new, indices = old.grown(wider.columns, wider.read(later), Style())
    assert indices.tolist() == [0, 1, 2, 2, -1]  # z starts from the weights of the rare values
    inputs = dense(new.encode(wider.read(later)))
    assert_array_equal(inputs[:, :4], np.eye(4)[[0, 2, 2, 1, 3]])
    assert_array_equal(inputs[:, 4] > 0, later.n > 1)

    narrow = SparseEncoder.learn(Values(sparse.csr_array([[0, 2, 0, 4]] * 2)))
    batch = Values(sparse.csr_array([[5, 6, 0, 0]] * 2))
    grown, indices = narrow.grown(batch)
    assert (indices.tolist(), dense(grown.encode(batch)).tolist()) == ([-1, 0, 1], [[1, 3, 0]] * 2)


SAME = {
    "Int64": (NUMBERS, NUMBERS.astype("Int64")),
    "UInt8": (NUMBERS, NUMBERS.astype("UInt8")),
    "Float32": (NUMBERS, NUMBERS.astype("Float32")),
    "float16": (NUMBERS, NUMBERS.astype("float16")),
    "sparse": (NUMBERS, NUMBERS.astype(pd.SparseDtype(float, 0))),
    "objects with NA": (NUMBERS, NUMBERS.astype("Int64").astype(object)),
    "decimals": (NUMBERS, NUMBERS.map(decimal.Decimal, na_action="ignore")),
    "numbers as text": (NUMBERS, NUMBERS.astype("string")),
    "arrow int": (NUMBERS, arrow(NUMBERS, pa.int16())),
    "arrow decimal": (NUMBERS, arrow(NUMBERS, pa.decimal128(9, 2))),
    "timedelta": (NUMBERS, SPANS),
    "timedelta objects": (NUMBERS, SPANS.astype(object)),
    "arrow duration": (NUMBERS, arrow(SPANS)),
    "boolean": (NUMBERS % 2, FLAGS),
    "boolean objects": (NUMBERS % 2, FLAGS.astype(object)),
    "arrow bool": (NUMBERS % 2, arrow(FLAGS)),
    "string": (WORDS, WORDS.astype("string")),
    "padded": (WORDS, (WORDS + " ").fillna("")),
    "categorical": (WORDS, WORDS.astype(pd.CategoricalDtype(["oak", "unused", "elm", "ash"], True))),
    "arrow string": (WORDS, arrow(WORDS)),
    "arrow dictionary": (WORDS, arrow(WORDS.astype("category"))),
    "whole categories": ((NUMBERS % 3).astype("category"), (NUMBERS % 3).astype("Int8").astype("category")),
    "seconds": (DATES, DATES.dt.as_unit("s")),
    "zone": (DATES, DATES.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "period": (DATES, DATES.dt.to_period("D")),
    "date objects": (DATES, DATES.dt.date),
    "dates as text": (DATES, DATES.dt.strftime("%Y-%m-%d")),
    "arrow date": (DATES, arrow(DATES, pa.date32())),
    "arrow zone": (DATES, arrow(DATES.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"))),
}


@pytest.mark.parametrize("name", SAME)
def test_the_dtype_does_not_change_the_encoding(name):
    plain, other = SAME[name]
    expected = encoded(plain)
    assert len(np.unique(expected, axis=0)) == plain.nunique(dropna=False)
    for train, later in ((other, other), (plain, other), (other, plain)):
        assert_allclose(encoded(train, later), expected, atol=1e-6)
    assert_allclose(encoded(other, other[7:8]), expected[7:8])  # a missing value alone has no type


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([[1], [2, 3]] * 4),
        arrow([[1], [2, 3]] * 4),
        arrow([datetime.time(9), datetime.time(17)] * 4),
        pd.Series(pd.cut([1, 9] * 4, 2)),
        pd.Series([1, "one"] * 4),
        pd.Series([np.inf, 1] * 4, dtype="category"),
        pd.Series(["2020-01-01", "9999-12-31"] * 4),
    ],
)
def test_odd_cells_are_told_apart(values):
    assert len(np.unique(encoded(values), axis=0)) == 2


@pytest.mark.parametrize(("plain", "word"), [(NUMBERS, "unknown"), (DATES, "never"), (DATES, "0000-00-00")])
def test_a_stray_word_is_missing_with_a_warning_and_a_new_one_is_refused(plain, word):
    text = plain.astype("string").fillna(word)
    with pytest.warns(UserWarning, match="taken as missing"):
        assert_allclose(encoded(text), encoded(plain))
    with pytest.raises(ValueError, match=f"'x'.*row 7 has '{word}'"):
        encoded(plain, text)


def test_a_date_depends_on_neither_its_neighbour_nor_the_clock_nor_its_distance():
    def days(cells):
        return Schema([Date("x")]).read(pd.DataFrame({"x": cells})).numbers[:, 0].tolist()

    assert days(["1970-01-02T00:00+06:00", "1970-01-02 00:00"]) == [0.75, 1]
    assert days(np.array(["9999-12-31"], "datetime64[s]")) == [2_932_896]
    with pytest.raises(ValueError, match="row 1 has 'today'"):
        days(["1970-01-02", "today"])


def test_a_frame_read_back_from_csv_is_encoded_the_same():
    frame = pd.DataFrame({"n": NUMBERS, "f": FLAGS, "w": WORDS, "d": DATES})
    again = pd.read_csv(io.StringIO(frame.to_csv(index=False)))
    assert_array_equal(encoded_table(frame, again), encoded_table(frame))


def test_unseen_categories_join_the_rare_ones_or_set_no_flag():
    assert encoded(list("aabbc"), list("acz")).tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 1]]
    assert encoded(list("aabb"), list("bz")).tolist() == [[0, 1], [0, 0]]


def test_constant_empty_and_identifier_columns_are_left_out():
    frame = pd.DataFrame({"x": NUMBERS, "c": 3, "w": "a", "e": None, "id": [f"r{k}" for k in range(60)]})
    assert_array_equal(encoded_table(frame), encoded(NUMBERS))


def test_an_outlier_neither_flattens_the_other_rows_nor_swamps_the_network():
    values = np.random.default_rng(0).normal(size=1000)
    values[0] = 1e300
    result = encoded(values)
    assert np.abs(result).max() == LIMIT
    assert result[1:, 0].std() > 0.5


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_unit_of_a_number_does_not_matter(unit):
    assert_allclose(encoded(NUMBERS * unit), encoded(NUMBERS), atol=1e-5)


def test_pixels_get_one_input_each_and_keep_their_zeros():
    chance = np.random.default_rng(0)
    pixels = (chance.integers(1, 256, (80, 1000)) * (chance.random((80, 1000)) < 0.2)).astype(np.uint8)
    assert_array_equal(encoded_table(pixels) != 0, pixels != 0)


def test_a_row_is_encoded_the_same_in_any_block(monkeypatch):
    schema, values = Schema.learn(pd.DataFrame({"d": DATES, "w": WORDS}))
    encoder = Encoder.learn(schema.columns, values, Style())
    monkeypatch.setattr("thinned.tabular.encoding.block._CELLS_AT_A_TIME", 14)
    backwards = values.take(slice(None, None, -1))
    parts = [block.entries_in_chunks(backwards) for block in encoder.blocks]
    assert_array_equal(dense(encoder.joined(parts, values.rows)), dense(encoder.encode(values))[::-1])


@pytest.mark.parametrize(("bad", "message"), [([1, np.inf], "infinity in row 1"), ([1j, 2], "Complex")])
def test_bad_numbers_are_refused_in_training_and_later(bad, message):
    with pytest.raises(ValueError, match=message):
        encoded(bad)
    with pytest.raises(ValueError, match=message):
        encoded([1.0, 2.0], bad)


def test_sparse_columns_are_scaled_and_the_callers_matrix_is_left_alone():
    X = sparse.csr_array((np.float32([4, 1, 3, np.nan, -4]), [2, 0, 0, 0, 2], [0, 3, 5]), (2, 4))
    parts = [part.copy() for part in (X.data, X.indices, X.indptr)]
    encoder = SparseEncoder.learn(Values(X))
    assert_allclose(dense(encoder.encode(Values(X)))[:, 1], [1, -1])
    assert dense(encoder.encode(Values(sparse.csr_array([[0, 5, 2, 5]])))).tolist() == [[0, 0.5]]
    for before, after in zip(parts, (X.data, X.indices, X.indptr), strict=True):
        assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [(["\udcff", "a"], object), (["\udcff", [1]], object), ([(1,), 2], "category")],
    ids=repr,
)
def test_cells_that_pandas_cannot_hash_or_store_as_text(cells, dtype):
    frame = pd.DataFrame({"x": pd.Series(cells * 2, dtype=object).astype(dtype)})
    rows = encoded_table(frame)
    assert rows.tolist() in ([[1, 0], [0, 1]] * 2, [[0, 1], [1, 0]] * 2)


def test_a_whole_number_too_large_for_a_float():
    with pytest.raises(ValueError, match=r"'x'.*too large for float64"):
        encoded_table(pd.DataFrame({"x": pd.Series([1, 10**400], dtype=object)}))


def test_limits():
    # Only a level with a thousandth of the rows has a flag, unless the column has few levels.
    assert encoded([f"w{k // 2}" for k in range(2400)] + ["a", "b"] * 3).shape[1] == 3
    assert encoded([f"w{k // 2}" for k in range(198)] + ["a"] * 3000).shape[1] == 100
    with pytest.raises(ValueError, match="limit of 100,000"):
        encoded_table(np.zeros((2, 100_001)))
    with pytest.raises(ValueError, match="limit of 1,000,000"):
        SparseEncoder.learn(Values(sparse.csr_array(np.ones((1, 1_000_001)))))
