"""The peak resident memory and CPU time of a default fit on one thread, each in a new process.

It needs Linux. The portable `ru_maxrss` would not do, since a process inherits it from its parent.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.results import Record
from benchmarks.timing import in_own_process

ROWS = [1_000_000]
COLUMNS = 20
_DTYPE = np.dtype(np.float32)
_WARM_UP_ROWS = 5000


def _table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Two noisy classes that depend on three columns. No copy is made, since it would count in the peak."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((rows, COLUMNS), _DTYPE)
    score = X[:, 0] * X[:, 1] + X[:, 2] + generator.standard_normal(rows, _DTYPE)
    frame = pd.DataFrame(X, columns=[f"x{index}" for index in range(COLUMNS)], copy=False)
    return frame, (score > 0).astype(int)


def _megabytes(field: str) -> float:
    """`VmRSS` is this process's resident memory now, and `VmHWM` is its peak."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].removesuffix("kB")) * 1024 / 1e6


def measure(work: Callable[[], object]) -> Record:
    """The megabytes before the work and at the process's peak, and the work's CPU seconds."""
    before = _megabytes("VmRSS")
    start = time.process_time()
    with threadpool_limits(1):
        work()
    return {"before": before, "peak": _megabytes("VmHWM"), "seconds": time.process_time() - start}


def _from_python(rows: int) -> Record:
    from thinned import DropoutClassifier

    X, y = _table(rows)
    return measure(lambda: DropoutClassifier(random_state=0, n_jobs=1).fit(X, y))


def _write_parquet(rows: int, path: Path) -> None:
    X, y = _table(rows)
    X.assign(y=y).to_parquet(path)


def _from_parquet(path: Path) -> Record:
    from thinned import set_num_threads
    from thinned.cli import app

    def command() -> None:
        set_num_threads(1)
        arguments = ["fit", str(path), "--target", "y", "--out", str(path.with_suffix(".safetensors"))]
        if app(arguments, standalone_mode=False):
            raise RuntimeError("`thinned fit` failed, so its memory means nothing.")

    with redirect_stdout(sys.stderr):
        return measure(command)


def run(sizes: Sequence[int]) -> Iterator[Record]:
    in_own_process(_from_python, _WARM_UP_ROWS)  # This fills the cache of compiled kernels.
    for rows in sizes:
        size = {"rows": rows, "table_mb": rows * COLUMNS * _DTYPE.itemsize / 1e6}
        yield size | {"source": "python"} | in_own_process(_from_python, rows)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.parquet")
            in_own_process(_write_parquet, rows, path)
            yield size | {"source": "parquet"} | in_own_process(_from_parquet, path)
