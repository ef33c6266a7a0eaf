"""Tells in a moment whether a network is still the one that was recorded."""

import enum
import numbers

from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Matrix
from thinned.nn.module import EDITS, Module
from thinned.nn.stochastic import Memo

# No change inside these can go unseen: it replaces an attribute, or a recording reads them in place.
_WATCHED = Module, Parameter, Matrix, Memo, enum.Enum, numbers.Number, str, type(None)


class Snapshot:
    """Setting any module's attribute counts as an edit, and so does a change to a list or dict of one."""

    def __init__(self, network: Module) -> None:
        self._edits = EDITS.count
        self._containers: list[list[object] | dict[object, object]] = []
        self._is_complete = True
        pending: list[object] = [value for module in network.modules() for value in vars(module).values()]
        while pending:
            value = pending.pop()
            if isinstance(value, list | dict):
                self._containers.append(value)
            if isinstance(value, list | tuple | dict):
                pending += value.values() if isinstance(value, dict) else value
            elif not isinstance(value, _WATCHED):
                self._is_complete = False
        self._copies = [container.copy() for container in self._containers]

    def holds(self) -> bool:
        return self._edits == EDITS.count and self._is_complete and self._containers == self._copies
