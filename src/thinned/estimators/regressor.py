"""`DropoutRegressor`."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from thinned import nn
from thinned.estimators.base import DropoutEstimator, HeldOut
from thinned.estimators.calibration import Uncertainty, threshold, variance_weights
from thinned.estimators.members import Member, Rows
from thinned.estimators.parameters import PARAMETERS
from thinned.kernels.matrix import Array
from thinned.settings import choice

_LOSSES = {"squared_error": "mse", "absolute_error": "mae", "huber": "huber", "poisson": "poisson"}
UNCALIBRATED = np.array([np.pi / 2, 1.0, 1e-12])  # pi / 2 turns a mean absolute error into a variance
LOG_LIMIT = 30.0
_BETWEEN_SHARES = 2  # one that averaging removes from a single network's error, and one that is added back


class _Spread(NamedTuple):
    """What the networks say of each row and target, on the standardised scale."""

    mean: Array
    error_size: Array  # the mean absolute error that they expect, squared
    within: Array  # the variance of each network's sub-networks
    between: Array  # the variance of the networks

    def parts(self) -> Array:
        return np.stack([self.error_size, self.within, np.ones_like(self.mean)], axis=-1)


class DropoutRegressor(RegressorMixin, DropoutEstimator):  # type: ignore[misc]
    __doc__ = f"""An ensemble of dropout networks for one or many numeric targets, at any scale.

    It takes arrays, sparse matrices and raw data frames, and gives calibrated intervals.
    {PARAMETERS}    loss : "squared_error", "absolute_error", "huber" or "poisson"
    """

    _task_state = ("target_centre_", "target_scale_", "flat_", "log_link_")

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (192, 192),
        activation: str = "relu",
        *,
        dropout: float | Sequence[float] | str = 0.2,
        input_dropout: float = 0.0,
        dropout_kind: str = "standard",
        min_keep: int | str = "auto",
        n_networks: int = 5,
        cv: Any = None,
        loss: str = "squared_error",
        solver: str = "adam",
        alpha: float = 0.0,
        weight_decay: float = 0.05,
        column_decay: float = 10.0,
        batch_size: int | str = "auto",
        learning_rate: str = "cosine",
        learning_rate_init: float = 2e-3,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool = True,
        n_iter_no_change: int | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float = 0.2,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        random_state: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self._take(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @staticmethod
    def _columns(y: Any) -> Array:
        if y.dtype.kind in "mM":  # as numbers, their unit would be whichever pandas chose
            raise ValueError("y holds dates or durations. Convert it to numbers, such as days.")
        return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y").reshape(len(y), -1)  # type: ignore[no-any-return]

    def _learn_targets(self, y: Any, weights: Array | None, classes: Any = None) -> None:
        self.flat_, self.log_link_, y = y.ndim == 1, self.loss == "poisson", self._columns(y)
        # In units of the largest target, squares neither overflow nor vanish.
        unit = np.where(y.any(axis=0), np.abs(y).max(axis=0), 1)
        centre = np.average(y / unit, 0, weights)
        scale = centre if self.log_link_ else np.sqrt(np.average((y / unit - centre) ** 2, 0, weights))
        self.target_centre_ = centre * unit * (not self.log_link_)
        self.target_scale_ = np.where(scale > 1e-15, scale, 1) * unit

    def _targets(self, y: Any) -> Array:
        y = self._columns(y)
        if y.shape[1] != len(self.target_scale_):
            raise ValueError(f"y has {y.shape[1]} columns, and it first had {len(self.target_scale_)}.")
        if self.log_link_ and (y < 0).any():
            raise ValueError('loss="poisson" needs targets of 0 or more. Choose another loss.')
        return ((y - self.target_centre_) / self.target_scale_).astype(np.float32)  # type: ignore[no-any-return]

    def _loss(self) -> nn.Loss:
        if self.log_link_ != (self.loss == "poisson"):
            raise ValueError('The loss cannot change to or from "poisson" while training goes on.')
        return nn.ErrorSizeLoss(_LOSSES[choice("loss", self.loss, _LOSSES)])

    def _first_bias(self, rows: Rows) -> Array:
        return np.repeat([0.0, np.log(0.5)], len(self.target_scale_))

    def _settled_outputs(self, rows: Rows) -> Array:
        # A constant target has no scale by which a network's small errors would be small.
        return np.flatnonzero(np.ptp(rows.targets, axis=0) == 0)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One epoch on these rows, at a constant rate. The first call fixes the encoding of X and y."""
        return self._partial_fit(X, y, sample_weight)

    def _halves(self, outputs: Array) -> tuple[Array, Array]:
        """The predictions, and the logarithms of their expected errors."""
        values, sizes = np.split(outputs.astype(np.float64), 2, axis=-1)
        values = np.exp(values.clip(max=LOG_LIMIT)) if self.log_link_ else values
        return values, sizes.clip(-LOG_LIMIT, LOG_LIMIT)

    def _each(self, members: Sequence[Member], features: Any) -> tuple[Array, Array]:
        return self._halves(np.stack([self._outputs(member, features) for member in members]))

    def _spread(self, members: Sequence[Member], features: Any) -> _Spread:
        values, sizes = self._each(members, features)
        within = np.zeros(values.shape[1:])
        for member in members:
            for rows, outputs in self._sub_networks(member, features):
                within[rows] += self._halves(outputs)[0].var(axis=0) / len(members)
        return _Spread(values.mean(axis=0), np.exp(2 * sizes.mean(axis=0)), within, values.var(axis=0))

    def _calibration(self, held_out: HeldOut) -> dict[str, Array]:
        spreads = [self._spread(members, rows.features) for members, rows in held_out]
        spread = _Spread(*map(np.concatenate, zip(*spreads, strict=True)))
        squares = (np.concatenate([rows.targets for _, rows in held_out]) - spread.mean) ** 2
        parts = spread.parts()
        weights = np.array([variance_weights(parts[:, k], squares[:, k]) for k in range(squares.shape[1])])
        variance = (parts * weights).sum(axis=-1)
        # Predictions add the disagreement of the networks, of which the held-out errors already hold
        # the usual amount. So that share comes off the rest.
        between = np.concatenate(
            [self._each(self.members_, rows.features)[0].var(axis=0) for _, rows in held_out]
        )
        kept = 1 - np.minimum(np.median(between / variance, axis=0) * _BETWEEN_SHARES, 0.5)
        if len(held_out[0][0]) == len(self.members_):  # these are errors of the ensemble itself
            variance = variance * kept + between
        return {"weights": weights * kept[:, None], "scores": np.sort(np.sqrt(squares / variance), axis=0)}

    def _shaped(self, values: Array) -> Array:
        return values[:, 0] if self.flat_ else values

    def _mean_and_variances(self, X: Any) -> tuple[Array, Array, Array]:
        """The prediction, and on the standardised scale the variances from noise and from the model."""
        features = self._encoded(X)
        spread = self._spread(self.members_, features)
        size, within, floor = np.moveaxis(
            spread.parts() * self.calibration_.get("weights", UNCALIBRATED), -1, 0
        )
        return spread.mean * self.target_scale_ + self.target_centre_, size + floor, within + spread.between

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of the networks, with dropout off. Its standard deviation includes the noise in y."""
        if return_std:
            mean, noise, model = self._mean_and_variances(X)
            return self._shaped(mean), self._shaped(np.sqrt(noise + model) * self.target_scale_)
        features = self._encoded(X)
        return self._shaped(
            self._each(self.members_, features)[0].mean(axis=0) * self.target_scale_ + self.target_centre_
        )

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Lower and upper ends that held that share of the held-out rows: (rows, 2) or (rows, targets, 2)."""
        mean, noise, model = self._mean_and_variances(X)
        reach = (
            np.sqrt(noise + model) * self.target_scale_ * threshold(self.calibration_.get("scores"), coverage)
        )
        lower = (mean - reach).clip(0) if self.log_link_ else mean - reach
        return self._shaped(np.stack([lower, mean + reach], axis=-1))

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """The standard deviation of each prediction, from the noise in y and from the model's own doubt."""
        _, noise, model = self._mean_and_variances(X)
        return Uncertainty(
            *(self._shaped(np.sqrt(v) * self.target_scale_) for v in (noise, model, noise + model))
        )
