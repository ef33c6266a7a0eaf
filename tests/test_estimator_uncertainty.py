"""Coverage and spread, on data whose noise is known."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from thinned import DropoutClassifier, DropoutRegressor

SMALL = {"hidden_layer_sizes": (32, 32), "n_networks": 3, "max_iter": 20, "n_jobs": 1, "random_state": 0}
SMALL |= {"learning_rate_init": 0.01, "dropout": 0.1}


def draw(rows, seed):
    """The noise grows fivefold along the second column."""
    chance = np.random.default_rng(seed)
    X = chance.uniform(-1, 1, (rows, 2))
    noise = 0.3 + 0.2 * X[:, 1]
    return X, np.sin(3 * X[:, 0]) + noise * chance.normal(size=rows), noise


def classes(y):
    return np.digitize(y, [-0.7, 0, 0.7])


def inside(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


X, Y, _ = draw(2400, 0)
X_NEW, Y_NEW, NOISE = draw(4000, 1)
QUIET, LOUD = NOISE < 0.2, NOISE > 0.4


@pytest.fixture(scope="module")
def regressor():
    return DropoutRegressor(**SMALL).fit(X, Y)


@pytest.fixture(scope="module")
def classifier():
    return DropoutClassifier(**SMALL).fit(X, classes(Y))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.97])
def test_intervals_cover_what_was_asked(regressor, coverage):
    covered = inside(regressor.predict_interval(X_NEW, coverage), Y_NEW).mean()
    assert covered == pytest.approx(coverage, abs=0.07 * np.sqrt(coverage * (1 - coverage)))


def test_intervals_follow_the_noise(regressor):
    intervals = regressor.predict_interval(X_NEW)
    assert np.diff(intervals[LOUD]).mean() > 1.7 * np.diff(intervals[QUIET]).mean()
    assert inside(intervals, Y_NEW)[LOUD].mean() > 0.82  # one width for all rows would cover about 0.75


def test_the_standard_deviation_is_mostly_noise_and_fits_the_errors(regressor):
    mean, std = regressor.predict(X_NEW, return_std=True)
    noise, model, total = regressor.predict_uncertainty(X_NEW)
    assert_array_equal((mean, std), (regressor.predict(X_NEW), total))
    assert np.std((Y_NEW - mean) / std) == pytest.approx(1, abs=0.1)
    assert np.hypot(noise, model) == pytest.approx(total)
    assert np.corrcoef(noise, NOISE)[0, 1] > 0.85
    assert model.mean() < noise.mean() / 2


def test_doubt_grows_away_from_the_data(regressor):
    near, far = (regressor.predict_uncertainty(X_NEW + shift).model.mean() for shift in (0, 5))
    assert far > 2 * near


def test_sets_cover_what_was_asked_and_grow_with_the_noise(classifier):
    sets, rows = classifier.predict_set(X_NEW), np.arange(len(X_NEW))
    assert sets[rows, classes(Y_NEW)].mean() == pytest.approx(0.9, abs=0.025)
    assert sets[LOUD].sum(axis=1).mean() > sets[QUIET].sum(axis=1).mean() + 0.2
    assert classifier.predict_set(X_NEW, 0.01)[rows, classifier.predict(X_NEW)].all()
    noise, model, _ = classifier.predict_uncertainty(X_NEW)
    assert noise[LOUD].mean() > 1.3 * noise[QUIET].mean()
    assert 0 < model.mean() < noise.mean() / 2


def test_a_row_gets_the_same_interval_in_any_batch(regressor):
    whole, order = regressor.predict_interval(X_NEW[:600]), np.random.default_rng(0).permutation(600)
    assert_array_equal(regressor.predict_interval(X_NEW[order]), whole[order])
    assert_array_equal(regressor.predict_interval(X_NEW[5:6]), whole[5:6])


@pytest.mark.parametrize("settings", [{"dropout": 0.0}, {"n_networks": 1}])
def test_calibration_on_the_users_own_rows(settings):
    fitted = DropoutRegressor(**SMALL | settings).fit(X[:300], Y[:300], X_val=X[300:], y_val=Y[300:])
    assert inside(fitted.predict_interval(X_NEW), Y_NEW).mean() == pytest.approx(0.9, abs=0.025)


def test_too_few_rows_are_reported():
    fitted = DropoutRegressor(**SMALL).fit(X[:19], Y[:19])
    assert np.isfinite(fitted.predict_interval(X[:1], 0.95)).all()
    with pytest.raises(ValueError, match="there are 19, and it takes 24"):
        fitted.predict_interval(X[:1], 0.96)
    with pytest.raises(ValueError, match="coverage must lie"):
        fitted.predict_interval(X[:1], 90)


@pytest.mark.parametrize(
    ("kind", "ask"), [(DropoutRegressor, "predict_interval"), (DropoutClassifier, "predict_set")]
)
def test_further_training_never_leaves_a_stale_calibration(kind, ask):
    rows, y = X[:200], classes(Y[:200])
    fitted = kind(**SMALL | {"max_iter": 2, "warm_start": True}).fit(rows, y)
    before = fitted.calibration_["scores"]
    assert not np.array_equal(fitted.fit(rows, y).calibration_["scores"], before)
    for train_on in (
        lambda: fitted.fit(rows[::-1], y[::-1]),  # the splits now hold out rows that it has seen
        lambda: fitted.fit(rows[::-1], y[::-1]),
        lambda: fitted.partial_fit(rows, y),
        lambda: fitted.fit(rows, y),
    ):
        train_on()
        with pytest.raises(ValueError, match="not calibrated"):
            getattr(fitted, ask)(rows)
        assert len(getattr(fitted.calibrate(X[200:300], classes(Y[200:300])), ask)(rows)) == 200
