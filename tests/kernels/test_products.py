"""The three products of a linear layer, on the sparse path and on the dense one."""

import numpy as np
import pytest
from hypothesis import example, given

import reference
from helpers import assert_close, leaf, normal
from kernels import rig
from thinned import autograd, nn, prng

both_paths = pytest.mark.parametrize("path", ["sparse", "dense"])


@rig.checking_padding()
def products(layer, x, rate, dz):
    """The output and gradients of a layer under ReLU and dropout."""
    prng.seed(3, 4)
    layer.weight.grad = layer.bias.grad = None
    x = leaf(x)
    z = layer(nn.Sequential([nn.ReLU(), nn.Dropout(rate)])(x))
    z.backward(dz)
    rig.assert_zero_padding(layer.weight.gradient, layer.bias.gradient)
    return z.data, x.grad, layer.weight.grad, layer.bias.grad


@both_paths
@given(rig.rows, rig.widths, rig.widths, rig.zero_shares, rig.rates, rig.threads)
@example(1, 65, 65, 0.0, 0.1, 5)
@example(257, 1025, 3, 0.0, 0.1, 3)
@example(128, 65, 1025, 0.0, 0.1, 2)
@example(257, 65, 1025, 0.5, 0.1, 3)
@example(145, 1025, 65, 0.0, 0.0, 4)
@example(0, 65, 65, 0.0, 0.5, 2)
def test_products_match_the_twin_on_any_threads(path, rows, n_in, n_out, zeros, rate, threads):
    layer, x, dz = nn.Linear(n_in, n_out), rig.with_zeros(normal(rows, n_in), zeros), normal(rows, n_out)
    with rig.on_path(path):
        with rig.split_over(1):
            alone = products(layer, x, rate, dz)
        with rig.split_over(threads):
            shared = products(layer, x, rate, dz)
    slopes = reference.Generator(3, 4).mask(x.shape, rate) * (x > 0)
    h, w, dz = x * slopes, np.array(layer.weight.data, float), dz.astype(float)
    twins = h @ w.T + layer.bias.data, dz @ w * slopes, dz.T @ h, dz.sum(axis=0)
    for name, one, many, twin in zip(["z", "dx", "dw", "db"], alone, shared, twins, strict=True):
        assert_close(many, twin, name=name)
        assert one.tobytes() == many.tobytes(), name


@given(rig.rows, rig.widths, rig.widths, rig.zero_shares, rig.threads)
def test_forward_bits_depend_on_neither_path_nor_batch(rows, n_in, n_out, zeros, threads):
    layer, x = nn.Linear(n_in, n_out), rig.with_zeros(normal(rows, n_in), zeros)
    with rig.split_over(threads):
        with rig.on_path("sparse"):
            skipping = layer(x).data
        with rig.on_path("dense"):
            assert layer(x).data.tobytes() == skipping.tobytes()
    assert layer(x[-1]).data.tobytes() == skipping[-1].tobytes()


@both_paths
@given(rig.rows, rig.widths, rig.widths, rig.threads)
@example(13, 1025, 65, 2)
def test_fused_relu_waits_for_the_whole_sum(path, rows, n_in, n_out, threads):
    layer, x = nn.Linear(n_in, n_out), normal(rows, n_in)
    with rig.on_path(path), rig.split_over(threads), autograd.no_grad():
        fused = nn.Sequential([layer, nn.ReLU()])(x)
        np.testing.assert_array_equal(fused.data, np.maximum(layer(x).data, 0))


@both_paths
@given(rig.rows, rig.widths, rig.widths, rig.zero_shares, rig.threads)
@example(3, 0, 70, 0.0, 2)
@example(3, 70, 0, 0.0, 2)
def test_zeros_that_no_mask_made_still_get_a_gradient(path, rows, n_in, n_out, zeros, threads):
    x, w = leaf(rig.with_zeros(normal(rows, n_in), zeros)), leaf(normal(n_in, n_out, seed=1))
    dz = normal(rows, n_out, seed=2).astype(float)
    with rig.on_path(path), rig.split_over(threads):
        z = x @ w
        z.backward(dz)
    assert_close(z.data, x.data.astype(float) @ w.data)
    assert_close(x.grad, dz @ w.data.T)
    assert_close(w.grad, x.data.T @ dz)


@both_paths
@given(rig.rows, rig.widths, rig.widths, rig.zero_shares, rig.threads)
@example(129, 17, 1025, 0.5, 5)
def test_weight_gradient_alone(path, rows, n_in, n_out, zeros, threads):
    layer, x = nn.Linear(n_in, n_out, bias=False), rig.with_zeros(normal(rows, n_in), zeros)
    dz = normal(rows, n_out, seed=1)
    with rig.on_path(path), rig.split_over(threads):
        layer(x).backward(dz)
    assert_close(layer.weight.grad, dz.T.astype(float) @ x)


@both_paths
def test_input_gradient_of_a_frozen_layer_reaches_a_zero_that_has_a_slope(path):
    layer, x, dz = nn.Linear(70, 130), leaf(rig.with_zeros(normal(20, 70), 0.9)), normal(20, 130)
    layer.weight.requires_grad = False
    with rig.on_path(path):
        layer(nn.Tanh()(x)).backward(dz)
    assert_close(x.grad, dz.astype(float) @ np.array(layer.weight.data) / np.cosh(x.data) ** 2)
    assert layer.weight.grad is None


@both_paths
def test_nan_reaches_its_own_row_or_column_and_no_other(path):
    layer, x, expected = nn.Linear(70, 130), normal(20, 70), np.zeros((20, 130), bool)
    x[3, 69] = layer.weight.data[129, 5] = np.nan
    expected[3] = expected[:, 129] = True
    with rig.on_path(path), autograd.no_grad():
        np.testing.assert_array_equal(np.isnan(nn.Sequential([layer, nn.ReLU()])(x).data), expected)


def skips_zeros(x):
    """Only the dense product multiplies a weight by a zero, and NaN shows that it did."""
    layer = nn.Linear(x.shape[1], 128)
    x[:, 0], layer.weight.data[:, 0] = 0, np.nan
    return not np.isnan(layer(x).data).any()


def test_the_share_of_zeros_chooses_the_path():
    assert skips_zeros(rig.with_zeros(normal(64, 200), 0.9))
    assert not skips_zeros(rig.with_zeros(normal(64, 200), 0.1))


@pytest.mark.parametrize("zeros", [0.0, 1.0])
@pytest.mark.parametrize("rows", [1, 64])
@both_paths
def test_the_switch_that_these_tests_use_works(path, rows, zeros):
    with rig.on_path(path):
        assert skips_zeros(rig.with_zeros(normal(rows, 200), zeros)) == (path == "sparse")
