"""Plans: the forward pass of a graph, its backward passes, and an optimiser's step on given gradients."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from thinned.kernels import pointwise, updates
from thinned.kernels.buffers import Buffer, Home, outside, unpadded
from thinned.kernels.matrix import Layout
from thinned.kernels.stages import Bound, Stages
from thinned.planner import arithmetic, inputs, lookups, nodes, rewrites, thinning
from thinned.planner.nodes import Entry
from thinned.planner.operands import (
    Deferred,
    Dims,
    Forward,
    Gradient,
    Kept,
    Region,
    RowGradient,
    SparseBatch,
    Value,
    filled,
)
from thinned.planner.rules import ADD, KEEP, Destination, Rule, storing
from thinned.planner.updates import Updates, whole


class Port(NamedTuple):
    """Where a node's array is copied into or out of a frame."""

    node: int
    buffer: Buffer
    dims: Dims


def _port_of(node: int, buffer: Buffer, dims: Dims) -> Port:
    buffer.in_panels = False  # NumPy has no view of panels
    return Port(node, buffer, dims)


class Plan:
    """The forward pass that computes the wanted nodes of a graph."""

    def __init__(self, entries: Sequence[Entry], wanted: Collection[int], threads: int) -> None:
        every_node = nodes.build(entries, wanted)
        self.numbers = sum(int(node.numbers.width) for node in every_node)
        self.matrices = [buffer for node in every_node for buffer in node.matrices]
        self.gradient_ends = nodes.gradient_ends(every_node)
        self.all_gradient_ends = frozenset[int]().union(*self.gradient_ends.values())
        self.forward = Forward(threads)
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.sparse_outputs: list[tuple[int, SparseBatch]] = []
        self.parameters: dict[int, Value] = {}  # as they are stored, by node
        self.backward_plans: dict[Hashable, BackwardPlan] = {}
        self.values: dict[int, Value] = {}  # of the outputs and inputs
        for node in rewrites.rewritten(every_node):
            result = node.result = node.operation(self.forward, node)
            if node.operation is inputs.parameter:
                self.parameters[node.index] = (isinstance(result, Deferred) and result.stored) or node.value
            elif node.operation is inputs.array:
                self.inputs.append(self._port(node))
            elif node.wanted and isinstance(result, Deferred) and result.sparse:
                self.sparse_outputs.append((node.index, result.sparse))
            elif node.wanted and result:
                self.outputs.append(self._port(node))
        self.has_gradient = any(every_node[index].tracked for index in wanted)
        leaves = [value.leaf for value in self.parameters.values() if value.leaf]
        self.lags = [(leaf.index, leaf.lag) for leaf in leaves if leaf.lookups]
        self.multiplied = [leaf.index for leaf in leaves if leaf.is_multiplied and not leaf.lookups]
        self.read_whole = [leaf.index for leaf in leaves if not leaf.only_lookups]
        self.looked_up_by_several = [
            leaf.index for leaf in leaves if leaf.only_lookups and len(set(leaf.lookups)) > 1
        ]

    def _port(self, node: nodes.Node) -> Port:
        value = node.flat or node.value
        if value.buffer.home is Home.OUTSIDE:  # a view of a parameter
            value = arithmetic.computed(self.forward, pointwise.copy, [value], value.dims)
        self.values[node.index] = value
        return _port_of(node.index, value.buffer, node.dims)


class BackwardPlan:
    """From the gradients of some outputs of a plan to those of its inputs and to its parameters' rules.

    `seeds` pairs each such output with whether its gradient is just 1. `rules` are by node.
    """

    def __init__(
        self, plan: Plan, seeds: Sequence[tuple[int, bool]], rules: Mapping[int, Rule], clips: bool
    ) -> None:
        self.stages = Stages(plan.forward.threads)
        self.one = filled(1, 1, lambda: 1)
        self._zero = Buffer(1, 1)
        self.seeds: list[Port] = []
        self.outputs: list[Port] = []
        self.row_outputs: list[tuple[int, SparseBatch, Buffer]] = []  # of parameters that store theirs
        self.updates = Updates(self.stages, clips)
        self._gradients: dict[Value, list[Gradient]] = {}
        self._regions: dict[Value, list[Region]] = {}
        self._totals: dict[Value, Buffer] = {}  # of weights that several products add their gradients to
        self._destinations: dict[Value, Destination] = {}
        for index, value in plan.parameters.items():
            if index in rules and value.leaf and value.tracked:
                rule = rules[index]._replace(lags=rules[index].lags and value.leaf.only_lookups)
                self._destinations[value] = Destination(rule, value.buffer.layout)
        self._wanted = {*self._destinations, *(plan.values[port.node] for port in plan.inputs)}
        self._wanted = {value for value in self._wanted if value.tracked}
        self._last_user: dict[Value, Value] = {}
        for value in plan.forward.tracked:
            if not self._wanted.isdisjoint(value.inputs):
                self._wanted.add(value)
            for source in value.inputs:
                self._last_user.setdefault(source, value)
        outputs = {port.node: port for port in plan.outputs}
        for index, is_one in seeds:
            self._seed(outputs[index], plan.values[index], is_one)
        self._propagate(plan)
        self._finish(plan)

    def wants(self, value: Value) -> bool:
        return value in self._wanted

    def update_for(
        self, weights: Value, user: Value, rows: Kept | None, columns: Kept | None
    ) -> Bound | None:
        is_thinned = bool(rows or columns)
        if self.wants(weights) and self._last_user[weights] is not user and not is_thinned:
            return self._adding_to_total(weights)
        destination = self._destinations.get(weights)
        if not destination or self.updates.clips or self._last_user[weights] is not user:
            return None
        if not (weights.leaf and weights.leaf.fusable) or user.inputs.count(weights) > 1:
            return None
        if is_thinned and (destination.rule.stores or weights in self._gradients or weights in self._regions):
            return None
        earlier = self._sum(weights)
        self.updates.begin(destination)
        shape = rows.size if rows else weights.buffer.rows, columns.size if columns else weights.buffer.width
        update = destination.bound(shape, **thinning.indices(rows, columns))
        if earlier is None:
            return update
        return Bound(updates.after_earlier, *shape, earlier=whole(self.stages, earlier), update=update)

    def _adding_to_total(self, weights: Value) -> Bound:
        """A rule by which all uses of some weights share one buffer for their gradients."""
        rule = ADD if weights in self._totals else KEEP
        if rule is KEEP:
            self._totals[weights] = weights.buffer.like()
            self._gradients.setdefault(weights, []).append(self._totals[weights])
        return storing(self._totals[weights], rule=rule)

    def _seed(self, output: Port, value: Value, is_one: bool) -> None:
        gradient = self.one if is_one else value.buffer.like()
        if not is_one:
            self.seeds.append(output._replace(buffer=gradient))
        self._gradients.setdefault(value, []).append(gradient)

    def _sum(self, value: Value) -> Gradient | None:
        """All that has arrived at a value. A sum gets a new buffer, as a term may go to other inputs too."""
        stages = self.stages
        gradients = self._gradients.pop(value, [])
        regions = self._regions.pop(value, [])
        if len(gradients) < 2 and not regions:
            return gradients[0] if gradients else None
        if not gradients and len(regions) == 1 and regions[0].write_to:
            total = value.buffer.like()  # its other elements keep the zeros that it starts with
            regions[0].write_to(total)
            return total
        terms = [whole(stages, gradient) for gradient in gradients]
        if terms:
            formula = pointwise.add if len(terms) > 1 else pointwise.copy
            total = arithmetic.applied(stages, formula, terms[:2], terms[0])
        else:
            total = arithmetic.applied(stages, pointwise.copy, [self._zero], value.buffer)
        for term in terms[2:]:
            operands = {"a": total, "b": term, "c": None, "gradient": None, "y": total}
            stages.by_elements(pointwise.apply(pointwise.add, 0), total, total.size / 2, **operands)
        for region in regions:
            region.add_to(total)
        return total

    def _propagate(self, plan: Plan) -> None:
        for value in reversed(plan.forward.tracked):
            if value.pullback and self.wants(value) and (gradient := self._sum(value)):
                parts = value.pullback(self, whole(self.stages, gradient))
                for source, part in zip(value.inputs, parts, strict=True):
                    if isinstance(part, Region):
                        self._regions.setdefault(source, []).append(part)
                    elif part and self.wants(source):
                        self._gradients.setdefault(source, []).append(part)

    def _finish(self, plan: Plan) -> None:
        for port in plan.inputs:
            value = plan.values[port.node]
            if self.wants(value) and (gradient := self._sum(value)):
                self.outputs.append(_port_of(port.node, whole(self.stages, gradient), port.dims))
        remaining: dict[Destination, Gradient] = {}
        for value, destination in self._destinations.items():
            parts = self._gradients.get(value, [])
            by_rows = [part for part in parts if isinstance(part, RowGradient)]
            is_by_rows = len(by_rows) == len(parts) and value not in self._regions
            origins = {part.batch.origin for part in by_rows}
            if is_by_rows and destination.rule.stores and value.leaf:
                self.row_outputs += [(value.leaf.index, part.batch, part.dz) for part in by_rows]
            elif is_by_rows and len(by_rows) > 1 and len(origins) == 1:
                remaining[destination] = lookups.joined(by_rows)
            elif gradient := self._sum(value):
                remaining[destination] = gradient
        self.updates.finish(remaining)
        self.destinations = [
            (value.leaf.index, destination)
            for value, destination in self._destinations.items()
            if value.leaf and destination in self.updates.used
        ]
        self.bound = [buffer for _, destination in self.destinations for buffer in destination.buffers]
        read = set(_buffers(self.stages))
        self.read_parameters = [index for index, value in plan.parameters.items() if value.buffer in read]


def _buffers(stages: Stages) -> Iterator[Buffer]:
    return (x for stage in stages.stages for x in stage.arguments.values() if isinstance(x, Buffer))


class Given(NamedTuple):
    """A parameter whose gradient is at hand: whole, or as a sparse batch of so many rows and entries."""

    rule: Rule
    layout: Layout
    rows: int = 0
    entries: int = 0


class UpdatePlan:
    """An optimiser's step on gradients that are at hand."""

    numbers = 0

    def __init__(self, given: Sequence[Given], clips: bool, threads: int) -> None:
        self.stages = Stages(threads)
        self.updates = Updates(self.stages, clips)
        self.destinations = [Destination(each.rule, each.layout) for each in given]
        self.gradients = [_gradient(each) for each in given]
        self.updates.finish(dict(zip(self.destinations, self.gradients, strict=True)))
        self.bound = [self.updates.controls]
        for destination, gradient in zip(self.destinations, self.gradients, strict=True):
            self.bound += destination.buffers + ([gradient] if isinstance(gradient, Buffer) else [])


def _gradient(given: Given) -> Buffer | RowGradient:
    if not given.entries:
        return outside(given.layout)
    starts = unpadded(1, given.rows + 1, "int64")
    columns = unpadded(1, given.entries, "int32")
    batch = SparseBatch(starts, columns, unpadded(1, given.entries), given.rows, given.layout.rows)
    return RowGradient(batch, Buffer(given.rows, given.layout.width))
