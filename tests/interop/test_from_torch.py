"""Converted networks predict and train as PyTorch's do, or are refused by name."""

import numpy as np
import pytest
import torch
from torch import nn as tnn

from helpers import assert_close, dataset
from thinned import from_torch, optim, prng

X, y = dataset()
IDS = np.random.default_rng(0).integers(40, size=(len(y), 3))


def assert_same(model, network, rows=X):
    assert_close(model.predict(rows), network.eval()(torch.from_numpy(rows)).detach().numpy(), 1e-4)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "layer",
    [
        *(getattr(tnn, name)() for name in ("ReLU", "Tanh", "Sigmoid", "SELU", "GELU", "SiLU", "Softplus")),
        *(tnn.Identity(), tnn.LeakyReLU(0.3), tnn.ELU(0.4), tnn.Softmax(1), tnn.Flatten()),
        *(tnn.LayerNorm(9, eps=0.1), tnn.BatchNorm1d(9, 0.1, 0.4), tnn.Dropout(0.3), tnn.AlphaDropout(0.2)),
    ],
    ids=str,
)
def test_every_layer(layer):
    network = tnn.Sequential(tnn.Linear(7, 9, bias=False), tnn.Sequential(layer, tnn.Linear(9, 3)))
    network(torch.from_numpy(X))  # moves the running statistics
    state = prng.get_state()
    model = from_torch(network)
    assert prng.get_state() == state
    assert list(model.state_dict()) == list(network.state_dict())
    for name in ("p", "momentum"):
        assert getattr(model.layers[1][0], name, None) == getattr(layer, name, None)
    assert_same(model, network)


@pytest.mark.parametrize("rule", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad"])
def test_an_embedding_with_groups_and_tied_and_frozen_weights_trains_alike(rule):
    network = tnn.Sequential(
        tnn.Embedding(40, 2), tnn.Flatten(), tnn.Linear(6, 6), tnn.Tanh(), tnn.Linear(6, 6), tnn.Linear(6, 3)
    )
    network[4].weight = network[2].weight
    network[2].bias.requires_grad = False
    model = from_torch(network)

    def groups(leaves):
        table, *rest = leaves
        return [{"params": [table], "lr": 0.02}, {"params": rest, "weight_decay": 0.1}]

    model.compile(getattr(optim, rule)(groups(model.parameters()), lr=0.005), epochs=1, batch_size=8)
    model.train(IDS, y, shuffle=False)
    optimizer = getattr(torch.optim, rule)(groups(network.parameters()), lr=0.005)
    for ids, labels in zip(torch.from_numpy(IDS).split(8), torch.from_numpy(y).split(8), strict=True):
        optimizer.zero_grad()
        tnn.functional.cross_entropy(network(ids), labels).backward()
        optimizer.step()
    for name, tensor in model.state_dict().items():
        assert_close(tensor, network.state_dict()[name].numpy(), 1e-4, name)


def test_bfloat16_and_a_layer_used_twice():
    network = tnn.Sequential(*[tnn.Linear(7, 7)] * 2).bfloat16()
    model = from_torch(network)
    assert model.num_parameters() == 56
    assert_same(model, network.float())


class Own(tnn.ReLU):
    pass


def hooked():
    layer = tnn.ReLU()
    layer.register_forward_hook(lambda *_: None)
    return layer


@pytest.mark.parametrize(
    ("layer", "fault"),
    [
        (tnn.Conv1d(1, 1, 1), "no such layer"),
        (tnn.BatchNorm1d(3, affine=False), "affine=False"),
        (tnn.BatchNorm1d(3, momentum=None), "momentum=None"),
        (tnn.LayerNorm(3, bias=False), "bias=False"),
        (tnn.LayerNorm((2, 3)), "normalized_shape"),
        (tnn.GELU("tanh"), "approximate"),
        (tnn.Embedding(3, 2, padding_idx=0), "padding_idx=0"),
        (tnn.Softmax(0), "dim=0"),
        (tnn.Softplus(2), "beta"),
        (tnn.Flatten(0), "start_dim"),
        (Own(), "subclass"),
        (hooked(), "hooks"),
    ],
)
def test_what_thinned_lacks_is_named(layer, fault):
    with pytest.raises(ValueError, match=rf"Layer 1\.0 \({type(layer).__name__}\).*{fault}"):
        from_torch(tnn.Sequential(tnn.ReLU(), tnn.Sequential(layer)))


def test_refusals_that_depend_on_other_layers():
    with pytest.raises(ValueError, match="dim=1"):
        from_torch(tnn.Sequential(tnn.Embedding(3, 2), tnn.Softmax(1)))
    network = tnn.Sequential(tnn.Embedding(3, 2), tnn.Linear(2, 3))
    network[1].weight = network[0].weight
    with pytest.raises(ValueError, match="tied"):
        from_torch(network)
    with pytest.raises(TypeError, match="not Linear"):
        from_torch(network[1])
