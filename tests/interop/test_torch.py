"""Weights go to real PyTorch and back. `make test-interop` runs this."""

import numpy as np
import pytest
import safetensors.torch
import torch

from helpers import assert_close, bits, build, dataset
from thinned import Model, nn

X, y = dataset()
ACTIVATIONS = "ReLU", "Tanh", "Sigmoid", "SELU", "GELU", "SiLU", "Softplus", "LeakyReLU", "ELU", "Identity"


def pair(activation):
    inner = [("Linear", 65, 9), ("LayerNorm", 9), ("AlphaDropout", 0.1)]
    first = [("Linear", 7, 65, False), ("BatchNorm1d", 65), (activation,), ("Dropout", 0.3)]
    ours = Model([*build(first), nn.Sequential(build(inner)), nn.DropConnect(9, 3)])
    ours.compile(epochs=1, batch_size=16, lr=0.02)
    torch.manual_seed(0)
    first, inner = ([getattr(torch.nn, kind)(*args) for kind, *args in spec] for spec in (first, inner))
    return ours, torch.nn.Sequential(*first, torch.nn.Sequential(*inner), torch.nn.Linear(9, 3))


def assert_same_outputs(ours, theirs):
    assert_close(ours.predict(X), theirs.eval()(torch.from_numpy(X)).detach().numpy())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_to_pytorch_and_back(activation):
    ours, theirs = pair(activation)
    ours.train(X, y)
    theirs.load_state_dict({name: torch.from_numpy(x) for name, x in ours.state_dict().items()})
    assert_same_outputs(ours, theirs)

    before = ours.predict(X)
    torch.nn.functional.cross_entropy(theirs.train()(torch.from_numpy(X)), torch.from_numpy(y)).backward()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter -= parameter.grad
    ours.load_state_dict(theirs.state_dict())
    assert_same_outputs(ours, theirs)
    assert not np.allclose(ours.predict(X), before)
    assert ours.state_dict()["1.num_batches_tracked"] == 6


def test_pytorch_opens_a_file_of_weights(tmp_path):
    ours, theirs = pair("ReLU")
    ours.train(X, y)
    ours.save(path := tmp_path / "weights.safetensors", weights_only=True)
    theirs.load_state_dict(safetensors.torch.load_file(path))
    assert_same_outputs(ours, theirs)


def test_every_wrong_key_is_listed_with_its_shapes():
    ours, theirs = pair("ReLU")
    before, theirs[5] = bits(ours), torch.nn.Linear(9, 4, bias=False)
    with pytest.raises(ValueError) as error:
        ours.load_state_dict(theirs.append(torch.nn.Linear(4, 2)).state_dict())
    assert "5.weight has shape (4, 9); expected (3, 9)" in str(error.value)
    assert "5.bias is missing; expected (3,)" in str(error.value)
    assert "6.weight is not in this model; given (2, 4)" in str(error.value)
    assert bits(ours) == before
