"""Why a row got its prediction: a contribution for each of the user's columns.

A row is compared with a few reference rows. Between the row and a reference, each activation is replaced by
its secant, which makes the network linear, so the difference in its output splits exactly among the inputs.
This is the rescale rule of DeepLIFT (Shrikumar et al., 2017). Its mean over the references approximates
Shapley values (Lundberg and Lee, 2017).
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from thinned import nn
from thinned.estimators.ensemble import Ensemble, Member
from thinned.estimators.fitted import Fitted
from thinned.estimators.references import as_sparse, merged
from thinned.estimators.tasks import Classes, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.tabular.columns import ColumnSpec
from thinned.tabular.encoding import Features
from thinned.tabular.values import UNSEEN, Values

MAX_SPARSE_VALUES = 250_000_000  # in the explanation of a sparse matrix, which is dense; they take 2 GB
_PASSES = 16  # backward through a network for each row: references times outputs
_BLOCK = 2048  # vectors of a hidden layer's width that are worked on at a time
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
    """Rows of inputs, split by the user's column. A row has a slot for each column that is not all zero."""

    def __init__(self, features: Features, sources: Array) -> None:
        entries = as_sparse(features).tocoo()
        self.rows = entries.shape[0]
        stride = int(sources.max()) + 1
        cells, cell = np.unique(
            entries.row.astype(np.int64) * stride + sources[entries.col], return_inverse=True
        )
        self.row, self.column = np.divmod(cells, stride)
        self.slot = np.arange(len(cells)) - np.searchsorted(self.row, self.row)
        self.slots = int(self.slot.max(initial=0)) + 1
        places = (self.row * self.slots + self.slot)[cell]
        shape = self.rows * self.slots, len(sources)
        self._by_slot = sparse.csr_array((entries.data, (places, entries.col)), shape)

    def parts(self, weights: Array) -> Array:
        """(rows, slots, units): what each cell adds to the sums of a layer of those (inputs, units)."""
        return np.asarray(self._by_slot @ weights).reshape(self.rows, self.slots, -1)


def _logarithmic_mean(a: Array, b: Array) -> Array:
    """(a - b) / (log a - log b): the slope of the exponential's secant."""
    larger = np.maximum(a, b).clip(1e-300)
    logs = np.log(np.minimum(a, b).clip(1e-300) / larger) - 1e-300
    return np.asarray(larger * np.expm1(logs) / logs)


def _explained(task: Task) -> slice:
    """The predictions that are worked out. Of two classes, the first gains what the second loses."""
    if isinstance(task, Numbers):
        return slice(len(task.scale))
    return slice(1 if type(task) is Classes and task.outputs == 2 else 0, task.outputs)


def _link_slopes(task: Task, own: Array, usual: Array) -> Array:
    """(rows, references, explained, outputs): the secants from a network's outputs to its predictions."""
    unit = np.eye(task.outputs)[_explained(task)]
    if isinstance(task, Numbers) and not task.log_link:
        return np.broadcast_to(unit, (len(own), len(usual), *unit.shape))
    if isinstance(task, Numbers):
        return np.asarray(unit * _logarithmic_mean(own[:, None].clip(0), usual.clip(0))[:, :, None])
    slopes = _logarithmic_mean(own[:, None], usual)
    if type(task) is not Classes:  # each label is a softmax of its output and 0
        others = _logarithmic_mean(1 - own[:, None], 1 - usual)
        return np.asarray(unit * (slopes * others / (slopes + others))[:, :, None])
    # The probabilities' changes add up to 0, which fixes the change in the softmax's denominator.
    shares = slopes / slopes.sum(axis=-1, keepdims=True)
    return np.asarray(slopes[..., _explained(task), None] * (unit - shares[:, :, None]))


class _Network:
    """A member, with all that depends only on the references worked out."""

    def __init__(self, task: Task, member: Member, references: _Cells) -> None:
        layers = member.model.layers
        places = [k for k, layer in enumerate(layers) if isinstance(layer, nn.Linear)]
        self.task = task
        self.weights = [layers[k].tensors()["weight"] for k in places]  # (units, inputs)
        self.biases = [layers[k].tensors()["bias"] for k in places]
        self.activations = [Model(layers[a + 1 : b]) for a, b in itertools.pairwise(places)]
        self.first = np.ascontiguousarray(self.weights[0].T)
        parts = references.parts(self.first)
        self.usual_layers, self.usual = self._forward(parts)
        self.usual_columns, column = np.unique(references.column, return_inverse=True)
        by_column = np.zeros((len(self.usual_columns), len(parts), parts.shape[2]), np.float32)
        by_column[column, references.row] = parts[references.row, references.slot]
        self.usual_parts = by_column.reshape(len(by_column), len(parts) * parts.shape[2])

    def _forward(self, parts: Array) -> tuple[list[tuple[Array, Array]], Array]:
        """Each hidden layer before and after its activation, and the predictions."""
        layers = []
        sums = parts.sum(axis=1) + self.biases[0]
        for activation, weight, bias in zip(self.activations, self.weights[1:], self.biases[1:], strict=True):
            active = activation.predict(sums)
            layers.append((sums, active))
            sums = active @ weight.T + bias
        return layers, self.task.predictions(sums)

    def add(self, cells: _Cells, share: float, result: Array) -> None:
        """Add a share of its contributions to `result`, which is (rows, columns, explained)."""
        parts = cells.parts(self.first)
        layers, predictions = self._forward(parts)
        slopes = _link_slopes(self.task, predictions, self.usual) * (share / len(self.usual))
        slopes = slopes.swapaxes(1, 2).astype(np.float32, order="C")  # (rows, explained, references, units)
        for k in reversed(range(len(layers))):
            sums, active = layers[k]
            usual_sums, usual_active = self.usual_layers[k]
            steps = sums[:, None] - usual_sums
            steps += _TINY
            secants = active[:, None] - usual_active
            secants /= steps
            slopes = np.dot(slopes.reshape(-1, slopes.shape[3]), self.weights[k + 1]).reshape(
                *slopes.shape[:3], -1
            )
            slopes *= secants[:, None]
        own = parts @ slopes.sum(axis=2).swapaxes(1, 2)
        result[cells.row, cells.column] += own[cells.row, cells.slot]
        usual = slopes.reshape(-1, self.usual_parts.shape[1]) @ self.usual_parts.T
        result[:, self.usual_columns] -= usual.reshape(*slopes.shape[:2], -1).swapaxes(1, 2)


def contributions(ensemble: Ensemble, references: Sequence[Array], table: Values) -> tuple[Array, Array]:
    """The base (outputs,) and the contributions (rows, columns, explained), on the task's own scale."""
    task = ensemble.task
    columns = table.numbers.shape[1]
    explained = len(range(task.outputs)[_explained(task)])
    base = np.zeros(task.outputs) if ensemble.shift is None else ensemble.shift.copy()
    result = np.zeros((table.rows, columns, explained))
    for team, own in zip(ensemble.teams, references, strict=True):
        sources = team.encoder.sources
        usual = _Cells(merged(own, _PASSES // explained), sources)
        networks = [_Network(task, member, usual) for member in team.members]
        base += team.weight * np.mean([network.usual for network in networks], axis=(0, 1))
        slots = np.diff(table.numbers.indptr).max() if sparse.issparse(table.numbers) else columns
        size = _BLOCK // max(usual.rows * explained, slots // 4, 1) + 1
        for start in range(0, table.rows, size):
            rows = slice(start, start + size)
            cells = _Cells(team.encoder.encode(table.take(rows)), sources)
            for network in networks:
                network.add(cells, team.weight / len(networks), result[rows])
    return base, result


def _settle(values: Array, totals: Array) -> None:
    """Share out what rounding, or a floor under the predictions, has left over, by the values' sizes."""
    for start in range(0, len(values), _BLOCK):
        own = values[start : start + _BLOCK]
        sizes = np.abs(own)
        left = totals[start : start + _BLOCK] - own.sum(axis=1)
        own += sizes / sizes.sum(axis=1, keepdims=True).clip(1e-300) * left[:, None]


def _cells(spec: ColumnSpec, place: int, table: Values) -> Array:
    """A column as it was read."""
    numbers = table.numbers[:, place]
    if place in table.texts:
        return table.texts[place]
    if spec.kind == "category":
        return np.array([*spec.levels, None], object)[np.where(numbers == UNSEEN, -1, numbers).astype(int)]
    if spec.kind == "date":
        return np.asarray(np.datetime_as_string((numbers * 86400).round().astype("M8[s]"), "auto"), object)
    return numbers if spec.kind == "number" else np.full(table.rows, np.nan)


def _data(fitted: Fitted, table: Values) -> Array:
    if fitted.schema is None:
        return np.asarray(sparse.csr_array(table.numbers).toarray())
    return np.stack([_cells(spec, k, table) for k, spec in enumerate(fitted.schema.columns)], axis=1)


def explain(fitted: Fitted, references: Sequence[Array], table: Values, names: Array | None) -> Explanation:
    """`references` are each team's. `names` are the columns', if they have any."""
    task = fitted.ensemble.task
    if fitted.schema is None and (size := table.rows * fitted.columns * task.outputs) > MAX_SPARSE_VALUES:
        raise ValueError(
            f"The explanation would have {size:,} numbers, over the limit of {MAX_SPARSE_VALUES:,}. "
            "Explain fewer rows at a time."
        )
    base, values = contributions(fitted.ensemble, references, table)
    if isinstance(task, Numbers):
        base = task.in_units(task.means(base))
        values *= task.scale
    elif values.shape[2] < task.outputs:
        values = np.concatenate([-values, values], axis=2)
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
