"""Backward passes: through each graph that a result came from, latest first, and into the leaves."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from thinned.autograd.graph import CLOCK, Graph
from thinned.autograd.lag import Lag
from thinned.autograd.sparse import SparseRows
from thinned.kernels.matrix import Array, Matrix
from thinned.planner.plan import BackwardPlan, Plan
from thinned.planner.rules import ADD, KEEP, Destination, Rule

Seeds = dict[int, Array | None]  # the gradients of some nodes. None is the 1 of a loss itself.
_MAX_BACKWARD_PLANS = 16  # of one plan
_MAX_PASSES = 8  # of one learner
_UNSHARED = contextlib.nullcontext()


class Leaf(Protocol):
    def add_gradient(self, gradient: Array) -> None: ...


class Receiver(Leaf, Protocol):
    """What stores the gradient of a parameter."""

    def gradient_matrix(self) -> Matrix: ...
    def add_rows(self, batch: SparseRows, dz: Array) -> None: ...


class Trained(Receiver, Protocol):
    """A parameter, as a backward pass sees it."""

    lag: Lag | None

    def before_update(self) -> None: ...
    def storing_rule(self) -> Rule: ...
    def spare_gradient(self) -> Matrix: ...
    def keep_gradient(self, gradient: Matrix) -> None: ...
    def after_update(self) -> None: ...


class Learner(Protocol):
    """An optimiser, as a backward pass sees it."""

    controls: Matrix
    passes: dict[
        object, BackwardPass
    ]  # the latest on each workspace, for as long as its settings and state hold

    @property
    def clips(self) -> bool: ...
    def rule_for(self, parameter: Trained) -> Rule | None: ...
    def begin_update(self, parameter: Trained, destination: Destination) -> list[Matrix]: ...
    def update(self) -> None: ...
    def zero_grad(self) -> None: ...


class Earlier(NamedTuple):
    """A node that was computed before the graph that reads it."""

    origin: Origin
    node: int


Source = Earlier | Leaf


class OwnOperation:
    """A user's operation, which has run in Python. `pullback` gives a gradient, or None, for each source."""

    def __init__(self, sources: Sequence[Source | None], pullback: Callable[[Array], Sequence[Array | None]]):
        self.sources = dict(enumerate(sources))
        self.pullback = pullback
        self.ran_at = next(CLOCK)

    def sources_of(self, node: int) -> list[object]:
        return list(self.sources.values())


class Selection(OwnOperation):
    """Some elements that were taken from an array whose values were at hand, so that no graph reads it all.

    `repeats` says that the index may name an element more than once.
    """

    def __init__(self, source: Source, dims: tuple[int, ...], index: Any, repeats: bool) -> None:
        super().__init__([source], lambda gradient: ())
        self.source = source
        self.dims = dims
        self.index = index
        self.repeats = repeats


Origin = Graph | OwnOperation


class _Totals:
    """The gradients that have arrived at each source. Each is an array of its own, added to in place."""

    def __init__(self) -> None:
        self.of_nodes: dict[Origin, Seeds] = {}
        self.of_leaves: Seeds = {}  # by id
        self.leaves: dict[int, Leaf] = {}

    def _place(self, source: Source) -> tuple[Seeds, int]:
        if isinstance(source, Earlier):
            return self.of_nodes.setdefault(source.origin, {}), source.node
        self.leaves[id(source)] = source
        return self.of_leaves, id(source)

    def add(self, source: Source, gradient: Array) -> None:
        totals, key = self._place(source)
        total = totals.get(key)
        if total is None:
            totals[key] = np.array(gradient)
        else:
            total += gradient

    def add_selected(self, selection: Selection, gradient: Array) -> None:
        totals, key = self._place(selection.source)
        total = totals.get(key)
        if total is None:
            total = totals[key] = np.zeros(selection.dims, np.float32)
        if selection.repeats:
            np.add.at(total, selection.index, gradient)
        else:
            total[selection.index] += gradient


def stale_error() -> RuntimeError:
    return RuntimeError(
        "A weight that this gradient needs was changed after the forward pass. Call backward() before the "
        "optimiser's step, or run the forward pass again."
    )


def _origins(root: Earlier) -> list[Origin]:
    """Return everything that the root was computed from, each before its own sources.

    Other results of its graph, such as a sum of all losses so far, may go back much further.
    """
    found = {root}
    unvisited = [root]
    while unvisited:
        origin, node = unvisited.pop()
        for source in origin.sources_of(node):
            if isinstance(source, Earlier) and source not in found:
                found.add(source)
                unvisited.append(source)
    return sorted({each.origin for each in found}, key=lambda origin: -origin.ran_at)


def scattered(origins: Sequence[Origin]) -> set[object]:
    """Parameters whose gradient comes in several pieces, so that no one plan can update them."""
    uses: list[object] = []
    for origin in origins:
        if isinstance(origin, OwnOperation):
            uses += [id(source) for source in origin.sources.values()] * 2
        elif origin.workspace:
            nodes = [*origin.parameters, *origin.workspace.plan.looked_up_by_several]
            uses += [id(origin.parameters[node][0]) for node in nodes]
    if len(set(uses)) == len(uses):
        return set()
    return {use for use, count in Counter(uses).items() if count > 1}


class BackwardPass:
    """One graph's backward pass, planned and bound to its parameters."""

    def __init__(
        self,
        graph: Graph,
        seeds: Seeds,
        rules: Mapping[int, Rule],
        learner: Learner | None,
        receivers: Mapping[int, Receiver] | None = None,
    ) -> None:
        if graph.workspace is None:
            raise stale_error()
        self.workspace = workspace = graph.workspace
        self.parameters = cast(Mapping[int, tuple[Trained, int]], graph.parameters)
        self._read = graph.parameters
        self._receivers = receivers or {}
        self.plan = plan = _planned(workspace.plan, seeds, rules, bool(learner and learner.clips))
        if graph.stale:
            for node in plan.read_parameters:
                stored, place = graph.parameters[node]
                if stored in graph.stale and graph.matrices[place] is stored.matrix:
                    raise stale_error()
        self.stores = bool(plan.row_outputs)
        workspace.bound_for = None  # Ctrl-C may leave it half bound
        self._bound: list[Matrix] = []
        self._written: dict[Trained, Matrix] = {}  # these become gradients only once they are whole
        self.updated: dict[Trained, Lag | None] = {}
        for node, destination in plan.destinations:
            parameter = self.parameters[node][0]
            if learner and not destination.rule.stores:
                self._bound += learner.begin_update(parameter, destination)
                self.updated[parameter] = parameter.lag
            elif destination.rule == KEEP:
                self._written[parameter] = parameter.spare_gradient()
                self._bound.append(self._written[parameter])
                self.stores = True
            else:
                self._bound.append(self._receiver(node).gradient_matrix())
                self.stores = True
        workspace.bind(plan.bound, self._bound)
        if learner:
            workspace.bind([plan.updates.controls], [learner.controls])
        self._seeded = _seeded(seeds)
        self._mark = workspace.bound_for = object()

    def _receiver(self, node: int) -> Receiver:
        parameter = self.parameters[node][0]
        return self._receivers.get(id(parameter), parameter)

    def begin_again(self, graph: Graph, seeds: Seeds) -> bool:
        """Make it ready for another graph on its workspace, if that needs nothing planned or bound again."""
        is_bound = self.workspace.bound_for is self._mark and self._read == graph.parameters
        if not is_bound or self.stores or graph.stale or self._seeded != _seeded(seeds):
            return False
        for parameter, lag in self.updated.items():
            if parameter.lag is not lag:
                return False
        for parameter in self.updated:
            parameter.before_update()
        return True

    def finish(self) -> None:
        """After its stages have run."""
        for parameter, gradient in self._written.items():
            parameter.keep_gradient(gradient)
        for parameter in self.updated:
            parameter.after_update()
        for node, batch, dz in self.plan.row_outputs:
            values = self.workspace.matrix(dz).values.copy()
            self._receiver(node).add_rows(SparseRows.read(self.workspace, batch, len(values)), values)


def _seeded(seeds: Seeds) -> tuple[tuple[int, bool], ...]:
    return tuple([(node, seed is None) for node, seed in seeds.items()])


def _planned(plan: Plan, seeds: Seeds, rules: Mapping[int, Rule], clips: bool) -> BackwardPlan:
    key = _seeded(seeds), tuple(rules.items()), clips
    if key not in plan.backward_plans:
        if len(plan.backward_plans) >= _MAX_BACKWARD_PLANS:
            plan.backward_plans.clear()
        plan.backward_plans[key] = BackwardPlan(plan, key[0], rules, clips)
    return plan.backward_plans[key]


def _rules(graph: Graph, learner: Learner | None, in_pieces: Collection[object]) -> dict[int, Rule]:
    rules = {}
    for node, value in graph.workspace.plan.parameters.items() if graph.workspace else ():
        if value.tracked:
            parameter = cast(Trained, graph.parameters[node][0])
            if id(parameter) in in_pieces:
                rules[node] = ADD
            else:
                rules[node] = (learner and learner.rule_for(parameter)) or parameter.storing_rule()
    return rules


def _pass(graph: Graph, seeds: Seeds, learner: Learner | None, in_pieces: Collection[object]) -> BackwardPass:
    backward = learner.passes.get(graph.workspace) if learner and not in_pieces else None
    if backward is None or not backward.begin_again(graph, seeds):
        backward = BackwardPass(graph, seeds, _rules(graph, learner, in_pieces), learner)
        if learner:
            if len(learner.passes) >= _MAX_PASSES:
                learner.passes.clear()
            learner.passes[graph.workspace] = backward
    return backward


def store_afresh(graph: Graph, loss: int) -> bool:
    """Run the usual backward pass of a user's loop, from a loss to parameters without a gradient yet.

    It spares the bookkeeping of `differentiate`. In any other case it changes nothing, and gives False.
    """
    workspace = graph.workspace
    if workspace is None or workspace.has_borrowed or graph.sources or graph.stale:
        return False
    parameters = cast(Mapping[int, tuple[Trained, int]], graph.parameters)
    afresh = {parameter for parameter, _ in parameters.values() if parameter.storing_rule() is KEEP}
    if len(afresh) < len(parameters) or workspace.plan.lags:
        return False
    plan = workspace.plan.backward_plans.get(loss)
    if plan is None:
        plan = _planned(workspace.plan, {loss: None}, _rules(graph, None, ()), False)
        workspace.plan.backward_plans[loss] = plan
    reached = [parameters[node][0] for node, _ in plan.destinations]
    gradients = [parameter.spare_gradient() for parameter in reached]
    workspace.bound_for = None
    workspace.bind(plan.bound, gradients)
    workspace.program(plan.stages).run()
    for parameter, gradient in zip(reached, gradients, strict=True):
        parameter.keep_gradient(gradient)
    graph.differentiated = True
    return True


def differentiate(
    root: Origin,
    node: int,
    seed: Array | None,
    learner: Learner | None = None,
    receivers: Mapping[int, Receiver] | None = None,
) -> None:
    """Add a node's gradient to the leaves. A learner takes its step instead, during the pass where it can.

    With `receivers`, no leaf changes: each receiver gets the gradient of the leaf whose id is its key.
    """
    origins = _origins(Earlier(root, node)) if root.sources else [root]
    in_pieces = scattered(origins)
    needs_all = learner and learner.clips and (in_pieces or len(origins) > 1)
    fused = None if needs_all else learner
    totals = _Totals()
    totals.of_nodes[root] = {node: seed}
    stored = False
    for origin in origins:
        seeds = totals.of_nodes.pop(origin, None)
        if seeds is None:
            continue
        if isinstance(origin, OwnOperation):
            _through_operation(origin, seeds, totals)
            stored = True
            continue
        if receivers is None:
            backward = _pass(origin, seeds, fused, in_pieces)
        else:
            rules = {k: ADD for k, (each, _) in origin.parameters.items() if id(each) in receivers}
            backward = BackwardPass(origin, seeds, rules, None, receivers)
        borrows = len(origins) > 1 or backward.workspace.has_borrowed
        with backward.workspace.borrowing() if borrows else _UNSHARED:
            _through_graph(origin, seeds, backward, totals)
        stored |= backward.stores
    for key, gradient in totals.of_leaves.items():
        leaf = totals.leaves[key] if receivers is None else receivers.get(key)
        if leaf is not None and gradient is not None:
            leaf.add_gradient(gradient)
    if learner and stored:
        learner.update()
        learner.zero_grad()


def _through_graph(graph: Graph, seeds: Seeds, backward: BackwardPass, totals: _Totals) -> None:
    workspace = backward.workspace
    for port in backward.plan.seeds:
        workspace.view(port)[...] = seeds[port.node]
    workspace.program(backward.plan.stages).run()
    backward.finish()
    for port in backward.plan.outputs:
        totals.add(cast(Source, graph.sources[port.node]), workspace.view(port))
    graph.differentiated = True


def _through_operation(operation: OwnOperation, seeds: Seeds, totals: _Totals) -> None:
    seed = seeds[0]
    assert seed is not None
    if isinstance(operation, Selection):
        totals.add_selected(operation, seed)
        return
    for source, gradient in zip(operation.sources.values(), operation.pullback(seed), strict=True):
        if source is not None and gradient is not None:
            totals.add(source, gradient)
