"""Leaves that optimisers can update, stored in the layout that kernels want."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thinned.arena import Arena
from thinned.autograd.variable import Gradient, Variable, float_array
from thinned.kernels.matrix import ALIGNMENT, Array, Matrix


class Parameter(Variable):
    """A leaf with its own copy of the values, in one flat row."""

    matrix: Matrix
    arena: Arena | None = None  # a model's permanent arena, once it lies in one

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        super().__init__(data)
        self.matrix = self.as_matrix(self._data)
        self._data = self.as_array(self.matrix)
        self.requires_grad = requires_grad

    def as_matrix(self, gradient: Gradient) -> Matrix:
        return gradient if isinstance(gradient, Matrix) else Matrix.copy_of(gradient.reshape(1, -1))

    def move_to(self, arena: Arena) -> None:
        memory = arena.allocate(self.matrix.memory.shape)
        memory[:] = self.matrix.memory
        self._data.flags.writeable = False  # a write through a view from before would be lost
        self.matrix.point_to(memory, *self.matrix.shape)
        self._data, self.arena = self.as_array(self.matrix), arena

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "arena": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._data = self.as_array(self.matrix)


class Weight(Parameter):
    """A linear layer's weights. `.data` is (outputs, inputs), and the matrix has a row for each input."""

    def as_matrix(self, gradient: Gradient) -> Matrix:
        return gradient if isinstance(gradient, Matrix) else Matrix.copy_of(gradient.T)

    def as_array(self, gradient: Gradient) -> Array:
        return gradient.values.T.view(_Strided) if isinstance(gradient, Matrix) else gradient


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


def pack(parameters: Iterable[Parameter]) -> Arena:
    """Move parameters side by side into one new arena."""
    parameters = list(parameters)
    arena = Arena(sum(p.matrix.memory.nbytes + ALIGNMENT for p in parameters))
    for parameter in parameters:
        parameter.move_to(arena)
    return arena
