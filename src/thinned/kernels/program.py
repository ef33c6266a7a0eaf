"""A plan's stages with memory and machine code: written once, and run many times."""

from collections.abc import Callable, Sequence

import numpy as np

from thinned.kernels import runner, threads
from thinned.kernels.buffers import Buffer, Count, Home
from thinned.kernels.compiler import Kernel, load
from thinned.kernels.matrix import (
    ADDRESS,
    ALIGNMENT,
    EMPTY,
    Array,
    Matrix,
    aligned_bytes,
    aligned_zeros,
    longs,
    padded_shape,
    panels_shape,
    round_up,
)
from thinned.kernels.stages import Argument, Bound, Stage, Stages

_ALWAYS = longs(1)
_NEVER_HALTS = longs(0)


class Frame:
    """The memory of a plan's buffers. One thread at a time may use it."""

    def __init__(self, numbers: int = 0, allocate: Callable[[tuple[int, ...], str], Array] = aligned_zeros):
        self.numbers = np.zeros(numbers)
        self.bytes = 0
        self._allocate = allocate
        self._matrices: dict[Buffer, Matrix] = {}
        self._programs: dict[tuple[Stages, ...], Program] = {}

    @property
    def buffers(self) -> int:
        """How many it has, which is a measure of the Python that building it took."""
        return len(self._matrices)

    def matrix(self, buffer: Buffer) -> Matrix:
        return self._matrices.get(buffer) or self._matrices.setdefault(buffer, self._new(buffer))

    def _new(self, buffer: Buffer) -> Matrix:
        if buffer.home is Home.OUTSIDE:
            return Matrix(EMPTY.memory)
        if buffer.home is Home.NUMBERS:
            return Matrix(self.numbers[buffer.offset : buffer.offset + int(buffer.width)])
        memory = self._memory(buffer)
        sizes = [
            self.matrix(size) if isinstance(size, Count) else None for size in (buffer.rows, buffer.width)
        ]
        matrix = Matrix(memory, buffer.layout, *sizes)
        if buffer.initial:
            memory[: buffer.shape[0], : buffer.shape[1]] = buffer.initial()
        return matrix

    def _memory(self, buffer: Buffer) -> Array:
        shape = (
            panels_shape(*buffer.shape) if buffer.in_panels else padded_shape(*buffer.shape, buffer.padding)
        )
        memory = self._allocate(shape, buffer.dtype)
        self.bytes += memory.nbytes
        return memory

    def program(self, *parts: Stages) -> "Program":
        """Those stages, one list after the other."""
        return self._programs.get(parts) or self._programs.setdefault(parts, Program(self, parts))


class Program:
    """The runner's table for some stages. Building it compiles their kernels."""

    def __init__(self, frame: Frame, parts: Sequence[Stages]) -> None:
        stages = [stage for part in parts for stage in part.stages]
        load(*(kernel for part in parts for kernel in part.related))
        self._threads = parts[0].threads
        self._shared_cycles = sum(part.shared_cycles for part in parts)
        scratch_bytes = max((sum(map(_bytes, stage.scratch.values())) for stage in stages), default=0)
        self._scratch = aligned_bytes(self._threads * scratch_bytes).reshape(self._threads, scratch_bytes)
        self._kept: list[Matrix] = []  # the table holds only their addresses
        self._descriptors: dict[tuple[int, int, int], Array] = {}  # of scratch, by its offset and shape
        frame.bytes += self._scratch.nbytes
        table = np.zeros((len(stages), runner.ROW_WORDS), np.int64)
        head = 0
        for k, stage in enumerate(stages):
            self._write(table[k], stage, frame)
            head = head if stage.chained else k
            table[head, runner.CHAIN] += 1
        self._table = Matrix(table)

    def _write(self, row: Array, stage: Stage, frame: Frame) -> None:
        row[runner.FUNCTION] = stage.kernel.compiled.address
        row[runner.TASKS] = stage.tasks
        row[runner.WHEN] = (frame.matrix(stage.when) if stage.when else _ALWAYS).words[ADDRESS]
        used = 0
        for k, name in enumerate(list(stage.kernel.parameters)[1:]):
            if name in stage.scratch:
                key = used, *stage.scratch[name]
                if key not in self._descriptors:
                    self._descriptors[key] = Matrix.for_each_row(self._scratch[:, used:], *key[1:])
                descriptors = self._descriptors[key]
                row[runner.ARGUMENTS + k] = descriptors.ctypes.data
                row[runner.THREAD_STEPS + k] = descriptors.strides[0]
                used += _bytes(stage.scratch[name])
            else:
                argument = {"tasks": stage.tasks, "grid": stage.grid.word, **stage.arguments}[name]
                row[runner.ARGUMENTS + k] = self._word(argument, frame)

    def _word(self, argument: Argument, frame: Frame) -> int:
        if isinstance(argument, Buffer):
            return frame.matrix(argument).address
        if isinstance(argument, Kernel):
            return int(argument.compiled.address)
        if isinstance(argument, Bound):
            words = [self._word(each, frame) for each in (argument.kernel, *argument.arguments)]
            self._kept.append(bound := longs(*words, *[0] * (runner.MAX_ARGUMENTS - len(words))))
            return bound.address
        return EMPTY.address if argument is None else argument

    def run(self, steps: int = 1, halt: Matrix = _NEVER_HALTS) -> None:
        """Run the stages `steps` times, or until a kernel sets the word in `halt`."""
        threads.lead(self._table, steps, halt, self._threads, self._shared_cycles * steps)


def _bytes(shape: tuple[int, int]) -> int:
    return round_up(4 * shape[0] * shape[1], ALIGNMENT)  # scratch holds 4-byte elements
