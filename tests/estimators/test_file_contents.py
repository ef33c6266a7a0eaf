"""What an estimator's file may hold, and what it may claim."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import thinned
from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting import checksums
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.serialization import container
from thinned.tabular.parsed import Values

FIXTURES = Path(__file__).parent.parent / "fixtures"
QUICK = {"hidden_layer_sizes": 8, "max_iter": 2, "n_networks": 2, "random_state": 0}


def table(rows):
    rng = np.random.default_rng(rows)
    amounts = rng.uniform(1000, 90_000, (4, rows)).round(2)
    index = np.arange(rows)
    return pd.DataFrame(
        {
            "dense": amounts[0],
            "rare": np.where(index % 5 == 0, amounts[1], 0),
            "lone": np.where(index == 1, amounts[2], 0),
            "holed": np.select([index % 4 == 0, index % 7 == 1], [-999_999, np.nan], amounts[3]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.permutation(rows) * 9, "D"),
            "town": [f"hamlet{k}x" if k % 6 == 5 else ["Leeds", "York", "Hull"][k % 3] for k in index],
        }
    )


def spellings(cell):
    if isinstance(cell, str):
        return [cell.encode()]
    if isinstance(cell, pd.Timestamp):
        return [str(cell.date()).encode(), np.float64(cell.timestamp() / 86_400).tobytes()]
    return [np.float64(cell).tobytes(), np.float32(cell).tobytes(), str(cell).encode()]


def cells_in_file(estimator, columns, path):
    estimator.save(path)
    content = path.read_bytes()
    singles = [cell for column in columns for cell in column.dropna().drop_duplicates(keep=False)]
    return [cell for cell in singles if any(spelling in content for spelling in spellings(cell))]


@pytest.mark.parametrize("rows", [8, 15, 41, 300])
@pytest.mark.parametrize("kind", [DropoutClassifier, DropoutRegressor])
def test_a_file_holds_no_cell_that_occurs_once(tmp_path, kind, rows):
    X = table(rows)
    y = (X.dense * 0.37 + X.rare).round(2) if kind is DropoutRegressor else X.dense > X.dense.median()
    columns = [y, *(X[name] for name in X)]
    assert cells_in_file(kind(**QUICK).fit(X, y), columns, tmp_path / "model") == []


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_nor_does_that_of_a_matrix_or_of_partial_fit(tmp_path, form):
    X = table(41)[["dense", "rare", "lone"]]
    y = (X.dense * 0.37).round(2)
    estimator = DropoutRegressor(**QUICK).partial_fit(form(X.to_numpy()), y)
    assert cells_in_file(estimator, [y, *(X[name] for name in X)], tmp_path / "model") == []


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("claims") / "model"
    X = table(120)
    DropoutRegressor(**QUICK).fit(X, X.dense).save(path)
    return path


def part(description, name):
    state = description["state"]
    ensemble = state["ensemble"]["fields"]
    first = ensemble["fold_ensembles"][0]["fields"]
    parts = {block["fields"]["block"]: block["fields"] for block in first["encoder"]["fields"]["blocks"]}
    parts["fold ensemble"] = first
    parts["task"] = ensemble["task"]["fields"]
    parts["profile"] = state["familiarity"]["fields"]["profile"]["fields"]
    return parts.get(name) or state[name]["fields"]


def assert_refused_cheaply(path, tensors, description):
    container.write(path, tensors, description)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="is damaged"):
            thinned.load(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


WIDE = np.ones(4000)
TALL = np.ones((4000, 1))


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("categories", {"levels": np.array([10**8])}),
        ("categories", {"has_rare": np.array([10**8])}),
        ("categories", {"levels": np.array([10**8, -(10**8)]), "columns": np.zeros(2, int)}),
        ("dates", {"has_rare": [10**8, 10**8]}),
        ("numbers", {"knot_counts": np.full(4, 10**8)}),
        ("numbers", {"sentinels": TALL}),
        ("fold ensemble", {"encoder": 10**8}),
        ("task", {"centre": TALL, "floor": WIDE}),
        ("calibration", {"floors": TALL, "bounds": np.ones((2, 4000))}),
        ("extrapolation", {"low": TALL, "high": WIDE}),
        ("profile", {"quantiles": np.ones((3, 4000, 1)), "numeric": np.zeros(4000, int)}),
    ],
)
def test_a_false_count_or_shape_is_refused_before_it_takes_memory(saved, tmp_path, name, claims):
    tensors, description = container.read(saved)
    fields = part(description, name)
    for key, claim in claims.items():
        if isinstance(claim, np.ndarray):
            tensors[fields[key]["tensor"]] = claim
        else:
            fields[key] = claim
    assert_refused_cheaply(tmp_path / "model", tensors, description)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("key", ["n_in", "n_out"])
def test_a_false_width_in_an_older_format_is_refused(tmp_path, monkeypatch, version, key):
    tensors, description = container.read(FIXTURES / f"v{version}" / "frame.safetensors")
    monkeypatch.setattr(container, "FORMAT_VERSION", version)
    text = json.dumps(description).replace(f'"{key}": ', f'"{key}": 1000000', 1)
    assert_refused_cheaply(tmp_path / "model", tensors, json.loads(text))


def rows_and_folds(rows):
    numbers = np.arange(rows * 3.0).reshape(rows, 3)
    texts = {1: np.array([f"né {k}" for k in range(rows)], object)}
    return Rows(Values(numbers, texts), np.float32(numbers[:, :1])), [
        Fold(np.arange(rows - 1), np.array([0]))
    ]


@pytest.mark.parametrize(
    ("rows", "checksum"),
    [
        (2, "7bdc766c97535184790fb0e74561bea9"),
        (300, "49ae7f067e40600dc7c2827490253728"),
        (1001, "014f3423a317c37fbbb0e651182ac830"),
        (2000, "81fe6e69979a5223039ae7cc720aa72e"),
        (70001, "a06f615349f2c01db0a520b3d555f2c4"),
        (2, "7fb2065bd1ec0353adfa85e6e2521fac"),
        (300, "018b341e62698db7f42bef5c50fefd8d"),
        (1001, "8f806884a8aa7b50a1baa34a249ce785"),
        (2000, "32663d9beee02358cf11678d4e9e144f"),
        (70001, "54f6cb6956709d9a4d0f90de19dd9873"),
        (2, "sha256:8d023a9b183bbf3a67e3188871fee16ac6b08d4eb8262ffefcec9ac2d23233ad"),
    ],
)
def test_checksums_of_every_release_and_python_are_recognised(rows, checksum):
    """Those of 32 digits are from joblib.hash, under pickle protocols 4 and 5."""
    assert checksums.matches(checksum, *rows_and_folds(rows), pytest.fail)
    assert not checksums.matches(checksum, *rows_and_folds(rows + 1), pytest.fail)
