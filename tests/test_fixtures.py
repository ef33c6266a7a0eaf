"""Files that earlier releases wrote still open whole, and do the same to within what CPUs differ by.

Little but the public interface is used, so that anything beneath it may change.
"""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import thinned
from every_layer import every_layer
from fixtures import recorded
from helpers import assert_close, dataset
from thinned import nn

FOLDER = Path(__file__).parent / "fixtures"
KEPT = {path: json.loads(path.with_suffix(".json").read_text()) for path in FOLDER.glob("*/*.safetensors")}
AFTER_TRAINING = 1e-3  # steps add up the rounding

# The files hold odd input on purpose, such as new categories and too few rows for an interval.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def files_with(key):
    paths = sorted(path for path in KEPT if KEPT[path].get(key))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}")


def load(path, **options):
    build = recorded.BUILDERS.get(path.stem)
    return thinned.load(path, into=build and build(), **options)


def assert_same(actual, expected, tolerance, name):
    if np.asarray(expected).dtype.kind != "f":
        assert actual == expected, name
    elif name.startswith("predict") and np.ndim(expected) == 3:  # each target has a scale of its own
        axis = 1 if name == "predict_interval" else 2
        for got, wanted in zip(np.moveaxis(actual, axis, 0), np.moveaxis(expected, axis, 0), strict=True):
            assert_close(got, wanted, tolerance, name)
    else:
        assert_close(actual, expected, tolerance, name)


def check(model, kept, results, tolerance=1e-4):
    for method, arguments, expected in results:
        assert_same(recorded.result(model, kept, method, arguments), expected, tolerance, method)


def check_refitted(model, kept, results):
    """The networks train on as they did. Their bias and their calibration are then today's."""
    expected = {method: np.array(result) for method, _, result in results}
    means, deviations = model.predict(recorded.rows_of(kept), return_std=True)
    task = model.fitted_.ensemble.task
    shift = task.means(model.fitted_.ensemble.shift) * task.scale
    assert_close(means - shift, expected["predict"][0], AFTER_TRAINING)
    assert deviations == pytest.approx(expected["predict"][1], rel=0.2)
    widths = np.diff(model.predict_interval(recorded.rows_of(kept), 0.5))
    assert widths == pytest.approx(np.diff(expected["predict_interval"]), rel=0.3)


def test_a_warm_start_on_other_rows_is_not_calibrated():
    path = FOLDER / "v1" / "warm.safetensors"
    X, y = (np.array(KEPT[path]["training"][key])[::-1] for key in ("X", "y"))
    with pytest.raises(ValueError, match="not calibrated"):
        load(path).fit(X, y).predict_interval(X, 0.5)


@files_with("results")
def test_predictions(path):
    check(load(path), KEPT[path], KEPT[path]["results"])


@files_with("results")
def test_predictions_after_this_release_saves_it_again(path, tmp_path):
    load(path).save(tmp_path / path.name)
    check(load(tmp_path / path.name), KEPT[path], KEPT[path]["results"])


@files_with("attributes")
def test_attributes(path):
    model = load(path)
    for name, expected in KEPT[path]["attributes"].items():
        actual = recorded.attribute(model, name)
        if name == "get_params":  # a later release may have more
            assert {key: actual[key] for key in expected} == expected
        else:
            assert_same(actual, expected, 1e-12, name)


@files_with("training")
def test_training_goes_on_as_if_it_had_never_been_saved(path):
    training = KEPT[path]["training"]
    model = load(path, resume=training["method"] == "train")
    returned = recorded.train_on(model, training)
    if training["method"] == "fit" and path.parent.name == "v1":
        check_refitted(model, KEPT[path], training["results"])
    else:
        check(model, KEPT[path], training["results"], AFTER_TRAINING)
    for name, expected in training.get("history", {}).items():
        assert_same(recorded.attribute(returned, name), expected, AFTER_TRAINING, name)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/checkpoint.safetensors")), ids=lambda p: p.parent.name)
def test_the_checkpoint_trains_on_to_the_finished_model(path):
    model = thinned.load(path, resume=True)
    X, y = dataset()
    model.train(X, y, validation_data=(X, y), patience=2)
    finished = KEPT[path.with_stem("finished")]
    check(model, finished, finished["results"], AFTER_TRAINING)


@files_with("commands")
def test_the_predict_command(path):
    for words, text in KEPT[path]["commands"]:
        actual = pd.read_csv(io.StringIO(recorded.printed(path.parent, words)))
        pd.testing.assert_frame_equal(actual, pd.read_csv(io.StringIO(text)), rtol=1e-4, atol=1e-4)


@files_with("shown")
def test_the_show_command_still_says_how_the_table_was_read_and_scored(path):
    lines = recorded.printed(path.parent, ["show", path.name]).splitlines()
    assert [line for line in KEPT[path]["shown"] if line not in lines] == []


def test_every_layer_is_in_a_fixture():
    models = [thinned.load(path) for path in FOLDER.glob("*/untrained*.safetensors")]
    kept = {type(layer) for model in models for layer in model.network.modules()}
    assert kept >= {type(layer) for layer in nn.Sequential(every_layer()).modules()}
