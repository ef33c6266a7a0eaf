"""Numbers that are codes get target statistics, and measurements do not."""

import numpy as np
import pandas as pd
import pytest

from helpers import assert_close
from onnx_runs import runner
from thinned import DropoutRegressor, export_onnx, load
from thinned.estimators import targets as tasks
from thinned.estimators.fitting.cross_fitting import CrossFitter
from thinned.estimators.fitting.rows import Rows
from thinned.serialization.codec import ListOf
from thinned.tabular.columns.kinds import Number
from thinned.tabular.encoding import Encoder, StatisticsBlock, Style, repeated
from thinned.tabular.parsed import Values
from thinned.tabular.saving import encoder_codec

SMALL = {"hidden_layer_sizes": (32,), "n_networks": 2, "max_iter": 6, "learning_rate_init": 0.02}
SMALL |= {"dropout": 0.0, "random_state": 0, "n_jobs": 1}
PLACES = 44 + np.arange(600) * 0.0001
IDENTIFIERS = 1e9 + np.arange(600) * 7  # Many are equal in float32.


def table(values):
    """A matrix, and targets with an effect of 1 for each value of its first column and noise of 0.5."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(values), size=5000)
    X = np.stack([values[codes], rng.normal(size=5000).round(2)], axis=1)
    return X, rng.normal(size=len(values))[codes] + rng.normal(0, 0.5, 5000)


def statistics(model):
    blocks = model.fitted_.ensemble.fold_ensembles[0].encoder.blocks
    return [block for block in blocks if isinstance(block, StatisticsBlock)]


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.mark.parametrize("noise", [0, 0.1, 3])
@pytest.mark.parametrize("effect", [np.zeros_like, np.exp, np.sign, np.floor, lambda x: np.sin(20 * x)])
def test_a_rounded_measurement_has_no_effects_of_its_own(effect, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000).round(2)
    y = effect(x) + noise * rng.standard_t(3, len(x))
    assert not repeated.has_own_effects(x, y[:, None], np.ones(len(x)), np.arange(len(x)) % 2)


@pytest.mark.parametrize("values", [PLACES, IDENTIFIERS], ids=["places", "identifiers"])
def test_codes_are_learned_explained_saved_and_exported(values, tmp_path):
    X, y = table(values)
    X[:3, 0] = values[5] + 0.00005, np.nan, values[-1] + 0.003
    model = DropoutRegressor(**SMALL).fit(X[:4000], y[:4000])
    assert rmse(model, X[4000:], y[4000:]) < 0.62  # It is 1.12 without the codes.
    explanation = model.explain(X[:50])
    assert_close(explanation.values.sum(axis=1) + explanation.base_values, model.predict(X[:50]), 1e-3)

    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))
    (block,) = statistics(loaded)
    assert block.columns.tolist() == [0]
    distinct, counts = np.unique(X[:4000, 0][~np.isnan(X[:4000, 0])], return_counts=True)
    np.testing.assert_allclose(block.numbers[0], distinct[counts > 1], rtol=0, atol=1e-5)
    assert not block.inputs(repeated.codes_among(block.numbers[0], X[:3, :1])).any()

    export_onnx(model, tmp_path / "model.onnx")
    assert_close(runner(tmp_path / "model.onnx")(X[:600])["prediction"], model.predict(X[:600]), 1e-4)
    if values is PLACES:
        assert_close(model.predict(X.astype(np.float32)), model.predict(X), 2e-2)


def test_dates_copies_and_values_within_one_group_get_no_statistics():
    X, y = table(np.arange(600.0))
    model = DropoutRegressor(**SMALL | {"max_iter": 1})
    assert statistics(model.fit(X, y))
    assert not statistics(model.fit(X, y, groups=X[:, 0]))
    assert not statistics(model.fit(pd.DataFrame({"day": pd.to_datetime(X[:, 0], unit="D")}), y))
    copies = np.random.default_rng(0).integers(1000, size=4000)
    assert not statistics(model.fit(np.random.default_rng(1).normal(size=(1000, 2))[copies], y[copies]))


def test_more_training_keeps_the_values_that_fit_found():
    X, y = table(PLACES)
    assert not statistics(DropoutRegressor(**SMALL).partial_fit(X, y))
    model = DropoutRegressor(**SMALL, warm_start=True).fit(X[:3000], y[:3000])
    (before,) = statistics(model)
    model.set_params(max_iter=1, learning_rate_init=1e-3).fit(X[:500], y[:500])
    model.partial_fit(X[3000:4000], y[3000:4000])
    (after,) = statistics(model)
    np.testing.assert_array_equal(after.numbers[0], before.numbers[0])
    assert (
        after.counts.sum()
        == before.counts.sum() + np.isin(X[3000:4000, 0].astype("f4"), before.numbers[0]).sum()
    )
    assert rmse(model, X[4000:], y[4000:]) < 0.65


def test_the_encoders_of_a_file_share_their_statistics():
    X, y = table(PLACES)
    rows = Rows(Values(X), y[:, None])
    fitter = CrossFitter(tasks.regression(rows.targets), rows, slice(None))
    columns = [Number("place"), Number("size")]
    encoders = [Encoder.learn(columns, rows.values, Style(numbers)) for numbers in ("plain", "steps")]
    state = ListOf(encoder_codec()).encode([fitter.completed(each, columns) for each in encoders])
    first, second = ListOf(encoder_codec()).decode(state, "encoders", {})
    assert isinstance(first.blocks[-1], StatisticsBlock)
    assert first.blocks[-1] is second.blocks[-1]


def test_an_unseen_value_keeps_the_trend_of_its_neighbours():
    X, y = table(np.arange(200.0))
    model = DropoutRegressor(**SMALL).fit(X, X[:, 0] / 50 + 0.4 * y)
    assert statistics(model)
    assert rmse(model, X + np.array([0.5, 0]), X[:, 0] / 50) < 0.3  # The trend's standard deviation is 1.15.


@pytest.mark.parametrize("log_link", [False, True])
def test_the_inputs_show_a_values_own_effect_without_the_trend(log_link):
    codes = np.repeat(np.arange(640), 2)[:, None]
    own = np.where(codes % 2, 0.2, -0.2)
    y = np.exp(codes / 200 + own) if log_link else codes / 200 + own
    block = StatisticsBlock.empty([0], 1, log_link, {0: np.arange(640.0)}).updated(codes, y, np.ones(1280))
    assert np.corrcoef(block.inputs(codes)[:, 0], own[:, 0])[0, 1] > 0.99
