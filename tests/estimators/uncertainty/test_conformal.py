"""Quantiles, sets, novelty and familiarity: each alone, and in estimators on data whose noise is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import thinned
from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting import splits
from thinned.estimators.uncertainty.conformal import Quantiles, Sets, Spread, variance_weights
from thinned.estimators.uncertainty.extrapolation import UNKNOWN_SHARE, Novelty
from thinned.estimators.uncertainty.familiarity import Familiarity
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.parsed import UNSEEN, Values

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
    sets, rows = classifier.predict_set(X_NEW, by_class=False), np.arange(len(X_NEW))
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
    before = fitted.fitted_.calibration.scores
    assert not np.array_equal(fitted.fit(rows, y).fitted_.calibration.scores, before)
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


def learned(means, y, floor=-np.inf):
    """The quantiles of one target, from predictions that all expect the same error."""
    zeros = np.zeros((len(y), 1))
    spread = Spread(means[:, None], zeros + 1, zeros, zeros)
    quantiles = Quantiles.learn(
        spread, y[:, None].astype(np.float32), np.ones(len(y), bool), np.array([floor])
    )
    deviation = np.sqrt(quantiles.weights[0, 0] + quantiles.weights[0, 2])  # at an expected error of 1
    return lambda level, at: quantiles.at(level, np.reshape(at, (-1, 1)), deviation)[:, 0]


def test_variance_weights_find_the_true_mixture():
    random = np.random.default_rng(0)
    parts = np.c_[random.exponential(size=20_000), np.zeros(20_000), np.ones(20_000)]
    squares = parts @ [3, 0, 0.5] * random.normal(size=20_000) ** 2
    assert_allclose(variance_weights(parts, squares), [3, 0, 0.5], rtol=0.1)


@pytest.mark.parametrize("level", [0.05, 0.3, 0.5, 0.95])
def test_quantiles_follow_a_skew_that_turns_with_the_prediction(level):
    random = np.random.default_rng(0)
    means = random.uniform(-1, 1, 20_000)
    quantile = learned(means, means + np.sign(means) * (random.exponential(size=20_000) - 1))
    expected = [-0.7 - (stats.expon.ppf(1 - level) - 1), 0.7 + stats.expon.ppf(level) - 1]
    assert_allclose(quantile(level, [-0.7, 0.7]), expected, atol=0.25)


def test_quantiles_stop_only_at_a_value_on_which_rows_pile_up():
    random = np.random.default_rng(0)
    means = random.uniform(-1, 1, 1000)
    y = np.minimum(means + random.normal(size=1000), 0.7)
    quantile = learned(means, y)
    assert 0.7 <= quantile(0.99, 0.5) < 0.700001
    assert quantile(0.9, 5.0) > 4  # the prediction itself is past it
    assert quantile(0.01, y.min()) < y.min() - 1


def test_lower_quantiles_near_a_floor_without_passing_it():
    random = np.random.default_rng(0)
    means = random.uniform(0, 4, 5000)
    quantile = learned(means, means * random.exponential(size=5000), floor=0)
    assert_allclose(quantile(0.1, [1.0, 3.0]), stats.expon.ppf(0.1) * np.array([1, 3]), atol=0.1)


def test_the_skew_follows_the_noise_where_predictions_are_alike():
    random = np.random.default_rng(0)
    means = random.uniform(1, 3, (8000, 1))
    sigmas = random.choice([0.2, 0.9], means.shape)
    y = means * random.lognormal(-(sigmas**2) / 2, sigmas)
    zeros = np.zeros_like(y)
    spread = Spread(means, means**2 * np.expm1(sigmas**2), zeros, zeros)
    quantiles = Quantiles.learn(spread, y, np.ones(len(y), bool), np.zeros(1))
    deviations = np.sqrt(sum(spread.variances(quantiles.weights)))
    for level in (0.05, 0.95):
        ends = quantiles.at(level, means, deviations)
        true_levels = stats.norm.cdf(np.log(ends / means) / sigmas + sigmas / 2)
        for sigma in (0.2, 0.9):
            assert true_levels[sigmas == sigma].mean() == pytest.approx(level, abs=0.01)


@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
def test_quantiles_are_zero_up_to_each_rows_share_of_zeros(loss):
    random = np.random.default_rng(0)
    shares, new_shares = (stats.logistic.cdf(1 - 3 * rows[:, 0]) for rows in (X, X_NEW))
    y = (random.random(len(X)) > shares) * random.lognormal(5, 0.7, len(X))
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.9])
    quantiles = DropoutRegressor(**SMALL, loss=loss).fit(X, y).predict_quantiles(X_NEW, levels)
    margins = stats.logistic.ppf(new_shares)[:, None] - stats.logistic.ppf(levels)
    assert (quantiles[margins > 0.7] == 0).mean() > 0.99
    assert (quantiles[margins < -0.7] > 0).mean() > 0.97


def test_a_few_sure_amounts_among_zeros_keep_their_median():
    means = np.repeat([0.0, 10.0], [990, 10])
    y = means * np.random.default_rng(0).uniform(0.9, 1.1, 1000)
    assert_allclose(learned(means, y, floor=0)(0.5, [0.0, 10.0]), [0, 10], atol=1)


def test_a_dozen_rows_give_intervals_that_cover():
    random = np.random.default_rng(0)
    quantiles = [learned(np.zeros(12), random.normal(size=12)) for _ in range(60)]
    covered = [stats.norm.cdf(own(0.95, 0.0)) - stats.norm.cdf(own(0.05, 0.0)) for own in quantiles]
    assert np.mean(covered) > 0.89  # their least and greatest would cover 11 / 13


def test_each_class_has_its_own_threshold():
    labels = np.repeat([0, 1, 2], [10_000, 1000, 5])
    probabilities = np.zeros((len(labels), 3))
    probabilities[labels == 0, 0] = np.linspace(0.5, 1, 10_000)
    probabilities[labels == 1, 1] = np.linspace(0, 0.2, 1000)
    probabilities[labels == 2, 2] = 0.9
    sets = Sets.learn(probabilities, labels[:, None] == np.arange(3))
    assert_allclose(sets.lowest(0.9, by_class=True), [0.55, 0.02, 0], atol=0.002)  # five rows tell nothing
    assert sets.lowest(0.9, by_class=False) == pytest.approx(0.505, abs=0.002)


def specs(*kinds):
    return [ColumnSpec.BY_KIND[kind]("x") for kind in kinds]


def test_novelty_counts_only_what_training_did_not_show():
    numbers = np.c_[np.linspace(0, 1, 100), np.linspace(0, 1, 100), np.arange(100) % 2, np.arange(100)]
    numbers[30:60, 1] = np.nan
    importance = np.array([[2.0], [2.0], [3.0], [0.0]])
    novelty = Novelty.learn(specs("number", "number", "category", "number"), Values(numbers), importance)

    def widened(*row):
        return novelty.widened(np.ones((1, 1)), Values(np.array([row], float))).item()

    assert widened(1, 0, 1, 50) == widened(0.5, np.nan, 0, 1e9) == 1
    assert widened(np.nan, 0, 1, 50) == pytest.approx(np.hypot(1, UNKNOWN_SHARE * 2))
    assert widened(1, 0, UNSEEN, 50) == pytest.approx(np.hypot(1, UNKNOWN_SHARE * 3))
    assert widened(-1, 0, 1, 50) == pytest.approx(widened(2, 0, 1, 50))
    assert 1 < widened(1.1, 0, 1, 50) < widened(2, 0, 1, 50) < widened(1e308, 0, 1, 50) < np.inf


def test_familiarity_is_even_for_ordinary_rows_and_low_for_odd_ones():
    random = np.random.default_rng(0)
    numbers = np.c_[random.normal(size=(8000, 10)), random.integers(3, size=8000)]
    numbers[:, 1] = numbers[:, 0] + 0.1 * numbers[:, 1]
    kinds = specs(*["number"] * 10, "category")
    familiarity = Familiarity.learn(
        kinds, Values(numbers[:3000]), slice(None), splits.stratified(np.zeros(3000), 5, 0)
    )
    ordinary = familiarity.of(Values(numbers[3000:]))
    assert 0.004 < np.mean(ordinary < 0.01) < 0.02
    assert np.mean(ordinary < 0.5) == pytest.approx(0.5, abs=0.04)
    odd = np.zeros((4, 11))
    odd[0, :2] = 1, -1  # each is usual alone
    odd[1, 2] = 8
    odd[2, 3] = np.nan
    odd[3, 10] = UNSEEN
    assert (familiarity.of(Values(odd)) < 0.01).all()


def test_a_skewed_target_is_missed_evenly_and_keeps_its_mean():
    random = np.random.default_rng(2)
    y, y_new = (np.exp(rows[:, 0] + 0.7 * random.normal(size=len(rows))) for rows in (X, X_NEW))
    below = []
    above = []
    for seed in range(3):  # The seed alone moves a half's rate of misses by a point.
        fitted = DropoutRegressor(random_state=seed, n_jobs=1).fit(X, y)
        low, high = fitted.predict_interval(X_NEW).T
        below.append(y_new < low)
        above.append(y_new > high)
        assert fitted.predict_quantiles(X_NEW, [0.001]).min() >= 0
        assert fitted.predict(X).mean() == pytest.approx(y.mean(), rel=0.02)  # the median is 22% lower
    for half in (X_NEW[:, 0] < 0, X_NEW[:, 0] >= 0):
        assert 0.03 < np.array(below)[:, half].mean() < 0.07
        assert 0.03 < np.array(above)[:, half].mean() < 0.07


@pytest.fixture(scope="module")
def shop():
    """A regressor, and new rows with their targets. A tenth of those are capped."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.uniform(0, 10, 2000), "noise": random.normal(size=2000)})
    frame["kind"] = random.choice(list("abc"), 2000)
    y = np.minimum(frame["size"] + 5 * (frame["kind"] == "a") + random.normal(0, 0.3, 2000), 12.1).to_numpy()
    return DropoutRegressor(**SMALL).fit(frame[:1000], y[:1000]), frame[1000:], y[1000:]


def with_novelties(frame):
    changes = [{}, {"size": np.nan}, {"kind": "z"}, {"size": 14.0}]
    return pd.concat([frame[:20].assign(**change) for change in changes], ignore_index=True)


@pytest.mark.parametrize("change", [{"size": np.nan}, {"kind": "z"}])
def test_what_training_never_saw_is_covered_and_unfamiliar(shop, change):
    fitted, frame, y = shop
    assert inside(fitted.predict_interval(frame.assign(**change)), y).mean() > 0.85
    assert fitted.predict_familiarity(frame.assign(**change)).max() < 0.01


def test_a_gap_in_a_useless_column_costs_little(shop):
    fitted, frame, _ = shop
    usual, gapped = (
        np.diff(fitted.predict_interval(own)).mean() for own in (frame, frame.assign(noise=np.nan))
    )
    assert gapped < 1.3 * usual


def test_a_capped_target_is_covered_at_its_cap(shop):
    fitted, frame, y = shop
    assert inside(fitted.predict_interval(frame), y)[y == 12.1].mean() > 0.85


def test_intervals_hold_beyond_the_range():
    is_known = X[:, 0] < 0.4  # soon after that, the curve turns
    fitted = DropoutRegressor(**SMALL).fit(X[is_known], Y[is_known])
    assert inside(fitted.predict_interval(X_NEW), Y_NEW)[X_NEW[:, 0] > 0.4].mean() > 0.8


def test_quantiles_never_cross_and_come_in_the_order_asked(shop):
    fitted, frame, _ = shop
    rows = with_novelties(frame)
    levels = np.linspace(0.001, 0.999, 301)
    quantiles = fitted.predict_quantiles(rows, levels)
    assert (np.diff(quantiles) >= 0).all()
    assert_array_equal(fitted.predict_quantiles(rows, levels[[200, 7, 90]]), quantiles[:, [200, 7, 90]])


@pytest.mark.parametrize("method", ["predict_interval", "predict_familiarity"])
def test_novel_rows_have_the_same_bits_alone_and_from_a_file(shop, method, tmp_path):
    fitted, frame, _ = shop
    rows = with_novelties(frame)[::5]
    whole = getattr(fitted, method)(rows)
    assert_array_equal([getattr(fitted, method)(rows[k : k + 1])[0] for k in range(len(rows))], whole)
    fitted.save(tmp_path / "model.safetensors")
    assert_array_equal(getattr(thinned.load(tmp_path / "model.safetensors"), method)(rows), whole)


def test_a_rare_class_is_covered():
    fitted = DropoutClassifier(**SMALL).fit(X, Y > 1.2)
    rare = X_NEW[Y_NEW > 1.2]
    assert fitted.predict_set(rare)[:, 1].mean() > 0.85
    assert fitted.predict_set(rare, by_class=False)[:, 1].mean() < 0.6


def test_copies_do_not_narrow_the_intervals():
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 6))
    y = rows[:, 0] + random.normal(size=2000)
    copies = np.repeat(np.arange(200), 6)
    fitted = DropoutRegressor(**SMALL).fit(rows[copies], y[copies])
    assert inside(fitted.predict_interval(rows[200:]), y[200:]).mean() > 0.84


def test_intervals_hold_for_later_rows():
    weeks = np.arange(len(X)) // 24
    rows = np.c_[X, weeks]
    y = Y + 4 * (weeks >= 78)
    fitted = DropoutRegressor(**SMALL).fit(rows[:2160], y[:2160], times=weeks[:2160])
    assert inside(fitted.predict_interval(rows[2160:]), y[2160:]).mean() > 0.85


def test_a_common_value_at_the_edge_of_the_tail_is_familiar():
    # The profile of all rows reads every other one. Those put 72 in the tail, and the folds' rows do not.
    random = np.random.default_rng(0)
    months = random.integers(0, 72, 6000).astype(float)
    months[0:280:2] = 72
    months[1:500:2] = 72
    X = np.c_[months, random.integers(0, 2, 6000)]
    model = DropoutRegressor(4, max_iter=1, random_state=0).fit(X, random.normal(size=6000))
    assert np.mean(model.predict_familiarity(X) < 0.01) <= 0.01
    assert model.predict_familiarity([[150, 0]]) == 0
