"""Past a limit comes a ValueError, before memory or the stack runs out."""

import copy
import functools
import gc
import pickle
import sys
import weakref

import pytest
from numpy.testing import assert_array_equal

import thinned
from helpers import compiled, dataset, run_python
from thinned import Model, nn
from thinned.nn.module import MAX_DEPTH

UNDER_A_CAP = """
import resource
from pathlib import Path
import numpy as np
from thinned import DropoutClassifier, nn

in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 300_000_000,) * 2)
for build in [
    lambda: nn.Linear(100_000, 100_000),
    lambda: nn.Linear(10**7, 1),  # its padding is what is too large
    lambda: nn.Linear(1, 10**8),
    lambda: nn.DropConnect(10**5, 10**5),
    lambda: nn.LayerNorm(10**10),
    lambda: nn.BatchNorm1d(10**10),
    lambda: DropoutClassifier((10**5, 10**5)).fit(np.eye(20), np.arange(20) % 2),
    lambda: DropoutClassifier().fit(np.zeros((30_000, 1)), np.arange(30_000) // 2),
    lambda: DropoutClassifier().fit(np.zeros((20, 200_000), np.uint8), np.arange(20) % 2),
]:
    try:
        build()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_refusal_under_a_memory_cap():
    assert run_python("-c", UNDER_A_CAP).stdout.count("over the limit") == UNDER_A_CAP.count("lambda")


@pytest.mark.parametrize("wrap", [lambda x: nn.Sequential([x]), nn.Residual], ids=["Sequential", "Residual"])
def test_the_deepest_model_works_and_a_deeper_one_is_refused(wrap, tmp_path):
    deep, (X, y) = functools.reduce(lambda x, _: wrap(x), range(MAX_DEPTH - 1), nn.Linear(7, 7)), dataset()
    model = Model([deep])
    model.compile(epochs=1, lr=0)
    model.train(X, y)
    model.save(path := tmp_path / "deep.safetensors")
    for twin in thinned.load(path), copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_array_equal(twin.predict(X), model.predict(X))
    with pytest.raises(ValueError, match="limit of 50 levels"):
        wrap(wrap(deep))


def test_a_dropped_model_is_freed_without_the_garbage_collector():
    # Full collections are rare and take no account of arrays, so a loop of fits would pile models up.
    model, (X, y) = compiled(), dataset()
    model.train(X, y, validation_data=(X, y))
    model.sample(X, 2)
    model.predict(X)
    weight = weakref.ref(model.layers[0].weight)
    gc.disable()
    try:
        del model
        assert weight() is None
    finally:
        gc.enable()
