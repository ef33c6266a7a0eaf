"""An encoder concatenates the blocks of a table. It learns only from the training rows."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from thinned.autograd.sparse import SparseRows
from thinned.autograd.table import Tiling
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding.block import Block, Entries, Style, side_by_side
from thinned.tabular.encoding.numbers import NumberBlock
from thinned.tabular.parsed import Array, Values

Features = Array | SparseRows


def _taken_by(block: type[Block], columns: Mapping[int, ColumnSpec]) -> dict[int, ColumnSpec]:
    return {index: spec for index, spec in columns.items() if block in spec.blocks}


def _learned(columns: Mapping[int, ColumnSpec], values: Values, style: Style) -> list[Block]:
    monotonic = {index: columns[index] for index in style.monotonic if index in columns}
    free = {index: spec for index, spec in columns.items() if index not in monotonic}
    wanted = sorted({block for spec in free.values() for block in spec.blocks}, key=lambda each: each.NAME)
    blocks = [block.learn(_taken_by(block, free), values, style) for block in wanted]
    # A monotonic column is only a number. It has no triangular encoding, which falls again, and a date has no
    # calendar parts.
    if numbers := _taken_by(NumberBlock, monotonic):
        rising = style._replace(numbers="steps") if style.numbers == "hats" else style
        blocks.append(NumberBlock.learn(numbers, values, rising))
    return [block for block in blocks if len(block.sources)]


class Encoder:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = list(blocks)

    @staticmethod
    def learn(
        columns: Sequence[ColumnSpec], values: Values, style: Style, only: Sequence[int] | None = None
    ) -> Encoder:
        """Fit an encoder for all the columns, or `only` for those at these indices."""
        indices = range(len(columns)) if only is None else sorted(set(only))
        return Encoder(_learned({index: columns[index] for index in indices}, values, style))

    @functools.cached_property
    def sources(self) -> Array:
        """Return the table's column for each input. With no blocks there is one input, which is always 0."""
        return np.concatenate([block.sources for block in self.blocks] or [np.zeros(1, np.int64)])

    @functools.cached_property
    def width(self) -> int:
        return sum(block.width for block in self.blocks) if self.blocks else 1

    @functools.cached_property
    def tiling(self) -> Tiling:
        """The encoder must have a block."""
        return Tiling([stretch for block in self.blocks for stretch in block.stretches])

    def __getstate__(self) -> dict[str, object]:
        return {"blocks": self.blocks}

    def encode(self, values: Values) -> Features:
        """Return a float32 array if every input has a slot, and else sparse rows, which may list zeros."""
        return self.joined([block.entries(values) for block in self.blocks], values.rows)

    def lookups(self, values: Values) -> Features:
        """Encode with two look-ups for each curve, which only a product under its `tiling` can take."""
        return self.joined([block.lookups(values) for block in self.blocks], values.rows)

    def joined(self, parts: Sequence[Entries], rows: int) -> Features:
        """Return the inputs of so many rows, from each block's entries."""
        if not self.blocks:
            return np.zeros((rows, 1), np.float32)
        for part in parts:
            part.check_rows(rows)
        if any(part.starts is not None for part in parts):
            offsets = np.cumsum([0] + [len(block.sources) for block in self.blocks[:-1]]).tolist()
            return self._checked(*side_by_side(parts, offsets).ragged())
        numbers = (
            parts[0].values if len(parts) == 1 else np.concatenate([part.values for part in parts], axis=1)
        )
        if all(part.indices is None for part in parts):
            return numbers
        indices = np.empty(numbers.shape, np.int32)
        start = slot = 0
        for block, part in zip(self.blocks, parts, strict=True):
            slots = part.values.shape[1]
            np.add(
                np.arange(slots) if part.indices is None else part.indices,
                start,
                out=indices[:, slot : slot + slots],
            )
            start += len(block.sources)
            slot += slots
        return self._checked(indices.reshape(-1), numbers.reshape(-1), np.arange(rows + 1) * slot)

    def _checked(self, indices: Array, numbers: Array, starts: Array) -> SparseRows:
        if indices.size and indices.view(np.uint32).max() >= self.width:  # The kernels trust the indices.
            raise ValueError("A block gave the index of an input that it does not have.")
        return SparseRows(starts, indices, numbers, (len(starts) - 1, self.width))

    def grown(self, columns: Sequence[ColumnSpec], values: Values, style: Style) -> tuple[Encoder, Array]:
        """Return an encoder with inputs for what a later batch adds, and each input's old index or -1."""
        blocks = []
        old_indices = []
        start = 0
        for block in self.blocks:
            same = block, np.arange(len(block.sources))
            wider, indices = block.grown(_taken_by(type(block), dict(enumerate(columns))), values) or same
            blocks.append(wider)
            old_indices.append(np.where(indices < 0, -1, indices + start))
            start += len(block.sources)
        used = {column for block in blocks for column in block.sources.tolist()}
        for block in _learned({k: spec for k, spec in enumerate(columns) if k not in used}, values, style):
            blocks.append(block)
            old_indices.append(np.full(len(block.sources), -1))
        return Encoder(blocks), np.concatenate(old_indices or [np.zeros(1, np.int64)])
