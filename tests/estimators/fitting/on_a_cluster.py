"""Fits on a local Dask cluster for test_workers.py, and prints what it finds as JSON."""

import collections
import copyreg
import json
import multiprocessing
import os
import sys
from pathlib import Path

import dask
import distributed
import joblib
import numpy as np
import pandas as pd
from typer.testing import CliRunner

import thinned
from thinned.cli import app
from thinned.estimators.fitting.workers import worker_pool
from thinned.tabular.parsed import Values

X = np.random.default_rng(0).normal(size=(90, 3))
Y = X[:, 0] * X[:, 1] + X[:, 2]


def received(log, numbers, texts):
    """Unpickle a table, and note the process that does so."""
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    return Values(numbers, texts)


def killer(note):
    """A scorer that kills the first worker to call it, in the middle of a network's training."""
    client_process = os.getpid()

    def score(estimator, X, y):
        if os.getpid() != client_process:
            try:
                note.touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os._exit(1)
        return estimator.score(X, y)

    return score


def fit_and_kill(client, folder):
    log = folder / "received"

    def reduce(table):
        return received, (log, *table)

    # The progress waits for the new worker, so that the fit is still running when it joins.
    def wait(share):
        if (folder / "killed").exists() and share == 1:
            client.wait_for_workers(2, timeout=60)

    # The choice of a dropout rate makes this a fit of two stages.
    estimator = thinned.DropoutRegressor(
        8, dropout="auto", n_networks=3, max_iter=3, scoring=killer(folder / "killed"), random_state=0
    )
    here = estimator.fit(X, Y).predict(X)
    copyreg.pickle(Values, reduce)
    with joblib.parallel_config(backend="dask"):
        there = estimator.set_params(verbose=wait).fit(X, Y).predict(X)
    del copyreg.dispatch_table[Values]
    return {
        "same bits": here.tobytes() == there.tobytes(),
        "killed": (folder / "killed").exists(),
        "tables received": collections.Counter(log.read_text().split()),
    }


def fit_and_fail(client):
    error = ""
    try:
        with joblib.parallel_config(backend="dask"):
            thinned.DropoutRegressor(8, scoring=lambda *_: np.nan).fit(X, Y)
    except ValueError as raised:
        error = str(raised)
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    return {"error": error, "plugins left": [name for own in plugins for name in own if "thinned" in name]}


def lose_a_task(cluster):
    """The scheduler gives up on a task that has killed too many workers, which here means one."""
    cluster.scheduler.allowed_failures = 0
    try:
        with joblib.parallel_config(backend="dask"), worker_pool(None, False) as pool:
            pool.map(lambda *_: os._exit(1), None, [0])
    except ChildProcessError as error:
        return {"lost task": str(error)}
    return {}


def fit_by_command(cluster):
    table = pd.DataFrame(X, columns=list("abc"))
    table.assign(y=Y).to_csv("t.csv", index=False)
    before = cluster.scheduler.n_tasks
    for options in ("--out here", f"--out there --scheduler {cluster.scheduler_address}"):
        done = CliRunner().invoke(app, f"fit t.csv --target y --effort quick --epochs 2 {options}")
        assert done.exit_code == 0, done.output
    here, there = (thinned.load(name).predict(table) for name in ("here", "there"))
    return {
        "same bits from the command": here.tobytes() == there.tobytes(),
        "tasks of the command": cluster.scheduler.n_tasks - before,
    }


def import_once_for_all_workers():
    """Each of the four workers that start would spend seconds on the same imports."""
    dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
    distributed.utils.get_mp_context()  # Its first call sets a list of its own.
    multiprocessing.set_forkserver_preload(["distributed", "thinned.estimators", "thinned.cli"])


if __name__ == "__main__":
    if hasattr(os, "fork"):
        import_once_for_all_workers()
    folder = Path(sys.argv[1])
    os.chdir(folder)
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    quiet = {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local, **quiet) as cluster,
        distributed.Client(cluster) as client,
    ):
        found = fit_and_kill(client, folder) | fit_and_fail(client) | fit_by_command(cluster)
        found |= lose_a_task(cluster)
    print(json.dumps(found))
