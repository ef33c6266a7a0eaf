"""Whatever an estimator saves opens. What would not open is refused, by fit if that can know."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import thinned
from helpers import Chain, dataset
from thinned import DropoutClassifier, DropoutRegressor, nn
from thinned.cli import app
from thinned.estimators.fitting import workers
from thinned.serialization import container, values

X, y = dataset(30, 3)
TINY = {"hidden_layer_sizes": 3, "n_networks": 1, "max_iter": 1, "random_state": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(workers.WorkerPool, "map", lambda *_: pytest.fail("it trained"))


def reopened(estimator, path, rows=X):
    estimator.save(path)
    loaded = thinned.load(path)
    np.testing.assert_array_equal(loaded.predict(rows), estimator.predict(rows), strict=True)
    return loaded


@pytest.mark.parametrize(
    "settings",
    [
        {
            "max_iter": np.int8(1),
            "batch_size": np.uint64(8),
            "dropout": np.float16(0.25),
            "shuffle": np.True_,
        },
        {"dropout": np.longdouble(0.25), "learning_rate_init": np.float32(0.01), "beta_1": np.float32(0.5)},
        {"dropout": Fraction(1, 4), "activation": np.str_("tanh"), "random_state": np.int64(3)},
        {"dropout": pd.Series([0.25]), "hidden_layer_sizes": pd.Index([3])},
        {"dropout": np.array([0.25], np.longdouble), "hidden_layer_sizes": np.array([np.int32(3)], object)},
    ],
    ids=["small", "floats", "fraction", "pandas", "arrays"],
)
def test_numbers_of_any_type_as_parameters(path, settings):
    loaded = reopened(DropoutRegressor(**TINY | settings).fit(X, y), path)
    for name, value in settings.items():
        assert np.array_equal(getattr(loaded, name), value), name


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["", "a\0b", "\udcff"]),
        np.array(["nan", "None", "\udcff\0"], object),
        np.array([np.str_("a"), "b", "c"], object),
        np.array([0, 1, 2**64 - 1], np.uint64),
        np.array([-1, 0, 1], ">i2"),
        np.array([1, 2, 3], "m8[m]"),
        np.array([1, 2, 3], "M8[ns]"),
    ],
    ids=ascii,
)
def test_odd_labels(path, labels):
    estimator = DropoutClassifier(**TINY).fit(X, labels[y])
    estimator.save(path)
    assert thinned.load(path).predict(X).tolist() == estimator.predict(X).tolist()


@pytest.mark.parametrize(
    "names",
    [["tensor", "texts", "dtype"], ["", "\0", '"\\'], [1.5, np.nan, 3], [("a", 1), ("a", 2), ("b", 1)]],
    ids=ascii,
)
def test_odd_column_names_and_categories(path, names):
    frame = pd.DataFrame(
        {0: X[:, 0], 1: pd.Series(np.array(["\udcff", "dtype", None])[y], dtype=object), 2: np.nan}
    )
    frame.columns = names
    reopened(DropoutRegressor(**TINY).fit(frame, y), path, frame)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_labels_past_the_limit_are_refused_before_training(monkeypatch, no_training, method):
    monkeypatch.setattr(values, "_MAX_LABEL_CHARACTERS", 29)
    labels = np.array(["a", "b", "c" * 10])
    options = {"classes": labels} if method == "partial_fit" else {}
    with pytest.raises(ValueError, match=r"take 30 characters, over the limit of 29. Shorten"):
        getattr(DropoutClassifier(**TINY), method)(X, labels[y], **options)


def test_labels_at_the_limit_and_the_cure_for_longer_ones(path, monkeypatch):
    monkeypatch.setattr(values, "_MAX_LABEL_CHARACTERS", 30)
    for labels in (np.array(["a", "b", "c" * 10]), np.array(["a", "b", "c" * 99], object)):
        reopened(DropoutClassifier(**TINY).fit(X, labels[y]), path)


def test_categories_past_the_header_are_refused_before_training(path, monkeypatch, no_training):
    monkeypatch.setattr(container, "_MAX_HEADER_BYTES", 20_000)
    frame = pd.DataFrame({"text": np.array([letter * 7000 for letter in "abc"])[y], "y": y})
    with pytest.raises(ValueError, match=r"could not be saved.*at most 20,000 bytes"):
        DropoutRegressor(**TINY).fit(frame, y)
    frame.to_csv(table := path.with_suffix(".csv"), index=False)
    done = CliRunner().invoke(app, ["fit", str(table), "--target", "y", "--keep", "text", "--out", str(path)])
    assert done.exit_code == 1
    assert "at most 20,000 bytes" in done.stderr


def relabel(estimator, classes):
    object.__setattr__(estimator.fitted_.classes, "classes", np.array(classes))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda e: relabel(e, ["a", "b", "c" * 11]), "too long"),
        (lambda e: relabel(e, [0, 1]), "do not fit"),
        (lambda e: setattr(e, "feature_names_in_", np.array(["a"], object)), "name for each"),
        (lambda e: e.fitted_.ensemble.fold_ensembles[0].members.clear(), "do not fit"),
        (lambda e: e.members_[0].model.add_layer(nn.Linear(3, 4)), "do not fit"),
        (lambda e: e.members_[0].model.add_layer(Chain([])), "Module of your own"),
    ],
    ids=["long", "classes", "names", "no networks", "wider", "own"],
)
def test_a_changed_estimator_that_would_not_open_replaces_nothing(path, monkeypatch, change, words):
    monkeypatch.setattr(values, "_MAX_LABEL_CHARACTERS", 30)
    estimator = DropoutClassifier(**TINY).fit(X, y)
    estimator.save(path)
    before = path.read_bytes()
    change(estimator)
    with pytest.raises(ValueError, match=f"cannot be saved.*{words}"):
        estimator.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("dtype", [complex, object, "U1", "M8[s]"])
def test_the_container_refuses_a_tensor_that_is_not_real_numbers(path, dtype):
    with pytest.raises(ValueError, match="real numbers"):
        container.write(path, {"x": np.zeros(2, dtype)}, {})
