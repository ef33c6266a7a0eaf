"""Count the bytes that cross between cores, and the barriers, in a training step on 2, 8 and 16 threads.

Nothing is timed. The kernels are compiled so that they report each load and store, and one thread runs the
tasks in the name of the threads that the runner would assign them to. The kernels stay that way, so this
needs a process of its own.
"""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numba
import numpy as np
from llvmlite import ir
from numba.core.caching import NullCache

import thinned
from benchmarks.contenders.with_thinned import Trainer
from benchmarks.profile import name_of
from benchmarks.results import Record
from benchmarks.workloads import WORKLOADS, Workload
from thinned.autograd.cache import CACHE
from thinned.kernels import compiler, program, runner
from thinned.kernels.lang.expressions import I64, Site
from thinned.kernels.matrix import Matrix
from thinned.kernels.stages import Stages

THREADS = [2, 8, 16]
USUAL = ["digits", "paper"]
STEPS = 24
COUNTED_STEPS = 8  # the last ones, by which time each line has an owner
LINE_BYTES = 64
SLOTS = 1 << 22  # several times the lines that any workload writes
# The state is a hash table, with a row for each line that has been written: its number, and a bit for each
# thread that has a copy. Its last row has the thread that is running, and the bytes that have crossed.
LINE, HOLDERS = range(2)
THREAD, CROSSED = range(2)


def touch(pointer: Any, address: int, size: int, writes: int) -> None:
    """A line crosses when a thread touches it, and has no copy of what another thread wrote there."""
    state = numba.carray(pointer, (SLOTS + 1, 2))
    own = 1 << state[SLOTS, THREAD]
    for line in range(address // LINE_BYTES, (address + size - 1) // LINE_BYTES + 1):
        slot = line * 2654435761 % SLOTS
        while state[slot, LINE] != line and state[slot, LINE]:
            slot = (slot + 1) % SLOTS
        if state[slot, LINE] and not state[slot, HOLDERS] & own:
            state[SLOTS, CROSSED] += LINE_BYTES
            state[slot, HOLDERS] |= own
        if writes:
            state[slot, LINE] = line
            state[slot, HOLDERS] = own


def compiled_touch() -> Any:
    return numba.cfunc("void(CPointer(int64), int64, int64, int64)")(touch)


@contextlib.contextmanager
def reporting(state: np.ndarray) -> Iterator[None]:
    """Kernels that are compiled meanwhile call `touch` before each access. They are not cached on disk."""
    function = compiled_touch()
    kind = ir.FunctionType(ir.VoidType(), [I64] * 4).as_pointer()

    def report(builder: ir.IRBuilder, pointer: ir.Value, value_type: ir.Type, writes: bool) -> None:
        # A matrix's memory is reached through an address in its descriptor, and a local variable is not.
        root = pointer
        while getattr(root, "opname", "") in ("bitcast", "getelementptr"):
            root = root.operands[0]
        if Site.context and builder is Site.builder and getattr(root, "opname", "") == "inttoptr":
            size = Site.context.get_abi_sizeof(value_type)
            words = [I64(state.ctypes.data), builder.ptrtoint(pointer, I64), I64(size), I64(int(writes))]
            builder.call(builder.inttoptr(I64(function.address), kind), words)

    def load(builder: ir.IRBuilder, pointer: ir.Value, *more: Any, **options: Any) -> ir.Value:
        value = plain_load(builder, pointer, *more, **options)
        report(builder, pointer, value.type, writes=False)
        return value

    def store(builder: ir.IRBuilder, value: ir.Value, pointer: ir.Value, *more: Any, **options: Any) -> Any:
        report(builder, pointer, value.type, writes=True)
        return plain_store(builder, value, pointer, *more, **options)

    plain_load, plain_store = ir.IRBuilder.load, ir.IRBuilder.store
    with (
        mock.patch.multiple(ir.IRBuilder, load=load, store=store),
        mock.patch.object(compiler, "cache_for", lambda _: NullCache()),
    ):
        yield


class AssignedProgram(program.Program):
    """A program that runs its tasks one by one, each as the thread in whose queue `runner.run` puts it."""

    state: ClassVar[np.ndarray]
    steps: ClassVar[list[tuple[int, collections.Counter[str]]]]  # the barriers, and the bytes of each kernel

    def __init__(self, frame: program.Frame, parts: Sequence[Stages]) -> None:
        super().__init__(frame, parts)
        self.frame = frame
        self.stages = [stage for part in parts for stage in part.stages]
        self.trains = len(parts) > 1  # It has a backward pass.

    def run(self, steps: int = 1, halt: Matrix | None = None) -> None:
        for _ in range(steps):
            step = self._step(halt)
            if self.trains:
                self.steps.append(step)

    def _step(self, halt: Matrix | None) -> tuple[int, collections.Counter[str]]:
        table = self._table.memory
        threads = self._threads if self._shared_cycles else 1
        barriers = 0
        crossed: collections.Counter[str] = collections.Counter()
        for head, first in enumerate(self.stages):
            is_skipped = first.when and not self.frame.matrix(first.when).memory.item()
            if first.chained or is_skipped or (halt and halt.memory.item()):
                continue
            barriers += min(first.tasks, threads) > 1
            chain = range(head, head + table[head, runner.CHAIN])
            for task, k in itertools.product(range(first.tasks), chain):
                thread = task * threads // first.tasks
                self.state[SLOTS] = thread, 0
                words = table[k, runner.ARGUMENTS : runner.THREAD_STEPS]
                words = words + thread * table[k, runner.THREAD_STEPS :]
                kernel = self.stages[k].kernel
                kernel.function(task, *words[: len(kernel.parameters) - 1].tolist())
                crossed[name_of(self.stages[k])] += int(self.state[SLOTS, CROSSED])
        return barriers, crossed


def count(workload: Workload, data: Path, threads: int) -> Record:
    """The barriers of a step, and the bytes that cross into each kernel."""
    thinned.set_num_threads(threads)
    CACHE.clear()
    AssignedProgram.state[:] = 0
    AssignedProgram.steps = []
    workload = dataclasses.replace(workload, steps=STEPS)
    Trainer(workload, *workload.training_rows(data)).epoch()
    barriers, crossed = zip(*AssignedProgram.steps[-COUNTED_STEPS:], strict=True)
    total = sum(crossed, collections.Counter())
    return {"barriers": max(barriers), "bytes": {name: n // COUNTED_STEPS for name, n in total.items()}}


def run(data: Path, workloads: list[str]) -> Iterator[tuple[str, Record]]:
    if compiler.compiled_kernels():
        raise RuntimeError("Kernels that are already compiled would not be counted. Start a new process.")
    AssignedProgram.state = np.zeros((SLOTS + 1, 2), np.int64)
    with reporting(AssignedProgram.state), mock.patch.object(program, "Program", AssignedProgram):
        for name in workloads or USUAL:
            yield name, {"threads": {str(n): count(WORKLOADS[name], data, n) for n in THREADS}}
