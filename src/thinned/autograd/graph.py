"""A graph: the operations of one thread that have not yet run.

An operation only appends an entry here. Reading a result runs them all, by a plan that is cached under
their structure. What a gradient needs stays in the plan's workspace for as long as the graph lives.
"""

from __future__ import annotations

import itertools
import operator
import threading
import weakref
from collections.abc import Callable
from typing import NamedTuple, Protocol

from thinned.autograd.cache import CACHE, Workspace
from thinned.autograd.lag import NO_LAG, Lag
from thinned.autograd.sparse import SparseRows
from thinned.kernels.matrix import Array, Matrix
from thinned.kernels.threads import get_num_threads
from thinned.planner.nodes import Entry
from thinned.planner.plan import Plan

CLOCK = itertools.count()  # orders graphs by when they ran, so that each comes after those that it reads
_DIMS = operator.itemgetter(3)  # of an entry
SEGMENT_NODES = 64  # the least in a segment of a loop, to repay the copies at its ends
_MIN_LAPS = 3  # a network that is merely called twice stays in one graph


class NotRecordable(BaseException):
    """Something needed values while a graph was being recorded for replay. No `except Exception` hides it."""


class Result(Protocol):
    """A Variable, as its graph sees it."""

    def receive(self, values: Array | SparseRows) -> None: ...


class Stored(Protocol):
    """A parameter, as a graph sees it."""

    matrix: Matrix
    lag: Lag | None

    def use_panels(self) -> None: ...


class Changed(Protocol):
    """State that a graph changes, such as a generator. It runs that graph before anyone looks at it."""

    pending: Callable[[], None] | None


class _Structure(NamedTuple):
    entries: list[Entry]
    wanted: list[int]
    threads: int

    def __hash__(self) -> int:
        """Comparing two structures is much quicker than hashing all of one."""
        return hash((len(self.entries), *map(_DIMS, self.entries[-3:]), *self.wanted))


class Graph:
    def __init__(self, recorded: bool = False) -> None:
        self.entries: list[Entry] = []
        self.numbers: list[float] = []
        self.matrices: list[Matrix] = []
        self.arrays: dict[int, Array] = {}  # by node, as are the next three
        self.results: dict[int, weakref.ref[Result]] = {}
        self.parameters: dict[int, tuple[Stored, int]] = {}  # each with its index among the matrices
        self.sources: dict[int, object] = {}  # where the gradient of an array goes
        self.known: dict[int, int] = {}  # the node of an array or a parameter, by its id
        self.changes: list[Changed] = []
        self.stale: set[Stored] = set()  # parameters that were updated after it ran
        self.afterwards: list[Callable[[], None]] = []  # to call after each replay
        self.wanted: list[int] = []  # the results that were held when it was planned
        self.elements = 0
        self._reads: dict[int, int] = {}  # of each parameter's node, by the first `_counted` entries
        self._counted = 0
        self._last_repeated = -1  # the latest of those nodes to have been read twice
        self.recorded = recorded  # it is to be replayed, and never runs by itself
        self.bounded = False  # the dims of some of its nodes are only upper limits
        self.done = False
        self.differentiated = False
        self.ran_at = -1
        self.workspace: Workspace[Plan] | None = None
        self.lock = threading.RLock()
        self.ref = weakref.ref(self)

    def run(self) -> None:
        """Compute the results that anyone still holds, unless that is done."""
        with self.lock:
            if self.done:
                return
            if self.recorded:
                raise NotRecordable
            held = self.held()
            try:
                workspace = self.prepare(held)
                self.bind()
                program = workspace.program(workspace.plan.forward)
            except Exception:
                self.close()  # it would fail again, and with it all that this thread does next
                raise
            self.close()
            program.run()
            self.deliver(held)
            if self.sources:  # those that no result needs would keep every earlier graph alive
                ends = workspace.plan.all_gradient_ends
                self.sources = {node: source for node, source in self.sources.items() if node in ends}
            if not workspace.plan.has_gradient:
                self.workspace = None
                CACHE.vacate(workspace)
            self.arrays = {}
            self.entries = []

    def ends_lap(self) -> bool:
        """Return whether the latest entry reads the last parameter of a loop's body, after a few iterations.

        A loop that is cut only there falls into segments of one structure, however many laps it makes.
        """
        reads = self._reads
        for entry in self.entries[self._counted :]:
            for node in entry[1]:
                if node in reads:
                    reads[node] += 1
                    self._last_repeated = max(self._last_repeated, node)
                elif node in self.parameters:
                    reads[node] = 1
        self._counted = len(self.entries)
        last = self._last_repeated
        return reads.get(last, 0) >= _MIN_LAPS and last in self.entries[-1][1]

    def close(self) -> None:
        self.ran_at = next(CLOCK)
        self.done = True
        self.known = {}
        for state in self.changes:
            state.pending = None

    def take_back(self, first: int) -> None:
        """Forget the entries from `first` on, and all that was added for them."""
        del self.entries[first:]
        del self.numbers[sum(entry[6] for entry in self.entries) :]
        del self.matrices[sum(len(entry[7]) for entry in self.entries) :]
        self.known = {key: node for key, node in self.known.items() if node < first}
        for by_node in (self.arrays, self.results, self.parameters, self.sources):
            for node in [node for node in by_node if node >= first]:
                del by_node[node]

    def sources_of(self, node: int) -> list[object]:
        """Return where that result's gradient leaves this graph, once it has run."""
        ends = self.workspace.plan.gradient_ends[node] if self.workspace else ()
        return [self.sources[end] for end in ends if end in self.sources]

    def held(self) -> dict[int, Result]:
        return {index: result for index, ref in self.results.items() if (result := ref()) is not None}

    def prepare(self, held: dict[int, Result]) -> Workspace[Plan]:
        """Plan it, or find its plan, and copy its arrays and numbers in."""
        self.wanted = list(held)
        key = _Structure(self.entries.copy(), self.wanted, get_num_threads())
        # A replay takes no lock, so it must not get a workspace that shares memory with others.
        self.workspace = workspace = CACHE.lease((key, self.recorded), lambda: Plan(*key), self)
        self.copy_in()
        for index in workspace.plan.multiplied:
            parameter, place = self.parameters[index]
            if self.matrices[place] is parameter.matrix and not parameter.matrix.is_in_panels:
                before = parameter.matrix
                parameter.use_panels()
                self.matrices[:] = [parameter.matrix if each is before else each for each in self.matrices]
        return workspace

    def copy_in(self) -> None:
        workspace = self.workspace
        assert workspace
        workspace.set_numbers(self.numbers)
        for port in workspace.plan.inputs:
            workspace.view(port)[...] = self.arrays[port.node]

    def bind(self) -> None:
        """Point the plan to this graph's matrices, with their rows up to date where it reads them."""
        assert self.workspace
        plan = self.workspace.plan
        self.workspace.bind(plan.matrices, self.matrices)
        for index in plan.read_whole:
            if lag := self.parameters[index][0].lag:
                lag.show()
        for index, buffers in plan.lags:
            parameter, place = self.parameters[index]
            lag = parameter.lag if self.matrices[place] is parameter.matrix else None
            self.workspace.bind(buffers, lag.matrices if lag else NO_LAG)

    def deliver(self, held: dict[int, Result]) -> None:
        """Give each result a copy of its values, since the workspace will be used again."""
        workspace = self.workspace
        assert workspace
        for port in workspace.plan.outputs:
            held[port.node].receive(workspace.view(port).copy())
        for index, batch in workspace.plan.sparse_outputs:
            held[index].receive(SparseRows.read(workspace, batch, int(batch.rows)))

    def keep_values(self, parameter: Stored, copy: Callable[[], Matrix]) -> None:
        """Copy what was read of a parameter, since the user may be about to write to it."""
        with self.lock:
            self.known.pop(id(parameter), None)
            if self.done and self.workspace is None:
                return
            for each, index in self.parameters.values():
                if each is parameter and self.matrices[index] is parameter.matrix:
                    self.matrices[index] = copy()
                    if self.workspace:
                        self.workspace.bind([self.workspace.plan.matrices[index]], [self.matrices[index]])

    def gives_way(self) -> bool:
        """After its backward pass and an optimiser's step, its workspace is of no more use."""
        if self.differentiated and self.stale and self.workspace:
            trained = (
                self.parameters[k][0] for k, value in self.workspace.plan.parameters.items() if value.tracked
            )
            if self.stale.issuperset(trained):
                self.workspace = None
        return self.workspace is None and self.done
