"""One seed gives the same bits on any thread count, beside other threads and in a forked child."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import thinned
from helpers import NORMED, Chain, bits, build, compiled, dataset, in_forked_child, needs_fork
from thinned import Model, nn, prng
from thinned.kernels.threads import _usable_cores

# Large enough that every product is worth splitting.
SPEC = [
    *[("Linear", 300, 520), ("ReLU",), ("Dropout", 0.4)],
    *[("Linear", 520, 333, False), ("BatchNorm1d", 333), ("GELU",)],
    *[("Linear", 333, 130), ("LayerNorm", 130), ("ReLU",), ("Dropout", 0.2), ("Linear", 130, 7)],
]
X, y = dataset(500, 300, 7)


def run(wrap=list, **options):
    prng.seed(8, 9)
    model = Model(wrap(build(SPEC)))
    model.compile(epochs=1, batch_size=150, **options)
    losses = list(model.train(X, y).loss)
    mask = nn.Dropout(0.3)(X).data
    return bits(model), losses, model.predict(X).tobytes(), model.evaluate(X, y), mask.tobytes()


@pytest.mark.parametrize(
    "options",
    [{}, {"clip_norm": 0.1, "max_norm": 0.5}, {"wrap": lambda layers: [Chain(layers)]}],
    ids=["fused", "whole-gradient", "users"],
)
def test_thread_counts(options):
    results = []
    for n in (1, 2, 5):
        thinned.set_num_threads(n)
        assert thinned.get_num_threads() == n
        results.append(run(**options))
    assert [result == results[0] for result in results] == [True] * 3


@pytest.mark.parametrize("n", [0, -1])
def test_a_bad_thread_count_is_refused(n):
    with pytest.raises(ValueError):
        thinned.set_num_threads(n)


def test_the_default_keeps_within_a_containers_quota():
    files = mock.patch("builtins.open", mock.mock_open(read_data="100000 100000"))  # cpu.max, for one core
    thinned.set_num_threads(None)
    _usable_cores.cache_clear()
    with files, mock.patch("os.path.exists", return_value=True):
        limited = thinned.get_num_threads()
    _usable_cores.cache_clear()
    assert limited == 1


def together(*functions):
    barrier = threading.Barrier(len(functions))

    def start(function):
        barrier.wait()
        return function()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(start, functions))


def test_python_threads_train_at_once():
    thinned.set_num_threads(2)
    expected = run()
    assert [result == expected for result in together(run, run, run)] == [True] * 3


def test_python_threads_predict_with_one_model():
    thinned.set_num_threads(2)
    model = Model(build(SPEC))
    expected = model.predict(X)

    def predictor(rows):
        return lambda: all(np.array_equal(model.predict(X[rows]), expected[rows]) for _ in range(10))

    assert together(*(predictor(slice(k, 3 * k + 1)) for k in (0, 50, 160))) == [True] * 3


def test_a_prediction_under_way_does_not_switch_dropout_off_for_other_threads():
    dropout, outputs = nn.Dropout(1), []

    class Bystander(nn.Module):
        def forward(self, x):
            outputs.extend(together(lambda: dropout(X).data))
            return x

    np.testing.assert_array_equal(Model([dropout, Bystander()]).predict(X[:3]), X[:3])
    assert not outputs[0].any()


@needs_fork
def test_a_child_forked_after_training():
    thinned.set_num_threads(2)
    expected = run()
    assert in_forked_child(lambda: run() == expected)
    assert run()[1] == expected[1], "the fork disturbed the parent"


@needs_fork
def test_a_forked_child_continues_its_parents_model_while_a_thread_trains():
    thinned.set_num_threads(2)
    model, data, stop = compiled(NORMED), dataset(), threading.Event()
    model.train(*data)
    expected = run()

    def carry_on():
        prng.seed(1, 2)
        model.train(*data)
        return bits(model), run() == expected

    def keep_busy():
        while not stop.is_set():
            run()

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(keep_busy)
        try:
            children = [in_forked_child(carry_on) for _ in range(3)]
        finally:
            stop.set()
        busy.result()
    assert children == [(carry_on()[0], True)] * 3
