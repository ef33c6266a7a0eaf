"""Profile a training step, stage by stage, on one thread and on all."""

import dataclasses
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np

import thinned
from benchmarks.contenders.with_thinned import Trainer
from benchmarks.results import Record
from benchmarks.workloads import WORKLOADS, Workload
from thinned.autograd.cache import CACHE
from thinned.kernels import program
from thinned.kernels.buffers import unpadded
from thinned.kernels.compiler import kernel
from thinned.kernels.lang.bridge import Longs, inline
from thinned.kernels.lang.expressions import I64, Value, call_llvm
from thinned.kernels.stages import Stage, Stages

EPOCHS = 3
START = 0  # the column of `clocks` in which a task notes when its stage began


@inline
def cycle_counter() -> Value:
    return Value(call_llvm("readcyclecounter", I64))


@kernel
def stamp(task: int, clocks: Annotated[Longs, "_ _"], column: int) -> None:
    """Add the ticks since this task's last stamp to that column."""
    now = cycle_counter()
    if column != START:
        clocks[task, column] += now - clocks[task, START]
    clocks[task, START] = now


def ticks_per_second() -> float:
    readings = []
    for _ in range(2):
        time.sleep(0.05)
        clock = program.longs(0)
        stamp.function(0, clock.address, START)
        readings.append((clock.memory.item(), time.perf_counter()))
    return (readings[1][0] - readings[0][0]) / (readings[1][1] - readings[0][1])


class StampedProgram(program.Program):
    """A program in which each task reads the clock before its chain and after each stage."""

    latest: "StampedProgram"

    def __init__(self, frame: program.Frame, parts: Sequence[Stages]) -> None:
        self.stages = [stage for part in parts for stage in part.stages]
        # A row for each task, wide enough that no two share a cache line.
        clocks = unpadded(max(stage.tasks for stage in self.stages), len(self.stages) + 64, "int64")
        stamped = Stages(parts[0].threads)
        stamped.shared_cycles = sum(part.shared_cycles for part in parts)
        for column, stage in enumerate(self.stages, 1):
            start, end = (
                Stage(stamp, {"clocks": clocks, "column": k}, {}, stage.grid, stage.when, k != START)
                for k in (START, column)
            )
            stamped.stages += [start] * (not stage.chained) + [dataclasses.replace(stage, chained=True), end]
        super().__init__(frame, [stamped])
        self.clocks = frame.matrix(clocks).memory
        StampedProgram.latest = self


def name_of(stage: Stage) -> str:
    function = stage.kernel._function
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    weights = stage.arguments.get("w")
    return f"{name}, {weights.shape[0]}×{weights.shape[1]}" if weights else name  # noqa: RUF001


def profile(workload: Workload, data: Path, threads: int) -> dict[str, float]:
    """Microseconds a step for each kernel, as the mean over the threads that share it, and the rest."""
    thinned.set_num_threads(threads)
    CACHE.clear()
    trainer = Trainer(workload, *workload.training_rows(data))
    with mock.patch.object(program, "Program", StampedProgram):
        trainer.epoch()
        stamped = StampedProgram.latest
        stamped.clocks[:] = 0
        start = time.perf_counter()
        trainer.model.train(trainer.X, trainer.y, epochs=EPOCHS, verbose=False)
        seconds = time.perf_counter() - start
    steps = EPOCHS * workload.steps
    ticks = stamped.clocks.sum(axis=0)[1:]
    scale = 1e6 / ticks_per_second() / steps
    times: dict[str, float] = {}
    for stage, own in zip(stamped.stages, ticks, strict=False):
        times[name_of(stage)] = times.get(name_of(stage), 0.0) + scale * own / min(stage.tasks, threads)
    step = 1e6 * seconds / steps
    return {**times, "waiting and Python": step - float(np.sum(list(times.values()))), "step": step}


def run(data: Path, workloads: list[str]) -> Iterator[tuple[str, Record]]:
    counts = sorted({1, thinned.get_num_threads()})
    for name in workloads or WORKLOADS:
        yield name, {"threads": {str(n): profile(WORKLOADS[name], data, n) for n in counts}}
