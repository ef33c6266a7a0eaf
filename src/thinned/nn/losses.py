"""What all losses share, and the user's function as one.

A row's loss is the mean over its outputs, and a batch's is the weighted mean over rows. One fused kernel
gives that mean and its gradient in the output. Other reductions, and gradients in the target or the weights,
come from the unreduced loss by ordinary operations.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from thinned.autograd.variable import Operand, Variable, as_variable, computed, record
from thinned.checks import check_finite, numeric, relative_weights
from thinned.kernels import losses
from thinned.kernels.compiler import Kernel
from thinned.kernels.matrix import Array
from thinned.nn.disagreement import squared_difference
from thinned.nn.module import Module
from thinned.planner import batches
from thinned.settings import Configured, choice

_SOURCE = "_rows_of"  # the attribute in which `note_source` keeps its array


class Loss(Configured):
    """The base of the built-in losses. For a loss of your own, pass a function to `Model.compile`.

    Call one as `loss(output, target, sample_weight=None)`. A target or weights that need a gradient
    get one.

    Parameters
    ----------
    reduction : {"mean", "sum", "none"}, default="mean"
        Whether to average the losses, sum them, or return each one, as in PyTorch.

    Examples
    --------
    >>> loss = nn.MSELoss()
    >>> loss([1.0, 3.0], [0.0, 0.0], sample_weight=[3, 1]).item()
    3.0
    """

    formula: ClassVar[losses.Formula]  # of a loss that treats each element alike
    reductions: ClassVar[tuple[str, ...]] = "mean", "sum", "none"
    reduction = "mean"
    target_range: ClassVar[tuple[float, float]] = -np.inf, np.inf
    outputs_per_target: ClassVar[int] = 1

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = choice("reduction", reduction, self.reductions)

    @property
    def kernel(self) -> Kernel:
        """The fused kernel."""
        return losses.elementwise(type(self).formula)

    @property
    def setting(self) -> float:
        return 0.0

    def is_pure(self) -> bool:
        """Return whether a `Model` may replay it without calling it at every step."""
        return type(self).measure is Loss.measure or _declares_pure(self)

    def targets(self, y: Operand) -> Array:
        """Return y as a two-dimensional float32 array."""
        array = numeric("y", y)
        if array.ndim not in (1, 2):
            raise ValueError(f"y must have one or two dimensions, but its shape is {array.shape}.")
        check_finite("y", array)
        columns = (array[:, None] if array.ndim == 1 else array).astype(np.float32, copy=False)
        return columns if columns.flags.aligned else columns.copy()

    def check(self, targets: Array, outputs: int) -> None:
        """Refuse targets that do not suit that number of outputs."""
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
        """Return the weighted mean loss of rows and columns that have been checked."""
        return record(batches.loss, (output, targets, weights), (), (self.kernel,), (self.setting,))

    def unreduced(self, z: Variable, y: Variable) -> Variable:
        """Return the losses, as (rows, k), of rows and columns that have been checked."""
        return computed(type(self).formula, z, y, self.setting)

    def disagreement(self, a: Variable, b: Variable) -> Variable:
        """Return the distance between two outputs, as (rows, k) terms that are averaged in each row."""
        return squared_difference(a, b, self.outputs_per_target)

    def _unreduced_shape(self, output: Variable, target_shape: tuple[int, ...]) -> tuple[int, ...]:
        return output.shape if self.outputs_per_target == 1 else target_shape

    def _mean(self, unreduced: Variable) -> Variable:
        return unreduced.mean()

    def __call__(self, output: Operand, target: Operand, sample_weight: Operand | None = None) -> Variable:
        """Compute the loss of a batch.

        Parameters
        ----------
        output : Variable or array-like of shape (n_samples,) or (n_samples, n_outputs)
            The network's output.
        target : Variable or array-like of shape (n_samples,) or (n_samples, k)
            The targets, in the form that the kind of loss takes.
        sample_weight : Variable or array-like of shape (n_samples,), default=None
            The weight of each sample, which counts relative to the mean weight. None weights all equally.

        Returns
        -------
        Variable
            One number, or the unreduced losses if `reduction` is "none".

        Raises
        ------
        ValueError
            The shapes do not agree, or a target or a weight is out of range.
        """
        output = as_variable(output)
        z = as_columns(output)
        source = getattr(target, _SOURCE, None)
        targets = self.targets(target if source is None else source)
        if source is not None or (isinstance(target, Variable) and target.tracked):
            y = as_columns(as_variable(target))
        else:
            y = Variable(targets)
        rows, outputs = z.shape
        if not rows or len(y) != rows:
            raise ValueError(
                f"The output has {rows} rows and the target {len(y)}. They need the same, at least 1."
            )
        self.check(targets, outputs)
        weights = None if sample_weight is None else _weight_column(sample_weight, rows)
        if self.reduction == "mean" and not y.tracked and (weights is None or not weights.tracked):
            return self.measure(z, y, weights)
        unreduced = self.unreduced(z, y)
        if weights is not None:
            unreduced = unreduced * weights
        if choice("reduction", self.reduction, self.reductions) == "none":
            return unreduced.reshape(self._unreduced_shape(output, as_variable(target).shape))
        return unreduced.sum() if self.reduction == "sum" else self._mean(unreduced)


def weighted_mean(terms: Variable, weights: Variable | None = None) -> Variable:
    """Return the weighted mean of the rows' means, as a loss that a `Model` can add to its total."""
    return record(batches.loss, (terms, None, weights), (), (losses.elementwise(losses.given),), (0.0,))


def _weight_column(sample_weight: Operand, rows: int) -> Variable:
    """Return the weights relative to their mean, as (rows, 1), with any gradient that they need."""
    checked = relative_weights(sample_weight, rows)
    if not (isinstance(sample_weight, Variable) and sample_weight.tracked):
        return Variable.owning(checked)
    column = sample_weight.reshape(rows, 1)
    return column / column.mean() if checked.any() else column


def _declares_pure(loss: object) -> bool:
    """As with a `Module`, a subclass does not inherit the promise."""
    if isinstance(loss, Module):
        return loss.is_pure()
    return bool(getattr(loss, "__dict__", {}).get("pure", vars(type(loss)).get("pure", False)))


def note_source(batch: Variable, y: Array) -> None:
    """A recorded batch of y has no values yet, so a built-in loss that is given it checks all of y."""
    setattr(batch, _SOURCE, y)


def check_reduction(loss: Loss) -> None:
    """A `Model` averages the losses of its rows, which suits every reduction but the sum."""
    if loss.reduction == "sum":
        raise ValueError(
            'A Model averages the loss over rows, so it cannot use reduction="sum". Use "mean", with a '
            "larger learning rate for SGD, or write your own loop."
        )


def as_columns(output: Variable | tuple[Variable, ...]) -> Variable:
    if isinstance(output, tuple):
        raise ValueError(
            "A built-in loss takes one output, not a tuple. Pass a function of your own as the loss."
        )
    if output.ndim not in (1, 2):
        raise ValueError(f"A loss takes a 2-D output, but its shape is {output.shape}. Reshape it.")
    return output if output.ndim == 2 else output.reshape(-1, 1)


class FunctionLoss(Loss):
    """A user's `function(output, target)`, which gives a loss for each row or element, or their mean."""

    def __init__(self, function: Callable[[Any, Any], Variable]) -> None:
        self.function = function

    def is_pure(self) -> bool:
        return _declares_pure(self.function)

    def targets(self, y: Operand) -> Array:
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
        return weighted_mean(loss, weights)


def _has(arrays: Variable | Array | tuple[Variable | Array, ...], shape: tuple[int, ...]) -> bool:
    return any(array.shape == shape for array in (arrays if isinstance(arrays, tuple) else [arrays]))
