"""Schedules. Each maps the epochs done so far, fractions included, to a factor."""

import math
from collections.abc import Callable

from thinned.settings import Configured, number, positive

Schedule = Callable[[float], float]


class Cosine(Configured):
    """Cosine annealing: the factor falls from 1 to `final` over `epochs` epochs, and stays there.

    Parameters
    ----------
    epochs : float
        The number of epochs that the fall takes.
    final : float, default=0.0
        The factor at its end.

    Raises
    ------
    ValueError
        `epochs` is not above 0, or `final` is negative.

    Notes
    -----
    Calling the schedule with the number of epochs done, which may be fractional, returns the factor.

    Examples
    --------
    >>> [optim.Cosine(10)(epoch) for epoch in (0, 5, 10)]
    [1.0, 0.5, 0.0]
    """

    def __init__(self, epochs: float, final: float = 0.0) -> None:
        self.epochs = positive("epochs", epochs)
        self.final = number("final", final, 0)

    def __call__(self, epoch: float) -> float:
        return self.final + (1 - self.final) * (1 + math.cos(math.pi * min(epoch / self.epochs, 1))) / 2


class Step(Configured):
    """Step decay: the factor is multiplied by `factor` after every `every` epochs.

    Parameters
    ----------
    every : float
        The number of epochs between two changes.
    factor : float, default=0.1
        The factor that each change multiplies by.

    Raises
    ------
    ValueError
        `every` is not above 0, or `factor` is negative.

    Notes
    -----
    Calling the schedule with the number of epochs done, which may be fractional, returns the factor.

    Examples
    --------
    >>> [optim.Step(2, 0.5)(epoch) for epoch in (1, 2, 4)]
    [1.0, 0.5, 0.25]
    """

    def __init__(self, every: float, factor: float = 0.1) -> None:
        self.every = positive("every", every)
        self.factor = number("factor", factor, 0)

    def __call__(self, epoch: float) -> float:
        return self.factor ** int(epoch // self.every)


class Warmup(Configured):
    """Linear warm-up: the factor rises from 0 to 1 over `epochs` epochs, and then `then` starts.

    Parameters
    ----------
    epochs : float
        The number of epochs that the rise takes.
    then : callable, default=None
        The schedule after it. Without one the factor stays 1.

    Raises
    ------
    ValueError
        `epochs` is not above 0.

    Notes
    -----
    Calling the schedule with the number of epochs done, which may be fractional, returns the factor.

    Examples
    --------
    >>> [optim.Warmup(2, then=optim.Cosine(10))(epoch) for epoch in (1, 2, 7)]
    [0.5, 1.0, 0.5]
    """

    def __init__(self, epochs: float, then: Schedule | None = None) -> None:
        self.epochs = positive("epochs", epochs)
        self.then = then

    def __call__(self, epoch: float) -> float:
        if epoch < self.epochs:
            return epoch / self.epochs
        return self.then(epoch - self.epochs) if self.then else 1.0
