"""Each task alone: its targets, its predictions and its loss, against float64 and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics

from helpers import leaf
from thinned import nn
from thinned.estimators import targets as tasks
from thinned.estimators.file_keys import TASK

RNG = np.random.default_rng(0)
AMOUNTS = RNG.gamma(2, 50, 30)
CLAIMS = AMOUNTS * (np.arange(30) % 3 > 0)
OUTPUTS = RNG.normal(0, 0.7, (30, 3)).astype(np.float32)
TWINS = {
    "gamma": lambda z, y, p: z + y / np.exp(z),
    "tweedie": lambda z, y, p: np.exp(z) ** (2 - p) / (2 - p) - y * np.exp(z) ** (1 - p) / (1 - p),
}


def slopes(total, z):
    steps = np.eye(z.size).reshape(-1, *z.shape) * 1e-6
    return np.reshape([(total(z + step) - total(z - step)) / 2e-6 for step in steps], z.shape)


@pytest.mark.parametrize("weights", [None, np.arange(30.0)], ids=["plain", "weighted"])
@pytest.mark.parametrize(("name", "power"), [("gamma", None), ("tweedie", 1.1), ("tweedie", 1.9)])
def test_gamma_and_tweedie_losses(name, power, weights):
    y = (CLAIMS if power else AMOUNTS)[:, None] / 100
    z = OUTPUTS[:, :1].astype(float)

    def twin(z):
        return np.average(TWINS[name](z, y, power)[:, 0], weights=weights)

    output = leaf(OUTPUTS[:, :1])
    loss = (nn.TweedieLoss(power) if power else nn.GammaLoss())(output, y, weights)
    loss.backward()
    assert loss.item() == pytest.approx(twin(z), rel=1e-5)
    assert_allclose(output.grad, slopes(twin, z), atol=1e-6)


@pytest.mark.parametrize("loss", [nn.GammaLoss(), nn.TweedieLoss()])
def test_those_losses_refuse_negative_amounts(loss):
    with pytest.raises(ValueError, match="0"):
        loss(leaf(OUTPUTS[:, :1]), -AMOUNTS[:, None])


@pytest.mark.parametrize(
    ("task", "y"),
    [
        *((tasks.regression(AMOUNTS, loss=name, power=1.3), AMOUNTS) for name in tasks.LOSSES),
        (tasks.classification(np.arange(30) % 3), np.arange(30) % 3),
        (tasks.classification(OUTPUTS[::-1] > 0), OUTPUTS[::-1] > 0),
    ],
    ids=[*tasks.LOSSES, "classes", "labels"],
)
def test_row_losses_have_the_slopes_of_the_networks_loss_also_after_saving(task, y):
    targets = task.targets(y)
    restored = TASK.decode(TASK.encode(task), "task", {})
    output = leaf(OUTPUTS[:, : task.outputs])
    task.loss()(output, targets).backward()
    z = OUTPUTS[:, : task.outputs].astype(float)
    expected = slopes(lambda z: restored.row_losses(restored.predictions(z), targets).mean(), z)
    predicting = slice(1) if isinstance(task, tasks.Numbers) else slice(None)
    assert_allclose(output.grad[:, predicting], expected[:, predicting], atol=1e-6)


@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("tweedie", 1.3), ("gamma", 2)])
def test_row_losses_differ_as_half_the_deviances_do(name, power):
    task = tasks.regression(AMOUNTS, loss=name, power=1.3)
    targets = task.targets(AMOUNTS).astype(float)
    both = task.predictions(OUTPUTS[:, :2]), task.predictions(OUTPUTS[:, 1:])
    ours = [task.row_losses(each, targets).mean() for each in both]
    theirs = [metrics.mean_tweedie_deviance(targets[:, 0], each[:, 0], power=power) for each in both]
    assert np.diff(ours) == pytest.approx(np.diff(theirs) / 2)


@pytest.mark.parametrize("name", ["squared_error", "tweedie"])
def test_targets_come_back_and_the_first_bias_is_the_weighted_mean(name):
    weights = np.arange(30.0)
    task = tasks.regression(CLAIMS, weights, name)
    assert_allclose(task.in_units(task.targets(CLAIMS))[:, 0], CLAIMS, atol=1e-4)
    first = task.predictions(task.first_bias(task.targets(CLAIMS), weights))
    assert task.in_units(task.means(first)) == pytest.approx(np.average(CLAIMS, weights=weights))


def test_only_a_target_that_was_never_negative_is_held_at_zero():
    y = np.c_[CLAIMS, CLAIMS - 1]
    task = tasks.regression(y)
    low = np.full(2, -9.0)
    assert_array_equal(np.sign(task.in_units(low)), [0, -1])
    assert (task.having_seen(-y).in_units(low) < 0).all()


@pytest.mark.parametrize(("name", "y"), [("gamma", CLAIMS), ("tweedie", CLAIMS - 1), ("poisson", CLAIMS - 1)])
def test_targets_outside_a_loss_are_refused(name, y):
    with pytest.raises(ValueError, match=f'loss="{name}" needs targets'):
        tasks.regression(y, loss=name).targets(y)
