"""Time default studies, and count their verdicts over samples of rows where the answer is known."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from examples.mnist_data import load_mnist

import thinned
from benchmarks.results import Record
from benchmarks.study_sections import Result

REPEATS = {"mnist": 30, "same": 60, "noisy": 60}
FIRST_SEED = 11  # Lower seeds are for development.
MNIST_ROWS = 2000
NOISY_ROWS = 200
NO_DROPOUT = {"dropout": 0.0, "input_dropout": 0.0, "dropout_kind": "standard"}
_RECORDED = ["task", "seed", "verdict", "outcome", "effect", "interval", "linear_loss"]


def figures(study_json: str) -> Result:
    found = json.loads(study_json)
    losses = {arm: found[arm]["loss"] for arm in ["with_dropout", "without_dropout"]}
    return {key: found[key] for key in _RECORDED} | losses


def studied(X: Any, y: Any, seed: int, report: Path | None = None, name: str = "", **options: Any) -> Result:
    # It runs in this process, so that its CPU time is counted.
    result = thinned.study(X, y, seed=seed, n_jobs=1, **options)
    if report:
        thinned.report.write(result, report, name)
    return figures(result.to_json())


def telco(data: Path, reports: Path, repeats: int) -> Iterator[Result]:
    """The whole command in a new process, with its start-up and its report."""
    table = (data / "tables" / "Telco-Customer-Churn.csv").resolve(strict=True)
    options = ["--target", "Churn", "--seed", str(FIRST_SEED), "--jobs", "1"]
    outputs = ["--json", reports / "telco.json", "--report", reports / "telco.html"]
    command = [sys.executable, "-m", "thinned", "study", table, *options, *outputs]
    subprocess.run(command, stdout=sys.stderr, check=True)
    yield figures((reports / "telco.json").read_text())


def mnist(data: Path, reports: Path, repeats: int) -> Iterator[Result]:
    """Each repeat has rows and a seed of its own."""
    X, y = load_mnist(data / "mnist", "train", rows=repeats * MNIST_ROWS)
    if len(y) < repeats * MNIST_ROWS:
        raise ValueError(f"MNIST has rows for only {len(y) // MNIST_ROWS} repeats.")
    for k, rows in enumerate(np.split(np.arange(len(y)), repeats)):
        yield studied(X[rows], y[rows], FIRST_SEED + k, None if k else reports / "mnist.html", "MNIST")


def smooth(data: Path, reports: Path, repeats: int) -> Iterator[Result]:
    from sklearn.datasets import make_friedman1

    x = np.random.default_rng(FIRST_SEED).uniform(-3, 3, (200, 1))
    yield studied(x, np.sin(x[:, 0]), FIRST_SEED, reports / "sine.html", "sin(x)")
    X, y = make_friedman1(500, noise=0, random_state=FIRST_SEED)  # Five of its ten columns are of no use.
    yield studied(X, y, FIRST_SEED, reports / "friedman.html", "Friedman 1")


def noisy_studies(repeats: int, **options: Any) -> Iterator[Result]:
    """Each has new rows from one population. Every other one is of classes, and the rest are of numbers."""
    from sklearn.datasets import make_friedman1

    for seed in range(FIRST_SEED, FIRST_SEED + repeats):
        X, y = make_friedman1(NOISY_ROWS, noise=3, random_state=seed)
        targets = y > 14.4 if seed % 2 else y  # That is about the median.
        yield studied(X, targets, seed, **options)


def same(data: Path, reports: Path, repeats: int) -> Iterator[Result]:
    """Both arms search the same settings with seeds of their own, so every verdict but `unclear` is false."""
    return noisy_studies(repeats, with_dropout=NO_DROPOUT)


def noisy(data: Path, reports: Path, repeats: int) -> Iterator[Result]:
    """Unlike equal arms, these differ by the luck of the rows too. 5% of the intervals may miss."""
    return noisy_studies(repeats)


CASES = {case.__name__: case for case in [telco, mnist, smooth, same, noisy]}


def cpu_seconds() -> float:
    """Those of this process and of its finished children."""
    return sum(os.times()[:4])


def run(
    data: Path, cases: list[str], repeats: int | None, reports: Path | None
) -> Iterator[tuple[str, Record]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = reports or Path(scratch)
        folder.mkdir(exist_ok=True)
        for case in cases:
            start = cpu_seconds()
            studies = []
            for study in CASES[case](data, folder, repeats or REPEATS.get(case, 1)):
                studies.append(study)
                low, high = study["interval"]
                progress = f"{case} {len(studies)}: {study['verdict']}, {low:+.2g} to {high:+.2g}"
                print(progress, file=sys.stderr)
            yield case, {"studies": studies, "cpu_seconds": (cpu_seconds() - start) / len(studies)}
