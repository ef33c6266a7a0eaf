"""Memory over 1,000 fits, fit time for ten times the rows, and two processes at once beside two in turn."""

import multiprocessing
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.report import print_table
from benchmarks.timing import in_own_process, seconds

FITS = 1000
ROWS = 100_000, 1_000_000
EPOCHS = 3
PROCESS_ROWS = 20_000
REPEATS = 7


def _table(rows: int, columns: int) -> tuple[Any, Any]:
    X = np.random.default_rng(0).standard_normal((rows, columns), dtype=np.float32)
    return X, (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(int)


def _fit(X: Any, y: Any, **settings: Any) -> Any:
    from thinned import DropoutClassifier

    return DropoutClassifier(random_state=0, **settings).fit(X, y)


def memory() -> dict[str, float]:
    """Shapes vary, so that anything kept for each shape would show."""
    import resource  # Windows has none, and can run the other parts

    peaks, unit = {}, 1e6 if sys.platform == "darwin" else 1e6 / 1024
    for k in range(1, FITS + 1):
        X, y = _table(60 + k % 97, 4)
        _fit(X, y, hidden_layer_sizes=8 + k % 89, n_networks=2, max_iter=1).predict(X)
        if k in (FITS // 10, FITS // 2, FITS):
            peaks[f"peak MB after {k:,} fits"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
    return peaks


def rows() -> dict[str, float]:
    _fit(*_table(ROWS[0] // 10, 20), max_iter=1)  # loads the kernels
    small, large = (seconds(lambda X, y: _fit(X, y, max_iter=EPOCHS), *_table(n, 20)) for n in ROWS)
    return {
        f"seconds for {ROWS[0]:,} rows, {EPOCHS} epochs": small,
        f"seconds for {ROWS[1]:,} rows, {EPOCHS} epochs": large,
        "large over small": large / small,
    }


def _train(rows: int) -> None:
    from thinned import Model, nn

    model = Model([nn.Linear(256, 1024), nn.ReLU(), nn.Dropout(0.5), nn.Linear(1024, 2)])
    model.compile(epochs=10)
    model.train(*_table(rows, 256), verbose=False)


def processes() -> dict[str, float]:
    """Each process takes the default number of threads, as if it had the machine to itself."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:

        def train(*pools: ProcessPoolExecutor, rows: int = PROCESS_ROWS) -> None:
            for job in [pool.submit(_train, rows) for pool in pools]:
                job.result()

        train(first, second, rows=256)  # starts them and loads the kernels
        pairs = [
            (seconds(train, first) + seconds(train, second), seconds(train, first, second))
            for _ in range(REPEATS)
        ]
    in_turn, at_once = map(statistics.median, zip(*pairs, strict=True))
    return {
        "seconds for two processes in turn": in_turn,
        "seconds for the two at once": at_once,
        "at once over in turn": at_once / in_turn,
    }


PARTS = {"memory": memory, "rows": rows, "processes": processes}


def run(data: Path, parts: Sequence[str]) -> dict[str, Any]:
    """It makes its own data."""
    results = {name: in_own_process(PARTS[name]) for name in parts}
    print_table(["Measure", "Value"], [row for figures in results.values() for row in figures.items()])
    return results
