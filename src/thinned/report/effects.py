"""Compute a column's effect on the prediction, and the mean target, for each range of its values."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from thinned.estimators import Estimator
from thinned.kernels.matrix import Array
from thinned.report.scores import Outcomes
from thinned.tabular.columns.cells import MISSING
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.parsed import Values
from thinned.tabular.schema import ReadTable

_RANGES = 6
_MAX_LEVELS = 8
_WORDS = 300  # The strongest words are chosen among so many of the commonest.
_MIN_ROWS_WITH_WORD = 10
_EXPLAINED_ROWS = 3000
_EXPLAINED_CELLS = 10_000_000
_MIN_EXPLAINED = 10  # So many rows of a segment are explained, even if the sample has fewer.


class Effect(NamedTuple):
    label: str  # It names the rows by a range, a category or a word.
    rows: int
    output: int  # The next three fields are about this class.
    contribution: float
    predicted: float
    observed: float


def _masks_by_range(spec: ColumnSpec, numbers: Array) -> dict[str, Array]:
    known = numbers[~np.isnan(numbers)]
    starts = np.unique(known)
    if len(starts) > _MAX_LEVELS:
        cuts = np.quantile(known, np.arange(_RANGES) / _RANGES, method="lower")
        # A value that fills several ranges, as 0 often does, gets one of its own.
        after = np.searchsorted(starts, cuts[1:][np.diff(cuts) == 0], "right").clip(max=len(starts) - 1)
        starts = np.union1d(cuts, starts[after])
    masks = [(low <= numbers) & (numbers < high) for low, high in itertools.pairwise([*starts, np.inf])]
    ends = [(numbers[mask].min(), numbers[mask].max()) for mask in masks]
    distinct = np.unique(ends)
    labels = dict(zip(distinct.tolist(), spec.spelled(distinct), strict=True))
    names = [labels[low] if low == high else f"{labels[low]} to {labels[high]}" for low, high in ends]
    return {**dict(zip(names, masks, strict=True)), "(missing)": np.isnan(numbers)}


def _masks_by_level(spec: ColumnSpec, codes: Array) -> dict[str, Array]:
    levels = spec.levels[:_MAX_LEVELS]
    masks = {"(missing)" if level == MISSING else level: codes == k for k, level in enumerate(levels)}
    return {**masks, "(all others)": (codes < 0) | (codes >= len(levels))}


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"\w{2,30}", text.casefold())))


def _segments_by_word(texts: Array) -> dict[str, Array]:
    """The first rows choose the words, and all rows are searched for them."""
    counts = Counter(word for text in texts[:_EXPLAINED_ROWS] for word in _words(text))
    found: dict[str, list[int]] = {w: [] for w, n in counts.most_common(_WORDS) if n >= _MIN_ROWS_WITH_WORD}
    for row, text in enumerate(texts):
        for word in found.keys() & _words(text):
            found[word].append(row)
    segments = {f"“{word}”": np.array(rows) for word, rows in found.items()}
    return {**segments, "(missing)": np.flatnonzero(texts == "")}


def segments_of(spec: ColumnSpec, column: Array) -> dict[str, Array]:
    """Return the ascending indices of the rows in each range or category, or with each common word."""
    if spec.is_text:
        segments = _segments_by_word(column)
    else:
        masks = _masks_by_range(spec, column) if spec.is_ordered else _masks_by_level(spec, column)
        segments = {label: np.flatnonzero(mask) for label, mask in masks.items()}
    return {label: rows for label, rows in segments.items() if len(rows)}


def ranked(spec: ColumnSpec, effects: list[Effect]) -> list[Effect]:
    """Keep ranges in their order, and sort categories and the strongest words by their effect."""
    if spec.is_ordered:
        return effects
    if spec.is_text:
        effects = sorted(effects, key=lambda effect: -abs(effect.contribution))[:_MAX_LEVELS]
    return sorted(effects, key=lambda effect: -effect.contribution)


def _contributions(estimator: Estimator, values: Values, columns: Sequence[int], size: int) -> Array:
    """Return (rows, columns, outputs). The first `size` rows are the background, and no batch has more."""
    background = values.take(slice(size))
    batches = [
        np.atleast_3d(estimator.explain(values.take(rows), background=background).values)[:, columns]
        for rows in gen_batches(values.rows, size)
    ]
    return np.concatenate(batches)


def effects_of(
    estimator: Estimator, table: ReadTable, outcomes: Outcomes, columns: Sequence[int], output: int | None
) -> dict[int, list[Effect]]:
    """Return the effects of the columns at those indices, as weighted means.

    Only the contributions come from a sample, since they are costly and vary far less than the targets do.
    If `output` is None, each effect is about the class that it favours most.
    """
    if not columns:
        return {}
    # In a random order, the first rows of any segment are a sample of it.
    order = np.random.default_rng(0).permutation(len(outcomes.rows))
    values = table.values.take(outcomes.rows[order])
    weights = outcomes.row_weights[order]
    predictions = outcomes.predictions.reshape(len(order), -1)
    outputs = predictions.shape[1]
    specs = table.schema.columns
    size = int(np.clip(_EXPLAINED_CELLS // (len(specs) * outputs), 1, _EXPLAINED_ROWS))

    def sample_of(rows: Array) -> Array:
        return rows[: max(int(np.searchsorted(rows, size)), _MIN_EXPLAINED)]

    segments = {k: segments_of(specs[k], values.column(k)) for k in columns}
    samples = [sample_of(rows) for column in segments.values() for rows in column.values()]
    explained = np.unique(np.concatenate([np.arange(min(size, len(order))), *samples]))
    contributions = _contributions(estimator, values.take(explained), columns, size)

    def effect(position: int, label: str, rows: Array) -> Effect:
        sample = sample_of(rows)
        added = np.average(contributions[np.searchsorted(explained, sample), position], 0, weights[sample])
        k = int(added.argmax()) if output is None else output
        truth = outcomes.truth[order[rows]]
        predicted = np.average(predictions[order[rows], k], weights=weights[rows])
        observed = np.average(truth == k if outputs > 1 else truth, weights=weights[rows])
        return Effect(label, len(rows), k, float(added[k]), float(predicted), float(observed))

    return {
        k: ranked(specs[k], [effect(position, label, rows) for label, rows in segments[k].items()])
        for position, k in enumerate(columns)
    }
