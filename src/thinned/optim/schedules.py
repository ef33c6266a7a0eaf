"""Schedules. Each maps the epochs done so far, fractions included, to a factor."""

import math
from collections.abc import Callable

from thinned.settings import Configured, number, positive

Schedule = Callable[[float], float]


class Cosine(Configured):
    """Falls from 1 to `final` along half a cosine over so many epochs, and stays there."""

    def __init__(self, epochs: float, final: float = 0.0) -> None:
        self.epochs = positive("epochs", epochs)
        self.final = number("final", final, 0)

    def __call__(self, epoch: float) -> float:
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * min(epoch / self.epochs, 1))) / 2


class Step(Configured):
    """Multiplies by `factor` after every `every` epochs."""

    def __init__(self, every: float, factor: float = 0.1) -> None:
        self.every = positive("every", every)
        self.factor = number("factor", factor, 0)

    def __call__(self, epoch: float) -> float:
        return self.factor ** int(epoch // self.every)


class Warmup(Configured):
    """Rises from 0 to 1 over so many epochs. The schedule `then` starts where that ends."""

    def __init__(self, epochs: float, then: Schedule | None = None) -> None:
        self.epochs = positive("epochs", epochs)
        self.then = then

    def __call__(self, epoch: float) -> float:
        if epoch < self.epochs:
            return epoch / self.epochs
        return self.then(epoch - self.epochs) if self.then else 1.0
