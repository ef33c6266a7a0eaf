"""Look for cliffs: thinned's lead across widths, batches, rates, optimisers and batch normalisation."""

import random
from collections.abc import Iterator
from dataclasses import asdict
from itertools import cycle, pairwise
from pathlib import Path

from benchmarks.results import Record
from benchmarks.timing import Timing, in_own_process, time_workload
from benchmarks.workloads import Workload

WIDTHS = [30, 65, 100, 200, 333, 512, 777, 1024, 1500, 2048]
BATCHES = [8, 32, 100, 256, 1024]
RATES = [0.0, 0.1, 0.3, 0.5, 0.8]
OPTIMIZERS = ["sgd", "adam", "adamw"]
CORNERS = [  # width, batch, rate, optimiser, batch normalisation
    (30, 8, 0.1, "adam", True),
    (30, 1024, 0.5, "adamw", True),
    (2048, 8, 0.3, "adam", False),
    (2048, 1024, 0.0, "sgd", False),
]
DRAWN = 20
EPOCH_SECONDS = 0.15


def case(width: int, batch: int, rate: float, optimizer: str, batch_norm: bool) -> Workload:
    """A 64-width-width-2 network, with enough steps to keep a peer busy for about EPOCH_SECONDS."""
    widths = (64, width, width, 2)
    weights = sum(n_in * n_out for n_in, n_out in pairwise(widths))
    # A rough peer: overhead, products at 70 GFLOP/s, the optimiser, and the element-wise work.
    step_seconds = 2e-4 + 6 * batch * weights / 70e9 + 3e-9 * weights + 2e-8 * batch * width
    steps = max(3, round(EPOCH_SECONDS / step_seconds))
    name = f"width {width}, batch {batch}, p {rate:g}, {optimizer}" + (", batch norm" if batch_norm else "")
    return Workload(name, widths, rate, batch, steps, optimizer=optimizer, batch_norm=batch_norm)


def balanced(values: list[int], rng: random.Random) -> list[int]:
    """DRAWN values in random order, each as often as any other, give or take one."""
    # Only `random()` is promised to repeat across Python versions; `shuffle()` is not.
    return sorted((values * DRAWN)[:DRAWN], key=lambda _: rng.random())


def cases() -> list[Workload]:
    rng = random.Random(0)
    widths, batches = balanced(WIDTHS, rng), balanced(BATCHES, rng)
    # Cycles of 5, 3 and 2 make every pair of rate, optimiser and normalisation occur.
    drawn = zip(widths, batches, cycle(RATES), cycle(OPTIMIZERS), cycle([False, True]), strict=False)
    return [case(*settings) for settings in sorted([*CORNERS, *drawn])]


def time_cases(contender: str, data: Path) -> list[Timing]:
    return [time_workload(contender, workload, data) for workload in cases()]


def run(data: Path, contenders: list[str], runs: int) -> Iterator[tuple[str, Record]]:
    rounds = [{name: in_own_process(time_cases, name, data) for name in contenders} for _ in range(runs)]
    for index, workload in enumerate(cases()):
        races = [{name: column[index] for name, column in columns.items()} for columns in rounds]
        yield workload.name, {"workload": asdict(workload), "runs": races}
