"""Files with a valid checksum and a wrong description are refused, and change nothing."""

import copy
import functools
import json
import operator
import sys

import numpy as np
import pytest
import safetensors.numpy

import thinned
from helpers import NORMED, bits, compiled, dataset
from thinned import Callback, DropoutClassifier, Model, nn, optim, prng
from thinned.model import saving
from thinned.serialization import container

X, y = dataset()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.safetensors"


@pytest.fixture(scope="module")
def checkpoint():
    """Tensors and description from the middle of the second epoch."""

    class Keep(Callback):
        def on_step(self, model, step):
            if step == 7:
                self.packed = copy.deepcopy(saving.pack(model))

    model = compiled(NORMED, schedule=optim.Warmup(1))
    model.train(X, y, validation_data=(X, y), patience=2, callbacks=[keep := Keep()])
    return keep.packed[0], json.loads(json.dumps(keep.packed[1]))


def edited(description, place, value):
    description = copy.deepcopy(description)
    functools.reduce(operator.getitem, place[:-1], description)[place[-1]] = value
    return description


@pytest.mark.parametrize(
    ("place", "value", "words"),
    [
        (("layers", 0, "n_in"), 10**12, "larger than its weights"),
        (("layers", 1, "n"), 10**12, "larger than its weights"),
        (("layers", 0, "n_out"), -5, "n_out"),
        (("layers", 0, "n_in"), 6, r"0.weight has shape \(33, 7\); expected \(33, 6\)"),
        (("layers", 3, "min_keep"), 10**30, "too large"),
        (("layers", 2, "class"), "this.s", "no such class"),
        (("layers", 2, "class"), "Module", "no such class"),
        (("layers", 2, "class"), "MSELoss", "no such class"),
        (("loss",), {"class": "ReLU"}, "no such class"),
        (("schedule", "then"), "text", "Warmup"),
        (("kind",), "this", "this"),
        (("tied",), {"4.bias": "1.bias"}, "tied"),
        (("batch_size",), 0, "batch_size"),
        (("progress", "position"), 71, "contradict"),
        (("progress", "position"), -1, "position"),
        (("progress", "unfinished"), False, "contradict"),
        (("progress", "goal"), 0, "contradict"),
        (("progress", "epochs"), 0, "contradict"),
        (("progress", "steps"), 10**400, "contradict"),
        (("progress", "best_epoch"), 1, "contradict"),
        (("progress", "shuffled_from"), [1, 2], "generator"),
        (("progress", "generator"), [1, 2**64 + 1], "generator"),
    ],
    ids=lambda value: str(value)[:25],
)
def test_a_wrong_description(path, checkpoint, place, value, words):
    container.write(path, checkpoint[0], edited(checkpoint[1], place, value))
    with pytest.raises(ValueError, match=f"(?s){path.name} is damaged.*{words}"):
        thinned.load(path, resume=True)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "name", ["4.bias", "best/4.bias", "optimizer/4.bias/0", "optimizer/4.bias/powers", "losses/sum"]
)
@pytest.mark.parametrize("shape", [(1, 3), (0,)])
def test_a_wrong_tensor_changes_nothing(path, checkpoint, name, shape):
    tensors, description = checkpoint
    container.write(path, {**tensors, name: np.zeros(shape, tensors[name].dtype)}, description)
    model = compiled(NORMED)
    before = bits(model), prng.get_state()
    with pytest.raises(ValueError, match=path.name):
        thinned.load(path, resume=True, into=model)
    assert (bits(model), prng.get_state()) == before


def test_an_empty_tensor_of_many_rows(path, checkpoint, monkeypatch):
    tensors = {**checkpoint[0], "losses/training": np.zeros((10**7, 0))}
    with pytest.raises(ValueError, match="empty tensor"):
        container.write(path, tensors, checkpoint[1])
    with monkeypatch.context() as patch:
        patch.setattr(container, "_too_large", lambda *_: False)
        container.write(path, tensors, checkpoint[1])
    with pytest.raises(ValueError, match="larger than itself"):
        thinned.load(path)


def test_a_wrong_estimator(path):
    DropoutClassifier((3,), n_networks=2, max_iter=1, random_state=0).fit(X, y).save(path)
    tensors, description = container.read(path)

    def place_of(name, *keys):
        """A file holds a mapping's items under "fields"."""
        return (
            "state",
            name,
            *(step for key in keys for step in ([key] if type(key) is int else ["fields", key])),
        )

    classes = place_of("ensemble", "task", "classes")
    first = ("ensemble", "fold_ensembles", 0)
    block = (*first, "encoder", "blocks", 0)
    members = place_of(*first, "members")
    tensors |= {"large": np.full(7, 99), "negative": np.full(7, -1)}
    for place, value, words in [
        (classes, {"texts": ["a" * 10**5] + [""] * 10**5}, "too long"),
        (classes, {"times": [1, 2, 3], "dtype": "(30000,30000)f8"}, "type of time"),
        (classes, {"texts": ["a", "b"]}, "do not fit"),
        (members, [], "do not fit"),
        (members, functools.reduce(operator.getitem, members, description) * 2, "twice"),
        (place_of("n_features"), 10**12, "columns"),
        (place_of("calibration", "scores"), {"texts": ["a"]}, "calibration"),
        (place_of("feature_names"), {"objects": ["a"]}, "name for each"),
        (place_of(*block, "ranks"), {"objects": [0.0]}, "rank"),
        (place_of(*block, "block"), "Popen", "Popen"),
        (place_of(*block, "columns"), {"tensor": "large"}, "columns"),
        (place_of(*block, "columns"), {"tensor": "negative"}, "negative"),
        (place_of(*first, "encoder"), 1, "encoder has an invalid value"),
    ]:
        container.write(path, tensors, edited(description, place, value))
        with pytest.raises(ValueError, match=rf"\.safetensors( is damaged)?: .*{words}"):
            thinned.load(path)


def places(value, above=()):
    inside = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in inside:
        yield (*above, key)
        yield from places(item, (*above, key))


def test_any_value_in_any_place_is_refused_or_works(checkpoint, monkeypatch):
    tensors, description = checkpoint
    for place in places(description):
        for value in (None, -1, 2**62, float("nan"), "text", [[]], {}):
            wrong = edited(description, place, value)
            monkeypatch.setattr(container, "read_with_version", lambda path, wrong=wrong: (tensors, wrong, 3))
            try:
                model = thinned.load("file", resume=True)
            except ValueError:
                continue
            if place[0] == "progress":
                assert model.optimizer and len(model.train(X, y, epochs=1).loss) == 1


@pytest.mark.parametrize("text", ['{"a":' * 200 + "1" + "}" * 200, "[" * 100_000, "[]", "{"], ids=len)
def test_a_description_that_is_no_shallow_object(path, text):
    metadata = {"format": "thinned", "format_version": "1", "checksum": container._checksum(text, {})}
    safetensors.numpy.save_file({}, path, {**metadata, "description": text})
    with pytest.raises(ValueError, match="not a JSON object"):
        thinned.load(path)


def test_no_file_is_written_that_could_not_be_read(path, monkeypatch):
    deep = functools.reduce(lambda inner, _: [inner], range(140), [])
    with pytest.raises(ValueError, match="less deeply"):
        container.write(path, {}, {"layers": deep})
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="at most 3,000 bytes"):
        patch.setattr(container, "_MAX_HEADER_BYTES", 3000)
        container.write(path, {}, {"names": '"' * 800})  # each is escaped twice
    assert not path.exists()
    with pytest.raises(OSError, match="Not a regular file"):
        Model([nn.ReLU()]).save(path.parent)
