"""Loops over sequences: their gradients across segments, and the plans and memory that they take."""

import tracemalloc

import numpy as np
import pytest

import thinned
from helpers import assert_close, normal
from thinned import autograd, nn
from thinned.autograd.cache import CACHE


def recurrence(x, layer):
    h = np.zeros((x.shape[0], x.shape[2]), np.float32)
    for t in range(x.shape[1]):
        h = np.tanh(x[:, t] + layer(h))
    return h.sum()


def by_hand(x, w, b):
    """The gradients of `recurrence` in x, w and b, in float64."""
    states = [np.zeros((len(x), len(w)))]
    for t in range(x.shape[1]):
        states.append(np.tanh(x[:, t] + states[-1] @ w.T + b))
    dx, dw, dh = np.zeros(x.shape), np.zeros(w.shape), 1.0
    for t in reversed(range(x.shape[1])):
        dx[:, t] = dh * (1 - states[t + 1] ** 2)
        dw += dx[:, t].T @ states[t]
        dh = dx[:, t] @ w
    return dx, dw, dx.sum((0, 1))


@pytest.mark.parametrize("width", [5, 80])
def test_gradients_are_right_at_every_length_and_have_the_same_bits_on_any_threads(width):
    layer = nn.Linear(width, width)
    layer.weight.data = np.linalg.qr(normal(width, width))[0]  # so that the gradient reaches the first step
    threads = thinned.get_num_threads()
    for length in [3, 70, 41, 70, 18]:
        values = 0.1 * normal(40, length, width, seed=length)
        expected = by_hand(values, layer.weight.data.astype(float), layer.bias.data.astype(float))
        found = []
        for count in (1, 3):
            thinned.set_num_threads(count)
            x = autograd.create_leaf(values, requires_grad=True)
            layer.weight.grad = layer.bias.grad = None
            recurrence(x * 1, layer).backward()
            found.append([np.array(each.grad) for each in (x, layer.weight, layer.bias)])
        thinned.set_num_threads(threads)
        for alone, shared, wanted in zip(*found, expected, strict=True):
            assert_close(alone, wanted)
            assert (alone == shared).all()


def test_new_lengths_need_no_new_plans():
    layer = nn.Linear(4, 4)
    for length in range(40, 70):
        recurrence(autograd.Variable(normal(2, length, 4)), layer).backward()
    keys = set(CACHE._entries)
    for length in (71, 100, 203):
        recurrence(autograd.Variable(normal(2, length, 4)), layer).backward()
    assert set(CACHE._entries) == keys


@pytest.mark.parametrize("is_pending", [False, True])
def test_parts_that_overlap_or_repeat_add_their_gradients(is_pending):
    rows = np.array([0, 2, 2])
    indices = [np.s_[:, t : t + 20] for t in range(0, 30, 7)] + [1, np.s_[::-1, 3], rows, (rows, rows), ...]
    leaf = autograd.create_leaf(normal(4, 50), requires_grad=True)
    x = leaf * 2 if is_pending else leaf
    total = x.sum()
    expected = np.ones(leaf.shape)
    for k, index in enumerate(indices):
        weights = normal(*expected[index].shape, seed=k)
        total = total + (x[index] * weights).sum()
        np.add.at(expected, index, weights)
    rows[:] = 3  # an index counts as it was
    total.backward()
    assert_close(leaf.grad, expected * (2 if is_pending else 1))


@pytest.mark.parametrize(
    "part",
    [lambda x, t: x[:, t], lambda x, t: x[:, t : t + 2], lambda x, t: x[np.arange(8), np.full(8, t)]],
    ids=["step", "window", "gather"],
)
def test_many_parts_of_an_array_take_a_few_copies_of_it(part):
    def differentiate(leaf):
        x = leaf * 2
        sum(part(x, t).sum() for t in range(leaf.shape[1] - 1)).backward()

    differentiate(
        autograd.create_leaf(np.ones((8, 6, 512)), requires_grad=True)
    )  # so that kernels are loaded
    leaf = autograd.create_leaf(np.ones((8, 120, 512)), requires_grad=True)
    tracemalloc.start()
    differentiate(leaf)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40 * 4 * leaf.size


@pytest.mark.parametrize("join", [np.stack, np.concatenate])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_states_of_a_loop_are_joined_with_their_gradients(join, axis):
    gain = autograd.create_leaf(np.ones(3), requires_grad=True)
    start = normal(2, 3)
    states = [start]
    for _ in range(150):
        states.append(gain * states[-1])
    whole = join(states, axis)
    assert_close(whole.data, join([start] * 151, axis))
    weights = [normal(2, 3, seed=t) for t in range(151)]
    whole.backward(join(weights, axis))
    assert_close(gain.grad, sum(t * start.astype(float) * w for t, w in enumerate(weights)).sum(0))


def test_grad_gives_the_gradients_of_leaves_and_parameters_and_stores_none():
    layer = nn.Linear(6, 6)
    values = 0.1 * normal(3, 50, 6)
    x, unused = autograd.Variable(values), autograd.create_leaf([1, 2], requires_grad=True)
    x.requires_grad = True
    layer.bias.grad = np.full(6, 7)
    loss = recurrence(x, layer)
    dx, dw, nothing = autograd.grad(loss, [x, layer.weight, unused])
    expected = by_hand(values, layer.weight.data.astype(float), layer.bias.data.astype(float))
    assert_close(dx.data, expected[0])
    assert_close(dw.data, expected[1])
    assert not nothing.data.any() and not x.grad.any() and not layer.weight.grad.any()
    assert (layer.bias.grad == 7).all()
    loss.backward()
    assert_close(layer.bias.grad, 7 + expected[2])


def test_grad_of_an_embedding_with_a_given_gradient():
    table = nn.Embedding(5, 3)
    (gradient,) = autograd.grad(table(np.array([1, 4, 1])), table.weight, np.ones((3, 3)))
    assert (gradient.data.T == [0, 2, 0, 0, 1]).all() and not table.weight.grad.any()


def test_grad_says_what_it_cannot_do():
    x = autograd.create_leaf([1, 2], requires_grad=True)
    hidden = x * 2
    for output, leaf, message in [
        (hidden.sum(), hidden, "only leaves"),
        (hidden, x, "one number"),
        (hidden.sum(), autograd.create_leaf([1]), "requires_grad"),
        (x.detach().sum(), x, "no_grad"),
    ]:
        with pytest.raises(ValueError, match=message):
            autograd.grad(output, leaf)
