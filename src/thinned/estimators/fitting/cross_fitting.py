"""Cross-fitting of target statistics: no row's inputs depend on its own target, or on a held-out one.

An encoder's `StatisticsBlock` is learned from all the known rows, and serves only for new rows. During a fit,
the rows that a fold holds out get the statistics of its training rows. Those are split into parts, and each
part gets the statistics of the others.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thinned.estimators.fitting.rows import Rows
from thinned.estimators.targets import Classes, Labels, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import CategoryBlock, Encoder, SparseEncoder, StatisticsBlock
from thinned.tabular.encoding.block import Entries
from thinned.tabular.encoding.categories import FEW_LEVELS

_PARTS = 5
_MAX_TARGETS = 8  # More classes or targets are projected to so many.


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

    def completed(self, encoder: Encoder, columns: Sequence[ColumnSpec]) -> Encoder:
        """Return the encoder with statistics of the known rows for each of its columns of many categories.

        The inputs that it gains come last. Under `partial_fit` they start empty, and `after` fills them.
        """
        blocks = list(encoder.blocks)
        flagged = {k for block in blocks if isinstance(block, CategoryBlock) for k in block.columns.tolist()}
        served = {k for block in blocks if isinstance(block, StatisticsBlock) for k in block.columns.tolist()}
        if wanted := [k for k in sorted(flagged - served) if len(columns[k].levels) > FEW_LEVELS]:
            targets = _projection(self.task).shape[1]
            blocks.append(StatisticsBlock.empty(wanted, targets, _has_log_link(self.task)))
        for k, block in enumerate(blocks):
            if isinstance(block, StatisticsBlock) and not self.accumulates:
                known = np.arange(len(self.rows.targets))[self.known]
                blocks[k] = self._after(block, known).merged(block)
        return encoder if blocks == encoder.blocks else Encoder(blocks)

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
        earlier = self._earlier(block, indices)
        learned = self._learned(earlier, indices)
        return learned.merged(block) if self.accumulates and earlier is not block else learned

    def entries(self, block: StatisticsBlock, train: Array) -> Entries:
        """Return the inputs of all the rows, for a network that trains on the rows at `train`."""
        earlier = self._earlier(block, train)
        parts = np.full(len(self.rows.targets), _PARTS, np.int8)
        parts[train] = self._parts(train)
        inputs = np.empty((len(parts), block.width), np.float32)
        for part in np.flatnonzero(np.bincount(parts)):
            own = np.flatnonzero(parts == part)
            others = self._learned(earlier, train[parts[train] != part])
            inputs[own] = others.inputs(self.rows.values.numbers[np.ix_(own, block.columns)])
        return Entries(None, inputs)

    def _earlier(self, block: StatisticsBlock, indices: Array) -> StatisticsBlock:
        """Return the statistics that those rows add to. There are none in a fit, or in a second epoch."""
        if self.accumulates and not block.has_seen(*self._batch(block, indices)):
            return block
        return block.emptied()

    def _learned(self, earlier: StatisticsBlock, indices: Array) -> StatisticsBlock:
        learned = earlier.updated(*self._batch(earlier, indices))
        if self.accumulates:
            return learned
        known = len(self.rows.targets[self.known])
        return dataclasses.replace(learned, count_factor=known / max(len(indices), 1))

    def _batch(self, block: StatisticsBlock, indices: Array) -> tuple[Array, Array, Array]:
        """Return the codes, the projected targets and the weights of those rows that have weight."""
        weights = self.rows.weights_of(indices).astype(np.float64)
        counted = indices[weights > 0]
        codes = self.rows.values.numbers[np.ix_(counted, block.columns)].astype(np.int64)
        targets = self.rows.targets[counted]
        projection = _projection(self.task)
        projected = projection[targets] if targets.ndim == 1 else np.einsum("rk,kt->rt", targets, projection)
        return codes, projected, weights[weights > 0]

    def _parts(self, train: Array) -> Array:
        """Return each row's part. A part is a run of `Rows.units`, or else a random share of the rows."""
        if self.rows.units is None:
            return np.random.default_rng(0).permutation(len(train)) % _PARTS
        units = self.rows.units[train]
        ranks = np.cumsum(np.bincount(units) > 0) - 1
        return np.asarray(ranks[units] * _PARTS // (ranks[-1] + 1))
