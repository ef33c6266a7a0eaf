"""All that a fit learns, in one object that never changes, and its answers for a table's values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse, special

from thinned.estimators.ensemble import Ensemble
from thinned.estimators.fitting.recent import Recent
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.predictor import map_blocks
from thinned.estimators.targets import Classes, Numbers
from thinned.estimators.uncertainty.conformal import UNCALIBRATED, Quantiles, Sets, Spread, Uncertainty
from thinned.estimators.uncertainty.extrapolation import Novelty
from thinned.estimators.uncertainty.familiarity import Familiarity
from thinned.kernels.matrix import Array
from thinned.model.responder import BLOCK_ROWS
from thinned.tabular.options import Reading
from thinned.tabular.parsed import Values
from thinned.tabular.schema import ReadTable, Schema

_BLOCK_CELLS = 1 << 16  # A block has about so many cells of the table, or of the networks' outputs.
_BLOCK_ROWS = 64, 4096


def spread_of(ensemble: Ensemble, values: Values, samples: bool) -> Spread:
    """Return a regression's means and variances. The sub-networks run only if `samples` is true."""
    task = ensemble.task
    assert isinstance(task, Numbers)
    each = ensemble.each(values)
    mean = ensemble.mean(each)
    deviations = task.means(each) - task.means(ensemble.average(each))[:, None]
    within = np.zeros_like(task.means(mean))
    for share, predictions in ensemble.sub_networks(values) if samples else ():
        within += share * task.means(predictions).var(axis=1)
    return Spread(task.means(mean), np.exp(2 * task.log_sizes(mean)), within, ensemble.average(deviations**2))


@dataclass(frozen=True, eq=False)
class Fitted:
    """The result of a fit. Its methods answer for one block of rows, and `in_blocks` for a whole table."""

    schema: Schema | None  # It is None for a sparse matrix.
    columns: int
    ensemble: Ensemble
    seed: int
    calibration: Quantiles | Sets | None = None
    novelty: Novelty | None = None
    familiarity: Familiarity | None = None
    importances: Array | None = None
    importance_errors: Array | None = None  # These are their standard errors.
    references: Sequence[Array] = ()  # `explain` compares a row with these inputs, an array for each recipe.
    base_values: Array | None = None  # It is the mean prediction for the rows that `references` sum up.
    tried: Sequence[Mapping[str, Any]] = ()  # Each recipe has a record, even if it got no weight.
    out_of_fold: Array | None = None  # These are the out-of-fold predictions. No file holds them.
    folds: Sequence[Fold] = ()  # They split the rows that had weight. No file holds them.
    outlier_rows: Sequence[int] = ()  # The rows at these indices were left out of training.
    folds_checksum: str = ""  # It covers the training rows and folds, and is "" once others have followed.
    recent: Recent | None = None  # It keeps `partial_fit`'s latest small batches. No file holds them.
    few_rows: int = 0  # It counts `partial_fit`'s rows while they are too few to give scales, and is then 0.

    def with_rows(self, indices: Array, rows: int) -> Fitted:
        """Return a copy with its out-of-fold predictions at those indices among `rows`, and NaN elsewhere."""
        if self.out_of_fold is None or len(indices) == rows:
            return self
        out_of_fold = np.full((rows, self.out_of_fold.shape[1]), np.nan)
        out_of_fold[indices] = self.out_of_fold
        return dataclasses.replace(self, out_of_fold=out_of_fold)

    def extended(self, X: Any, reading: Reading) -> Fitted:
        """Return a copy with the categories and columns that a later batch brings."""
        if self.schema is None or isinstance(X, ReadTable | Values) or sparse.issparse(X):
            return self
        return dataclasses.replace(self, schema=self.schema.extended(X, reading))

    @functools.cached_property
    def block_rows(self) -> int:
        """So many rows at a time take little memory, and stay in the cache."""
        width = len(self.ensemble.members) * self.ensemble.task.outputs
        cells = max(width, self.columns if self.schema else 1)
        rows = int(np.clip(_BLOCK_CELLS // cells, *_BLOCK_ROWS))
        return rows - rows % BLOCK_ROWS or rows

    def in_blocks(self, answer: Callable[[Values], Array], values: Values) -> Array:
        """Apply a function of a table's values to `block_rows` rows at a time."""
        if values.rows <= self.block_rows:  # Slicing would slow the prediction of a single row.
            return answer(values)
        return map_blocks(lambda rows: answer(values.take(rows)), values.rows, self.block_rows)

    @property
    def numbers(self) -> Numbers:
        assert isinstance(self.ensemble.task, Numbers)
        return self.ensemble.task

    @property
    def classes(self) -> Classes:
        assert isinstance(self.ensemble.task, Classes)
        return self.ensemble.task

    def _calibrated(self) -> Any:
        if self.calibration is None:
            raise ValueError(
                "This estimator is not calibrated: it may have trained on every row that it was given. "
                "Call calibrate(X, y) with rows that it has not seen."
            )
        return self.calibration

    def means(self, values: Values) -> Array:
        """Return the predictions as (rows, targets), in the units of y."""
        return self.numbers.in_units(self.numbers.means(self.ensemble.predict(values)))

    def _deviations(self, values: Values) -> tuple[Array, Array, Array, Array]:
        """Return the standardised means and three deviations: of the noise, calibrated, and widened."""
        calibration = self.calibration if isinstance(self.calibration, Quantiles) else None
        spread = spread_of(self.ensemble, values, calibration is None or calibration.samples)
        noise, model = spread.variances(calibration.weights if calibration else UNCALIBRATED)
        calibrated = np.sqrt(noise + model)
        widened = self.novelty.widened(calibrated, values) if self.novelty else calibrated
        return spread.mean, np.sqrt(noise), calibrated, widened

    def moments(self, values: Values) -> Array:
        """Return (rows, targets, 4): the mean, and then the parts of its `Uncertainty`."""
        mean, noise, _, total = self._deviations(values)
        model = np.sqrt(np.maximum(total**2 - noise**2, 0))
        deviations = [part * self.numbers.scale for part in (noise, model, total)]
        return np.stack([self.numbers.in_units(mean), *deviations], axis=-1)

    def quantiles(self, levels: Sequence[float], values: Values) -> Array:
        """Return (rows, targets, levels). What the model does not know adds normal noise."""
        calibration: Quantiles = self._calibrated()
        mean, _, calibrated, total = self._deviations(values)
        ends = [calibration.at(p, mean, calibrated) + (total - calibrated) * special.ndtri(p) for p in levels]
        in_units = np.stack([self.numbers.in_units(end) for end in ends], axis=-1)
        # Rounding could cross two that are nearly equal.
        return np.asarray(np.sort(in_units, axis=-1)[..., np.argsort(np.argsort(levels))])

    def sets(self, coverage: float, by_class: bool, values: Values) -> Array:
        """Return booleans (rows, classes). With one class for each row, a set always has the likeliest."""
        calibration: Sets = self._calibrated()
        probabilities = self.ensemble.predict(values)
        sets = np.asarray(probabilities >= calibration.lowest(coverage, by_class))
        if type(self.classes) is Classes:
            sets[np.arange(len(sets)), probabilities.argmax(axis=1)] = True
        return sets

    def entropies(self, values: Values) -> Array:
        """Return (rows, 3): the mean entropy within the sub-networks, their disagreement, and the sum."""
        mean = np.zeros((values.rows, self.classes.outputs))
        noise = np.zeros(values.rows)
        for share, probabilities in self.ensemble.sub_networks(values):
            mean += share * probabilities.mean(axis=1)
            noise += share * self.classes.entropy(probabilities).mean(axis=1)
        model = np.maximum(self.classes.entropy(mean.clip(0, 1)) - noise, 0)
        return np.stack(Uncertainty(noise, model, noise + model), axis=1)
