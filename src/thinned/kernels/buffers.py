"""Buffers: matrices as a plan sees them, with a shape and no memory."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thinned.kernels.blocks import BLOCK
from thinned.kernels.matrix import Array, Layout, Padding

_MIN_ROWS_IN_PANELS = 4  # fewer rows would only waste a panel's padding


class Home(enum.Enum):
    """Where a buffer's memory comes from when its plan runs."""

    FRAME = "the plan's frame, where it starts as zeros or as its `initial` values"
    OUTSIDE = "a matrix that is bound for each run, such as a parameter"
    NUMBERS = "a stretch of the numbers that are given for each run, such as rates"


@dataclass(eq=False)
class Buffer:
    rows: Size
    width: Size
    dtype: str = "float32"
    padding: Padding = Padding.TILES
    home: Home = Home.FRAME
    initial: Callable[[], Array] | None = None
    offset: int = 0  # among the numbers
    in_panels: bool = False  # as `Matrix` describes

    @property
    def shape(self) -> tuple[int, int]:
        """The most rows and columns that it can have."""
        return int(self.rows), int(self.width)

    @property
    def size(self) -> int:
        """The most elements that it can have."""
        return int(self.rows) * int(self.width)

    @property
    def layout(self) -> Layout:
        return Layout(*self.shape, self.dtype, self.padding)

    def like(self) -> Buffer:
        """A new buffer of floats with this shape."""
        return Buffer(self.rows, self.width)

    def owned_like(self) -> Buffer:
        """`like`, for a buffer that tasks may share out by columns."""
        rows, width = self.shape
        return Buffer(self.rows, self.width, in_panels=rows >= _MIN_ROWS_IN_PANELS and width > BLOCK)


class Count(Buffer):
    """A size that kernels set as they run, such as the rows of a batch. `int()` gives its limit."""

    def __init__(self, limit: int) -> None:
        super().__init__(1, 1, "int64", Padding.NONE, initial=lambda: np.array(limit))
        self.limit = limit

    def __int__(self) -> int:
        return self.limit

    def __repr__(self) -> str:
        return f"up to {self.limit}"


Size = int | Count


def as_count(size: Size) -> Count:
    return size if isinstance(size, Count) else Count(size)


def unpadded(rows: Size, width: Size, dtype: str = "float32") -> Buffer:
    return Buffer(rows, width, dtype, Padding.NONE)


def outside(layout: Layout) -> Buffer:
    return Buffer(*layout, home=Home.OUTSIDE)


def constants(*values: float) -> Buffer:
    """Settings that are the same in every run of a plan."""
    return Buffer(1, len(values), "float64", Padding.NONE, initial=lambda: np.array(values))
