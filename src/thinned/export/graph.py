"""Builds an ONNX graph from expressions. It knows nothing about models."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

ROWS = "rows"  # This names the free dimension.
Shape = Sequence[int | str | None]
# Both are fixed, or a new onnx would shut older runtimes out.
_IR_VERSION = 9
_OPSETS = {"": 20, "ai.onnx.ml": 2}
_MAX_BYTES = 2_000_000_000  # Protobuf stops at 2 GiB.


def _declared(name: str, dtype: DTypeLike, shape: Shape | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Numbers and arrays in arithmetic with it take its type."""

    graph: Graph
    name: str
    dtype: DTypeLike

    def op(
        self, kind: str, *others: Value | ArrayLike, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Value:
        inputs = [x if isinstance(x, Value) else self.graph.constant(x, self.dtype) for x in others]
        return self.graph.node(kind, [self, *inputs], dtype or self.dtype, **attributes)

    def indexed(self, kind: str, *indices: ArrayLike, **attributes: Any) -> Value:
        """Apply an operator whose further inputs are axes, indices or sizes."""
        return self.op(kind, *(self.graph.constant(x, np.int64) for x in indices), **attributes)

    def __add__(self, other: Value | ArrayLike) -> Value:
        # This avoids Add, which onnxruntime removes if its float64 constant would round to 0 in float32.
        return (
            self.op("Sum", other)
            if self.dtype is np.float64 and not isinstance(other, Value)
            else self.op("Add", other)
        )

    def __sub__(self, other: Value | ArrayLike) -> Value:
        return self.op("Sub", other) if isinstance(other, Value) else self + np.negative(other)

    def __mul__(self, other: Value | ArrayLike) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Value | ArrayLike) -> Value:
        return self.op("Div", other)

    def cast(self, dtype: DTypeLike) -> Value:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if dtype is self.dtype else self.op("Cast", dtype=dtype, to=to)

    def take(self, indices: ArrayLike, axis: int = -1) -> Value:
        return self.indexed("Gather", indices, axis=axis)

    def unsqueezed(self, axis: int) -> Value:
        return self.indexed("Unsqueeze", [axis])

    def where(self, condition: Value, otherwise: Value | ArrayLike = 0) -> Value:
        other = otherwise if isinstance(otherwise, Value) else self.graph.constant(otherwise, self.dtype)
        return self.graph.node("Where", [condition, self, other], self.dtype)

    def is_known(self) -> Value:
        return self.op("IsNaN", dtype=bool).op("Not")

    def mean(self) -> Value:
        """Take the mean along the first axis."""
        return self.indexed("ReduceMean", [0], keepdims=0)

    def variance(self) -> Value:
        """Take the variance along the first axis, from the deviations, so that nothing cancels."""
        deviations = self - self.mean()
        return (deviations * deviations).mean()


def joined(values: Sequence[Value], axis: int) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis)


@dataclass
class Graph:
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    inputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    outputs: list[onnx.ValueInfoProto] = field(default_factory=list)
    # A loop's body shares these with the graph around it.
    constants: dict[Any, onnx.TensorProto] = field(default_factory=dict)  # Keys are type, shape and content.
    taken: set[str] = field(default_factory=set)  # These names are the user's.
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def _free(self, name: str) -> str:
        while name in self.taken:
            name += "_"
        return name

    def new_name(self, kind: str) -> str:
        return self._free(f"{kind}/{next(self.numbers)}")

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Value:
        self.inputs.append(_declared(name, dtype, shape))
        return Value(self, name, dtype)

    def output(self, name: str, value: Value, shape: Shape | None) -> None:
        self.nodes.append(helper.make_node("Identity", [value.name], [name := self._free(name)]))
        self.outputs.append(_declared(name, value.dtype, shape))

    def constant(self, values: ArrayLike, dtype: DTypeLike) -> Value:
        """Equal arrays, such as tied weights, are stored once."""
        array = np.array(values, dtype, order="C")
        key = (
            array.dtype,
            array.shape,
            tuple(array.flat) if dtype is object else hashlib.sha256(array.tobytes()).digest(),
        )
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self.new_name("constant"))
        return Value(self, self.constants[key].name, dtype)

    def node(
        self, kind: str, inputs: Sequence[Value], dtype: DTypeLike, outputs: int = 1, **attributes: Any
    ) -> Value:
        """Add a node, and return its first output."""
        names = [self.new_name(kind) for _ in range(outputs)]
        self.nodes.append(helper.make_node(kind, [x.name for x in inputs], names, **attributes))
        return Value(self, names[0], dtype)

    def body(self) -> Graph:
        """Return an empty graph for `scan`, which can use this one's values."""
        return replace(self, nodes=[], inputs=[], outputs=[])

    def scan(self, body: Graph, result: Value, sequences: Sequence[Value]) -> Value:
        """Run the body on each entry of the sequences, one for each of its inputs, and stack the results."""
        body.output(self.new_name("result"), result, None)
        proto = helper.make_graph(body.nodes, self.new_name("body"), body.inputs, body.outputs)
        return self.node("Scan", sequences, result.dtype, body=proto, num_scan_inputs=len(sequences))

    def serialised(self) -> bytes:
        # ByteSize cannot tell the size, since it fails on a tensor beyond the limit.
        if (
            size := sum(dtype.itemsize * math.prod(shape) for dtype, shape, _ in self.constants)
        ) > _MAX_BYTES:
            raise ValueError(
                f"The graph holds {size:,} bytes, and an ONNX file at most {_MAX_BYTES:,}. Ask for fewer "
                "samples, or use a smaller model."
            )
        graph = helper.make_graph(
            self.nodes, "thinned", self.inputs, self.outputs, [*self.constants.values()]
        )
        domains = {node.domain for node in self.nodes}
        model = helper.make_model(
            graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items() if pair[0] in domains],
            producer_name="thinned",
        )
        content: bytes = model.SerializeToString()
        return content
