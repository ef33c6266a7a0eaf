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
    """max(x, 0). NaN stays NaN."""

    formula = "relu"


class Tanh(Activation):
    """The hyperbolic tangent."""

    formula = "tanh"


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    formula = "sigmoid"


class SELU(Activation):
    """The scaled ELU that keeps mean 0 and variance 1."""

    formula = "selu"


class GELU(Activation):
    """x times the normal distribution function of x."""

    formula = "gelu"


class SiLU(Activation):
    """x * sigmoid(x)."""

    formula = "silu"


class Softplus(Activation):
    """log(1 + exp(x))."""

    formula = "softplus"


class LeakyReLU(Activation):
    """x above 0, and `negative_slope * x` below."""

    formula = "leaky_relu"

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = number("negative_slope", negative_slope)

    @property
    def function(self) -> tuple[formulas.Formula, float]:
        return formulas.leaky_relu, self.negative_slope


class ELU(Activation):
    """x above 0, and `alpha * (exp(x) - 1)` below."""

    formula = "elu"

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = number("alpha", alpha)

    @property
    def function(self) -> tuple[formulas.Formula, float]:
        return formulas.elu, self.alpha


class Identity(Activation):
    """Returns its input."""

    formula = "identity"
    pure = True

    def forward(self, x: Variable) -> Variable:
        return x


class MixedActivation(Module):
    """Gives each unit its own activation function: `functions[j]` for column j."""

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
    """Probabilities along the last axis. Leave it out under cross-entropy, which takes logits."""

    pure = True

    def forward(self, x: Variable) -> Variable:
        return record(norms.softmax, (x,), x.dims)
