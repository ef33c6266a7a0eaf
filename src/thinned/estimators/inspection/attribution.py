"""Why a row got its prediction: a contribution for each of the user's columns.

A row is compared with a few reference rows. Between the row and a reference, each activation is replaced by
its secant, which makes the network linear, so the difference in its output splits exactly among the inputs.
This is the rescale rule of DeepLIFT (Shrikumar et al., 2017). Its mean over the references approximates
Shapley values (Lundberg and Lee, 2017). A secant is too crude for the last step, from scores to probabilities
or rates. That step is cheap, so there the columns' parts are added one by one in sampled orders.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from thinned import nn
from thinned.autograd import Variable
from thinned.estimators.ensemble import Ensemble, Member
from thinned.estimators.fitted import Fitted
from thinned.estimators.inspection import blas
from thinned.estimators.inspection.background import as_sparse, merged
from thinned.estimators.targets import LOG_LIMIT, Classes, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.tabular.encoding import Features
from thinned.tabular.parsed import Values

MAX_SPARSE_VALUES = 250_000_000  # in the explanation of a sparse matrix, which is dense; they take 2 GB
_PASSES = 16  # backward through a network for each row: references times scores
_PASSES_IN_A_BLEND = 8  # which has many networks. Its values move by 2% to 6% of their size.
_REFERENCE_CELLS = 16_000  # each takes a vector in every network, so a wide table has fewer references
_BLOCK = 1024  # vectors of a hidden layer's width that are worked on at a time
_TINY = np.float32(1e-30)  # makes a slope of 0 / 0 into 0


@dataclass(frozen=True, eq=False)
class Explanation:
    """The fields of `shap.Explanation`. `base_values + values.sum(axis=1)` is the prediction."""

    values: Array  # (rows, columns), with a last axis for classes or for several targets
    base_values: Array  # (rows,), with the same last axis
    data: Array  # (rows, columns): the cells that were explained
    feature_names: list[str]
    output_names: list[str] | None  # along the last axis, for a classifier

    def to_shap(self) -> Any:
        """As a `shap.Explanation`, which shap's plots take. Only this needs shap to be installed."""
        return importlib.import_module("shap").Explanation(**vars(self))


class _Cells:
    """Rows of inputs, split by the user's column. Each column of the encoder has a slot in each row.

    If they are `packed`, a row has slots only for the columns that it lists.
    """

    def __init__(self, features: Features, sources: Array, packed: bool) -> None:
        entries = as_sparse(features).tocoo()
        self.rows = entries.shape[0]
        if packed:
            stride = int(sources.max()) + 1
            keys = entries.row.astype(np.int64) * stride + sources[entries.col]
            cells, cell = np.unique(keys, return_inverse=True)
            self.row, self.column = np.divmod(cells, stride)
            self.slot = np.arange(len(cells)) - np.searchsorted(self.row, self.row)
            entry_slots = self.slot[cell]
        else:
            columns, input_slots = np.unique(sources, return_inverse=True)
            self.row, self.slot = np.divmod(np.arange(self.rows * len(columns)), len(columns))
            self.column = columns[self.slot]
            entry_slots = input_slots[entries.col]
        self.slots = int(self.slot.max(initial=0)) + 1
        places = entries.row * self.slots + entry_slots
        shape = self.rows * self.slots, len(sources)
        self._by_slot = sparse.csr_array((entries.data, (places, entries.col)), shape)

    def parts(self, weights: Array) -> Array:
        """(rows, slots, units): what each cell adds to the sums of a layer of those (inputs, units)."""
        return np.asarray(self._by_slot @ weights).reshape(self.rows, self.slots, -1)


def _scores(task: Task) -> Array:
    """(scores, outputs): the combinations of a network's outputs on which the predictions depend."""
    unit = np.eye(task.outputs, dtype=np.float32)
    if isinstance(task, Numbers):
        return unit[: len(task.scale)]
    return unit[1:] - unit[0] if type(task) is Classes else unit


def _linked(task: Task, scores: Array) -> Array:
    """The predictions for those scores. Their outputs are on the first axis, which is much faster."""
    if isinstance(task, Numbers):
        return (
            np.asarray(np.exp(np.minimum(scores, LOG_LIMIT), dtype=np.float64)) if task.log_link else scores
        )
    if type(task) is Classes:
        scores = np.concatenate([np.zeros_like(scores[:1]), scores])
    return np.moveaxis(task.predictions(np.moveaxis(scores, 0, -1)), -1, 0)


class _Network:
    """A member, with all that depends only on the references worked out."""

    def __init__(self, task: Task, member: Member, references: _Cells) -> None:
        layers = member.model.layers
        places = [k for k, layer in enumerate(layers) if isinstance(layer, nn.Linear)]
        self.task = task
        self.seed = member.sampling_seed
        self.weights = [layers[k].tensors()["weight"] for k in places]  # (units, inputs)
        self.biases = [layers[k].tensors()["bias"] for k in places]
        self.weights[-1] = _scores(task) @ self.weights[-1]
        self.biases[-1] = _scores(task) @ self.biases[-1]
        self.activations = [layers[k + 1] for k in places[:-1]]  # the dropout that follows does nothing here
        self.first = np.ascontiguousarray(self.weights[0].T)
        self.usual_parts = references.parts(self.first)
        self.usual_layers, self.usual_scores = self._forward(self.usual_parts)
        self.base = _linked(task, self.usual_scores.T).mean(axis=1)

    def _forward(self, parts: Array) -> tuple[list[tuple[Array, Array]], Array]:
        """Each hidden layer before and after its activation, and the scores."""
        layers = []
        sums = parts.sum(axis=1) + self.biases[0]
        for activation, weight, bias in zip(self.activations, self.weights[1:], self.biases[1:], strict=True):
            active = activation(Variable(sums)).data
            layers.append((sums, active))
            sums = active @ weight.T + bias
        return layers, sums

    def _effects(self, parts: Array) -> Array:
        """(scores, references, slots, rows): each cell's part in its row's distance from a reference."""
        layers, _ = self._forward(parts)
        references, scores = self.usual_scores.shape
        # (rows, scores, references, units)
        slopes = np.tile(np.eye(scores, dtype=np.float32)[:, None], (len(parts), 1, references, 1))
        for k in reversed(range(len(layers))):
            sums, active = layers[k]
            usual_sums, usual_active = self.usual_layers[k]
            steps = sums[:, None] - usual_sums
            steps += _TINY
            secants = active[:, None] - usual_active
            secants /= steps
            slopes = np.dot(slopes.reshape(-1, slopes.shape[3]), self.weights[k + 1])
            slopes = slopes.reshape(len(parts), scores, references, -1)
            slopes *= secants[:, None]
        own = slopes.reshape(len(parts), scores * references, -1) @ parts.swapaxes(1, 2)
        usual = self.usual_parts @ slopes.transpose(1, 2, 3, 0)
        return np.asarray(own.reshape(*slopes.shape[:3], -1).transpose(1, 2, 3, 0) - usual)

    def contributions(self, cells: _Cells) -> Array:
        """(outputs, slots, rows). Columns change over from a reference in a random order, and in reverse."""
        effects = self._effects(cells.parts(self.first))
        if isinstance(self.task, Numbers) and not self.task.log_link:
            return np.asarray(effects.mean(axis=1))
        references = np.arange(effects.shape[1])[:, None]
        # Slot by slot, so that a row's order does not depend on the other rows' slots.
        orders = np.random.default_rng(self.seed).random((cells.slots, len(references))).argsort(axis=0).T
        so_far = np.pad(effects[:, references, orders], [(0, 0), (0, 0), (1, 0), (0, 0)]).cumsum(axis=2)
        start = self.usual_scores.T[:, :, None, None]
        both = _linked(self.task, start + so_far) - _linked(self.task, start + so_far[:, :, -1:] - so_far)
        return np.asarray(np.diff(both, axis=2)[:, references, orders.argsort(axis=1)].mean(axis=1) / 2)


def contributions(ensemble: Ensemble, references: Sequence[Array], table: Values) -> tuple[Array, Array]:
    """The base (outputs,) and the contributions (rows, columns, outputs), on the task's own scale."""
    task = ensemble.task
    columns = table.numbers.shape[1]
    scores = len(_scores(task))
    outputs = scores if isinstance(task, Numbers) else task.outputs
    base = np.zeros(outputs) if ensemble.shift is None else ensemble.shift[:outputs].copy()
    result = np.zeros((table.rows, columns, outputs))
    passes = _PASSES if len(ensemble.teams) == 1 else _PASSES_IN_A_BLEND
    for team, own in zip(ensemble.teams, references, strict=True):
        sources = team.encoder.sources
        packed = sparse.issparse(table.numbers) and not own.any()
        usual = _Cells(merged(own, min(passes // scores, _REFERENCE_CELLS // columns)), sources, packed)
        networks = [_Network(task, member, usual) for member in team.members]
        base += team.weight * np.mean([network.base for network in networks], axis=0)
        slots = np.diff(sparse.csr_array(table.numbers).indptr).max() if packed else usual.slots
        size = _BLOCK // max(usual.rows * scores, slots // 4) + 1
        for start in range(0, table.rows, size):
            cells = _Cells(team.encoder.encode(table.take(slice(start, start + size))), sources, packed)
            mean = np.mean([network.contributions(cells) for network in networks], axis=0)
            result[start + cells.row, cells.column] += team.weight * mean[:, cells.slot, cells.row].T
    return base, result


def _settle(values: Array, totals: Array) -> None:
    """Share out what rounding, or a floor under the predictions, has left over, by the values' sizes."""
    for start in range(0, len(values), _BLOCK):
        own = values[start : start + _BLOCK]
        sizes = np.abs(own)
        left = totals[start : start + _BLOCK] - own.sum(axis=1)
        own += sizes / sizes.sum(axis=1, keepdims=True).clip(1e-300) * left[:, None]


def _data(fitted: Fitted, table: Values) -> Array:
    if fitted.schema is None:
        return np.asarray(sparse.csr_array(table.numbers).toarray())
    return np.stack([spec.shown(table.column(k)) for k, spec in enumerate(fitted.schema.columns)], axis=1)


def explain(fitted: Fitted, references: Sequence[Array], table: Values, names: Array | None) -> Explanation:
    """`references` are each team's. `names` are the columns', if they have any."""
    task = fitted.ensemble.task
    if fitted.schema is None and (size := table.rows * fitted.columns * task.outputs) > MAX_SPARSE_VALUES:
        raise ValueError(
            f"The explanation would have {size:,} numbers, over the limit of {MAX_SPARSE_VALUES:,}. "
            "Explain fewer rows at a time."
        )
    with blas.one_thread():
        base, values = contributions(fitted.ensemble, references, table)
    if isinstance(task, Numbers):
        base = task.in_units(base)
        values *= task.scale
    predict = fitted.means if isinstance(task, Numbers) else fitted.ensemble.predict
    _settle(values, fitted.in_blocks(predict, table) - base)
    bases = np.tile(base, (table.rows, 1))
    is_flat = isinstance(task, Numbers) and task.is_flat
    return Explanation(
        values[..., 0] if is_flat else values,
        bases[..., 0] if is_flat else bases,
        _data(fitted, table),
        [f"x{k}" for k in range(fitted.columns)] if names is None else [str(name) for name in names],
        [str(label) for label in task.classes] if isinstance(task, Classes) else None,
    )
