"""A file's columns, matched to those that an estimator was fitted on and read in the same way."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinned.tabular.encoding import Encoder
from thinned.tabular.fields import Cells, Field, settle_styles
from thinned.tabular.reading import Options, Table, open_table, tidy


def source_of(estimator: Any) -> dict[str, Any]:
    """Its `source_`, or for one fitted in Python, as much of that as its encoder knows."""
    if source := getattr(estimator, "source_", None):
        return dict(source)
    encoder = estimator.encoder_
    if isinstance(encoder, Encoder):
        # The encoder takes a column of booleans for numbers.
        fields = [
            Field(
                c.name, c.kind, missing=list(c.blanks), truths=c.kind == "number", exact=c.kind == "category"
            )
            for c in encoder.columns
        ]
        for levels in encoder.levels:
            if levels.part is None:
                fields[levels.column].levels = levels.names
    else:
        fields = [Field(str(k), "number") for k in range(estimator.n_features_in_)]
    return {
        "names": [field.name for field in fields],
        "fields": [dataclasses.asdict(field) for field in fields],
        "by_position": not hasattr(estimator, "feature_names_in_"),
    }


def _by_position(table: Table, source: dict[str, Any], used: list[str]) -> list[int]:
    if table.header_is_like_data:
        raise ValueError("The first row looks like data. If it is, pass --no-header.")
    every = source["names"]
    layouts = [every, [name for name in every if name != source.get("target")], used]
    padded = every + [""] * (source.get("width", 0) - len(every))  # a separator ended each row
    for layout in [*layouts, padded]:
        if len(layout) == len(table.names):
            places = {name: k for k, name in enumerate(layout)}
            return [places[name] for name in used]
    counts = " or ".join(map(str, sorted(set(map(len, layouts)))))
    raise ValueError(f"The file has {len(table.names)} columns. Give it {counts}, in the order of training.")


def _by_name(table: Table, source: dict[str, Any], used: list[str]) -> list[int]:
    # In another letter case, a name may be that of another column, or of a target that is not on record.
    alike = Counter(name.casefold() for name in source["names"] if "target" in source)
    places = [table.places(name, any_case=alike[name.casefold()] == 1) for name in used]
    for name, count in Counter(map(tidy, used)).items():
        if count > 1:
            raise ValueError(f"A file cannot tell apart the model's columns named {name!r}. Rename one.")
    for name, found in zip(used, places, strict=True):
        if not found:
            raise table.lacks(name)
        if len(found) > 1:
            raise ValueError(f"Two columns are named {name!r}. Rename or remove one.")
    return [found[0] for found in places]


def _read(field: Field, cells: Cells) -> Any:
    values = field.read(cells)
    # A workbook that shows 12% holds 0.12.
    if field.unit == "%" and "%" not in "".join(cells.words) and 0 < np.abs(np.nan_to_num(values)).max() <= 1:
        raise ValueError(
            f"Column {field.name!r} held percentages in training, and now has only numbers up to 1, which "
            "may be shares. Write them with a % sign, in a CSV file."
        )
    return values


def read_like(source: dict[str, Any], path: Path, options: Options) -> Iterator[pd.DataFrame]:
    """The file's rows in typed chunks. A file that lacks a column is refused before the first."""
    fields = [Field(**saved) for saved in source["fields"]]
    used, had_header = [field.name for field in fields], source.get("has_header", True)
    table = open_table(path, options, used, may_lack_header=not had_header)
    unnamed = source.get("by_position") or not table.has_header
    if not had_header and not all(map(table.places, used)):  # Parquet always has names
        unnamed = True
    places = _by_position(table, source, used) if unnamed else _by_name(table, source, used)
    # Styles go with the program that wrote a file, so this file's own cells come first.
    same_separator = table.separator == source.get("separator")
    usual = {field.name: field.style for field in fields if field.kind == "date" or same_separator}
    for field in fields:
        field.style = None
    missing = [*source.get("missing", ()), *options.missing]

    def typed(chunk: pd.DataFrame) -> pd.DataFrame:
        columns = [
            (f, Cells(chunk[k], missing + f.missing, f.truths, f.exact))
            for f, k in zip(fields, places, strict=True)
        ]
        settle_styles(columns, options, table.separator, usual)
        return pd.DataFrame({k: _read(*column) for k, column in enumerate(columns)})

    return map(typed, table.chunks)
