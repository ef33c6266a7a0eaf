"""Read the columns of a Parquet file, with their types."""

import base64
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pandas.core.arrays.arrow.extension_types  # It teaches Arrow the periods and intervals of pandas.
import pyarrow as pa
from pyarrow import parquet

from thinned.tabular.frames import Vector, vector_of
from thinned.tabular.io.records import text_of, tidy

_UNNAMED_INDEX = "__index_level_"
_BUFFER_BYTES = 1 << 16  # Each column has such a buffer. Without it, a whole row group is read at once.


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[parquet.ParquetFile]:
    try:
        with parquet.ParquetFile(
            path,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's 9999-12-31 wraps round to 1816.
            page_checksum_verification=True,
        ) as file:
            yield file
    except (pa.ArrowException, OSError, ValueError, LookupError, OverflowError) as error:
        cause = tidy(str(error))
        raise ValueError(f"{path} is not a readable Parquet file ({cause}). Write it again.") from None


def _range_indexes(file: parquet.ParquetFile) -> dict[str, range]:
    """pandas stores a named index of evenly spaced integers in its metadata, and not as a column."""
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    named = [index for index in indexes if isinstance(index, dict) and index["name"] is not None]
    ranges = {str(index["name"]): range(index["start"], index["stop"], index["step"]) for index in named}
    return {
        name: values
        for name, values in ranges.items()
        if len(values) == file.metadata.num_rows and name not in file.schema_arrow.names
    }


def _categorical_names(file: parquet.ParquetFile) -> set[str]:
    """Arrow restores only categories of text, but the schema that the writer stored names them all."""
    stored = (file.metadata.metadata or {}).get(b"ARROW:schema")
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))) if stored else []
    return {field.name for field in schema if pa.types.is_dictionary(field.type)}


def _cells(column: pa.Array, is_categorical: bool) -> Vector:
    cells = vector_of(column)
    if pa.types.is_decimal(column.type):  # A whole number may be a key, which a float would round.
        numbers = (
            None if cell is None else int(cell) if cell == int(cell) else float(cell) for cell in cells
        )
        cells = np.fromiter(numbers, object)
    elif cells.dtype == object and not pa.types.is_boolean(column.type):
        cells = np.fromiter((None if cell is None else text_of(cell) for cell in cells), object)
    return pd.Categorical(cells) if is_categorical else cells


def names_of(path: Path) -> list[str]:
    with _opened(path) as file:
        stored = [name for name in file.schema_arrow.names if not name.startswith(_UNNAMED_INDEX)]
        return [*stored, *_range_indexes(file)]


def frames_of(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    """Yield chunks of at most that many rows, numbered from 1. The columns' labels are their indices."""
    with _opened(path) as file:
        categorical = _categorical_names(file)
        indexes = _range_indexes(file).values()
        start = 0
        for batch in file.iter_batches(rows, use_threads=False):
            batch.validate(full=True)  # A damaged page may hold indices that are out of bounds.
            stop = start + batch.num_rows
            columns = [
                _cells(column, name in categorical)
                for name, column in zip(batch.schema.names, batch.columns, strict=True)
                if not name.startswith(_UNNAMED_INDEX)
            ]
            columns += [np.array(index[start:stop]) for index in indexes]
            yield pd.DataFrame(dict(enumerate(columns)), range(start + 1, stop + 1))
            start = stop
        if start != file.metadata.num_rows:
            raise ValueError(f"it has {start:,} of its {file.metadata.num_rows:,} rows")
