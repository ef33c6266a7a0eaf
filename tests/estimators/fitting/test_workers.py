"""A fit gives the same bits on threads, in processes and on a cluster, and an error or Ctrl-C stops it."""

import json
import os
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from helpers import run_python
from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting.workers import WorkerPool, worker_pool

X = np.random.default_rng(0).normal(size=(90, 13))
Y = X[:, 0] * X[:, 1] + X[:, 2]
SMALL = {"hidden_layer_sizes": 8, "n_networks": 2, "max_iter": 3, "random_state": 0}


def default_fit():
    return DropoutRegressor(n_networks=2, random_state=0).fit(X, Y), X


def in_time_order():
    return DropoutRegressor(**SMALL).fit(X, Y, times=np.arange(len(Y))), X


def warm_with_a_scorer():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
    estimator = DropoutClassifier(**SMALL, warm_start=True, scoring="accuracy", dropout_kind="concrete")
    return estimator.fit(frame, Y > 0).fit(frame, Y > 0), frame


def in_batches():
    matrix = sparse.csr_array(X * (X > 1))
    return DropoutRegressor(**SMALL).partial_fit(matrix, Y).partial_fit(matrix, Y), matrix


def outcome(fit):
    estimator, table = fit()
    predict = getattr(estimator, "predict_proba", estimator.predict)
    return predict(table).tobytes(), estimator.loss_curve_


@pytest.mark.parametrize("fit", [default_fit, in_time_order, warm_with_a_scorer, in_batches])
def test_processes_give_the_bits_of_threads(fit):
    with joblib.parallel_config(backend="loky", n_jobs=2):
        in_processes = outcome(fit)
    assert in_processes == outcome(fit)


@pytest.mark.parametrize(("backend", "is_here"), [(None, True), ("multiprocessing", True), ("loky", False)])
def test_where_the_tasks_run(backend, is_here):
    options = {"backend": backend} if backend else {}
    with joblib.parallel_config(**options), worker_pool(2, False) as pool:
        processes = pool.map(lambda data, job, watch: os.getpid(), None, range(3))
    assert [process == os.getpid() for process in processes] == [is_here] * 3


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 1])
def test_the_first_error_stops_the_running_tasks_and_starts_no_more(error, failing):
    both_running = threading.Barrier(2, timeout=60)
    started = []
    ended = []

    def task(data, job, watch):
        started.append(job)
        both_running.wait()
        try:
            if job == failing:
                raise error
            for _ in range(60_000):
                watch.on_pause(None)
                time.sleep(0.001)
            started.append("it was never stopped")
        finally:
            ended.append(job)

    with pytest.raises(error):
        WorkerPool(2).map(task, None, range(5))
    assert set(started) == set(ended) == {0, 1}


def test_threads_never_wait_by_polling(monkeypatch):
    monkeypatch.setattr(joblib.parallel.time, "sleep", lambda _: pytest.fail("joblib slept."))
    assert WorkerPool(2).map(lambda data, job, watch: data + job, 10, range(5)) == [10, 11, 12, 13, 14]


def test_a_cluster_that_loses_a_worker(tmp_path):
    pytest.importorskip("distributed")
    # It has a process of its own, since Dask sets thread limits in its parent's environment too.
    done = run_python(str(Path(__file__).with_name("on_a_cluster.py")), str(tmp_path))
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["same bits"] and found["same bits from the command"]
    assert found["killed"] and found["tasks of the command"] >= 2
    # The two first workers each receive the table once, and so does the one that replaces the killed one.
    assert list(found["tables received"].values()) == [1, 1, 1]
    assert found["plugins left"] == []
    assert found["error"].startswith("scoring gave NaN")
    assert "enough memory" in found["lost task"]
