"""The plan of each mode of a fit, and each stage alone."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit

from thinned import DropoutRegressor
from thinned.estimators import inputs
from thinned.estimators.fitting import pipeline, presets
from thinned.estimators.fitting.plan import Refit, make_plan
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splitting import Scheme, split
from thinned.estimators.fitting.trainer import Trial
from thinned.estimators.fitting.workers import WorkerPool

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3))
Y = X[:, 0] + 0.2 * RANDOM.normal(size=150)
GOOD = Recipe("good", "plain", steps=100, fine_tuning=0.3, hidden_layer_sizes=16, learning_rate_init=2e-2)
IDLE = dataclasses.replace(GOOD, name="idle", learning_rate_init=0.0)


@pytest.fixture(autouse=True)
def two_short_recipes(monkeypatch):
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort([GOOD, IDLE], 1))


def regressor(**settings):
    return DropoutRegressor(n_networks=3, random_state=0, **settings)


def plan_of(estimator, y=Y, validation=None, groups=None, times=None):
    given = inputs.labelled(estimator, X, y, reset=True)
    validation = validation and inputs.labelled(estimator, *validation)
    problem, _ = estimator._problem(given, validation, groups, times)
    return make_plan(problem, split(problem), WorkerPool(1))


def blended_plan(**arguments):
    plan = plan_of(regressor(), **arguments)
    return plan, pipeline.blend(plan, pipeline.train(plan, pipeline.select(plan)))


@pytest.mark.parametrize(
    ("settings", "arguments", "scheme", "refit"),
    [
        ({}, {}, Scheme.CROSS_VALIDATION, Refit.FOLD_NETWORKS),
        ({}, {"groups": np.arange(150) // 10}, Scheme.CROSS_VALIDATION, Refit.FOLD_NETWORKS),
        ({"max_iter": 3}, {}, Scheme.CROSS_VALIDATION, Refit.NONE),
        ({}, {"times": np.arange(150)}, Scheme.TIME_ORDER, Refit.NEW_NETWORKS),
        ({"cv": TimeSeriesSplit(3)}, {}, Scheme.TIME_ORDER, Refit.NEW_NETWORKS),
        ({}, {"validation": (X[:20], Y[:20])}, Scheme.VALIDATION_SET, Refit.NONE),
    ],
)
def test_the_plan_of_a_fresh_fit(settings, arguments, scheme, refit):
    plan = plan_of(regressor(**settings), **arguments)
    assert (plan.scheme, plan.refit, plan.has_unseen_rows) == (scheme, refit, True)
    assert plan.corrects_bias == (scheme is not Scheme.TIME_ORDER)


@pytest.mark.parametrize(
    ("settings", "arguments", "refit", "has_unseen_rows"),
    [
        ({}, {}, Refit.EARLIER_NETWORKS, True),
        ({"max_iter": 2}, {}, Refit.NONE, True),
        ({"max_iter": 2}, {"y": -Y}, Refit.NONE, False),
        ({"max_iter": 2}, {"times": np.arange(150)}, Refit.EARLIER_NETWORKS, True),
        ({"max_iter": 2}, {"validation": (X[:20], Y[:20])}, Refit.NONE, True),
    ],
)
def test_the_plan_of_a_warm_start(settings, arguments, refit, has_unseen_rows):
    plan = plan_of(regressor(**settings).fit(X, Y).set_params(warm_start=True), **arguments)
    assert (plan.refit, plan.has_unseen_rows) == (refit, has_unseen_rows)
    assert pipeline.select(plan) is plan.fold_ensembles


def test_select_keeps_the_better_recipe_and_trains_only_on_the_first_fold():
    [fold_ensemble] = pipeline.select(plan_of(regressor()))
    assert fold_ensemble.recipe.name == "good"
    assert [bool(member.loss_curve) for member in fold_ensemble.members] == [True, False, False]


def test_train_predicts_each_row_once_by_the_network_that_held_it_out():
    plan = plan_of(regressor(early_stopping=False))
    [trial] = pipeline.train(plan, [plan.trainer.new_fold_ensemble(plan.effort.recipes[0], 0)])
    outputs = trial.fold_ensemble.outputs(plan.trainer.rows.values)
    expected = [outputs[fold.held_out, k] for k, fold in enumerate(plan.trainer.folds)]
    assert_allclose(trial.predictions, np.concatenate(expected), atol=1e-5)
    assert_array_equal(np.sort(plan.trainer.held_out_rows), np.arange(150))


def test_blend_drops_a_poor_fold_ensemble_and_takes_off_the_bias():
    plan = plan_of(regressor())
    trainer = plan.trainer
    exact = np.column_stack([trainer.rows.targets[trainer.held_out_rows], np.zeros(150)])
    trials = [
        Trial(trainer.new_fold_ensemble(GOOD, 0), exact + 0.1),
        Trial(trainer.new_fold_ensemble(IDLE, 1), exact + 5),
    ]
    ensemble, out_of_fold = pipeline.blend(plan, trials)
    assert [
        (fold_ensemble.recipe.name, fold_ensemble.weight) for fold_ensemble in ensemble.fold_ensembles
    ] == [("good", 1)]
    assert_allclose(ensemble.shift, [-0.1, 0], atol=1e-6)
    assert_allclose(out_of_fold.predictions[:, :1], trainer.rows.targets, atol=1e-6)


@pytest.mark.parametrize("arguments", [{}, {"times": np.arange(150)}])
def test_refit_gives_other_networks_and_leaves_those_of_the_folds(arguments):
    plan, blended = blended_plan(**arguments)
    values = plan.trainer.rows.values
    before = blended.ensemble.predict(values)
    assert not np.allclose(pipeline.refit(plan, blended).predict(values), before)
    assert_array_equal(blended.ensemble.predict(values), before)


def test_calibrate_and_inspect_measure_the_networks_of_the_folds():
    plan, blended = blended_plan()
    fitted = pipeline.calibrate(plan, blended, plan.start)  # The start has no networks to measure.
    assert len(fitted.calibration.scores) == 150
    assert fitted.folds is plan.trainer.folds
    assert_array_equal(fitted.out_of_fold, blended.out_of_fold.predictions)
    assert pipeline.inspect(plan, blended, plan.start).importances.argmax() == 0
