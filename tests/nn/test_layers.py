"""Activations, Linear, the norms, the initialisers and Module, one at a time."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
from helpers import NORMED, Chain, assert_close, build, check_gradients, leaf, normal, numeric_gradient
from thinned import nn, prng

ACTIVATIONS = [(name, ()) for name in reference.ACTIVATIONS] + [("LeakyReLU", (0.3,)), ("ELU", (0.5,))]


@pytest.mark.parametrize(("name", "args"), ACTIVATIONS)
@pytest.mark.parametrize("shape", [(5, 19), (2, 3, 4)])
def test_activation(name, args, shape):
    check_gradients(
        getattr(nn, name)(*args), lambda x: reference.ACTIVATIONS[name](x, *args), 2 * normal(*shape)
    )


@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_activation_far_from_zero_and_near_it(name):
    sizes = np.array([1e-6, 1e-3, 0.5, 5, 20, 87, 89, 200, 1e4, 1e30])
    x = leaf([[*-sizes, 0, *sizes]])
    y = getattr(nn, name)()(x)
    y.sum().backward()
    np.testing.assert_allclose(y.data, reference.ACTIVATIONS[name](x.data.astype(float)), 1e-5, 1e-6)
    assert np.abs(x.grad).max() < 2


@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_nan_in_an_activation_reaches_the_loss(name):
    x = np.zeros((2, 70), np.float32)
    x[0, 37] = np.nan
    output = nn.Linear(70, 3)(getattr(nn, name)()(x))
    assert np.isnan(output.data).tolist() == [[True] * 3, [False] * 3]
    assert math.isnan(nn.CrossEntropyLoss()(output, np.array([0, 1])).item())


def test_nan_in_a_weight_that_meets_a_survivor_shows():
    layer, x = nn.Linear(70, 3), np.zeros((1, 70), np.float32)
    layer.weight.data[1, 37] = np.nan
    x[0, 37] = 1e-20
    assert np.isnan(layer(x).data).tolist() == [[False, True, False]]


@given(st.integers(1, 40), st.integers(1, 140), st.integers(1, 140), st.sampled_from([-9, 0, 1.5, 9]))
def test_linear_at_any_shape_and_sparsity(rows, n_in, n_out, threshold):
    layer, dense, upstream = nn.Linear(n_in, n_out), normal(rows, n_in), normal(rows, n_out, seed=1)
    x = leaf(dense * (dense > threshold))
    y = layer(x)
    y.backward(upstream)
    weight, exact = layer.weight.data.astype(float), upstream.astype(float)
    assert_close(y.data, x.data @ weight.T + layer.bias.data)
    assert_close(x.grad, exact @ weight)  # also where x is zero: a leaf needs all of its gradient
    assert_close(layer.weight.grad, exact.T @ x.data)
    assert_close(layer.bias.grad, exact.sum(axis=0))


def test_a_linear_weight_is_an_ordinary_variable():
    layer, x = nn.Linear(7, 65, bias=False), normal(5, 7)
    (layer(x).sum() + (layer.weight**2).sum()).backward()
    assert list(layer.state_dict()) == ["weight"]
    assert_close(layer.weight.grad, x.sum(axis=0) + 2 * layer.weight.data)


@pytest.mark.parametrize("name", ["Linear", "BatchNorm1d", "LayerNorm"])
def test_a_wrong_width_is_named(name):
    layer = nn.Linear(17, 3) if name == "Linear" else getattr(nn, name)(17)
    with pytest.raises(ValueError, match=r"(?s)17.*19|19.*17"):
        layer(normal(4, 19))


@pytest.mark.parametrize(
    ("init", "variance", "uniform"),
    [
        (None, 1 / 900, True),
        ("xavier_uniform", 2 / 400, True),
        ("xavier_normal", 2 / 400, False),
        ("kaiming_uniform", 2 / 300, True),
        ("kaiming_normal", 2 / 300, False),
    ],
)
def test_initialiser(init, variance, uniform):
    def draw(seed):
        prng.seed(seed, 1)
        return np.array(nn.Linear(300, 100, init=init and getattr(nn, init)).weight.data)

    unit = draw(1) / math.sqrt(variance)
    assert unit.shape == (100, 300)
    assert (unit.mean(), unit.var()) == pytest.approx((0, 1), abs=0.03)
    assert np.mean(unit**4) == pytest.approx(1.8 if uniform else 3, rel=0.1)
    assert np.array_equal(draw(1), draw(1))
    assert not np.array_equal(draw(1), draw(2))


def test_the_default_bias_and_a_users_initialiser():
    assert 0.09 < np.abs(nn.Linear(100, 300).bias.data).max() <= 0.1
    layer = nn.Linear(3, 70, init=lambda n_in, n_out: normal(n_out, n_in))
    np.testing.assert_array_equal(layer.weight.data, normal(70, 3))


@pytest.mark.parametrize(("name", "axis"), [("BatchNorm1d", 0), ("LayerNorm", 1)])
def test_norm(name, axis):
    layer, x, upstream = getattr(nn, name)(19, eps=0.01), 3 * normal(5, 19) + 1, normal(5, 19, seed=1)
    assert (layer.weight.data.tolist(), layer.bias.data.tolist()) == ([1] * 19, [0] * 19)
    layer.weight.data[:], layer.bias.data[:] = weight, bias = normal(2, 19)
    layer(x).backward(upstream)
    assert_close(layer.weight.grad, (upstream * reference.standardise(x, axis, 0.01)).sum(axis=0))
    assert_close(layer.bias.grad, upstream.sum(axis=0))
    check_gradients(layer, lambda x: reference.standardise(x, axis, 0.01) * weight + bias, x)


@pytest.mark.parametrize(("name", "axis"), [("BatchNorm1d", 0), ("LayerNorm", 1)])
def test_norm_of_offset_and_constant_input(name, axis):
    layer, x = getattr(nn, name)(33), normal(33, 33) + 1000
    assert_close(layer(x).data, reference.standardise(x.astype(float), axis), 1e-3)
    assert np.abs(layer(np.full((33, 33), 0.7)).data).max() < 1e-3


def test_batch_norm_running_statistics():
    layer, x = nn.BatchNorm1d(7, momentum=0.25), 3 * normal(5, 7) + 1
    layer(x)
    mean, variance = 0.25 * x.mean(axis=0), 0.75 + 0.25 * x.var(axis=0, ddof=1)
    assert layer.state_dict()["num_batches_tracked"] == 1

    def frozen(x):
        return (x - mean) / np.sqrt(variance + 1e-5)

    check_gradients(layer, frozen, x[:1])  # one row has no statistics of its own
    layer.eval()
    check_gradients(layer, frozen, x)
    assert_close(layer.running_mean, mean)
    assert_close(layer.running_var, variance)


def test_a_users_module_finds_each_parameter_once_and_sets_nested_modes():
    class Nest(nn.Module):
        def __init__(self):
            super().__init__()
            self.direct = nn.Linear(2, 3)
            self.scale = leaf([1, 2])
            self.listed = [nn.Linear(3, 4), self.direct]
            self.paired = (leaf([1]), "a label")
            self.named = {"block": nn.Sequential([nn.Dropout(), nn.LayerNorm(5)])}
            self.constant = self.scale.detach()

    module = Nest()
    assert (len(list(module.parameters())), module.num_parameters()) == (8, 9 + 2 + 16 + 1 + 10)
    x = normal(4, 5)
    module.eval()
    assert not any(m.is_training() for m in (module, module.listed[0], module.named["block"]))
    assert_close(module.named["block"](x).data, reference.standardise(x, 1))
    module.train()
    assert all(m.is_training() for m in (module, module.listed[0], module.named["block"]))


@pytest.mark.parametrize("container", [nn.Sequential, Chain])
def test_a_state_dict_moves_a_module(container):
    source, target, x = container(build(NORMED)), container(build(NORMED)), normal(9, 7)
    source(x)
    target.load_state_dict(source.state_dict())
    source.eval()
    target.eval()
    np.testing.assert_array_equal(target(x).data, source(x).data)


def test_the_references_gradients_match_finite_differences():
    spec = [("Linear", 3, 4), ("BatchNorm1d", 4), ("ReLU",), ("Dropout", 0.3), ("LayerNorm", 4), ("Softmax",)]
    state, x, upstream = nn.Sequential(build(spec)).state_dict(), normal(6, 3), normal(6, 4)

    def run(changes):
        network = reference.Network(spec, {**state, **changes}, reference.Generator(1, 2))
        return network, np.sum(upstream * network.forward(x, training=True))

    for key, gradient in run({})[0].backward(upstream).items():
        assert_close(gradient, numeric_gradient(lambda w, key=key: run({key: w})[1], state[key]))
