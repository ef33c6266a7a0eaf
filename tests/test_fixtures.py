"""Files that earlier releases wrote still open and predict the same, to within what CPUs differ by."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thinned
from every_layer import every_layer
from helpers import assert_close, dataset
from thinned import nn, storage

FOLDER = Path(__file__).parent / "fixtures"
NAMES = "untrained", "checkpoint", "finished", "regressor", "classifier", "sparse"
versions = pytest.mark.parametrize("version", [f"v{k + 1}" for k in range(storage.FORMAT_VERSION)])


def check(model, path, tolerance=1e-4):
    kept = json.loads(path.read_text())
    rows = pd.DataFrame(kept["rows"]) if isinstance(kept["rows"], dict) else np.array(kept["rows"])
    for method, arguments, expected in kept["results"]:
        actual = np.asarray(getattr(model, method)(rows, *arguments))
        if actual.dtype.kind == "f":
            assert_close(actual, expected, tolerance, method)
        else:
            assert actual.tolist() == expected


@versions
@pytest.mark.parametrize("name", NAMES)
def test_predictions(version, name):
    check(thinned.load(FOLDER / version / f"{name}.safetensors"), FOLDER / version / f"{name}.json")


@versions
def test_the_checkpoint_trains_on_to_the_finished_model(version):
    model, (X, y) = thinned.load(FOLDER / version / "checkpoint.safetensors", resume=True), dataset()
    model.train(X, y, validation_data=(X, y), patience=2)
    check(model, FOLDER / version / "finished.json", 1e-3)


def test_every_layer_is_in_a_fixture():
    models = [thinned.load(path) for path in FOLDER.glob("*/untrained*.safetensors")]
    kept = {type(layer) for model in models for layer in model.network.modules()}
    assert kept >= {type(layer) for layer in nn.Sequential(every_layer()).modules()}
