"""The optimisers on given gradients, and the schedules."""

import io
import pickle

import numpy as np
import pytest

import reference
from helpers import assert_close, compiled, leaf, normal
from thinned import nn, optim


def step_with(optimizer, variable, gradient):
    optimizer.zero_grad()
    (variable * gradient).sum().backward()
    optimizer.step()


@pytest.mark.parametrize("name", reference.RULES)
@pytest.mark.parametrize("shape", [(), (37,), (3, 70), (2, 3, 4)])
@pytest.mark.parametrize("scale", [1, 1e-8], ids=["ordinary", "near-eps"])
def test_defaults_are_pytorchs_and_the_rate_can_change(name, shape, scale):
    w = leaf(0.1 * normal(*shape))
    state = {"w": np.array(w.data, float)}
    optimizer, twin = getattr(optim, name)([w]), reference.Optimizer(name)
    assert optimizer.lr == twin.lr
    for step in range(10):
        if step == 5:
            optimizer.lr = twin.lr = 0.05
        gradient = scale * normal(*shape, seed=step + 1)
        step_with(optimizer, w, gradient)
        twin.step(state, {"w": gradient.astype(float)})
    assert_close(w.data, state["w"])


@pytest.mark.parametrize("name", reference.RULES)
def test_a_parameter_without_a_gradient_is_left_alone(name):
    used, idle = leaf([1]), leaf([1])
    optimizer = getattr(optim, name)([used, idle], lr=0.1, weight_decay=0.5)
    step_with(optimizer, used, 1.0)
    assert used.data[0] < idle.data[0] == 1
    optimizer.zero_grad()
    assert used.grad.shape == used.shape and not used.grad.any()


def test_adam_counts_steps_for_each_parameter():
    early, late = leaf([0]), leaf([0])
    optimizer = optim.Adam([early, late], lr=0.1)
    for variable in (early, early, early, late):
        step_with(optimizer, variable, 1.0)
    assert_close([early.data[0], late.data[0]], [-0.3, -0.1])


def test_max_norm_limits_only_a_linear_units_weights():
    linear, norm = nn.Linear(2, 3), nn.LayerNorm(3)
    linear.weight.data[:], linear.bias.data[:] = [[3, 4], [0.3, 0.4], [0, 0]], 9
    network = nn.Sequential([linear, norm])
    optimizer = optim.SGD(network.parameters(), lr=1e-12, max_norm=0.8)
    (network(normal(4, 2)) * normal(4, 3)).sum().backward()
    optimizer.step()
    assert_close(linear.weight.data, [[0.48, 0.64], [0.3, 0.4], [0, 0]])
    assert (linear.bias.data.tolist(), norm.weight.data.tolist()) == ([9] * 3, [1] * 3)


@pytest.mark.parametrize(("limit", "expected"), [(1, [-0.6, -0.8]), (10, [-3, -4])])
def test_clipping_uses_the_norm_of_all_gradients(limit, expected):
    a, b = leaf([0]), leaf([0])
    (3 * a + 4 * b).sum().backward()
    optim.SGD([a, b], lr=1, clip_norm=limit).step()
    assert_close([a.data[0], b.data[0]], expected)


def float32_arrays_in(thing):
    found = []

    class Finder(pickle.Pickler):
        def persistent_id(self, obj):
            if isinstance(obj, np.ndarray) and obj.dtype == np.float32:
                found.append(obj.ravel())

    Finder(io.BytesIO()).dump(thing)
    return found


@pytest.mark.parametrize(
    ("name", "options"),
    [("adam", {"betas": (0.6, 0.6)}), ("sgd", {"momentum": 0.6}), ("rmsprop", {"alpha": 0.6})],
)
def test_moments_of_idle_weights_never_turn_subnormal(name, options):
    # Subnormal moments are what makes late epochs slow. Unflushed, these would stick at the smallest one.
    model = compiled([("Linear", 7, 3)], optimizer=name, batch_size=1, epochs=1, **options)
    X = normal(400, 7)
    X[1:, :4] = 0
    model.train(X, np.arange(400) % 3, shuffle=False)
    values = np.concatenate(float32_arrays_in(model.optimizer))
    magnitudes = values.view(np.uint32) & 0x7FFFFFFF
    assert values.size >= 2 * model.num_parameters()
    assert not ((magnitudes > 0) & (magnitudes < 0x00800000)).any()


@pytest.mark.parametrize(
    ("name", "args", "factors"),
    [
        ("Cosine", (6,), {0: 1, 2: 0.75, 3: 0.5, 6: 0, 9: 0}),
        ("Cosine", (3, 0.2), {0: 1, 1.5: 0.6, 3: 0.2, 30: 0.2}),
        ("Step", (2,), {0: 1, 1.9: 1, 2: 0.1, 5: 0.01}),
        ("Step", (1, 0.5), {3.5: 0.125}),
        ("Warmup", (2,), {2: 1, 50: 1}),
        ("Warmup", (2, lambda done: 0.25), {5: 0.25}),
    ],
)
def test_schedule(name, args, factors):
    schedule = getattr(optim, name)(*args)
    assert {done: schedule(done) for done in factors} == pytest.approx(factors)


def test_warmup_rises_linearly():
    assert [optim.Warmup(4)(done) for done in range(4)] == pytest.approx([0, 0.25, 0.5, 0.75], abs=0.02)
