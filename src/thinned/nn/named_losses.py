"""The built-in losses, and the names by which `compile` knows them."""

from typing import ClassVar

import numpy as np

from thinned.kernels import losses
from thinned.kernels.compiler import Kernel
from thinned.kernels.matrix import Array
from thinned.nn.losses import Loss
from thinned.settings import choice, number, positive

_MAX_CLASSES = 1 << 24  # class indices travel as float32


class CrossEntropyLoss(Loss):
    """Softmax and negative log-likelihood, on logits. Targets are class indices or rows of probabilities.

    Args:
        label_smoothing: The share of each target that is spread evenly over all classes.

    Shapes:
        The output is (rows, classes), and the target (rows,) or (rows, classes).

    Raises:
        ValueError: A label is out of range, a row does not sum to 1, or there is only one output.

    Example:
        >>> round(nn.CrossEntropyLoss()([[0.0, 0.0]], [1]).item(), 3)
        0.693
    """

    kernel = losses.cross_entropy
    target_range = 0, 1

    def __init__(self, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = number("label_smoothing", label_smoothing, 0, 1)

    @property
    def setting(self) -> float:
        return self.label_smoothing

    def check(self, targets: Array, outputs: int) -> None:
        if not 2 <= outputs <= _MAX_CLASSES:
            raise ValueError(
                f"Cross-entropy needs one output for each of 2 to {_MAX_CLASSES} classes, but there are "
                f'{outputs}. For a single output use loss="binary_cross_entropy".'
            )
        if targets.shape[1] == 1:
            wrong = (targets < 0) | (targets >= outputs) | (targets != np.floor(targets))
            if wrong.any():
                raise ValueError(
                    f"The label {targets[wrong.argmax(), 0]:g} in row {wrong.argmax()} is out of range: with "
                    f"{outputs} outputs, labels are the whole numbers from 0 to {outputs - 1}."
                )
            return
        super().check(targets, outputs)
        if (wrong := np.abs(targets.sum(axis=1) - 1) > 1e-3).any():
            raise ValueError(
                f"Row {wrong.argmax()} of y does not sum to 1. Give class indices or one-hot rows. For many "
                'labels in a row use loss="binary_cross_entropy".'
            )


class BCEWithLogitsLoss(Loss):
    """Sigmoid and binary cross-entropy, on logits. Targets lie from 0 to 1.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is outside [0, 1].

    Example:
        >>> round(nn.BCEWithLogitsLoss()([0.0], [1]).item(), 3)
        0.693
    """

    kernel = losses.elementwise(losses.logistic)
    target_range = 0, 1


class MSELoss(Loss):
    """The squared error.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is not finite.

    Example:
        >>> round(nn.MSELoss()([3.0], [1.0]).item(), 3)
        4.0
    """

    kernel = losses.elementwise(losses.squared)


class MAELoss(Loss):
    """The absolute error.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is not finite.

    Example:
        >>> round(nn.MAELoss()([3.0], [1.0]).item(), 3)
        2.0
    """

    kernel = losses.elementwise(losses.absolute)


class HuberLoss(Loss):
    """Half the squared error up to `delta`, and linear beyond.

    Args:
        delta: The error at which it turns linear, above 0.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is not finite.

    Example:
        >>> round(nn.HuberLoss(delta=1)([3.0], [1.0]).item(), 3)
        1.5
    """

    kernel = losses.elementwise(losses.huber)

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = positive("delta", delta)

    @property
    def setting(self) -> float:
        return self.delta


class PoissonLoss(Loss):
    """`exp(z) - y * z`, where the output z is the log of the rate.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is negative.

    Example:
        >>> round(nn.PoissonLoss()([1.0], [2]).item(), 3)
        0.718
    """

    kernel = losses.elementwise(losses.poisson)
    target_range = 0, np.inf


class GammaLoss(Loss):
    """`z + y * exp(-z)`, for amounts above 0, where the output z is the log of the mean.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is negative.

    Example:
        >>> round(nn.GammaLoss()([0.0], [2.0]).item(), 3)
        2.0
    """

    kernel = losses.elementwise(losses.gamma)
    target_range = 0, np.inf


def _tweedie_power(power: float) -> float:
    return number("power", power, 1, 2, exclude=[1, 2])


class TweedieLoss(Loss):
    """For amounts that are often 0, such as insurance claims. The output is the log of the mean.

    Args:
        power: Between 1, which is Poisson's, and 2, which is gamma's.

    Shapes:
        The output and the target are both (rows,) or (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is negative.

    Example:
        >>> round(nn.TweedieLoss(1.5)([0.0], [0.0]).item(), 3)
        2.0
    """

    kernel = losses.elementwise(losses.tweedie)
    target_range = 0, np.inf

    def __init__(self, power: float = 1.5) -> None:
        self.power = _tweedie_power(power)

    @property
    def setting(self) -> float:
        return self.power


class GaussianNLLLoss(Loss):
    """The normal negative log-likelihood. For k targets the output has k means, then k log variances.

    Shapes:
        The output is (rows, 2 * k), and the target (rows, k).

    Raises:
        ValueError: The shapes do not agree, or a target is not finite.

    Example:
        >>> round(nn.GaussianNLLLoss()([[1.0, 0.0]], [1.0]).item(), 3)
        0.919
    """

    kernel = losses.gaussian
    outputs_per_target = 2


class ErrorSizeLoss(Loss):
    """A regression loss that also learns how wrong each prediction tends to be.

    For k targets the output has k predictions under `loss`, and then the logarithm of each one's mean
    absolute error. Only the first half counts in the value.

    Args:
        loss: "mse", "mae", "huber", "poisson", "gamma" or "tweedie".
        power: As for `TweedieLoss`.

    Shapes:
        The output is (rows, 2 * k), and the target (rows, k).

    Raises:
        ValueError: The loss is unknown, or the shapes do not agree.

    Example:
        >>> round(nn.ErrorSizeLoss("mae")([[3.0, 0.0]], [1.0]).item(), 3)
        2.0
    """

    outputs_per_target = 2
    _FORMULAS: ClassVar = {
        "mse": losses.squared,
        "mae": losses.absolute,
        "huber": losses.huber,
        "poisson": losses.poisson,
        "gamma": losses.gamma,
        "tweedie": losses.tweedie,
    }

    def __init__(self, loss: str = "mse", power: float = 1.5) -> None:
        self.power = _tweedie_power(power)
        self.loss = choice("loss", loss, self._FORMULAS)

    @property
    def kernel(self) -> Kernel:  # type: ignore[override]
        return losses.with_error_size(self._FORMULAS[self.loss])

    @property
    def setting(self) -> float:
        return self.power if self.loss == "tweedie" else 1.0  # or Huber's delta


BY_NAME: dict[str, type[Loss]] = {
    "cross_entropy": CrossEntropyLoss,
    "binary_cross_entropy": BCEWithLogitsLoss,
    "mse": MSELoss,
    "mae": MAELoss,
    "huber": HuberLoss,
    "poisson": PoissonLoss,
    "gamma": GammaLoss,
    "tweedie": TweedieLoss,
    "gaussian": GaussianNLLLoss,
}
