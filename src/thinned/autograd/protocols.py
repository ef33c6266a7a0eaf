"""NumPy's functions on Variables. They pass the gradient on or raise, and never cut it in silence."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from thinned.autograd.context import context
from thinned.autograd.traced import Traced
from thinned.kernels.matrix import Array

# Their counterparts that keep the gradient, which `functions` fills in.
UFUNCS: dict[np.ufunc, Callable[..., object]] = {}
FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {}
# These look only at the shape.
_BLANKS = np.zeros_like, np.ones_like, np.empty_like, np.full_like


def _cut_error(name: str) -> TypeError:
    return TypeError(
        f"{name} would cut this Variable's gradient. Use the Variable's own operators and methods; "
        "autograd.concatenate, where, maximum or minimum; a layer from nn; or autograd.operation. "
        "For the values alone, pass its .data or .item()."
    )


def _unwrapped(value: Any, cut: list[Traced]) -> Any:
    """With arrays for Variables. Those that would lose a gradient are added to `cut`."""
    if isinstance(value, Traced):
        cut += [value] * (value.tracked and context.wants_gradients)
        return value.data
    if isinstance(value, dict):
        return {name: _unwrapped(item, cut) for name, item in value.items()}
    return type(value)(_unwrapped(item, cut) for item in value) if type(value) in (list, tuple) else value


def _has_gradient(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_has_gradient, value))
    return isinstance(value, Traced) and value.tracked and context.wants_gradients


def _is_real(result: object) -> bool:
    if isinstance(result, list | tuple):
        return any(map(_is_real, result))
    return isinstance(result, float) or (
        isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "fc"
    )


def _on_values(
    name: str, function: Callable[..., object], arguments: tuple[object, ...], options: dict[str, object]
) -> object:
    """NumPy's own result. Where a gradient is at stake it must be one that has none, such as an index."""
    cut: list[Traced] = []
    arguments, options = _unwrapped((arguments, options), cut)
    if cut and options.get("out") is not None:
        raise _cut_error(name)
    result = function(*arguments, **options)
    if cut and _is_real(result) and function not in _BLANKS:
        raise _cut_error(name)
    return result


def as_array(self: Traced, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    if _has_gradient(self):
        raise _cut_error("Turning it into an array")
    return np.array(self.data, dtype, copy=copy)


def call_ufunc(self: Traced, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Any:
    if ufunc in UFUNCS and method == "__call__" and not options:
        return UFUNCS[ufunc](*operands)
    return _on_values(f"np.{ufunc.__name__}", getattr(ufunc, method), operands, options)


def call_function(
    self: Traced,
    function: Callable[..., object],
    types: Collection[type],
    arguments: tuple[object, ...],
    options: dict[str, object],
) -> Any:
    if function in FUNCTIONS and _has_gradient([*arguments, *options.values()]):
        return FUNCTIONS[function](*arguments, **options)
    return _on_values(f"np.{function.__name__}", function, arguments, options)
