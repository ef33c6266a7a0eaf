"""The same bits from Python threads, forked and spawned children, and joblib's and Dask's workers."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import joblib
import pytest

import thinned
from helpers import bits, compiled, dataset, in_forked_child, needs_fork, run_python
from kernels.rig import split_over
from thinned import Callback, DropoutRegressor, Model
from thinned.kernels.threads import POOL

X, y = dataset()


def estimator(**options):
    return DropoutRegressor(8, n_networks=2, max_iter=2, random_state=0, **options)


def answers(fitted):
    return [part.tobytes() for part in (*fitted.predict(X, return_std=True), fitted.predict_interval(X, 0.5))]


@pytest.fixture(scope="module")
def expected():
    return answers(estimator(n_jobs=1).fit(X, y))


def test_threads_fit_at_once_and_share_one_estimator(expected):
    shared = estimator().fit(X, y)
    jobs = [lambda: answers(estimator(n_jobs=3).fit(X, y)), lambda: answers(shared)] * 4
    with split_over(5), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: job(), jobs)) == [expected] * 8


def test_a_process_that_can_start_no_thread(expected):
    (model := compiled()).train(X, y)
    refusing = mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start"))
    with split_over(3), mock.patch.object(POOL, "_size", 0), refusing as start:
        (alone := compiled()).train(X, y)
        assert answers(estimator(n_jobs=2).fit(X, y)) == expected
    assert start.called and bits(alone) == bits(model)


@needs_fork
def test_a_child_trains_the_model_that_a_thread_of_its_parent_is_training(expected):
    inside, forked = threading.Event(), threading.Event()

    class Wait(Callback):
        def on_epoch(self, model, history):
            inside.set()
            forked.wait()

    def child():
        return len(model.train(X, y).loss), answers(estimator(n_jobs=2).fit(X, y))

    model = compiled()
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(model.train, X, y, callbacks=[Wait()])
        try:
            assert inside.wait(120)
            with pytest.raises(RuntimeError, match="already training"):
                model.train(X, y)
            assert in_forked_child(child) == (2, expected)
        finally:
            forked.set()
        training.result()


def test_a_spawned_child():
    model = compiled()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(Model.sample, model, X, 3).result().tobytes() == model.sample(X, 3).tobytes()


def test_joblib_workers(expected):
    # With max_nbytes=0 every array arrives as a read-only map of a file.
    with joblib.parallel_config("loky", inner_max_num_threads=1, max_nbytes=0):
        calls = joblib.delayed(estimator().fit)(X, y), joblib.delayed(thinned.get_num_threads)()
        fitted, threads = joblib.Parallel(2)(calls)
    assert (answers(fitted), threads) == (expected, 1)


def test_dask_workers():
    pytest.importorskip("distributed")
    script = """
import distributed, thinned
from thinned import Model, nn

model = Model([nn.Linear(2, 3), nn.Dropout()])
with distributed.Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as client:
    there = client.submit(Model.sample, model, [[1, 2]]).result()
    print((there == model.sample([[1, 2]])).all(), client.submit(thinned.get_num_threads).result())
"""
    # In a process of its own, since Dask sets the thread limits in its parent's environment too.
    assert run_python("-c", script).stdout.split() == ["True", "1"]
