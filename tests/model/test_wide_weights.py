"""A wide layer's weights lie in panels once it trains. Nothing that a user does with them may show that.

Each program here runs twice, with panels and with weights that stay row by row, and must see the same bits.
"""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import thinned
from helpers import Chain, assert_close, bits, dataset, normal
from kernels import rig
from thinned import Callback, Model, autograd, nn, optim, prng
from thinned.autograd.parameter import Weight
from thinned.kernels.lang.vectors import where
from thinned.optim.optimizer import Constants

WIDTH = 150
X, y = dataset(40, WIDTH)
SPARSE_X = sparse.csr_array(rig.with_zeros(X, 0.97))


class SignMomentum(optim.Optimizer):
    def constants(self):
        return Constants(0.9, 0.99)

    @staticmethod
    def formula(c, w, g, mean):
        mean = c.beta1 * mean + c.rest1 * g
        return w - c.lr * (where(mean > 0, 1.0, 0.0) - where(mean < 0, 1.0, 0.0)), mean


class Wide:
    """A network whose first layer is wide, and one way to train it."""

    def __init__(self, way):
        prng.seed(5, 6)
        first = nn.Linear(WIDTH, WIDTH)
        second = first if way == "tied" else nn.Linear(WIDTH, WIDTH)
        drop = nn.NodeDropout(0.3) if way == "node dropout" else nn.Dropout(0.5)
        layers = [first, nn.ReLU(), drop, second, nn.ReLU(), nn.Linear(WIDTH, 3)]
        self.way = way
        self.model = Model([Chain(layers)] if way == "own module" else layers)
        options = {"average": {"average": 0.8}, "limits": {"max_norm": 0.5, "clip_norm": 0.5}}.get(way, {})
        optimizer = "signmomentum" if way == "own optimiser" else "adam"
        self.model.compile(optimizer, lr=0.01, epochs=1, batch_size=16, **options)
        self.calls = 0

    @property
    def weight(self):
        return next(iter(self.model.parameters()))

    def train(self, **options):
        model = self.model
        self.calls += 1
        if self.way not in ("own loop", "by hand"):
            is_sparse = self.way == "sparse in turn" and self.calls % 2 == 0
            model.train(SPARSE_X if is_sparse else X, y, **options)
            return
        for _ in range(3):
            model.optimizer.zero_grad()
            model.loss(model.network(X), y).backward()
            if self.way == "own loop":
                model.optimizer.step()
                continue
            with autograd.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.1 * parameter.grad

    def seen(self):
        return self.model.predict(X).tobytes(), self.model.predict(X[:1]).tobytes(), bits(self.model)


WAYS = "list", "own module", "own loop", "by hand", "own optimiser", "tied", "average", "limits"
WAYS += "node dropout", "sparse in turn"
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


@program
def hold_a_view_across_steps(net, _):
    net.train()
    view = net.weight.data
    row = view[3]
    for _ in range(3):
        before = view.copy()
        net.train()
        assert (view != before).any()
        yield view.tobytes(), row.tobytes()
        assert view.tobytes() == next(iter(net.model.state_dict().values())).tobytes()


@program
def write_through_a_held_view(net, _):
    net.train()
    view = net.weight.data
    for k in range(4):
        view[k] = 0.25
        if k > 1:
            yield net.seen()
        net.train()
    view[:, 7] = 0
    del view
    yield net.seen()


@program
def hold_a_view_from_before_training(net, _):
    view = net.weight.data
    for k in range(2):
        net.train()
        yield view.tobytes()
        view[k] = 0.5
    del view
    net.train()


@program
def write_between_steps(net, _):
    for k in range(2):
        net.train()
        yield net.seen()
        net.weight.data[k] = 0.125
        yield net.seen()
        net.weight.data *= 0.5
        net.train()
        net.weight.data = normal(WIDTH, WIDTH, seed=k) / 10
        net.train()
        with autograd.no_grad():
            net.weight[5] = 0
            net.weight.copy_(net.weight * 0.9)
            yield (
                net.weight[5].data.tobytes(),
                net.weight.T.data.tobytes(),
                net.weight.detach().data.tobytes(),
            )
        yield net.weight[:, [1, 149]].data.tobytes(), net.weight.sum().item(), repr(net.weight)
        net.train()


@program
def prune_in_a_callback(net, _):
    seen = []

    class Prune(Callback):
        def on_step(self, model, step):
            seen.append(net.weight.data.tobytes())
            net.weight.data[step % 7] = 0

    for _ in range(3):
        net.train(callbacks=[Prune()])
    yield seen


@program
def stop_early(net, _):
    net.train()
    view = net.weight.data
    for _ in range(2):
        net.train(epochs=5, validation_data=(X, (y + 1) % 3), patience=1)
        yield view.tobytes(), net.seen()


@program
def write_between_forward_and_backward(net, _):
    net.train()
    net.model.optimizer.zero_grad()
    x = autograd.create_leaf(X, requires_grad=True)
    loss = net.model.loss(net.model.network(x), y)
    net.weight.data[...] = 0.01
    loss.backward()
    yield x.grad.tobytes(), net.weight.grad.tobytes()


@program
def go_back_to_earlier_state(net, _):
    net.train()
    net.train()
    state, moments = net.model.state_dict(), net.model.optimizer.state_dict()
    net.train()
    net.model.load_state_dict(state)
    assert bits(net.model) == {name: array.tobytes() for name, array in state.items()}
    net.model.optimizer.load_state_dict(moments)
    net.train()
    yield net.seen()


@program
def load_the_optimiser_before_the_weights(net, _):
    net.train()
    net.train()
    state, moments = net.model.state_dict(), net.model.optimizer.state_dict()
    net.train()
    net.model.optimizer.load_state_dict(moments)
    net.model.load_state_dict(state)
    net.train()
    yield net.seen()


@program
def reload_the_optimiser_after_a_write(net, _):
    net.train()
    net.train()
    twin, stream = copy.deepcopy(net), prng.get_state()
    for each in net, twin:
        each.weight.data[2] = 0.125
        if each is twin:
            each.model.optimizer.load_state_dict(each.model.optimizer.state_dict())
        prng.set_state(stream)
        each.train()
    assert twin.seen() == net.seen()
    yield net.seen()


@program
def recover_from_nan(net, _):
    net.train()
    state = net.model.state_dict()
    net.weight.data[-1] = np.nan
    assert np.isnan(net.model.predict(X)).all()
    net.model.load_state_dict(state)
    yield net.seen()
    net.train()


@program
def go_on_from_a_copy(net, path):
    def through_a_file(model):
        model.save(path)
        return thinned.load(path, resume=True)

    copiers = [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))]
    for copier in copiers if net.way == "own module" else [*copiers, through_a_file]:
        net.train()
        net.train()
        net.weight.data[2] = 0.125
        twin, stream = copy.copy(net), prng.get_state()
        twin.model = copier(net.model)
        assert twin.seen() == net.seen()
        for each in net, twin:
            prng.set_state(stream)
            each.train()
            each.train()
        assert twin.seen() == net.seen()
        yield twin.seen()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("run", PROGRAMS)
def test_panels_change_nothing_that_a_user_sees(run, way, tmp_path):
    def outcome():
        net = Wide(way)
        return [*run(net, tmp_path / "model.safetensors"), net.seen()], net.weight.matrix.is_in_panels

    with mock.patch.object(Weight, "use_panels", lambda _: None):
        by_rows, _ = outcome()
    in_panels, has_moved = outcome()
    assert [a == b for a, b in zip(in_panels, by_rows, strict=True)] == [True] * len(by_rows)
    assert has_moved or run is hold_a_view_from_before_training


def test_a_write_to_trained_weights_reaches_the_next_product():
    net = Wide("list")
    net.train()
    layer = next(iter(net.model.network.children()))
    view = layer.weight.data
    assert layer.weight.matrix.is_in_panels
    for seed in range(2):
        view[...] = w = normal(WIDTH, WIDTH, seed=seed)
        assert_close(layer(X).data, X.astype(float) @ w.T + layer.bias.data)


@pytest.mark.parametrize("way", WAYS)
def test_eight_threads_train_to_the_same_bits(way):
    def trained(threads):
        net = Wide(way)
        with rig.split_over(threads):
            net.train()
            net.train()
            return net.seen()

    assert trained(8) == trained(1)
