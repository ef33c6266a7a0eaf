"""The plans and frames of recent graphs, so that a structure that was seen before costs one look-up."""

from __future__ import annotations

import contextlib
import itertools
import os
import struct
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from thinned.arena import Arena
from thinned.kernels.buffers import Buffer, Count
from thinned.kernels.matrix import Array, Matrix
from thinned.kernels.program import Frame
from thinned.planner.plan import Port

MAX_PLANS = 256
_MAX_FRAMES = 256  # of one plan; more are made when they are needed, and not kept
_MIN_BUDGET = 32 << 20  # bytes of frames, beside the latest. Their arenas may reserve several times that.
_MAX_BUDGET = 1 << 30
_LARGE_FRAME = 64 << 20
# A frame with this many bytes per buffer takes about as long to build again as to run. Few such are kept,
# so that a loop over many shapes takes the memory of a few.
_BULKY_BUFFER = 32 << 10
_MAX_BULKY_PLANS = 6


class Planned(Protocol):
    @property
    def numbers(self) -> int: ...


_Plan = TypeVar("_Plan", bound=Planned)


class Tenant(Protocol):
    def gives_way(self) -> bool:
        """Return whether it has let go of its workspace, as it will if it can have no more use for it."""


class _Commons:
    """Memory that the workspaces of one plan use in turn."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.memory: dict[Buffer, Array] = {}


class Workspace(Frame, Generic[_Plan]):
    """A frame for a plan, and the ways into and out of it."""

    def __init__(self, plan: _Plan, commons: _Commons) -> None:
        super().__init__(plan.numbers, Arena().allocate)
        self.plan = plan
        self.tenant: weakref.ref[Tenant] | None = None
        self.bound_for: object = None  # marks whose matrices its backward passes point to
        self.commons = commons
        self.has_borrowed = False  # if so, a backward pass must be `borrowing`
        self._is_borrowing = False
        self._slots: dict[Buffer, memoryview] = {}
        self._pack = struct.Struct(f"{plan.numbers}d").pack_into
        self._views: dict[Port, Array] = {}

    @contextlib.contextmanager
    def borrowing(self) -> Iterator[None]:
        """Buffers that are first used in this block share their memory with the plan's other workspaces.

        Their values last only for the block. So the segments of a loop need memory for one backward pass.
        """
        with self.commons.lock:
            self.has_borrowed = self._is_borrowing = True
            try:
                yield
            finally:
                self._is_borrowing = False

    def _memory(self, buffer: Buffer) -> Array:
        if not self._is_borrowing:
            return super()._memory(buffer)
        if buffer not in self.commons.memory:
            self.commons.memory[buffer] = super()._memory(buffer)
        return self.commons.memory[buffer]

    def set_numbers(self, numbers: Iterable[float]) -> None:
        self._pack(self.numbers.data, 0, *numbers)  # NumPy takes several times as long to convert a list

    def bind(self, buffers: Iterable[Buffer], matrices: Iterable[Matrix]) -> None:
        """Let those buffers stand for those matrices, which the caller keeps alive."""
        slots = self._slots
        for buffer, matrix in zip(buffers, matrices, strict=True):
            try:
                slots[buffer][:] = matrix.words
            except KeyError:
                slots[buffer] = self.matrix(buffer).words
                slots[buffer][:] = matrix.words

    def view(self, port: Port) -> Array:
        """Return a node's array, where it lies in the frame."""
        view = self._views.get(port)
        if view is None:
            values = self.matrix(port.buffer).values
            if isinstance(port.buffer.rows, Count) or isinstance(port.buffer.width, Count):
                return values if len(port.dims) == 2 else values[0]
            view = self._views[port] = values.reshape(port.dims)
        return view


@dataclass
class _Entry(Generic[_Plan]):
    plan: _Plan
    workspaces: list[Workspace[_Plan]] = field(default_factory=list)
    was_evicted: bool = False
    last_use: int = 0
    leases: int = 0

    @property
    def is_bulky(self) -> bool:
        return any(each.bytes > _BULKY_BUFFER * each.buffers > 0 for each in self.workspaces[:1])


class Cache:
    """Plans are kept by number, and frames by bytes.

    The budget for frames grows when one that was dropped is needed again, and shrinks with each new plan.
    So a loop keeps all that it uses, and a program whose shapes never repeat keeps little.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._lock = threading.RLock()
        self._entries: dict[Hashable, _Entry[Planned]] = {}
        self._uses = itertools.count()
        self._budget = float(_MIN_BUDGET)

    def __len__(self) -> int:
        return len(self._entries)

    def lease(self, key: Hashable, plan: Callable[[], _Plan], tenant: Tenant) -> Workspace[_Plan]:
        """Lease a workspace to that tenant alone, until it vacates it, gives way or is gone."""
        with self._lock:
            entry: _Entry[_Plan] | None = self._entries.get(key)  # type: ignore[assignment]
            if entry is None:
                entry = self._entries[key] = _Entry(plan())  # type: ignore[assignment]
                self._budget = max(_MIN_BUDGET, 0.9 * self._budget)
            assert entry
            entry.last_use = next(self._uses)
            entry.leases += 1
            workspace = next(filter(_is_free, entry.workspaces), None) or self._add(entry)
            workspace.tenant = weakref.ref(tenant)
            return workspace

    def vacate(self, workspace: Workspace[_Plan]) -> None:
        """End a lease. A large frame is kept only once its plan has been needed again."""
        workspace.tenant = None
        if workspace.bytes > _LARGE_FRAME:
            with self._lock:
                for entry in self._entries.values():
                    if entry.plan is workspace.plan and entry.leases == 1:
                        entry.workspaces = []
                        entry.was_evicted = True

    def _add(self, entry: _Entry[_Plan]) -> Workspace[_Plan]:
        if entry.was_evicted:
            self._budget = min(2 * self._budget, _MAX_BUDGET)
            entry.was_evicted = False
        latest_first = sorted(self._entries.items(), key=lambda item: -item[1].last_use)
        for key, _ in latest_first[MAX_PLANS:]:
            del self._entries[key]
        bulky = [other for _, other in latest_first if other.is_bulky]
        for other in bulky[_MAX_BULKY_PLANS:]:
            other.workspaces = []
        kept = 0
        for _, other in latest_first:
            kept += sum(workspace.bytes for workspace in other.workspaces)
            if kept > self._budget and other.workspaces and other is not entry:
                other.workspaces = []
                other.was_evicted = True
        commons = entry.workspaces[0].commons if entry.workspaces else _Commons()
        workspace = Workspace(entry.plan, commons)
        if len(entry.workspaces) >= _MAX_FRAMES or sum(each.bytes for each in entry.workspaces) > _MAX_BUDGET:
            del entry.workspaces[0]
        entry.workspaces.append(workspace)
        return workspace


def _is_free(workspace: Workspace[_Plan]) -> bool:
    tenant = workspace.tenant() if workspace.tenant else None
    return tenant is None or tenant.gives_way()


class Visit:
    """A tenant for as long as its holder keeps it."""

    def gives_way(self) -> bool:
        return False


CACHE = Cache()
if hasattr(os, "register_at_fork"):  # a child has none of the threads that held the lock or a workspace
    os.register_at_fork(after_in_child=CACHE.clear)
