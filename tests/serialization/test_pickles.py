"""A pickle of an estimator goes through the codec, and still holds all that a file cannot."""

import copy
import importlib
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import KFold

from helpers import Chain, dataset, in_forked_child, needs_fork
from thinned import DropoutClassifier, DropoutRegressor
from thinned.serialization import container

X, y = dataset(60, 3)
FRAME = pd.DataFrame(X).add_prefix("x").assign(colour=np.array(["red", "green", "blue"])[y])
QUICK = {"hidden_layer_sizes": 4, "max_iter": 2, "n_networks": 2, "random_state": 0}


class Tagged(DropoutRegressor):
    tag = "none"


def negative_error(estimator, X, y):
    return -np.abs(estimator.predict(X) - y).mean()


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


def our_names(content):
    names = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("thinned"):
                names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Recorder(io.BytesIO(content)).load()
    return names


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("kind", "path"),
    [
        (DropoutClassifier, "thinned.estimators.classifier.DropoutClassifier"),
        (DropoutRegressor, "thinned.estimators.regressor.DropoutRegressor"),
    ],
)
def test_a_pickle_names_only_the_estimators_class_whose_path_must_stay(kind, path, method):
    options = {"classes": [0, 1, 2]} if (kind, method) == (DropoutClassifier, "partial_fit") else {}
    estimator = getattr(kind(**QUICK), method)(FRAME[:20], y[:20], **options)
    assert our_names(pickle.dumps(estimator)) == {path}
    assert_array_equal(unpickled(estimator).predict(FRAME), estimator.predict(FRAME))


def test_it_keeps_code_among_the_parameters_and_what_is_known_of_each_row():
    code = {"cv": KFold(2), "scoring": negative_error, "random_state": np.random.RandomState(0)}
    estimator = DropoutRegressor(**QUICK | code).fit(FRAME, y)
    estimator.owner = {"name": Path("mine")}
    twin = unpickled(estimator)
    assert (twin.cv.n_splits, twin.scoring, twin.owner) == (2, negative_error, estimator.owner)
    assert vars(twin).keys() == vars(estimator).keys()
    assert_array_equal(twin.held_out_predictions_, estimator.held_out_predictions_)
    assert_array_equal(twin.fit(FRAME, y).predict(FRAME), estimator.fit(FRAME, y).predict(FRAME))


def test_it_keeps_a_subclass_and_a_layer_of_the_users():
    estimator = Tagged(**QUICK).fit(X, y)
    estimator.tag = "mine"
    estimator.members_[0].model.layers.insert(1, Chain([]))
    twin = unpickled(estimator)
    assert (type(twin), twin.tag) == (Tagged, "mine")
    assert type(twin.members_[0].model.layers[1]) is Chain


def test_a_deep_copy_shares_no_array_and_a_shallow_one_shares_all():
    estimator = DropoutRegressor(**QUICK).fit(X, y)
    twin = copy.deepcopy(estimator)
    assert not np.shares_memory(twin.members_[0].first_weights, estimator.members_[0].first_weights)
    assert not np.shares_memory(twin.fitted_.calibration.scores, estimator.fitted_.calibration.scores)
    assert copy.copy(estimator).fitted_ is estimator.fitted_


def test_one_from_a_read_only_memory_map_trains_on(tmp_path):
    estimator = DropoutRegressor(**QUICK, warm_start=True).fit(FRAME, y)
    joblib.dump(estimator, tmp_path / "model")
    twin = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_array_equal(twin.fit(FRAME, y).predict(FRAME), estimator.fit(FRAME, y).predict(FRAME))


def test_a_parameter_that_a_pickle_lacks_gets_its_default():
    estimator = DropoutRegressor()
    del estimator.outliers
    assert unpickled(estimator).get_params() == DropoutRegressor().get_params()


def test_a_pickle_of_a_later_format_is_refused(monkeypatch):
    estimator = DropoutRegressor(**QUICK).fit(X, y)
    with monkeypatch.context() as patch:
        patch.setattr(container, "FORMAT_VERSION", container.FORMAT_VERSION + 1)
        content = pickle.dumps(estimator)
    with pytest.raises(ValueError, match="Upgrade thinned"):
        pickle.loads(content)


HEIGHTS = """
import dataclasses, pickle
import pandas as pd
from thinned import DropoutRegressor
from thinned.tabular.columns.kinds import Ordered

@dataclasses.dataclass
class Height(Ordered):
    kind = "height"
    unit: str = "none"

    def parsed(self, cells):
        self.unit = "ft"
        return [float(word.removeprefix("ft/")) for word in cells.words]

    def spelled(self, values):
        return [f"ft/{value}" for value in values]

def write():
    table = pd.DataFrame({"height": [f"ft/{k}" for k in range(40)]})
    with open("model", "wb") as file:
        pickle.dump(DropoutRegressor(4, max_iter=1, n_networks=1).fit(table, range(40)), file)
"""


@needs_fork
def test_a_pickle_imports_the_users_kind_of_column(tmp_path, monkeypatch):
    (tmp_path / "heights.py").write_text(HEIGHTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    # A child writes it, since the kind would stay in use in this process.
    in_forked_child(lambda: importlib.import_module("heights").write())
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    read = "import pickle; assert pickle.load(open('model', 'rb')).schema_.columns[0].unit == 'ft'"
    subprocess.run([sys.executable, "-c", read], env=environment, check=True)
