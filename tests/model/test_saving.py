"""A Model survives a file, pickling and copying."""

import copy
import pickle

import numpy as np
import pytest
import safetensors.numpy

import reference
import thinned
from helpers import NORMED, bits, build, compiled, dataset
from thinned import Model, nn, optim, prng
from thinned.serialization import container

X, y = dataset()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def every_layer():
    """Each built-in layer, with settings that are not its defaults."""
    return [
        nn.Linear(7, 65, bias=False),
        nn.BatchNorm1d(65, eps=0.1, momentum=0.3),
        nn.LeakyReLU(0.3),
        nn.Sequential([nn.Dropout(0.25), nn.Linear(65, 9), nn.ELU(0.5)]),
        nn.LayerNorm(9, eps=0.2),
        *build((name,) for name in reference.ACTIVATIONS),
        nn.Linear(9, 3),
    ]


@pytest.mark.parametrize("trained", [False, True])
def test_round_trip(path, trained):
    model = Model(every_layer())
    if trained:
        model.compile(epochs=2, batch_size=16)
        model.train(X, y)
    model.save(path)
    stream = prng.get_state()
    loaded = thinned.load(path)
    assert prng.get_state() == stream
    assert bits(loaded) == bits(model)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))

    # The dropout rate and the momentum show only in training.
    for each in (model, loaded):
        prng.seed(1, 2)
        each.compile(optimizer="sgd", lr=0.1, epochs=1)
        each.train(X, y, shuffle=False)
    assert bits(loaded) == bits(model)


def test_the_file_has_the_state_dicts_names_and_shapes(path):
    model = compiled(NORMED)
    model.train(X, y)
    model.save(str(path))
    tensors = safetensors.numpy.load_file(path)
    for name, array in model.state_dict().items():
        np.testing.assert_array_equal(tensors[name], array, strict=True)
    assert not [name for name in tensors if name.startswith("3.")]  # the Dropout


def test_a_linear_used_twice_is_still_one_after_loading(path):
    shared = nn.Linear(7, 7)
    Model([shared, nn.Tanh(), shared]).save(path)
    assert thinned.load(path).num_parameters() == 56


def test_load_refuses_what_is_not_a_whole_model(path):
    with pytest.raises(FileNotFoundError):
        thinned.load(path)
    compiled().save(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="cut short"):
        thinned.load(path)
    container.write(path, {"0.weight": X}, {"something": "else"})
    with pytest.raises(ValueError):
        thinned.load(path)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@pytest.mark.parametrize("epochs_before", [0, 2])
def test_a_copy_is_independent_and_trains_on_to_the_same_bits(clone, epochs_before):
    model = compiled(NORMED, schedule=optim.Warmup(1, then=optim.Cosine(6)))
    if epochs_before:
        model.train(X, y, epochs=epochs_before)
    before, stream = bits(model), prng.get_state()
    twin = clone(model)
    twin.train(X, y)
    assert bits(twin) != before == bits(model)
    prng.set_state(stream)
    model.train(X, y)
    assert bits(twin) == bits(model)
    np.testing.assert_array_equal(twin.predict(X), model.predict(X))
