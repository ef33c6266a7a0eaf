import numpy as np
import pytest
from scipy import sparse, special

from thinned.estimators import targets
from thinned.estimators.fitting import splits
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.inspection import baselines
from thinned.tabular.parsed import Values
from thinned.tabular.schema import Schema

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(600, 4))
LINE = 2 * X[:, 0] - X[:, 1]


def trainer_of(task, y, X=X, weights=None):
    schema, values = (None, Values(X)) if sparse.issparse(X) else Schema.learn(X)
    rows = Rows(values, task.targets(y), weights)
    folds = splits.stratified(task.strata(rows.targets), 3, 0)
    return Trainer(task, schema and schema.columns, rows, folds, 0, WorkerPool(1, False, None))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_linear_model_finds_a_line(form):
    task = targets.regression(LINE)
    trainer = trainer_of(task, LINE, form(X))
    found = task.in_units(task.means(baselines.linear(trainer)))[:, 0]
    assert np.abs(found - LINE[trainer.held_out_rows]).mean() < 0.05


def test_the_linear_model_finds_the_true_chances():
    chances = special.expit(LINE)
    y = np.random.default_rng(1).random(len(X)) < chances
    trainer = trainer_of(targets.classification(y), y)
    assert np.abs(baselines.linear(trainer)[:, 1] - chances[trainer.held_out_rows]).mean() < 0.05


def test_the_constant_is_the_weighted_mean_of_the_training_rows():
    weights = np.exp(X[:, 0])
    task = targets.regression(LINE)
    trainer = trainer_of(task, LINE, weights=weights)
    means = [np.average(LINE[fold.train], weights=weights[fold.train]) for fold in trainer.folds]
    found = task.in_units(task.means(baselines.constant(trainer)))[:, 0]
    np.testing.assert_allclose(found, np.repeat(means, 200), rtol=1e-5)


@pytest.mark.parametrize("baseline", [baselines.constant, baselines.linear])
def test_held_out_targets_play_no_part(baseline):
    trainer = trainer_of(targets.regression(LINE), LINE)
    before = baseline(trainer)[:200]
    trainer.rows.targets[trainer.folds[0].held_out] = 50
    np.testing.assert_array_equal(baseline(trainer)[:200], before)


def test_on_wide_noise_the_linear_model_is_about_as_good_as_the_constant():
    y = X[:150, 0] > 0
    trainer = trainer_of(targets.classification(y), y, np.random.default_rng(2).normal(size=(150, 300)))
    assert trainer.loss(baselines.linear(trainer), trainer.held_out_rows) < 1.1 * np.log(2)


@pytest.mark.parametrize("kind", ["a class of one row", "labels", "counts"])
def test_every_task_has_a_finite_loss_that_the_line_lowers(kind):
    y = {
        "a class of one row": np.append(2, LINE[1:] > 0),
        "labels": (X[:, :3] > [0, 0, 9]).astype(int),
        "counts": np.maximum(LINE.round(), 0),
    }[kind]
    task = targets.regression(y, loss="poisson") if kind == "counts" else targets.classification(y)
    trainer = trainer_of(task, y)
    rows = trainer.held_out_rows
    assert trainer.loss(baselines.linear(trainer), rows) < trainer.loss(baselines.constant(trainer), rows) < 9
