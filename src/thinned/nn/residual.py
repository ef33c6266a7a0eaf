"""Skip connections with stochastic depth."""

import math
from collections.abc import Iterable

from thinned.autograd.context import Mode
from thinned.autograd.graph import Graph
from thinned.autograd.variable import Variable, record
from thinned.nn.module import Module, checked_depth
from thinned.nn.noise import ROWS, Noise
from thinned.nn.sequential import Sequential
from thinned.nn.stochastic import Stochastic
from thinned.planner import thinning
from thinned.settings import choice


class Residual(Stochastic):
    """The skip connection `x + block(x)`, with stochastic depth.

    In training the block may be skipped, and is otherwise scaled by 1 / (1 - p).

    The block sees only the rows that keep it. If none does, a built-in block gets a zero gradient, and
    a block of your own is not called.

    Parameters
    ----------
    block : Module or iterable of Module
        A module, or a list of layers.
    p : float, default=0.0
        The probability of skipping the block.
    per : {"row", "batch"}, default="row"
        Whether to draw once for each row, or once for the batch.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        The block changes its input's shape, `p` is outside [0, 1], or `per` is unknown.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> nn.Residual([nn.ReLU()], p=0.2).eval()([[-1.0, 2.0]]).data
    array([[-1.,  4.]], dtype=float32)
    """

    pure = True

    def __init__(self, block: Module | Iterable[Module], p: float = 0.0, per: str = "row") -> None:
        super().__init__(p)
        self.block = checked_depth(block if isinstance(block, Module) else Sequential(block), self)
        self.per = choice("per", per, ("row", "batch"))

    def _branch(self, x: Variable) -> Variable:
        y: Variable = self.block(x)
        if y.dims != x.dims and y.shape != x.shape:
            raise ValueError(
                f"A Residual's block must keep its input's shape, but it turned {x.shape} into {y.shape}. "
                "End the block on the width that it starts with."
            )
        return y

    def forward(self, x: Variable) -> Variable:
        rate = self.rate
        if not rate:
            return x + self._branch(x)
        if rate == 1:
            return x
        if x.ndim < 2:
            return self.forward(x.reshape(1, -1)).reshape(x.shape)
        flat = x if x.ndim == 2 else x.reshape(len(x), math.prod(x.shape[1:]))
        each_row = self.per == "row" and self.mode is not Mode.SAMPLING
        mask = self._mask(flat, flat.dims[:1] if each_row else (1,), (1, ROWS if each_row else 1))
        if not self.block.is_pure() and not mask.values().any():
            return x
        part = record(thinning.take_rows, (flat, mask), flat.dims)
        if isinstance(part.origin, Graph):
            part.origin.bounded = True
        if x.ndim == 2:
            y = self._branch(part)
        else:
            y = self._branch(part.reshape(len(part), *x.shape[1:])).reshape(part.shape)
        y = flat + record(thinning.spread_rows, (Noise(1 / (1 - rate)).on(y), mask), flat.dims, like=flat)
        return y if x.ndim == 2 else y.reshape(x.shape)
