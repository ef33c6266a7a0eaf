"""Recipes, their weights and the trainer, without an estimator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from helpers import compiled, dataset
from thinned import DropoutClassifier, DropoutRegressor, nn
from thinned.estimators import targets
from thinned.estimators.fitting import blending, presets, splits
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.workers import WorkerPool
from thinned.tabular.columns.kinds import Number
from thinned.tabular.schema import Schema


@pytest.mark.parametrize("kind", [DropoutClassifier, DropoutRegressor])
@pytest.mark.parametrize("effort", list(presets.EFFORTS))
def test_what_the_user_sets_holds_for_every_recipe_and_the_rest_is_the_recipes(kind, effort):
    columns = [Number(f"x{k}") for k in range(20)]
    task = targets.regression(np.arange(5.0))
    plan = presets.effort_for(kind(effort=effort, dropout=0.0, max_iter=7).get_params(), columns, task)
    recipes = plan.recipes
    assert {(r.dropout, r.column_dropout, r.epochs_for(10**6)) for r in recipes} == {(0.0, 0.0, 7)}
    [alone] = presets.effort_for(kind(9, effort=effort).get_params(), columns, task).recipes
    assert alone.hidden_sizes == [9]
    assert Recipe("own", dropout=0.37).under(kind().get_params()).dropout == 0.37


def test_a_recipes_layers_and_length():
    recipe = Recipe("own", hidden_layer_sizes=(9, 5), dropout=(0.1, 0.4), input_dropout=0.2, epochs=(4, 50))
    layers = recipe.layers(np.arange(3), 2)
    assert [x.weight.shape for x in layers if isinstance(x, nn.Linear)] == [(9, 3), (5, 9), (2, 5)]
    assert [x.p for x in layers if isinstance(x, nn.Dropout)] == [0.2, 0.1, 0.4]
    assert [recipe.epochs_for(rows) for rows in (10, 10**7)] == [50, 3]


def test_weights_cancel_opposite_errors_and_leave_out_a_poor_recipe():
    errors = [np.array([1.0, 0]), np.array([-3.0, 0]), np.array([0, 9.0])]
    assert blending.greedy(errors, lambda blend: np.sum(blend**2)).tolist() == [0.75, 0.25, 0]
    assert blending.greedy(errors[:1], np.sum).tolist() == [1]


def test_a_rows_out_of_fold_prediction_is_the_blend_of_the_networks_that_held_it_out():
    X = np.random.default_rng(0).normal(size=(90, 2))
    schema, values = Schema.learn(X)
    task = targets.classification(y := X[:, 0] > 0)
    folds = splits.stratified(y, 3, 0)
    trainer = Trainer(task, schema.columns, Rows(values, task.targets(y)), folds, 0, WorkerPool(1))
    recipes = [Recipe("own", hidden_layer_sizes=8, max_iter=9, learning_rate_init=rate) for rate in (0, 0.03)]
    fold_ensembles = [trainer.new_fold_ensemble(recipe, index) for index, recipe in enumerate(recipes)]
    trials = trainer.trials(fold_ensembles)
    weights = blending.final([trial.predictions for trial in trials], trainer.held_out_rows, trainer.loss_on)
    fold_ensembles[0].weight, fold_ensembles[1].weight = weights
    out_of_fold = trainer.out_of_fold(trials)
    assert (
        fold_ensembles[1].weight > 0.8
        and fold_ensembles[1].out_of_fold_loss < fold_ensembles[0].out_of_fold_loss / 2
    )
    each = sum(
        fold_ensemble.weight * task.predictions(fold_ensemble.outputs(values))
        for fold_ensemble in fold_ensembles
    )
    for k, fold in enumerate(folds):
        assert_allclose(out_of_fold.predictions[fold.held_out], each[fold.held_out, k], atol=1e-5)


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_monitor_stops_a_model_and_chooses_its_weights(has_rows):
    X, y = dataset()
    model = compiled(epochs=20)
    values = [5.0, 2.0, 3.0, 4.0, 0.0]
    outputs = []

    def monitor(model):
        outputs.append(model.predict(X))
        return values[len(outputs) - 1]

    history = model.train(X, y, monitor=monitor, patience=2, validation_data=(X, y) if has_rows else None)
    assert history.val_loss == values[:4]
    assert [np.array_equal(model.predict(X), each) for each in outputs] == [False, True, False, False]
