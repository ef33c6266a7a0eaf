"""A learner's step on a graph that repeats the last one, for layers whose Python runs in every step."""

from __future__ import annotations

import operator
import weakref

from thinned.autograd.backward import BackwardPass, Learner
from thinned.autograd.graph import Graph
from thinned.autograd.traced import Traced
from thinned.kernels.matrix import Matrix
from thinned.planner.nodes import Entry

_LAG = operator.attrgetter("lag")


class Steps:
    """Takes a learner's steps, between which the learner and the number of threads must stay as they are.

    No step is taken once a kernel has set `halt`.
    """

    def __init__(self, learner: Learner, halt: Matrix) -> None:
        self._learner = learner
        self._halt = halt
        self._last: _Repetition | None = None

    def take(self, loss: Traced) -> None:
        """Compute the loss, and update the parameters by its gradient."""
        graph = loss.origin
        if not isinstance(graph, Graph) or graph.done or graph.sources:
            self._take_in_parts(loss)
            return
        if self._last and self._last.repeat(graph, loss.node, self._halt):
            return
        self._last = None  # this frees its workspace
        entries = graph.entries
        self._take_in_parts(loss)
        backward = self._learner.passes.get(graph.workspace)
        if backward and not (backward.stores or backward.workspace.has_borrowed) and graph.gives_way():
            self._last = _Repetition(graph, entries, loss.node, backward)

    def _take_in_parts(self, loss: Traced) -> None:
        loss.compute()
        if loss.tracked and not self._halt.memory.item():
            loss.descend(None, self._learner)


class _Repetition:
    """Keeps the workspace of a graph that took a whole step, with all that is bound to it.

    An equal graph then needs no look-up and no binding, and one call runs both of its passes.
    """

    def __init__(self, graph: Graph, entries: list[Entry], loss: int, backward: BackwardPass) -> None:
        self._workspace = workspace = backward.workspace
        workspace.tenant = weakref.ref(self)
        self._backward = backward
        self._parameters = [parameter for parameter, _ in graph.parameters.values()]
        self._lags = list(map(_LAG, self._parameters))
        self._has_lags = any(self._lags)
        self._structure = loss, graph.wanted, entries, graph.matrices, graph.parameters

    def gives_way(self) -> bool:
        return False

    def repeat(self, graph: Graph, loss: int, halt: Matrix) -> bool:
        """Take the step on a pending graph, if it is equal. Otherwise change nothing, and give False."""
        workspace = self._workspace
        backward = self._backward
        with graph.lock:
            held = graph.held()
            structure = loss, list(held), graph.entries, graph.matrices, graph.parameters
            if graph.done or structure != self._structure:
                return False
            if self._lags != list(map(_LAG, self._parameters)):
                return False
            program = workspace.program(workspace.plan.forward, backward.plan.stages)
            graph.close()
            for parameter in backward.updated:
                parameter.before_update()
            graph.workspace = workspace
            try:
                graph.copy_in()
                if self._has_lags:
                    graph.bind()
                program.run(1, halt)
                graph.deliver(held)
            finally:
                graph.workspace = None
                if self._has_lags:
                    backward.finish()
        return True
