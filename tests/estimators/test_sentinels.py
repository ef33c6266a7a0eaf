"""A repeated, distant value is learned well whether it is a sentinel or a price."""

import numpy as np
import pytest

from thinned import DropoutRegressor


def fitted(X, y):
    return DropoutRegressor(32, n_networks=2, max_iter=40, effort="quick", random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def missing():
    """Rows, their targets, and a model for NaN and one for -888.8 in half of the first column."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 2))
    X[::2, 0] = np.nan
    y = 2 * np.nan_to_num(X[:, 0], nan=0.5) + X[:, 1] + rng.normal(0, 0.3, len(X))
    return X, y, fitted(X[:800], y[:800]), fitted(np.float32(np.nan_to_num(X[:800], nan=-888.8)), y[:800])


def test_a_sentinel_is_as_accurate_as_nan(missing):
    X, y, with_nan, with_sentinel = missing
    score = with_sentinel.score(np.nan_to_num(X[800:], nan=-888.8), y[800:])
    assert score > with_nan.score(X[800:], y[800:]) - 0.01 > 0.9


def test_a_sentinel_is_familiar_and_hides_no_outlier(missing):
    rows = np.array([[-888.8, 0], [0, 0], [-400, 0], [9, 0], [-5000, 0], [np.nan, 0]])
    familiarity = missing[3].predict_familiarity(rows)
    assert (familiarity[:2] > 0.1).all()
    assert (familiarity[2:] < 0.01).all()


def test_a_sentinel_is_explained_as_nan_is(missing):
    X, _, with_nan, with_sentinel = missing
    actual = with_sentinel.explain(np.nan_to_num(X[:40], nan=-888.8)).values
    assert np.abs(actual - with_nan.explain(X[:40]).values).mean() < 0.15


def test_a_price_near_a_distant_one_is_predicted_like_it():
    price = np.random.default_rng(0).choice([5, 10, 15, 88, np.nan], (600, 1))
    model = fitted(price, np.nan_to_num(price[:, 0]))
    dear, unknown, cheap = model.predict([[88], [np.nan], [10]])
    assert [dear, unknown, cheap] == pytest.approx([88, 0, 10], abs=5)
    assert model.predict([[87], [89]]) == pytest.approx(dear, abs=2)


def test_intervals_widen_between_a_sentinel_and_the_range_but_not_at_it(missing):
    rows = np.array([[0, 0], [-888.8, 0], [-400, 0]])
    usual, at_sentinel, between = missing[3].predict(rows, return_std=True)[1]
    assert at_sentinel < 2 * usual
    assert between > 20 * usual
