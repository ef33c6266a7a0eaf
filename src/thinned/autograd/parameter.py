"""Leaves that optimisers can update, stored in the layout that kernels want."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.context import context
from thinned.autograd.graph import Graph, NotRecordable
from thinned.autograd.lag import Lag
from thinned.autograd.sparse import SparseRows
from thinned.autograd.traced import float_array
from thinned.autograd.variable import Variable
from thinned.kernels.matrix import Array, Matrix, Padding
from thinned.planner import inputs
from thinned.planner.inputs import Storage
from thinned.planner.nodes import ABSENT, Entry
from thinned.planner.rules import ADD, KEEP, Rule

_READERS_KEPT = 64  # before those that are gone are swept out


class _Loan:
    """The base of every view of an array that the user was given, so it lives as long as any of them."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__


class Parameter(Variable):
    """A leaf with its own copy of the values, which graphs read in place.

    Args:
        data: An array of any shape.
        requires_grad: Whether `backward` fills its `.grad`, which has the same shape.

    Raises:
        ValueError: `data` does not hold real numbers.

    Example:
        >>> autograd.Parameter(np.zeros((3, 4))).grad.shape
        (3, 4)
    """

    storage: ClassVar[Storage] = Storage.FLAT
    decays = True  # whether an optimiser's weight decay applies
    lag: Lag | None = None  # while its idle rows are left to catch up
    pending: Callable[[], None] | None = None  # runs a graph that is going to change it
    updates = 0  # by optimisers
    # Its gradient is the sum of a matrix in its own layout and of sparse batches, each with its dz.
    gradient: Matrix | None = None
    row_gradients: tuple[tuple[SparseRows, Array], ...] = ()
    _spare: Matrix | None = None  # a gradient's memory that the user has never seen, for the next one
    _is_blank = False  # the gradient is only the zeros that `.grad` showed for want of one
    _loan: weakref.ref[_Loan] | None = None

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        array = float_array(data)
        self.dims = array.shape
        self.tracked = bool(requires_grad)
        self.matrix = self._matrix_of(array)
        self._values = self.as_array(self.matrix)
        self._readers: list[weakref.ref[Graph]] = []
        self._entries: list[Entry] = [  # its node in a graph, frozen and not
            (inputs.parameter, (), ABSENT, self.dims, tracked, (self.storage,), 0, (self.matrix.layout,))
            for tracked in (False, True)
        ]

    def _matrix_of(self, array: Array) -> Matrix:
        return Matrix.copy_of(array.reshape(1, -1))

    def as_array(self, matrix: Matrix) -> Array:
        """A view, in this parameter's shape, of a matrix in its layout."""
        return matrix.values.reshape(self.dims)

    def values(self) -> Array:
        if context.graph and context.graph.recorded:
            raise NotRecordable
        if self.pending:
            self.pending()
        if self.lag:
            self.lag.show()
        return self.as_array(self.matrix)

    @property
    def is_lent(self) -> bool:
        """Whether the user holds a view, through which it may change at any moment."""
        return self._loan is not None and self._loan() is not None

    def node_in(self, graph: Graph) -> int:
        entries = graph.entries
        node = graph.known.get(id(self))
        if node is not None and entries[node][4] == self.tracked:
            return node
        if self.pending and self not in graph.changes:
            self.pending()
        node = len(entries)
        entries.append(self._entries[self.tracked])
        graph.parameters[node] = self, len(graph.matrices)
        if self._loan and self.is_lent and not graph.recorded:
            graph.matrices.append(self.matrix.copy())
            return node
        graph.matrices.append(self.matrix)
        graph.known[id(self)] = node
        if not graph.recorded:
            self._readers.append(graph.ref)
            if not len(self._readers) % _READERS_KEPT:
                self._readers = [reader for reader in self._readers if reader()]
        return node

    def release(self) -> None:
        """Before it changes by other means than an optimiser: the graphs that have read it get a copy."""
        readers = self._readers
        self._readers = []
        copy = functools.cache(self.matrix.copy)
        for reader in readers:
            if graph := reader():
                graph.keep_values(self, copy)

    @property
    def data(self) -> Array:
        """The values. Writes to it take effect on the operations that follow."""
        values = self.values()
        if self._readers:
            self.release()
        if self.lag:
            self.lag.may_be_written = True
        loan = (self._loan and self._loan()) or _Loan(values)
        self._loan = weakref.ref(loan)
        return self._shown(np.asarray(loan))

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = self._checked(values, "data")
        self.clear_padding()

    def _shown(self, array: Array) -> Array:
        return array if self.storage is Storage.FLAT else array.view(_Strided)

    def clear_padding(self) -> None:
        """A step that was not finite leaves NaN in the padding too, where new values do not reach."""
        self.matrix.memory[:, self.matrix.shape[1] :] = 0

    def before_update(self) -> None:
        """The graphs that read it run first, and can no longer give a gradient that needs it."""
        self.updates += 1
        if self.pending:
            self.pending()
        if self._readers:
            for reader in self._readers:
                if graph := reader():
                    if not graph.done:
                        graph.run()
                    graph.stale.add(self)
            self._readers = []
        if self.lag:
            self.lag.absorb()

    def after_update(self) -> None:
        if self.lag:
            self.lag.is_shown = False
            if self.is_lent:
                self.lag.show()
                self.lag.may_be_written = True

    def settle(self) -> None:
        """Let every row catch up for good."""
        if self.lag:
            self.lag.settle()
            self.lag = None

    def is_finite(self) -> bool:
        return self.lag.is_finite() if self.lag else is_finite(self.matrix)

    def storing_rule(self) -> Rule:
        return KEEP if self.gradient is None and not self.row_gradients else ADD

    def gradient_matrix(self, adds: bool = True) -> Matrix:
        """The gradient so far, in memory that the user does not hold, for a rule to add to or to replace."""
        if self.gradient is None:
            self.gradient = self._spare = self._spare or Matrix.zeros(self.matrix.layout)
            if adds:
                self.gradient.memory[:] = 0
        elif self.gradient is not self._spare:
            self.gradient = self._spare = self.gradient.copy()
        for batch, dz in self.row_gradients:
            np.add.at(self.gradient.values, batch.columns, batch.values[:, None] * dz[batch.owners])
        self.row_gradients = ()
        self._is_blank = False
        return self.gradient

    def add_gradient(self, gradient: Array) -> None:
        self.as_array(self.gradient_matrix())[...] += gradient

    def add_rows(self, batch: SparseRows, dz: Array) -> None:
        self.row_gradients += ((batch, dz),)

    def has_gradient(self) -> bool:
        """False if nothing has reached `.grad`. Merely reading it must not make an optimiser step."""
        if self.row_gradients or self.gradient is None:
            return bool(self.row_gradients)
        return not self._is_blank or bool(self.gradient.values.any())

    @property
    def grad(self) -> Array | None:
        """Its gradient, summed over `backward` calls since it was cleared."""
        if self.gradient is None and not self.row_gradients:
            if not self.tracked:
                return None
            if context.learner and context.learner.rule_for(self):
                raise RuntimeError(
                    "Model.train applies each gradient as it is computed, and keeps no .grad. To get one, "
                    "call model.loss(model.network(X), y).backward() first, or write your own loop."
                )
            self.gradient = Matrix.zeros(self.matrix.layout)
            self._is_blank = True
        gradient = self.gradient_matrix() if self.row_gradients else self.gradient
        assert gradient
        self._spare = None
        return self._shown(self.as_array(gradient))

    @grad.setter
    def grad(self, values: ArrayLike | None) -> None:
        self.gradient = None if values is None else self._matrix_of(self._checked(values, "grad"))
        self.row_gradients = ()
        self._is_blank = False

    def __getstate__(self) -> dict[str, object]:
        self.values()
        return {**vars(self), "_values": None, "_readers": [], "_loan": None, "_spare": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._values = self.as_array(self.matrix)


class Weight(Parameter):
    """A linear layer's weights. `.data` is (outputs, inputs), and the matrix has a row for each input."""

    storage = Storage.FLIPPED

    def _matrix_of(self, array: Array) -> Matrix:
        return Matrix.copy_of(array.T)

    def as_array(self, matrix: Matrix) -> Array:
        return matrix.values.T


class Table(Parameter):
    """An embedding's weights, with a row for each index."""

    storage = Storage.ROWS

    def _matrix_of(self, array: Array) -> Matrix:
        return Matrix.copy_of(array, Padding.VECTORS)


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


def is_finite(matrix: Matrix) -> bool:
    return bool(np.isfinite([matrix.memory.min(initial=0), matrix.memory.max(initial=0)]).all())


def create_leaf(array: ArrayLike, requires_grad: bool = False) -> Parameter:
    """A Variable with a float32 copy of the array, which an optimiser can update.

    Args:
        array: Of any shape.
        requires_grad: Whether `backward` fills its `.grad`, which has the same shape.

    Raises:
        ValueError: `array` does not hold real numbers.

    Example:
        >>> autograd.create_leaf([1, 2], requires_grad=True)
        Variable([1. 2.], requires_grad=True)
    """
    return Parameter(array, requires_grad)
