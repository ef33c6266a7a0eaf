"""A graph that is built once and replayed by compiled code, for layers that declare themselves pure."""

import functools
import operator
from collections.abc import Callable
from typing import Generic, TypeVar, cast

from thinned import prng
from thinned.autograd import backward
from thinned.autograd.context import context, override, run_pending
from thinned.autograd.graph import Graph, NotRecordable
from thinned.autograd.parameter import Parameter
from thinned.autograd.variable import Variable
from thinned.kernels.matrix import Matrix
from thinned.kernels.signature import StageError

_Result = TypeVar("_Result")
_MAY_BE_WRITTEN = operator.attrgetter("may_be_written")
_STATE = operator.attrgetter("lag", "tracked", "pending", "matrix")


class Recording(Generic[_Result]):
    """The operations of `build()`. With a learner, `build` gives a loss, and each replay takes a step on it.

    It raises NotRecordable if they need a value, or a size that is still open, in Python. It holds for as
    long as `build` would give the same graph, and `begin_again` agrees.
    """

    def __init__(self, build: Callable[[], _Result], learner: backward.Learner | None = None) -> None:
        run_pending()
        self._graph = graph = Graph(recorded=True)
        generator = prng.generator()
        generator.catch_up()
        generator.pending = graph.run  # a number drawn in Python would be frozen
        graph.changes.append(generator)
        try:
            with override(graph=graph):
                self.result = build()
        finally:
            generator.pending = None
            self._afterwards = graph.afterwards
            graph.afterwards = []  # they hold Variables that hold the graph
        self._held = graph.held()
        self._backward: backward.BackwardPass | None = None
        try:
            workspace = graph.prepare(self._held)
        except StageError:  # it mixes the batch's rows with a fixed number of them
            raise NotRecordable from None
        parts = [workspace.plan.forward]
        if learner and isinstance(loss := self.result, Variable) and loss.tracked:
            if graph.sources or backward.scattered([graph]):
                raise NotRecordable
            trained = {node: cast(backward.Trained, each) for node, (each, _) in graph.parameters.items()}
            rules = {node: rule for node, each in trained.items() if (rule := learner.rule_for(each))}
            self._backward = backward.BackwardPass(graph, {loss.node: None}, rules, learner)
            parts.append(self._backward.plan.stages)  # type: ignore[arg-type]
        graph.bind()
        self._program = workspace.program(*parts)
        self._parameters = [cast(Parameter, parameter) for parameter, _ in graph.parameters.values()]
        self._generator = generator if any(matrix is generator.words for matrix in graph.matrices) else None
        self._states = list(map(_STATE, self._parameters))
        self._has_lags = any(parameter.lag for parameter in self._parameters)
        self._seeds: backward.Seeds = (
            {self.result.node: None} if self._backward and isinstance(self.result, Variable) else {}
        )

    def begin_again(self) -> bool:
        """After other code has run: make ready for more replays, unless a new recording is needed."""
        if context.graph:
            run_pending()
        if self._generator and self._generator is not prng.generator():
            return False
        if self._states != list(map(_STATE, self._parameters)):
            return False
        if any(map(_MAY_BE_WRITTEN, self._parameters)):
            for parameter in self._parameters:
                parameter.absorb()
        if self._backward and not self._backward.begin_again(self._graph, self._seeds):
            return False
        if self._has_lags:
            self._graph.bind()
        return True

    def run(self, steps: int, halt: Matrix) -> None:
        """Replay it, until a kernel sets `halt`. The Variables that were held get the last step's values."""
        self._program.run(steps, halt)
        if self._backward:
            self._backward.finish()
        if self._held:
            self._graph.deliver(self._held)
        for action in self._afterwards:
            action()


def once_computed(action: Callable[..., None], *arguments: object) -> None:
    """Do it now or, for a recording, after each replay: only then can others read its Variables."""
    graph = context.graph
    if graph and graph.recorded:
        graph.afterwards.append(functools.partial(action, *arguments))
    else:
        action(*arguments)
