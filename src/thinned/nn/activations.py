"""Activation functions."""

from typing import ClassVar

from thinned.autograd.elementwise import Function, activate
from thinned.autograd.normalisation import softmax
from thinned.autograd.variable import Variable
from thinned.kernels import activations
from thinned.nn.module import Module
from thinned.settings import number


class Activation(Module):
    """A function of each element, which `Sequential` fuses with a dropout layer after it."""

    formula: ClassVar[str]

    @property
    def function(self) -> Function:
        return Function(getattr(activations, self.formula))

    def forward(self, x: Variable) -> Variable:
        return activate(x, self.function)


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

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = number("negative_slope", negative_slope)

    @property
    def function(self) -> Function:
        return Function(activations.leaky_relu, self.negative_slope)


class ELU(Activation):
    """x above 0, and `alpha * (exp(x) - 1)` below."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = number("alpha", alpha)

    @property
    def function(self) -> Function:
        return Function(activations.elu, self.alpha)


class Identity(Activation):
    """Returns its input."""

    formula = "identity"

    def forward(self, x: Variable) -> Variable:
        return x


class Softmax(Module):
    """Probabilities along the last axis. Leave it out under cross-entropy, which takes logits."""

    def forward(self, x: Variable) -> Variable:
        return softmax(x)
