"""Categories: one flag for each frequent value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding.block import Block, Entries, Style
from thinned.tabular.parsed import UNSEEN, Array, Tensor, Values


@dataclass(eq=False)
class CategoryBlock(Block):
    """A flag for each level. Rare and unseen values share one more if training had any, and else set none."""

    NAME = "categories"

    columns: Array
    levels: Array  # how many each column has
    has_rare: Array

    @property
    def width(self) -> int:
        return int(sum(self.levels.tolist()) + sum(self.has_rare.tolist()))  # Python's sums cannot overflow.

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        columns = np.array(list(specs), np.int64)
        levels = np.array([len(spec.levels) for spec in specs.values()], np.int64)
        return cls(columns, levels, (values.numbers[:, columns] == UNSEEN).any(axis=0))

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
        levels = np.array([len(specs[column].levels) for column in self.columns.tolist()], np.int64)
        if (levels == self.levels).all():
            return None
        old_indices = []
        for start, before, now, has_rare in zip(
            self._starts, self.levels, levels, self.has_rare, strict=True
        ):
            rare = start + before if has_rare else -1  # a new level starts as the rare ones that it was among
            old_indices += [*range(start, start + before), *[rare] * (now - before + has_rare)]
        return type(self)(self.columns, levels, self.has_rare), np.array(old_indices, np.int64)

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        flags = []
        for column, levels, has_rare in zip(self.columns.tolist(), self.levels, self.has_rare, strict=True):
            flags.append(
                columns([column]).op("Equal", [*range(levels), *[UNSEEN] * int(has_rare)], dtype=bool)
            )
        return flags[0].op("Concat", *flags[1:], axis=1).cast(np.float32)
