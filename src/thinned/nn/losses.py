"""Losses. A row's loss is the mean over its outputs, and a batch's is the weighted mean over rows."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.variable import Operand, Variable, as_variable, record
from thinned.checks import check_finite, numeric, relative_weights
from thinned.kernels import losses
from thinned.kernels.compiler import Kernel
from thinned.kernels.matrix import Array
from thinned.planner import batches
from thinned.settings import Configured, choice, number, positive

_MAX_CLASSES = 1 << 24  # class indices travel as float32


class Loss(Configured):
    """The base of the built-in losses. For a loss of your own, pass a function to `Model.compile`.

    Call one as `loss(output, target, sample_weight=None)`.

    Example:
        >>> loss = nn.MSELoss()
        >>> loss([1.0, 3.0], [0.0, 0.0], sample_weight=[3, 1]).item()
        3.0
    """

    kernel: ClassVar[Kernel]
    target_range: ClassVar[tuple[float, float]] = -np.inf, np.inf
    outputs_per_target: ClassVar[int] = 1

    @property
    def setting(self) -> float:
        return 0.0

    def targets(self, y: ArrayLike) -> Array:
        """y as float32 rows and columns."""
        array = numeric("y", y)
        if array.ndim not in (1, 2):
            raise ValueError(f"y must have one or two dimensions, not shape {array.shape}.")
        check_finite("y", array)
        return np.require(array[:, None] if array.ndim == 1 else array, np.float32, "A")

    def check(self, targets: Array, outputs: int) -> None:
        """Refuse targets that do not suit so many outputs."""
        wanted = targets.shape[1] * self.outputs_per_target
        low, high = self.target_range
        if outputs != wanted:
            raise ValueError(
                f"y has {targets.shape[1]} column(s), for which {self!r} needs {wanted} output(s), but the "
                f"network has {outputs}. Change the width of the last layer, or the shape of y."
            )
        if np.isfinite(low) and not low <= targets.min() <= targets.max() <= high:
            row, column = np.argwhere((targets < low) | (targets > high))[0]
            raise ValueError(
                f"{self!r} takes targets from {low} to {high}, not {targets[row, column]:g} (row {row} of y)."
            )

    def measure(self, output: Variable, targets: Any, weights: Variable | None) -> Variable:
        """The weighted mean loss of rows and columns that have been checked."""
        return record(batches.loss, (output, targets, weights), (), (self.kernel,), (self.setting,))

    def __call__(
        self, output: Operand, target: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Variable:
        """The loss of a batch, as a Variable with one number.

        Args:
            output: The network's, (rows,) or (rows, outputs).
            target: (rows,) or (rows, k), as the kind of loss says.
            sample_weight: (rows,). The weights count relative to their mean.

        Raises:
            ValueError: The shapes do not agree, or a target or a weight is out of range.
        """
        z = as_columns(as_variable(output))
        targets = self.targets(target)
        if not len(z) or len(targets) != len(z):
            raise ValueError(
                f"The output has {len(z)} rows and the target {len(targets)}. Both need the same, above 0."
            )
        self.check(targets, z.shape[1])
        weights = None if sample_weight is None else Variable.owning(relative_weights(sample_weight, len(z)))
        return self.measure(z, Variable(targets), weights)


def as_columns(output: Variable | tuple[Variable, ...]) -> Variable:
    if isinstance(output, tuple):
        raise ValueError(
            "A built-in loss takes one output, not a tuple. Pass a function of your own as the loss."
        )
    if output.ndim not in (1, 2):
        raise ValueError(
            f"A loss takes an output with rows and columns, not shape {output.shape}. Reshape it."
        )
    return output if output.ndim == 2 else output.reshape(-1, 1)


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


class FunctionLoss(Loss):
    """A user's `function(output, target)`, which gives a loss for each row or element, or their mean."""

    kernel = losses.elementwise(losses.given)

    def __init__(self, function: Callable[[Any, Any], Variable]) -> None:
        self.function = function

    def targets(self, y: ArrayLike) -> Array:
        check_finite("y", array := np.atleast_1d(numeric("y", y)))
        return array

    def check(self, targets: Array, outputs: int) -> None:
        pass

    def measure(self, output: Any, targets: Any, weights: Variable | None) -> Variable:
        rows = len(targets[0] if isinstance(targets, tuple) else targets)
        loss = self.function(output, targets)
        if not isinstance(loss, Variable):
            raise TypeError(f"The loss function must return a Variable, not {type(loss).__name__}.")
        shape = loss.shape
        if shape[:1] != (rows,) and (loss.size != 1 or weights is not None):
            raise ValueError(
                f"The loss function gave shape {shape} for {rows} rows. It must give one for each row; "
                "only without sample weights may it give their mean."
            )
        if rows > 1 and shape == (rows, rows) and _has(output, (rows, 1)) and _has(targets, (rows,)):
            raise ValueError(
                f"The loss function gave shape {shape}: the output's column was broadcast against 1-D "
                "targets. Pass y.reshape(-1, 1), or use output[:, 0]."
            )
        return super().measure(loss, None, weights)


def _has(arrays: Variable | Array | tuple[Variable | Array, ...], shape: tuple[int, ...]) -> bool:
    return any(array.shape == shape for array in (arrays if isinstance(arrays, tuple) else [arrays]))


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
