"""A schema is inferred from the training table, saved with the model, and applied at prediction."""

import difflib
import functools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from thinned.tabular.columns import spellings
from thinned.tabular.columns.cells import FEW_ROWS, Cells
from thinned.tabular.columns.kinds import Category, Unused
from thinned.tabular.columns.ordered import MAX_WORDS
from thinned.tabular.columns.spec import ColumnSpec, check_witnesses, settled_styles
from thinned.tabular.columns.unused import CONSTANT, EMPTY
from thinned.tabular.frames import Frame, frame_of, listed, numbered
from thinned.tabular.io import heading
from thinned.tabular.options import Choices, Reading, choices_of
from thinned.tabular.parsed import Array, Values

MAX_COLUMNS = 100_000


@dataclass
class Schema:
    """X is an array, a list of rows, or a pandas, polars or Arrow frame. `options` is a `reading`."""

    columns: list[ColumnSpec]

    @staticmethod
    def learn(X: Any, options: Reading = None) -> tuple["Schema", Values]:
        """Return a training table's schema and values. An ambiguity raises ValueError and names the option.

        The values share the memory of a C-ordered float64 array, if reading changes none of its cells.
        """
        frame = frame_of(X)
        choices = choices_of(options)
        _check_training(frame, choices)
        specs: list[ColumnSpec] = [Unused(name, note="left out: on request") for name in frame.names]
        is_ready = (
            type(X) is np.ndarray and X.dtype == np.float64 and X.flags.c_contiguous and X.flags.aligned
        )
        numbers = X if is_ready and not choices.drop else np.zeros((frame.rows, len(specs)))
        texts = {}
        is_alone = len(specs) - len(set(choices.drop)) == 1
        for k, spec, cells in _with_styles(frame, choices):
            specs[k], own = spec.learned(cells, choices, is_alone)
            if specs[k].is_text:
                texts[k] = own
            column = own if specs[k].is_used and not specs[k].is_text else 0.0
            if numbers is X:
                if column is cells.numbers:
                    continue
                numbers = X.copy()
            numbers[:, k] = column
        return Schema(specs), Values(numbers, texts)

    @functools.cached_property
    def names(self) -> list[str]:
        return [spec.name for spec in self.columns]

    @functools.cached_property
    def used(self) -> list[int]:
        """Return the indices of the columns that prediction needs."""
        return [k for k, spec in enumerate(self.columns) if spec.is_used]

    @functools.cached_property
    def _is_plain(self) -> Array:
        """Return, for each column, whether typed numbers pass as they are."""
        return np.array([spec.is_number and not spec.missing_numbers for spec in self.columns], bool)

    @functools.cached_property
    def _unused(self) -> Array:
        return np.flatnonzero([not spec.is_used for spec in self.columns])

    @functools.cached_property
    def _special(self) -> list[int]:
        return [k for k in self.used if not self._is_plain[k]]

    def _indices(self, frame: Frame, wanted: Sequence[int]) -> Sequence[int]:
        """Return the frame's index for each of the `wanted` columns of the schema."""
        names = frame.names
        if names == self.names:
            return wanted
        found: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            found.setdefault(name, []).append(index)
        if not all(self.names[k] in found for k in wanted):
            for index, name in enumerate(names):
                found.setdefault(spellings.tidy(name), [index])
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
        indices = [found[self.names[k]][0] for k in wanted]
        if len(set(indices)) < len(indices) or any(len(found[self.names[k]]) > 1 for k in wanted):
            raise ValueError("Two columns have the same name. Rename one, or keep the order of training.")
        return indices

    def read(self, X: Any, options: Reading = None, styles: dict[Any, Any] | None = None) -> Values:
        """Parse new data. Columns are matched by name, or by position where there are no names.

        An ambiguous cell gets the style of `options`, or else of training. If another cell contradicts it,
        that raises ValueError, as an absent column or an unparsable value does. `styles` starts as an empty
        dict, and carries such cells from one chunk of a file to the next.
        """
        choices = choices_of(options)
        is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf"
        if is_matrix and X.shape[1] == len(self.columns) and not choices.missing:
            numbers = X.astype(np.float64, order="C")
            numbers[:, self._unused] = 0
            vectors = {k: X[:, k] for k in self._special}
            row_numbers = None
        else:
            frame = frame_of(X)
            numbers = np.zeros((frame.rows, len(self.columns)))
            vectors = self._read_quickly(frame, numbers, choices)
            row_numbers = frame.row_numbers
        if np.isinf(numbers).any():  # The full parser names the row and the column.
            vectors |= {int(k): numbers[:, k] for k in np.flatnonzero(np.isinf(numbers).any(axis=0))}
        witnesses = {} if styles is None else styles
        texts = {}
        for k, vector in vectors.items():
            spec = self.columns[k]
            cells = Cells(spec.name, vector, (*spec.missing_words, *choices.missing), row_numbers)
            if spec.allows_words:
                cells = _without_words(spec, cells, spec.unparsable_words(cells))
            style = spec.told_style(choices) or spec.style or spec.default_style(cells, choices)
            if spec.is_text:
                texts[k] = spec.values(cells, style, choices)
            else:
                numbers[:, k] = spec.values(cells, style, choices)
            for key, cell in spec.witnesses(cells, style, choices).items():
                witnesses.setdefault(key, cell)
            check_witnesses(spec, witnesses, choices)
        return Values(numbers, texts)

    def _read_quickly(self, frame: Frame, numbers: Array, choices: Choices) -> dict[int, Any]:
        """Fill in typed numbers, and a few categories that are spelled as in training. Return the rest."""
        rest = {}
        is_quick = not choices.missing
        has_few_rows = is_quick and frame.rows <= FEW_ROWS
        for k, index in zip(self.used, self._indices(frame, self.used), strict=True):
            spec = self.columns[k]
            vector = frame.columns[index]
            if is_quick and self._is_plain[k] and type(vector) is np.ndarray and vector.dtype.kind in "biuf":
                numbers[:, k] = vector
            elif has_few_rows and (known := spec.known):
                try:
                    numbers[:, k] = [known[cell] for cell in listed(vector)]
                except (KeyError, TypeError):
                    rest[k] = vector
            else:
                rest[k] = vector
        return rest

    def extended(self, X: Any, options: Reading = None) -> "Schema":
        """Return the schema with the new categories that repeat in X, after the old ones.

        The columns that were constant or empty are learned again from X.
        """
        frame = frame_of(X)
        choices = choices_of(options)
        columns = list(self.columns)
        uninformative = (CONSTANT, EMPTY)
        has_all = len(frame.names) == len(columns) or set(self.names) <= set(frame.names)
        wanted = [k for k, s in enumerate(columns) if s.is_used or (has_all and s.note in uninformative)]
        relearned = {}
        for k, index in zip(wanted, self._indices(frame, wanted), strict=True):
            if columns[k].is_used:
                columns[k] = columns[k].extended(frame.columns[index])
            else:
                relearned[k] = frame.columns[index]
        if relearned:
            names = [self.names[k] for k in relearned]
            schema, _ = Schema.learn(Frame(names, list(relearned.values()), frame.rows), choices.among(names))
            for k, spec in zip(relearned, schema.columns, strict=True):
                if spec.is_used:
                    columns[k] = spec
        return Schema(columns)

    def check_usable(self, may_be_constant: bool = False) -> None:
        """Raise ValueError if every column is left out, or only warn if none varies and that is allowed."""
        if self.used:
            return
        reasons = "; ".join(f"{spec.name!r} is {spec.note}" for spec in self.columns[:3])
        message = f"No column is left to learn from: {reasons}."
        if not (may_be_constant and all(spec.note in (CONSTANT, EMPTY) for spec in self.columns)):
            raise ValueError(message)
        warnings.warn(f"{message} The model predicts a constant.", stacklevel=3)

    def blank_row(self) -> Values:
        texts = {k: np.array([""], object) for k, spec in enumerate(self.columns) if spec.is_text}
        return Values(np.zeros((1, len(self.columns))), texts)

    def summary(self) -> pd.DataFrame:
        """Return a row for each column: its name, its kind, and how it was read or why it is left out."""
        rows = [(spec.name, spec.kind, spec.note) for spec in self.columns]
        return pd.DataFrame(rows, columns=["column", "kind", "note"], dtype=object)


class ReadTable(NamedTuple):
    """An estimator's `fit` takes a table that is already parsed in place of X."""

    schema: Schema
    values: Values

    def used(self) -> "ReadTable":
        """Return the table without the columns that are left out."""
        used = self.schema.used
        if len(used) == len(self.schema.columns):
            return self
        texts = {index: self.values.texts[k] for index, k in enumerate(used) if k in self.values.texts}
        schema = Schema([self.schema.columns[k] for k in used])
        return ReadTable(schema, Values(self.values.numbers.take(used, axis=1), texts))


def _check_training(frame: Frame, choices: Choices) -> None:
    shape = (frame.rows, len(frame.names))
    if not all(shape):
        raise ValueError(f"X is empty: its shape is {shape}. At least 1 sample and 1 feature are required.")
    if shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"X has {shape[1]:,} columns, over the limit of {MAX_COLUMNS:,}. Pass a sparse matrix."
        )
    if unknown := {*choices.keep, *choices.category, *choices.drop} - set(frame.names):
        raise ValueError(f"reading names the column {min(unknown)!r}, which X does not have. Check the name.")


def _without_words(spec: ColumnSpec, cells: Cells, words: list[str]) -> Cells:
    """Return the cells with those words as missing values."""
    if not words:
        return cells
    message = (
        f"Column {spec.name!r} is read as {spec.plural}, with {words[:MAX_WORDS]!r:.200} taken as missing."
    )
    warnings.warn(message, stacklevel=1)
    return Cells(spec.name, cells.vector, [*cells.missing, *words], cells.row_numbers)


def _with_styles(frame: Frame, choices: Choices) -> Iterator[tuple[int, ColumnSpec, Cells]]:
    """Yield the index, kind and cells of each column that is not dropped, once its style is settled.

    A column whose style makes no difference comes at once, so that its cells need not wait in memory.
    """
    dropped = set(choices.drop)
    waiting = {}
    for k, name in enumerate(frame.names):
        if name in dropped:
            continue
        spec, cells = _started(frame, k, choices)
        if spec.possible_styles(cells, choices):
            waiting[k] = spec, cells
        else:
            spec.style = spec.told_style(choices) or None
            yield k, spec, cells
    for k, style in zip(list(waiting), settled_styles(list(waiting.values()), choices), strict=True):
        spec, cells = waiting.pop(k)
        spec.style = style
        yield k, spec, cells


def _started(frame: Frame, index: int, choices: Choices) -> tuple[ColumnSpec, Cells]:
    """Infer a column's kind. Its style, and whether it is used, are decided later."""
    name = frame.names[index]
    cells = Cells(name, frame.columns[index], choices.missing, frame.row_numbers)
    spec = Category(name, exact=True) if name in choices.category else ColumnSpec.of(cells, choices)
    spec.missing_words = list(choices.missing)
    # Any split of a column of text or objects may hold a word. A command can stop and ask instead.
    spec.allows_words = spec.is_ordered and not choices.is_command and cells.vector.dtype.kind in "OUT"
    if spec.allows_words and 0 < len(words := spec.unparsable_words(cells)) <= MAX_WORDS:
        repeated = cells.words_among(cells.counts > 1)  # A model file holds no cell that occurs once.
        spec.missing_words += [word for word in repeated if word in words]
        cells = _without_words(spec, cells, words)
    cells.heading = heading(name, index)
    return spec, cells
