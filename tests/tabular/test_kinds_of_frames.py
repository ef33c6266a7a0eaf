"""Whatever has names for its columns is matched by them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from thinned import DropoutRegressor
from thinned.tabular.frames import as_pandas, frame_of, listed

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)) * [1, 5], columns=["a", "b"])


def offering(protocol):
    """An object of an unknown library, which has nothing but that method."""
    return lambda frame: type("Other", (), {protocol: getattr(pa.table(frame), protocol)})()


KINDS = {
    "polars": pl.from_pandas,
    "table": pa.table,
    "batch": pa.RecordBatch.from_pandas,
    "reader": lambda frame: pa.table(frame).to_reader(7),
    "stream": offering("__arrow_c_stream__"),
    "interchange": offering("__dataframe__"),
    "records": lambda frame: frame.to_records(index=False),
    "big-endian": lambda frame: np.asarray(frame.to_records(index=False, column_dtypes=">f8")),
    "list of records": lambda frame: list(frame.to_records(index=False)),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of series": lambda frame: frame.to_dict("series"),
    "list of dicts": lambda frame: frame.to_dict("records"),
    "list of series": lambda frame: [row for _, row in frame.iterrows()],
    "named tuples": lambda frame: list(frame.itertuples(index=False)),
}


def fitted(X):
    return DropoutRegressor(8, max_iter=3, n_networks=2, random_state=0).fit(X, 3 * FRAME["a"])


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_columns_are_matched_by_name(kind):
    model = fitted(kind(FRAME))
    assert model.feature_names_in_.tolist() == ["a", "b"]
    assert_array_equal(model.predict(kind(FRAME[["b", "a"]])), fitted(FRAME).predict(FRAME))
    with pytest.raises(ValueError, match="no column 'b'"):
        model.predict(kind(FRAME.rename(columns={"b": "other"})))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pl.from_pandas(FRAME).lazy(), r"X.collect\(\)"),
        ({"a": 1, "b": 2}, r"pass \[X\]"),
        ({"a": [1], "b": [2, 3]}, "one cell for each row"),
        ([{"a": 1, "b": 2}, [1, 2]], "Row 1 of X has no names"),
        (FRAME["a"], "Reshape your data"),
    ],
)
def test_what_cannot_be_matched_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        frame_of(X)


@pytest.mark.parametrize("kind", [dict, pa.table, pl.DataFrame, lambda data: pa.table(data).to_pylist()])
def test_long_integers_beside_missing_values_keep_their_digits(kind):
    first, missing = listed(frame_of(kind({"key": [2**60 + 1, None]})).columns[0])
    assert str(first) == str(2**60 + 1)
    assert pd.isna(missing)


@pytest.mark.parametrize("dtype", [pl.Object, pl.Int128])
def test_polars_types_that_arrow_lacks(dtype):
    assert listed(frame_of(pl.DataFrame({"x": pl.Series([10**30, 2], dtype=dtype)})).columns[0]) == [
        10**30,
        2,
    ]


def test_a_sparse_dictionary_of_keys_is_no_frame():
    X = sparse.dok_array(np.eye(2))
    assert as_pandas(X) is X
