"""A column that is left out records the reason."""

from typing import Self

import numpy as np

from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array

CONSTANT = "left out: constant"
EMPTY = "left out: empty"


class Unused(ColumnSpec):
    """No column starts as one. Another kind finds that it teaches nothing, or the user drops it."""

    kind = "unused"
    blocks = ()
    is_used = False

    @classmethod
    def unless_kept(cls, name: str, reason: str, choices: Choices) -> Self:
        return cls(name, note=f"left out: {reason} ({choices.option('keep', name)} keeps it)")

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> None:
        return None

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        return self, self.values(cells, None, choices)

    def values(self, cells: Cells, style: str | None, choices: Choices) -> Array:
        return np.zeros(len(cells.vector))

    def shown(self, values: Array) -> Array:
        return np.full(len(values), np.nan)
