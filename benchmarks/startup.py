"""Time the first step of `digits` with an empty kernel cache and a warm one, beside importing PyTorch."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from examples.mnist_data import load_mnist

from benchmarks.report import print_table

ONE_STEP = """
import sys
import numpy as np
from thinned import Model, nn

model = Model([nn.Linear(784, 512), nn.ReLU(), nn.Dropout(0.3), nn.Linear(512, 10)])
model.compile(optimizer="adam", loss="cross_entropy", lr=1e-3, batch_size=128)
model.train(np.load(sys.argv[1]), np.load(sys.argv[2]), epochs=1)
"""
REPEATS = 5


def script_seconds(code: str, cache: Path, *arguments: Path) -> float:
    """Time a script from the interpreter's start to its exit. What it says goes to standard error."""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code, *arguments], env=environment, stdout=sys.stderr, check=True)
    return time.perf_counter() - start


def run(data: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        cache, X_file, y_file = (Path(folder, name) for name in ["cache", "X.npy", "y.npy"])
        cache.mkdir()
        X, y = load_mnist(data / "mnist", "train", rows=128)
        np.save(X_file, X)
        np.save(y_file, y)

        cold = script_seconds(ONE_STEP, cache, X_file, y_file)
        pairs = [
            (script_seconds(ONE_STEP, cache, X_file, y_file), script_seconds("import torch", cache))
            for _ in range(REPEATS)
        ]
    warm, torch = (statistics.median(column) for column in zip(*pairs, strict=True))
    print_table(
        ["Script", "Seconds"],
        [
            ["import thinned and train one step, empty cache", cold],
            ["the same, warm cache", warm],
            ["the difference: compiling", cold - warm],
            ["import torch", torch],
        ],
    )
    return {"cold_seconds": cold, "warm_seconds": warm, "import_torch_seconds": torch}
