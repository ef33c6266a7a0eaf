"""The method: a process for each contender, four epochs from fresh weights, the median of the last three."""

import math
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NotRequired, TypedDict, TypeVar

from benchmarks import contenders
from benchmarks.workloads import Workload

T = TypeVar("T")


class Timing(TypedDict):
    ms_per_step: float
    epoch_seconds: list[float]
    loss: float  # of the last epoch: it shows that the contenders learn the same thing
    nonzero_shares: NotRequired[list[float]]


def in_own_process(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a new interpreter, so that no library's thread pool spins beside another's."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(function: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def time_workload(contender: str, workload: Workload, data: Path, epochs: int = 4) -> Timing:
    """Train from fresh weights in this process. The first epoch, which compiles, does not count."""
    trainer = contenders.trainer(contender, workload, *workload.training_rows(data))
    losses: list[float] = []
    times = [seconds(lambda: losses.append(trainer.epoch())) for _ in range(epochs)]
    if not math.isfinite(losses[-1]):
        raise RuntimeError(f"{contender} diverged on {workload.name}, so its times mean nothing")

    step = 1e3 * statistics.median(times[1:]) / workload.steps
    print(f"{workload.name}: {contender}, {step:.3f} ms a step, loss {losses[-1]:.3f}", file=sys.stderr)
    timing = Timing(ms_per_step=step, epoch_seconds=times, loss=losses[-1])
    if hasattr(trainer, "nonzero_shares"):
        timing["nonzero_shares"] = trainer.nonzero_shares()
    return timing


def race(names: list[str], workload: Workload, data: Path) -> dict[str, Timing]:
    """Time one workload for each contender, back to back, since a machine's speed drifts."""
    return {name: in_own_process(time_workload, name, workload, data) for name in names}


def step_times(timings: dict[str, Timing]) -> dict[str, float]:
    return {name: timing["ms_per_step"] for name, timing in timings.items()}


def lead(times: dict[str, float]) -> float | None:
    """The fastest peer's time over thinned's, or None if either side did not run."""
    peers = [value for name, value in times.items() if name != "thinned"]
    return min(peers) / times["thinned"] if peers and "thinned" in times else None
