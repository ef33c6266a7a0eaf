"""The update rules: alone, and fused into each weight-gradient product."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reference
from helpers import assert_close, build, dataset, leaf, normal
from kernels import rig, steps
from thinned import Model, nn, optim, prng
from thinned.kernels import host
from thinned.kernels.matrix import Padding
from thinned.planner import thinning
from thinned.planner.operands import Partial
from thinned.planner.plan import BackwardPlan
from thinned.planner.rules import Destination
from thinned.planner.updates import Updates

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


@each_rule
def test_rule_changes_only_the_kept_weights_and_their_state(name, options):
    weight, random = nn.Linear(5, 70).weight, np.random.default_rng(0)
    optimizer, twin = getattr(optim, name)([weight], **options), reference.Optimizer(name, **options)
    optimizer.refresh()
    destination = Destination(optimizer.rule_for(weight), weight.matrix.layout)
    bound = [optimizer.controls, *optimizer.begin_update(weight, destination)]
    matrices, expected = [weight.matrix, *optimizer.states[weight][1:]], weight.matrix.values.astype(float)
    for count in 70, 37, 3, 0, 17, 69:
        on = random.permutation(5) < 3, random.permutation(70) < count
        before, used, gradient = [m.values.copy() for m in matrices], np.outer(*on), normal(5, 70, seed=count)
        with rig.split_over(2):
            bench = rig.Bench(2)
            rows, columns = (bench.kept(bench.put(mask)) for mask in on)
            part = thinning.taken(bench, bench.put(gradient, padding=Padding.TILES), rows, columns)
            step = Updates(bench, clips=False)
            step.finish({destination: Partial(part, rows, columns)})
            for buffer, matrix in zip([step.controls, *destination.buffers], bound, strict=True):
                bench.frame.matrix(buffer).words[:] = matrix.words
            bench.run()
        new, old = expected.copy(), dict(twin.moments.get("w", {"m": 0, "v": 0}))
        twin.step({"w": new}, {"w": gradient.astype(float)})
        twin.moments["w"] = {key: np.where(used, twin.moments["w"][key], old[key]) for key in old}
        expected = np.where(used, new, expected)
        assert_close(weight.matrix.values, expected)
        for matrix, values in zip(matrices, before, strict=True):
            np.testing.assert_array_equal(matrix.values[~used], values[~used])
    rig.assert_zero_padding(*matrices)


@pytest.mark.parametrize("path", ["sparse", "dense"])
@pytest.mark.parametrize(
    ("first", "second", "p", "batch_size"),
    [(70, 1300, 0.1, 13), (300, 131, 0.5, 147), (70, 70, 0.97, 5)],
    ids=["wide", "tall", "few-kept"],
)
def test_fusing_the_update_of_kept_weights_changes_no_bit(path, first, second, p, batch_size):
    # The layers keep some columns, some of both, and some rows.
    drop = ("Tanh",), ("NodeDropout", p)
    spec = [("Linear", 17, first), *drop, ("Linear", first, second), *drop, ("Linear", second, 70)]

    def trained(threads):
        prng.seed(5, 6)
        model = Model(build(spec))
        model.compile("adam", epochs=2, batch_size=batch_size, weight_decay=0.1)
        with rig.on_path(path), rig.split_over(threads):
            model.train(*dataset(2 * batch_size + 3, 17))
        matrices = [m for w in model.parameters() for m in (w.matrix, *model.optimizer.states[w][1:])]
        rig.assert_zero_padding(*matrices)
        return np.concatenate([m.values.ravel() for m in matrices])

    with rig.planning_with(BackwardPlan, update_for=lambda *_: None):
        unfused = trained(1)
    for threads in 1, 3:
        np.testing.assert_array_equal(trained(threads), unfused)


@pytest.mark.skipif(not host.IS_X86, reason="other CPUs compute with subnormal numbers at full speed")
def test_moments_are_flushed_and_the_callers_float_mode_is_kept():
    parameter = leaf(np.ones(5))
    optimizer = optim.Adam([parameter], betas=(0.01, 0.999))
    for gradient in [1.0] + [0.0] * 20:  # leaves a mean of 1e-40
        parameter.grad = np.full(5, gradient)
        optimizer.step()
    _, mean, square = optimizer.states[parameter]
    assert square.values.all() and not mean.values.any()
    assert np.float32(1e-30) * np.float32(1e-10) > 0
