"""Dropout."""

from thinned.autograd.elementwise import activate
from thinned.autograd.variable import Variable
from thinned.nn.module import Module
from thinned.settings import number


class Dropout(Module):
    """In training, sets each element to 0 with chance `p` and scales the others by 1 / (1 - p).

    Element k, in row-major order, is kept when the thread's k-th next `randf()` is below 1 - p.
    In evaluation, and with p = 0 or 1, nothing is drawn.
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    @property
    def p(self) -> float:
        """The chance of dropping. It can be set between steps."""
        return self._p

    @p.setter
    def p(self, p: float) -> None:
        self._p = number("The dropout rate p", p, 0, 1)

    @property
    def rate(self) -> float:
        return self.p if self.is_training() else 0.0

    def forward(self, x: Variable) -> Variable:
        return activate(x, rate=self.rate) if self.rate else x
