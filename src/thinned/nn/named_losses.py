"""The built-in losses, and the names by which `compile` knows them."""

import math
from typing import ClassVar

import numpy as np

from thinned.autograd.functions import where
from thinned.autograd.variable import Variable, computed
from thinned.kernels import losses, pointwise
from thinned.kernels.compiler import Kernel
from thinned.kernels.matrix import Array
from thinned.nn.disagreement import sigmoid_divergence, softmax_divergence
from thinned.nn.losses import Loss
from thinned.settings import choice, number, positive

_MAX_CLASSES = 1 << 24  # class indices travel as float32


class CrossEntropyLoss(Loss):
    """Softmax and negative log-likelihood, on logits. Targets are class indices or rows of probabilities.

    Parameters
    ----------
    label_smoothing : float, default=0.0
        The share of each target that is spread evenly over all classes.
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        A label is out of range, a row does not sum to 1, or there is only one output.

    Notes
    -----
    The output has shape (rows, classes), and the target has shape (rows,) or (rows, classes).

    Examples
    --------
    >>> round(nn.CrossEntropyLoss()([[0.0, 0.0]], [1]).item(), 3)
    0.693
    """

    target_range = 0, 1

    def __init__(self, label_smoothing: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.label_smoothing = number("label_smoothing", label_smoothing, 0, 1)

    @property
    def setting(self) -> float:
        return self.label_smoothing

    @property
    def kernel(self) -> Kernel:
        return losses.cross_entropy

    def unreduced(self, z: Variable, y: Variable) -> Variable:
        classes = z.shape[1]
        if y.shape[1] == 1:
            if y.tracked:
                raise ValueError(
                    "Class indices can have no gradient. Pass target.detach(), or rows of probabilities."
                )
            y = computed(pointwise.equal, y, np.arange(classes), differentiable=False)
        wanted = y * (1 - self.label_smoothing) + self.label_smoothing / classes
        shifted = z - z.detach().max(1, keepdims=True)
        surprise = shifted.exp().sum(1, keepdims=True).log() - shifted
        # A class that is masked by a logit of minus infinity adds nothing, unless it is wanted.
        is_masked = where(wanted == 0, surprise == np.inf, 0.0)
        return (wanted * where(is_masked, 0.0, surprise)).sum(1, keepdims=True)

    def disagreement(self, a: Variable, b: Variable) -> Variable:
        return softmax_divergence(a, b)

    def _unreduced_shape(self, output: Variable, target_shape: tuple[int, ...]) -> tuple[int, ...]:
        return target_shape[:1]

    def check(self, targets: Array, outputs: int) -> None:
        if not 2 <= outputs <= _MAX_CLASSES:
            raise ValueError(
                f"Cross-entropy needs one output for each of 2 to {_MAX_CLASSES} classes, but there are "
                f'{outputs}. For a single output use loss="binary_cross_entropy".'
            )
        if targets.shape[1] == 1:
            wrong = (
                np.floor(np.minimum(np.abs(targets), outputs - 1)) != targets
            )  # only a label stays as it is
            if np.count_nonzero(wrong):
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

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is outside [0, 1].

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.BCEWithLogitsLoss()([0.0], [1]).item(), 3)
    0.693
    """

    formula = losses.logistic
    target_range = 0, 1

    def disagreement(self, a: Variable, b: Variable) -> Variable:
        return sigmoid_divergence(a, b)


class KLDivLoss(Loss):
    """The Kullback-Leibler divergence `y * (log(y) - z)` of log probabilities z from probabilities y.

    Parameters
    ----------
    reduction : {"mean", "batchmean", "sum", "none"}, default="mean"
        How to reduce the losses. "mean" sums each row and averages the rows, which PyTorch calls "batchmean".
        Both names work.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is outside [0, 1].

    Notes
    -----
    The output and the target both have shape (rows, classes).

    Examples
    --------
    >>> round(nn.KLDivLoss()(np.log([[0.5, 0.5]]), [[1.0, 0.0]]).item(), 3)
    0.693
    """

    formula = losses.kl_divergence
    reductions = "mean", "batchmean", "sum", "none"
    target_range = 0, 1

    def disagreement(self, a: Variable, b: Variable) -> Variable:
        return softmax_divergence(a, b)

    def _mean(self, unreduced: Variable) -> Variable:
        return unreduced.sum() / len(unreduced)


class MSELoss(Loss):
    """The squared error.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is not finite.

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.MSELoss()([3.0], [1.0]).item(), 3)
    4.0
    """

    formula = losses.squared_error


class MAELoss(Loss):
    """The absolute error.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is not finite.

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.MAELoss()([3.0], [1.0]).item(), 3)
    2.0
    """

    formula = losses.absolute_error


class HuberLoss(Loss):
    """Half the squared error up to `delta`, and linear beyond.

    Parameters
    ----------
    delta : float, default=1.0
        The error at which it turns linear, above 0.
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is not finite.

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.HuberLoss(delta=1)([3.0], [1.0]).item(), 3)
    1.5
    """

    formula = losses.huber

    def __init__(self, delta: float = 1.0, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.delta = positive("delta", delta)

    @property
    def setting(self) -> float:
        return self.delta


class PoissonLoss(Loss):
    """The Poisson loss `exp(z) - y * z`, where the output z is the log of the rate.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is negative.

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.PoissonLoss()([1.0], [2]).item(), 3)
    0.718
    """

    formula = losses.poisson
    target_range = 0, np.inf


class GammaLoss(Loss):
    """The gamma loss `z + y * exp(-z)`, for amounts above 0, where the output z is the log of the mean.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is negative.

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.GammaLoss()([0.0], [2.0]).item(), 3)
    2.0
    """

    formula = losses.gamma
    target_range = 0, np.inf


def _tweedie_power(power: float) -> float:
    return number("power", power, 1, 2, exclude=[1, 2])


class TweedieLoss(Loss):
    """The Tweedie loss, for amounts that are often 0, such as claims. The output is the log of the mean.

    Parameters
    ----------
    power : float, default=1.5
        The power of the variance function, between 1 (Poisson) and 2 (gamma).
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is negative.

    Notes
    -----
    The output and the target both have shape (rows,) or (rows, k).

    Examples
    --------
    >>> round(nn.TweedieLoss(1.5)([0.0], [0.0]).item(), 3)
    2.0
    """

    formula = losses.tweedie
    target_range = 0, np.inf

    def __init__(self, power: float = 1.5, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.power = _tweedie_power(power)

    @property
    def setting(self) -> float:
        return self.power


class GaussianNLLLoss(Loss):
    """The normal negative log-likelihood. For k targets the output has k means, then k log variances.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The shapes do not agree, or a target is not finite.

    Notes
    -----
    The output has shape (rows, 2 * k), and the target has shape (rows, k).

    Examples
    --------
    >>> round(nn.GaussianNLLLoss()([[1.0, 0.0]], [1.0]).item(), 3)
    0.919
    """

    outputs_per_target = 2

    @property
    def kernel(self) -> Kernel:
        return losses.gaussian

    def unreduced(self, z: Variable, y: Variable) -> Variable:
        k = y.shape[1]
        log_variance = z[:, k:]
        return 0.5 * (math.log(2 * math.pi) + log_variance + (z[:, :k] - y) ** 2 * (-log_variance).exp())


class ErrorSizeLoss(Loss):
    """A regression loss that also learns how wrong each prediction tends to be.

    For k targets the output has k predictions under `loss`, and then the logarithm of each one's mean
    absolute error. Only the first half counts in the value.

    Parameters
    ----------
    loss : {"mse", "mae", "huber", "poisson", "gamma", "tweedie"}, default="mse"
        The loss of the predictions.
    power : float, default=1.5
        The power of the "tweedie" loss, between 1 and 2.
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Raises
    ------
    ValueError
        The loss is unknown, or the shapes do not agree.

    Notes
    -----
    The output has shape (rows, 2 * k), and the target has shape (rows, k).

    Examples
    --------
    >>> round(nn.ErrorSizeLoss("mae")([[3.0, 0.0]], [1.0]).item(), 3)
    2.0
    """

    outputs_per_target = 2
    _FORMULAS: ClassVar = {
        "mse": losses.squared_error,
        "mae": losses.absolute_error,
        "huber": losses.huber,
        "poisson": losses.poisson,
        "gamma": losses.gamma,
        "tweedie": losses.tweedie,
    }

    def __init__(self, loss: str = "mse", power: float = 1.5, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)
        self.power = _tweedie_power(power)
        self.loss = choice("loss", loss, self._FORMULAS)

    @property
    def kernel(self) -> Kernel:
        return losses.with_error_size(self._FORMULAS[self.loss])

    @property
    def setting(self) -> float:
        return self.power if self.loss == "tweedie" else 1.0  # or Huber's delta

    def unreduced(self, z: Variable, y: Variable) -> Variable:
        k = y.shape[1]
        formula = self._FORMULAS[self.loss]
        predictions = z[:, :k]
        means = predictions.exp() if formula in losses.LOG_LINKED else predictions
        errors = (means - y).abs().detach()
        size_loss = computed(losses.poisson, z[:, k:], errors, 0.0)
        # The sizes get their gradient, and add nothing to the value.
        return computed(formula, predictions, y, self.setting) + (size_loss - size_loss.detach())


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
