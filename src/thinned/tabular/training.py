"""Read a training file: its schema and values, its target, and a record of its source."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.number import amounts
from thinned.tabular.frames import Frame, frame_of_chunk
from thinned.tabular.io import Options, TableFile, open_table, without_totals
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array
from thinned.tabular.schema import ReadTable, Schema
from thinned.tabular.targets import read_target, read_weights

MAX_CELLS = 500_000_000


class Training(NamedTuple):
    table: ReadTable
    y: Array  # It holds floats, or labels as they were spelled.
    task: str  # It is "classification" or "regression".
    source: dict[str, Any]  # This plain data becomes an estimator's `source_`.
    remarks: list[str]  # They may quote the file, so they are shown and not saved.
    row_numbers: Array  # These are the rows' numbers in the file.
    groups: Array | None = None  # It has a code for each row.
    times: Array | None = None  # It has a number for each row, or days since 1970.
    weights: Array | None = None


def _index(table: TableFile, name: str, last: int) -> int:
    index = table.index(name, last)
    if table.header_is_like_data and not table.indices(name):
        raise ValueError(
            "The first row looks like data. If it is, pass --no-header. If it is the header, give the "
            f"column's name, {table.names[index]!r}, in place of {name!r}, or give the --header-row."
        )
    return index


def _whole(table: TableFile) -> pd.DataFrame:
    if twice := [name for name, count in Counter(table.names).items() if count > 1]:
        cure = "pass --no-header if the first row is data" if table.header_is_like_data else "remove it"
        raise ValueError(f"Two columns are named {twice[0]!r}. Rename one, or {cure}.")
    chunks = []
    size = 0
    for chunk in table.chunks:
        chunks.append(chunk)
        if (size := size + chunk.size) > MAX_CELLS:
            raise ValueError(f"The file is over the limit of {MAX_CELLS:,} cells for training. Use a sample.")
    if not chunks:
        raise ValueError("The file has a header and no rows. Give one with a row for each sample.")
    frame = pd.concat(chunks)
    # Chunks with different categories lose their type when they are joined.
    categories = dict.fromkeys(chunks[0].select_dtypes("category"), "category")
    return frame.astype(categories) if categories else frame


def _groups(column: Frame, choices: Choices) -> Array:
    """The spellings of one category are one group, and so are the rows without any."""
    cells = Cells(column.names[0], column.columns[0], choices.missing)
    spelled = cells.categories(cells.name in choices.category)
    codes, distinct = pd.factorize(np.array(spelled, object))
    if len(distinct) < 2:
        raise ValueError(
            f"Every row has the same {cells.name!r}, so no group can be held out. Choose another."
        )
    return np.asarray(codes[cells.codes])


def _times(column: Frame, choices: Choices) -> Array:
    name = column.names[0]
    schema, values = Schema.learn(column, choices.among(()))
    if not schema.used:  # It looks like row numbers. Keeping it at once would keep a sentinel too.
        schema, values = Schema.learn(column, choices.among(())._replace(keep=(name,)))
    if not schema.columns[0].is_ordered:
        raise ValueError(f"--time needs dates or numbers that differ, and {name!r} has none. Choose another.")
    times = values.numbers[:, 0]
    if np.isnan(times).any():
        assert column.row_numbers is not None
        row = column.row_numbers[int(np.isnan(times).argmax())]
        raise ValueError(f"Row {row} has no time in {name!r}. Fill it in, or pass --skip-rows {row}-{row}.")
    return times


def _constraints(schema: Schema, directions: Sequence[tuple[str, int]]) -> dict[str, int]:
    """Return each constrained column's direction, and add it to the column's note."""
    constraints = dict(directions)
    for name, sign in directions:
        if constraints[name] != sign:
            raise ValueError(f"{name!r} cannot be both --increasing and --decreasing. Choose one.")
    for name, sign in constraints.items():
        word = "increasing" if sign > 0 else "decreasing"
        if name not in schema.names:
            raise ValueError(f"{name!r} is the target, so it cannot be --{word}. Name another column.")
        spec = schema.columns[schema.names.index(name)]
        if not spec.is_used:
            raise ValueError(f"{name!r} is not a feature ({spec.note}), so leave out its --{word}.")
        spec.note += f"; its effect is constrained to be {word}"
    return constraints


def read_training(
    path: Path,
    target: str,
    options: Options,
    task: str | None = None,
    drop: Sequence[str] = (),
    category: Sequence[str] = (),
    keep: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    directions: Sequence[tuple[str, int]] = (),
) -> Training:
    """Read a training file. An ambiguity raises ValueError.

    Columns are given by name, by position from 1, or as "last".

    The `group` and `weight` columns are not features. The `time` column is one, unless it is dropped.
    `directions` pairs columns with 1 for increasing, or -1 for decreasing.
    """
    if group and time:
        raise ValueError("--group and --time each choose the rows that are held out. Give one of them.")
    expected = [] if target.casefold() == "last" else [target]
    table = open_table(path, options, expected)
    names = table.names
    whole = _whole(table)
    last = len(names) - 1
    while last and not table.has_header and not any(Cells("", whole[last].array).texts):
        last -= 1  # A separator ends each row.
    goal = _index(table, target, last)
    drop, category, keep = (
        tuple(names[_index(table, name, last)] for name in given) for given in (drop, category, keep)
    )
    if names[goal] in drop:
        raise ValueError(f"{names[goal]!r} is the target, so it cannot be dropped. Leave out that --drop.")
    group, time, weight = (
        names[_index(table, name, last)] if name else None for name in (group, time, weight)
    )
    if names[goal] in (group, time, weight):
        raise ValueError(
            f"{names[goal]!r} is the target, so it cannot be the group or the time, nor the weight. "
            "Choose another."
        )
    drop += tuple(name for name in (group, weight) if name)
    keep += (time,) if time else ()  # The time column is kept even if it counts the rows.
    whole, totals = without_totals(whole, amounts, options.data_rows())
    choices = Choices.of_file(options, table)._replace(drop=drop, category=category, keep=keep)
    aim = read_target(frame_of_chunk(whole, names, range(last + 1)), goal, task and str(task), choices)

    indices = [k for k in range(last + 1) if k != goal]
    if not indices:
        raise ValueError("No column is left to learn from: add one, or give the --separator.")
    rows = whole if aim.has.all() else whole[aim.has]
    features = frame_of_chunk(rows, [names[k] for k in indices], indices)
    schema, values = Schema.learn(features, choices.among(features.names)._replace(shown=aim.style))
    groups = times = weights = None
    if group:
        groups = _groups(frame_of_chunk(rows, [group], [names.index(group)]), choices)
        schema.columns[schema.names.index(group)].note = "the groups, whose rows are held out together"
    if time:
        times = _times(frame_of_chunk(rows, [time], [names.index(time)]), choices._replace(shown=aim.style))
        schema.columns[schema.names.index(time)].note += "; later rows are held out"
    if weight:
        weights = read_weights(
            features, features.names.index(weight), choices._replace(drop=(), shown=aim.style)
        )
        schema.columns[schema.names.index(weight)].note = "the weight of each row, and not a feature"
    schema.check_usable()
    constraints = _constraints(
        schema, [(names[_index(table, name, last)], sign) for name, sign in directions]
    )
    source = {
        "file": path.name,
        "form": table.form,
        "encoding": table.encoding,
        "separator": table.separator,
        "sheet": table.sheet,
        "has_header": table.has_header,
        "has_descriptions": table.has_descriptions,
        "rows": len(aim.y),
        "names": names[: last + 1],
        "width": len(names),
        "target": names[goal],
        "target_note": aim.note,
        "weight": weight,
        "constraints": constraints,
    }
    remarks = [*table.remarks, *totals, *aim.remarks]
    return Training(
        ReadTable(schema, values),
        aim.y,
        aim.task,
        source,
        remarks,
        rows.index.to_numpy(),
        groups,
        times,
        weights,
    )


def notes_of(schema: Schema, source: Mapping[str, Any] | None) -> list[list[str]]:
    """Return each column's name and note, including the target's. A `source` covers the whole file."""
    if source and "notes" in source:
        return list(source["notes"])
    notes = [[spec.name, spec.note] for spec in schema.columns]
    if source:
        notes.insert(source["names"].index(source["target"]), [source["target"], source["target_note"]])
    return notes


def describe(schema: Schema, source: Mapping[str, Any] | None) -> Iterator[str]:
    """Yield lines that say how a table was read. `source` is None for a model fitted in Python."""
    if source:
        yield f"{source['file']} ({source['form']}): {source['rows']:,} rows"
    notes = notes_of(schema, source)
    width = min(40, max(len(name) for name, _ in notes))
    yield from (f"  {name:<{width}}  {note}" for name, note in notes)
    yield from (source or {}).get("remarks", ())
