"""Every clause of Dropout's contract, and the faults that masks have had elsewhere."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reference
from helpers import assert_close, leaf, normal
from thinned import autograd, nn, prng


def kept(layer, *shape):
    return layer(np.ones(shape, np.float32)).data != 0


@given(
    st.lists(st.integers(0, 13), max_size=4).map(tuple), st.floats(0.001, 0.999), st.integers(0, 2**64 - 1)
)
def test_mask_scale_gradient_and_stream_at_any_rank(shape, p, seed):
    prng.seed(seed, 7)
    generator = reference.Generator(seed, 7)
    mask = generator.mask(shape, p)
    x, upstream = leaf(normal(*shape)), normal(*shape, seed=1)
    y = nn.Dropout(p)(x)
    y.backward(upstream)
    assert y.shape == shape
    np.testing.assert_allclose(y.data, x.data * mask, rtol=1e-6)
    np.testing.assert_allclose(x.grad, upstream * mask, rtol=1e-6)
    assert prng.rand() == generator.rand()


def test_a_large_input_with_zeros_draws_for_every_element():
    x = np.maximum(normal(301, 333), 0)
    generator = reference.Generator(42, 1)
    np.testing.assert_allclose(nn.Dropout(0.3)(x).data, x * generator.mask(x.shape, 0.3), rtol=1e-6)
    assert prng.rand() == generator.rand()


@pytest.mark.parametrize(("margin", "survives"), [(0, False), (2**-34, True)])
def test_a_draw_must_be_strictly_below_the_keep_rate(margin, survives):
    draw = reference.Generator(42, 1).rand() / 2**32
    assert kept(nn.Dropout(1 - draw - margin), 1)[0] == survives


def test_a_new_layer_trains_at_one_half_and_has_no_tensors():
    layer = nn.Dropout()
    assert (layer.p, layer.is_training(), layer.num_parameters()) == (0.5, True, 0)
    assert (list(layer.parameters()), layer.state_dict()) == ([], {})


@pytest.mark.parametrize(("p", "training"), [(0, True), (0, False), (0.5, False), (1, False)])
def test_the_identity_returns_its_input_and_draws_nothing(p, training):
    layer, x, state = nn.Dropout(p), leaf(normal(3, 4)), prng.get_state()
    if not training:
        layer.eval()
    assert layer(x) is x
    assert prng.get_state() == state


@pytest.mark.filterwarnings("error")
def test_rate_one_gives_exact_zeros_and_draws_nothing():
    x, state = leaf([1, -2, np.inf]), prng.get_state()
    y = nn.Dropout(1)(x)
    y.backward(np.array([1, np.inf, 1], np.float32))
    assert y.data.tolist() == x.grad.tolist() == [0, 0, 0]
    assert prng.get_state() == state


@pytest.mark.parametrize("p", [-1e-9, 1.0001, math.nan, math.inf])
def test_a_bad_rate_is_refused(p):
    with pytest.raises(ValueError):
        nn.Dropout(p)
    layer = nn.Dropout(0.2)
    with pytest.raises(ValueError):
        layer.p = p
    assert layer.p == 0.2


@pytest.mark.parametrize("p", [0, 0.5, 1])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_none_is_refused(p, mode):
    layer = nn.Dropout(p)
    getattr(layer, mode)()
    with pytest.raises(TypeError):
        layer(None)


def test_dropped_infinities_are_zero():
    x = leaf(np.full((9, 70), np.inf))
    y = nn.Dropout(0.1)(x)
    y.backward(x.data.copy())
    expected = np.where(reference.Generator(42, 1).mask(x.shape, 0.1), np.inf, 0)
    np.testing.assert_array_equal(y.data, expected)
    np.testing.assert_array_equal(x.grad, expected)


@pytest.mark.parametrize("p", [1e-4, 0.9999])
def test_extreme_rates_drop_the_right_share(p):
    n = 10**7
    dropped = n - np.count_nonzero(kept(nn.Dropout(p), n))
    assert abs(dropped - n * p) < 4 * math.sqrt(n * p * (1 - p))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8])
def test_the_result_is_float32(dtype):
    y = nn.Dropout(np.float64(0.5))(np.full((8, 8), 3, dtype))
    assert isinstance(y, autograd.Variable)
    assert y.data.dtype == np.float32
    assert set(y.data.flat) == {0, 6}


def test_calls_and_layers_get_different_masks():
    layers = [nn.Dropout(), nn.Dropout()]
    assert len({kept(layer, 256).tobytes() for layer in layers * 2}) == 4


@pytest.mark.parametrize("axis", range(3))
def test_neighbours_are_uncorrelated(axis):
    mask = np.moveaxis(kept(nn.Dropout(), 64, 64, 64), axis, 0)
    assert abs(np.corrcoef(mask[1:].ravel(), mask[:-1].ravel())[0, 1]) < 4 / math.sqrt(mask.size)


@pytest.mark.parametrize("view", [np.transpose, lambda x: x[::-2, 1::3], lambda x: x[2:]])
def test_a_view_and_its_copy_agree_and_are_left_alone(view):
    x, outputs = normal(11, 70), []
    for array in (view(x), view(x).copy()):
        prng.seed(1, 2)
        outputs.append(nn.Dropout(0.4)(array).data)
    np.testing.assert_array_equal(*outputs)
    np.testing.assert_array_equal(x, normal(11, 70))


def test_each_call_keeps_its_own_mask_and_rate_for_backward():
    layer, a, b = nn.Dropout(0.5), leaf(np.ones((5, 40))), leaf(np.ones((5, 40)))
    first = layer(a)
    layer.p = 0.2
    second = layer(b)
    layer.eval()
    (first + second).sum().backward()
    generator = reference.Generator(42, 1)
    assert_close(a.grad, generator.mask(a.shape, 0.5))
    assert_close(b.grad, generator.mask(b.shape, 0.2))


def test_the_gradient_reaches_the_layer_before():
    linear, x = nn.Linear(7, 65), normal(5, 7)
    prng.seed(1, 2)
    nn.Dropout(0.3)(linear(x)).sum().backward()
    assert_close(linear.weight.grad, reference.Generator(1, 2).mask((5, 65), 0.3).T @ x)
