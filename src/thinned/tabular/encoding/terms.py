"""Texts become counts of hashed terms. Saved models depend on these hashes, so they must never change.

A text is rewritten as its words between single spaces. Every term is then a stretch of that line, and the
polynomial hash of any stretch is a difference of two running sums.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thinned.tabular.columns.spellings import UNSPACED
from thinned.tabular.parsed import Array

LONGEST = 20_000  # Only this many characters of a cell count.
HASH_BITS = 32
_CHARACTERS_AT_A_TIME = 1 << 15
_CHARACTERS_TO_LEARN_FROM = 1 << 22
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0971-\u0dff"  # Vowel signs are not in \w.
# Any other character stands alone: punctuation, an emoji, or one of a script without spaces.
_WORD = re.compile(rf"[^\W{UNSPACED}]+(?:[{_MARKS}]+[^\W{UNSPACED}]*)*|\S")
_BASE = 0x9E3779B97F4A7C15  # It is odd, so it has an inverse modulo 2**64.
_MIXER = np.uint64(0xBF58476D1CE4E5B9)
_WORD_SALT = np.uint64(0x94D049BB133111EB)  # It tells a word from an n-gram of the same characters.


class Lengths(NamedTuple):
    """These are the lengths of the word n-grams and of the character n-grams."""

    words: tuple[int, ...]
    characters: tuple[int, ...] = ()


TERMS = {"words": Lengths((1,)), "pairs": Lengths((1, 2)), "characters": Lengths((1, 2), (3, 4, 5))}


class Counts(NamedTuple):
    """There is one entry for each distinct term of each row, sorted by row and then by hash."""

    rows: Array
    hashes: Array  # They are int64, with HASH_BITS bits.
    counts: Array


@functools.cache
def _powers(bits: int) -> tuple[Array, Array]:
    """Return 2**bits powers of the base, and of its inverse."""
    return (
        np.cumprod(np.full(1 << bits, _BASE, np.uint64)),
        np.cumprod(np.full(1 << bits, pow(_BASE, -1, 1 << 64), np.uint64)),
    )


def _hashes(codes: Array, starts: Array, ends: Array) -> Array:
    """Return the 64-bit hash of each `codes[start:end]`."""
    powers, inverses = _powers(len(codes).bit_length())
    sums = np.zeros(len(codes) + 1, np.uint64)
    np.cumsum(codes * powers[: len(codes)], out=sums[1:])
    return np.asarray((sums[ends] - sums[starts]) * inverses[starts])


def _stretches(edges: Array, owners: Array, lengths: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the first and the last of each run of so many ascending `edges` that lies in one row."""
    rows = owners[edges]
    firsts = [np.flatnonzero(rows[n - 1 :] == rows[: max(len(rows) - n + 1, 0)]) for n in lengths]
    lasts = [first + n - 1 for first, n in zip(firsts, lengths, strict=True)]
    return edges[np.concatenate(firsts)], edges[np.concatenate(lasts)]


def _line(cell: str) -> str:
    words = _WORD.findall(unicodedata.normalize("NFKC", cell[:LONGEST]).casefold())
    return f" {' '.join(words)} " if words else ""


def _counted(cells: Array, lengths: Lengths) -> Counts:
    lines = [_line(cell) for cell in cells]
    codes = np.frombuffer("".join(lines).encode("utf-32-le", "surrogatepass"), "<u4")
    owners = np.repeat(np.arange(len(lines)), [len(line) for line in lines])
    spaces = np.flatnonzero(codes == ord(" "))
    starts, ends = _stretches(spaces, owners, tuple(n + 1 for n in lengths.words))
    hashes = _hashes(codes, starts, ends) + _WORD_SALT
    if lengths.characters:
        # Within a word, only the shape of a number tells anything.
        shapes = np.where((codes >= ord("0")) & (codes <= ord("9")), ord("0"), codes)
        firsts, lasts = _stretches(np.arange(len(codes)), owners, lengths.characters)
        hashes = np.concatenate([hashes, _hashes(shapes, firsts, lasts + 1)])
        starts = np.concatenate([starts, firsts])
    mixed = ((hashes ^ (hashes >> 29)) * _MIXER) >> (64 - HASH_BITS)
    keys, counts = np.unique((owners[starts] << HASH_BITS) | mixed.view(np.int64), return_counts=True)
    return Counts(keys >> HASH_BITS, keys & ((1 << HASH_BITS) - 1), counts)


def _sizes(cells: Array) -> Array:
    return np.minimum(np.fromiter(map(len, cells), np.int64, len(cells)), LONGEST) + 1


def counted(cells: Array, terms: str) -> Iterator[tuple[int, Counts]]:
    """Yield, for each group of rows, their number and their terms with rows counted from 0."""
    groups = np.cumsum(_sizes(cells)) // _CHARACTERS_AT_A_TIME
    for some in np.split(cells, np.flatnonzero(groups[1:] != groups[:-1]) + 1):
        yield len(some), _counted(some, TERMS[terms])


def sample(cells: Array) -> Array:
    """Return the distinct texts, or an even sample of them if they are very many."""
    different = np.array(sorted(set(cells) - {""}), object)
    return different[:: _sizes(different).sum() // _CHARACTERS_TO_LEARN_FROM + 1]


def commonest(texts: Array, terms: str, max_terms: int) -> tuple[Array, Array]:
    """Return the sorted hashes of the most frequent terms, and how many distinct `texts` have each.

    A term of a single text is left out: it teaches nothing but that row, and may be private.
    """
    every = np.concatenate([found.hashes.astype(np.uint32) for _, found in counted(texts, terms)])
    hashes, counts = np.unique(every, return_counts=True)
    kept = np.sort(np.argsort(-counts, kind="stable")[: min(max_terms, (counts > 1).sum())])
    return hashes[kept].astype(np.int64), counts[kept]


def looked_up(known: Array, keys: Array) -> tuple[Array, Array]:
    """Return each key's index in the sorted, non-empty `known`, and whether it is there."""
    indices = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return indices, known[indices] == keys
