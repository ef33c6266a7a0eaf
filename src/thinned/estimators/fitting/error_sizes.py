"""The loss under which a regressor's network is fine-tuned.

Such a network also predicts the size of its error, and the intervals are calibrated on those sizes. Further
training lowers its errors much faster on its own rows than on new ones, so the sizes must not learn from
them. Left out of the loss, they would drift with the hidden layers. So their targets are their own earlier
values.
"""

from typing import Any

import numpy as np

from thinned import nn
from thinned.autograd.variable import Variable
from thinned.estimators.targets import Numbers
from thinned.kernels import losses
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.nn.disagreement import squared_difference

_DRIFT_PENALTY = 0.1  # It weighs the squared change of a log size against the loss of a mean.
_MEAN_LOSSES: dict[str, type[nn.Loss]] = {
    "squared_error": nn.MSELoss,
    "absolute_error": nn.MAELoss,
    "huber": nn.HuberLoss,
    "poisson": nn.PoissonLoss,
    "gamma": nn.GammaLoss,
}


class KeepErrorSizes(nn.Loss):
    """Outputs and targets are both (rows, 2 * k): k means, and then k log sizes."""

    formula = losses.given  # The fused kernel only averages what `unreduced` gives.
    pure = True

    def __init__(self, task: Numbers) -> None:
        is_tweedie = task.loss_name == "tweedie"
        self.mean_loss = nn.TweedieLoss(task.power) if is_tweedie else _MEAN_LOSSES[task.loss_name]()

    def unreduced(self, z: Variable, y: Variable) -> Variable:
        # Slices of a batch of unknown length cannot be replayed, so masks choose the columns.
        is_mean = np.repeat([1.0, 0.0], z.dims[1] // 2)
        drift = (z - y) * (1 - is_mean)
        mean_losses = self.mean_loss.unreduced(z * is_mean, y * is_mean) * is_mean
        total: Variable = mean_losses + _DRIFT_PENALTY * drift * drift
        return total * 2  # The kernel averages over 2 * k columns.

    def disagreement(self, a: Variable, b: Variable) -> Variable:
        return squared_difference(a, b, outputs_per_target=2)

    def measure(self, output: Variable, targets: Any, weights: Variable | None) -> Variable:
        return super().measure(self.unreduced(output, targets), None, weights)


def with_own_sizes(task: Numbers, model: Model, features: Any, targets: Array) -> Array:
    """Return targets for `KeepErrorSizes`: those given, then the log sizes that the model predicts."""
    return np.hstack([targets, task.log_sizes(np.asarray(model.predict(features)))])
