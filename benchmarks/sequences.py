"""Time a GRU that is written as a loop, and measure its memory, beside PyTorch."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.results import Record

FEATURES = 28


@dataclass(frozen=True)
class Sequences:
    width: int
    batch: int
    shortest: int
    longest: int
    projects_first: bool  # all inputs in one product, of which each step reads a slice


SEQUENCES = {
    "slices": Sequences(128, 64, 120, 120, projects_first=True),
    "lengths": Sequences(64, 32, 10, 60, projects_first=False),
}


def _trainer(contender: str, workload: Sequences) -> Callable[[np.ndarray], float]:
    """A function that takes one step of Adam on a batch. Both libraries run the same lines."""
    tensor: Any
    tanh: Any
    nn: Any
    optim: Any
    if contender == "torch":
        from torch import from_numpy as tensor
        from torch import nn, optim, tanh
    else:
        from thinned import nn, optim

        tensor, tanh = np.asarray, np.tanh
    n = workload.width
    from_input, from_state, sigmoid = nn.Linear(FEATURES, 3 * n), nn.Linear(n, 3 * n), nn.Sigmoid()
    optimizer = optim.Adam([*from_input.parameters(), *from_state.parameters()])

    def step(batch: np.ndarray) -> float:
        x = tensor(batch)
        h = tensor(np.zeros((len(batch), n), np.float32))
        projected = from_input(x) if workload.projects_first else x
        for t in range(batch.shape[1]):
            i = projected[:, t] if workload.projects_first else from_input(x[:, t])
            j = from_state(h)
            reset = sigmoid(i[:, :n] + j[:, :n])
            update = sigmoid(i[:, n : 2 * n] + j[:, n : 2 * n])
            h = (1 - update) * tanh(i[:, 2 * n :] + reset * j[:, 2 * n :]) + update * h
        optimizer.zero_grad()
        loss = (h * h).mean()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure(contender: str, workload: Sequences) -> dict[str, float]:
    """A step's mean time in the first round of all lengths and in the fastest, and the growth of peak RSS."""
    random = np.random.default_rng(0)
    rows = random.standard_normal((workload.batch, workload.longest, FEATURES), dtype=np.float32)
    step = _trainer(contender, workload)
    step(rows[:, :2])  # so that the library's code is loaded
    before = _peak_mb()
    lengths = np.arange(workload.shortest, workload.longest + 1)
    rounds = []
    for _ in range(4):
        order = random.permutation(np.resize(lengths, max(len(lengths), 5)))
        start = time.perf_counter()
        for length in order:
            step(rows[:, :length])
        rounds.append((time.perf_counter() - start) / len(order) * 1e3)
    return {"first_ms": rounds[0], "ms": min(rounds[1:]), "mb": _peak_mb() - before}


def _in_new_process(contender: str, workload: Sequences) -> dict[str, float]:
    """A peak never falls, so each measurement needs its own process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(measure, contender, workload).result()


def run(data: Path) -> Iterator[tuple[str, Record]]:
    for name, workload in SEQUENCES.items():
        _in_new_process("thinned", workload)  # the compiler's time and memory are not the workload's
        figures = {contender: _in_new_process(contender, workload) for contender in ("thinned", "torch")}
        yield name, {"workload": asdict(workload), **figures}
