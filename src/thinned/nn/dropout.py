"""The kinds of dropout that put noise on a layer's units."""

import math
import operator
from collections.abc import Iterable

import numpy as np

from thinned.autograd import masks
from thinned.autograd.context import Mode, context, override
from thinned.autograd.elementwise import NO_NOISE, Noise, activate
from thinned.autograd.masks import Draws
from thinned.autograd.parameter import Parameter
from thinned.autograd.thinning import kept_by
from thinned.autograd.variable import Kept, Variable, as_rows
from thinned.kernels import masks as formulas
from thinned.kernels.activations import SELU_ALPHA, SELU_SCALE
from thinned.kernels.matrix import Array, Matrix, Size, numbers, size_now
from thinned.nn.module import one_each
from thinned.nn.stochastic import Stochastic
from thinned.settings import count, number, positive


class UnitNoise(Stochastic):
    """A mask on the elements of the input. A kind says what its mask holds and how it is applied."""

    min_keep = 0

    def _draws(self, rows: Size, width: Size, batch_rows: Size, purpose: str = "mask") -> Draws:
        certain = self.can_drop_all and self.rate == 1 and not self.min_keep
        return super()._draws(rows, width, 0 if certain else batch_rows, purpose)

    def _shared(self, ndim: int) -> set[int]:
        """The axes along which the mask is the same. A sample is one sub-network for all rows."""
        return {0} if self.mode is Mode.SAMPLING and ndim > 1 else set()

    def _mask_for(self, x: Variable) -> Matrix:
        shared, (rows, width) = self._shared(x.ndim), x.sizes
        shape = tuple(1 if axis in shared else n for axis, n in enumerate(x.shape))
        if x.ndim == 2:
            return self._mask(shape, 1 if 0 in shared else rows, 1 if 1 in shared else width, rows)
        mask = self._mask(shape, math.prod(shape[:-1]), math.prod(shape[-1:]), rows)
        return as_rows(np.broadcast_to(mask.values.reshape(shape), x.shape))

    def noise(self, x: Variable) -> Noise:
        """What this call does to x: its mask from `_mask_for`, a factor and shifts, or `NO_NOISE`."""
        raise NotImplementedError

    def forward(self, x: Variable) -> Variable:
        noise = self.noise(x)
        return x if noise is NO_NOISE else activate(x, noise=noise)


class Dropout(UnitNoise):
    """In training, sets each element to 0 with chance `p` and scales the others by 1 / (1 - p).

    Element k, in row-major order, is kept when the thread's k-th next `randf()` is below 1 - p.
    In evaluation, and with p = 0 or 1, nothing is drawn.

    The mask is the same along `shared_axes`. `inverted=False` scales by 1 - p in evaluation and not
    in training. `min_keep` guarantees so many survivors along the last axis, and corrects the scale.
    """

    def __init__(
        self, p: float = 0.5, shared_axes: int | Iterable[int] = (), inverted: bool = True, min_keep: int = 0
    ) -> None:
        super().__init__(p)
        axes = shared_axes if isinstance(shared_axes, Iterable) else [shared_axes]
        self.shared_axes = tuple(map(operator.index, axes))
        self.inverted, self.min_keep = bool(inverted), count("min_keep", min_keep, 0)

    def _shared(self, ndim: int) -> set[int]:
        if any(not -ndim <= axis < ndim for axis in self.shared_axes):
            raise ValueError(
                f"shared_axes={self.shared_axes} names an axis that {ndim}-D input does not have."
            )
        axes = {axis % ndim for axis in self.shared_axes}
        if self.min_keep and ndim - 1 in axes:
            raise ValueError("min_keep counts along the last axis, so shared_axes cannot name that axis.")
        return super()._shared(ndim) | axes

    def _fill(self, draws: Draws) -> Matrix:
        return masks.bernoulli(draws, self.rate, self.min_keep)

    def keep_chance(self, width: int, p: float | None = None) -> float:
        """The chance that one of so many units survives, which `min_keep` raises above 1 - p."""
        return masks.keep_chance(self.p if p is None else p, self.min_keep, width)

    def drops_whole_units(self) -> bool:
        """Whether this call drops the same columns in every row of a matrix."""
        return self.rate > 0 and self._shared(2) == {0}

    def draw_units(self, width: int, batch_rows: Size) -> Kept:
        """Draw the mask early, so that the layers around can leave the dropped units out."""
        return kept_by(self._mask((1, width), 1, width, batch_rows), width)

    def noise(self, x: Variable) -> Noise:
        rate, shared = self.rate, self._shared(x.ndim)
        width = 1 if x.ndim - 1 in shared else x.full_width
        # The expected output over the input is the same in every mode, whatever a schedule makes of p.
        gain = 1.0 if self.inverted else self.keep_chance(width)
        if not rate:
            return NO_NOISE if gain == 1 else Noise(gain)
        chance = self.keep_chance(width, rate)
        factor = gain / chance if chance else 1.0
        if x.units:
            return Noise(factor)
        if shared or self.min_keep or self in context.mask_controls:
            return Noise(factor, mask=self._mask_for(x))
        # The usual case: the mask is drawn as it is applied, and made again only if the user asks.
        draws, shape = self._draws(*x.sizes, x.sizes[0]), x.shape
        self._remember(lambda: _drawn_again(draws, rate, shape))
        return Noise(factor, draws.start, rate)


def _drawn_again(draws: Draws, rate: float, shape: tuple[int, ...]) -> Array:
    rows, width = size_now(draws.rows), size_now(draws.width)
    with override(recording=None):
        flat = masks.bernoulli(Draws(draws.start, 1, rows * width), rate).current()
    return flat.reshape((rows, width) if len(shape) == 2 else shape)


class NodeDropout(Dropout):
    """Drops one set of units for the whole batch, by one draw for each unit.

    In a `Model`, the `Linear` layers on both sides do not compute the dropped units, and the step
    leaves their weights, statistics and optimiser state untouched. That holds for a `Linear`
    directly after it, and for one before it with only activations and `BatchNorm1d` between. Other
    layers get a zero gradient. A tied weight is updated whole, and `max_norm` rescales whole units.
    """

    def __init__(self, p: float = 0.5, inverted: bool = True, min_keep: int = 0) -> None:
        super().__init__(p, (), inverted, min_keep)

    def _shared(self, ndim: int) -> set[int]:
        return set(range(ndim - 1))


class GaussianDropout(UnitNoise):
    """Multiplies each element by normal noise of mean 1 and variance p / (1 - p), from one draw."""

    can_drop_all = binary = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def _fill(self, draws: Draws) -> Matrix:
        return masks.fill(draws, formulas.gaussian, math.sqrt(self.rate / (1 - self.rate)))

    def noise(self, x: Variable) -> Noise:
        return Noise(mask=self._mask_for(x)) if self.rate else NO_NOISE


class AlphaDropout(UnitNoise):
    """Dropout for SELU networks, which keeps mean 0 and variance 1. It draws as `Dropout` does."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def noise(self, x: Variable) -> Noise:
        if not (p := self.rate):
            return NO_NOISE
        # A dropped element goes to SELU's floor; a scale and a shift then restore the moments.
        floor = -SELU_ALPHA * SELU_SCALE
        scale = ((1 - p) * (1 + p * floor**2)) ** -0.5 if p < 1 else 0.0
        return Noise(scale, mask=self._mask_for(x), shift=scale * floor * (1 - p), kept_shift=-scale * floor)


class ConcreteDropout(UnitNoise):
    """Dropout that learns its rate, through a smooth mask (Gal, Hron and Kendall 2017). `p` starts it.

    The data alone would drive the rate to 0, so `Model.train` adds the gradient of `penalty`, with a
    weight of `entropy_weight`, or else one over the number of rows. Add it yourself in your own loop.
    Weight decay leaves the rate alone. The mask's mean is near 1 only at a low `temperature`.
    """

    can_drop_all = binary = False

    def __init__(self, p: float = 0.1, temperature: float = 0.1, entropy_weight: float | None = None) -> None:
        self.logit = Parameter([0.0])
        self.logit.decays = False  # weight decay would pull the rate to 0.5
        super().__init__(p)
        self.temperature = positive("temperature", temperature)
        self.entropy_weight = None if entropy_weight is None else number("entropy_weight", entropy_weight, 0)

    @property
    def p(self) -> float:
        """The rate as learned so far."""
        return 1 / (1 + math.exp(-min(max(self.logit.item(), -30), 30)))

    @p.setter
    def p(self, p: float) -> None:
        p = number("The dropout rate p", p, 0, 1, exclude=[0, 1])
        self.logit.data = [math.log(p / (1 - p))]

    def penalty(self, width: int, weight: float) -> Variable:
        """Minus the entropy of a mask for so many units, times the weight."""
        odds = (-abs(self.logit)).exp()  # of the rarer outcome, so that no rate rounds to 1
        return ((1 + odds).log() + abs(self.logit) * odds / (1 + odds)).sum() * (-width * weight)

    def _fill(self, draws: Draws) -> Matrix:
        return masks.fill(draws, formulas.concrete, self.temperature, one_each(self, self.logit, 1).matrix)

    def forward(self, x: Variable) -> Variable:
        if self.mode is Mode.EVALUATION:
            return x
        if not x.ndim:
            return self.forward(x.reshape(1)).reshape(())
        if self._is_supplied:  # that mask does not depend on the rate
            return activate(x, noise=Noise(mask=self._mask_for(x)))
        weight = context.row_share
        if weight is None or self.entropy_weight is not None:
            weight = numbers(self.entropy_weight or 0.0 if weight else 0.0)
        return masks.concrete(x, self._mask_for(x), self.logit, self.temperature, weight)
