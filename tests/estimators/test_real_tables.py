"""Tables and uses off the easy path: copies, time, outliers in y, streams, threads and files."""

import itertools
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import TimeSeriesSplit

import thinned
from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting.trainer import Trainer

SMALL = {"hidden_layer_sizes": 16, "n_networks": 2, "max_iter": 8, "learning_rate_init": 0.03, "n_jobs": 1}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 3))
Y = X[:, 0] - X[:, 1] + RNG.normal(0, 0.2, 240)
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "gaps": np.where(X[:, 2] > 1, np.nan, X[:, 1]),
        "word": np.where(X[:, 1] > 0, "up", "down"),
        "when": pd.date_range("2020-01-01", periods=240, freq="31h"),
    }
)


def classifier(**settings):
    return DropoutClassifier(**{**SMALL, "random_state": 0, **settings})


def regressor(**settings):
    return DropoutRegressor(**{**SMALL, "random_state": 0, **settings})


def answers(fitted, X):
    """Of every method, side by side."""
    if isinstance(fitted, DropoutClassifier):
        own = [fitted.predict(X), fitted.predict_proba(X), fitted.predict_log_proba(X), fitted.predict_set(X)]
    else:
        own = [fitted.predict(X), *fitted.predict(X, return_std=True), fitted.predict_interval(X)]
        own.append(fitted.predict_quantiles(X, [0.1, 0.5, 0.8]))
    parts = [*own, *fitted.predict_uncertainty(X), fitted.predict_familiarity(X)]
    return np.hstack([part.reshape(len(part), -1) for part in parts])


CASES = {
    "classes": (classifier, {"n_networks": 9}, FRAME, np.digitize(Y, np.linspace(-2, 2, 9))),
    "labels": (classifier, {}, X, X > 0),
    "numbers": (regressor, {"n_networks": 9}, FRAME, Y),
    "one network": (regressor, {"n_networks": 1}, X, np.c_[Y, X[:, 2]]),
    "gamma": (regressor, {"loss": "gamma"}, X, np.exp(Y)),
    "tweedie": (regressor, {"loss": "tweedie", "tweedie_power": 1.2}, sparse.csr_array(X), Y.clip(0)),
}


@pytest.fixture(scope="module", params=CASES.values(), ids=list(CASES))
def case(request):
    make, settings, X, y = request.param
    return make(**settings).fit(X, y), X, y


def test_a_row_has_the_same_bits_alone_as_in_a_batch(case):
    fitted, X, _ = case
    whole = answers(fitted, X)
    for rows in slice(0, 1), slice(77, 78), slice(239, 240), slice(5, 22):
        assert_array_equal(answers(fitted, X[rows]), whole[rows])


def test_the_same_bits_for_any_n_jobs(case):
    fitted, X, y = case
    other = type(fitted)(**{**fitted.get_params(), "n_jobs": 3}).fit(X, y)
    assert_array_equal(answers(other, X), answers(fitted, X))
    assert_array_equal(other.feature_importances_, fitted.feature_importances_)
    assert_array_equal(other.held_out_predictions_, fitted.held_out_predictions_)


def test_a_file_holds_everything_but_the_out_of_fold_predictions(case, tmp_path):
    fitted, X, _ = case
    fitted.save(tmp_path / "m")
    loaded = thinned.load(tmp_path / "m")
    assert_array_equal(answers(loaded, X), answers(fitted, X))
    assert_array_equal(loaded.feature_importances_, fitted.feature_importances_)
    assert loaded.recipes_.equals(fitted.recipes_)
    assert sparse.issparse(X) or loaded.columns_.equals(fitted.columns_)
    assert loaded.get_params() == fitted.get_params()
    assert not hasattr(loaded, "held_out_predictions_")


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_other_frames_give_what_pandas_gives(library):
    module = pytest.importorskip(library)
    other = module.from_pandas(FRAME) if library == "polars" else module.Table.from_pandas(FRAME)
    options = {"sample_weight": np.arange(240) % 5, "groups": FRAME["when"].dt.month}
    expected = answers(regressor(scoring="r2").fit(FRAME, Y, **options), FRAME)
    fitted = regressor(scoring="r2").fit(other, Y, **options)
    assert_array_equal(answers(fitted, other), expected)
    assert_array_equal(answers(fitted, FRAME), expected)
    assert fitted.feature_names_in_.tolist() == list(FRAME)
    assert regressor(cv=2).fit(other, Y).partial_fit(other, Y).score(other, Y) > 0.7


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize("weights", [None, np.arange(240) % 4], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("settings", "options", "held_out"),
    [
        ({}, {"groups": np.arange(240) // 8}, np.arange(240)),
        ({"cv": 3}, {"groups": np.arange(240) // 8}, np.arange(240)),
        ({"cv": 3, "dropout": "auto"}, {}, np.arange(240)),
        ({"cv": TimeSeriesSplit(2)}, {}, np.arange(80, 240)),
        ({}, {"times": FRAME["when"].dt.tz_localize("UTC")[::-1]}, np.arange(120)),
        ({}, {"X_val": FRAME[:60], "y_val": Y[:60] > 0, "sample_weight_val": np.arange(60) % 3}, []),
    ],
    ids=["groups", "groups and cv", "cv", "forward cv", "times", "X_val"],
)
def test_ways_to_hold_rows_out(make, weights, settings, options, held_out):
    fitted = make(**settings).fit(FRAME, Y > 0, weights, **options)
    predictions = fitted.held_out_predictions_.reshape(240, -1)[:, -1]
    expected = [row for row in held_out if weights is None or weights[row]]
    assert np.flatnonzero(np.isfinite(predictions)).tolist() == expected
    assert np.mean((fitted.predict(FRAME) > 0.5) == (Y > 0)) > 0.85
    assert np.isfinite(answers(fitted, FRAME)).all()


@pytest.mark.parametrize(
    ("settings", "options", "message"),
    [
        ({"cv": 3}, {"times": Y}, "would do nothing"),
        ({}, {"times": Y, "groups": Y}, "would do nothing"),
        ({}, {"times": Y, "X_val": X, "y_val": Y}, "would do nothing"),
        ({}, {"times": FRAME["gaps"]}, "none missing"),
        ({}, {"times": FRAME["word"]}, "pd.to_datetime"),
        ({}, {"groups": [1, 2]}, "one entry for each"),
    ],
)
def test_ways_that_cannot_be(settings, options, message):
    with pytest.raises(ValueError, match=message):
        regressor(**settings).fit(X, Y, **options)


@pytest.mark.parametrize("cv", [None, 3])
def test_copies_of_noise_are_not_judged_by_heart(cv):
    rows = np.arange(400) % 50
    noise = np.random.default_rng(1).normal(size=(50, 11))[rows]
    fitted = regressor(cv=cv, dropout=0.0).fit(noise[:, 1:], noise[:, 0])
    assert np.std(fitted.held_out_predictions_ - noise[:, 0]) > 0.7 * np.std(noise[:, 0])


@pytest.mark.parametrize("way", ["times", "cv"])
def test_under_time_order_the_final_networks_know_the_latest_rows(way):
    is_late = np.arange(240) >= 210
    table = np.c_[X, is_late]
    y = Y + 5 * is_late
    fitted = regressor(cv=TimeSeriesSplit(3) if way == "cv" else None, max_iter=20)
    fitted.fit(table, y, times=np.arange(240) if way == "times" else None)
    assert abs(np.mean((fitted.predict(table) - y)[is_late])) < 1
    assert np.mean((y - fitted.held_out_predictions_)[is_late]) > 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_importances_are_of_the_users_columns(form):
    table = np.c_[np.zeros(240), X[:, 2], np.zeros(240), X[:, :2]]
    importances = regressor().fit(form(table), Y).feature_importances_
    assert (importances > 0.1).tolist() == [False, False, False, True, True]


def test_an_outlier_in_y_leaves_the_other_rows_alone():
    with pytest.warns(UserWarning, match=r"1 target\(s\), such as 1000000"):
        fitted = regressor().fit(X, np.append(1e6, Y[1:]))
    assert fitted.score(X, Y) > regressor().fit(X, Y).score(X, Y) - 0.03


def test_partial_fit_learns_categories_and_columns_that_come_later(tmp_path):
    early = pd.DataFrame({"word": ["a", "b"] * 120, "flag": 0.0, "x": X[:, 0]})
    late = early.assign(word=["c", "d"] * 120, flag=1.0 * (X[:, 1] > 0))
    sign = np.tile([1.0, -1.0], 120)
    fitted = regressor().partial_fit(early, sign)
    before = fitted.predict(early)
    fitted.set_params(learning_rate_init=0.0).partial_fit(late, sign)
    assert fitted.predict(early) == pytest.approx(before, abs=1e-5)
    y = 2 * late["flag"] - sign
    for _ in range(8):
        fitted.set_params(learning_rate_init=0.03).partial_fit(late, y)
    fitted.save(tmp_path / "m")
    assert thinned.load(tmp_path / "m").score(late, y) > 0.9


@pytest.mark.parametrize("method", ["partial_fit", "fit"])
def test_negative_targets_that_come_later_can_be_predicted(method):
    fitted = regressor(warm_start=True).fit(X, np.abs(Y))
    assert fitted.predict_interval(X).min() >= 0
    for _ in range(4):
        getattr(fitted, method)(X, Y)
    assert fitted.score(X, Y) > 0.8


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_prediction_during_a_refit_is_wholly_old_or_wholly_new(method):
    def refits(fitted):
        for k in range(1, 5):
            yield getattr(fitted, method)(X * k, Y * k)

    first = regressor(max_iter=2).fit(X, Y)
    states = {each.predict(X).tobytes() for each in itertools.chain([first], refits(first))}
    shared = regressor(max_iter=2).fit(X, Y)
    thread = threading.Thread(target=list, args=[refits(shared)])
    seen = {shared.predict(X).tobytes()}
    thread.start()
    while thread.is_alive():
        seen.add(shared.predict(X).tobytes())
    assert len(seen) > 1 and seen <= states


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, sparse.csr_array])
def test_partial_fit_learns_from_one_row_at_a_time(form):
    table = X if form is sparse.csr_array else 50 * X + 1000
    y = 300 * Y + 5000
    fitted = regressor(n_networks=1, learning_rate_init=0.01)
    row = np.empty((1, 3))  # used again, as a stream's buffer is
    for k in range(140):
        row[:] = table[k]
        fitted.partial_fit(form(row), y[k : k + 1])
    assert fitted.n_iter_ == 140
    assert fitted.score(form(table[140:]), y[140:]) > 0.8


@pytest.mark.parametrize("rows", [1, 4])
def test_a_few_rows_do_not_undo_a_fit(rows, tmp_path):
    regressor(learning_rate_init=0.1).fit(X[:160], Y[:160]).save(tmp_path / "m")
    fitted = thinned.load(tmp_path / "m")
    before = fitted.score(X[200:], Y[200:])
    for start in range(160, 160 + 10 * rows, rows):
        fitted.partial_fit(X[start : start + rows], Y[start : start + rows])
        assert fitted.score(X[200:], Y[200:]) > before - 0.02
    # The lower rate holds for its own batch alone.
    assert fitted.fitted_.ensemble.fold_ensembles[0].recipe.learning_rate_init == 0.1


def test_single_rows_teach_a_category_that_comes_late():
    words = pd.DataFrame({"word": ["up", "down"] * 20 + ["up", "left", "down", "right"] * 25})
    labels = words["word"].isin(["up", "left"]).to_numpy()
    fitted = classifier(n_networks=1).partial_fit(words[:40], labels[:40], classes=[False, True])
    for k in range(40, 140):
        fitted.partial_fit(words[k : k + 1], labels[k : k + 1])
    assert fitted.score(words, labels) == 1


@pytest.mark.parametrize("batch", [1, 70])
def test_a_file_saved_after_one_row_carries_on_as_a_new_estimator_would(batch, tmp_path):
    y = 300 * Y + 5000
    with pytest.warns(UserWarning, match="only 1 row"):
        regressor(n_networks=1).partial_fit(X[-1:], y[-1:]).save(tmp_path / "m")
    loaded = thinned.load(tmp_path / "m")
    new = regressor(n_networks=1)
    for start in range(0, 40, batch):
        for each in (loaded, new):
            each.partial_fit(X[start : start + batch], y[start : start + batch])
    assert_array_equal(loaded.predict(X), new.predict(X))
    loaded.save(tmp_path / "m")
    for each in (loaded := thinned.load(tmp_path / "m"), new):  # now it has its scales, and keeps them
        each.partial_fit(X[100:101], y[100:101])
    assert_array_equal(loaded.predict(X), new.predict(X))


@pytest.fixture
def used_folds(monkeypatch):
    """The folds of every fit."""
    found = []
    trials = Trainer.trials
    monkeypatch.setattr(
        Trainer,
        "trials",
        lambda self, fold_ensembles: found.extend(self.folds) or trials(self, fold_ensembles),
    )
    return found


@pytest.mark.parametrize("cv", [None, 2])
def test_copies_that_link_every_group_are_held_out_with_their_originals(cv, used_folds):
    originals = np.append(np.arange(200), np.arange(0, 200, 5))
    groups = np.append(np.arange(200) // 20, np.arange(40) % 10)
    regressor(max_iter=1, cv=cv).fit(X[originals], Y[originals], groups=groups)
    assert len(used_folds) == 2
    for train, held_out in used_folds:
        assert not set(originals[train] // 20) & set(originals[held_out] // 20)


@pytest.mark.parametrize("cv", [None, 2])
def test_copies_in_different_groups_are_held_out_together(cv, used_folds):
    originals = np.tile(np.arange(120), 2)
    groups = np.arange(240) // 3
    regressor(max_iter=1, cv=cv).fit(X[originals], Y[originals], groups=groups)
    assert len(used_folds) == 2
    for train, held_out in used_folds:
        assert not set(originals[train]) & set(originals[held_out])
        assert not set(groups[train]) & set(groups[held_out])
    with pytest.warns(UserWarning, match="groups repeat each other's rows"):
        regressor(max_iter=1, cv=cv).fit(X[originals], Y[originals], groups=np.arange(240) // 120)
    assert not any(set(originals[train]) & set(originals[held_out]) for train, held_out in used_folds)


def test_a_warm_start_in_time_order_is_calibrated_and_learns_the_latest_rows():
    times = np.arange(240)
    table = np.column_stack([X, times >= 210])
    y = Y + 6 * table[:, 3]
    fitted = regressor(warm_start=True, max_iter=15, early_stopping=False).fit(table, y, times=times)
    epochs = fitted.n_iter_
    fitted.fit(table, y, times=times)
    assert fitted.n_iter_ == 2 * epochs
    assert np.abs(fitted.predict(table[210:]) - y[210:]).mean() < 1
    assert np.isfinite(fitted.predict_interval(table)).all()
    # The calibration is of networks that never saw the jump.
    assert (y[210:] - fitted.held_out_predictions_[210:]).mean() > 4
