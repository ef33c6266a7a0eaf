"""Activations, masks, the generator's lanes and jumps, and the vector maths."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import reference
from helpers import assert_close, leaf, normal
from kernels import rig
from thinned import nn, prng
from thinned.kernels import pcg
from thinned.kernels.buffers import Count

NAMES = ["ReLU", "LeakyReLU", "Tanh", "Sigmoid", "ELU", "SELU", "GELU", "SiLU", "Softplus"]
words = st.integers(0, 2**64 - 1)


@pytest.mark.parametrize("name", NAMES)
@given(rig.around(2, 8), rig.widths, rig.threads)
def test_activation_and_slope(name, rows, width, threads):
    x, dy, twin = leaf(3 * normal(rows, width)), normal(rows, width, seed=1), reference.ACTIVATIONS[name]
    with rig.split_over(threads):
        y = getattr(nn, name)()(x)
        y.backward(dy)
    exact = x.data.astype(float)
    assert_close(y.data, twin(exact), 1e-6)
    assert_close(x.grad, dy * (twin(exact) - twin(exact - 1e-8)) / 1e-8)


@pytest.mark.parametrize("name", ["Sigmoid", "Softplus"])
@given(rig.widths)
@rig.checking_padding()
def test_a_function_that_moves_zero_leaves_the_padding_alone(name, width):
    assert getattr(nn, name)()(leaf(normal(width))).data.all()


@pytest.mark.parametrize("name", ["Tanh", "Sigmoid", "ELU", "SiLU", "Softplus"])
def test_exp_log_and_tanh_are_good_to_a_few_last_places(name):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 5000), np.linspace(0, 20, 5000)])
    x = leaf(np.concatenate([sizes, -sizes]))
    expected = reference.ACTIVATIONS[name](x.data.astype(float))
    np.testing.assert_allclose(getattr(nn, name)()(x).data, expected, rtol=4 * 2.0**-23)


@pytest.mark.parametrize("name", NAMES)
def test_nan_stays_and_extremes_reach_their_limits(name):
    # At minus infinity GELU and SiLU are infinity times zero, as in PyTorch.
    x = leaf([np.inf, 1e30, 200, -200, -1e30, -1e38 if name in ("GELU", "SiLU") else -np.inf, np.nan])
    y = getattr(nn, name)()(x).data
    expected = reference.ACTIVATIONS[name](x.data[:-1].astype(float))
    np.testing.assert_allclose(y[:-1], expected, rtol=1e-6, atol=1e-37)
    assert np.isnan(y[-1])


@given(rig.around(2, 16), rig.widths, rig.rates | st.floats(0.001, 0.999), words, words, rig.threads)
@example(0, 65, 0.5, 1, 2, 3)
@example(3, 0, 0.5, 1, 2, 3)
def test_lanes_and_threads_draw_the_mask_of_a_plain_loop(rows, width, rate, state, stream, threads):
    x, dy = leaf(normal(rows, width)), normal(rows, width, seed=1)
    twin = reference.Generator(state, stream)
    prng.seed(state, stream)
    with rig.split_over(threads):
        y = nn.Dropout(rate)(x)
        y.backward(dy)
    mask = twin.mask(x.shape, rate).astype(np.float32)
    np.testing.assert_array_equal(y.data, x.data * mask)
    np.testing.assert_array_equal(x.grad, dy * mask)
    assert prng.rand() == twin.rand()


@pytest.mark.parametrize("place", range(17))
def test_a_draw_equal_to_the_keep_rate_drops(place):
    twin = reference.Generator(7, 8)
    draw = [twin.rand() for _ in range(17)][place]
    for limit, kept in (draw, False), (draw + 1, True):
        prng.seed(7, 8)
        assert bool(nn.Dropout(1 - limit / 2**32)(leaf(np.ones(17))).data[place]) == kept


@given(st.integers(0, 2**31), st.integers(0, 2**31), words, words)
def test_long_jumps(rows, width, state, stream):
    twin = prng.PCG32(state, stream)
    bench = rig.Bench()
    position = bench.put(np.array(twin.get_state(), np.uint64).view(np.int64), "int64")
    sizes = {"rows": Count(rows), "width": Count(width), "wanted": Count(1)}
    bench.add(pcg.reserve, stream=position, start=bench.put([0] * 4, "int64"), **sizes)
    bench.run()
    twin.advance(rows * width)
    assert bench[position].view(np.uint64)[0].tolist() == list(twin.get_state())


@given(rig.rows, rig.widths, rig.threads)
def test_chained_slopes_and_a_value_used_twice(rows, width, threads):
    x, dy, layer = leaf(normal(rows, width)), normal(rows, 3), nn.Linear(width, 3)
    with rig.split_over(threads):
        h = nn.Tanh()(nn.ReLU()(x))
        (layer(h) + layer(h)).backward(dy)
    slopes = (x.data > 0) / np.cosh(x.data.astype(float)) ** 2
    assert_close(x.grad, 2 * dy @ np.array(layer.weight.data, float) * slopes)
    assert_close(layer.weight.grad, 2 * dy.T @ np.tanh(np.maximum(x.data, 0), dtype=float))
