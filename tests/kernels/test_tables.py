"""A table's batches in the engine, against float64 products with the encoder's full inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thinned
from thinned import Model, nn, optim, prng
from thinned.estimators.fitting.features import FeatureStore
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.planner.tables import NUMBERS
from thinned.tabular.encoding import Encoder, Style
from thinned.tabular.schema import Schema

N = 300
ROWS = np.random.default_rng(0).permutation(N)[:203]
FOLD = Fold(ROWS, ROWS[:0])


def frame(rows, spread):
    rng = np.random.default_rng(rows)
    columns = {f"normal {k}": rng.normal(size=rows) * spread for k in range(9)}
    columns["missing"] = np.where(rng.random(rows) < 0.2, np.nan, rng.exponential(size=rows))
    columns["mostly zero"] = rng.poisson(0.4, rows)
    columns["mostly most"] = -rng.poisson(0.1, rows)
    columns["sentinel"] = np.where(rng.random(rows) < 0.1, -999, rng.normal(size=rows))
    return pd.DataFrame({**columns, "flag": rng.random(rows) < 0.3, "kind": rng.choice(list("abc"), rows)})


def table(numbers, columns=slice(None), is_open=None):
    """Rows that pass the range of training: as the engine takes them, and in float64."""
    schema, training = Schema.learn(frame(2000, 1).iloc[:, columns])
    encoder = Encoder.learn(schema.columns, training, Style(numbers))
    values = schema.read(frame(N, 3).iloc[:, columns])
    full = encoder.encode(values)
    full = np.float64(full if isinstance(full, np.ndarray) else full.dense())[ROWS]
    mask = is_open and is_open(encoder.sources)
    rows = FeatureStore(Rows(values, np.zeros(N)), cross_fitter=None).inputs(encoder, FOLD, ROWS, mask)
    return encoder, rows, full if mask is None else full * mask


def check_step(layers, rows, full_inputs, **optimizer):
    """One step of plain gradient descent on all the rows."""
    linear = layers[-1]
    weight = np.float64(linear.weight.data)
    bias = np.float64(linear.bias.data)
    y = np.random.default_rng(1).normal(size=(len(ROWS), linear.n_out))
    model = Model(layers)
    model.compile(optim.SGD(model.network.leaves(), 10.0, **optimizer), "mse", batch_size=256)
    model.train(rows, y, epochs=1, shuffle=False, verbose=False)
    x = full_inputs()
    dz = 2 * (x @ weight.T + bias - y) / y.size
    assert_allclose(linear.weight.data, weight - 10 * dz.T @ x, atol=2e-5)
    assert_allclose(linear.bias.data, bias - 10 * dz.sum(axis=0), atol=2e-5)


@pytest.mark.parametrize("outputs", [5, 130])
@pytest.mark.parametrize(
    ("numbers", "columns"),
    [("steps", slice(None)), ("hats", slice(None)), ("plain", slice(None)), ("plain", slice(13))],
)
def test_the_product_and_its_gradient_are_those_of_the_full_inputs(numbers, columns, outputs):
    encoder, rows, full = table(numbers, columns)
    linear = nn.Linear(encoder.width, outputs)
    assert_allclose(Model([linear]).predict(rows), full @ linear.weight.data.T + linear.bias.data, atol=5e-6)
    check_step([linear], rows, lambda: full)


def test_plain_numbers_of_many_rows_are_encoded_in_the_engine_too(monkeypatch):
    monkeypatch.setattr("thinned.estimators.fitting.features._MAX_STORED_ROWS", 0)
    encoder, rows, full = table("plain", slice(13))
    assert [part.shape.kind for part in rows.parts] == [NUMBERS]
    check_step([nn.Linear(encoder.width, 130)], rows, lambda: full)


def test_a_gradient_that_is_stored_is_the_same():
    encoder, rows, full = table("steps")
    check_step([nn.Linear(encoder.width, 130)], rows, lambda: full, clip_norm=1e9)


@pytest.mark.parametrize("by_columns", [True, False])
def test_dropout_masks_the_full_inputs(by_columns):
    encoder, rows, full = table("steps")
    dropout = nn.ColumnDropout(encoder.sources, 0.25) if by_columns else nn.Dropout(0.25)
    check_step([dropout, nn.Linear(encoder.width, 130)], rows, lambda: full * dropout.last_mask / 0.75)
    assert 0.2 < 1 - dropout.last_mask.mean() < 0.3


def test_closed_columns_keep_their_weights():
    encoder, rows, full = table("steps", is_open=lambda sources: sources % 2 == 0)
    linear = nn.Linear(encoder.width, 130)
    closed = encoder.sources % 2 == 1
    before = linear.weight.data[:, closed].copy()
    check_step([linear], rows, lambda: full)
    assert_array_equal(linear.weight.data[:, closed], before)


def test_shuffled_batches_train_as_the_full_inputs_do_with_the_same_bits_on_any_threads():
    encoder, rows, full = table("steps")

    def trained(x, threads):
        before = thinned.get_num_threads()
        thinned.set_num_threads(threads)
        try:
            with prng.using(prng.PCG32(0)):
                model = Model([nn.Linear(encoder.width, 512), nn.Tanh(), nn.Linear(512, 1)])
                model.compile("sgd", "mse", lr=0.01, batch_size=150)
                model.train(x, full[:, :1], epochs=2, verbose=False)
        finally:
            thinned.set_num_threads(before)
        return model.layers[0].weight.data

    weights = trained(rows, 1)
    assert_allclose(weights, trained(full, 1), atol=1e-6)
    assert_array_equal(trained(rows, 3), weights)
