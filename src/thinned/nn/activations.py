"""Activation functions."""

import functools
from collections import Counter
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from thinned.autograd.elementwise import Function, Noise, activate, add
from thinned.autograd.normalisation import softmax
from thinned.autograd.thinning import taken
from thinned.autograd.variable import Variable, as_rows
from thinned.kernels import activations
from thinned.nn.module import Module, check_width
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


class MixedActivation(Module):
    """Gives each unit its own activation function: `functions[j]` for column j."""

    def __init__(self, functions: Iterable[Activation]) -> None:
        self.functions = tuple(functions)
        if not self.functions or not all(isinstance(f, Activation) and f.is_built_in for f in self.functions):
            raise TypeError("MixedActivation takes one built-in activation for each unit, such as nn.Tanh().")

    def recipe(self, parts: list[Any]) -> bool:
        return super().recipe(parts) and all(function.recipe(parts) for function in self.functions)

    def forward(self, x: Variable) -> Variable:
        check_width(self, x, len(self.functions))
        functions, parts = [layer.function for layer in self.functions], []
        for function in dict.fromkeys(functions):
            mask = as_rows(np.array([f == function for f in functions]))
            parts.append(activate(x, function, Noise(mask=taken(mask, None, x.units) if x.units else mask)))
        return functools.reduce(add, parts)

    def __repr__(self) -> str:
        counts = Counter(map(repr, self.functions))
        return f"MixedActivation({', '.join(f'{n} x {name}' for name, n in counts.items())})"


class Softmax(Module):
    """Probabilities along the last axis. Leave it out under cross-entropy, which takes logits."""

    def forward(self, x: Variable) -> Variable:
        return softmax(x)
