"""Skip connections with stochastic depth."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from thinned.autograd.context import Mode
from thinned.autograd.elementwise import Noise, activate, add
from thinned.autograd.thinning import kept_by, spread, take
from thinned.autograd.variable import Variable
from thinned.nn.module import Module, checked_depth
from thinned.nn.sequential import Sequential
from thinned.nn.stochastic import Stochastic
from thinned.settings import choice


class Residual(Stochastic):
    """`x + block(x)`. In training the block is skipped with chance `p`, and else scaled by 1 / (1 - p).

    It draws once for each "row", or once for the "batch". The block sees only the rows that keep it.
    If none does, a built-in block gets a zero gradient, and a block of your own is not called.
    """

    def __init__(self, block: Module | Iterable[Module], p: float = 0.0, per: str = "row") -> None:
        super().__init__(p)
        self.block = checked_depth(block if isinstance(block, Module) else Sequential(block), self)
        self.per = choice("per", per, ("row", "batch"))

    def recipe(self, parts: list[Any]) -> bool:
        return super().recipe(parts) and self.block.recipe(parts)

    def _branch(self, x: Variable) -> Variable:
        y = self.block(x)
        if y.shape != x.shape:
            raise ValueError(
                f"A Residual's block must keep its input's shape, but it turned {x.shape} into {y.shape}. "
                "End the block on the width that it starts with."
            )
        return y

    def forward(self, x: Variable) -> Variable:
        rate = self.rate
        if not rate:
            return add(x, self._branch(x))
        if rate == 1:
            return x
        if x.ndim < 2:
            return self(x.reshape(1, -1)).reshape(x.shape)
        flat = x if x.ndim == 2 else x.reshape(len(x), int(np.prod(x.shape[1:])))
        rows = flat.sizes[0]
        drawn = rows if self.per == "row" and self.mode is not Mode.SAMPLING else 1
        kept = kept_by(self._mask((int(drawn),), 1, drawn, rows), rows)
        if kept.count == 0 and not self.block.recipe([]):  # a user's block is not called on nothing
            return x
        part = take(flat, rows=kept)
        y = (
            self._branch(part)
            if x.ndim == 2
            else self._branch(part.reshape(len(part), *x.shape[1:])).reshape(part.shape)
        )
        y = add(flat, spread(activate(y, noise=Noise(1 / (1 - rate))), rows=kept))
        return y if x.ndim == 2 else y.reshape(x.shape)
