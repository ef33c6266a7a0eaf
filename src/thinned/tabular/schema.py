"""The columns of a table: learned once, saved with the model, and applied to every later table."""

import dataclasses
import difflib
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular import learning, spellings
from thinned.tabular.cells import FEW_ROWS, Cells
from thinned.tabular.choices import Choices, Reading, choices_of
from thinned.tabular.columns import MAX_LEVELS, ColumnSpec, settled_styles
from thinned.tabular.frames import Frame, frame_of, listed, numbered
from thinned.tabular.values import UNSEEN, Array, Values

MAX_COLUMNS = 100_000


@dataclass
class Schema:
    """X is an array, a list of rows, or a pandas, polars or Arrow frame. `options` is a `reading`."""

    columns: list[ColumnSpec]

    @staticmethod
    def learn(X: Any, options: Reading = None) -> tuple["Schema", Values]:
        """The schema of a training table, and its values. A doubt raises ValueError and names the option."""
        frame = frame_of(X)
        choices = choices_of(options)
        _check_training(frame, choices)
        dropped = set(choices.drop)
        specs = [ColumnSpec(name, "unused", note="left out: on request") for name in frame.names]
        started = {
            k: _started(frame, k, choices) for k, name in enumerate(frame.names) if name not in dropped
        }
        numbers = np.zeros((frame.rows, len(specs)), order="F")
        texts = {}
        for k, style in zip(list(started), settled_styles(list(started.values()), choices), strict=True):
            spec, cells = started.pop(k)
            if spec.kind == "category":
                spec = learning.finished_category(spec, cells, choices)
                if spec.kind == "text":
                    texts[k] = spec.values(cells, None, choices)
                elif spec.kind == "category":
                    numbers[:, k] = spec.values(cells, None, choices)
            else:
                spec.style = style
                if spec.kind == "number":
                    spec.missing_numbers = learning.told_numbers(choices.missing, style)
                is_alone = len(specs) - len(dropped) == 1
                spec, own = learning.finished_numbers(spec, cells, choices, is_alone)
                numbers[:, k] = 0 if spec.kind == "unused" else own
            specs[k] = spec
        return Schema(specs), Values(numbers, texts)

    @functools.cached_property
    def names(self) -> list[str]:
        return [spec.name for spec in self.columns]

    @functools.cached_property
    def used(self) -> list[int]:
        """The places of the columns that a later table must have."""
        return [k for k, spec in enumerate(self.columns) if spec.kind != "unused"]

    @functools.cached_property
    def _is_plain(self) -> Array:
        """For each column, whether typed numbers pass as they are."""
        return np.array([spec.kind == "number" and not spec.missing_numbers for spec in self.columns], bool)

    @functools.cached_property
    def _unused(self) -> Array:
        return np.flatnonzero([spec.kind == "unused" for spec in self.columns])

    @functools.cached_property
    def _special(self) -> list[int]:
        return [k for k in self.used if not self._is_plain[k]]

    def _places(self, frame: Frame, wanted: Sequence[int]) -> Sequence[int]:
        """Where those of the schema's columns stand in the frame."""
        names = frame.names
        if names == self.names:
            return wanted
        found: dict[str, list[int]] = {}
        for place, name in enumerate(names):
            found.setdefault(name, []).append(place)
        if not all(self.names[k] in found for k in wanted):
            for place, name in enumerate(names):
                found.setdefault(spellings.tidy(name), [place])
        lacking = [self.names[k] for k in wanted if self.names[k] not in found]
        has_no_names = frame.row_numbers is None and names == numbered(len(names))
        if (has_no_names and (lacking or len(names) != len(self.names))) or (
            lacking and self.names == numbered(len(self.names))
        ):
            if len(names) == len(self.names):
                return wanted
            if len(names) == len(wanted) and self.names != numbered(len(self.names)):
                return range(len(wanted))
            raise ValueError(f"X has {len(names)} features, but the model is expecting {len(self.names)}.")
        if lacking:
            close = difflib.get_close_matches(lacking[0], names, 1, 0.75)
            cure = f"Is it {close[0]!r}?" if close else "Give it the columns of training."
            raise ValueError(f"X has no column {lacking[0]!r}. {cure}")
        places = [found[self.names[k]][0] for k in wanted]
        if len(set(places)) < len(places) or any(len(found[self.names[k]]) > 1 for k in wanted):
            raise ValueError("Two columns have the same name. Rename one, or keep the order of training.")
        return places

    def read(self, X: Any, options: Reading = None, styles: dict[int, str | None] | None = None) -> Values:
        """A later table's values. Columns are matched by name, or by position where there are no names.

        `options` settles what training left open. `styles` carries what one chunk of a file has shown to
        the next. A lacking column, or a cell that cannot be read, raises ValueError.
        """
        choices = choices_of(options)
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf"
        if is_matrix and X.shape[1] == len(self.columns) and not choices.missing:
            numbers = X.astype(np.float64)
            numbers[:, self._unused] = 0
            vectors = {k: X[:, k] for k in self._special}
            row_numbers = None
        else:
            frame = frame_of(X)
            numbers = np.zeros((frame.rows, len(self.columns)), order="F")
            vectors = self._read_quickly(frame, numbers, choices)
            row_numbers = frame.row_numbers
        if np.isinf(numbers).any():  # the full rules name the place
            vectors |= {int(k): numbers[:, k] for k in np.flatnonzero(np.isinf(numbers).any(axis=0))}
        if not vectors:
            return Values(numbers, {})
        columns = []
        for k, vector in vectors.items():
            spec = self.columns[k]
            if choices.missing and spec.kind == "number":
                markers = spec.missing_numbers + learning.told_numbers(choices.missing, spec.style)
                spec = dataclasses.replace(spec, missing_numbers=markers)
            columns.append(
                (spec, Cells(spec.name, vector, (*spec.missing_words, *choices.missing), row_numbers))
            )
        styles = {} if styles is None else styles
        styles.update(
            zip(vectors, settled_styles(columns, choices, list(map(styles.get, vectors))), strict=True)
        )
        texts = {}
        for k, (spec, cells) in zip(vectors, columns, strict=True):
            if spec.kind == "text":
                texts[k] = spec.values(cells, None, choices)
            else:
                numbers[:, k] = spec.values(cells, styles[k], choices)
        return Values(numbers, texts)

    def _read_quickly(self, frame: Frame, numbers: Array, choices: Choices) -> dict[int, Any]:
        """Fill in typed numbers, and a few categories that are spelled as in training. Return the rest."""
        rest = {}
        is_quick = not (choices.missing or choices.separator)  # in a text file, any column may show a style
        has_few_rows = is_quick and frame.rows <= FEW_ROWS
        for k, place in zip(self.used, self._places(frame, self.used), strict=True):
            spec = self.columns[k]
            vector = frame.columns[place]
            if is_quick and self._is_plain[k] and type(vector) is np.ndarray and vector.dtype.kind in "biuf":
                numbers[:, k] = vector
            elif has_few_rows and spec.kind == "category":
                try:
                    numbers[:, k] = [spec.known[cell] for cell in listed(vector)]
                except (KeyError, TypeError):
                    rest[k] = vector
            else:
                rest[k] = vector
        return rest

    def extended(self, X: Any, options: Reading = None) -> "Schema":
        """With the new categories that repeat in X after the old ones, and with the columns that were
        constant or empty learned again from X."""
        frame = frame_of(X)
        choices = choices_of(options)
        columns = list(self.columns)
        asleep = (learning.CONSTANT, learning.EMPTY)
        has_all = len(frame.names) == len(columns) or set(self.names) <= set(frame.names)
        wanted = [k for k, s in enumerate(columns) if s.kind != "unused" or (has_all and s.note in asleep)]
        woken = {}
        for k, place in zip(wanted, self._places(frame, wanted), strict=True):
            spec = columns[k]
            if spec.kind == "unused":
                woken[k] = frame.columns[place]
            elif spec.kind == "category":
                cells = Cells(spec.name, frame.columns[place], spec.missing_words)
                found = learning.repeated(learning.category_counts(cells, spec.exact))
                new = [text for text in found if spec.code_of(text) == UNSEEN]
                columns[k] = dataclasses.replace(spec, levels=(spec.levels + new)[:MAX_LEVELS])
        if woken:
            names = [self.names[k] for k in woken]
            schema, _ = Schema.learn(Frame(names, list(woken.values()), frame.rows), choices.among(names))
            for k, spec in zip(woken, schema.columns, strict=True):
                if spec.kind != "unused":
                    columns[k] = spec
        return Schema(columns)

    def summary(self) -> pd.DataFrame:
        """A row for each column: its name, its kind, and how it was read or why it is left out."""
        rows = [(spec.name, spec.kind, spec.note) for spec in self.columns]
        return pd.DataFrame(rows, columns=["column", "kind", "note"], dtype=object)

    def saved(self) -> dict[str, Any]:
        """Plain JSON."""
        return {"columns": [spec.saved() for spec in self.columns]}

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> "Schema":
        """The reverse of `saved`. Whatever that could not have written raises ValueError."""
        if not isinstance(saved, Mapping) or not isinstance(saved.get("columns"), list):
            raise ValueError("it has no list of columns")
        return Schema([ColumnSpec.restored(column) for column in saved["columns"]])

    @staticmethod
    def of_format_1(
        columns: Sequence[Mapping[str, Any]],
        levels: Mapping[int, Sequence[str]],
        used: Collection[int],
        source: Mapping[str, Any] | None,
    ) -> "Schema":
        """From format 1's column records, its levels by place, the places it used, and its `source_`."""
        source = source or {}
        fields = {each["name"]: each for each in source.get("fields", ())}
        notes = dict(source.get("notes", ()))
        specs = []
        for k, column in enumerate(columns):
            name = column["name"]
            spec = ColumnSpec(name, "unused", note="left out: it told nothing in training")
            if k in used:
                spec = _of_format_1(column, fields.get(name), levels.get(k, ()), source.get("missing", ()))
                spec.note = notes.get(name, spec.kind)
            specs.append(spec)
        return Schema.restored(Schema(specs).saved())


class ReadTable(NamedTuple):
    """A table that is already read. An estimator's `fit` takes it in place of X."""

    schema: Schema
    values: Values

    def used(self) -> "ReadTable":
        """Without the columns that are left out."""
        used = self.schema.used
        if len(used) == len(self.schema.columns):
            return self
        texts = {place: self.values.texts[k] for place, k in enumerate(used) if k in self.values.texts}
        schema = Schema([self.schema.columns[k] for k in used])
        return ReadTable(schema, Values(self.values.numbers[:, used], texts))


def _check_training(frame: Frame, choices: Choices) -> None:
    shape = (frame.rows, len(frame.names))
    if not all(shape):
        raise ValueError(f"X is empty: its shape is {shape}. At least 1 sample and 1 feature are required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {shape[1]:,} columns, over the limit of {MAX_COLUMNS:,}. Pass it sparse.")
    if unknown := {*choices.keep, *choices.category, *choices.drop} - set(frame.names):
        raise ValueError(f"reading names the column {min(unknown)!r}, which X does not have.")


def _started(frame: Frame, place: int, choices: Choices) -> tuple[ColumnSpec, Cells]:
    """A column's kind, before its style and its use are known."""
    name = frame.names[place]
    missing = list(choices.missing)
    cells = Cells(name, frame.columns[place], missing, frame.row_numbers)
    spec = (
        ColumnSpec(name, "category", exact=True)
        if name in choices.category
        else learning.kind_of(cells, choices)
    )
    if not choices.is_command and (strays := learning.stray_words(spec, cells)):
        missing += strays
        cells = Cells(name, frame.columns[place], missing, frame.row_numbers)
    spec.missing_words = missing
    return spec, cells


def _of_format_1(
    column: Mapping[str, Any], field: Mapping[str, Any] | None, levels: Sequence[str], missing: Sequence[str]
) -> ColumnSpec:
    """`field` is how the command read the column, if it did."""
    spec = ColumnSpec(column["name"], column["kind"])
    spec.missing_words = list(dict.fromkeys([*column.get("blanks", ()), *missing]))
    if spec.kind == "number":
        spec.missing_numbers = learning.told_numbers(spec.missing_words)
        spec.style = "point"
    if field:
        spec.style = field["style"]
        spec.units = [field["unit"]] if field["unit"] else []
    if spec.kind != "category":
        return spec
    spec.levels = list(levels)
    spec.exact = not field or field["exact"]
    # A value that was rare must stay apart from any level that it resembles.
    synonyms = {text: text for text in ["", *(field["levels"] if field else ())]} | column.get("aliases", {})
    codes = {level: code for code, level in enumerate(levels)}
    needed = {text: to for text, to in synonyms.items() if spec.code_of(text) != codes.get(to, UNSEEN)}
    return dataclasses.replace(spec, synonyms=needed)
