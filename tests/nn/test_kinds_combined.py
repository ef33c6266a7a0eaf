"""Controls, schedules and optimisers, where they meet each other."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import thinned
from helpers import bits, normal
from thinned import Model, nn, optim, prng

X = normal(40, 4)


def test_controls_that_are_made_first_and_entered_later_all_hold():
    model = Model([nn.Linear(4, 3), nn.Dropout(), nn.Dropout()])
    expected = model.predict(X)[:, 2] * 4
    controls = [model.ablate(0, units=[k]) for k in (0, 1)] + [each.use_mask(1) for each in model.layers[1:]]
    with contextlib.ExitStack() as stack:
        for control in controls:
            stack.enter_context(control)
        output = model.network(X).data
    assert not output[:, :2].any()
    assert_allclose(output[:, 2], expected, rtol=1e-6)


def test_an_ablation_does_not_bring_back_the_block_that_it_was_made_in():
    model = Model([nn.Linear(4, 3)])
    with model.ablate(0, units=[0]):
        later = model.ablate(0, units=[1])
    with later:
        assert model.predict(X).any(axis=0).tolist() == [True, False, True]


def test_weights_are_addressed_by_pairs_or_booleans_and_nothing_else():
    model, off = Model([nn.Linear(4, 4, bias=False)]), np.isin(np.arange(16).reshape(4, 4), [1, 6, 11])
    pairs = np.argwhere(off)
    for first, second in ((off, []), (pairs, []), (pairs[:2], tuple(pairs[2]))):
        with model.ablate(0, weights=first), model.ablate(0, weights=second):
            assert_array_equal(model.predict(np.eye(4)).T == 0, off)
    for wrong in (np.nonzero(off), off.astype(int), [0, 1, 2, 3], [(0.0, 1.0)], [(0, 4)], 3):
        with pytest.raises(ValueError, match="pairs"):
            model.ablate(0, weights=wrong)


def test_units_stay_off_past_a_bypassed_block_and_in_samples():
    model = Model([nn.Linear(4, 3), nn.Sequential([nn.BatchNorm1d(3)]), nn.Sigmoid(), nn.Dropout()])
    with model.ablate(0, units=[0]), model.ablate(1), model.ablate(model.network, units=[1]):
        for output in (model.predict(X), model.sample(X, 20).sum(axis=0)):
            assert output.any(axis=0).tolist() == [False, False, True]


@pytest.mark.parametrize("kind", [nn.Dropout, nn.NodeDropout])
@pytest.mark.parametrize("factor", [0.0, 0.5])
def test_the_classic_form_under_a_schedule_trains_at_the_scale_of_evaluation(kind, factor):
    prng.seed(1, 2)
    model, ones = Model([kind(0.5, inverted=False), nn.Linear(1, 1, bias=False)]), np.ones((4000, 1))
    model.layers[1].weight.data = [[1]]
    model.compile("sgd", "mae", lr=0, batch_size=1, dropout_schedule=lambda epoch: factor)
    mean_output = model.train(ones, 0 * ones, epochs=1).loss[0]
    assert mean_output == pytest.approx(model.predict(ones).mean(), abs=0.02)


def test_a_schedule_that_takes_a_rate_out_of_range_is_named():
    model = Model([nn.Dropout(0.6), nn.Linear(4, 4)])
    model.compile(loss="mse", dropout_schedule=lambda epoch: 2)
    with pytest.raises(ValueError, match=r"Dropout.*dropout_schedule"):
        model.train(X, X)


def test_a_schedule_does_not_reach_a_model_that_a_layer_calls():
    teacher, seen = Model([nn.Dropout()]), []

    class Asking(nn.Module):
        def forward(self, x):
            seen.append(teacher.sample(X, 5))
            return x

    student = Model([nn.Linear(4, 4), Asking()])
    student.compile(loss="mse", epochs=1, dropout_schedule=lambda epoch: 0)
    student.train(X, X)
    assert_array_equal(seen[0], Model([nn.Dropout()]).sample(X, 5))


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, optim.AdamW])
def test_weight_decay_leaves_a_learned_rate_alone(kind):
    dropout, linear = nn.ConcreteDropout(0.1), nn.Linear(2, 2)
    before, leaves = linear.weight.data.copy(), [dropout.logit, linear.weight]
    for leaf in leaves:
        leaf.grad = np.zeros(leaf.shape)
    kind(leaves, lr=0.01, weight_decay=1).step()
    assert dropout.p == pytest.approx(0.1) and (linear.weight.data != before).all()


def test_a_supplied_mask_teaches_a_learned_rate_nothing():
    model = Model([nn.Linear(4, 4), dropout := nn.ConcreteDropout(0.3)])
    model.compile(loss="mse")
    with dropout.use_mask(1):
        model.train(X, X)
    assert dropout.p == pytest.approx(0.3)


def test_rates_by_width_leave_a_learned_rate_alone():
    nn.set_rates_by_width(nn.Sequential([nn.Linear(4, 4), dropout := nn.ConcreteDropout(0.3)]), 0)
    assert dropout.p == pytest.approx(0.3)


@pytest.mark.parametrize("p", [1e-9, 0.2, 0.5, 1 - 1e-9])
def test_the_penalty_is_minus_the_entropy_at_any_rate(p):
    expected = p * np.log(p) + (1 - p) * np.log1p(-p)
    assert nn.ConcreteDropout(p).penalty(4, 0.5).item() == pytest.approx(2 * expected, abs=1e-6)


def test_the_last_mask_outlasts_steps_that_draw_none():
    model = Model([dropout := nn.Dropout(), nn.Linear(4, 4)])
    model.compile(loss="mse", epochs=1, batch_size=16)
    model.train(X, X)
    last, dropout.p = dropout.last_mask, 0
    model.train(X[:32], X[:32])
    assert_array_equal(dropout.last_mask, last)


@pytest.mark.parametrize("loss", ["mse", lambda output, y: (output - y) ** 2], ids=["recorded", "python"])
def test_a_batch_is_counted_when_all_its_units_are_dropped(loss):
    model = Model([nn.Linear(4, 1), nn.BatchNorm1d(1), nn.NodeDropout(1), nn.Linear(1, 4)])
    model.compile(loss=loss, epochs=3)
    model.train(X, X)
    assert model.state_dict()["1.num_batches_tracked"] == 3


def test_a_normalisation_that_is_used_twice_resumes_exactly(tmp_path):
    model = Model([norm := nn.BatchNorm1d(4), nn.Linear(4, 4), norm])
    model.compile(loss="mse", epochs=1)
    model.train(X, X)
    model.save(tmp_path / "model")
    model.train(X, X)
    (resumed := thinned.load(tmp_path / "model", resume=True)).train(X, X)
    assert bits(resumed) == bits(model)
