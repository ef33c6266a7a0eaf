"""Normalisation, softmax and the losses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
from helpers import assert_close, leaf, normal
from kernels import rig
from thinned import Model, nn
from thinned.nn.named_losses import BY_NAME


@pytest.mark.parametrize("kind", ["BatchNorm1d", "LayerNorm", "Softmax"])
@given(rig.around(8, 128) | st.just(1), rig.around(8, 16, 64, 256, 1024), st.booleans(), rig.threads)
@rig.checking_padding()
def test_layer_matches_the_twin(kind, rows, width, training, threads):
    arguments = () if kind == "Softmax" else (width,)
    network = nn.Sequential([getattr(nn, kind)(*arguments)]).train(training)
    for k, parameter in enumerate(network.leaves()):
        parameter.data = 0.5 + np.abs(normal(width, seed=k))
    twin = reference.Network([(kind, *arguments)], network.state_dict())
    x, dy = leaf(normal(rows, width) + 2), normal(rows, width, seed=1)
    with rig.split_over(threads):
        y = network(x)
        y.backward(dy)
    assert_close(y.data, twin.forward(x.data, training))
    assert_close(x.grad, twin.tape[0](dy.astype(float)))
    for name, gradient in twin.grads.items():
        assert_close(getattr(network[0], name.removeprefix("0.")).grad, gradient, name=name)
    for name, tensor in network.state_dict().items():
        if "running" in name:
            assert_close(tensor, twin.state[name], name=name)
    rig.assert_zero_padding(*(parameter.matrix for parameter in network.leaves()))


@pytest.mark.parametrize(("kind", "axis"), [(nn.BatchNorm1d, 0), (nn.LayerNorm, 1)])
def test_a_large_mean_does_not_swamp_the_variance(kind, axis):
    x = normal(129, 129) + 10_000
    assert_close(kind(129)(x).data, reference.standardise(x.astype(float), axis), 1e-3)


@pytest.mark.parametrize("size", [1, 1e20])
@pytest.mark.parametrize("rows", [2, 33])
def test_rounding_the_mean_does_not_leave_a_column_off_centre(rows, size):
    network = nn.Sequential([nn.BatchNorm1d(40)])
    twin = reference.Network([("BatchNorm1d", 40)], network.state_dict())
    x, dy = leaf((1000 + normal(rows, 40) / 100) * size), normal(rows, 40, seed=1)
    y = network(x)
    y.backward(dy)
    assert_close(y.data, twin.forward(x.data, training=True), 2e-6)
    # Two rows of a large spread have a gradient of nearly 0, so the scale is that of the terms which cancel.
    np.testing.assert_allclose(x.grad, twin.tape[0](dy.astype(float)), rtol=1e-5, atol=3e-3 / size)
    assert_close(network[0].weight.grad, twin.grads["0.weight"], 2e-6)


def assert_close_by_line(actual, expected, axis):
    """Each row or column to its own scale, down to where float32 flushes to zero."""
    allowed = 2e-5 * np.abs(expected).max(axis, keepdims=True) + 2e-38
    np.testing.assert_array_less(np.abs(actual - expected) / allowed, 1)


@pytest.mark.parametrize(("kind", "axis"), [("BatchNorm1d", 0), ("LayerNorm", 1)])
@pytest.mark.parametrize("size", [1e-30, 1e11, 1e13, 1e18, 1e19, 1e20, 1e30, 3.4e38])
@pytest.mark.parametrize("gradient_size", [1, 1e30])
@rig.checking_padding()
def test_any_magnitude_beside_ordinary_ones(kind, axis, size, gradient_size):
    network = nn.Sequential([getattr(nn, kind)(70)])
    for k, parameter in enumerate(network.parameters()):
        parameter.data = 0.5 + np.abs(normal(70, seed=k))
    twin = reference.Network([(kind, 70)], network.state_dict())
    sizes = np.expand_dims(np.where(np.arange(70) % 50 < 3, size, 1), axis)
    x, dy = leaf(np.tanh(3 * normal(70, 70)) * sizes), normal(70, 70, seed=1) * np.float32(gradient_size)
    y = network(x)
    y.backward(dy)
    assert_close_by_line(y.data, twin.forward(x.data, training=True), axis)
    assert_close_by_line(x.grad, twin.tape[0](dy.astype(float)), axis)
    assert_close(network[0].weight.grad, twin.grads["0.weight"])
    assert_close(network[0].bias.grad, twin.grads["0.bias"])
    rig.assert_zero_padding(*(parameter.matrix for parameter in network.leaves()))


@pytest.mark.parametrize(("kind", "axis"), [(nn.BatchNorm1d, 0), (nn.LayerNorm, 1)])
@pytest.mark.parametrize("size", [1e-19, 1e-25])
def test_tiny_inputs_with_a_tinier_eps(kind, axis, size):
    x = normal(33, 33) * np.float32(size)
    assert_close(kind(33, eps=1e-60)(x).data, reference.standardise(x.astype(float), axis, eps=1e-60))


@pytest.mark.parametrize("size", [1e13, 3e19, 1e21, 1e37])
def test_running_statistics_are_right_or_nan(size):
    network = nn.Sequential([nn.BatchNorm1d(2)])
    twin = reference.Network([("BatchNorm1d", 2)], network.state_dict())
    x, dy = leaf((normal(64, 2) + 1) * [size, 1]), normal(64, 2, seed=1)
    network(x)
    twin.forward(x.data, training=True)
    variance = twin.state["0.running_var"]
    variance[variance > np.finfo(np.float32).max] = np.nan
    assert np.isnan(variance[0]) == (size > 1e20)
    np.testing.assert_allclose(network[0].running_var.data, variance, rtol=1e-5)
    np.testing.assert_allclose(network[0].running_mean.data, twin.state["0.running_mean"], rtol=1e-5)
    y = network.eval()(x)
    y.backward(dy)
    np.testing.assert_allclose(y.data, twin.forward(x.data), rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(x.grad, twin.tape[0](dy.astype(float)), rtol=1e-5)


def test_an_infinite_running_variance_predicts_nan():
    layer = nn.BatchNorm1d(200)
    layer.running_var.data = np.full(200, np.inf)
    model = Model([layer, nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 2)])
    assert np.isnan(model.predict(normal(4, 200))).all()


def test_softmax_of_extreme_logits():
    x = np.array([[-1e30, -2e30, -np.inf], [1e30, 1e30, 0], [0, np.nan, 0]])
    np.testing.assert_array_equal(nn.Softmax()(x).data, [[1, 0, 0], [0.5, 0.5, 0], [np.nan] * 3])


def check_loss(loss, twin, z, y, weighted, threads):
    """The value, and the gradient along a direction that differs in every row."""
    weights = np.abs(normal(len(z), seed=3)).astype(float) if weighted else np.ones(len(z))
    variable, direction, z = leaf(z), normal(*z.shape, seed=4).astype(float), z.astype(float)
    with rig.split_over(threads):
        value = loss(variable, y, weights if weighted else None)
        value.backward()
    weights /= weights.sum()
    assert value.item() == pytest.approx(weights @ twin(z, y), rel=2e-5, abs=1e-6)
    slopes = (twin(z + 1e-7 * direction, y) - twin(z - 1e-7 * direction, y)) / 2e-7
    assert_close((variable.grad * direction).sum(axis=1), weights * slopes, 1e-4)


@pytest.mark.parametrize("name", sorted(set(reference.LOSSES) - {"cross_entropy"}))
@given(rig.around(2, 16), rig.widths, st.booleans(), rig.threads)
def test_loss_matches_the_twin(name, rows, width, weighted, threads):
    z, y = normal(rows, width * (2 if name == "gaussian" else 1)), normal(rows, width, seed=1) % 1
    check_loss(BY_NAME[name](), reference.LOSSES[name], z, y, weighted, threads)


@pytest.mark.parametrize("soft", [False, True])
@given(rig.around(2, 16), rig.widths.filter(lambda n: n > 1), rig.rates, st.booleans(), rig.threads)
def test_cross_entropy_matches_the_twin(soft, rows, classes, smoothing, weighted, threads):
    scores = normal(rows, classes, seed=1).astype(float)
    y = np.exp(reference.log_softmax(scores)) if soft else scores.argmax(axis=1)

    def twin(z, y):
        return reference.cross_entropy(z, y, smoothing)

    check_loss(nn.CrossEntropyLoss(smoothing), twin, 3 * normal(rows, classes), y, weighted, threads)
