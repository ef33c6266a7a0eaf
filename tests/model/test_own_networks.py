"""Networks as a researcher writes them, through the public interface."""

import gc
import re
import runpy
import sys
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thinned
from helpers import assert_close, bits
from thinned import Model, autograd, nn, optim, prng

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((70, 5), dtype=np.float32)
IDS = RANDOM.integers(200, size=70)
INPUTS = X, IDS
TARGETS = X[:, :2] * 2, X[:, 2] + 1


class TwoHeads(nn.Module):
    def __init__(self):
        self.table = nn.Embedding(200, 3)
        self.body = nn.Sequential([nn.Linear(8, 70), nn.ReLU(), nn.Dropout(0.3)])
        self.heads = [nn.Linear(70, 2), nn.Linear(70, 1)]

    def forward(self, x, ids):
        hidden = self.body(np.concatenate([x, self.table(ids)], axis=1))
        return self.heads[0](hidden), self.heads[1](hidden)[:, 0]


def both(outputs, targets):
    return ((outputs[0] - targets[0]) ** 2).mean(axis=1) + abs(outputs[1] - targets[1])


def two_heads():
    prng.seed(1, 1)
    network = TwoHeads()
    table, *rest = network.parameters()
    optimizer = optim.AdamW([{"params": [table], "lr": 0.05}, {"params": rest}], lr=0.01)
    model = Model(network)
    model.compile(optimizer, both, epochs=3, batch_size=16, schedule=optim.Cosine(3))
    return model


def test_several_inputs_outputs_and_targets():
    model = two_heads()
    history = model.train(INPUTS, TARGETS, validation_data=(INPUTS, TARGETS))
    assert history.val_loss[-1] < history.val_loss[0]
    w = {name[2:]: x.astype(float) for name, x in model.state_dict().items()}
    hidden = np.maximum(np.hstack([X, w["table.weight"][IDS]]) @ w["body.0.weight"].T + w["body.0.bias"], 0)
    first, second = (hidden @ w[f"heads.{k}.weight"].T + w[f"heads.{k}.bias"] for k in range(2))
    assert_close(model.predict(INPUTS)[0], first)
    assert_close(model.predict(INPUTS)[1], second[:, 0])
    losses = both((first, second[:, 0]), TARGETS)
    assert history.val_loss[-1] == pytest.approx(losses.mean(), 1e-5)
    assert model.evaluate(INPUTS, TARGETS, IDS) == pytest.approx(np.average(losses, weights=IDS), 1e-5)
    samples = model.sample(INPUTS, 4)
    assert [x.shape for x in samples] == [(4, 70, 2), (4, 70)]
    for sample, mean, spread in zip(samples, *model.sample_moments(INPUTS, 4), strict=True):
        assert_close(mean, sample.mean(axis=0))
        assert_close(spread, sample.std(axis=0))


@pytest.mark.parametrize(
    ("ids", "fault"), [(IDS[1:], "same number"), (IDS + 200, "out of range"), (IDS + 0.5, "whole numbers")]
)
def test_bad_indices_change_nothing(ids, fault):
    model = two_heads()
    before = bits(model)
    with pytest.raises(ValueError, match=fault):
        model.train((X, ids), TARGETS)
    assert bits(model) == before


def test_a_list_of_inputs_is_told_to_be_a_tuple():
    with pytest.raises(ValueError, match="pass a tuple"):
        two_heads().predict([X, IDS])


class Interrupt(thinned.Callback):
    def on_epoch(self, model, history):
        raise KeyboardInterrupt


def test_the_same_bits_on_any_threads_and_after_a_resume(tmp_path):
    results = []
    usual = thinned.get_num_threads()
    try:
        for threads in (1, 2):
            thinned.set_num_threads(threads)
            model = two_heads()
            model.train(INPUTS, TARGETS)
            results.append(bits(model))
    finally:
        thinned.set_num_threads(usual)
    with pytest.raises(KeyboardInterrupt):
        two_heads().train(INPUTS, TARGETS, callbacks=[Interrupt()], checkpoint=tmp_path / "run")
    model = thinned.load(tmp_path / "run", into=two_heads(), resume=True)
    with pytest.raises(ValueError, match="data"):
        model.train((X, IDS[::-1]), TARGETS)
    model.train(INPUTS, TARGETS)
    assert results[0] == results[1] == bits(model)


def test_a_file_keeps_groups_and_idle_rows(tmp_path):
    model = Model([nn.Embedding(200, 3), nn.Flatten(), nn.Linear(3, 2)])
    table, weight, bias = model.parameters()
    groups = [{"params": [table], "betas": (0.8, 0.9)}, {"params": [weight]}, {"params": [bias], "lr": 0}]
    model.compile(optim.Adam(groups, lr=0.01), "mse", epochs=1, batch_size=8, schedule=optim.Cosine(2))
    start = bias.data.copy()
    model.train(IDS[:, None], TARGETS[0])
    model.save(tmp_path / "model")
    loaded = thinned.load(tmp_path / "model")
    for each in (model, loaded):
        each.train(IDS[:, None], TARGETS[0], shuffle=False)
    assert bits(loaded) == bits(model)
    assert (bias.data == start).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.concatenate([x, x * x], axis=1),
        lambda x: np.where(x > 0, x, x * x),
        lambda x: np.maximum(x, 0.1) + np.minimum(x, -0.1),
        lambda x: np.clip(x, -0.5, 0.5),
        lambda x: np.max(x, axis=0) * np.min(x),
        lambda x: np.exp(np.mean(x, axis=1)),
        lambda x: X[:3, :3] @ x,
        lambda x: np.tanh(x),
        lambda x: np.stack([x, x * x], axis=-2) * X[:2],
        lambda x: np.hstack([x, X[:3], x * x]) * np.arange(15),
        lambda x: np.hstack([x[0], x[1, 1]]) * np.arange(6),
        lambda x: np.vstack([x, x[0] * x[1]]) * X[:4],
    ],
)
def test_numpy_passes_the_gradient_on(function):
    values = X[:3].astype(float)
    leaf = autograd.create_leaf(values, requires_grad=True)
    function(leaf).sum().backward()
    steps = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
    slopes = [(function(values + step) - function(values - step)).sum() / 2e-6 for step in steps]
    assert_close(leaf.grad.ravel(), np.array(slopes), 1e-4)


@pytest.mark.parametrize("function", [np.asarray, np.sort, np.arctan, np.median, lambda x: np.array([x])])
def test_numpy_never_cuts_it_in_silence(function):
    leaf = autograd.create_leaf(X, requires_grad=True)
    with pytest.raises(TypeError, match="gradient"):
        function(leaf * 1)
    assert_close(function(leaf.detach()), function(X))


def test_backward_after_a_step_raises():
    network = nn.Sequential([nn.Linear(5, 4), nn.Linear(4, 1)])
    first, second = (network(X).sum() for _ in range(2))
    first.backward()
    optim.SGD(network.parameters(), lr=0.1).step()
    with pytest.raises(RuntimeError):
        second.backward()


def test_is_training_needs_no_call():
    class Mode(nn.Module):
        def forward(self, x):
            return x * 0 if self.is_training else x

    assert (Model([Mode()]).predict(X) == X).all()
    assert not Mode()(X).data.any()


def test_a_pure_layer_is_called_less_and_trains_alike():
    calls = []
    results = []
    for is_pure in (False, True):

        class Square(nn.Module):
            pure = is_pure

            def forward(self, x):
                calls.append(self.pure)
                return x * x

        prng.seed(1, 1)
        model = Model([nn.Linear(5, 9), Square(), nn.Dropout(0.2), nn.Linear(9, 2)])
        model.compile(loss="mse", epochs=2, batch_size=7)
        model.train(X, TARGETS[0])
        results.append(model.predict(X))
    assert calls.count(True) < 20 <= calls.count(False)
    assert_close(*results)


def test_a_replaced_layer_is_freed():
    model = Model([nn.Linear(5, 9), nn.ReLU(), nn.Linear(9, 2)])
    model.compile(loss="mse", epochs=1)
    model.train(X, TARGETS[0])
    old = weakref.ref(model.layers[0].weight)
    model.layers[0] = nn.Linear(5, 9)
    model.train(X, TARGETS[0])
    gc.collect()
    assert old() is None


def test_the_example_learns_from_the_categories(tmp_path, monkeypatch, capsys):
    kinds = np.arange(600) % 3
    noise = np.random.default_rng(1).normal(size=(2, 600))
    table = pd.DataFrame({"size": noise[0], "kind": np.array(list("abc"))[kinds], "y": 5 * kinds + noise[1]})
    table.loc[0, ["size", "kind"]] = None
    table.to_csv(tmp_path / "table.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["two_inputs.py", str(tmp_path / "table.csv"), "y"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "two_inputs.py"), run_name="__main__")
    loss, constant, covered = map(float, re.findall(r": ([\d.]+)", capsys.readouterr().out))
    assert loss < 0.6 * constant
    assert 0.75 < covered < 1


def test_a_built_in_loss_refuses_several_targets():
    model = Model([nn.Linear(5, 2)])
    model.compile(loss="mse")
    with pytest.raises(ValueError, match="tuple of 2 arrays"):
        model.train(X, TARGETS)
    assert model.evaluate(X, tuple(TARGETS[0])) == model.evaluate(X, TARGETS[0])
