"""The update rules: alone, and fused into each weight-gradient product."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
from helpers import assert_close, leaf, normal
from kernels import rig, steps
from thinned import nn, optim
from thinned.kernels import host

# A large eps keeps a gradient near zero from magnifying its rounding error.
RULES = [
    ("SGD", {"weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "nesterov": True}),
    ("Adam", {"eps": 1e-2, "weight_decay": 0.1, "betas": (0.8, 0.9)}),
    ("AdamW", {"eps": 1e-2, "weight_decay": 0.1}),
    ("RMSprop", {"eps": 1e-2}),
    ("RMSprop", {"eps": 1e-2, "momentum": 0.5}),
    ("Adagrad", {"eps": 1e-2}),
]
each_rule = pytest.mark.parametrize(("name", "options"), RULES)


@each_rule
@given(rig.around(2, 16), rig.widths, st.sampled_from([None, 0.6]), st.sampled_from([None, 3.0]), rig.threads)
def test_rule_matches_the_twin(name, options, n_in, n_out, max_norm, clip_norm, threads):
    layer = nn.Linear(n_in, n_out)
    options = {"lr": 0.05, "max_norm": max_norm, "clip_norm": clip_norm, **options}
    optimizer = getattr(optim, name)(layer.parameters(), **options)
    twin = reference.Optimizer(name, **options)
    state = {key: tensor.astype(float) for key, tensor in layer.state_dict().items()}
    for step in range(3):
        grads = {key: normal(*tensor.shape, seed=step).astype(float) for key, tensor in state.items()}
        layer.weight.grad, layer.bias.grad = grads["weight"], grads["bias"]
        with rig.split_over(threads):
            optimizer.step()
        twin.step(state, grads)
    for key, tensor in layer.state_dict().items():
        assert_close(tensor, state[key], name=key)
    rig.assert_zero_padding(layer.weight.matrix, layer.bias.matrix)


@each_rule
@pytest.mark.parametrize("path", ["sparse", "dense"])
def test_fused_rule_matches_the_twin(name, options, path):
    steps.check_training(steps.hidden(17, 65, 129), 37, 16, path, 3, name, lr=0.01, **options)


@pytest.mark.parametrize("path", ["sparse", "dense"])
@settings(max_examples=12)
@given(rig.rows, rig.widths, rig.widths, rig.threads)
def test_a_short_last_batch_sees_nothing_of_the_one_before(path, batch_size, first, second, threads):
    rows = batch_size + batch_size // 3 + 1
    steps.check_training(steps.hidden(17, first, second), rows, batch_size, path, threads, lr=0.1)


@pytest.mark.skipif(not host.IS_X86, reason="other CPUs compute with subnormal numbers at full speed")
def test_moments_are_flushed_and_the_callers_float_mode_is_kept():
    parameter = leaf(np.ones(5))
    optimizer = optim.Adam([parameter], betas=(0.01, 0.999))
    for gradient in [1.0] + [0.0] * 20:  # leaves a mean of 1e-40
        parameter.grad = np.full(5, gradient)
        optimizer.step()
    _, mean, square = optimizer.state(parameter)
    assert square.values.all() and not mean.values.any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0
