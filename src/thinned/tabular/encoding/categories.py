"""Categories are one-hot encoded, with one flag for each frequent level."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding.block import Block, Entries, Style
from thinned.tabular.parsed import UNSEEN, Array, Tensor, Values

FEW_LEVELS = 100  # A column with more gets target statistics, and flags only for its common levels.
_MAX_FLAGS = 1000  # A level is common if it has one in so many rows.


def _flagged_levels(spec: ColumnSpec, codes: Array) -> int:
    """Return how many of the column's first levels get a flag.

    A flag lets a level change the effects of other columns, but it costs a weight for each hidden unit.
    """
    if len(spec.levels) <= FEW_LEVELS:
        return len(spec.levels)
    counts = np.bincount(codes.astype(np.int64) - UNSEEN)[1 : _MAX_FLAGS + 1]
    common = np.flatnonzero(counts >= max(2, len(codes) / _MAX_FLAGS))
    return int(common.max(initial=-1)) + 1


@dataclass(eq=False)
class CategoryBlock(Block):
    """Each common level has a flag. Other values share one more if training had any, and else set none."""

    NAME = "categories"

    columns: Array
    levels: Array  # It says how many of each column's levels have a flag.
    has_rare: Array

    @property
    def width(self) -> int:
        return int(sum(self.levels.tolist()) + sum(self.has_rare.tolist()))  # Python's sums cannot overflow.

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        columns = np.array(list(specs), np.int64)
        levels = []
        has_rare = []
        for column, spec in specs.items():
            codes = values.numbers[:, column]
            levels.append(_flagged_levels(spec, codes))
            has_rare.append(codes.min() == UNSEEN or levels[-1] < len(spec.levels))
        return cls(columns, np.array(levels, np.int64), np.array(has_rare, bool))

    @functools.cached_property
    def sources(self) -> Array:
        return np.repeat(self.columns, self.levels + self.has_rare)

    @functools.cached_property
    def _starts(self) -> Array:
        return np.cumsum(widths := self.levels + self.has_rare) - widths  # type: ignore[no-any-return]

    def entries(self, values: Values) -> Entries:
        codes = values.numbers[:, self.columns]
        is_level = (codes >= 0) & (codes < self.levels)
        indices = np.where(is_level, codes, self.levels * self.has_rare) + self._starts
        return Entries(indices.astype(np.int32), (is_level | self.has_rare).astype(np.float32))

    def grown(self, specs: Mapping[int, ColumnSpec], values: Values) -> tuple[Self, Array] | None:
        wanted = [_flagged_levels(specs[k], values.numbers[:, k]) for k in self.columns.tolist()]
        levels = np.maximum(self.levels, wanted)
        if (levels == self.levels).all():
            return None
        old_indices = []
        for start, before, now, has_rare in zip(
            self._starts, self.levels, levels, self.has_rare, strict=True
        ):
            # A new level starts with the weights of the rare levels that it was among.
            rare = start + before if has_rare else -1
            old_indices += [*range(start, start + before), *[rare] * (now - before + has_rare)]
        return type(self)(self.columns, levels, self.has_rare), np.array(old_indices, np.int64)

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        flags = []
        for column, levels, has_rare in zip(self.columns.tolist(), self.levels, self.has_rare, strict=True):
            codes = columns([column])
            flagged = codes.where(codes.op("Less", levels, dtype=bool), UNSEEN)
            flags.append(flagged.op("Equal", [*range(levels), *[UNSEEN] * int(has_rare)], dtype=bool))
        return flags[0].op("Concat", *flags[1:], axis=1).cast(np.float32)
