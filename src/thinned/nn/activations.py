"""Activation functions."""

from collections import Counter
from collections.abc import Iterable
from typing import ClassVar

from thinned.autograd.variable import Variable, record
from thinned.kernels import activations as formulas
from thinned.nn.module import Module, check_width
from thinned.planner import activations, norms
from thinned.settings import number


class Activation(Module):
    """A function of each element. `formula` names it in `kernels.activations`."""

    formula: ClassVar[str]
    pure = True
    keeps_units = True

    def __init_subclass__(cls) -> None:
        cls.pure = vars(cls).get("pure", "formula" in vars(cls) and cls.forward is Activation.forward)

    @property
    def function(self) -> tuple[formulas.Formula, float]:
        """The formula and its one setting."""
        return getattr(formulas, self.formula), 0.0

    def forward(self, x: Variable) -> Variable:
        formula, setting = self.function
        return record(activations.activation, (x,), x.dims, (formula,), (setting,))


class ReLU(Activation):
    """The rectified linear unit, max(x, 0). NaN stays NaN.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.ReLU()([-1.0, 2.0]).data.round(2)
    array([0., 2.], dtype=float32)
    """

    formula = "relu"


class Tanh(Activation):
    """The hyperbolic tangent.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.Tanh()([-1.0, 2.0]).data.round(2)
    array([-0.76,  0.96], dtype=float32)
    """

    formula = "tanh"


class Sigmoid(Activation):
    """The logistic function, 1 / (1 + exp(-x)).

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.Sigmoid()([-1.0, 2.0]).data.round(2)
    array([0.27, 0.88], dtype=float32)
    """

    formula = "sigmoid"


class SELU(Activation):
    """The scaled ELU that keeps mean 0 and variance 1.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.SELU()([-1.0, 2.0]).data.round(2)
    array([-1.11,  2.1 ], dtype=float32)
    """

    formula = "selu"


class GELU(Activation):
    """The Gaussian error linear unit: x times the normal distribution function of x.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.GELU()([-1.0, 2.0]).data.round(2)
    array([-0.16,  1.95], dtype=float32)
    """

    formula = "gelu"


class SiLU(Activation):
    """The sigmoid linear unit, x * sigmoid(x).

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.SiLU()([-1.0, 2.0]).data.round(2)
    array([-0.27,  1.76], dtype=float32)
    """

    formula = "silu"


class Softplus(Activation):
    """The smooth rectifier, log(1 + exp(x)).

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.Softplus()([-1.0, 2.0]).data.round(2)
    array([0.31, 2.13], dtype=float32)
    """

    formula = "softplus"


class LeakyReLU(Activation):
    """The leaky rectifier: x above 0, and `negative_slope * x` below.

    Parameters
    ----------
    negative_slope : float, default=0.01
        The slope below 0.

    Raises
    ------
    ValueError
        The slope is not finite.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.LeakyReLU(0.5)([-1.0, 2.0]).data
    array([-0.5,  2. ], dtype=float32)
    """

    formula = "leaky_relu"

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = number("negative_slope", negative_slope)

    @property
    def function(self) -> tuple[formulas.Formula, float]:
        return formulas.leaky_relu, self.negative_slope


class ELU(Activation):
    """The exponential linear unit: x above 0, and `alpha * (exp(x) - 1)` below.

    Parameters
    ----------
    alpha : float, default=1.0
        The output tends to -alpha far below 0.

    Raises
    ------
    ValueError
        `alpha` is not finite.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.ELU()([-1.0, 2.0]).data.round(2)
    array([-0.63,  2.  ], dtype=float32)
    """

    formula = "elu"

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = number("alpha", alpha)

    @property
    def function(self) -> tuple[formulas.Formula, float]:
        return formulas.elu, self.alpha


class Identity(Activation):
    """A layer that returns its input.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.Identity()([-1.0, 2.0]).data.round(2)
    array([-1.,  2.], dtype=float32)
    """

    formula = "identity"
    pure = True

    def forward(self, x: Variable) -> Variable:
        return x


class MixedActivation(Module):
    """Gives each unit its own activation function: `functions[j]` for column j.

    Parameters
    ----------
    functions : iterable of Module
        A built-in activation for each unit.

    Raises
    ------
    TypeError
        An item is no built-in activation.
    ValueError
        The input has another width.

    Notes
    -----
    The input and the output have shape (..., len(functions)).

    Examples
    --------
    >>> nn.MixedActivation([nn.ReLU(), nn.Tanh()])([[-1.0, 2.0]]).data.round(2)
    array([[0.  , 0.96]], dtype=float32)
    """

    pure = True
    keeps_units = True

    def __init__(self, functions: Iterable[Activation]) -> None:
        self.functions = tuple(functions)
        if not self.functions or not all(isinstance(f, Activation) and f.pure for f in self.functions):
            raise TypeError("MixedActivation takes one built-in activation for each unit, such as nn.Tanh().")

    def forward(self, x: Variable) -> Variable:
        check_width(self, x, len(self.functions))
        return record(activations.mixed, (x,), x.dims, tuple([layer.function for layer in self.functions]))

    def __repr__(self) -> str:
        counts = Counter(map(repr, self.functions))
        return f"MixedActivation({', '.join(f'{n} x {name}' for name, n in counts.items())})"


class Softmax(Module):
    """Probabilities along the last axis. Leave it out under cross-entropy, which takes logits.

    Parameters
    ----------
    dim : int, default=-1
        The axis, which must be -1. `functional.softmax` takes any axis.

    Raises
    ------
    ValueError
        `dim` is not -1.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.Softmax()([-1.0, 2.0]).data.round(2)
    array([0.05, 0.95], dtype=float32)
    """

    pure = True

    def __init__(self, dim: int = -1) -> None:
        if dim != -1:
            raise ValueError(
                f"Softmax takes the last axis. Write nn.Softmax(), or nn.functional.softmax(x, dim={dim})."
            )

    def forward(self, x: Variable) -> Variable:
        return record(norms.softmax, (x,), x.dims)
