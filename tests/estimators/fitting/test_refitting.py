"""Networks go on to learn the rows that they held out, unless the user has asked for something else."""

import copy
from unittest import mock

import numpy as np
import pytest
from sklearn.model_selection import ShuffleSplit

from thinned import DropoutRegressor
from thinned.estimators import targets
from thinned.estimators.fitting import pipeline, presets, trainer
from thinned.estimators.fitting.error_sizes import KeepErrorSizes
from thinned.estimators.fitting.plan import Refit
from thinned.estimators.fitting.recipes import Recipe

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (1300, 3))
Y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.05 * RANDOM.normal(size=1300)
NOISE = RANDOM.normal(size=1300)
TRAIN = slice(300)
NEW = slice(300, None)


@pytest.fixture(autouse=True)
def one_short_recipe(monkeypatch):
    recipe = Recipe("short", "plain", steps=300, fine_tuning=0.3, dropout=0.05, learning_rate_init=1e-2)
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort([recipe], 1))


def with_and_without(y, validation=None, **settings):
    def fitted():
        return DropoutRegressor(random_state=0, **settings).fit(X[TRAIN], y[TRAIN], **validation or {})

    tuned = fitted()
    with mock.patch.object(pipeline, "refit", lambda plan, blended: blended.ensemble):
        return tuned, fitted()


def test_it_helps_on_new_rows_and_leaves_what_was_measured():
    tuned, plain = with_and_without(Y)
    assert tuned.score(X[NEW], Y[NEW]) > plain.score(X[NEW], Y[NEW])
    np.testing.assert_array_equal(tuned.held_out_predictions_, plain.held_out_predictions_)
    np.testing.assert_array_equal(tuned.feature_importances_, plain.feature_importances_)
    assert tuned.loss_curve_ == plain.loss_curve_


def test_smaller_errors_on_the_training_rows_do_not_narrow_the_intervals():
    tuned, plain = (each.predict_uncertainty(X[NEW]).noise.mean() for each in with_and_without(Y))
    assert tuned == pytest.approx(plain, rel=0.05)


def test_quiet_and_loud_rows_keep_their_sizes_of_errors():
    noisy = np.exp(X[:, 0] / 2 + 0.3 * NOISE)
    tuned, plain = (each.predict_uncertainty(X[NEW]).noise for each in with_and_without(noisy))
    assert not np.allclose(tuned, plain, rtol=0.01)
    assert np.log(tuned).std() == pytest.approx(np.log(plain).std(), rel=0.03)


@pytest.mark.parametrize("loss", ["squared_error", "gamma"])
def test_the_mean_prediction_of_a_skewed_target_stays_within_half_a_standard_error(loss):
    tuned, plain = (each.predict(X[TRAIN]) for each in with_and_without(np.exp(Y), loss=loss))
    assert not np.allclose(tuned, plain, rtol=0.01)
    y = np.exp(Y[TRAIN])
    assert tuned.mean() == pytest.approx(y.mean(), abs=0.5 * y.std() / np.sqrt(len(y)))


@pytest.mark.parametrize("y", [Y, NOISE])
def test_progress_ends_at_1_with_it_and_without(y):
    shares = []
    DropoutRegressor(random_state=0, verbose=shares.append).fit(X[TRAIN], y[TRAIN])
    assert shares == sorted(shares)
    assert shares[-1] == 1


@pytest.mark.parametrize(
    ("y", "settings"),
    [
        (NOISE, {}),
        (Y, {"max_iter": 10}),
        (Y, {"n_iter_no_change": 2}),
        (Y, {"warm_start": True}),
        (Y, {"cv": ShuffleSplit(2, random_state=0)}),
        (Y, {"validation": {"X_val": X[NEW], "y_val": Y[NEW]}}),
    ],
)
def test_it_is_left_out(y, settings):
    tuned, plain = with_and_without(y, **settings)
    np.testing.assert_array_equal(tuned.predict(X), plain.predict(X))


def test_a_later_warm_start_is_calibrated_on_unseen_rows_and_never_trains_on_validation_rows():
    first = DropoutRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN]).set_params(warm_start=True)
    again = copy.deepcopy(first).fit(X[TRAIN], Y[TRAIN])
    np.testing.assert_allclose(again.held_out_predictions_, first.held_out_predictions_, atol=0.05)
    low, high = again.predict_interval(X[NEW], 0.9).T
    assert 0.85 < np.mean((low <= Y[NEW]) & (Y[NEW] <= high)) < 0.99

    with mock.patch.object(pipeline, "refit", wraps=pipeline.refit) as refit:
        first.fit(X[TRAIN], Y[TRAIN], X_val=X[NEW], y_val=Y[NEW])
    assert refit.call_args.args[0].refit is Refit.NONE


def test_a_warm_start_on_other_rows_discards_the_calibration():
    fitted = DropoutRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])
    fitted.set_params(warm_start=True, max_iter=2).fit(X[NEW], -Y[NEW])
    with pytest.raises(ValueError, match="calibrate"):
        fitted.predict_interval(X)


def test_short_warm_starts_on_the_same_rows_are_calibrated_by_fully_trained_networks():
    fitted = DropoutRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])
    out_of_fold = fitted.held_out_predictions_
    fitted.set_params(warm_start=True, max_iter=1)
    for _ in range(2):
        fitted.fit(X[TRAIN], Y[TRAIN])
        np.testing.assert_allclose(fitted.held_out_predictions_, out_of_fold, atol=0.05)
        low, high = fitted.predict_interval(X[NEW], 0.9).T
        assert 0.85 < np.mean((low <= Y[NEW]) & (Y[NEW] <= high)) < 0.99


def test_a_network_that_it_harms_goes_back():
    train_member = trainer.train_member
    damaged = []

    def train_and_damage(data, job, watch):
        trained = train_member(data, job, watch)
        if not len(job.fold.held_out):
            model = trained.member.model
            model.load_state_dict({name: -x for name, x in model.state_dict().items()})
            damaged.append(model)
        return trained

    with mock.patch.object(trainer, "train_member", train_and_damage):
        tuned, plain = with_and_without(Y)
    assert damaged
    np.testing.assert_array_equal(tuned.predict(X), plain.predict(X))


@pytest.mark.parametrize("name", targets.LOSSES)
def test_the_loss_of_fine_tuning_is_the_tasks_own_while_the_sizes_stay(name):
    task = targets.regression(np.ones((2, 2)), loss=name, power=1.3)
    outputs = np.random.default_rng(1).normal(size=(9, 4))
    y = np.exp(X[:9, :2])
    loss = KeepErrorSizes(task)(outputs, np.hstack([y, outputs[:, 2:]]))
    assert loss.item() == pytest.approx(task.loss()(outputs, y).item(), rel=1e-5)


def test_the_steps_of_fine_tuning_are_replayed_without_python():
    unreduced = KeepErrorSizes.unreduced
    with mock.patch.object(KeepErrorSizes, "unreduced", autospec=True, side_effect=unreduced) as built:
        DropoutRegressor(n_networks=2, random_state=0).fit(X[TRAIN], Y[TRAIN])
    assert 2 <= built.call_count <= 4
