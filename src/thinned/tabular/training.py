"""A file as typed training data, with a record of how each column was read."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular import inference
from thinned.tabular.aliases import aliases_of, blanks_of
from thinned.tabular.fields import NOT_AVAILABLE, Array, Cells, Field, settle_styles
from thinned.tabular.reading import Options, Table, open_table

FEWEST_ROWS = 5
MAX_CELLS = 200_000_000
_MOST_LEVELS_KEPT = 2_000


class Training(NamedTuple):
    X: pd.DataFrame  # of floats, datetimes and categoricals
    y: Array  # floats, or labels as they were spelled
    task: str  # "classification" or "regression"
    source: dict[str, Any]  # plain data, for an estimator's `source_`
    spellings: list[tuple[list[str], dict[str, str]]]  # each column's `blanks` and `aliases`

    def mark(self, estimator: Any) -> None:
        """Tell an estimator that was fitted on X how the file was read, and how it spelled its values."""
        estimator.source_ = dict(self.source)
        for column, spellings in zip(estimator.encoder_.columns, self.spellings, strict=True):
            column.blanks, column.aliases = spellings


def _place(table: Table, name: str, last: int) -> int:
    if len(places := table.places(name)) > 1:
        raise ValueError(f"{name!r} may be {' or '.join(repr(table.names[k]) for k in places)}. Give one.")
    if places:
        return places[0]
    by_position = name.casefold() == "last" or (name.isdecimal() and 1 <= int(name) <= len(table.names))
    if not by_position:
        raise table.lacks(name)
    place = int(name) - 1 if name.isdecimal() else last
    if table.header_is_like_data:
        raise ValueError(
            "The first row looks like data. If it is, pass --no-header. If it is the header, give the "
            f"column's name, {table.names[place]!r}, in place of {name!r}."
        )
    return place


def _whole(table: Table) -> pd.DataFrame:
    if twice := [name for name, count in Counter(table.names).items() if count > 1]:
        cure = "pass --no-header if the first row is data" if table.header_is_like_data else "remove it"
        raise ValueError(f"Two columns are named {twice[0]!r}. Rename one, or {cure}.")
    chunks, size = [], 0
    for chunk in table.chunks:
        chunks.append(chunk)
        if (size := size + chunk.size) > MAX_CELLS:
            raise ValueError(f"The file is over the limit of {MAX_CELLS:,} cells for training. Use a sample.")
    if not chunks:
        raise ValueError("The file has a header and no rows. Give one with a row for each case.")
    frame = pd.concat(chunks)
    # Chunks with different categories lose their type when they are joined.
    return frame.astype(dict.fromkeys(chunks[0].select_dtypes("category"), "category"))


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    return any(
        re.fullmatch(r"(grand )?totals?:?|sum", str(cell).strip(), re.IGNORECASE)
        and (frame[place] == cell).sum() == 1
        for place, cell in frame.iloc[-1].items()
    )


def _in_one_case(field: Field, cells: Cells, remarks: list[str]) -> Cells:
    if field.kind != "category" or not (words := inference.usual_spellings(cells)):
        return cells
    remarks.append(
        f"In {field.name!r}, {words[0][:40]!r} in any letter case is one value (--category keeps them apart)."
    )
    return cells.respelled(words)


def _target_field(name: str, cells: Cells, task: str | None) -> Field:
    field = inference.field_of(name, cells)
    if task == "classification" and field.kind == "number":
        point, comma = cells.readings("number")
        return Field(name, "category") if (np.isnan(point) & np.isnan(comma)).any() else field
    if task == "regression" and field.kind != "number":
        if not cells.words or np.isnan(cells.readings("number")[0]).any():
            example = f", such as {cells.words[0][:40]!r}" if cells.words else ""
            raise ValueError(
                f"Regression needs numbers, and {name!r} holds others{example}. Leave out --task."
            )
        return Field(name, "number")
    if field.kind == "date" and task is None:
        raise ValueError(f"The target {name!r} holds dates. Make it a number, such as days, or a class.")
    return field if field.kind == "number" else Field(name, "category")


def _targets(
    field: Field, cells: Cells, has: Array, task: str | None, remarks: list[str]
) -> tuple[Array, str]:
    """The targets of the rows that have one, and the task."""
    values = field.read(cells, " or --task classification" * (task is None))[has]
    task = task or (inference.task_of(values) if field.kind == "number" else "classification")
    codes, distinct = pd.factorize(values)
    if len(distinct) < 2:
        raise ValueError(f"The target {field.name!r} is the same in every row. Choose another --target.")
    if task == "regression":
        return values, task
    if len(distinct) > max(inference.MOST_NUMBERED_CLASSES, has.sum() / 2):
        raise ValueError(
            f"The target {field.name!r} has {len(distinct):,} classes in {has.sum():,} rows, too many to "
            "learn. Choose another --target, or for numbers --task regression."
        )
    # A class keeps its first spelling, though 1 and 1.0 are one class.
    firsts = cells.codes[has][np.unique(codes, return_index=True)[1]]
    spelled, labels = (np.array(cells.texts, object)[k] for k in (cells.codes[has], firsts[codes]))
    if (merged := spelled != labels).any():
        remarks.append(
            f"In {field.name!r}, {labels[merged][0]!r} and {spelled[merged][0]!r} are one class "
            "(--category keeps them apart)."
        )
    return labels, task


def _note(field: Field, values: Any) -> str:
    gaps = int(pd.isna(values).sum())
    parts = [f"{len(values.categories):,} categories" if field.kind == "category" else f"{field.kind}s"]
    parts += [f"in {field.unit}"] * bool(field.unit)
    parts += {None: [], "point": [], "comma": ["decimal comma"]}.get(field.style, [str(field.style)])
    return ", ".join(parts + [f"{gaps:,} missing"] * bool(gaps))


def _target_note(y: Array, task: str) -> str:
    if task == "regression":
        return f"the target: regression, from {y.min():g} to {y.max():g}"
    labels = sorted(set(y))
    note = f"the target: classification, {len(labels):,} classes"
    if doubtful := next((label for label in labels if label.casefold() in NOT_AVAILABLE), None):
        return f"{note} ({doubtful!r} is one; --missing {doubtful!r} leaves its rows out)"
    numbered = len(labels) > 2 and all(label.lstrip("-").replace(".", "").isdigit() for label in labels)
    return note + " (for an amount, pass --task regression)" * numbered


def _features(
    columns: dict[int, tuple[Field, Cells]], kept: set[int], notes: dict[int, str]
) -> dict[int, Any]:
    """The values of the columns that are of use. `notes` gains a line for each column."""
    features = {}
    for k, (field, cells) in columns.items():
        values = field.read(cells, f", --category {field.name!r} or --drop {field.name!r}")
        reason = None
        if field.kind == "category" and k not in kept:
            reason = inference.useless_text(field.name, cells)
        elif field.kind == "number" and k not in kept:
            reason = inference.useless_numbers(field.name, values, is_alone=len(columns) == 1)
        if len(pd.unique(values)) == 1:
            notes[k] = f"left out: {'empty' if pd.isna(values).all() else 'constant'}"
        elif reason:
            notes[k] = f"left out: {reason} (--keep keeps it)"
        else:
            features[k], notes[k] = values, _note(field, values)
            if field.kind == "category":
                field.levels = values.value_counts().nlargest(_MOST_LEVELS_KEPT).index.tolist()
    if not features:
        reasons = "; ".join(f"{columns[k][0].name!r} is {notes[k]}" for k in list(columns)[:3])
        raise ValueError(f"No column is left to learn from: {reasons or 'add one, or give the --separator'}.")
    return features


def read_training(
    path: Path,
    target: str,
    options: Options,
    task: str | None = None,
    drop: Sequence[str] = (),
    category: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> Training:
    """Columns are given by name, by position from 1, or as "last"."""
    table = open_table(path, options, [] if target.casefold() == "last" else [target])
    names, frame, task = table.names, _whole(table), task and str(task)
    last = len(names) - 1
    while last and not table.has_header and not any(Cells(frame[last]).texts):  # a separator ends each row
        last -= 1
    goal = _place(table, target, last)
    dropped, forced, kept = (
        {_place(table, name, last) for name in given} for given in (drop, category, keep)
    )
    if goal in dropped:
        raise ValueError(f"{names[goal]!r} is the target, so it cannot be dropped. Leave out that --drop.")
    remarks, task = [], task or ("classification" if goal in forced else None)
    if _ends_in_totals(frame):
        remarks.append(f"Row {frame.index[-1]} holds totals, and is left out.")
        frame = frame.iloc[:-1]

    cells = Cells(frame[goal], options.missing, exact=goal in forced)
    as_spelled = goal in forced and task == "classification"
    aim = Field(names[goal], "category") if as_spelled else _target_field(names[goal], cells, task)
    cells = cells if goal in forced else _in_one_case(aim, cells, remarks)
    has = (cells.given if aim.kind == "number" else np.array(cells.texts, object) != "")[cells.codes]
    if not has.all():
        remarks.append(f"{(~has).sum():,} of {len(has):,} rows have no target, and are left out.")
    if has.sum() < FEWEST_ROWS:
        raise ValueError(
            f"Only {has.sum()} rows have a {names[goal]!r}. Training needs {FEWEST_ROWS} or more."
        )
    frame, columns = frame[has], {}
    for k in sorted(set(range(last + 1)) - dropped - {goal}):
        own = Cells(frame[k], options.missing, exact=k in forced)
        field = Field(names[k], "category", exact=True) if k in forced else inference.field_of(names[k], own)
        columns[k] = field, own if k in forced else _in_one_case(field, own, remarks)
    settle_styles([(aim, cells), *columns.values()], options, table.separator, {})
    y, task = _targets(aim, cells, has, task, remarks)
    notes = dict.fromkeys(dropped, "left out: by --drop") | {goal: _target_note(y, task)}
    features = _features(columns, kept | forced, notes)
    spellings = [
        ([], aliases_of(names[k], frame[k], values, table.form != "Parquet", remarks))
        if columns[k][0].kind == "category"
        else (blanks_of(frame[k], values), {})
        for k, values in features.items()
    ]

    source = {
        "file": path.name,
        "form": table.form,
        "rows": len(y),
        "names": names[: last + 1],
        "width": len(names),
        "target": names[goal],
        "has_header": table.has_header,
        "separator": table.separator,
        "missing": list(options.missing),
        "fields": [dataclasses.asdict(columns[k][0]) for k in features],
        "notes": [[names[k], notes[k]] for k in sorted(notes)],
        "remarks": remarks,
    }
    X = pd.DataFrame({names[k]: values for k, values in features.items()})
    return Training(X, y, task, source, spellings)


def describe(source: dict[str, Any]) -> Iterator[str]:
    """Lines that say how a file was read."""
    yield f"{source['file']} ({source['form']}): {source['rows']:,} rows"
    width = min(40, max(len(name) for name, _ in source["notes"]))
    yield from (f"  {name:<{width}}  {note}" for name, note in source["notes"])
    yield from source["remarks"]
