"""Parquet files keep their types and all their digits."""

import datetime as dt
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from thinned.tabular.io import Options, open_table
from thinned.tabular.io.parquet import frames_of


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


@pytest.mark.parametrize("compression", ["snappy", "gzip", "zstd", "brotli", "lz4"])
def test_parquet_types(compression, read):
    noon = pd.Timestamp("2024-01-31 12:00", tz="Europe/Paris")
    columns = [
        ([1, 2], "[1, 2]"),
        ({"a": 1}, "{'a': 1}"),
        (decimal.Decimal("1.10"), 1.1),
        (dt.date(9999, 12, 31), dt.datetime(9999, 12, 31)),
        (noon, noon),
        (dt.timedelta(1.5), dt.timedelta(1.5)),
        (dt.time(13, 45), "13:45:00"),
        (2**60 + 1, 2**60 + 1),
        (3, 3),
        (True, True),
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


@pytest.mark.parametrize(
    ("key", "kind"),
    [(10**37 + 1, pa.decimal128(38, 0)), (10**20 + 1, pa.decimal128(38, 10)), (2**64 - 1, pa.uint64())],
)
def test_long_keys_keep_their_digits(key, kind, read):
    table = pa.table({"key": pa.array([key, None, key - 1], kind)})
    keys = read(lambda path: parquet.write_table(table, path))[1][0]
    assert list(map(str, keys.dropna())) == [str(key), str(key - 1)]


def test_the_types_of_pandas_come_back(read):
    frame = pd.DataFrame(
        {
            "flag": pd.Categorical([True, None, False]),
            "code": pd.Categorical([10, 20, 10]),
            "month": pd.PeriodIndex(["2020-01", None, "2021-07"], freq="M"),
        }
    )
    pd.testing.assert_frame_equal(
        read(frame.to_parquet)[1],
        frame.set_axis([1, 2, 3]).set_axis(range(3), axis=1),
        check_categorical=False,
    )


@pytest.mark.parametrize("index", [pd.RangeIndex(10, 16, 2), pd.Index([7, 3, 9])])
def test_only_a_named_index_is_a_column(index, read):
    frame = pd.DataFrame({"x": [1, 2, 3]}, index)
    assert read(frame.to_parquet)[0].names == ["x"]
    table, rows = read(frame.rename_axis("id").to_parquet)
    assert (table.names, rows[1].tolist()) == (["x", "id"], list(index))


def test_rows_come_in_numbered_chunks(tmp_path):
    pd.DataFrame({"x": range(1, 11)}).to_parquet(tmp_path / "table", row_group_size=7)
    chunks = list(frames_of(tmp_path / "table", 4))
    assert max(map(len, chunks)) == 4
    assert pd.concat(chunks)[0].to_dict() == {k: k for k in range(1, 11)}


def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, read):
    frame = pd.DataFrame({"x": [1.5, None] * 20, "word": pd.Categorical(["a", "b", None, "c"] * 10)})
    good = frame.to_parquet(compression=None)
    messages = []
    for index in [*range(4, 300), *np.random.default_rng(0).integers(300, len(good), 200)]:
        damaged = bytearray(good)
        damaged[index] ^= 0xFF
        try:
            assert len(read(bytes(damaged))[1]) == len(frame)
        except ValueError as error:
            messages.append(str(error))
    assert messages
    assert all("not a readable Parquet" in message and "\n" not in message for message in messages)
    with pytest.raises(ValueError, match="not a readable Parquet"):
        read(good[:-9])
