"""Normalisation, softmax and the losses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
from helpers import assert_close, leaf, normal
from kernels import rig
from thinned import nn
from thinned.nn.losses import BY_NAME


@pytest.mark.parametrize("kind", ["BatchNorm1d", "LayerNorm", "Softmax"])
@given(rig.around(8, 128) | st.just(1), rig.around(8, 16, 64, 256, 1024), st.booleans(), rig.threads)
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
    rig.assert_zero_padding(y.matrix, *(parameter.matrix for parameter in network.leaves()))


@pytest.mark.parametrize(("kind", "axis"), [(nn.BatchNorm1d, 0), (nn.LayerNorm, 1)])
def test_a_large_mean_does_not_swamp_the_variance(kind, axis):
    x = normal(129, 129) + 10_000
    assert_close(kind(129)(x).data, reference.standardise(x.astype(float), axis), 1e-3)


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
