"""Columns that tell nothing are shrunk away in a wide table, and a narrow one is left alone."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_friedman1

from thinned import DropoutRegressor
from thinned.tabular.encoding import Encoder, Style
from thinned.tabular.schema import Schema

SMALL = {"hidden_layer_sizes": 64, "n_networks": 1, "random_state": 0, "n_jobs": 1}


def predictions(X, y, **settings):
    return DropoutRegressor(**SMALL, **settings).fit(X[:1000], y[:1000]).predict(X[1000:])


def test_noise_columns_cost_less():
    X, y = make_friedman1(1500, 40, noise=1, random_state=0)
    errors = [np.std(predictions(X, y, column_decay=decay) - y[1000:]) for decay in (0, 10)]
    assert errors[1] < 0.85 * errors[0]


def test_a_narrow_table_is_left_alone():
    X, y = make_friedman1(1100, 24, random_state=0)
    assert (predictions(X, y, max_iter=3) == predictions(X, y, max_iter=3, column_decay=0)).all()


def dense(rows):
    return sparse.csr_array((rows.values, rows.columns, rows.starts), rows.shape).toarray()


def test_sources_name_the_inputs_that_each_column_moves():
    numbers = np.arange(40.0)
    frame = pd.DataFrame(
        {"same": 1, "gaps": np.where(numbers % 7, numbers, np.nan), "text": list("abcd") * 10}
    )
    frame["date"] = pd.date_range("2024-01-01", periods=40, freq="3D")
    schema, values = Schema.learn(frame)
    encoder = Encoder.learn(schema.columns, values, Style("hats", 64))
    before = dense(encoder.encode(values))
    assert len(encoder.sources) == encoder.width
    for k, name in enumerate(frame):
        after = dense(encoder.encode(schema.read(frame.assign(**{name: np.roll(frame[name], 1)}))))
        assert ((before != after).any(axis=0) == (encoder.sources == k)).all()
