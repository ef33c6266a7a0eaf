"""The masks of fixed sub-networks, drawn by the layers themselves and stored for a loop's body."""

import contextlib
import copy
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thinned import nn, prng
from thinned.export.graph import Graph, Value
from thinned.kernels.matrix import Array, ceil_div

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)  # Row b has the bits of the byte b.


class _Use(NamedTuple):
    layer: nn.Stochastic  # This is a copy, in sampling mode.
    row: tuple[int, ...]  # One row of its input has this shape.
    shape: tuple[int, ...]
    gates: tuple[int, ...]  # These uses can skip the blocks around it.


class Masks:
    """Gives `body` an input for each mask, in the order of the layers. Masks of 0 and 1 take a bit each."""

    def __init__(self, body: Graph) -> None:
        self._body = body
        self._uses: list[_Use] = []
        self._gates: tuple[int, ...] = ()

    def of(self, layer: nn.Stochastic, row: tuple[int, ...], shape: tuple[int, ...]) -> Value:
        """Return the layer's mask in the current sub-network: booleans, unless its noise is smooth."""
        self._uses.append(_Use(copy.deepcopy(layer).sampling(), row, shape, self._gates))
        body = self._body
        size = math.prod(shape)
        if not layer.binary:
            return body.input(body.new_name("mask"), np.float32, shape)
        packed = body.input(body.new_name("mask"), np.uint8, [ceil_div(size, 8)])
        bits = body.constant(_BITS, bool).op("Gather", packed.cast(np.int32))
        return bits.indexed("Reshape", [-1]).indexed("Slice", [0], [size]).indexed("Reshape", shape)

    @contextlib.contextmanager
    def under_last(self) -> Iterator[None]:
        """Layers in this block draw nothing where the last mask skips them, as in `Model.sample`."""
        before = self._gates
        self._gates = (*self._gates, len(self._uses) - 1)
        yield
        self._gates = before

    def _sub_network(self) -> list[Array]:
        drawn: list[Array] = []
        for layer, row, shape, gates in self._uses:
            mask = np.zeros(shape, np.float32)
            if all(drawn[gate].any() for gate in gates):
                layer(np.zeros((1, *row), np.float32))
                mask[...] = layer.last_mask
            if layer.binary and not np.isin(mask, (0, 1)).all():
                raise ValueError(f"The masks of {layer!r} are not 0 and 1. Set binary = False in its class.")
            drawn.append(np.packbits(mask != 0) if layer.binary else mask)
        return drawn

    def stored(self, graph: Graph, samples: int, seed: int) -> list[Value]:
        """Return the values of each of the body's inputs, in the sub-networks that `Model.sample` takes."""
        with prng.using(prng.PCG32(seed)):
            drawn = [self._sub_network() for _ in range(samples)]
        return [graph.constant(each, each[0].dtype) for each in zip(*drawn, strict=True)]
