"""Each kind of dropout alone: its draws against a plain loop, its gradients and its statistics."""

import math

import numpy as np
import pytest

import reference
import twins
from helpers import assert_close, check_gradients, leaf, normal, numeric_gradient
from thinned import nn, prng

SHAPES = [(), (9,), (5, 19), (3, 4, 5)]
ONES = np.ones((4000, 50), np.float32)


def check_against(layer, twin, shape):
    """`twin(generator)` draws, and gives the layer as a float64 function."""
    prng.seed(1, 2)
    check_gradients(layer, twin(generator := reference.Generator(1, 2)), normal(*shape))
    assert prng.rand() == generator.rand()


def times(mask):
    return lambda x: x * mask


@pytest.mark.parametrize("inverted", [True, False])
@pytest.mark.parametrize(
    ("axes", "drawn"), [((), (3, 4, 5)), (1, (3, 1, 5)), ((0, -1), (1, 4, 1)), (0, (1, 9)), (1, (9, 1))]
)
def test_shared_axes_draw_once_for_each_free_place(axes, drawn, inverted):
    layer, shape = nn.Dropout(0.3, axes, inverted), (3, 4, 5) if len(drawn) == 3 else (9, 9)
    check_against(layer, lambda g: times(g.mask(drawn, 0.3) * (1 if inverted else 0.7)), shape)


@pytest.mark.parametrize("shape", SHAPES)
def test_node_dropout_draws_once_for_each_unit(shape):
    check_against(nn.NodeDropout(0.4), lambda g: times(g.mask(shape[-1:], 0.4)), shape)


@pytest.mark.parametrize("kind", [nn.Dropout, nn.NodeDropout])
def test_the_classic_form_scales_in_evaluation(kind):
    check_against(kind(0.3, inverted=False).eval(), lambda g: times(0.7), (5, 19))


@pytest.mark.parametrize("shape", SHAPES)
def test_alpha_dropout_follows_its_formula(shape):
    def twin(generator):
        kept, floor = generator.mask(shape, 0.2) > 0, reference.ACTIVATIONS["SELU"](-np.inf)
        return lambda x: (np.where(kept, x, floor) - 0.2 * floor) / math.sqrt(0.8 + 0.16 * floor**2)

    check_against(nn.AlphaDropout(0.2), twin, shape)


@pytest.mark.parametrize("p", [0.05, 0.5])
def test_alpha_dropout_keeps_the_moments(p):
    y = nn.AlphaDropout(p)(normal(4000, 50)).data
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.015)


@pytest.mark.parametrize("shape", SHAPES)
def test_gaussian_noise_is_the_quantile_of_one_draw(shape):
    layer, x, generator = nn.GaussianDropout(0.2), leaf(normal(*shape)), reference.Generator(42, 1)
    (y := layer(x)).backward(normal(*shape, seed=1))
    np.testing.assert_allclose(layer.last_mask, twins.gaussian(generator, shape, 0.2), atol=3e-4)
    assert_close(y.data, x.data * layer.last_mask)
    assert_close(x.grad, normal(*shape, seed=1) * layer.last_mask)
    assert prng.rand() == generator.rand()


@pytest.mark.parametrize("p", [0.1, 0.6])
def test_gaussian_dropout_has_mean_one_and_its_stated_variance(p):
    assert not nn.GaussianDropout(p)(0 * ONES).data.any()
    y = nn.GaussianDropout(p)(ONES).data
    assert (y.mean(), y.var()) == pytest.approx((1, p / (1 - p)), rel=0.015)


@pytest.mark.parametrize("shape", SHAPES)
def test_concrete_dropout_has_a_gradient_for_its_rate(shape):
    layer, u = nn.ConcreteDropout(0.3, 0.5), twins.uniform(reference.Generator(1, 2), shape)
    x, logit, upstream = normal(*shape), layer.logit.data, normal(*shape, seed=1)
    check_against(layer, lambda g: times(twins.concrete(twins.uniform(g, shape), logit[0], 0.5)), shape)
    expected = numeric_gradient(lambda v: np.sum(upstream * x * twins.concrete(u, v[0], 0.5)), logit)
    assert_close(layer.logit.grad, expected, 1e-4)


def test_concrete_dropout_drops_at_its_rate_and_keeps_the_mean():
    y = nn.ConcreteDropout(0.3)(ONES).data
    assert ((y < 0.5 / 0.7).mean(), y.mean()) == pytest.approx((0.3, 1), abs=0.01)


@pytest.mark.parametrize("per", ["batch", "example"])
@pytest.mark.parametrize("shape", SHAPES[1:])
def test_dropconnect_draws_anchors_and_then_weights(shape, per):
    layer, rows = nn.DropConnect(shape[-1], 6, 0.6, per), math.prod(shape[:-1]) if per == "example" else 1
    mask = twins.connections(reference.Generator(1, 2), rows, shape[-1], 6, 0.6)
    w, b = np.array(layer.weight.data), layer.bias.data

    def twin(x, w=w, b=b):
        return ((x.reshape(-1, 1, shape[-1]) * w * mask / 0.4).sum(-1) + b).reshape(*shape[:-1], 6)

    check_against(layer, lambda g: (twins.connections(g, rows, shape[-1], 6, 0.6), twin)[1], shape)
    x, upstream = normal(*shape), normal(*shape[:-1], 6, seed=1)
    assert_close(layer.weight.grad, numeric_gradient(lambda w: np.sum(upstream * twin(x, w=w)), w), 1e-4)
    assert_close(layer.bias.grad, upstream.reshape(-1, 6).sum(0))
    np.testing.assert_array_equal(layer.last_mask, mask if per == "example" else mask[0])


@pytest.mark.parametrize("per", ["batch", "example"])
@pytest.mark.parametrize(("n_in", "p"), [(1, 0.5), (2, 0.9), (3, 0.5), (20, 0.9)])
def test_dropconnect_makes_no_ghosts_and_keeps_the_expectation(n_in, p, per):
    x = 1 + np.arange(n_in)[None] ** 2
    y = nn.DropConnect(n_in, 20_000, p, per, init=lambda n, m: np.ones((m, n)))(x).data
    assert y.min() > 0
    assert abs(y.mean() - x.sum()) <= 4 * y.std() / math.sqrt(y.size)


def test_dropconnect_has_one_weight_and_evaluates_with_all_of_it():
    layer, x = nn.DropConnect(7, 5), normal(3, 7)
    state = layer.state_dict()
    layer(x)
    assert list(state) == ["weight", "bias"]
    assert_close(layer.eval()(x).data, x @ state["weight"].T + state["bias"])


@pytest.mark.parametrize("kind", [nn.Dropout, nn.NodeDropout])
@pytest.mark.parametrize(("p", "least"), [(0.8, 2), (1, 1), (0.5, 9)])
def test_min_keep_guarantees_survivors_and_keeps_the_expectation(kind, p, least):
    layer = kind(p, min_keep=least)
    y = np.concatenate([layer(np.ones((1, 4))).data for _ in range(600)])
    assert np.count_nonzero(y, axis=1).min() == min(least, 4)
    assert (abs(y.mean(0) - 1) <= 4 * y.std() / math.sqrt(len(y))).all()


@pytest.mark.parametrize("kind", [nn.NodeDropout, nn.AlphaDropout])
def test_rate_one_gives_zeros_and_draws_nothing(kind):
    x, state = leaf([[1, np.inf, -2]]), prng.get_state()
    (y := kind(1)(x)).backward(x.data.copy())
    assert y.data.tolist() == x.grad.tolist() == [[0, 0, 0]]
    assert prng.get_state() == state


@pytest.mark.parametrize("kind", [nn.NodeDropout, nn.AlphaDropout, nn.GaussianDropout, nn.ConcreteDropout])
def test_evaluation_returns_the_input(kind):
    assert kind(0.3).eval()(x := leaf(normal(3, 4))) is x


@pytest.mark.parametrize("layer", [nn.NodeDropout(), nn.AlphaDropout(), nn.Dropout(min_keep=1)], ids=repr)
def test_dropped_infinities_leave_no_nan(layer):
    x = leaf(np.full((5, 70), np.inf))
    (y := layer(x)).backward(x.data.copy())
    kept = np.broadcast_to(layer.last_mask > 0, x.shape)
    np.testing.assert_array_equal(np.isfinite(y.data), ~kept)
    np.testing.assert_array_equal(x.grad, np.where(kept, np.inf, 0))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: nn.GaussianDropout(1),
        lambda: nn.DropConnect(3, 3, 1),
        lambda: nn.DropConnect(3, 3, per="row"),
        lambda: nn.ConcreteDropout(0),
        lambda: nn.Dropout(min_keep=-1),
        lambda: nn.Dropout(shared_axes=2)(normal(3, 4)),
        lambda: nn.Dropout(shared_axes=2, min_keep=1)(normal(3, 4, 5)),
    ],
)
def test_settings_without_a_meaning_are_refused(mistake):
    with pytest.raises(ValueError):
        mistake()
