"""Whatever stands in any place of an estimator's file, it is refused on loading or it predicts."""

import contextlib
import functools
import operator

import numpy as np
import pandas as pd
import pytest

import thinned
from thinned import DropoutRegressor, nn
from thinned.model import saving
from thinned.serialization import container, values

ROWS = 60
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "number": np.where(np.arange(ROWS) % 5, RNG.normal(size=ROWS), -999),
        "holed": np.where(np.arange(ROWS) % 4, RNG.normal(size=ROWS), np.nan),
        "colour": RNG.choice(["red", "green", "blue"], ROWS),
        "day": pd.date_range("2020-01-01", periods=ROWS),
        "text": [" ".join(RNG.choice(["oak", "elm", "ash", "fir"], 8)) for _ in range(ROWS)],
    }
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "model"
    estimator = DropoutRegressor(3, effort="quick", max_iter=1, n_networks=1, random_state=0)
    estimator.fit(TABLE, RNG.normal(size=ROWS)).save(path, weights_only=True)
    return container.read(path)


def is_refused(monkeypatch, tensors, description):
    contents = tensors, description, container.FORMAT_VERSION
    monkeypatch.setattr(container, "read_with_version", lambda path: contents)
    try:
        estimator = thinned.load("model")
    except ValueError:
        return True
    with contextlib.suppress(ValueError):  # The table may no longer suit the schema.
        assert estimator.predict(TABLE[:9]).size == 9
        assert estimator.predict_familiarity(TABLE[:9]).shape == (9,)
    return False


def test_a_wrong_tensor(saved, monkeypatch):
    tensors, description = saved
    assert not is_refused(monkeypatch, tensors, description)
    for name, tensor in tensors.items():
        assert is_refused(monkeypatch, tensors | {name: tensor[None, None]}, description), name
        for wrong in (
            tensor[1:],
            tensor.astype(np.int64) + 10**6,
            -1 - tensor.astype(np.int64),
            tensor * 0.5,
        ):
            is_refused(monkeypatch, tensors | {name: wrong}, description)


def places(value, above=()):
    """The networks' descriptions have tests of their own, and a recipe is checked when it trains."""
    if isinstance(value, list):
        value = dict(enumerate(value[:5]))
    for key, item in value.items() if isinstance(value, dict) else ():
        if key not in ("description", "recipe", "tensor"):
            yield (*above, key)
            yield from places(item, (*above, key))


def test_a_wrong_value(saved, monkeypatch):
    tensors, description = saved
    refused = []
    for *above, key in list(places(description["state"])):
        holder = functools.reduce(operator.getitem, above, description["state"])
        right = holder[key]
        for wrong in (None, -1, 2**62, "text", [[]]):
            holder[key] = wrong
            refused.append(is_refused(monkeypatch, tensors, description))
        holder[key] = right
    assert np.mean(refused) > 0.7


@pytest.mark.parametrize(
    "layers",
    [
        lambda inputs: [nn.ReLU()],
        lambda inputs: [nn.Linear(inputs, 3), nn.ReLU(), nn.Linear(4000, 2)],
        lambda inputs: [nn.Linear(inputs, 3), nn.Linear(40, 3), nn.Linear(3, 2)],
    ],
    ids=["no weights", "last", "middle"],
)
def test_a_network_whose_layers_do_not_follow_each_other(saved, monkeypatch, layers):
    tensors, description = saved
    state = {key: values.restored(value, tensors) for key, value in description["state"].items()}
    network = state["ensemble"]["fold_ensembles"][0]["members"][0]["network"]
    inputs = next(layer["n_in"] for layer in network["description"]["layers"] if "n_in" in layer)
    network["tensors"], network["description"] = saving.pack(thinned.Model(layers(inputs)))
    tensors = {}
    state = {key: values.plain(value, tensors, key) for key, value in state.items()}
    assert is_refused(monkeypatch, tensors, description | {"state": state})
