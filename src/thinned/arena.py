"""An aligned bump allocator."""

import math
import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from thinned.kernels.matrix import ALIGNMENT, Array, aligned_bytes, round_up

_FIRST_BLOCK = 1 << 16
_LARGEST_SPARE_BLOCK = 1 << 24


class Arena:
    """An aligned bump allocator, which hands out zeroed arrays and takes them all back at once.

    Each array starts on a cache line. The arena adds blocks when its capacity runs out, so no array ever
    moves.

    Parameters
    ----------
    capacity_bytes : int, default=0
        The size of the first block.

    Attributes
    ----------
    used : int
        The number of bytes handed out since the last `rewind`, with their padding.

    Raises
    ------
    ValueError
        The capacity is negative.

    Examples
    --------
    >>> arena = thinned.Arena(1024)
    >>> arena.allocate((2, 3)).shape, arena.used
    ((2, 3), 64)
    >>> arena.rewind()
    >>> arena.used
    0
    """

    def __init__(self, capacity_bytes: int = 0) -> None:
        if capacity_bytes < 0:
            raise ValueError(f"An arena's capacity cannot be negative, got {capacity_bytes}.")
        self._blocks = [aligned_bytes(capacity_bytes)]
        self.rewind()

    def rewind(self) -> None:
        """Start again at the beginning. Later arrays take the memory of earlier ones."""
        self._block = self._offset = 0
        self.used = 0

    def allocate(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> Array:
        """Allocate a zeroed, contiguous array.

        Parameters
        ----------
        shape : int or sequence of int
            The shape of the array.
        dtype : dtype, default=np.float32
            The type of its elements, which must not hold Python objects.

        Returns
        -------
        ndarray
            The array, which is valid until the next `rewind`.
        """
        sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
        if min(sizes, default=0) < 0 or np.dtype(dtype).hasobject:
            raise ValueError(
                f"An arena holds numbers in shapes without negative sizes, not {dtype} in {sizes}."
            )
        size = math.prod(sizes) * np.dtype(dtype).itemsize
        while self._offset + size > len(self._blocks[self._block]):
            self._block = self._block + 1
            self._offset = 0
            if self._block == len(self._blocks):
                spare = min(max(self.used // 2, _FIRST_BLOCK), _LARGEST_SPARE_BLOCK)
                self._blocks.append(aligned_bytes(max(size, spare)))
        memory = self._blocks[self._block][self._offset : self._offset + size]
        memory[:] = 0
        self._offset += round_up(size, ALIGNMENT)
        self.used += round_up(size, ALIGNMENT)
        return memory.view(dtype).reshape(sizes)
