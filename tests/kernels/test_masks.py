"""The kernels that draw masks, take subsets and drop connections, against plain loops."""

import contextlib

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import reference
import twins
from helpers import assert_close, dataset, leaf, normal
from kernels import rig
from thinned import Model, nn, prng
from thinned.kernels import host
from thinned.kernels.matrix import Padding, round_up
from thinned.planner import rewrites, thinning

rows, widths = rig.around(2, 8, 16), rig.around(2, 8, 16, 64, 128)


@given(rows, widths, st.sampled_from([0.5, 0.9, 1.0]), st.integers(1, 9), rig.threads)
@rig.checking_padding()
def test_min_keep_adds_the_lowest_draws(rows, width, p, min_keep, threads):
    draws = twins.draws(reference.Generator(1, 2), (rows, width))
    expected = (draws / 2**32 < 1 - p) | (draws.argsort().argsort() < min_keep)
    prng.seed(1, 2)
    with rig.split_over(threads):
        y = nn.Dropout(p, min_keep=min_keep)(np.ones((rows, width))).data
    np.testing.assert_array_equal(y != 0, expected)


@given(rows, widths, rig.threads)
@rig.checking_padding()
def test_smooth_masks(rows, width, threads):
    generator, x, layer = reference.Generator(1, 2), normal(rows, width), nn.ConcreteDropout(0.3, 0.5)
    prng.seed(1, 2)
    with rig.split_over(threads):
        noisy, smooth = nn.GaussianDropout(0.2)(np.ones(x.shape)), layer(x)
        smooth.backward(x)
    np.testing.assert_allclose(noisy.data, twins.gaussian(generator, x.shape, 0.2), atol=3e-4)
    u, logit = twins.uniform(generator, x.shape), layer.logit.item()
    assert_close(smooth.data, x * twins.concrete(u, logit, 0.5))
    terms = x**2 * (twins.concrete(u, logit + 1e-6, 0.5) - twins.concrete(u, logit - 1e-6, 0.5)) / 2e-6
    assert abs(layer.logit.grad[0] - terms.sum()) < 1e-5 * np.abs(terms).sum()


@given(rows, widths, widths, st.sampled_from(["example", "batch"]), rig.zero_shares, rig.threads)
@rig.checking_padding()
def test_dropped_connections(rows, n_in, n_out, per, zeros, threads):
    n_in += 1
    layer, x = nn.DropConnect(n_in, n_out, 0.4, per), leaf(rig.with_zeros(normal(rows, n_in), zeros))
    mask = twins.connections(reference.Generator(1, 2), rows if per == "example" else 1, n_in, n_out, 0.4)
    upstream, h = normal(rows, n_out, seed=1), np.maximum(x.data, 0)[:, None].astype(float)
    prng.seed(1, 2)
    with rig.split_over(threads):
        (y := layer(nn.ReLU()(x))).backward(upstream)
    w = layer.weight.data * mask / 0.6
    assert_close(y.data, (h * w).sum(2) + layer.bias.data)
    assert_close(x.grad, (upstream[..., None] * w).sum(1) * (x.data > 0))
    assert_close(layer.weight.grad, (upstream[..., None] * h * mask / 0.6).sum(0))
    rig.assert_zero_padding(layer.weight.gradient)


@given(rig.rows, rig.widths, rig.zero_shares, st.sampled_from(["rc", "r", "c"]), rig.threads)
def test_take_and_spread(rows, width, share, axes, threads):
    x = normal(rows, width)
    on = [rig.with_zeros(np.ones(n), share * (a in axes)) > 0 for a, n in zip("rc", x.shape, strict=True)]
    with rig.split_over(threads):
        bench = rig.Bench(threads)
        kept = [bench.kept(bench.put(m)) if axis in axes else None for axis, m in zip("rc", on, strict=True)]
        part = thinning.taken(bench, bench.put(x, padding=Padding.TILES), *kept)
        whole = thinning.spread_out(bench, part, *kept)
        bench.run()
    np.testing.assert_array_equal(bench[part], x[np.ix_(*on)])
    np.testing.assert_array_equal(bench[whole], x * np.outer(*on))
    assert not rig.padded(bench.frame.matrix(part))[:, on[1].sum() :].any()
    rig.assert_zero_padding(bench.frame.matrix(part), bench.frame.matrix(whole))


def test_a_replayed_take_clears_what_a_wider_one_left():
    x, bench, random = normal(3, 150), rig.Bench(), np.random.default_rng(0)
    mask = bench.put(np.zeros(150))
    part = bench.frame.matrix(
        thinning.taken(bench, bench.put(x, padding=Padding.TILES), None, bench.kept(mask))
    )
    for count in range(151):
        bench[mask][:] = on = random.permutation(150) < count
        part.memory[:] = np.nan
        bench.run()
        np.testing.assert_array_equal(part.values, x[:, on])
        assert not rig.padded(part)[:, count : round_up(count, host.PANEL)].any()


@given(rig.rows, rig.widths, widths, rig.rates, st.sampled_from(["sparse", "dense"]), rig.threads)
def test_sub_networks_of_changing_size_train_as_masked_ones(rows, a, b, p, path, threads):
    (X, y), results = dataset(2 * rows + 1), []
    for way in contextlib.nullcontext(), rig.planning_with(rewrites, _leave_units_out=lambda *_: None):
        prng.seed(1, 2)
        layers = [nn.Linear(7, a), nn.Tanh(), nn.NodeDropout(p), nn.Linear(a, b), nn.Tanh(), nn.NodeDropout()]
        model = Model([*layers, nn.Residual(nn.Linear(b, b), p), nn.Linear(b, 3)])
        model.compile("sgd", lr=0.01, epochs=2, batch_size=rows)
        with way, rig.split_over(threads), rig.on_path(path):
            model.train(X, y)
        results.append(model.state_dict().values())
        rig.assert_zero_padding(*(parameter.matrix for parameter in model.parameters()))
    for thinned, masked in zip(*results, strict=True):
        assert_close(thinned, masked, 1e-4)
