"""The one kind of array that kernels take, and how its rows are padded."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from thinned.kernels.host import LINE, PANEL, STRIP

Array = NDArray[Any]
ALIGNMENT = 4 * LINE  # bytes

# The words of a descriptor, which is what a kernel receives. Strides count elements.
ADDRESS, STRIDE, STEP, ROW_LIMIT, COLUMN_LIMIT, ROWS_AT, WIDTH_AT, _ROWS, _WIDTH, _WORDS = range(10)
_Descriptor = ctypes.c_int64 * _WORDS


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def aligned_bytes(size: int) -> Array:
    """Uninitialised memory that starts on a cache line."""
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size]


def aligned_zeros(shape: tuple[int, int], dtype: DTypeLike = np.float32) -> Array:
    memory = aligned_bytes(shape[0] * shape[1] * np.dtype(dtype).itemsize)
    memory[:] = 0
    return memory.view(dtype).reshape(shape)


def padded_shape(rows: int, width: int) -> tuple[int, int]:
    """Rows hold whole tiles, so that kernels need no code for a ragged edge. The padding stays zero."""
    columns = STRIP if width <= STRIP else round_up(width, PANEL)
    # An odd number of cache lines from row to row spreads a column over all sets of the cache.
    return rows, columns + LINE if rows > 1 and columns >= 8 * LINE else columns


class Matrix:
    """Memory with a number of rows and a width. Either may be a `Count` that kernels set as they run."""

    __slots__ = ("_descriptor", "_layout", "address", "memory", "rows", "width")

    def __init__(self, memory: Array, rows: Size | None = None, width: Size | None = None) -> None:
        self._descriptor = _Descriptor()
        self.address = ctypes.addressof(self._descriptor)
        self._layout: tuple[Any, ...] = ()
        self.point_to(memory, rows, width)

    def point_to(self, memory: Array, rows: Size | None = None, width: Size | None = None) -> None:
        """Use other memory from now on, also in programs that are already recorded."""
        self.memory = memory = memory if memory.ndim == 2 else memory[None]
        if (layout := (memory.shape, memory.strides, memory.itemsize, rows, width)) == self._layout:
            self._descriptor[ADDRESS] = memory.ctypes.data
            return
        self._layout = layout
        row_limit, column_limit = memory.shape
        self.rows: Size = row_limit if rows is None else rows
        self.width: Size = column_limit if width is None else width
        stride, step = memory.strides
        self._descriptor[:] = [
            memory.ctypes.data,
            stride // memory.itemsize,
            step // memory.itemsize,
            row_limit,
            column_limit,
            self.rows.word if isinstance(self.rows, Count) else self.address + 8 * _ROWS,
            self.width.word if isinstance(self.width, Count) else self.address + 8 * _WIDTH,
            int(self.rows),
            int(self.width),
        ]

    @staticmethod
    def zeros(
        rows: Size, width: Size, allocate: Callable[[tuple[int, int]], Array] = aligned_zeros
    ) -> Matrix:
        """A padded float32 matrix."""
        return Matrix(allocate(padded_shape(int(rows), int(width))), rows, width)

    @staticmethod
    def copy_of(values: Array) -> Matrix:
        """A padded float32 matrix with the values of a 2-D array."""
        copy = Matrix.zeros(*values.shape)
        copy.values[:] = values
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        # A descriptor holds addresses, which mean nothing in a copy.
        return _rebuilt, (self.memory, *self.shape)

    @staticmethod
    def for_each_row(memory: Array, rows: int, columns: int) -> Array:
        """Descriptors, side by side, of one matrix at the start of each row of `memory`."""
        descriptors = np.empty((len(memory), _WORDS), np.int64)
        data, own = memory.ctypes.data, descriptors.ctypes.data
        for descriptor in descriptors:
            descriptor[:] = data, columns, 1, rows, columns, own + 8 * _ROWS, own + 8 * _WIDTH, rows, columns
            data, own = data + memory.strides[0], own + descriptor.nbytes
        return descriptors

    @property
    def shape(self) -> tuple[int, int]:
        """The most rows and columns that it can have."""
        return int(self.rows), int(self.width)

    @property
    def values(self) -> Array:
        """A view without the padding."""
        return self.memory[: int(self.rows), : int(self.width)]

    def current(self) -> Array:
        """A copy at the size that it had in the last step."""
        return self.memory[: size_now(self.rows), : size_now(self.width)].copy()


def _rebuilt(memory: Array, rows: int, width: int) -> Matrix:
    if memory.dtype == np.float32:  # a pickle may come from a CPU with narrower tiles, and so less padding
        return Matrix.copy_of(memory[:rows, :width])
    copy = Matrix(aligned_zeros(memory.shape, memory.dtype), rows, width)
    copy.memory[:] = memory
    return copy


class Count(Matrix):
    """A size that changes from step to step, such as the rows of a batch. `int()` gives its limit."""

    __slots__ = ("limit", "word")

    def __init__(self, limit: int) -> None:
        super().__init__(np.array([limit], np.int64))
        self.limit, self.word = limit, self._descriptor[ADDRESS]

    def __int__(self) -> int:
        return self.limit


Size = int | Count


def as_count(size: Size) -> Count:
    return size if isinstance(size, Count) else Count(size)


def size_now(size: Size) -> int:
    return int(size.memory.item()) if isinstance(size, Count) else size


def numbers(*values: float) -> Matrix:
    """Settings for a kernel, which takes only integers and matrices."""
    return Matrix(np.array(values, np.float64))


UNUSED = Matrix(np.zeros((0, 0), np.float32))  # stands for an optional argument: it has no rows
