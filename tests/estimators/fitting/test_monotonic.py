"""Monotonic constraints hold on tables whose targets contradict them."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import thinned
from onnx_runs import runner
from thinned import DropoutClassifier, DropoutRegressor, nn, optim
from thinned.optim.signs import Signs

CONSTRAINTS = {"amount": 1, "code": -1, "day": 1}
FAR = [-1e30, -1e6, -1000, -999, -998, -60, 1e3, 1e6, 1e30]
GRIDS = {
    "amount": np.sort([*np.linspace(-4, 30, 60), *FAR]),
    "code": np.sort([*np.arange(0, 120, 1.5), *FAR]),
    "day": pd.to_datetime("2019-06-01") + pd.to_timedelta(np.arange(0, 900, 11), "D"),
}
SETTINGS = [
    {"effort": "quick", "max_iter": "auto"},
    {"max_iter": 3},
    {"hidden_layer_sizes": (9, 70, 5), "activation": "tanh"},
    {"hidden_layer_sizes": (), "solver": "sgd"},
    {"hidden_layer_sizes": 1},
    {"hidden_layer_sizes": (16, 16), "dropout_kind": "dropconnect"},
    {"hidden_layer_sizes": (16, 16), "dropout_kind": "alpha", "activation": "selu"},
    {"hidden_layer_sizes": (16, 16), "dropout_kind": "node", "input_dropout": 0.2},
]


def table(seed, rows=360):
    """It has a sentinel, missing values, codes with effects of their own, and a weekly cycle."""
    random = np.random.default_rng(seed)
    days = random.integers(500, size=rows)
    X = pd.DataFrame(
        {
            "amount": random.lognormal(size=rows),
            "code": random.permutation(rows) % 120,
            "day": pd.to_datetime("2020-01-01") + pd.to_timedelta(days, "D"),
            "free": random.normal(size=rows),
            "colour": random.choice(["red", "green", "blue"], rows),
        }
    )
    y = np.sin(3 * X.amount) + X.free * X.amount.clip(0, 2) + random.normal(size=120)[X.code] + (days % 7 > 4)
    X.loc[:20, "amount"] = -999
    X.loc[21:40, "amount"] = np.nan
    return X, y.to_numpy()


def assert_monotonic(predict, X):
    for name, direction in CONSTRAINTS.items():
        grid = GRIDS[name]
        rows = X.iloc[np.repeat(np.arange(0, len(X), 30), len(grid))]
        curves = predict(rows.assign(**{name: np.resize(grid, len(rows))}))
        curves = curves.reshape(len(rows) // len(grid), len(grid), -1)
        assert (direction * np.diff(curves, axis=1)).min() >= -1e-6 * np.abs(curves).max()


def small(kind=DropoutRegressor, **settings):
    usual = {"monotonic_cst": CONSTRAINTS, "n_networks": 2, "max_iter": 6, "learning_rate_init": 0.02}
    return kind(random_state=0, **usual | settings)


@pytest.mark.parametrize(("seed", "settings"), list(enumerate(SETTINGS)))
def test_no_violation_on_random_tables(seed, settings):
    X, y = table(seed)
    if seed % 3 == 1:
        model = small(DropoutClassifier, **settings).fit(X, y > 0)
        assert_monotonic(lambda rows: model.predict_proba(rows)[:, 1], X)
    elif seed % 3 == 2:
        assert_monotonic(small(loss="poisson", **settings).fit(X, np.exp(y / 2)).predict, X)
    else:
        assert_monotonic(small(**settings).fit(X, np.column_stack([y, -y])).predict, X)


def test_the_check_finds_a_free_model_out():
    X, y = table(0)
    with pytest.raises(AssertionError):
        assert_monotonic(small(hidden_layer_sizes=16, monotonic_cst=None).fit(X, y).predict, X)


def test_it_holds_through_time_order_saving_and_further_training(tmp_path):
    X, y = table(0)
    small(hidden_layer_sizes=16).fit(X, y, times=X.day).save(tmp_path / "model")
    model = thinned.load(tmp_path / "model")
    assert_monotonic(model.predict, X)
    thinned.export_onnx(model, tmp_path / "model.onnx")
    run = runner(tmp_path / "model.onnx")
    assert_monotonic(lambda rows: run(rows)["prediction"], X)
    X, y = table(1)
    assert_monotonic(model.set_params(warm_start=True).fit(X, -y).predict, X)
    assert_monotonic(model.partial_fit(X.assign(colour="black"), -y).predict, X)
    with pytest.raises(ValueError, match="cannot change"):
        model.set_params(monotonic_cst={"amount": -1}).fit(X, y)


def test_a_column_that_starts_constant_is_constrained_once_it_varies():
    X, y = table(0)
    model = small(hidden_layer_sizes=16).partial_fit(X.assign(amount=1.0), y)
    assert_monotonic(model.partial_fit(X, y).partial_fit(X, y).predict, X)


def test_a_sparse_matrix():
    X = sparse.random_array((300, 200), density=0.02, format="csr", rng=0)
    directions = np.resize([1, -1, 0], 200)
    model = small(hidden_layer_sizes=16, monotonic_cst=directions).fit(X, X @ -directions)
    changes = model.predict(np.eye(200)) - model.predict(np.zeros((1, 200)))
    assert (changes * directions).min() >= -1e-6


def test_it_learns_concave_effects_interactions_and_free_missing_values():
    a, b, c = np.random.default_rng(0).uniform(size=(3, 600))
    y = np.sqrt(a) * (1 + 2 * (c > 0.5)) - b**3
    a[:60] = np.nan
    y[:60] = -2
    X = np.column_stack([a, b, c])
    model = small(hidden_layer_sizes=(32, 32), dropout=0.0, max_iter=40, monotonic_cst=[1, -1, 0])
    assert model.fit(X, y).score(X, y) > 0.97


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": {"colour": 1}}, "'colour' is a category"),
        ({"monotonic_cst": {"amout": 1}}, "'amout'"),
        ({"monotonic_cst": {"free": 2}}, "2 for 'free'"),
        ({"monotonic_cst": [1, 0]}, "5 features"),
        ({"activation": "gelu"}, "gelu"),
        ({"monotonic_cst": {"Amount": 1}}, "Did you mean 'amount'"),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        small(**settings).fit(*table(0))


def test_several_classes_are_refused():
    X, _ = table(0)
    with pytest.raises(ValueError, match="3 classes"):
        small(DropoutClassifier).fit(X, X.colour)
    with pytest.raises(ValueError, match="2 labels"):
        small(DropoutClassifier).fit(X, np.column_stack([X.free > 0, X.free > 1]))


@pytest.mark.parametrize("width", [3, 200])
def test_a_step_is_the_free_step_and_then_a_projection(width):
    random = np.random.default_rng(0)
    signs = Signs(np.resize([1, 0, -1], 7), np.resize([1, -1, 0, np.nan], width))
    start = random.normal(size=(width, 7))
    layer = nn.Linear(7, width, init=lambda *_: start)
    optimizer = optim.SGD([layer.weight], lr=0.5)
    optimizer.keep_signs(layer.weight, signs)
    layer(np.ones((1, 7))).sum().backward()
    optimizer.step()
    free = start - 0.5
    is_allowed = (signs.inputs == 0) | np.isnan(signs.outputs)[:, None]
    is_allowed |= np.outer(signs.outputs, signs.inputs) * free > 0
    np.testing.assert_allclose(layer.weight.data, free * is_allowed, atol=1e-6)
    np.testing.assert_allclose(signs.projected(free), free * is_allowed, atol=1e-6)
