"""A parsed table holds every column as numbers or as text, whatever file or frame it came from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensor = Any  # It is an `export.graph.Value`, whose package lies above this one and needs onnx.
UNSEEN = -1  # This is the code of a category that is not among its column's levels


class Values(NamedTuple):
    """`numbers` is (rows, columns) in float64 and C order, with a column for each `ColumnSpec`.

    It may be the user's own array, so nothing may write to it.

    | The column | It holds |
    |---|---|
    | `is_ordered` | a number, such as days since 1970 for a date, or NaN |
    | `is_categorical` | the index among the spec's `levels`, or UNSEEN |
    | `is_text` | 0, and `texts` has its cells under its index, with "" for none |
    | is not used | 0 |

    For a SciPy sparse matrix, `numbers` is that matrix.
    """

    numbers: NDArray[np.float64]
    texts: Mapping[int, NDArray[np.object_]] = {}

    @property
    def rows(self) -> int:
        return int(self.numbers.shape[0])

    def column(self, index: int) -> Array:
        return self.texts[index] if index in self.texts else self.numbers[:, index]

    def take(self, rows: Array | slice) -> "Values":
        return Values(self.numbers[rows], {column: cells[rows] for column, cells in self.texts.items()})
