"""Tells in a moment whether a network is still the one that was recorded."""

import enum
import functools
import numbers
from collections.abc import Iterator, Mapping
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType

import numpy as np

from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array, Matrix
from thinned.nn.module import EDITS, Module
from thinned.nn.stochastic import Memo

# No change inside these can go unseen: they are immutable, or a recording reads them in place.
_ATOMS = Parameter, Matrix, Memo, enum.Enum, numbers.Number, str, type(None), BuiltinFunctionType, np.ufunc
_LIBRARIES = {"thinned", "numpy", "builtins", "abc", "typing"}  # their code is taken not to change
_UNSET = object()


def _is_library_code(value: object) -> bool:
    if isinstance(value, Module) or not callable(value):
        return False
    return str(getattr(value, "__module__", "")).partition(".")[0] in _LIBRARIES


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the globals and attributes that the code names, also in its inner functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return _UNSET


class Contents:
    """What a network holds. Each list is made on first use, since a walk takes as long as a small step."""

    def __init__(self, network: Module) -> None:
        self._network = network

    @functools.cached_property
    def modules(self) -> list[Module]:
        return self._network.modules()

    @functools.cached_property
    def leaves(self) -> list[Parameter]:
        return self._network.leaves()

    @functools.cached_property
    def state(self) -> dict[str, Parameter | Array]:
        return self._network.live_state()


class Snapshot:
    """Watches all that a network's `forward` can read.

    That is the attributes of its modules and of their classes, the globals and closures of their methods,
    and the lists and dicts among those. With anything else in reach, such as an array, it never holds.
    """

    def __init__(self, network: Module) -> None:
        self.contents = Contents(network)  # They are right for as long as it holds.
        self._edits = EDITS.count
        self._containers: list[list[object] | dict[object, object]] = []
        self._bindings: list[tuple[Mapping[str, object], str, object]] = []
        self._class_sizes: list[tuple[Mapping[str, object], int]] = []
        self._cells: list[tuple[CellType, object]] = []
        self._is_complete = True
        seen: set[int] = set()
        pending: list[object] = [network]
        while pending and self._is_complete:
            value = pending.pop()
            if not (isinstance(value, _ATOMS) or value is _UNSET or id(value) in seen):
                seen.add(id(value))
                pending += self._watch(value)
        self._copies = [container.copy() for container in self._containers]

    def _watch(self, value: object) -> list[object]:
        """Start to watch one object, and give those that it leads to."""
        if isinstance(value, Module):  # `EDITS` counts the changes to its attributes
            return [type(value), *vars(value).values()]
        if isinstance(value, list | dict):
            self._containers.append(value)
        if isinstance(value, list | tuple | dict):
            return list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, type) and not _is_library_code(value):
            return self._watch_class(value)
        if isinstance(value, FunctionType) and not _is_library_code(value):
            return self._watch_function(value)
        # A bound method leads to an object whose attributes nothing watches.
        self._is_complete = _is_library_code(value) and not hasattr(value, "__self__")
        return []

    def _watch_class(self, kind: type) -> list[object]:
        members = vars(kind)
        self._class_sizes.append((members, len(members)))  # a new attribute can hide that of a base
        self._bindings += [(members, name, value) for name, value in members.items()]
        # Constructors do not run in a step, and Python's own entries hold nothing that a step reads.
        read = [value for name, value in members.items() if name == "__call__" or not name.startswith("__")]
        return [*kind.__bases__, *read]

    def _watch_function(self, function: FunctionType) -> list[object]:
        cells = [(cell, _content(cell)) for cell in function.__closure__ or ()]
        self._cells += cells
        found = [function.__defaults__, function.__kwdefaults__, *(value for _, value in cells)]
        names = set(_names_in(function.__code__))
        found += self._watch_names(function.__globals__, names)
        # Of an imported module, such as one of settings, only the names in the code can matter.
        imported: set[ModuleType] = set()
        while new := {value for value in found if isinstance(value, ModuleType)} - imported:
            imported |= new
            for module in new:
                found += self._watch_names(vars(module), names)
        return [value for value in found if not isinstance(value, ModuleType)]

    def _watch_names(self, scope: Mapping[str, object], names: set[str]) -> list[object]:
        bindings = [(scope, name, scope[name]) for name in names if name in scope]
        self._bindings += bindings
        return [value for _, _, value in bindings]

    def holds(self) -> bool:
        if not (self._edits == EDITS.count and self._is_complete and self._containers == self._copies):
            return False
        if not self._bindings:  # built-in layers have none, and a prediction of one row is brief
            return not self._cells or self._cells_hold()
        return (
            all(scope.get(name, _UNSET) is value for scope, name, value in self._bindings)
            and all(len(members) == size for members, size in self._class_sizes)
            and self._cells_hold()
        )

    def _cells_hold(self) -> bool:
        return all(_content(cell) is value for cell, value in self._cells)
