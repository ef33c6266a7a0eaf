"""The one kind of array that kernels take, and how its rows are padded."""

from __future__ import annotations

import ctypes
import enum
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from thinned.kernels.host import LANES, LINE, PANEL, STRIP

Array = NDArray[Any]
ALIGNMENT = 4 * LINE  # bytes

# The words of a descriptor, which is what a kernel receives. Strides count elements.
# Element (i, j) lies at i * STRIDE + j + j // PANEL * SKIP, and SKIP is 0 unless the matrix is in panels.
ADDRESS, STRIDE, STEP, SKIP, ROW_LIMIT, COLUMN_LIMIT, ROWS_AT, WIDTH_AT, _ROWS, _WIDTH, _WORDS = range(11)
_Descriptor = ctypes.c_int64 * _WORDS
DESCRIPTOR_BYTES = ctypes.sizeof(_Descriptor)
_DTYPE_NAMES = {np.dtype(name): name for name in ("float32", "float64", "int32", "int64", "uint8")}


def ceil_div(n: int, divisor: int) -> int:
    return -(-n // divisor)


def round_up(n: int, multiple: int) -> int:
    return ceil_div(n, multiple) * multiple


def aligned_bytes(size: int, allocate: Callable[[int, DTypeLike], Array] = np.empty) -> Array:
    """Memory that starts on a cache line. By default it is uninitialised."""
    raw = allocate(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    memory = aligned_bytes(math.prod(shape) * np.dtype(dtype).itemsize)
    memory[:] = 0
    return memory.view(dtype).reshape(shape)


def _untouched_zeros(shape: tuple[int, int], dtype: DTypeLike) -> Array:
    """Zeros to which the system gives memory only once they are written."""
    memory = aligned_bytes(shape[0] * shape[1] * np.dtype(dtype).itemsize, np.zeros)
    return memory.view(dtype).reshape(shape)


class Padding(enum.IntEnum):
    """What a row is filled up to with zeros, so that kernels need no code for a ragged edge."""

    NONE = 0
    VECTORS = 1
    TILES = 2


def padded_shape(rows: int, width: int, padding: Padding) -> tuple[int, int]:
    if padding is not Padding.TILES:
        return rows, round_up(width, LANES) if padding else width
    columns = STRIP if width <= STRIP else round_up(width, PANEL)
    # An odd number of cache lines from row to row spreads a column over all sets of the cache.
    return rows, columns + LINE if rows > 1 and columns >= 8 * LINE else columns


def panels_shape(rows: int, width: int) -> tuple[int, int, int]:
    """Of a matrix in panels. An odd number of rows keeps its panels in different sets of the cache."""
    return ceil_div(width, PANEL), rows | 1, PANEL


class Layout(NamedTuple):
    """All that a plan knows of a matrix."""

    rows: int
    width: int
    dtype: str = "float32"
    padding: Padding = Padding.TILES


class Matrix:
    """Memory with a number of rows and a width.

    Either size may be a matrix of one word, which kernels set as they run, up to the layout's size.

    Memory of three axes holds the matrix in panels: PANEL columns of all the rows, and then the next ones.
    A core that owns some columns then has a stretch of memory to itself. Side by side in each row, the
    CPU's prefetchers would keep taking lines from the other cores.
    """

    __slots__ = ("_sizes", "address", "layout", "memory", "words")
    words: memoryview

    def __init__(
        self,
        memory: Array,
        layout: Layout | None = None,
        rows: Matrix | None = None,
        width: Matrix | None = None,
    ) -> None:
        self.memory = memory = memory if memory.ndim > 1 else memory[None]
        self.layout = layout = layout or Layout(
            memory.shape[0], memory.shape[1], _DTYPE_NAMES[memory.dtype], Padding.NONE
        )
        self._sizes = rows, width
        descriptor = _Descriptor()
        self.address = ctypes.addressof(descriptor)
        *_, stride, step = memory.strides
        skip = 0
        limits = memory.shape
        if self.is_in_panels:
            skip = memory.strides[0] // memory.itemsize - PANEL
            limits = memory.shape[1], len(memory) * PANEL
        descriptor[:] = [
            memory.ctypes.data,
            stride // memory.itemsize,
            step // memory.itemsize,
            skip,
            *limits,
            rows.words[ADDRESS] if rows else self.address + 8 * _ROWS,
            width.words[ADDRESS] if width else self.address + 8 * _WIDTH,
            layout.rows,
            layout.width,
        ]
        # Copying these into another matrix's makes it stand for this one, for as long as this one lives.
        self.words = memoryview(descriptor).cast("B").cast("q")

    @staticmethod
    def zeros(layout: Layout, allocate: Callable[[tuple[int, int], str], Array] = aligned_zeros) -> Matrix:
        return Matrix(allocate(padded_shape(layout.rows, layout.width, layout.padding), layout.dtype), layout)

    @staticmethod
    def copy_of(values: Array, padding: Padding = Padding.TILES) -> Matrix:
        """A padded float32 matrix with the values of a 2-D array."""
        layout = Layout(values.shape[0], values.shape[1], "float32", padding)
        # One zero, broadcast, stands for the weights of a network that `save` builds only to check it.
        if not any(values.strides) and not any(values[:1, :1].tobytes()):
            return Matrix.zeros(layout, _untouched_zeros)
        copy = Matrix.zeros(layout)
        copy.values[:] = values
        return copy

    @staticmethod
    def of_any_length(array: Array) -> Matrix:
        """A user's array in place. Its layout leaves its length out, so that one plan serves every length."""
        matrix = Matrix(array)
        rows, width, dtype, padding = matrix.layout
        matrix.layout = Layout(min(rows, 1), width if array.ndim == 2 else 1, dtype, padding)
        return matrix

    @staticmethod
    def for_each_row(memory: Array, rows: int, columns: int) -> Array:
        """Descriptors, side by side, of one matrix at the start of each row of `memory`."""
        descriptors = np.empty((len(memory), _WORDS), np.int64)
        data = memory.ctypes.data
        own = descriptors.ctypes.data
        for descriptor in descriptors:
            descriptor[:] = (
                data,
                columns,
                1,
                0,
                rows,
                columns,
                own + 8 * _ROWS,
                own + 8 * _WIDTH,
                rows,
                columns,
            )
            data += memory.strides[0]
            own += descriptor.nbytes
        return descriptors

    def __reduce__(self) -> tuple[object, ...]:
        # A descriptor holds addresses, and a pickle may go to a CPU that needs more padding.
        return _rebuilt, (self.values, self.layout)

    def copy(self) -> Matrix:
        memory = aligned_bytes(self.memory.nbytes).view(self.memory.dtype).reshape(self.memory.shape)
        memory[:] = self.memory
        return Matrix(memory, self.layout)

    @property
    def is_in_panels(self) -> bool:
        return self.memory.ndim == 3

    def in_panels(self) -> Matrix:
        """A copy in panels."""
        copy = Matrix(aligned_zeros(panels_shape(*self.shape)), self.layout)
        copy.write(self.values)
        return copy

    def read_into(self, values: Array) -> Array:
        """Copy all the values of a matrix in panels to an array."""
        rows, width = self.shape
        for panel, j in zip(self.memory, range(0, width, PANEL), strict=True):
            values[:, j : j + PANEL] = panel[:rows, : width - j]
        return values

    def write(self, values: Array) -> None:
        """Replace all its values. It clears the padding, in which a step that was not finite leaves NaN."""
        rows, width = self.shape
        if not self.is_in_panels:
            self.memory[:rows, :width] = values
            self.memory[:, width:] = 0
            return
        for panel, j in zip(self.memory, range(0, width, PANEL), strict=True):
            panel[:rows, : width - j] = values[:, j : j + PANEL]
        self.memory[-1, :, (width - 1) % PANEL + 1 :] = 0

    @property
    def shape(self) -> tuple[int, int]:
        """The most rows and columns that it can have."""
        return self.layout.rows, self.layout.width

    @property
    def values(self) -> Array:
        """A view without the padding, at the size that it had in the last step.

        Of a matrix in panels it is a read-only copy.
        """
        rows, width = self._sizes
        memory = self.memory
        if self.is_in_panels:
            memory = self.read_into(np.empty(self.shape, memory.dtype))
            memory.flags.writeable = False
        return memory[
            : rows.memory.item() if rows else self.layout.rows,
            : width.memory.item() if width else self.layout.width,
        ]


def _rebuilt(values: Array, layout: Layout) -> Matrix:
    copy = Matrix.zeros(layout)
    copy.values[:] = values
    return copy


def doubles(*values: float) -> Matrix:
    """Settings for a kernel, which takes only integers and matrices."""
    return Matrix(np.array(values, np.float64))


def longs(*values: int) -> Matrix:
    return Matrix(np.array(values, np.int64))


EMPTY = Matrix(np.zeros((0, 0), np.float32))  # what a kernel gets for an optional argument: it has no rows
