"""An input file's cells in the output: as they were written, and never as a spreadsheet's formula."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from thinned.tabular.reading import Options, Table, open_table
from thinned.tabular.schema import Schema

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?)?")


def as_text(label: object) -> str:
    """With a leading apostrophe where a spreadsheet would run it. Numbers and lone signs are safe."""
    text = str(label)
    return "'" + text if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _place(table: Table, name: str) -> int:
    places = table.places(name)
    if len(places) > 1:
        raise ValueError(f"Several columns are named {name!r}. Give --copy the position of one, from 1.")
    if places:
        return places[0]
    if name.casefold() == "last":
        return len(table.names) - 1
    if name.isdecimal() and 1 <= int(name) <= len(table.names):
        return int(name) - 1
    raise table.lacks(name)


def _written(column: "pd.Series[Any]") -> list[str]:
    """Only Parquet has typed cells here. One gap makes floats of its whole numbers."""
    texts = column.astype(str)
    if column.dtype.kind == "f":
        texts = texts.str.removesuffix(".0")
    return ["" if is_gap else as_text(text) for text, is_gap in zip(texts, column.isna(), strict=True)]


def copied_columns(
    wanted: Sequence[str], schema: Schema, source: Mapping[str, Any], path: Path, options: Options
) -> tuple[list[str], Iterator[pd.DataFrame]]:
    """Their names, and their cells in the chunks of `read_like`. An absent column raises ValueError."""
    used = [schema.names[k] for k in schema.used]
    may_lack_header = not source.get("has_header", True)
    # As `read_like` opens it, or the rows would not be the same.
    table = open_table(
        path, options, used, may_lack_header, source.get("sheet"), wanted, source.get("encoding")
    )
    places = list(dict.fromkeys(_place(table, name) for name in wanted))

    def chunks() -> Iterator[pd.DataFrame]:
        while True:
            with warnings.catch_warnings(action="ignore"):  # `read_like` gives the same ones
                chunk = next(table.chunks, None)
            if chunk is None:
                return
            yield pd.DataFrame({k: _written(chunk[k]) for k in places}, dtype=object)

    return [as_text(table.names[k]) for k in places], chunks()
