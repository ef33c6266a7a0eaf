"""Match a file's columns to an estimator's features, and parse them as in training."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular.columns.cells import Cells
from thinned.tabular.frames import Frame, frame_of_chunk, numbered
from thinned.tabular.io import Options, TableFile, open_table, tidy
from thinned.tabular.options import Choices
from thinned.tabular.parsed import UNSEEN, Values
from thinned.tabular.schema import Schema


class Chunk(NamedTuple):
    """A chunk holds consecutive rows of a file."""

    values: Values
    copied: pd.DataFrame  # It has the columns to copy, as they were written.


class Matched(NamedTuple):
    copied_names: list[str]
    chunks: Iterator[Chunk]


def _by_position(table: TableFile, schema: Schema, source: Mapping[str, Any], used: list[str]) -> list[int]:
    if table.header_is_like_data:
        raise ValueError(
            "The first row looks like data. Pass --no-header if it is data, or --header-row if not."
        )
    every = source.get("names", schema.names)
    layouts = [every, [name for name in every if name != source.get("target")], schema.names, used]
    padded = every + [""] * (source.get("width", 0) - len(every))  # A separator ended each row.
    for layout in [*layouts, padded]:
        if len(layout) == len(table.names):
            indices = {name: k for k, name in enumerate(layout)}
            return [indices[name] for name in used]
    counts = " or ".join(map(str, sorted(set(map(len, layouts)))))
    raise ValueError(f"The file has {len(table.names)} columns. Give it {counts}, in the order of training.")


def _by_name(table: TableFile, source: Mapping[str, Any], used: list[str]) -> list[int]:
    # In another letter case, a name may be that of another column, or of a target that is not on record.
    alike = Counter(name.casefold() for name in source.get("names", ()))
    indices = []
    for name, count in Counter(map(tidy, used)).items():
        if count > 1:
            raise ValueError(f"A file cannot tell apart the model's columns named {name!r}. Rename one.")
        found = table.indices(name)
        if not found or (table.names[found[0]] != name and alike[name.casefold()] != 1):
            raise table.lacks(name)
        if len(found) > 1:
            raise ValueError(f"Two columns are named {name!r}. Rename or remove one.")
        indices.append(found[0])
    return indices


def _check(schema: Schema, frame: Frame, values: Values, warned: set[int]) -> None:
    """Refuse fractions in place of percentages, and warn once for each column with an unseen category."""
    for k, vector in zip(schema.used, frame.columns, strict=True):
        spec = schema.columns[k]
        numbers = values.numbers[:, k]
        # A workbook that shows 12% holds 0.12.
        may_be_shares = "%" in spec.units and 0 < np.abs(np.nan_to_num(numbers)).max() <= 1
        if may_be_shares and "%" not in "".join(Cells(spec.name, vector).words):
            raise ValueError(
                f"Column {spec.name!r} held percentages in training, and now has only numbers up to 1, which "
                "may be fractions. Write them with a % sign, in a CSV file."
            )
        if spec.is_categorical and k not in warned and (numbers == UNSEEN).any():
            cells = Cells(spec.name, vector, row_numbers=frame.row_numbers)
            unseen = np.zeros(len(cells.texts), bool)
            unseen[cells.codes[numbers == UNSEEN]] = True
            if unseen[cells.given].any():
                warned.add(k)
                row, text = cells.where(unseen[cells.given])
                warnings.warn(
                    f"Row {row} of column {spec.name!r} has {text!r}, which was rare or absent in training. "
                    "It is treated as an unseen category. Check its spelling.",
                    stacklevel=1,
                )


def read_like(
    schema: Schema,
    source: Mapping[str, Any] | None,
    path: Path,
    options: Options,
    remark: Callable[[str], object] = lambda _: None,
    copy: Sequence[str] = (),
) -> Matched:
    """Return the file's rows in chunks. An absent column raises ValueError at once.

    `source` is the estimator's `source_`, or None if it was fitted in Python. After the last chunk,
    `remark` is told of the rows that were skipped. The columns to `copy` are given by name, by position
    from 1, or as "last".
    """
    source = source or {}
    used = [schema.names[k] for k in schema.used]
    had_header = source.get("has_header", True)
    table = open_table(
        path,
        options,
        used,
        may_lack_header=not had_header,
        preferred_sheet=source.get("sheet"),
        earlier_encoding=source.get("encoding"),
        # Only training's own second header is a reason to expect one of mere words.
        keep_doubtful=not source.get("has_descriptions"),
    )
    had_names = had_header and (bool(source) or schema.names != numbered(len(schema.names)))
    if table.has_header and (had_names or set(used) <= set(table.names)):
        indices = _by_name(table, source, used)
    else:
        indices = _by_position(table, schema, source, used)
    choices = Choices.of_file(options, table)
    copied = list(dict.fromkeys(table.index(name, len(table.names) - 1) for name in copy))
    copied_names = [table.names[k] for k in copied]
    styles: dict[Any, Any] = {}
    warned: set[int] = set()

    def read(rows: pd.DataFrame) -> Chunk:
        frame = frame_of_chunk(rows, used, indices)
        values = schema.read(frame, choices, styles)
        _check(schema, frame, values, warned)
        return Chunk(values, rows[copied].set_axis(copied_names, axis=1))

    def chunks() -> Iterator[Chunk]:
        yield from map(read, table.chunks)
        for line in table.remarks:
            remark(line)

    return Matched(copied_names, chunks())
