"""What thinned does not do: allocate in a step, copy the data, compile for a shape, or import too much."""

import os
import tracemalloc

import numpy as np
import pytest

from helpers import compiled, dataset, run_python
from thinned import Callback

# With batches of 256, the smallest batch-sized or weight-sized array has 70 kB.
FIRST, LAST = ("Linear", 200, 300), ("Linear", 300, 70)
NETWORKS = {
    "sparse": [("Dropout", 0.2), FIRST, ("ReLU",), ("Dropout", 0.5), LAST],
    "dense": [FIRST, ("GELU",), ("Dropout", 0.1), ("Tanh",), LAST],
    "normed": [FIRST, ("BatchNorm1d", 300), ("ReLU",), ("Dropout", 0.5), ("LayerNorm", 300), LAST],
}
LIMIT = 40_000


class TraceAfterFirstStep(Callback):
    def on_step(self, model, step):
        if not tracemalloc.is_tracing():
            tracemalloc.start()


def peak_bytes(action):
    """The peak since `action` started tracing."""
    try:
        action()
        assert tracemalloc.is_tracing()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_after_first_step(spec, *callbacks, **options):
    X, y = dataset(600, 200, 70)
    compiled(spec, batch_size=256, **options).train(X, y)  # loading a kernel allocates
    model = compiled(spec, batch_size=256, **options)
    return peak_bytes(lambda: model.train(X, y, callbacks=[TraceAfterFirstStep(), *callbacks]))


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize(
    "options", [{}, {"optimizer": "sgd", "clip_norm": 0.1, "max_norm": 0.5}], ids=["fused", "whole-gradient"]
)
def test_later_steps_allocate_no_large_array(network, options):
    assert peak_after_first_step(NETWORKS[network], **options) < LIMIT


def test_the_allocation_check_can_fail():
    class Wasteful(Callback):
        def on_step(self, model, step):
            np.empty((256, 70), np.float32)

    assert peak_after_first_step(NETWORKS["sparse"], Wasteful()) > LIMIT


@pytest.mark.parametrize("mapped", [False, True], ids=["array", "memmap"])
def test_float32_data_is_not_copied(mapped, tmp_path):
    X, y = dataset(40_000, 100)
    if mapped:
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")

    def use(rows):
        model = compiled([("Linear", 100, 8), ("ReLU",), ("Linear", 8, 3)], epochs=1, batch_size=256)
        model.train(X[:rows], y[:rows], validation_data=(X[:rows], y[:rows]))
        model.predict(X[:rows])

    use(600)
    tracemalloc.start()
    assert peak_bytes(lambda: use(len(X))) < X.nbytes / 2


# In a new process, since earlier tests have loaded every kernel into this one.
SHAPES = """
import sys
import numpy as np
from thinned import Model, nn
from thinned.kernels.compiler import compiled_kernels

def run(n_in, width, n_out, batch):
    X = np.random.default_rng(0).standard_normal((2 * batch + 1, n_in), np.float32)
    model = Model([nn.Linear(n_in, width), nn.ReLU(), nn.Dropout(0.5), nn.Linear(width, n_out)])
    model.compile(epochs=2, batch_size=batch)
    model.train(X, np.arange(len(X)) % n_out)
    model.predict(X)
    return set(compiled_kernels())

first = run(64, 128, 10, 32)
assert first
print("new shapes", file=sys.stderr, flush=True)
for shape in [(7, 65, 2, 1), (1, 7, 3, 5), (130, 300, 70, 33), (300, 1030, 17, 150)]:
    assert not (new := run(*shape) - first), (shape, new)
"""


def test_a_new_width_or_batch_compiles_nothing():
    assert "compiling" not in run_python("-c", SHAPES).stderr.split("new shapes")[1].lower()


def test_the_library_imports_no_heavy_neighbour():
    script = "import sys; from thinned import Model, autograd, load, nn, optim, prng; print(*sys.modules)"
    assert not {"sklearn", "pandas", "torch", "jax"} & set(run_python("-c", script).stdout.split())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_thread_count_is_the_cores_allowed():
    core = min(os.sched_getaffinity(0))
    script = f"import os; os.sched_setaffinity(0, [{core}]); import thinned; print(thinned.get_num_threads())"
    assert run_python("-c", script).stdout.strip() == "1"
