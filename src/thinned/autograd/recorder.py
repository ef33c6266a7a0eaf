"""`record`, through which every operation enters a graph."""

import math
import weakref
from collections.abc import Hashable, Sequence
from typing import Protocol, TypeVar

from thinned.autograd.context import context
from thinned.autograd.graph import SEGMENT_NODES, Changed, Graph
from thinned.autograd.traced import Traced
from thinned.kernels.matrix import Layout, Matrix
from thinned.planner import inputs
from thinned.planner.nodes import ABSENT, Entry, Operation
from thinned.planner.operands import Dims

_Result = TypeVar("_Result", bound=Traced, covariant=True)
# A graph runs unasked once it is this large, so that a loop which reads nothing keeps little. What is held
# then is copied out and in again, so a forward pass on a whole data set should still fit.
_MAX_NODES = 1024
_MAX_ELEMENTS = 1 << 28
_NUMBER: Entry = inputs.number, (), ABSENT, (), False, (), 1, ()
_new = object.__new__
_weak = weakref.ref
_product = math.prod


class Recorder(Protocol[_Result]):
    def __call__(
        self,
        operation: Operation,
        operands: Sequence[Traced | float | None],
        dims: Dims,
        options: tuple[Hashable, ...] = (),
        numbers: Sequence[float] = (),
        like: Traced | None = None,
        matrices: Sequence[Matrix] = (),
        changes: Sequence[Changed] = (),
        differentiable: bool = True,
    ) -> _Result: ...


def recorder_of(kind: type[_Result]) -> Recorder[_Result]:
    """Return the function that records operations whose results are of that class, which is `Variable`."""

    def record(
        operation: Operation,
        operands: Sequence[Traced | float | None],
        dims: Dims,
        options: tuple[Hashable, ...] = (),
        numbers: Sequence[float] = (),
        like: Traced | None = None,
        matrices: Sequence[Matrix] = (),
        changes: Sequence[Changed] = (),
        differentiable: bool = True,
    ) -> _Result:
        """Append an operation to this thread's graph, and compute nothing. `planner.nodes` has the terms."""
        graph = context.graph
        if graph is None or graph.done:
            graph = context.graph = Graph()
        if like is not None and like.origin is not graph:
            like.compute()
        for state in changes:
            if state.pending and state not in graph.changes:
                state.pending()
        for x in operands:
            if type(x) is kind and x.origin is not graph and x._values is None:  # only results can be pending
                x.compute()
        with graph.lock:
            if graph.done:  # another thread has read a result meanwhile
                graph = context.graph = Graph()
            entries = graph.entries
            first = len(entries)
            try:
                indices = []
                tracked = False
                for x in operands:
                    if isinstance(x, Traced):
                        indices.append(x.node if x.origin is graph else x.node_in(graph))
                        if x.tracked:
                            tracked = True
                    elif x is None:
                        indices.append(ABSENT)
                    else:
                        indices.append(len(entries))
                        entries.append(_NUMBER)
                        graph.numbers.append(x)
                if like is None:
                    rows_from = ABSENT
                else:
                    rows_from = like.node if like.origin is graph else _add_rows(graph, like.dims)
                result = _new(kind)
                result.origin = graph
                result.node = node = len(entries)
                result.dims = dims
                result.tracked = tracked = tracked and differentiable and context.wants_gradients
                layouts: tuple[Layout, ...] = ()
                if matrices:
                    for matrix in matrices:
                        layouts += (matrix.layout,)
                    graph.matrices += matrices
                    for state in changes:
                        if not graph.recorded and state not in graph.changes:
                            state.pending = graph.run
                            graph.changes.append(state)
                if numbers:
                    graph.numbers += numbers
                entries.append(
                    (operation, tuple(indices), rows_from, dims, tracked, options, len(numbers), layouts)
                )
                graph.results[node] = _weak(result)
                graph.elements = elements = graph.elements + _product(dims)
            except BaseException:  # Ctrl-C too must not leave half an operation in the graph
                graph.take_back(first)
                raise
        is_long = node > SEGMENT_NODES and (node > _MAX_NODES or graph.ends_lap())
        if (is_long or elements > _MAX_ELEMENTS) and not (graph.bounded or graph.recorded):
            graph.run()
        return result

    return record


def _add_rows(graph: Graph, dims: Dims) -> int:
    graph.entries.append((inputs.rows, (), ABSENT, dims, False, (), 0, ()))
    return len(graph.entries) - 1
