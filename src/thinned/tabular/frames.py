"""Get the columns of an array, a list of rows, or any kind of data frame."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from thinned.tabular.parsed import Array

Vector = Any  # It is one column, as a NumPy array or a pandas extension array.


class Frame(NamedTuple):
    names: list[str]  # An array's columns are named "0", "1" and so on.
    columns: Sequence[Vector] | Array
    rows: int
    row_numbers: Sequence[int] | None = None  # Messages about a file cite these.


def listed(vector: Vector) -> list[Any]:
    """Return the cells as Python objects. pandas' own `tolist` is slow on what Arrow holds."""
    if isinstance(vector, pd.arrays.ArrowExtensionArray):
        return list(vector.__arrow_array__().to_pylist())
    if isinstance(vector, pd.Categorical):
        names = listed(vector.categories.array) if len(vector.categories) < 50 else vector.categories
        return [names[code] if code >= 0 else None for code in vector.codes.tolist()]
    return list(vector.tolist())


def numbered(count: int) -> list[str]:
    return list(map(str, range(count)))


def vector_of(column: pa.Array) -> Vector:
    """Return an Arrow column as pandas would hold it, with every digit of its integers."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        values = vector_of(column.dictionary)
        indices = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return pd.Categorical(pd.api.extensions.take(values, indices, allow_fill=True))
    if pa.types.is_integer(kind) and column.null_count:  # Floats would round long keys.
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), np.array(column.is_null()))
    is_typed = pa.types.is_primitive(kind) and not (pa.types.is_time(kind) or pa.types.is_interval(kind))
    if is_typed or kind in (pa.string(), pa.large_string()) or _is_period(kind):
        series = column.to_pandas(date_as_object=False)
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
    return np.fromiter(column.to_pylist(), object)


def _is_period(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ExtensionType) and kind.extension_name == "pandas.period"


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    vectors = [vector_of(column.combine_chunks()) for column in table.columns]
    frame = pd.DataFrame(dict(enumerate(vectors)), range(table.num_rows), copy=False)
    frame.columns = table.column_names  # Names may repeat, so they cannot be the keys.
    return frame


def _from_polars(series: Any) -> Vector:
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # Arrow has no such types.
        return np.fromiter(series.to_list(), object)
    return vector_of(series.to_arrow())


def _from_columns(columns: Mapping[Any, Any]) -> pd.DataFrame:
    # A list stays as objects, since pandas would make floats of integers that stand beside None.
    lists = {name: np.fromiter(cells, object) for name, cells in columns.items() if isinstance(cells, list)}
    try:
        return pd.DataFrame({**columns, **lists})
    except ValueError:
        raise ValueError(
            "The columns of X must each have one cell for each row. If X is a single row, pass [X]."
        ) from None


def _named_cells(row: Any) -> dict[Any, Any] | None:
    """Return the cells of a dict, a Series, a named tuple or a NumPy record. Other rows have no names."""
    if isinstance(row, Mapping | pd.Series):
        return dict(row.items())
    names = row.dtype.names if isinstance(row, np.void) else getattr(row, "_fields", None)
    return dict(zip(names, row, strict=True)) if names else None


def as_pandas(X: Any) -> Any:
    """Return a pandas frame if X has column names, and otherwise X itself. A stream is read to its end."""
    if isinstance(X, pd.DataFrame) or sparse.issparse(X):  # SciPy's dok_array is a dict.
        return X
    if isinstance(X, np.ndarray):
        if not X.dtype.names:
            return X
        native = X.astype(X.dtype.newbyteorder("="))  # pandas cannot index the other byte order.
        return _from_columns({name: native[name] for name in X.dtype.names})
    if isinstance(X, Mapping):
        return _from_columns(X)
    if isinstance(X, list | tuple):
        if not X or _named_cells(X[0]) is None:
            return X
        rows = list(map(_named_cells, X))
        if None in rows:
            raise ValueError(f"Row {rows.index(None)} of X has no names for its cells. Give all rows names.")
        return pd.DataFrame(rows, dtype=object)
    if len(getattr(X, "shape", ())) == 1:  # A Series offers an Arrow stream too.
        return X
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame):
        return pd.DataFrame({series.name: _from_polars(series) for series in X.get_columns()}, copy=False)
    if hasattr(X, "__arrow_c_stream__"):
        return _from_arrow(pa.RecordBatchReader.from_stream(X).read_all())
    if hasattr(X, "__dataframe__"):
        from pyarrow import interchange

        return _from_arrow(interchange.from_dataframe(X))
    if "columns" in dir(X):  # To ask a lazy frame for its columns would start work.
        raise ValueError(
            f"X is a {type(X).__name__}, whose columns cannot be read by name. Make it a pandas, polars "
            "or Arrow frame first, as with X.collect() or X.compute()."
        )
    return X


def _matrix(X: Any) -> Array:
    matrix = np.asarray(X)
    if isinstance(X, list | tuple) and matrix.dtype.kind == "U":
        matrix = np.array(X, object)  # Otherwise NumPy would turn the numbers into strings too.
    if matrix.ndim != 2:
        raise ValueError(
            f"X needs rows and columns, but its shape is {matrix.shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if np.ma.is_masked(X):
        blank = {"f": np.nan, "M": "NaT", "m": "NaT"}.get(matrix.dtype.kind)
        matrix = matrix.astype(object) if blank is None else matrix.copy()
        matrix[np.ma.getmaskarray(X)] = blank
    return matrix


def frame_of(X: Any) -> Frame:
    """Return X's columns, without a copy where possible. Raise ValueError if X is not a table."""
    if isinstance(X, Frame):
        return X
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame):
        # A Series for each column would cost more than all the rest of a one-row prediction.
        return Frame(list(map(str, listed(X.columns.array))), list(X._iter_column_arrays()), len(X))
    matrix = _matrix(X)
    return Frame(numbered(matrix.shape[1]), matrix.T, len(matrix))


def frame_of_chunk(chunk: pd.DataFrame, names: Sequence[str], indices: Sequence[int]) -> Frame:
    """Return the chunk's columns at `indices`, under `names`."""
    columns = frame_of(chunk).columns
    return Frame(list(names[: len(indices)]), [columns[k] for k in indices], len(chunk), chunk.index)
