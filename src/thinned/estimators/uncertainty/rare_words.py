"""A text as one number for familiarity: the share of its words that other texts seldom have."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thinned.kernels.matrix import Array
from thinned.tabular.encoding import terms
from thinned.tabular.parsed import Values

_MAX_WORDS = 5000  # of a column
_SPARE_WORDS = 3  # added to each text's count, so that one strange word alone says little


class CommonWords(NamedTuple):
    keys: Array  # rising: each word's column, above the bits of its hash
    are_borderline: Array  # with one text fewer, the word would not be common

    @staticmethod
    def learn(values: Values) -> CommonWords:
        keys = [np.array([-1])]  # so that there is always one
        are_borderline = [np.zeros(1, bool)]
        for column, cells in sorted(values.texts.items()):
            hashes, counts = terms.commonest(terms.sample(cells), "words", _MAX_WORDS)
            keys.append((column << terms.HASH_BITS) | hashes)
            are_borderline.append(counts == counts.min(initial=len(cells)))
        return CommonWords(np.concatenate(keys), np.concatenate(are_borderline))

    def strangeness(self, column: int, cells: Array, are_learned: Array | bool = False) -> Array:
        """From 0 to 1, and NaN for a gap. Texts that `are_learned` from do not vouch for their own words."""
        are_learned = np.broadcast_to(are_learned, len(cells))
        shares = []
        start = 0
        for rows, found in terms.counted(cells, "words"):
            at, is_known = terms.looked_up(self.keys, (column << terms.HASH_BITS) | found.hashes)
            is_strange = ~is_known | (self.are_borderline[at] & are_learned[start + found.rows])
            words = np.bincount(found.rows, minlength=rows)
            strange = np.bincount(found.rows, is_strange, rows)
            shares.append(np.where(words > 0, strange / (words + _SPARE_WORDS), np.nan))
            start += rows
        return np.concatenate(shares)
