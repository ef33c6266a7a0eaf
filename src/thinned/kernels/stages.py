"""Stages: the kernel calls of a plan, each checked against its kernel. Nothing here compiles or runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from thinned.kernels import runner
from thinned.kernels.buffers import Buffer, Count, Size
from thinned.kernels.compiler import Kernel
from thinned.kernels.lang.system import BOUND_ARGUMENTS
from thinned.kernels.matrix import Padding
from thinned.kernels.signature import StageError, check

_MIN_TASK_CYCLES = 8_000  # a smaller task costs more to hand over than to do
_CACHED_CYCLES = 200_000  # the rows of a chain's task with more work would leave the second cache


class Bound:
    """A kernel with its last arguments, which another kernel calls on blocks of a rows x width matrix."""

    dtype = "int64"
    padding = Padding.NONE

    def __init__(
        self, kernel: Kernel, rows: Size, width: Size, /, **arguments: Buffer | Bound | None
    ) -> None:
        names = list(kernel.parameters)[-len(arguments) :]
        if set(names) != set(arguments) or len(names) > BOUND_ARGUMENTS:
            raise StageError(f"{kernel.name} ends on {names}, but {list(arguments)} were bound.")
        check(kernel.name, kernel.parameters, arguments)
        self.kernel = kernel
        self.rows = rows
        self.width = width
        self.arguments = [arguments[name] for name in names]
        self.takes_whole_rows = arguments.get("columns") is not None


Argument = int | Buffer | Bound | Kernel | None


@dataclass
class Stage:
    """`kernel(task, **arguments)` for each task. It is skipped while `when` is 0."""

    kernel: Kernel
    arguments: Mapping[str, Argument]
    scratch: Mapping[str, tuple[int, int]]
    tasks: int
    when: Count | None
    chained: bool = False  # each task goes on from the stage before to this one, on the same rows


class Stages:
    """A list of stages in the making. A kernel's parameter `tasks` gets their number."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.stages: list[Stage] = []
        self.related: list[Kernel] = []  # to compile with these, so that another shape never waits
        self.shared_cycles = 0.0
        self._chain: list[Stage] = []
        self._chain_rows: Size = 0
        self._chain_cycles = 0.0

    def pieces(self, cycles: float) -> int:
        """How many tasks are worth making of so much work: two a thread, to even out their pace."""
        worthwhile = int(cycles // _MIN_TASK_CYCLES)
        if self.threads == 1 or worthwhile < 2:
            return 1
        self.shared_cycles += cycles
        return 2 * self.threads if worthwhile >= 8 * self.threads else min(worthwhile, self.threads)

    def add(self, kernel: Kernel, tasks: int = 1, when: Size = 1, /, **arguments: Argument) -> None:
        """Append a stage. It raises StageError unless the arguments are as the kernel declares them."""
        if tasks and int(when):
            self.stages.append(_checked(kernel, tasks, when, arguments))
            self._chain = []

    def split(
        self, kernel: Kernel, items: Size, cycles: float, when: Size = 1, /, **arguments: Argument
    ) -> None:
        """Append a stage whose tasks share out the items, which take so many cycles each."""
        self.add(kernel, min(int(items), self.pieces(int(items) * cycles)), when, **arguments)

    def by_rows(self, kernel: Kernel, rows: Size, cycles: float, /, **arguments: Argument) -> None:
        """`split`, for a stage in which row i needs only row i of what earlier such stages wrote.

        Neighbours of this kind are fused into a chain: a task does them all for its rows while those
        are in its cache, and the threads do not wait for each other in between.
        """
        stage = _checked(kernel, 1, 1, arguments)
        if not int(rows):
            return
        if rows != self._chain_rows or not self._chain:
            self._chain = []
            self._chain_rows = rows
            self._chain_cycles = 0.0
        stage.chained = bool(self._chain)
        self.stages.append(stage)
        self._chain.append(stage)
        if self._chain[0].tasks > 1 and self.threads > 1:
            self.shared_cycles = max(0.0, self.shared_cycles - self._chain_cycles)  # `pieces` counts it again
        self._chain_cycles += int(rows) * cycles
        blocks = int(self._chain_cycles // _CACHED_CYCLES) if stage.chained else 0
        tasks = min(max(self.pieces(self._chain_cycles), blocks), int(rows), runner.MAX_TASKS)
        for member in self._chain:
            member.tasks = tasks


def _checked(kernel: Kernel, tasks: int, when: Size, arguments: Mapping[str, Argument]) -> Stage:
    if tasks > runner.MAX_TASKS:
        raise ValueError("This batch is too large for one step. Use fewer rows at a time.")
    parameters = kernel.parameters
    if len(parameters) - 1 > runner.MAX_ARGUMENTS:
        raise StageError(
            f"{kernel.name} takes over {runner.MAX_ARGUMENTS} arguments. Pack some into a matrix."
        )
    wanted = {name for name, parameter in parameters.items() if not parameter.scratch} - {"task", "tasks"}
    if wanted != arguments.keys():
        raise StageError(f"{kernel.name} takes {sorted(wanted)}, but was given {sorted(arguments)}.")
    integers: dict[str, Size] = {}
    matrices: dict[str, Buffer | Bound | None] = {}
    for name, argument in arguments.items():
        if isinstance(argument, int | Kernel) != (parameters[name].dtype is None):
            raise StageError(f"{kernel.name} takes {name} as {parameters[name].dtype or 'an integer'}.")
        if isinstance(argument, int):
            integers[name] = argument
        elif not isinstance(argument, Kernel):
            matrices[name] = argument
    sizes = check(kernel.name, parameters, matrices) | integers
    scratch = {name: p.scratch.shape(sizes) for name, p in parameters.items() if p.scratch}
    return Stage(kernel, arguments, scratch, tasks, when if isinstance(when, Count) else None)
