"""A table after reading: every column as numbers or as text, whatever file or frame it came from."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
UNSEEN = -1  # the code of a category that is not among its column's levels


class Values(NamedTuple):
    """`numbers` is (rows, columns) in float64, with a column for each `ColumnSpec`.

    | Kind of column | It holds |
    |---|---|
    | number | the number, or NaN |
    | date | days since 1970 in UTC, or NaN |
    | category | the place among the spec's `levels`, or UNSEEN |
    | any other | 0. Unless the column is unused, `texts` has its cells under its place, with "" for none. |

    For a SciPy sparse matrix, `numbers` is that matrix.
    """

    numbers: NDArray[np.float64]
    texts: Mapping[int, NDArray[np.object_]] = {}

    @property
    def rows(self) -> int:
        return int(self.numbers.shape[0])

    def take(self, rows: Array | slice) -> "Values":
        return Values(self.numbers[rows], {column: cells[rows] for column, cells in self.texts.items()})
