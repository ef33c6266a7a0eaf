"""The keys of today's file format, so that renaming a class or a field cannot change it unnoticed.

After a deliberate change of the format, run this file as a script to write the list again.
"""

import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from thinned import DropoutClassifier, DropoutRegressor, Model, nn
from thinned.serialization import container

PINNED = Path(__file__).parent.parent / "fixtures" / "keys.txt"
ROWS = 120
QUICK = {"hidden_layer_sizes": (8,), "max_iter": 2, "cv": 2, "random_state": 0}


def table():
    """It has a column of every kind."""
    rng = np.random.default_rng(0)
    words = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
    return pd.DataFrame(
        {
            "number": np.where(np.arange(ROWS) % 5, rng.normal(size=ROWS), -999),
            "price": [f"${x:.2f}" for x in rng.uniform(1, 9, ROWS)],
            "category": rng.choice(["red", "green", "blue"], ROWS),
            "ordered": pd.Categorical(rng.choice(["low", "mid", "high"], ROWS), ["low", "mid", "high"], True),
            "flag": rng.random(ROWS) < 0.5,
            "date": pd.date_range("2020-01-01", periods=ROWS, freq="37h"),
            "duration": pd.to_timedelta(rng.integers(1, 99, ROWS), "h"),
            "text": [" ".join(rng.choice(words, 9)) for _ in range(ROWS)],
            "constant": 1.0,
        }
    )


def saved_objects():
    X = table()
    y = np.arange(ROWS) % 3
    matrix = sparse.random_array((ROWS, 6), density=0.5, rng=0).tocsr()
    model = Model([nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)])
    model.compile(epochs=1)
    model.train(matrix.toarray(), y)
    yield "Model", model
    yield "estimator", DropoutClassifier(**QUICK).fit(X, np.array(["a", "b", "c"])[y])
    yield "estimator", DropoutRegressor(**QUICK).fit(X, np.sin(np.arange(ROWS)))
    yield "estimator", DropoutClassifier(**QUICK).fit(matrix, np.eye(3, dtype=int)[y])
    shops = pd.DataFrame({"shop": [f"shop{k}" for k in range(ROWS)] * 3})  # So many get target statistics.
    yield "estimator", DropoutClassifier(**QUICK).fit(shops, np.tile(y > 0, 3))


def paths(value, path):
    """Each key with the keys above it. An object of several kinds has its kind in brackets."""
    if isinstance(value, list):
        for item in value:
            yield from paths(item, path)
    elif isinstance(value, dict):
        tags = [value[key] for key in ("kind", "block", "class") if isinstance(value.get(key), str)]
        if tags and "." in path:
            path = f"{path}[{tags[0]}]"
        for key, item in value.items():
            if key == "fields":
                yield from paths(item, path)
            elif key not in ("tensor", "tuple", "texts", "objects", "pairs", "description", "tensors"):
                yield f"{path}.{key}"
                yield from paths(item, f"{path}.{key}")


def keys(folder):
    found = set()
    for name, saved in saved_objects():
        saved.save(folder / "saved")
        tensors, description = container.read(folder / "saved")
        found.update(paths(description, name))
        if name == "estimator":
            pickled = saved.__getstate__()["fitted_"]
            found.update(
                f"pickle.{key}" for key in [*pickled, *pickled["state"].keys() - description["state"].keys()]
            )
        else:
            found.update(f"Model tensor {re.sub(r'^[0-9]+', 'K', tensor)}" for tensor in tensors)
    return sorted(found)


def test_files_have_the_pinned_keys(tmp_path):
    assert keys(tmp_path) == PINNED.read_text().splitlines()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PINNED.write_text("\n".join(keys(Path(scratch))) + "\n")
