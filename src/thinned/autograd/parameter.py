"""Leaves that optimisers can update, stored in the layout that kernels want."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thinned.arena import Arena
from thinned.autograd.variable import Gradient, Variable, as_rows, float_array
from thinned.kernels.matrix import ALIGNMENT, Array, Matrix


class Parameter(Variable):
    """A leaf with its own copy of the values, in one flat row."""

    matrix: Matrix
    decays = True  # whether an optimiser's weight decay applies
    arena: Arena | None = None  # a model's permanent arena, once it lies in one

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        super().__init__(data)
        self.matrix = self.as_matrix(self._data)
        self._data = self.as_array(self.matrix)
        self.requires_grad = requires_grad

    def as_matrix(self, gradient: Gradient) -> Matrix:
        return as_rows(gradient.reshape(1, -1) if isinstance(gradient, np.ndarray) else gradient)

    def _lie_in(self, memory: Array, arena: Arena | None) -> None:
        self.matrix.point_to(memory, *self.matrix.shape)
        self._data, self.arena = self.as_array(self.matrix), arena

    def clear_padding(self) -> None:
        """A step that was not finite leaves NaN in the padding too, where new values do not reach."""
        self.matrix.memory[:, int(self.matrix.width) :] = 0

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "arena": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._data = self.as_array(self.matrix)


class Weight(Parameter):
    """A linear layer's weights. `.data` is (outputs, inputs), and the matrix has a row for each input."""

    def as_matrix(self, gradient: Gradient) -> Matrix:
        return as_rows(gradient.T if isinstance(gradient, np.ndarray) else gradient)

    def as_array(self, gradient: Gradient) -> Array:
        return gradient if isinstance(gradient, np.ndarray) else as_rows(gradient).values.T.view(_Strided)


class _Strided(np.ndarray[Any, Any]):
    """Flattening a view with gaps makes a copy. It is read-only, so that a write raises and is not lost."""

    def _guarded(self, result: Array) -> Array:
        if not self.flags.c_contiguous and not np.may_share_memory(result, self):
            result.flags.writeable = False
        return result

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self._guarded(np.asarray(self).reshape(*shape, **options))

    def ravel(self, order: Any = "C") -> Any:
        return self._guarded(np.asarray(self).ravel(order))

    def copy(self, order: Any = "C") -> Any:
        return np.asarray(self).copy(order)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array  # results of arithmetic are ordinary arrays

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def create_leaf(array: ArrayLike, requires_grad: bool = False) -> Parameter:
    """A Variable with a float32 copy of the array. With `requires_grad`, `backward` fills its `.grad`."""
    return Parameter(float_array(array), requires_grad)


def pack(parameters: list[Parameter]) -> Arena:
    """Move parameters side by side into one new arena, except those that the user holds a view of."""
    arena = Arena(sum(p.matrix.memory.nbytes + ALIGNMENT for p in parameters))
    places = [_move(parameter, arena) for parameter in parameters]
    for parameter, (owner, offset) in zip(parameters, places, strict=True):
        if (old := owner()) is not None:  # a view keeps it alive, and writes through that must take effect
            parameter._lie_in(np.ndarray(parameter.matrix.memory.shape, np.float32, old, offset), None)
    return arena


def _move(parameter: Parameter, arena: Arena) -> tuple[weakref.ref[Any], int]:
    old: Any = parameter.matrix.memory
    new = arena.allocate(old.shape)
    new[:] = old
    parameter._lie_in(new, arena)
    return weakref.ref(old.base), old.ctypes.data - old.base.ctypes.data
