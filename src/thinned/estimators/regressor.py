"""`DropoutRegressor`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from thinned.estimators import targets as tasks
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.inputs import Labelled
from thinned.estimators.parameters import PARAMETERS
from thinned.estimators.targets import Numbers, Task
from thinned.estimators.uncertainty.conformal import Uncertainty, checked_coverage
from thinned.estimators.uncertainty.outliers import outlier_mask
from thinned.kernels.matrix import Array
from thinned.settings import choice, number
from thinned.tabular.parsed import Values


class DropoutRegressor(RegressorMixin, DropoutEstimator):  # type: ignore[misc]
    __doc__ = f"""An ensemble of dropout networks for one or many numeric targets, at any scale.

    It takes arrays, sparse matrices and raw data frames, and gives calibrated intervals.
    {PARAMETERS}    loss : "squared_error", "absolute_error", "huber", "poisson", "gamma" or "tweedie"
        The last three are for counts, amounts above 0, and amounts that are often 0.
    tweedie_power : float
        Between 1, which is Poisson's, and 2, which is gamma's.
    outliers : "auto" or "keep"
        "auto" leaves a few targets out of `fit` if they are surely typos or sentinels; see `outlier_rows_`.

    Notes
    -----
    X is (rows, columns), and y is (rows,) or (rows, targets). Bad data or parameters raise ValueError
    in `fit`, and a prediction before it raises NotFittedError.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = thinned.DropoutRegressor(16, max_iter=5, random_state=0).fit(X, X[:, 0])
    >>> model.predict(X[:5]).shape, model.predict_interval(X[:5]).shape
    ((5,), (5, 2))
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | None = None,
        activation: str | None = None,
        *,
        effort: str = "standard",
        dropout: float | Sequence[float] | str | None = None,
        input_dropout: float | None = None,
        dropout_kind: str = "standard",
        min_keep: int | str = "auto",
        n_networks: int = 5,
        cv: Any = None,
        reading: Mapping[str, Any] | None = None,
        loss: str = "squared_error",
        tweedie_power: float = 1.5,
        outliers: str = "auto",
        solver: str = "adam",
        alpha: float = 0.0,
        weight_decay: float | None = None,
        column_decay: float | None = None,
        batch_size: int | str = "auto",
        learning_rate: str | None = None,
        learning_rate_init: float | None = None,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool = True,
        n_iter_no_change: int | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float = 0.2,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float | None = None,
        epsilon: float | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int | Callable[[float], None] | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _new_task(self, data: Labelled, table: Values, classes: Array | None) -> Task:
        inliers = ~self._outliers(data.y, table)
        weights = None if data.weights is None else data.weights[inliers]
        return tasks.regression(data.y[inliers], weights, self.loss)

    def _updated_task(self, task: Task) -> Task:
        assert isinstance(task, Numbers)
        power = number("tweedie_power", self.tweedie_power, 1, 2, exclude=[1, 2])
        updated = dataclasses.replace(task, loss_name=self.loss, power=power)
        if updated.log_link != task.log_link:
            raise ValueError(
                'The loss cannot change to or from "poisson", "gamma" or "tweedie" while training goes on.'
            )
        return updated

    def _outliers(self, y: Array, table: Values) -> Array:
        # The losses with a log link are chosen for their long tails.
        if choice("outliers", self.outliers, ["auto", "keep"]) == "keep" or self.loss in tasks.LOG_LINKS:
            return super()._outliers(y, table)
        return outlier_mask(tasks.target_columns(y), table)

    def _shown(self, task: Task, predictions: Array) -> Array:
        assert isinstance(task, Numbers)
        return task.shaped(task.in_units(task.means(predictions)))

    @property
    def outlier_rows_(self) -> Array:
        """The positions of the rows of `fit` that were left out of training as outliers."""
        return np.array(self._fitted.outlier_rows, np.int64)

    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """One epoch on these rows, at a constant rate. The first call fixes the scales of X and y."""
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The networks' weighted mean, with dropout off. Its standard deviation includes the noise in y."""
        fitted = self._fitted
        if not return_std:
            return fitted.numbers.shaped(self._answer(fitted, fitted.means, X))
        moments = fitted.numbers.shaped(self._answer(fitted, fitted.moments, X))
        return moments[..., 0], moments[..., -1]

    def predict_quantiles(self, X: Any, levels: ArrayLike) -> Array:
        """(rows, levels) or (rows, targets, levels): the values below which those shares of new rows fall.

        They never cross. Too few held-out rows for a level raise ValueError.
        """
        fitted = self._fitted
        checked = [number("A level", level, 0, 1, exclude=[0, 1]) for level in np.ravel(levels).tolist()]
        if not checked:
            raise ValueError("levels is empty. Give shares between 0 and 1, such as [0.1, 0.5, 0.9].")
        return fitted.numbers.shaped(self._answer(fitted, functools.partial(fitted.quantiles, checked), X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """(rows, 2) or (rows, targets, 2): the two quantiles between which that share of new rows falls."""
        coverage = checked_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """The standard deviation of each prediction, from the noise in y and from the model's own doubt."""
        fitted = self._fitted
        moments = fitted.numbers.shaped(self._answer(fitted, fitted.moments, X))
        return Uncertainty(*np.moveaxis(moments[..., 1:], -1, 0))
