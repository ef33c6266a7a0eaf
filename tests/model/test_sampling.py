"""Monte Carlo dropout."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference
from helpers import NORMED, Chain, assert_close, bits, compiled, dataset, normal
from thinned import Model, nn, prng

X, Y = dataset()


class Probe(nn.Module):
    def __init__(self, action):
        self.action = action

    def forward(self, x):
        self.action()
        return x


@pytest.mark.parametrize("rows", [0, 1, 70, 600])
def test_a_sample_is_one_sub_network_with_frozen_statistics(rows):
    spec = [
        *NORMED[:4],
        ("Linear", 33, 70),
        ("BatchNorm1d", 70),
        ("Tanh",),
        ("Dropout", 0.5),
        ("Linear", 70, 3),
    ]
    (model := compiled(spec)).train(X, Y)
    x, before, draws = normal(rows, 7), bits(model), prng.PCG32(9)

    class Sampled(reference.Network):
        def dropout(self, x, prefix, training, p):
            return x * (draws.randf_array(x.shape[1]) < 1 - p) / (1 - p), None

    twin = Sampled(spec, model.state_dict())
    assert_close(model.sample(x, 4, seed=9), [twin.forward(x) for _ in range(4)])
    assert bits(model) == before


def test_the_seed_fixes_the_samples_and_none_takes_new_ones():
    model = compiled()
    assert len({model.sample(X, 2, seed).tobytes() for seed in (1, 1, 2, None, None)}) == 4


def test_sampling_between_epochs_changes_no_training():
    (plain := compiled()).train(X, Y)
    (model := compiled()).train(X, Y, epochs=1)
    mask = model.layers[2].last_mask
    model.sample(X, 3, seed=None)
    np.testing.assert_array_equal(model.layers[2].last_mask, mask)
    model.train(X, Y, epochs=1)
    assert bits(model) == bits(plain)


def test_samples_follow_new_rows_weights_and_rates_after_a_controlled_call():
    model, twin = compiled(), compiled()
    model.sample(X, 2)
    with model.layers[2].hold_mask():
        model.sample(X, 2)
    np.testing.assert_array_equal(model.sample(-X, 2), twin.sample(-X, 2))
    for changed in (model, twin := compiled()):
        changed.layers[2].p = 0.6
        changed.layers[0].weight.data *= 2
    np.testing.assert_array_equal(model.sample(X, 2), twin.sample(X, 2))


@pytest.mark.parametrize("wrap", [nn.Sequential, nn.Residual, Chain])
def test_nested_dropout_takes_part_whatever_its_own_mode(wrap):
    model = Model([wrap([wrap([nn.Dropout()])]).eval()])
    assert model.sample(X, 30).std(0).all()


@pytest.mark.parametrize("layer", [nn.ReLU(), nn.Dropout(0), nn.Residual(nn.Tanh())], ids=repr)
def test_a_model_without_dropout_is_refused(layer):
    with pytest.raises(ValueError, match="no dropout"):
        Model([layer]).sample(X, 2)


def test_a_model_whose_dropout_is_bypassed_is_refused():
    with (model := compiled()).ablate(2), pytest.raises(ValueError, match="no dropout"):
        model.sample(X, 2)


def test_what_lies_before_the_first_dropout_runs_once():
    calls = []
    Model([Probe(lambda: calls.append("before")), nn.Dropout(), Probe(lambda: calls.append("after"))]).sample(
        X, 3
    )
    assert calls == ["before", "after", "after", "after"]


def test_an_exception_changes_no_mode_and_no_generator():
    model, state = Model([nn.Dropout(), nn.Dropout().eval(), Probe(lambda: 1 / 0)]), prng.get_state()
    with pytest.raises(ZeroDivisionError):
        model.sample(X, 2)
    assert [layer.mode.value for layer in model.layers] == ["training", "evaluation", "training"]
    assert prng.get_state() == state


def test_another_thread_predicts_in_the_middle_of_a_sample():
    def predict_once():
        if model.layers[0].mode.value == "sampling":
            seen.append(ThreadPoolExecutor(1).submit(model.predict, X).result())

    model, seen = Model([nn.Dropout(), Probe(predict_once)]), []
    model.sample(X, 1)
    np.testing.assert_array_equal(seen, [X])


def test_moments_equal_those_of_the_samples_and_keep_none():
    model, x = Model([nn.Dropout()]), normal(600, 7)
    samples = model.sample(x, 300)
    tracemalloc.start()
    moments, peak = model.sample_moments(x, 300), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(moments, [samples.mean(0, float), samples.std(0, float)])
    assert peak < samples.nbytes / 10


@pytest.mark.parametrize("control", [nn.Dropout.hold_mask, lambda layer: layer.use_mask(nn.parity)])
def test_a_controlled_mask_gives_every_batch_the_same_sub_networks(control):
    model = Model([nn.Linear(8, 16), nn.Dropout(), nn.Linear(16, 16), nn.Dropout(), nn.Linear(16, 2)])
    with control(model.layers[1]):
        samples = model.sample(np.ones((1100, 8)), 3)
    assert samples[:, 0].std(axis=0).all()
    assert_close(samples, np.broadcast_to(samples[:, :1], samples.shape))


class _Functional(nn.Module):
    def __init__(self, p):
        self.p = p

    def forward(self, x):
        return nn.functional.dropout(x, self.p, self.training)


def test_functional_dropout_is_drawn_anew_for_each_sample():
    ones = np.ones((3, 40), np.float32)
    assert Model([_Functional(0.5)]).sample(ones, 20).std(axis=0).min() > 0
    assert not Model([_Functional(0.5), nn.GaussianDropout(0.01)]).sample(ones, 20).all(axis=0).any()
    assert Model([_Functional(0.5), nn.GaussianDropout(0.01)]).sample(ones, 20).any(axis=0).all()
    with pytest.raises(ValueError, match="no dropout"):
        Model([_Functional(0.0)]).sample(ones, 20)


def test_a_module_outside_the_model_does_not_sample():
    outside = nn.Dropout(0.5).eval()

    class Calls(nn.Module):
        def forward(self, x):
            return outside(x)

    assert Model([nn.GaussianDropout(0.01), Calls()]).sample(np.ones((3, 40), np.float32), 5).all()
