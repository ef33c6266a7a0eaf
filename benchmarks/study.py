"""Time a default study of Telco, and count its verdicts over samples of rows where the answer is known."""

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

CASES = ["telco", "mnist", "smooth", "same", "coverage"]
REPEATS = {"mnist": 10, "same": 60, "coverage": 60}
MNIST_ROWS = 2000
SMALL = {
    "hidden_layer_sizes": (32,),
    "max_iter": 10,
    "learning_rate_init": 0.02,
    "weight_decay": 0.05,
    "input_dropout": 0.0,
    "dropout_kind": "standard",
}
SMALL_ROWS = 300
Result = dict[str, Any]  # a study's JSON
Found = Iterator[tuple[str, list[Result]]]


def studied(X: Any, y: Any, report: Path | None = None, name: str = "", **options: Any) -> Result:
    result = thinned.study(X, y, n_jobs=1, **options)  # in this process, so that its CPU time is counted
    if report:
        thinned.report.write(result, report, name)
    return json.loads(result.to_json())


def telco(data: Path, reports: Path, repeats: int) -> Found:
    """The whole command in a new process, with its start-up and its report."""
    table = (data / "tables" / "Telco-Customer-Churn.csv").resolve(strict=True)
    outputs = ["--json", reports / "telco.json", "--report", reports / "telco.html"]
    command = [sys.executable, "-m", "thinned", "study", table, "--target", "Churn", *outputs]
    subprocess.run(command, stdout=sys.stderr, check=True)
    yield "Telco", [json.loads((reports / "telco.json").read_text())]


def mnist(data: Path, reports: Path, repeats: int) -> Found:
    """Each repeat has rows and a seed of its own."""
    X, y = load_mnist(data / "mnist", "train", rows=repeats * MNIST_ROWS)
    if len(y) < repeats * MNIST_ROWS:
        raise ValueError(f"MNIST has rows for only {len(y) // MNIST_ROWS} repeats.")
    results = []
    for k, rows in enumerate(np.split(np.arange(len(y)), repeats)):
        results.append(studied(X[rows], y[rows], None if k else reports / "mnist.html", "MNIST", seed=k))
        print(f"MNIST, sample {k + 1}: {results[-1]['verdict']}, {gain(results[-1])}", file=sys.stderr)
    yield "2,000 MNIST rows", results


def smooth(data: Path, reports: Path, repeats: int) -> Found:
    from sklearn.datasets import make_friedman1

    x = np.random.default_rng(0).uniform(-3, 3, (200, 1))
    yield "sin(x), 200 rows", [studied(x, np.sin(x[:, 0]), reports / "sine.html", "sin(x)")]
    X, y = make_friedman1(500, noise=0, random_state=0)  # five of its ten columns are of no use
    yield "Friedman 1 without noise, 500 rows", [studied(X, y, reports / "friedman.html", "Friedman 1")]


def small_studies(repeats: int, rate: float, other_rate: float) -> Found:
    """Of fixed settings. Half are of classes and half of numbers, each on new rows from one population."""
    from sklearn.datasets import make_friedman1

    arms = {"with_dropout": {**SMALL, "dropout": rate}, "without_dropout": {**SMALL, "dropout": other_rate}}
    for task in ("classification", "regression"):
        results = []
        for seed in range(-(-repeats // 2)):
            X, y = make_friedman1(SMALL_ROWS, noise=1, random_state=seed)
            targets = y > 14.4 if task == "classification" else y  # about the median
            results.append(studied(X, targets, trials=1, seed=seed, **arms))
        if not all(found["beats_constant"] for found in results):
            raise RuntimeError("A run did not beat a constant, so it is unclear whatever the test says.")
        yield f"Rate {rate} against {other_rate}, {task}", results


def same(data: Path, reports: Path, repeats: int) -> Found:
    """Every verdict but `unclear` is false."""
    return small_studies(repeats, 0.2, 0.2)


def coverage(data: Path, reports: Path, repeats: int) -> Found:
    """Unlike equal arms, these differ by the luck of the rows too. 5% of the intervals may miss."""
    return small_studies(repeats, 0.5, 0.0)


def gain(found: Result) -> str:
    return "{:+.2g} ({:+.2g} to {:+.2g})".format(found["effect"], *found["interval"])


def counted(results: list[Result], key: str) -> str:
    return ", ".join(f"{n} {value}" for value, n in Counter(found[key] for found in results).most_common())


def figures(results: list[Result]) -> list[Any]:
    """Over repeats, the mean gain stands for the true one."""
    losses = [[r["with_dropout"]["loss"], r["without_dropout"]["loss"], r["linear_loss"]] for r in results]
    mean = np.mean([found["effect"] for found in results])
    misses = sum(not found["interval"][0] <= mean <= found["interval"][1] for found in results)
    text = gain(results[0]) if len(results) == 1 else f"{mean:+.2g}; {misses} intervals miss it"
    return [counted(results, "verdict"), counted(results, "outcome"), *np.mean(losses, axis=0).tolist(), text]


def run(data: Path, cases: list[str], repeats: int | None, reports: Path | None) -> dict[str, Any]:
    measured = {}
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := reports or Path(scratch)).mkdir(exist_ok=True)
        for case in cases:
            before = time.perf_counter(), sum(os.times()[:4])
            for name, results in globals()[case](data, folder, repeats or REPEATS.get(case, 1)):
                now = time.perf_counter(), sum(os.times()[:4])
                wall, cpu = (np.subtract(now, before) / len(results)).tolist()
                before = now
                measured[name] = {"studies": results, "seconds": wall, "cpu_seconds": cpu}
                rows.append([name, *figures(results), wall, cpu])
    losses = ["Loss with", "Without", "Linear"]
    print_table(["Data", "Verdicts", "Outcomes", *losses, "Gain", "Seconds each", "CPU seconds"], rows)
    return measured
