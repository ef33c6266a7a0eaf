"""Layers for indices: a table of vectors, and joining each row's vectors."""

import math

import numpy as np

from thinned.autograd.parameter import EmbeddingWeight
from thinned.autograd.variable import Operand, Variable, index_array, record
from thinned.kernels.matrix import Array
from thinned.nn.init import normal
from thinned.nn.linear import Initialiser
from thinned.nn.module import MAX_WEIGHTS, Module, unit_count
from thinned.planner import lookups, shapes


class Embedding(Module):
    """A table of `n` vectors: `weight[indices]`, as in PyTorch.

    A step costs as much as the batch's indices, however long the table is.

    Parameters
    ----------
    n : int
        The number of vectors.
    width : int
        The length of each vector.
    init : callable, default=None
        `init(width, n)` gives the table. Without it, the table is standard normal.

    Attributes
    ----------
    weight : Parameter of shape (n, width)
        The learned vectors.

    Raises
    ------
    ValueError
        An index is not a whole number from 0 to n - 1, or the table is over the limit.

    Notes
    -----
    The input has shape (...), and the output has shape (..., width).

    Examples
    --------
    >>> nn.Embedding(10, 4)([[1, 2, 9]]).shape
    (1, 3, 4)
    """

    def __init__(self, n: int, width: int, init: Initialiser | None = None) -> None:
        if init is not None and not callable(init):
            raise TypeError(
                f"init must be a function, got {init!r}. Embedding has no padding_idx: multiply its output "
                "by (indices != padding)[..., None]."
            )
        n = unit_count("n", n)
        width = unit_count("width", width)
        if n * max(width, 16) > MAX_WEIGHTS:  # rows are padded, on some CPUs to 16
            raise ValueError(
                f"A table of {n:,} by {width:,} is over the limit of {MAX_WEIGHTS:,} weights. Shrink it."
            )
        self.weight = EmbeddingWeight(init(width, n) if init else normal(1.0, n, width))
        if self.weight.shape != (n, width):
            raise ValueError(f"init must give weights of shape {(n, width)}, not {self.weight.shape}.")

    @property
    def n(self) -> int:
        """The number of vectors."""
        return self.weight.dims[0]

    @property
    def width(self) -> int:
        """The length of each vector."""
        return self.weight.dims[1]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "weight" and not isinstance(value, EmbeddingWeight):
            raise TypeError(
                "weight takes another Embedding's weight. To set its values, assign to weight.data."
            )
        super().__setattr__(name, value)

    def _argument(self, x: Operand) -> Operand:
        return x

    def _checked(self, given: Operand) -> Array:
        if isinstance(given, Variable) or np.asarray(given).dtype.kind == "f":
            given = index_array(given if isinstance(given, Variable) else Variable(given))
        indices = np.asarray(given)
        if indices.dtype.kind not in "iu":
            raise ValueError(f"{self!r} takes whole numbers, not {indices.dtype}. Number the values from 0.")
        wide = indices.astype(np.uint64)  # a negative index becomes a very large one
        if wide.size and wide.max() >= self.n:
            raise ValueError(
                f"The index {indices[wide >= self.n][0]} is out of range: {self!r} takes 0 to {self.n - 1}."
            )
        return indices.astype(np.int32, order="C")

    def forward(self, x: Operand) -> Variable:
        indices = self._checked(x)
        operands = Variable.owning(indices.reshape(-1)), self.weight
        return record(lookups.embed, operands, (*indices.shape, self.width))


class Flatten(Module):
    """Joins all axes but the first, such as a row's embeddings before a `Linear`.

    Notes
    -----
    The input has shape (rows, ...), and the output has shape (rows, the product of the other sizes).

    Examples
    --------
    >>> nn.Flatten()(np.ones((8, 3, 4))).shape
    (8, 12)
    """

    pure = True

    def forward(self, x: Variable) -> Variable:
        dims = x.dims if x.ndim == 2 else (len(x), math.prod(x.shape[1:]))
        return record(shapes.reshape, (x,), dims)
