"""The columns of a Parquet file, with their types."""

import base64
import contextlib
import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from arro3.core import Array, DataType, Schema, Table
from arro3.io import read_parquet, write_ipc_stream

from thinned.tabular.io.records import text_of

# In the footer's Thrift: a column of type 3, perhaps a length, a repetition, and the start of its name.
_INT96 = re.compile(rb"\x15\x06(?:\x15.\x15|\x25).\x18(?:[\x80-\xff].|(.))", re.DOTALL)


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:  # arro3 raises plain Exceptions, and panics, which have no public class
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise ValueError(f"{path} is not a readable Parquet file ({error}). Write it again.") from None


def _footer(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(-8, io.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        if file.read() != b"PAR1":
            raise ValueError("its end is missing")
        file.seek(-8 - size, io.SEEK_END)
        return file.read(size)


@contextlib.contextmanager
def _in_microseconds(path: Path) -> Iterator[Path]:
    """The file, or a copy whose footer asks for INT96 timestamps in microseconds.

    arro3 has no option for it, and in nanoseconds Spark's 9999-12-31 wraps round to 1816.
    """
    footer = _footer(path)
    names = {footer[m.end() : m.end() + ord(m[1])] for m in _INT96.finditer(footer) if m[1]}
    if not names:
        yield path
        return
    schema = read_parquet(path).schema
    fields = [schema.field(k) for k in range(len(schema))]
    fields = [
        f.with_type(DataType.timestamp("us"))
        if f.name.encode() in names and DataType.is_timestamp(f.type)
        else f
        for f in fields
    ]
    stream = io.BytesIO()
    write_ipc_stream(Table.from_batches([], schema=Schema(fields)), stream)
    hint = base64.b64encode(stream.getvalue())
    length = bytes([*(len(hint) >> shift & 127 | 128 for shift in (0, 7, 14)), len(hint) >> 21])
    footer = footer[:-1] + b"\x09\x0a\x1c\x18\x0cARROW:schema\x18" + length + hint + b"\0\0"  # as field 5
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copyfile(path, Path(folder, "table")))
        with copy.open("ab") as end:
            end.write(footer + len(footer).to_bytes(4, "little") + b"PAR1")
        yield copy


def _values(column: Array) -> object:
    kind = column.type
    if DataType.is_dictionary(kind) and kind.value_type:
        return pd.Categorical(_values(column.cast(kind.value_type)))
    if DataType.is_date(kind):
        return _values(column.cast(DataType.timestamp("ms")))
    if DataType.is_timestamp(kind) or DataType.is_duration(kind):
        ticks = [-(2**63) if tick is None else tick for tick in column.cast(DataType.int64()).to_pylist()]
        if DataType.is_duration(kind):
            return np.array(ticks).view(f"m8[{kind.time_unit}]") / np.timedelta64(1, "D")
        times = pd.DatetimeIndex(np.array(ticks).view(f"M8[{kind.time_unit}]"))
        return times.tz_localize("UTC").tz_convert(kind.tz) if kind.tz else times
    if DataType.is_decimal(kind):
        return _values(column.cast(DataType.float64()))
    if DataType.is_integer(kind) or DataType.is_floating(kind) or DataType.is_boolean(kind):
        if not column.null_count:
            return np.array(column.to_numpy())
        numbers = np.array(column.to_pylist(), float)
        if DataType.is_floating(kind) or (DataType.is_integer(kind) and not (abs(numbers) > 2**53).any()):
            return numbers
    return np.array([None if value is None else text_of(value) for value in column.to_pylist()], object)


def names_of(path: Path) -> list[str]:
    with _refusing(path):
        _footer(path)
        return [name for name in read_parquet(path).schema.names if not name.startswith("__index_level_")]


def frames_of(path: Path, rows: int) -> Iterator[pd.DataFrame]:
    start = 1
    with _refusing(path), _in_microseconds(path) as source:
        for batch in read_parquet(source, batch_size=rows):
            places = [k for k, name in enumerate(batch.schema.names) if not name.startswith("__index_level_")]
            columns = {place: _values(batch.column(k)) for place, k in enumerate(places)}
            yield pd.DataFrame(columns, range(start, start + batch.num_rows))
            start += batch.num_rows
