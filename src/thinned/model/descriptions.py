"""Layers, losses, optimisers and schedules as JSON, and back.

A file can name only the classes of a `Family`, so loading it imports nothing and runs no other code.
"""

import numbers
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from thinned import nn, optim, prng
from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array
from thinned.nn.stochastic import UnitNoise
from thinned.serialization.container import require
from thinned.settings import Configured, arguments_of, is_built_in

Description = dict[str, Any]  # a JSON object, which may hold anything until it is checked
CUSTOM = {"class": "custom"}  # stands for the user's own code, where no name and settings can
LARGEST = 2**63 - 1  # kernels count in int64
_MODULE = "defined in"  # marks a class of the user's. No argument can have this name.


class _CustomError(Exception):
    pass


class Family(NamedTuple):
    """The classes that may stand in one place of a file."""

    listed: list[type]
    defined: Mapping[tuple[str, str], type] = {}  # grows with each subclass, the user's too

    def find(self, name: str, module: str | None) -> type | None:
        """A built-in class has no module. The user's may have moved, as from a script to a package."""
        kinds = [kind for kind in (*self.listed, *self.defined.values()) if kind.__name__ == name]
        if module is None:
            return next(filter(is_built_in, kinds), None)
        own = [kind for kind in kinds if not is_built_in(kind)]
        exact = [kind for kind in own if kind.__module__ == module]
        candidates = exact or own
        return candidates[0] if len(candidates) == 1 else None


def _listed(package: ModuleType, base: type) -> list[type]:
    kinds = (getattr(package, name) for name in package.__all__)
    abstract = nn.Module, nn.Stochastic, nn.Loss
    return [k for k in kinds if isinstance(k, type) and issubclass(k, base) and k not in abstract]


LAYERS = Family(_listed(nn, nn.Module), UnitNoise.KINDS)
LOSSES = Family(_listed(nn, nn.Loss))
OPTIMIZERS = Family([], optim.Optimizer.KINDS)
SCHEDULES = Family([kind for kind in _listed(optim, Configured) if not issubclass(kind, optim.Optimizer)])


def _class_of(value: object) -> Description:
    kind = type(value)
    return (
        {"class": kind.__name__} if is_built_in(kind) else {"class": kind.__name__, _MODULE: kind.__module__}
    )


def _describe(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    if not isinstance(value, Configured) or "forward" in vars(value):
        raise _CustomError
    description = _class_of(value)
    for family in (LAYERS, LOSSES, OPTIMIZERS, SCHEDULES):
        if family.find(description["class"], description.get(_MODULE)) is type(value):
            description |= {name: _describe(x) for name, x in value.settings().items()}
            if is_built_in(type(value)) or _comes_back(value, description, family):
                return description
    raise _CustomError


def described(value: object) -> Any:
    try:
        return _describe(value)
    except _CustomError:
        return CUSTOM


def _attributes(value: Configured) -> Description:
    public = {name: described(x) for name, x in vars(value).items() if not name.startswith("_")}
    return {**public, "p": described(getattr(value, "p", None))}


def _comes_back(value: Configured, description: Description, family: Family) -> bool:
    """Return whether an object of the user's class can be rebuilt from its settings alone."""
    first = [[Parameter([0.0])]] if family is OPTIMIZERS else []
    arguments = list(arguments_of(type(value)))[len(first) :]
    if not set(arguments) <= {*description, "parameters"}:
        return False
    if isinstance(value, nn.Module) and value.children():
        return False
    try:
        return _attributes(build(description, family, *first)) == _attributes(value)
    except Exception:  # whatever its constructor makes of these settings, the weights must be saved
        return False


def is_kind_of(value: object, description: Description) -> bool:
    """Return whether the object is of the described class, as far as the description tells."""
    if description == CUSTOM:
        return not is_built_in(type(value))
    is_own = _MODULE in description
    return type(value).__name__ == description["class"] and is_own != is_built_in(type(value))


def missing(description: object, family: Family) -> str | None:
    """Code of the user's that it needs and this program lacks, in words for a message."""
    if description == CUSTOM:
        return "a class of your own that its settings do not rebuild"
    if isinstance(description, list):
        return next(filter(None, (missing(item, family) for item in description)), None)
    if not isinstance(description, dict):
        return None
    if _MODULE in description and not family.find(description["class"], description[_MODULE]):
        return f"the class {description['class']!s:.80} from {description[_MODULE]!s:.200}"
    return missing(list(description.values()), family)


def _zeros(n_in: int, n_out: int) -> Array:
    return np.broadcast_to(np.float32(0), (n_out, n_in))


def build(description: Description, family: Family, *first: object) -> Any:
    """Build an object of one of the family's classes, as well as any such object among its settings."""

    def setting(value: object) -> object:
        if isinstance(value, list):
            return [setting(item) for item in value]
        require(not isinstance(value, int) or abs(value) <= LARGEST, "a setting is too large")
        return build(value, family) if isinstance(value, dict) else value

    name = description["class"]
    kind = family.find(name, description.get(_MODULE))
    if kind is None:
        raise ValueError(f"it names the class {name!r:.80}, where this release knows no such class")
    settings = {key: setting(value) for key, value in description.items() if key not in ("class", _MODULE)}
    if issubclass(kind, nn.Linear | nn.Embedding):
        settings["init"] = _zeros  # the file's weights follow, so drawing any would be wasted
    with prng.using(prng.PCG32(0)):  # a constructor that draws must not change the run that is being saved
        built = kind(*first, **settings)
    if isinstance(built, optim.Warmup):
        require(built.then is None or callable(built.then), "its Warmup is not followed by a schedule")
    return built
