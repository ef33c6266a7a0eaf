"""Several recipes: model selection, feature selection and blending."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import thinned
from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting import blending, presets


def noisy_table(rows, columns, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=rows)


@pytest.fixture(scope="module")
def fitted_on_noise():
    return DropoutRegressor(random_state=0).fit(*noisy_table(800, 60))


def test_feature_selection_drops_columns_of_noise(fitted_on_noise):
    X, y = noisy_table(2000, 60, seed=1)
    assert np.sqrt(np.mean((fitted_on_noise.predict(X) - y) ** 2)) < 0.45  # the noise alone is 0.3
    leader = max(
        fitted_on_noise.fitted_.ensemble.fold_ensembles, key=lambda fold_ensemble: fold_ensemble.weight
    )
    assert leader.recipe.selects_features
    for member in leader.members:
        used = set(leader.encoder.sources[member.first_weights.any(axis=0)])
        assert {0, 1, 2} <= used
        assert len(used) < 15


def test_only_recipes_of_some_weight_are_kept_and_all_are_listed(fitted_on_noise, tmp_path):
    listed = fitted_on_noise.recipes_
    assert {"steps", "smooth", "hats", "sifted"} <= set(listed.recipe)
    assert listed.weight.sum() == pytest.approx(1)
    assert (listed.weight[listed.folds == 1] == 0).all()
    assert (listed.folds == 1).any()
    assert len(fitted_on_noise.fitted_.ensemble.fold_ensembles) == (listed.weight > 0).sum()
    fitted_on_noise.save(tmp_path / "model")
    loaded = thinned.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.recipes_, listed)
    X, _ = noisy_table(20, 60, seed=2)
    np.testing.assert_array_equal(loaded.predict(X), fitted_on_noise.predict(X))


def test_choosing_columns_and_weights_does_not_flatter_a_target_of_pure_noise():
    random = np.random.default_rng(0)
    y = random.normal(size=300)
    regressor = DropoutRegressor(random_state=0).fit(random.normal(size=(300, 100)), y)
    assert np.mean((regressor.held_out_predictions_ - y) ** 2) > 0.98 * y.var()


def test_a_rows_own_loss_has_no_say_in_its_weights():
    rows = np.arange(30)
    truth = (rows % 3 == 0).astype(float)
    guesses = [np.ones((30, 1)), np.zeros((30, 1))]

    def loss_on(some):
        return lambda blend: np.mean((blend[:, 0] - truth[some]) ** 2)

    assert not blending.blend_unseen(guesses, rows, loss_on)[truth == 1].any()


def test_quick_keeps_one_recipe_and_the_bits_do_not_depend_on_the_threads():
    X, y = noisy_table(200, 14)
    assert (DropoutRegressor(effort="quick", max_iter=3).fit(X, y).recipes_.weight > 0).sum() == 1
    one, two = (DropoutClassifier(max_iter=3, random_state=0, n_jobs=n).fit(X, y > 0) for n in (1, 2))
    np.testing.assert_array_equal(one.predict_proba(X), two.predict_proba(X))


def test_a_recipe_that_drops_columns_learns_a_later_category(monkeypatch):
    guarded = dataclasses.replace(presets.EFFORTS["standard"].recipes[0], column_dropout=0.1)
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort([guarded], 1))
    frame = pd.DataFrame({"shop": list("ab") * 50, "size": np.random.default_rng(0).normal(size=100)})
    regressor = DropoutRegressor(max_iter=5, random_state=0).fit(frame, frame["size"])
    later = frame.assign(shop=list("ac") * 50)
    for _ in range(30):
        regressor.partial_fit(later, later["size"] + 3 * (later.shop == "c"))
    assert regressor.predict(later[1::2]).mean() > regressor.predict(later[::2]).mean() + 1.5


@pytest.mark.parametrize("further", ["partial_fit", "fit"])
def test_selected_features_do_not_bar_a_category_that_matters_later(further, monkeypatch):
    [selecting] = [recipe for recipe in presets.EFFORTS["standard"].recipes if recipe.selects_features]
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort([selecting], 1))
    frame = pd.DataFrame(noisy_table(300, 14)[0]).add_prefix("x").assign(shop=list("ab") * 150)
    regressor = DropoutRegressor(max_iter=20, n_networks=2, warm_start=True, random_state=0)
    regressor.fit(frame, frame.x0)
    assert (
        14 not in regressor.fitted_.ensemble.fold_ensembles[0].encoder.sources
    )  # The shop has no effect yet.
    later = frame.assign(shop=list("ac") * 150)
    for _ in range(30 if further == "partial_fit" else 2):
        getattr(regressor, further)(later, later.x0 + 3 * (later.shop == "c"))
    effects = regressor.predict(later) - later.x0
    assert effects[1::2].mean() - effects[::2].mean() == pytest.approx(3, abs=0.5)


@pytest.fixture
def selecting(monkeypatch):
    [recipe] = [recipe for recipe in presets.EFFORTS["standard"].recipes if recipe.selects_features]
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort([recipe], 1))
    X = np.random.default_rng(0).normal(size=(900, 30))
    y = np.sin(3 * X[:, 0]) + (X[:, 1] > 0) + 0.1 * np.random.default_rng(1).normal(size=900)
    return DropoutRegressor(n_networks=2, random_state=0).fit(X[:300], y[:300]), X, y


def test_later_rows_do_not_bring_back_columns_of_noise(selecting):
    regressor, X, y = selecting
    selected = np.unique(regressor.fitted_.ensemble.fold_ensembles[0].encoder.sources)
    assert len(selected) < 20
    regressor.set_params(warm_start=True).fit(X[300:600], y[300:600])
    regressor.partial_fit(X[300:600], y[300:600])
    other_noise = np.where(np.isin(np.arange(30), selected), X[600:], X[:300])
    np.testing.assert_allclose(regressor.predict(other_noise), regressor.predict(X[600:]), atol=1e-5)


def test_a_few_more_rows_do_not_undo_a_fit_whose_first_layer_widens(selecting):
    regressor, X, y = selecting
    width = regressor.fitted_.ensemble.fold_ensembles[0].encoder.width
    regressor.partial_fit(X[300:310], y[300:310])
    assert regressor.fitted_.ensemble.fold_ensembles[0].encoder.width > width
    assert regressor.score(X[600:], y[600:]) > 0.7  # It is 0.93 before, and 0 with a fresh Adam.


def test_a_warm_start_keeps_the_intervals_of_selected_features(selecting):
    regressor, X, y = selecting
    before = np.ptp(regressor.predict_interval(X[600:]), axis=1).mean()
    regressor.set_params(warm_start=True).fit(X[:300], y[:300])
    assert np.ptp(regressor.predict_interval(X[600:]), axis=1).mean() < 1.3 * before


def test_stand_ins_train_as_long_as_the_networks_that_they_calibrate():
    X, y = noisy_table(200, 3)
    regressor = DropoutRegressor(effort="quick", n_networks=2, random_state=0).fit(X, y, times=np.arange(200))
    before = regressor.recipes_.held_out_loss.min()
    regressor.set_params(warm_start=True, max_iter=1).fit(X, y, times=np.arange(200))
    assert regressor.recipes_.held_out_loss.min() < 1.5 * before
