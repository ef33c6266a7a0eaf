"""An optimiser's groups of parameters."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from thinned.autograd.parameter import Parameter
from thinned.autograd.variable import Variable
from thinned.kernels import idle, updates
from thinned.kernels.matrix import doubles


class Group(dict[str, Any]):
    """Parameters, under "params", and their own settings. For the others it shows the optimiser's."""

    def __init__(self, defaults: dict[str, Any], items: Mapping[str, Any]) -> None:
        super().__init__(items)
        self.defaults = defaults
        self.shared = doubles(*[0] * updates.SHARED_SETTINGS)  # as the kernels read them

    def __missing__(self, name: str) -> Any:
        return self.defaults[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.defaults

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name, self.defaults.get(name, default))


def checked_leaves(given: Variable | Iterable[object]) -> list[Parameter]:
    leaves = [given] if isinstance(given, Variable) else list(given)
    if not all(isinstance(leaf, Parameter) for leaf in leaves):
        raise TypeError("An optimiser takes only leaves. Pass module.parameters(), or nn.Parameter objects.")
    return list(dict.fromkeys(cast(list[Parameter], leaves)))


def can_lag(formula: updates.Formula, settings: Mapping[int, float]) -> bool:
    """Return whether steps without a gradient have a closed form. Decay in an adaptive rule has none."""
    if formula not in idle.IDLE_STEPS:
        return False
    if formula in (updates.sgd, updates.sgd_momentum):
        return True
    converges = formula is not updates.adam or settings[updates.BETA1] < settings[updates.BETA2]
    return converges and not settings.get(updates.DECAY)


def may_change_in_place(setting: object) -> bool:
    """Return whether the object can hold other values later. Parameter lists are compared item by item."""
    if isinstance(setting, list):
        return bool(setting) and not isinstance(setting[0], Parameter)
    return isinstance(setting, np.ndarray)
