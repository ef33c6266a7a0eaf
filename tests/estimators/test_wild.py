"""Slips and markers among the targets, against large values that belong there."""

import numpy as np
import pytest

from thinned.estimators.wild import wild_rows
from thinned.tabular.values import Values

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 8))
Y = X[:, 0] + RNG.normal(size=1500)


def wild(y, X=X):
    return np.flatnonzero(wild_rows(y.reshape(len(y), -1), Values(X))).tolist()


@pytest.mark.parametrize("value", [1e3, -9999, 1e308])
@pytest.mark.parametrize("count", [1, 3, 20])
def test_a_few_far_targets_are_wild(value, count):
    y = np.where(np.arange(1500) < count, value, Y)
    assert wild(y) == wild(np.c_[Y, y]) == list(range(count))


def test_rare_targets_that_a_column_explains_are_not():
    is_rare = np.arange(1500) < 10
    assert wild(Y + 1000 * is_rare, np.c_[X, is_rare]) == []
    assert wild(Y + 1000 * (X[:, 1] > 2.5)) == []


@pytest.mark.parametrize("sigma", [1.0, 1.5])
def test_a_log_normal_tail_is_not(sigma):
    tables = np.random.default_rng(1).lognormal(0, sigma, (200, 1500))
    assert sum(bool(wild(y)) for y in tables) <= 2


def test_rare_claims_among_zeros_are_not():
    assert wild(np.where(np.arange(1500) < 15, np.exp(Y), 0)) == []
