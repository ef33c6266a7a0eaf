"""A text as one number for familiarity: the share of its words that other texts seldom have."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from thinned.kernels.matrix import Array
from thinned.tabular.encoding import terms
from thinned.tabular.parsed import Values

_MAX_WORDS = 5000  # At most so many words of a column count as common.
_PSEUDOCOUNT = 3  # This is added to each text's word count, so that one rare word says little.


class CommonWords(NamedTuple):
    keys: Array  # They are sorted. Each holds a word's column above the bits of its hash.
    are_borderline: Array  # With one text fewer, such a word would not be common.

    @staticmethod
    def learn(values: Values) -> CommonWords:
        keys = [np.array([-1])]  # A dummy key keeps the array from being empty.
        are_borderline = [np.zeros(1, bool)]
        for column, cells in sorted(values.texts.items()):
            hashes, counts = terms.commonest(terms.sample(cells), "words", _MAX_WORDS)
            keys.append((column << terms.HASH_BITS) | hashes)
            are_borderline.append(counts == counts.min(initial=len(cells)))
        return CommonWords(np.concatenate(keys), np.concatenate(are_borderline))

    def rare_share(self, column: int, cells: Array, in_training: Array | bool = False) -> Array:
        """Return each text's share of rare words, or NaN for a missing text.

        `in_training` marks the texts that were learned from, which do not vouch for their own words.
        """
        in_training = np.broadcast_to(in_training, len(cells))
        shares = []
        start = 0
        for rows, found in terms.counted(cells, "words"):
            at, is_known = terms.looked_up(self.keys, (column << terms.HASH_BITS) | found.hashes)
            is_rare = ~is_known | (self.are_borderline[at] & in_training[start + found.rows])
            words = np.bincount(found.rows, minlength=rows)
            rare = np.bincount(found.rows, is_rare, rows)
            shares.append(np.where(words > 0, rare / (words + _PSEUDOCOUNT), np.nan))
            start += rows
        return np.concatenate(shares)
