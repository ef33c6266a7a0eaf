"""A graph's structure, and its nodes as the planner works on them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from thinned.kernels.buffers import Buffer, Home, Size, outside
from thinned.kernels.matrix import Layout, Padding
from thinned.planner.operands import Deferred, Dims, Forward, Value

Operation = Callable[[Forward, "Node"], Value | Deferred | None]
# One node as a graph notes it, in a plain tuple since that is the quickest to build and to look up: its
# operation, the indices of its inputs and of `like` (ABSENT for none), its dims, whether it needs a gradient,
# its options, how many numbers it takes, and the layouts of its matrices.
Entry = tuple[Operation, tuple[int, ...], int, Dims, bool, tuple[Any, ...], int, tuple[Layout, ...]]
ABSENT = -1


@dataclass(eq=False)
class Node:
    index: int  # in the graph
    operation: Operation
    inputs: list[Node | None]
    like: Node | None  # it takes the number of rows from that node, and none of its values
    dims: Dims
    tracked: bool  # whether a gradient may be asked of it
    options: tuple[Any, ...]  # settings that shape the plan
    numbers: Buffer  # settings that may change from run to run
    matrices: list[Buffer]  # what it reads or changes outside the graph
    wanted: bool  # the user holds its Variable, so its values must be kept
    readers: list[Node] = field(default_factory=list)
    absorbed: Node | None = None  # a neighbouring activation that this node computes too
    thinned_by: Node | None = None  # a mask whose dropped units this node leaves out
    result: Value | Deferred | None = None

    @property
    def only_reader(self) -> Node | None:
        """The one node that reads it as its first input, if nothing else needs its values."""
        if self.wanted or len(self.readers) != 1 or self.readers[0].inputs[0] is not self:
            return None
        return self.readers[0]

    @property
    def value(self) -> Value:
        """Its result as a dense matrix of rows."""
        assert self.result
        return self.result if isinstance(self.result, Value) else self.result.dense

    @property
    def flat(self) -> Value | None:
        """Its elements in one row, if it already has that form."""
        return self.result.flat if isinstance(self.result, Deferred) else None

    @property
    def rows(self) -> Size:
        assert self.result
        return self.result.rows

    @property
    def sources(self) -> list[Node]:
        """Its inputs, without those that are absent."""
        return [node for node in self.inputs if node]

    def operand(self, value: Value) -> Value:
        """A value as this node may use it: without its gradient, if this node has none."""
        if self.tracked or not value.tracked:
            return value
        if value.leaf:
            value.leaf.fusable = False  # a backward pass may read it through the copy
        return dataclasses.replace(value, tracked=False, inputs=(), slopes=None, leaf=None)

    @property
    def operands(self) -> list[Value]:
        """The values of the inputs that it has."""
        return [self.operand(node.value) for node in self.sources]


def gradient_ends(nodes: Sequence[Node]) -> dict[int, frozenset[int]]:
    """For each wanted node, the nodes without inputs that its gradient can reach."""
    ends: dict[Node, frozenset[int]] = {}
    for node in nodes:
        if node.tracked:
            found = [ends[source] for source in node.sources if source.tracked]
            ends[node] = frozenset().union(*found) if found else frozenset([node.index])
    return {node.index: found for node, found in ends.items() if node.wanted}


def build(entries: Sequence[Entry], wanted: Collection[int]) -> list[Node]:
    nodes: list[Node] = []
    offset = 0
    for index, (operation, inputs, like, dims, tracked, options, count, layouts) in enumerate(entries):
        nodes.append(
            Node(
                index,
                operation,
                [None if k == ABSENT else nodes[k] for k in inputs],
                None if like == ABSENT else nodes[like],
                dims,
                tracked,
                options,
                Buffer(1, count, "float64", Padding.NONE, Home.NUMBERS, offset=offset),
                [outside(layout) for layout in layouts],
                index in wanted,
            )
        )
        offset += count
    return nodes
