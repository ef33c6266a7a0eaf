"""A text column has several words in a cell, and too many distinct cells to be categorical."""

import dataclasses
import re
from typing import Self

import numpy as np

from thinned.tabular.columns import spellings
from thinned.tabular.columns.category import repeated
from thinned.tabular.columns.cells import MISSING, Cells
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import TextBlock
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array

_MANY = 20  # From this many distinct cells, two words in a cell are enough.
_COMMONEST = 1000  # If so many different cells cover most rows, they are categories however long they are.
_LABEL_ROWS = 3  # Short cells that come so often are labels, such as towns, however many they are.
# In Thai, Lao, Myanmar, Khmer, kana and Han, about two characters make a word.
_UNSPACED = re.compile(f"[{spellings.UNSPACED}]")
_WORD = re.compile(r"(?<!\S)[^\w\s]?[^\W\d_][^\s\d]+(?!\S)")


class Text(ColumnSpec):
    kind = "text"
    priority = 1
    blocks = (TextBlock,)
    is_text = True

    @classmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        counts = cells.category_counts(exact=False)
        texts = [text for text in counts if text]
        filled = counts.total() - counts[MISSING]
        covered = sum(counts[text] for text in repeated(counts)[:_COMMONEST] if text)
        if len(texts) < 3 or covered > 0.8 * filled:
            return None
        sample = [text[:500] for text in sorted(texts)[:: max(1, len(texts) // 500)]]
        words = np.mean([max(len(_WORD.findall(text)), len(_UNSPACED.findall(text)) / 2) for text in sample])
        if words >= 4:
            return cls(cells.name)
        labelled = sum(counts[text] for text in texts if counts[text] >= _LABEL_ROWS)
        return cls(cells.name) if words >= 1.8 and len(texts) >= _MANY and labelled <= 0.8 * filled else None

    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        missing = cells.category_counts(exact=False)[MISSING]
        spec = dataclasses.replace(self, note=f"{self.kind}, {missing:,} missing" if missing else self.kind)
        return spec, self.values(cells, None, choices)

    def values(self, cells: Cells, style: str | None, choices: Choices) -> Array:
        texts = ["" if text in spellings.MISSING_TO_PANDAS else text for text in cells.texts]
        return np.array(texts, object)[cells.codes]

    def shown(self, values: Array) -> Array:
        return values
