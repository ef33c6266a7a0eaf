"""The state of a Variable: its values or their place in a graph, and where its gradient goes."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.backward import (
    Earlier,
    Learner,
    Origin,
    OwnOperation,
    Source,
    differentiate,
    store_afresh,
)
from thinned.autograd.graph import Graph
from thinned.autograd.sparse import SparseRows, room_for
from thinned.kernels.matrix import Array
from thinned.planner import inputs, lookups
from thinned.planner.nodes import ABSENT
from thinned.planner.operands import Dims

_DTYPE_NAMES = {np.dtype(name): name for name in ("float32", "int32", "int64")}  # `dtype.name` is slow


def float_array(values: Traced | ArrayLike | None) -> Array:
    if values is None:
        raise TypeError("Expected an array or a Variable, got None. Does a forward() lack its return?")
    array = values.values() if isinstance(values, Traced) else np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"Expected real numbers, got an array of {array.dtype}.")
    return array.astype(np.float32, copy=False)


def add_array(graph: Graph, array: Array, tracked: bool = False, padded: bool = True) -> int:
    """Add a node for an array that nobody will change."""
    dtype = _DTYPE_NAMES[array.dtype]
    options = dtype, padded and dtype == "float32"
    graph.arrays[len(graph.entries)] = array
    graph.entries.append((inputs.array, (), ABSENT, array.shape, tracked, options, 0, ()))
    return len(graph.entries) - 1


def _add_sparse(graph: Graph, rows: SparseRows) -> int:
    parts = [add_array(graph, rows.starts)]
    for entries in (rows.columns, rows.values):
        roomy = np.zeros(room_for(rows.entries), entries.dtype)
        roomy[: rows.entries] = entries[: rows.entries]
        parts.append(add_array(graph, roomy, padded=False))
    graph.entries.append(
        (lookups.compressed, tuple(parts), ABSENT, rows.shape, False, (rows.stays_sparse,), 0, ())
    )
    return len(graph.entries) - 1


class Traced:
    dims: Dims  # its shape, or a limit to it while its graph is `bounded`
    tracked = False  # `requires_grad`
    origin: Origin | None = None  # of its values while they are pending, and of its gradient
    node = 0  # in the origin
    _values: Array | SparseRows | None = None  # None while they are pending
    _is_shared = False  # whether the user may hold that array
    _is_read = False  # whether a graph may
    _gradient: Array | None = None

    def __init__(self, data: ArrayLike) -> None:
        self._values = array = float_array(data.data if isinstance(data, Traced) else data)
        self._is_shared = True
        self.dims = array.shape

    def receive(self, values: Array | SparseRows) -> None:
        self._values = values
        self.dims = values.shape
        if not self.tracked:
            self.origin = None

    def compute(self) -> None:
        """Run its graph, if that is pending."""
        if self._values is None and isinstance(self.origin, Graph):
            self.origin.run()
        if self._values is None:
            raise RuntimeError(
                "This variable has no values: computing them failed or was interrupted. Compute it again."
            )

    def values(self) -> Array:
        """Return its array, only to be read at once."""
        self.compute()
        if isinstance(self._values, SparseRows):
            self._values = self._values.dense()
        assert self._values is not None
        return self._values

    def source(self) -> Source:
        """Return where its gradient goes."""
        return self if self.origin is None else Earlier(self.origin, self.node)

    def node_in(self, graph: Graph) -> int:
        """Return a node for its values as they are now, in a graph that it is not from."""
        values = self._values
        if isinstance(values, SparseRows):
            return _add_sparse(graph, values)
        assert values is not None
        if self._is_shared:
            node = add_array(graph, values.copy(), self.tracked)
        elif id(values) in graph.known and graph.entries[graph.known[id(values)]][4] == self.tracked:
            return graph.known[id(values)]
        else:
            node = graph.known[id(values)] = add_array(graph, values, self.tracked)
            self._is_read = True
        if self.tracked:
            graph.sources[node] = self.source()
        return node

    @property
    def data(self) -> Array:
        """The values. Writes to it take effect on the operations that follow."""
        values = self.values()
        if self._is_read and not self._is_shared:
            self._values = values = values.copy()
        self._is_shared = True
        return values.view()  # the holder of an array can change its shape

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = self._checked(values, "data")

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` reaches it. Set it to False to freeze a parameter."""
        return self.tracked

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) != self.tracked:
            self.compute()
            self.tracked = bool(wanted)
            self.origin = None

    @property
    def grad(self) -> Array | None:
        """A leaf's gradient, summed over `backward` calls since it was cleared. None for other variables."""
        if self._gradient is None and self.tracked and self.origin is None:
            self._gradient = np.zeros(self.dims, np.float32)
        return None if self._gradient is None else self._gradient.view()

    @grad.setter
    def grad(self, values: ArrayLike | None) -> None:
        self._gradient = None if values is None else self._checked(values, "grad").copy()

    def add_gradient(self, gradient: Array) -> None:
        self._gradient = np.array(gradient if self._gradient is None else self._gradient + gradient)

    def _checked(self, values: ArrayLike, name: str) -> Array:
        array = float_array(values)
        if array.shape != self.shape:
            raise ValueError(f"The {name} of this variable has shape {self.shape}, not {array.shape}.")
        return array

    @property
    def shape(self) -> tuple[int, ...]:
        """Its length along each axis."""
        if self._values is None and isinstance(self.origin, Graph) and self.origin.bounded:
            self.compute()
        return self.dims

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    def item(self) -> float:
        """Return the value of a variable with one element.

        Returns
        -------
        float
            The value as a Python number.
        """
        return float(self.values().item())

    __float__ = item

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("A variable of one number has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.values())

    def __repr__(self) -> str:
        values = np.array2string(self.values(), prefix="Variable(")
        return f"Variable({values}, requires_grad={self.tracked})"

    def __getstate__(self) -> dict[str, object]:
        """A copy has the values, and not their history."""
        self.compute()
        return {
            **vars(self),
            "origin": None,
            "tracked": self.tracked and self.origin is None,
            "_is_shared": True,
        }

    def backward(self, gradient: ArrayLike | None = None) -> None:
        """Add the gradient of this variable to the `.grad` of every leaf that it depends on.

        Parameters
        ----------
        gradient : array-like, default=None
            The gradient of the loss with respect to this variable, in its shape. A variable with one element
            needs none.

        Raises
        ------
        ValueError
            It depends on no leaf with `requires_grad`, or it needs a `gradient`.
        RuntimeError
            An optimiser has since changed a weight that the gradient needs.
        """
        if not self.tracked:
            raise ValueError(
                "This variable has no gradient: it was computed under no_grad(), or from no leaf with "
                "requires_grad=True."
            )
        if gradient is None and self.size != 1:
            raise ValueError(
                f"backward() needs one number, not shape {self.shape}. Take .sum() or .mean() first."
            )
        self.descend(None if gradient is None else self._checked(gradient, "gradient"))

    def descend(self, seed: Array | None, learner: Learner | None = None) -> None:
        """Run `backward` without its checks, or take a learner's step on that gradient."""
        self.compute()
        is_plain = seed is None and learner is None
        if is_plain and isinstance(self.origin, Graph) and store_afresh(self.origin, self.node):
            return
        if seed is None and (self.origin is None or isinstance(self.origin, OwnOperation)):
            seed = np.ones(self.dims, np.float32)
        if self.origin is not None:
            differentiate(self.origin, self.node, seed, learner)
        elif seed is not None:
            self.add_gradient(seed)
