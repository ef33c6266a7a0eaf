"""Stages: the kernel calls of a plan, each checked against its kernel. Nothing here compiles or runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from thinned.kernels import runner
from thinned.kernels.blocks import BLOCK, Grid, groups_of, row_blocks
from thinned.kernels.buffers import Buffer, Count, Size
from thinned.kernels.compiler import Kernel
from thinned.kernels.lang.system import BOUND_ARGUMENTS
from thinned.kernels.matrix import Padding, ceil_div
from thinned.kernels.signature import StageError, check

_MIN_TASK_CYCLES = 8_000  # a smaller task costs more to hand over than to do
_EVEN_OUT = 100  # a thread with work for so many tasks gets two, and another may take over the second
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
        self.fusable: tuple[Callable[..., Any], bool] | None = (
            None  # a plain rule's formula, and if it finishes
        )
        self.takes_whole_rows = arguments.get("columns") is not None


Argument = int | Buffer | Bound | Kernel | None


@dataclass
class Stage:
    """`kernel(task, **arguments)` for each task. It is skipped while `when` is 0."""

    kernel: Kernel
    arguments: Mapping[str, Argument]
    scratch: Mapping[str, tuple[int, int]]
    grid: Grid
    when: Count | None
    chained: bool = False  # each task goes on from the stage before to this one, on the same part

    @property
    def tasks(self) -> int:
        return self.grid.tasks


@dataclass
class _Chain:
    """Stages that a task does one after the other for its part of a matrix, while that is in its cache."""

    rows: Size
    width: Size | None  # None if it is split by rows alone
    whole_columns: bool = False
    stages: list[Stage] = field(default_factory=list)
    cycles: float = 0.0
    shared_cycles: float = 0.0


def tasks_across(groups: int, wanted: int) -> int:
    """The fewest tasks that are enough, and that share the groups out evenly."""
    return next(n for n in range(min(wanted, groups), groups + 1) if not groups % n)


class Stages:
    """A list of stages in the making. A kernel's parameter `tasks` or `grid` says how its stage is split."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.stages: list[Stage] = []
        self.related: list[Kernel] = []  # to compile with these, so that another shape never waits
        self.shared_cycles = 0.0
        self._chain: _Chain | None = None

    def pieces(self, cycles: float) -> int:
        """How many tasks are worth making of so much work. Two a thread even out their pace."""
        worthwhile = int(cycles // _MIN_TASK_CYCLES)
        if self.threads == 1 or worthwhile < 2:
            return 1
        return 2 * self.threads if worthwhile >= _EVEN_OUT * self.threads else min(worthwhile, self.threads)

    def add(self, kernel: Kernel, tasks: int = 1, when: Size = 1, /, **arguments: Argument) -> None:
        """Append a stage. It raises StageError unless the arguments are as the kernel declares them."""
        if tasks and int(when):
            self.stages.append(_checked(kernel, Grid(tasks), when, arguments))
            self._chain = None

    def add_early(self, kernel: Kernel, /, **arguments: Argument) -> None:
        """`add` one task that needs nothing of the open chain. It goes before that chain, which goes on."""
        open_stages = len(self._chain.stages) if self._chain else 0
        self.stages.insert(len(self.stages) - open_stages, _checked(kernel, Grid(), 1, arguments))

    def on_grid(
        self, kernel: Kernel, grid: Grid, cycles: float, when: Size = 1, /, **arguments: Argument
    ) -> None:
        """Append a stage that takes so many cycles in all."""
        if grid.tasks and int(when):
            self.stages.append(_checked(kernel, grid, when, arguments))
            self._chain = None
            self.shared_cycles += cycles if grid.tasks > 1 and self.threads > 1 else 0

    def split(
        self, kernel: Kernel, items: Size, cycles: float, when: Size = 1, /, **arguments: Argument
    ) -> None:
        """Append a stage whose tasks share out the items, which take so many cycles each."""
        total = int(items) * cycles
        self.on_grid(kernel, Grid(min(int(items), self.pieces(total))), total, when, **arguments)

    def end_chain(self) -> None:
        """The next stage reads what other tasks have written, so the threads must wait for each other."""
        self._chain = None

    def by_rows(self, kernel: Kernel, rows: Size, cycles: float, /, **arguments: Argument) -> None:
        """`split`, for a stage in which row i needs only row i of what earlier such stages wrote.

        Neighbours of this kind are fused into a chain, within which the threads do not wait for each other.
        """
        stage = _checked(kernel, Grid(), 1, arguments)
        if int(rows):
            self._link(stage, _Chain(rows, None), int(rows) * cycles)

    def by_blocks(self, kernel: Kernel, matrix: Buffer, cycles: float, /, **arguments: Argument) -> None:
        """`by_rows`, for a stage in which a task owns whole blocks of the matrix. `cycles` are for all."""
        self._link(_checked(kernel, Grid(), 1, arguments), _Chain(matrix.rows, matrix.width), cycles)

    def by_columns(self, kernel: Kernel, matrix: Buffer, cycles: float, /, **arguments: Argument) -> None:
        """`by_blocks`, for a stage that sums along the columns, so that a task must own all the rows."""
        chain = _Chain(matrix.rows, matrix.width, int(matrix.rows) > BLOCK)
        self._link(_checked(kernel, Grid(), 1, arguments), chain, cycles)

    def by_elements(self, kernel: Kernel, matrix: Buffer, cycles: float, /, **arguments: Argument) -> None:
        """For a stage that can take any part of the matrix. It goes on with a chain of either kind."""
        if self._chain and self._chain.width is None and self._chain.rows == matrix.rows:
            self.by_rows(kernel, matrix.rows, cycles / int(matrix.rows), **arguments)
        else:
            self.by_blocks(kernel, matrix, cycles, **arguments)

    def _link(self, stage: Stage, new: _Chain, cycles: float) -> None:
        chain = self._chain
        if not chain or (chain.rows, chain.width, chain.whole_columns) != (
            new.rows,
            new.width,
            new.whole_columns,
        ):
            chain = self._chain = new
        stage.chained = bool(chain.stages)
        self.stages.append(stage)
        chain.stages.append(stage)
        chain.cycles += cycles
        grid = self._grid(chain)
        for member in chain.stages:
            member.grid = grid
        if self.pieces(chain.cycles) > 1 and grid.tasks > 1:
            self.shared_cycles += chain.cycles - chain.shared_cycles
            chain.shared_cycles = chain.cycles

    def _grid(self, chain: _Chain) -> Grid:
        rows = int(chain.rows)
        pieces = self.pieces(chain.cycles)
        cached = int(chain.cycles // _CACHED_CYCLES) if len(chain.stages) > 1 else 0
        if chain.width is None:
            return Grid(min(max(pieces, cached), rows, runner.MAX_TASKS))
        tall = 1 if chain.whole_columns else row_blocks(rows)
        groups = 1 if chain.whole_columns else groups_of(rows, int(chain.width))
        if groups > 1:  # The backward product is split at these groups, so all stages keep to them.
            across = tasks_across(groups, pieces)
        else:
            across = tasks_across(groups_of(1, int(chain.width)), ceil_div(pieces, tall))
        down = min(tall, ceil_div(max(pieces, cached), across), runner.MAX_TASKS // across)
        return Grid(down, across, BLOCK)


def _checked(kernel: Kernel, grid: Grid, when: Size, arguments: Mapping[str, Argument]) -> Stage:
    if grid.tasks > runner.MAX_TASKS:
        raise ValueError("This batch is too large for one step. Use fewer rows at a time.")
    parameters = kernel.parameters
    if len(parameters) - 1 > runner.MAX_ARGUMENTS:
        raise StageError(
            f"{kernel.name} takes over {runner.MAX_ARGUMENTS} arguments. Pack some into a matrix."
        )
    wanted = {name for name, parameter in parameters.items() if not parameter.scratch} - {
        "task",
        "tasks",
        "grid",
    }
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
    return Stage(kernel, arguments, scratch, grid, when if isinstance(when, Count) else None)
