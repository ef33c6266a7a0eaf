"""Text columns are encoded by sublinear TF-IDF. The vocabulary is hashed, so it holds no readable word."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import terms
from thinned.tabular.encoding.block import Block, Entries, Style, side_by_side
from thinned.tabular.parsed import Array, Values


def _idf(counts: Array, texts: int) -> Array:
    """Return the smoothed inverse document frequency."""
    return np.asarray(1 + np.log((1 + texts) / (1 + counts)), np.float32)


def _vocabulary(columns: list[int], values: Values, kind: str, max_terms: int) -> tuple[Array, Array]:
    """Return the keys and IDF of up to `max_terms` terms for each column."""
    keys = []
    idf = []
    for column in columns:
        texts = terms.sample(values.texts[column])
        hashes, counts = terms.commonest(texts, kind, max_terms)
        keys.append((column << terms.HASH_BITS) | hashes)
        idf.append(_idf(counts, len(texts)))
    return np.concatenate(keys), np.concatenate(idf)


@dataclass(eq=False)
class TextBlock(Block):
    """Each common term of each column has an input. A cell's inputs have the norm `scale`."""

    NAME = "texts"

    kind: str  # This is the kind of terms.
    room: int  # This is the maximum number of terms for each column.
    scale: float
    keys: Array  # They are sorted. Each has its term's column above the bits of its hash.
    idf: Array

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        room = max(1, style.vocabulary // len(specs))
        return cls(style.terms, room, style.text_scale, *_vocabulary(list(specs), values, style.terms, room))

    @functools.cached_property
    def sources(self) -> Array:
        return np.asarray(self.keys >> terms.HASH_BITS)

    @functools.cached_property
    def _columns(self) -> list[int]:
        return [int(column) for column in np.unique(self.sources)]

    def _column_entries(self, column: int, cells: Array) -> Entries:
        indices = []
        weights = []
        sizes = [np.zeros(1, np.int64)]
        for rows, found in terms.counted(cells, self.kind):
            at, is_known = terms.looked_up(self.keys, (column << terms.HASH_BITS) | found.hashes)
            at = at[is_known]
            owners = found.rows[is_known]
            own = (1 + np.log(found.counts[is_known])) * self.idf[at]
            norms = np.sqrt(np.bincount(owners, own**2, rows))
            indices.append(at.astype(np.int32))
            weights.append((own * self.scale / norms[owners]).astype(np.float32))
            sizes.append(np.bincount(owners, minlength=rows))
        return Entries(np.concatenate(indices), np.concatenate(weights), np.cumsum(np.concatenate(sizes)))

    def entries(self, values: Values) -> Entries:
        parts = [self._column_entries(column, values.texts[column]) for column in self._columns]
        return side_by_side(parts, [0] * len(parts))

    def grown(self, specs: Mapping[int, ColumnSpec], values: Values) -> tuple[Self, Array] | None:
        """Add the batch's most frequent new terms to a copy, up to the limit. Old terms keep their IDF."""
        keys, idf = _vocabulary(self._columns, values, self.kind, self.room)
        order = np.argsort(idf, kind="stable")
        order = order[~np.isin(keys[order], self.keys)]
        columns = keys[order] >> terms.HASH_BITS
        new = np.concatenate(
            [order[columns == k][: self.room - (self.sources == k).sum()] for k in self._columns]
        )
        if not len(new):
            return None
        keys = np.concatenate([self.keys, keys[new]])
        idf = np.concatenate([self.idf, idf[new]])
        indices = np.argsort(keys)
        wider = dataclasses.replace(self, keys=keys[indices], idf=idf[indices])
        return wider, np.where(indices < len(self.keys), indices, -1)
