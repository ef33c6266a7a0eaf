"""Cross-fitting of target statistics: no row's inputs depend on its own target, or on a held-out one.

An encoder's `StatisticsBlock` is learned from all the known rows, and serves only for new rows. During a fit,
the rows that a fold holds out get the statistics of its training rows. Those are split into parts, and each
part gets the statistics of the others.
"""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from thinned.estimators.fitting.rows import Rows
from thinned.estimators.targets import Classes, Labels, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import (
    CategoryBlock,
    Encoder,
    NumberBlock,
    SparseEncoder,
    StatisticsBlock,
    repeated,
)
from thinned.tabular.encoding.block import Entries
from thinned.tabular.encoding.categories import FEW_LEVELS

_PARTS = 5
_MAX_TARGETS = 8  # More classes or targets are projected to so many.
_MAX_TESTED_ROWS = 200_000  # So many rows decide whether a column of numbers gets statistics.


def _projection(task: Task) -> Array:
    """Return the matrix (classes or targets, at most 8) that gives the numbers whose means are taken."""
    size = len(task.scale) if isinstance(task, Numbers) else task.outputs
    if size > _MAX_TARGETS:
        # A random projection keeps the classes apart. NumPy never changes the numbers of `RandomState`.
        matrix = np.random.RandomState(0).standard_normal((size, _MAX_TARGETS))
        # Under a log link the means must stay positive.
        return np.square(matrix) if _has_log_link(task) else matrix
    is_binary = size == 2 and isinstance(task, Classes) and not isinstance(task, Labels)
    return np.eye(size)[:, 1:] if is_binary else np.eye(size)


def _has_log_link(task: Task) -> bool:
    return isinstance(task, Numbers) and task.log_link


def _columns_of(encoder: Encoder, kind: type[CategoryBlock | NumberBlock | StatisticsBlock]) -> set[int]:
    return {k for block in encoder.blocks if isinstance(block, kind) for k in block.columns.tolist()}


def inputs_of_statistics(encoder: Encoder | SparseEncoder) -> list[int]:
    """Return the indices of the encoder's inputs that are target statistics or counts."""
    blocks = encoder.blocks if isinstance(encoder, Encoder) else []
    kinds = [isinstance(block, StatisticsBlock) for block in blocks]
    return np.flatnonzero(np.repeat(kinds, [block.width for block in blocks])).tolist() if any(kinds) else []


@dataclass(eq=False)
class CrossFitter:
    """Learns target statistics from some of the rows of a fit."""

    task: Task
    rows: Rows
    known: Array | slice  # The saved statistics are those of these rows.
    accumulates: bool = False  # Under `partial_fit`, the rows add to those that a block has already seen.
    _numbers: dict[int, Array] = field(default_factory=dict)  # It caches `_levels_of_numbers`.
    _completed: dict[bytes, StatisticsBlock] = field(default_factory=dict)  # Encoders share these blocks.
    _kept_codes: dict[bytes, Array] = field(default_factory=dict)

    def completed(
        self, encoder: Encoder, columns: Sequence[ColumnSpec], monotonic: Sequence[int] = ()
    ) -> Encoder:
        """Return the encoder with statistics of the known rows for each of its columns of many levels.

        The inputs that it gains come last. Under `partial_fit` they start empty, and `after` fills them.
        The `monotonic` columns get none, since statistics do not keep the order of the values.
        """
        blocks = list(encoder.blocks)
        encoded = _columns_of(encoder, CategoryBlock) | _columns_of(encoder, NumberBlock)
        candidates = sorted(encoded - _columns_of(encoder, StatisticsBlock) - set(monotonic))
        numbers = {k: self._levels_of_numbers(k) for k in candidates if columns[k].is_number}
        if wanted := [k for k in candidates if len(numbers.get(k, columns[k].levels)) > FEW_LEVELS]:
            targets = _projection(self.task).shape[1]
            blocks.append(StatisticsBlock.empty(wanted, targets, _has_log_link(self.task), numbers))
        for k, block in enumerate(blocks):
            if isinstance(block, StatisticsBlock) and not self.accumulates:
                if block.fingerprint not in self._completed:
                    known = np.arange(len(self.rows.targets))[self.known]
                    self._completed[block.fingerprint] = self._after(block, known).merged(block)
                blocks[k] = self._completed[block.fingerprint]
        return encoder if blocks == encoder.blocks else Encoder(blocks)

    def _levels_of_numbers(self, column: int) -> Array:
        """Return the column's repeated values if they have effects of their own, and else none.

        `partial_fit` never starts such a column, since one batch does not show which values repeat.
        """
        if column not in self._numbers:
            cells = self.rows.values.numbers[:, column]
            self._numbers[column] = np.zeros(0)
            if not self.accumulates:
                indices, targets, weights, halves = self._tested
                if repeated.has_own_effects(cells[indices], targets, weights, halves):
                    self._numbers[column] = repeated.repeated_values(cells[self._counted()])
        return self._numbers[column]

    @functools.cached_property
    def _tested(self) -> tuple[Array, Array, Array, Array]:
        """The indices, targets, weights and halves of a sample of the known rows.

        The halves are made of parts, so an effect counts only if cross-fitting can pass it on.
        """
        indices = self._counted()
        if len(indices) > _MAX_TESTED_ROWS:
            indices = np.sort(np.random.default_rng(0).choice(indices, _MAX_TESTED_ROWS, replace=False))
        return indices, self._projected(indices), self.rows.weights_of(indices), self._parts(indices) % 2

    def _counted(self) -> Array:
        """Return the indices of the known rows that have weight."""
        known = np.arange(len(self.rows.targets))[self.known]
        return np.asarray(known[self.rows.weights_of(known) > 0])

    def after(self, encoder: Encoder | SparseEncoder, indices: Array) -> Encoder | SparseEncoder:
        """Return the encoder with the statistics that those rows give, for use on other rows."""
        if isinstance(encoder, SparseEncoder):
            return encoder
        blocks = [
            self._after(block, indices) if isinstance(block, StatisticsBlock) else block
            for block in encoder.blocks
        ]
        return encoder if blocks == encoder.blocks else Encoder(blocks)

    def _after(self, block: StatisticsBlock, indices: Array) -> StatisticsBlock:
        codes = self._codes(block)
        earlier = self._earlier(block, codes, indices)
        learned = self._learned(earlier, codes, indices)
        return learned.merged(block) if self.accumulates and earlier is not block else learned

    def entries(self, block: StatisticsBlock, train: Array) -> Entries:
        """Return the inputs of all the rows, for a network that trains on the rows at `train`."""
        codes = self._codes(block)
        earlier = self._earlier(block, codes, train)
        parts = np.full(len(self.rows.targets), _PARTS, np.int8)
        parts[train] = self._parts(train)
        inputs = np.empty((len(parts), block.width), np.float32)
        for part in np.flatnonzero(np.bincount(parts)):
            own = np.flatnonzero(parts == part)
            others = self._learned(earlier, codes, train[parts[train] != part])
            inputs[own] = others.inputs(codes[own])
        return Entries(None, inputs)

    def _earlier(self, block: StatisticsBlock, codes: Array, indices: Array) -> StatisticsBlock:
        """Return the statistics that those rows add to. There are none in a fit, or in a second epoch."""
        if self.accumulates and not block.has_seen(*self._batch(codes, indices)):
            return block
        return block.emptied()

    def _learned(self, earlier: StatisticsBlock, codes: Array, indices: Array) -> StatisticsBlock:
        learned = earlier.updated(*self._batch(codes, indices))
        if self.accumulates:
            return learned
        known = len(self.rows.targets[self.known])
        return dataclasses.replace(learned, count_factor=known / max(len(indices), 1))

    def _batch(self, codes: Array, indices: Array) -> tuple[Array, Array, Array]:
        """Return the codes, the projected targets and the weights of those rows that have weight."""
        weights = self.rows.weights_of(indices).astype(np.float64)
        counted = indices[weights > 0]
        return codes[counted], self._projected(counted), weights[weights > 0]

    def _codes(self, block: StatisticsBlock) -> Array:
        """Return the levels of all the rows. They are kept, since every fold and part needs them."""
        key = block.emptied().fingerprint
        if key not in self._kept_codes:
            self._kept_codes[key] = block.codes(self.rows.values)
        return self._kept_codes[key]

    def _projected(self, indices: Array) -> Array:
        targets = self.rows.targets[indices]
        projection = _projection(self.task)
        projected = projection[targets] if targets.ndim == 1 else np.einsum("rk,kt->rt", targets, projection)
        return np.asarray(projected)

    def _parts(self, train: Array) -> Array:
        """Return each row's part. A part is a run of `Rows.units`, or else a random share of the rows."""
        if self.rows.units is None:
            return np.random.default_rng(0).permutation(len(train)) % _PARTS
        units = self.rows.units[train]
        ranks = np.cumsum(np.bincount(units) > 0) - 1
        return np.asarray(ranks[units] * _PARTS // (ranks[-1] + 1))
