"""Why a row got its prediction: a contribution for each of the user's columns.

A row is compared with a few reference rows. Between the row and a reference, each activation is replaced by
its secant, which makes the network linear, so the difference in its output splits exactly among the inputs.
This is the rescale rule of DeepLIFT (Shrikumar et al., 2017). Its mean over the references approximates
Shapley values (Lundberg and Lee, 2017). A secant is too crude for the last step, from scores to probabilities
or rates. That step is cheap, so there the columns' parts are added one by one in sampled orders.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from thinned.autograd import Variable
from thinned.estimators.ensemble import Ensemble, FoldEnsemble, Member
from thinned.estimators.fitted import Fitted
from thinned.estimators.inspection import blas
from thinned.estimators.inspection.background import as_sparse, merged, predictions
from thinned.estimators.predictor import map_blocks
from thinned.estimators.targets import LOG_LIMIT, Classes, Numbers, Task
from thinned.kernels.matrix import Array
from thinned.tabular.encoding import Features
from thinned.tabular.parsed import Values

MAX_SPARSE_VALUES = 250_000_000  # The explanation of a sparse matrix is dense, and so many numbers take 2 GB.
_PASSES = 16  # A row takes one backward pass through a network for each reference and score.
_PASSES_IN_A_BLEND = 8  # A blend has many networks. With fewer passes its values move by 2% to 6%.
_REFERENCE_CELLS = 16_000  # Each cell takes a vector in every network, so a wide table has fewer references.
_BLOCK_VECTORS = 1024  # A block of rows has about so many vectors of a hidden layer's width.
_TINY = np.float32(1e-30)  # It turns a slope of 0 / 0 into 0.


@dataclass(frozen=True, eq=False)
class Explanation:
    """The result of `explain`, with shap's fields. `base_values + values.sum(axis=1)` is the prediction.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features)
        The contribution of each feature. Classes or several targets add a last axis.
    base_values : ndarray of shape (n_samples,)
        The mean prediction for the background, with the same last axis.
    data : ndarray of shape (n_samples, n_features)
        The feature values that were explained.
    feature_names : list of str
        The names of the features.
    output_names : list of str or None
        A classifier's classes, along the last axis.
    """

    values: Array
    base_values: Array
    data: Array
    feature_names: list[str]
    output_names: list[str] | None

    def to_shap(self) -> Any:
        """Convert to a `shap.Explanation`, which shap's plots take. Only this needs shap to be installed."""
        return importlib.import_module("shap").Explanation(**vars(self))


class _InputsByColumn:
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
        indices = entries.row * self.slots + entry_slots
        shape = self.rows * self.slots, len(sources)
        self._by_slot = sparse.csr_array((entries.data, (indices, entries.col)), shape)

    def parts(self, weights: Array) -> Array:
        """Return (rows, slots, units): what each cell adds to the sums of a layer of (inputs, units)."""
        return np.asarray(self._by_slot @ weights).reshape(self.rows, self.slots, -1)


def _score_matrix(task: Task) -> Array:
    """Return (scores, outputs): the combinations of a network's outputs that predictions depend on."""
    unit = np.eye(task.outputs, dtype=np.float32)
    if isinstance(task, Numbers):
        return unit[: len(task.scale)]
    return unit[1:] - unit[0] if type(task) is Classes else unit


def _inverse_link(task: Task, scores: Array) -> Array:
    """Turn scores into predictions. Their outputs are on the first axis, which is much faster."""
    if isinstance(task, Numbers):
        if not task.log_link:
            return scores
        return np.asarray(np.exp(np.minimum(scores, LOG_LIMIT), dtype=np.float64))
    if type(task) is Classes:
        scores = np.concatenate([np.zeros_like(scores[:1]), scores])
    return np.moveaxis(task.predictions(np.moveaxis(scores, 0, -1)), -1, 0)


class _NetworkExplainer:
    """Explains one network. What depends only on the references is computed once."""

    def __init__(self, task: Task, member: Member, references: _InputsByColumn) -> None:
        self.task = task
        self.seed = member.sampling_seed
        *hidden, last = member.dense_layers
        to_scores = _score_matrix(task)
        self.layers = [*hidden, last._replace(weight=to_scores @ last.weight, bias=to_scores @ last.bias)]
        self.first = np.ascontiguousarray(self.layers[0].weight.T)  # (inputs, units)
        self.reference_parts = references.parts(self.first)
        self.reference_layers, self.reference_scores = self._forward(self.reference_parts)
        self.base = _inverse_link(task, self.reference_scores.T).mean(axis=1)

    def _forward(self, parts: Array) -> tuple[list[tuple[Array, Array]], Array]:
        """Return each hidden layer before and after its activation, and the scores.

        The predictor cannot serve here, since its fused kernels do not keep the hidden values.
        """
        layers = []
        sums = parts.sum(axis=1) + self.layers[0].bias
        for layer, following in itertools.pairwise(self.layers):
            assert layer.activation is not None
            active = layer.activation(Variable(sums)).data
            layers.append((sums, active))
            sums = active @ following.weight.T + following.bias
        return layers, sums

    def _effects(self, parts: Array) -> Array:
        """Return (scores, references, slots, rows): each cell's part in the distance from a reference."""
        layers, _ = self._forward(parts)
        references, scores = self.reference_scores.shape
        # The slopes are (rows, scores, references, units).
        slopes = np.tile(np.eye(scores, dtype=np.float32)[:, None], (len(parts), 1, references, 1))
        for k in reversed(range(len(layers))):
            sums, active = layers[k]
            reference_sums, reference_active = self.reference_layers[k]
            steps = sums[:, None] - reference_sums
            steps += _TINY
            secants = active[:, None] - reference_active
            secants /= steps
            slopes = np.dot(slopes.reshape(-1, slopes.shape[3]), self.layers[k + 1].weight)
            slopes = slopes.reshape(len(parts), scores, references, -1)
            slopes *= secants[:, None]
        of_rows = slopes.reshape(len(parts), scores * references, -1) @ parts.swapaxes(1, 2)
        of_references = self.reference_parts @ slopes.transpose(1, 2, 3, 0)
        return np.asarray(of_rows.reshape(*slopes.shape[:3], -1).transpose(1, 2, 3, 0) - of_references)

    def contributions(self, cells: _InputsByColumn) -> Array:
        """Return (outputs, slots, rows). Columns leave a reference in a random order, and in reverse."""
        effects = self._effects(cells.parts(self.first))
        if isinstance(self.task, Numbers) and not self.task.log_link:
            return np.asarray(effects.mean(axis=1))
        references = np.arange(effects.shape[1])[:, None]
        # The draws go slot by slot, so that a row's order does not depend on the other rows' slots.
        orders = np.random.default_rng(self.seed).random((cells.slots, len(references))).argsort(axis=0).T
        running_sums = np.pad(effects[:, references, orders], [(0, 0), (0, 0), (1, 0), (0, 0)]).cumsum(axis=2)
        start = self.reference_scores.T[:, :, None, None]
        forwards = _inverse_link(self.task, start + running_sums)
        backwards = _inverse_link(self.task, start + running_sums[:, :, -1:] - running_sums)
        steps = np.diff(forwards - backwards, axis=2)
        return np.asarray(steps[:, references, orders.argsort(axis=1)].mean(axis=1) / 2)


class _FoldEnsembleExplainer:
    """Explains the networks of one recipe, on the task's own scale and times their weight in the blend."""

    def __init__(
        self, task: Task, fold_ensemble: FoldEnsemble, references: Array, table: Values, passes: int
    ) -> None:
        scores = len(_score_matrix(task))
        limit = min(passes // scores, _REFERENCE_CELLS // table.numbers.shape[1])
        self.weight = fold_ensemble.weight
        self.sources = fold_ensemble.encoder.sources
        self.packed = sparse.issparse(table.numbers) and not references.any()
        cells = _InputsByColumn(merged(references, limit), self.sources, self.packed)
        self.networks = [_NetworkExplainer(task, member, cells) for member in fold_ensemble.members]
        self.base = self.weight * np.mean([network.base for network in self.networks], axis=0)
        slots = np.diff(sparse.csr_array(table.numbers).indptr).max() if self.packed else cells.slots
        self.block_rows = int(_BLOCK_VECTORS // max(cells.rows * scores, slots // 4) + 1)

    def add_contributions(self, features: Features, out: Array) -> None:
        """Add those of the encoded rows to `out`, which is (rows, columns, outputs)."""
        cells = _InputsByColumn(features, self.sources, self.packed)
        mean = np.mean([network.contributions(cells) for network in self.networks], axis=0)
        out[cells.row, cells.column] += self.weight * mean[:, cells.slot, cells.row].T


def _distribute_residual(values: Array, totals: Array, is_used: Array, task: Task) -> None:
    """Share out what is left of the totals (rows, outputs) among the columns, by their values' sizes.

    Some is left because the references only sum up the background, and by a floor under the predictions.
    """
    sizes = np.abs(values)
    if type(task) is Classes:  # With the same shares in each class, a column's values still add up to 0.
        sizes = sizes.sum(axis=2, keepdims=True)
    # A row that is the same as its references has no sizes to go by.
    sizes = np.where(sizes.any(axis=1, keepdims=True), sizes, is_used[:, None])
    residuals = totals - values.sum(axis=1)
    values += sizes / sizes.sum(axis=1, keepdims=True).clip(1e-300) * residuals[:, None]


def _references_prediction(ensemble: Ensemble, explainers: Sequence[_FoldEnsembleExplainer]) -> Array:
    """Return the references' mean prediction. A file of format 2 has no other base value."""
    base: Array = np.array([explainer.base for explainer in explainers], np.float64).sum(axis=0)
    if ensemble.shift is not None:
        base += ensemble.shift[: len(base)]
    return ensemble.task.in_units(base) if isinstance(ensemble.task, Numbers) else base


def _contributions(fitted: Fitted, table: Values) -> tuple[Array, Array]:
    """Return the base (outputs,) and the contributions (rows, columns, outputs), in a prediction's units."""
    ensemble = fitted.ensemble
    task = ensemble.task
    passes = _PASSES if len(ensemble.fold_ensembles) == 1 else _PASSES_IN_A_BLEND
    explainers = [
        _FoldEnsembleExplainer(task, fold_ensemble, own, table, passes)
        for fold_ensemble, own in zip(ensemble.fold_ensembles, fitted.references, strict=True)
    ]
    base = _references_prediction(ensemble, explainers) if fitted.base_values is None else fitted.base_values
    totals = predictions(fitted, table) - base
    is_used = np.zeros(fitted.columns, bool)
    for explainer in explainers:
        is_used[explainer.sources] = True

    def explain_block(rows: slice) -> Array:
        block = table.take(rows)
        values = np.zeros((block.rows, fitted.columns, len(base)))
        for explainer, (_, features) in zip(explainers, ensemble.encoded(block), strict=True):
            explainer.add_contributions(features, values)
        if isinstance(task, Numbers):
            values *= task.scale
        _distribute_residual(values, totals[rows], is_used, task)
        return values

    return base, map_blocks(explain_block, table.rows, min(each.block_rows for each in explainers))


def _shown_cells(fitted: Fitted, table: Values) -> Array:
    if fitted.schema is None:
        return np.asarray(sparse.csr_array(table.numbers).toarray())
    return np.stack([spec.shown(table.column(k)) for k, spec in enumerate(fitted.schema.columns)], axis=1)


def explain(fitted: Fitted, table: Values, names: Array | None) -> Explanation:
    """Explain the rows by the background that `fitted` holds. `names` has the columns' names."""
    task = fitted.ensemble.task
    if fitted.schema is None and (size := table.rows * fitted.columns * task.outputs) > MAX_SPARSE_VALUES:
        raise ValueError(
            f"The explanation would have {size:,} numbers, over the limit of {MAX_SPARSE_VALUES:,}. "
            "Explain fewer rows at a time."
        )
    with blas.one_thread():
        base, values = _contributions(fitted, table)
    bases = np.tile(base, (table.rows, 1))
    is_flat = isinstance(task, Numbers) and task.is_flat
    return Explanation(
        values[..., 0] if is_flat else values,
        bases[..., 0] if is_flat else bases,
        _shown_cells(fitted, table),
        [f"x{k}" for k in range(fitted.columns)] if names is None else [str(name) for name in names],
        [str(label) for label in task.classes] if isinstance(task, Classes) else None,
    )
