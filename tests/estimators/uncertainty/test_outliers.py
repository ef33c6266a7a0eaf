"""Typos and sentinels among the targets, against large values that belong there."""

import sys
import threading
import warnings

import numpy as np
import pandas as pd
import pytest

import thinned
from thinned.estimators.uncertainty.outliers import outlier_mask
from thinned.report import scores, write_fit
from thinned.tabular.parsed import Values
from thinned.tabular.schema import ReadTable, Schema

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 8))
Y = X[:, 0] + RNG.normal(size=1500)
ROWS = np.arange(1500)


def outliers(y, X=X):
    return np.flatnonzero(outlier_mask(y.reshape(len(y), -1), Values(X))).tolist()


def regressor(**parameters):
    return thinned.DropoutRegressor(16, max_iter=10, n_networks=2, random_state=0, **parameters)


@pytest.mark.parametrize("value", [1e3, -1e4, 1e308])
@pytest.mark.parametrize("count", [1, 3])
def test_a_few_far_targets_are_outliers(value, count):
    y = np.where(count > ROWS, value, Y)
    assert outliers(y) == outliers(np.c_[Y, y]) == list(range(count))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [-999, -9999, -999.9])
def test_a_sentinel_is_one_however_common(value, dtype):
    assert outliers(np.where(ROWS < 200, value, Y).astype(dtype).astype(float)) == list(range(200))


@pytest.mark.parametrize("amounts", [50_000, np.linspace(2e4, 6e4, 1500), -5000])
@pytest.mark.parametrize("count", [4, 20])
def test_a_population_of_large_amounts_is_kept(amounts, count):
    assert outliers(np.where(count > ROWS, amounts, Y)) == []


def test_targets_that_a_column_explains_are_kept():
    y = np.where(ROWS < 3, 1000, Y)
    assert outliers(y, np.c_[X, np.where(ROWS < 3, 5, ROWS % 4 * 3)]) == []
    assert outliers(y, np.c_[X, np.where(ROWS < 3, np.nan, Y)]) == []
    assert outliers(np.where(ROWS < 1, 1000, Y), np.c_[X, np.where(ROWS < 1, 900, Y)]) == []


@pytest.mark.parametrize("sigma", [1.0, 2.0, 3.0])
@pytest.mark.parametrize("rows", [50, 1500])
def test_a_log_normal_tail_is_kept(sigma, rows):
    tables = np.random.default_rng(1).lognormal(0, sigma, (300, rows))
    assert sum(bool(outliers(y, X[:rows])) for y in tables) <= 3


def test_rare_claims_among_zeros_are_kept():
    assert outliers(np.where(ROWS < 15, np.exp(Y), 0)) == []
    assert outliers(np.select([ROWS < 2, ROWS < 100], [40_000, 500 + 100 * Y], 0)) == []


def test_outlier_rows_are_positions_among_all_the_rows_given(tmp_path):
    with pytest.warns(UserWarning, match="left out"):
        fitted = regressor().fit(X, np.where(ROWS == 7, 1e6, Y), sample_weight=ROWS > 2)
    fitted.save(tmp_path / "m")
    assert fitted.outlier_rows_.tolist() == thinned.load(tmp_path / "m").outlier_rows_.tolist() == [7]


@pytest.mark.parametrize("asked", [{"outliers": "keep"}, {"loss": "poisson"}, {"loss": "tweedie"}])
def test_nothing_is_left_out_on_request_or_under_a_log_link(asked):
    y = np.where(ROWS == 7, 1e5, np.abs(Y))
    fitted = regressor(**asked).fit(X, y)
    assert not len(fitted.outlier_rows_)
    assert fitted.predict(X).mean() > 10


def test_the_validation_rows_show_that_a_tail_is_real():
    y = np.where(ROWS % 250 == 0, 1e4, Y)
    assert not len(regressor().fit(X[:750], y[:750], X_val=X[750:], y_val=y[750:]).outlier_rows_)


def test_the_baselines_and_the_report_leave_out_the_same_rows(tmp_path):
    y = np.where(ROWS == 7, 1e6, Y)
    with pytest.warns(UserWarning, match="left out"):
        fitted = regressor().fit(X, y)
    r2 = scores.scores_of(scores.outcomes_of(fitted, ReadTable(*Schema.learn(X)), y))[0]
    assert r2.own > 0.4 and r2.linear > 0.4
    write_fit(fitted, X, y, tmp_path / "fit.html")
    assert "position 7." in (tmp_path / "fit.html").read_text(encoding="utf-8")


def test_a_fit_in_another_thread_leaves_the_warning_filters_alone(monkeypatch):
    entered = []
    enter = warnings.catch_warnings.__enter__

    def noted(self):
        entered.append(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", noted)
    frame = pd.DataFrame({"x": X[:200, 0], "empty": np.where(ROWS[:200] < 2, 1.0, np.nan)})

    def work():
        for estimator, y in [(regressor(), Y[:200]), (thinned.DropoutClassifier(8, max_iter=2), Y[:200] > 0)]:
            scores.outcomes_of(estimator.fit(frame, y), ReadTable(*Schema.learn(frame)), y)
        entered.append("done")

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert entered[-1] == "done"
    assert not [name for name in entered if name.startswith("thinned")]


def test_a_typo_is_not_explained_by_one_of_many_rare_columns():
    flags = np.eye(1500, 200)
    assert outliers(np.where(ROWS == 7, 1e5, Y), flags) == [7]
    assert outliers(np.where(ROWS == 7, 1e5, Y), flags[:, 5:8]) == []
