"""What a column does to the prediction, for each range of its values, beside what happened in those rows."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from thinned.kernels.matrix import Array
from thinned.tabular.columns.cells import MISSING
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.parsed import Values

_RANGES = 6
_MAX_LEVELS = 8
_WORDS = 300  # The strongest words are chosen among so many of the commonest.
_MIN_ROWS_WITH_WORD = 10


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


def _masks_by_word(texts: Array) -> dict[str, Array]:
    rows = [dict.fromkeys(re.findall(r"\w{2,30}", text.casefold())) for text in texts]
    common = Counter(word for words in rows for word in words).most_common(_WORDS)
    masks = {
        f"“{w}”": np.array([w in words for words in rows]) for w, n in common if n >= _MIN_ROWS_WITH_WORD
    }
    return {**masks, "(missing)": texts == ""}


def effects_of(
    spec: ColumnSpec,
    index: int,
    values: Values,
    contributions: Array,
    predicted: Array,
    observed: Array,
    output: int | None,
) -> list[Effect]:
    """Return the effects of the column at that index.

    The three arrays are (rows, outputs), with one output for a number.
    If `output` is None, each effect is about the class that it favours most.
    """
    column = values.column(index)
    if spec.is_text:
        masks = _masks_by_word(column)
    elif spec.is_ordered:
        masks = _masks_by_range(spec, column)
    else:
        masks = _masks_by_level(spec, column)
    effects = []
    for label, mask in masks.items():
        if mask.any():
            k = int(contributions[mask].mean(axis=0).argmax()) if output is None else output
            means = (float(each[mask, k].mean()) for each in (contributions, predicted, observed))
            effects.append(Effect(label, int(mask.sum()), k, *means))
    if spec.is_text:
        effects = sorted(effects, key=lambda effect: -abs(effect.contribution))[:_MAX_LEVELS]
    if not spec.is_ordered:
        effects.sort(key=lambda effect: -effect.contribution)
    return effects
