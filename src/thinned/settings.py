"""Settings of layers, losses, optimisers and schedules: checking them, and reading them back."""

import inspect
import math
import numbers
from collections.abc import Collection
from typing import Any


def number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, exclude: Collection[float] = ()
) -> float:
    """Return `value` as a finite float from `low` to `high`, and refuse the excluded ends."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not (math.isfinite(value) and low <= float(value) <= high) or value in exclude:
        opening = "(" if low in exclude or math.isinf(low) else "["
        closing = ")" if high in exclude or math.isinf(high) else "]"
        raise ValueError(f"{name} must lie in {opening}{low:g}, {high:g}{closing}, got {value}.")
    return float(value)


def positive(name: str, value: object) -> float:
    return number(name, value, 0, exclude=[0])


def count(name: str, value: object, low: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if int(value) < low:
        raise ValueError(f"{name} must be at least {low}, got {value}.")
    return int(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")
    return value


def arguments_of(kind: type) -> dict[str, inspect.Parameter]:
    """Return the constructor's arguments. `**options` is assumed to pass on to the base class."""
    found: dict[str, inspect.Parameter] = {}
    for constructor in (vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)):
        own = list(inspect.signature(constructor).parameters.values())[1:]
        found |= {x.name: x for x in own if x.kind is not x.VAR_KEYWORD and x.name not in found}
        if all(x.kind is not x.VAR_KEYWORD for x in own):
            break
    return found


class Configured:
    """An object that keeps each argument of its constructor in an attribute of the same name."""

    def settings(self) -> dict[str, Any]:
        """Return the arguments that would build it again.

        Returns
        -------
        dict
            The constructor's arguments by name.
        """
        return {name: getattr(self, name) for name in arguments_of(type(self)) if hasattr(self, name)}

    def __repr__(self) -> str:
        defaults = arguments_of(type(self))
        shown = [
            f"{name}={value!r}"
            for name, value in self.settings().items()
            if isinstance(value, _SHOWN) and (name == "p" or value != defaults[name].default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


_SHOWN = numbers.Number, str, tuple, Configured  # not arrays or functions


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("thinned.")
