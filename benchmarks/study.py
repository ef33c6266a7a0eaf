"""Time a default study of Telco, and check the verdict where the answer is known."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from examples.mnist_data import load_mnist

import thinned
from benchmarks.report import print_table

CASES = ["telco", "mnist", "smooth", "same"]
SAME = {"hidden_layer_sizes": (64, 64), "dropout": 0.2, "input_dropout": 0.0, "weight_decay": 0.05}
Found = Iterator[tuple[str, dict[str, Any]]]


def studied(X: Any, y: Any, report: Path | None = None, name: str = "", **options: Any) -> dict[str, Any]:
    result = thinned.study(X, y, n_jobs=1, **options)  # in this process, so that its CPU time is counted
    if report:
        thinned.report.write(result, report, name)
    return json.loads(result.to_json())


def telco(data: Path, reports: Path) -> Found:
    """The whole command in a new process, with its start-up and its report."""
    table = (data / "tables" / "Telco-Customer-Churn.csv").resolve(strict=True)
    outputs = ["--json", reports / "telco.json", "--report", reports / "telco.html"]
    command = [sys.executable, "-m", "thinned", "study", table, "--target", "Churn", *outputs]
    subprocess.run(command, stdout=sys.stderr, check=True)
    yield "Telco", json.loads((reports / "telco.json").read_text())


def mnist(data: Path, reports: Path) -> Found:
    X, y = load_mnist(data / "mnist", "train", rows=2000)
    yield "2,000 MNIST rows", studied(X, y, reports / "mnist.html", "MNIST")


def smooth(data: Path, reports: Path) -> Found:
    from sklearn.datasets import make_friedman1

    x = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    yield "sin(x), 200 rows", studied(x, np.sin(x[:, 0]), reports / "sine.html", "sin(x)")
    X, y = make_friedman1(500, noise=0, random_state=0)  # five of its ten columns are of no use
    yield "Friedman 1 without noise, 500 rows", studied(X, y, reports / "friedman.html", "Friedman 1")


def same(data: Path, reports: Path) -> Found:
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    arms = {arm: {**SAME, "max_iter": 10} for arm in ["with_dropout", "without_dropout"]}
    runs = [studied(X, y, seed=seed, **arms) for seed in range(20)]
    if not all(found["beats_constant"] for found in runs):
        raise RuntimeError("A run did not beat a constant, so its verdict is unclear whatever the test says.")
    counts = Counter(found["verdict"] for found in runs)
    yield (
        "Breast cancer, same settings, 20 seeds",
        {"verdict": ", ".join(f"{n} {v}" for v, n in counts.items())},
    )


def run(data: Path, cases: list[str], reports: Path | None) -> dict[str, Any]:
    results, rows = {}, []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := reports or Path(scratch)).mkdir(exist_ok=True)
        for case in cases:
            before = time.perf_counter(), sum(os.times()[:4])
            for name, found in globals()[case](data, folder):
                now = time.perf_counter(), sum(os.times()[:4])
                (wall, cpu), before = np.subtract(now, before).tolist(), now
                results[name] = {**found, "seconds": wall, "cpu_seconds": cpu}
                figures = ["", "", ""]
                if "effect" in found:
                    gain = "{:+.2g} ({:+.2g} to {:+.2g})".format(found["effect"], *found["interval"])
                    figures = [found["with_dropout"]["loss"], found["without_dropout"]["loss"], gain]
                rows.append([name, found["verdict"], *figures, wall, cpu])
    print_table(["Data", "Verdict", "Loss with", "Without", "Gain", "Seconds", "CPU seconds"], rows)
    return results
