"""NumPy's functions on Variables. They pass the gradient on or raise, and never cut it in silence."""

import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from thinned.autograd import spellings
from thinned.autograd.context import context
from thinned.autograd.traced import Traced
from thinned.kernels.matrix import Array

# Their forms that keep the gradient, which `numpy_forms` fills in. A form of a function that returns
# NotImplemented, or lacks an argument, leaves the call to NumPy.
UFUNCS: dict[np.ufunc, Callable[..., object]] = {}
FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {}
# These look only at the shape of their first argument.
_BLANKS = np.zeros_like, np.ones_like, np.empty_like, np.full_like
# These write into an argument, so their result does not show that values have gone elsewhere.
_WRITERS = np.copyto, np.put, np.place, np.putmask, np.fill_diagonal, np.put_along_axis


def _cut_error(name: str) -> TypeError:
    return TypeError(
        f"{name} would lose this Variable's gradient. Use the Variable's own operators and methods; a NumPy "
        "function that the reference lists, with its usual arguments; a layer from nn; or "
        "autograd.operation. For the values alone, pass its .data or .item()."
    )


def _unwrapped(value: Any) -> Any:
    """Return the same structure, with arrays in place of Variables."""
    if isinstance(value, Traced):
        return value.data
    if isinstance(value, dict):
        return {name: _unwrapped(item) for name, item in value.items()}
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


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
    read = [*arguments, *options.values()]
    is_cut = _has_gradient(read[1:] if function in _BLANKS else read)
    writes = function in _WRITERS or function.__name__ == "at" or options.get("out") is not None
    if is_cut and writes:
        raise _cut_error(name)
    result = function(*_unwrapped(arguments), **_unwrapped(options))
    if is_cut and _is_real(result):
        raise _cut_error(name)
    return result


def array_method(name: str) -> Callable[..., Any]:
    """Return an array's method of that name, for the values alone."""

    def method(self: Traced, *arguments: object, **options: object) -> object:
        """Apply the NumPy array method of the same name to the values.

        Parameters
        ----------
        *arguments : tuple
            The positional arguments of NumPy's method.
        **options : dict
            The keyword arguments of NumPy's method.

        Returns
        -------
        ndarray, scalar or tuple
            NumPy's result, which has no gradient.

        Raises
        ------
        TypeError
            The result would lose a gradient.
        """
        if options.keys() & spellings.KEYWORDS:
            spellings.refuse_keywords(options)
        return _on_values(f"x.{name}", getattr(np.ndarray, name), (self, *arguments), options)

    return method


@functools.cache
def _binds(form: Callable[..., object], count: int, names: tuple[str, ...]) -> bool:
    """Return whether it takes that number of positional arguments, and those keywords."""
    try:
        inspect.signature(form).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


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
    form = FUNCTIONS.get(function)
    if form and _binds(form, len(arguments), tuple(options)):
        result = form(*arguments, **options)
        if result is not NotImplemented:
            return result
    return _on_values(f"np.{function.__name__}", function, arguments, options)
