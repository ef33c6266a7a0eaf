"""The fully connected layer."""

import math
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from thinned.autograd.context import context
from thinned.autograd.parameter import Parameter, Weight
from thinned.autograd.variable import Variable, product
from thinned.nn import init as initialisers
from thinned.nn.module import MAX_WEIGHTS, Module, check_width, one_each, unit_count
from thinned.nn.noise import Noise

Initialiser = Callable[[int, int], ArrayLike]
_MIN_STORED = 64  # On some CPUs, a row of weights is padded to this many outputs.


class Linear(Module):
    """The affine map `x @ weight.T + bias` on the last axis, which skips the zeros of x.

    Parameters
    ----------
    n_in : int
        The number of inputs.
    n_out : int
        The number of outputs.
    bias : bool, default=True
        Whether to add a learned bias.
    init : callable, default=None
        `init(n_in, n_out)` gives the weights, and then the bias starts at zero. Without it, both are uniform
        within 1 / sqrt(n_in), as in PyTorch.

    Attributes
    ----------
    weight : Parameter of shape (n_out, n_in)
        The learned weights.
    bias : Parameter of shape (n_out,) or None
        The learned bias, or None with `bias=False`.

    Raises
    ------
    ValueError
        A size is below 1 or over the limit, or the input or `init`'s result has another shape.

    Notes
    -----
    The input has shape (..., n_in), and the output has shape (..., n_out).

    Examples
    --------
    >>> nn.Linear(4, 3)(np.ones((8, 4))).shape
    (8, 3)
    """

    pure = True

    def __init__(self, n_in: int, n_out: int, bias: bool = True, init: Initialiser | None = None) -> None:
        n_in = unit_count("n_in", n_in)
        n_out = unit_count("n_out", n_out)
        if (stored := n_in * max(n_out, _MIN_STORED)) > MAX_WEIGHTS:
            raise ValueError(
                f"A layer from {n_in:,} to {n_out:,} units needs room for {stored:,} weights, over the limit "
                f"of {MAX_WEIGHTS:,}. Narrow it."
            )
        self.weight = Weight((init or initialisers.default)(n_in, n_out))
        if self.weight.shape != (n_out, n_in):
            raise ValueError(f"init must give weights of shape {(n_out, n_in)}, not {self.weight.shape}.")
        self.bias: Parameter | None = None
        if bias:
            self.bias = Parameter([0.0] * n_out if init else initialisers.uniform(1 / math.sqrt(n_in), n_out))

    @property
    def n_in(self) -> int:
        """The number of inputs."""
        return self.weight.dims[1]

    @property
    def n_out(self) -> int:
        """The number of outputs."""
        return self.weight.dims[0]

    def __setattr__(self, name: str, value: object) -> None:
        if name == "weight" and not isinstance(value, Weight):
            raise TypeError("weight takes another Linear's weight. To set its values, assign to weight.data.")
        super().__setattr__(name, value)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "bias": self.bias is not None}

    def _bias(self) -> Parameter | None:
        bias = self.bias
        return None if bias is None else one_each(self, bias, self.weight.dims[0])

    def _weights_on(self) -> Variable | None:
        """Return a mask on the transposed weights, if `ablate` has switched some off."""
        ablation = context.ablations.get(self)
        if ablation is None or ablation.weights is None:
            return None
        if ablation.weights.shape != self.weight.shape:
            raise ValueError(f"The weight of {self!r} was replaced inside ablate. Do that before the block.")
        return Variable(ablation.weights.T)

    def _masked(self, x: Variable, mask: Variable | None = None, factor: float = 1.0) -> Variable:
        """Apply the layer with a mask of shape (n_in, n_out) on the weights."""
        weight = self.weight.T
        for noise in (Noise(factor, mask=mask), Noise(mask=self._weights_on())):
            weight = weight if noise.mask is None else noise.on(weight)
        return product(x, weight, self._bias())

    def forward(self, x: Variable) -> Variable:
        weight = self.weight
        check_width(self, x, weight.dims[1])
        if context.ablations and self._weights_on() is not None:
            return self._masked(x)
        return product(x, weight, self._bias(), True)
