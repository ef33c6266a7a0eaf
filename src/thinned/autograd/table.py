"""Rows of a table as a network's input. The engine encodes each batch as it takes it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thinned.kernels import tables
from thinned.kernels.matrix import Array, Matrix
from thinned.planner.tables import DENSE, INDEXED, PartShape

_TILE_INPUTS = 272  # Eight curves of 32 knots fit, or four of 64.


class Curve(NamedTuple):
    """The inputs that encode a number piecewise linearly, as `kernels.tables` describes them."""

    ranks: Array  # (inputs,), at the knot for which each input is looked up
    heights: Array  # (inputs,), of its cumulative or triangular basis function there
    below: int  # This many of its basis functions lie below the middle.
    is_cumulative: bool


Stretch = int | Curve  # A number stands for that many inputs that are not part of a curve.


class Tiling:
    """A first layer's inputs, cut into tiles. A stretch is never cut, and neighbours of a kind are joined."""

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        sizes = [len(each.ranks) if isinstance(each, Curve) else each for each in stretches]
        self.inputs = sum(sizes)
        factors = np.zeros((2, self.inputs), np.float32)
        tiles: list[list[int]] = []
        curves: list[list[int]] = []
        start = 0
        was_curve = False
        for stretch, size in zip(stretches, sizes, strict=True):
            end = start + size
            is_curve = isinstance(stretch, Curve)
            if not tiles or is_curve != was_curve or end - tiles[-1][tables.FIRST_INPUT] > _TILE_INPUTS:
                tiles.append([start, start, len(curves), len(curves)])
            if isinstance(stretch, Curve):
                curves.append([start, start + stretch.below, end, stretch.is_cumulative])
                factors[tables.RANK, start:end] = stretch.ranks
                factors[tables.HEIGHT, start:end] = stretch.heights
            tiles[-1][tables.END_INPUT] = end
            tiles[-1][tables.END_CURVE] = len(curves)
            was_curve = is_curve
            start = end
        self.has_curves = bool(curves)
        self.tallest = max(end - first for first, end, _, _ in tiles)
        self._arrays: list[Array] = [
            np.array(tiles, np.int64),
            np.array(curves, np.int64).reshape(-1, 4),
            factors,
        ]

    @functools.cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        return tuple(map(Matrix, self._arrays))


class Part(NamedTuple):
    """One block of a table's inputs, for all its rows. Its indices are known to be in range."""

    shape: PartShape
    matrices: tuple[Matrix, ...]

    @staticmethod
    def stored(values: Array, indices: Array | None, inputs: int) -> Part:
        """Build it from entries of shape (rows, slots). Without indices, each slot is an input."""
        arrays: list[Array] = [np.ascontiguousarray(values, np.float32)]
        if indices is not None:
            arrays.append(np.ascontiguousarray(indices, np.int32))
        shape = PartShape(DENSE if indices is None else INDEXED, values.shape[1], inputs)
        return Part(shape, tuple(map(Matrix.of_any_length, arrays)))


@dataclass(frozen=True, eq=False)
class TableRows:
    """The `rows` of a table whose inputs are the `parts`, side by side. Those rows are known to exist."""

    parts: Sequence[Part]
    tiling: Tiling
    rows: Array  # int64
    is_open: Array | None = (
        None  # (inputs,): where it is False, the input is 0. It is the same along a curve.
    )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.tiling.inputs

    @property
    def options(self) -> tuple[object, ...]:
        """Those of `planner.tables.gather`."""
        return tuple(part.shape for part in self.parts), self.tiling.tallest, self.is_open is not None

    @functools.cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        """Those of `planner.tables.gather`, from the tiling on."""
        mask = [] if self.is_open is None else [Matrix(self.is_open.astype(np.float32))]
        return *self.tiling.matrices, *mask, *(matrix for part in self.parts for matrix in part.matrices)
