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
from thinned.autograd.in_place import InPlace, View
from thinned.autograd.lag import Lag
from thinned.autograd.sparse import SparseRows
from thinned.autograd.traced import float_array
from thinned.autograd.variable import Operand, Variable, index_array
from thinned.kernels import elementwise
from thinned.kernels.matrix import Array, Matrix, Padding, longs
from thinned.planner import inputs
from thinned.planner.inputs import Storage
from thinned.planner.nodes import ABSENT, Entry
from thinned.planner.rules import ADD, KEEP, Rule

_NOT_PENDING = np.empty(0, np.float32)  # for `_values`, which is None only in a result that is pending
_READERS_KEPT = 64  # before those that are gone are swept out


class _Loan:
    """The base of every view of an array that the user was given, so it lives as long as any of them."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__


def _carries_gradient(x: Operand) -> bool:
    return context.wants_gradients and isinstance(x, Variable) and x.tracked


class Parameter(InPlace, Variable):
    """A leaf with its own copy of the values, which graphs read in place.

    `p -= x`, `p[index] = x` and `p.copy_(x)` change it in place. As in PyTorch, they need `no_grad`
    while it requires a gradient.

    Parameters
    ----------
    data : array-like
        The initial values, of any shape. They are copied as float32.
    requires_grad : bool, default=True
        Whether `backward` fills its `.grad`, which has the same shape.

    Attributes
    ----------
    grad : ndarray or None
        Its gradient, summed over `backward` calls since it was cleared.
    dtype : dtype
        The type of the elements: bool for a condition, and otherwise float32.
    T : Variable
        The same elements with the axes reversed.
    size : int
        The number of its elements.
    shape : tuple of int
        Its length along each axis.
    ndim : int
        The number of its axes.

    Raises
    ------
    ValueError
        `data` does not hold real numbers.

    Examples
    --------
    >>> autograd.Parameter(np.zeros((3, 4))).grad.shape
    (3, 4)
    """

    storage: ClassVar[Storage] = Storage.FLAT
    decays = True  # whether an optimiser's weight decay applies
    is_buffer = False  # a constant or a statistic, which `Module.parameters` leaves out
    lag: Lag | None = None  # while its idle rows are left to catch up
    pending: Callable[[], None] | None = None  # runs a graph that is going to change it
    updates = 0  # by optimisers
    may_be_written = False  # the user has been given a copy of the matrix, which `absorb` must take over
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
        # Every step reads these, which is quicker when the instance has them itself.
        self.origin = self.pending = self.lag = self._loan = None
        self.may_be_written = False
        self._entries: list[Entry] = [  # its node in a graph, frozen and not
            (inputs.parameter, (), ABSENT, self.dims, tracked, (self.storage,), 0, (self.matrix.layout,))
            for tracked in (False, True)
        ]

    def _matrix_of(self, array: Array) -> Matrix:
        return Matrix.copy_of(array.reshape(1, -1))

    def as_array(self, matrix: Matrix) -> Array:
        """Return a view, in this parameter's shape, of a matrix in its layout."""
        return matrix.values.reshape(self.dims)

    def write(self, matrix: Matrix, values: Array) -> None:
        """Reverse `as_array`, which gives only a copy of a matrix in panels."""
        matrix.write(values.reshape(matrix.shape))

    def use_panels(self) -> None:
        """Move to a matrix in panels, if this kind of parameter can."""

    def absorb(self) -> None:
        """Take over what the user has written to a copy of the matrix, if they were given one."""

    def absorb_into_state(self) -> None:
        """Before its moments are read: a write to an idle row brings that row's moments up to date."""
        self.absorb()
        if self.lag:
            self.lag.absorb()
            self.lag.may_be_written = self.is_lent

    def catch_up(self) -> None:
        """Bring the matrix up to date."""
        if context.graph and context.graph.recorded:
            raise NotRecordable
        if self.pending:
            self.pending()
        if self.lag:
            self.lag.show()

    def values(self) -> Array:
        self.catch_up()
        return self.as_array(self.matrix)

    def copy_of_matrix(self) -> Matrix:
        """Return its present values, for `as_array` to read later."""
        return self.present_matrix().copy()

    def present_matrix(self) -> Matrix:
        """Return its matrix, up to date and only for reading."""
        self.absorb()
        self.catch_up()
        return self.matrix

    def overwrite(self, memory: Array) -> None:
        """Replace its matrix's memory as it lies. A write to `.data` would rearrange the values twice."""
        matrix = self.present_matrix()
        if self._readers:
            self.release()
        if self.lag:
            self.lag.may_be_written = True
        matrix.memory[:] = memory

    @property
    def is_lent(self) -> bool:
        """Whether the user holds a view, through which it may change at any moment."""
        return self._loan is not None and self._loan() is not None

    def node_in(self, graph: Graph) -> int:
        entries = graph.entries
        key = id(self)
        node = graph.known.get(key)
        if node is not None and entries[node][4] == self.tracked:
            return node
        if self.pending and self not in graph.changes:
            self.pending()
        if self.may_be_written:
            self.absorb()
        node = len(entries)
        entries.append(self._entries[self.tracked])
        graph.parameters[node] = self, len(graph.matrices)
        if self._loan and self.is_lent and not graph.recorded:
            graph.matrices.append(self.matrix.copy())
            return node
        graph.matrices.append(self.matrix)
        graph.known[key] = node
        if not graph.recorded:
            readers = self._readers
            readers.append(graph.ref)
            if not len(readers) % _READERS_KEPT:
                self._readers = [reader for reader in readers if reader()]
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
        self.may_be_written = self.matrix.is_in_panels
        loan = (self._loan and self._loan()) or _Loan(values)
        self._loan = weakref.ref(loan)
        return np.asarray(loan).view(View)

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = self._checked(values, "data")
        self.clear_padding()

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` reaches it. Set it to False to freeze a parameter."""
        return self.tracked

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.tracked = bool(wanted)
        if wanted:
            self.is_buffer = False

    def requires_grad_(self, requires_grad: bool = True) -> Parameter:
        """Set `requires_grad` in place.

        Parameters
        ----------
        requires_grad : bool, default=True
            Whether `backward` computes its gradient. False freezes the parameter.

        Returns
        -------
        Parameter
            This parameter.
        """
        self.requires_grad = requires_grad
        return self

    def _writable(self) -> Array:
        if self.tracked and context.wants_gradients:
            raise RuntimeError(
                "A leaf that requires a gradient cannot be changed in place here. To update it, do so under "
                "`with autograd.no_grad():`. To compute with it, write y = p + x in place of p += x."
            )
        values = np.asarray(self.data)
        self.clear_padding()
        return values

    def _operand(self, x: Operand) -> Array:
        if not self.tracked and _carries_gradient(x):
            raise RuntimeError("Writing this into a leaf would lose its gradient. Write x.detach() instead.")
        return super()._operand(x)

    def _augmented(self, function: np.ufunc, other: Operand) -> Any:
        if not self.tracked and _carries_gradient(other):
            return NotImplemented  # Python then computes a new Variable, which keeps the other's gradient
        return self._combine(function, other)

    def __iadd__(self, other: Operand) -> Any:
        return self._augmented(np.add, other)

    def __isub__(self, other: Operand) -> Any:
        return self._augmented(np.subtract, other)

    def __imul__(self, other: Operand) -> Any:
        return self._augmented(np.multiply, other)

    def __itruediv__(self, other: Operand) -> Any:
        return self._augmented(np.divide, other)

    def __ipow__(self, other: Operand) -> Any:
        return self._augmented(np.power, other)

    def __imatmul__(self, other: Operand) -> Any:
        return self._augmented(np.matmul, other)

    def __setitem__(self, index: Any, values: Operand) -> None:  # type: ignore[override]
        items = index if isinstance(index, tuple) else (index,)
        key = tuple(index_array(item) if isinstance(item, Variable) else item for item in items)
        array = self._operand(values)
        self._writable()[key] = array

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradient.

        Parameters
        ----------
        set_to_none : bool, default=True
            Whether to remove the gradient. With False an existing gradient becomes zeros, on which optimisers
            still step.
        """
        if not set_to_none and self.has_gradient():
            self.grad = np.zeros(self.dims, np.float32)
        else:
            self.gradient = None
            self.row_gradients = ()

    def clear_padding(self) -> None:
        """A step that was not finite leaves NaN in the padding too, where new values do not reach."""
        if not self.matrix.is_in_panels:  # else `absorb` does it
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
            self.lag.is_shown = False  # Ctrl-C may come before `after_update`

    def after_update(self) -> None:
        if self.lag:
            self.lag.is_shown = False
            if self.is_lent:
                self.lag.show()
                self.lag.may_be_written = True

    def settle(self) -> None:
        """Let every row catch up for good."""
        self.absorb()
        if self.lag:
            self.lag.settle()
            self.lag = None

    def is_finite(self) -> bool:
        self.absorb()
        return self.lag.is_finite() if self.lag else is_finite(self.matrix)

    def storing_rule(self) -> Rule:
        return KEEP if self.gradient is None and not self.row_gradients else ADD

    def spare_gradient(self) -> Matrix:
        """While it has no gradient: memory for one, which may still hold an old one."""
        if self._spare is None:
            self._spare = Matrix.zeros(self.matrix.layout)
        return self._spare

    def keep_gradient(self, gradient: Matrix) -> None:
        self._is_blank = False
        self.gradient = gradient

    def gradient_matrix(self) -> Matrix:
        """Return the gradient so far, in memory that the user does not hold, for a rule to add to."""
        if self.gradient is None:
            spare = self.spare_gradient()
            spare.memory[:] = 0
            self.gradient = spare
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
        return self.as_array(gradient).view(View)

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
    """A linear layer's weights. `.data` is (outputs, inputs), and the matrix has a row for each input.

    Once a wide product trains it, the matrix is in panels, of which NumPy has no view. Users then see a copy,
    which is written back before the matrix is next read, and renewed after each step while they hold it.
    """

    storage = Storage.FLIPPED
    _shown: Array | None = None  # that copy
    _is_shown = False  # whether it is up to date
    _may_move = True  # no optimiser has yet been bound to its matrix

    def _matrix_of(self, array: Array) -> Matrix:
        return Matrix.copy_of(array.T)

    def as_array(self, matrix: Matrix) -> Array:
        return matrix.values.T

    def write(self, matrix: Matrix, values: Array) -> None:
        matrix.write(values.T)

    def use_panels(self) -> None:
        if self._may_move and not self.lag:
            self._may_move = False
            self._shown = self.matrix.values if self.is_lent else None
            self._is_shown = self.may_be_written = self.is_lent
            self.matrix = self.matrix.in_panels()
            self._values = _NOT_PENDING

    def absorb(self) -> None:
        if self.may_be_written:
            assert self._shown is not None
            self.matrix.write(self._shown)
            self.may_be_written = self.is_lent

    def _show(self) -> None:
        if self._shown is None:
            self._shown = np.empty(self.matrix.shape, np.float32)
        self.matrix.read_into(self._shown)
        self._is_shown = True

    def values(self) -> Array:
        if not self.matrix.is_in_panels:
            return super().values()
        self.absorb()
        self.catch_up()
        if not self._is_shown:
            self._show()
        assert self._shown is not None
        return self._shown.T

    def before_update(self) -> None:
        if self.may_be_written:
            self.absorb()
        Parameter.before_update(self)
        self._may_move = self._is_shown = self.may_be_written = False
        if self._shown is not None and not self.is_lent:
            self._shown = None

    def after_update(self) -> None:
        super().after_update()
        self._renew_shown()

    def overwrite(self, memory: Array) -> None:
        super().overwrite(memory)
        self._renew_shown()

    def _renew_shown(self) -> None:
        self._is_shown = self.may_be_written = False
        if self._shown is not None and self.is_lent:
            self._show()
            self.may_be_written = True

    def __getstate__(self) -> dict[str, object]:
        # A pickled matrix comes back row by row.
        fresh = {"_shown": None, "_is_shown": False, "may_be_written": False, "_may_move": True}
        return super().__getstate__() | fresh


class EmbeddingWeight(Parameter):
    """An embedding's weights, with a row for each index."""

    storage = Storage.ROWS

    def _matrix_of(self, array: Array) -> Matrix:
        return Matrix.copy_of(array, Padding.VECTORS)


def is_finite(matrix: Matrix) -> bool:
    """Check the values and the padding in one pass, where NumPy would take two or a large temporary."""
    numbers = Matrix(matrix.memory.reshape(-1))
    found = longs(0)
    elementwise.find_not_finite.function(0, numbers.address, found.address)
    return not found.memory.item()


def create_leaf(array: ArrayLike, requires_grad: bool = False) -> Parameter:
    """Create a leaf Variable, which an optimiser can update.

    Parameters
    ----------
    array : array-like
        The initial values, of any shape.
    requires_grad : bool, default=False
        Whether `backward` fills its `.grad`, which has the same shape. Without that it is a buffer: a module
        saves it, but leaves it out of `parameters`.

    Returns
    -------
    Parameter
        A leaf with a float32 copy of the array.

    Raises
    ------
    ValueError
        `array` does not hold real numbers.

    Examples
    --------
    >>> autograd.create_leaf([1, 2], requires_grad=True)
    Variable([1. 2.], requires_grad=True)
    """
    leaf = Parameter(array, requires_grad)
    leaf.is_buffer = not requires_grad
    return leaf
