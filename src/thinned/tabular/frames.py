"""The columns of an array, a list of rows, or a pandas, polars or Arrow frame."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from thinned.tabular.values import Array

Vector = Any  # one column: a NumPy array or one of pandas' extension arrays


class Frame(NamedTuple):
    names: list[str]  # an array's are "0", "1" and so on
    columns: Sequence[Vector] | Array
    rows: int
    row_numbers: Sequence[int] | None = None  # for messages about a file


def listed(vector: Vector) -> list[Any]:
    """The cells as Python objects. pandas' own `tolist` is slow on what Arrow holds."""
    if isinstance(vector, pd.arrays.ArrowExtensionArray):
        return list(vector.__arrow_array__().to_pylist())
    if isinstance(vector, pd.Categorical):
        names = listed(vector.categories.array) if len(vector.categories) < 50 else vector.categories
        return [names[code] if code >= 0 else None for code in vector.codes.tolist()]
    return list(vector.tolist())


def numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


def _from_narwhals(series: Any) -> Vector:
    if series.dtype in (nw.Categorical, nw.Enum):
        return pd.Categorical(series.to_list())
    if series.dtype.is_nested() or series.dtype == nw.Time:
        return np.fromiter(series.to_list(), object)
    return series.to_numpy()


def _matrix(X: Any) -> Array:
    matrix = np.asarray(X)
    if isinstance(X, list | tuple) and matrix.dtype.kind == "U":
        matrix = np.array(X, object)  # or NumPy would make text of the numbers too
    if matrix.ndim != 2:
        raise ValueError(
            f"X needs rows and columns, but its shape is {matrix.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if np.ma.is_masked(X):
        blank = {"f": np.nan, "M": np.datetime64("NaT"), "m": np.timedelta64("NaT")}.get(matrix.dtype.kind)
        matrix = matrix.astype(object) if blank is None else matrix.copy()
        matrix[np.ma.getmaskarray(X)] = blank
    return matrix


def frame_of(X: Any) -> Frame:
    """No cells are copied where the library allows it. What is not a table raises ValueError."""
    if isinstance(X, Frame):
        return X
    if isinstance(X, pd.DataFrame):
        # A Series for each column would cost more than all the rest of a one-row prediction.
        return Frame(list(map(str, listed(X.columns.array))), list(X._iter_column_arrays()), len(X))
    if not isinstance(X, np.ndarray):
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            return Frame(list(frame.columns), list(map(_from_narwhals, frame.iter_columns())), len(frame))
    matrix = _matrix(X)
    return Frame(numbered(matrix.shape[1]), matrix.T, len(matrix))


def frame_of_chunk(chunk: pd.DataFrame, names: Sequence[str], places: Sequence[int]) -> Frame:
    """Those columns of a file's chunk, under those names."""
    columns = frame_of(chunk).columns
    return Frame(list(names[: len(places)]), [columns[k] for k in places], len(chunk), chunk.index)
