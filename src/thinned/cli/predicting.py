"""Run `thinned predict`: read a file chunk by chunk, and write CSV."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from thinned.cli.answers import ClassAnswers, answers_of
from thinned.cli.copying import as_text, as_written
from thinned.cli.options import Asked
from thinned.cli.terminal import emit, say
from thinned.estimators import Estimator
from thinned.model import Model
from thinned.tabular.columns.kinds import Number
from thinned.tabular.frames import numbered
from thinned.tabular.io import Options
from thinned.tabular.matching import read_like
from thinned.tabular.parsed import Array, Values
from thinned.tabular.schema import Schema

UNFAMILIAR = 0.01
_MAX_CELLS = 2_000_000  # This limits the outputs or contributions in memory, for many classes.


class _Part(NamedTuple):
    """A part holds consecutive rows of the output."""

    cells: pd.DataFrame
    ranking: Array | None


def _csv(cells: pd.DataFrame) -> str:
    # Python quotes only those line breaks that are in the terminator, and a lone \r would start a new row.
    texts = (column for _, column in cells.items() if column.dtype.kind == "O")
    has_return = any("\r" in "".join(column) for column in texts)
    quoting = csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL
    return str(cells.to_csv(header=False, index=False, lineterminator="\n", quoting=quoting))


def _highest(ranking: Array, count: int) -> Array:
    """Return the indices of the highest rows. In a tie, the earlier row comes first."""
    return np.argsort(-ranking, kind="stable")[:count]


def _top(parts: Iterable[_Part], count: int) -> Iterator[_Part]:
    best: list[_Part] = []
    for part in parts:
        ranking = np.concatenate([np.asarray(each.ranking) for each in (*best, part)])
        kept = _highest(ranking, count)
        best = [_Part(pd.concat([each.cells for each in (*best, part)]).iloc[kept], ranking[kept])]
    yield from best


class _Job:
    """It counts the rows that it has answered, and the unfamiliar ones among them."""

    def __init__(self, estimator: Estimator, asked: Asked) -> None:
        self.estimator = estimator
        self.asked = asked
        self.answers = answers_of(estimator, asked)
        self.rows = 0
        self.unfamiliar = 0
        # A sparse matrix has no schema, and only numbers.
        self.schema = estimator.schema_ or Schema([Number(k) for k in numbered(estimator.n_features_in_)])

    def names(self) -> list[str]:
        """Return the output's column names. Predicting a blank row also finds any unsupported option."""
        blank = self.schema.blank_row()
        names = list(self.answers.columns(blank, self.answers.predictions(blank)))
        return [*names, "familiarity"] if self.asked.familiarity else names

    def part(self, X: Values, copied: pd.DataFrame) -> _Part:
        predictions = self.answers.predictions(X)
        familiarity = np.ones(X.rows)
        if self.estimator.fitted_.familiarity is not None:
            familiarity = self.estimator.predict_familiarity(X)
        self.rows += X.rows
        self.unfamiliar += int(np.sum(familiarity < UNFAMILIAR))
        rows: Array | slice = slice(None)
        ranking = None
        if self.asked.top:  # The other rows need no reasons.
            rows = _highest(self.answers.ranking(predictions), self.asked.top)
            ranking = self.answers.ranking(predictions[rows])
        columns = [column.to_numpy()[rows] for _, column in copied.items()]
        columns += self.answers.columns(X.take(rows), predictions[rows]).values()
        if self.asked.familiarity:
            columns.append(familiarity[rows].round(6))
        return _Part(pd.DataFrame(dict(enumerate(columns))), ranking)

    def remarks(self) -> Iterator[str]:
        answers = self.answers
        asked = self.asked
        is_assumed = asked.positive is None and (asked.threshold is not None or asked.reasons or asked.top)
        if is_assumed and isinstance(answers, ClassAnswers) and answers.positive is not None:
            label = str(answers.estimator.classes_[answers.positive])
            yield f"The positive class is {label!r}. --positive chooses another."
        if self.rows and self.estimator.fitted_.familiarity is not None:
            share = self.unfamiliar / self.rows
            advice = " --familiarity shows which." if self.unfamiliar and not asked.familiarity else ""
            yield (
                f"Unfamiliar rows: {self.unfamiliar:,} of {self.rows:,} ({share:.1%}). "
                f"About {UNFAMILIAR:.0%} is usual.{advice}"
            )


def write_predictions(estimator: Estimator | Model, file: Path, options: Options, asked: Asked) -> None:
    if isinstance(estimator, Model):
        raise ValueError(
            "This is a plain Model, which knows no columns. Use thinned.load(path).predict(X) in Python."
        )
    job = _Job(estimator, asked)
    source = getattr(estimator, "source_", {})
    copied_names, chunks = read_like(job.schema, source, file, options, say, asked.copy or ())
    names = job.names()
    width = len(names) * (estimator.n_features_in_ if asked.reasons else 1)
    size = max(1, _MAX_CELLS // width)
    names = [f"input_{name}" if name in names else name for name in map(as_text, copied_names)] + names

    def parts() -> Iterator[_Part]:
        for values, cells in chunks:
            copied = as_written(cells)
            for start in range(0, values.rows, size):
                yield job.part(values.take(slice(start, start + size)), copied.iloc[start : start + size])

    # The header goes out with the first rows, so that an early mistake leaves the output empty.
    header = _csv(pd.DataFrame([names], dtype=object))
    for part in _top(parts(), asked.top) if asked.top else parts():
        if not emit(header + _csv(part.cells)):
            return
        header = ""
    emit(header)
    for remark in job.remarks():
        say(remark)
