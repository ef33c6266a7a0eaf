"""The kinds of dropout that put noise on a layer's units."""

import functools
import math
import operator
from collections.abc import Iterable

import numpy as np

from thinned.autograd.context import Mode, context
from thinned.autograd.parameter import Parameter
from thinned.autograd.variable import Variable, record
from thinned.kernels.activations import SELU_ALPHA, SELU_SCALE
from thinned.kernels.lang import maths
from thinned.kernels.lang.expressions import Value
from thinned.kernels.lang.vectors import fma, minimum, sqrt, where
from thinned.kernels.masks import Draw
from thinned.kernels.matrix import Array
from thinned.nn.module import check_width, one_each
from thinned.nn.noise import (
    NO_NOISE,
    ROWS,
    Draws,
    Noise,
    bernoulli,
    fill,
    keep_probability,
    replayed,
    reserve,
    size_of,
)
from thinned.nn.stochastic import UnitNoise
from thinned.planner import activations, masks
from thinned.planner.operands import Dims
from thinned.settings import count, number, positive

_MIN_ROWS_TO_THIN = 64  # in sampling, fewer do not repay copying the kept weights


class Dropout(UnitNoise):
    """In training, sets each element to 0 with probability `p` and scales the others by 1 / (1 - p).

    Element k, in row-major order, is kept when the thread's k-th next `randf()` is below 1 - p.
    In evaluation, and with p = 0 or 1, nothing is drawn.

    Parameters
    ----------
    p : float, default=0.5
        The probability of dropping an element.
    shared_axes : int or iterable of int, default=()
        The axes along which the mask is the same.
    inverted : bool, default=True
        Whether to scale by 1 / (1 - p) in training. False scales by 1 - p in evaluation instead.
    min_keep : int, default=0
        The least number of units that are kept along the last axis. The scale is corrected for them.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1], or `shared_axes` names an axis that the input lacks.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> layer = nn.Dropout(0.5)
    >>> np.unique(layer(np.ones((8, 4))).data)
    array([0., 2.], dtype=float32)
    >>> np.unique(layer.eval()(np.ones((8, 4))).data)
    array([1.], dtype=float32)
    """

    pure = True

    def __init__(
        self, p: float = 0.5, shared_axes: int | Iterable[int] = (), inverted: bool = True, min_keep: int = 0
    ) -> None:
        super().__init__(p)
        if isinstance(shared_axes, bool | np.bool_):
            raise TypeError(
                f"The second argument of Dropout is shared_axes, not inplace. Write nn.Dropout({p})."
            )
        axes = shared_axes if isinstance(shared_axes, Iterable) else [shared_axes]
        self.shared_axes = tuple(map(operator.index, axes))
        self.inverted = bool(inverted)
        self.min_keep = count("min_keep", min_keep, 0)

    def _shared(self, ndim: int) -> set[int]:
        if not self.shared_axes:
            return super()._shared(ndim)
        if any(not -ndim <= axis < ndim for axis in self.shared_axes):
            raise ValueError(
                f"shared_axes={self.shared_axes} names an axis that {ndim}-D input does not have."
            )
        axes = {axis % ndim for axis in self.shared_axes}
        if self.min_keep and ndim - 1 in axes:
            raise ValueError("min_keep counts along the last axis, so shared_axes cannot name that axis.")
        return super()._shared(ndim) | axes

    def _fill(self, draws: Draws) -> Variable:
        return bernoulli(draws, self.rate, self.min_keep)

    def keep_probability(self, width: int, p: float | None = None) -> float:
        """Compute the probability that a unit is kept.

        Parameters
        ----------
        width : int
            The number of units along the last axis.
        p : float, default=None
            The dropout rate. None takes the layer's own.

        Returns
        -------
        float
            The probability, which `min_keep` raises above 1 - p.
        """
        return keep_probability(self.p if p is None else p, self.min_keep, width)

    def _thins(self, x: Variable) -> int:
        """Return whether a mask that all rows share is to leave its units out of the products around it."""
        samples_many = self.mode is Mode.SAMPLING and x.dims[0] >= _MIN_ROWS_TO_THIN
        return activations.AFTER_PRODUCT if samples_many else activations.NEVER

    def noise(self, x: Variable) -> Noise:
        rate = self.rate
        dims = x.dims
        shared = self._shared(len(dims))
        width = dims[-1] if dims and len(dims) - 1 not in shared else 1
        # The expected output over the input is the same in every mode, whatever a schedule makes of p.
        gain = 1.0 if self.inverted else self.keep_probability(width)
        if not rate:
            return NO_NOISE if gain == 1 else Noise(gain)
        kept_share = keep_probability(rate, self.min_keep, width) if self.min_keep else 1 - rate
        factor = gain / kept_share if kept_share else 1.0
        if shared or self.min_keep or self in context.mask_controls:
            thins = self._thins(x) if x.ndim == 2 and shared == {0} else activations.NEVER
            return Noise(factor, mask=self._mask_for(x), thins=thins)
        # The usual case: the mask is drawn as it is applied, and made again only if the user asks.
        start = reserve(x, (ROWS, width), rate < 1)
        self._remember(functools.partial(_drawn_again, start, rate, dims))
        return Noise(factor, start, rate)


def _drawn_again(start: Variable, rate: float, dims: Dims) -> Array:
    generator, rows, width = replayed(start)
    kept = generator.randf_array(rows, width) < 1 - rate
    return kept.astype(np.float32).reshape((rows, width) if len(dims) == 2 else dims)


class NodeDropout(Dropout):
    """Drops one set of units for the whole batch, by one draw for each unit.

    The products on both sides do not compute the dropped units. That holds for a product directly
    after it, and for one before it with only activations and `BatchNorm1d` between. A `Model`'s step
    leaves their weights, statistics and optimiser state untouched; in your own loop they get a zero
    gradient. A tied weight is updated whole, and `max_norm` rescales whole units.

    Parameters
    ----------
    p : float, default=0.5
        The probability of dropping a unit.
    inverted : bool, default=True
        Whether to scale by 1 / (1 - p) in training. False scales by 1 - p in evaluation instead.
    min_keep : int, default=0
        The least number of units that are kept along the last axis. The scale is corrected for them.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1].

    Notes
    -----
    The input and the output have shape (..., units).

    Examples
    --------
    >>> y = nn.NodeDropout(0.5)(np.ones((8, 4))).data
    >>> bool((y == y[0]).all())
    True
    """

    pure = True

    def __init__(self, p: float = 0.5, inverted: bool = True, min_keep: int = 0) -> None:
        super().__init__(p, (), inverted, min_keep)

    def _shared(self, ndim: int) -> set[int]:
        return set(range(ndim - 1))

    def _thins(self, x: Variable) -> int:
        if context.mode is Mode.TRAINING and self._follows_model():  # in a Model's step
            return activations.WITH_STATISTICS
        return activations.ALWAYS if self.mode is Mode.TRAINING else super()._thins(x)


class ColumnDropout(UnitNoise):
    """Drops all the inputs from one column of a table together, and scales the others by 1 / (1 - p).

    It takes one draw for each row and column, with the columns in rising order.

    Parameters
    ----------
    columns : iterable of int
        For each input, a number that identifies its column. The one-hot inputs of a categorical column, say,
        all have the same.
    p : float, default=0.1
        The probability of dropping a column.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1], or the input has another width.

    Notes
    -----
    The input and the output have shape (..., len(columns)).

    Examples
    --------
    >>> y = nn.ColumnDropout([0, 0, 1, 2], p=0.5)(np.ones((8, 4))).data
    >>> bool((y[:, 0] == y[:, 1]).all())
    True
    """

    pure = True

    def __init__(self, columns: Iterable[int], p: float = 0.1) -> None:
        super().__init__(p)
        numbered = np.unique([operator.index(column) for column in columns], return_inverse=True)[1]
        self.columns = tuple(numbered.tolist())
        self._count = len(set(self.columns))

    def _mask(self, x: Variable, dims: Dims, size: tuple[int, int]) -> Variable:
        if self._is_supplied:
            return super()._mask(x, dims, size)
        kept = bernoulli(self._draws(x, (*dims[:-1], self._count), size), self.rate)
        # Nobody holds the mask on the inputs, so a table's batch can do without it.
        columns = self.columns
        self._remember(lambda: kept.values()[..., columns])
        return record(masks.spread_columns, (kept,), dims, columns)

    def noise(self, x: Variable) -> Noise:
        check_width(self, x, len(self.columns))
        if not (rate := self.rate):
            return NO_NOISE
        is_shared = bool(self._shared(x.ndim))
        dims = (1, *x.dims[1:]) if is_shared else x.dims
        rows, _ = size_of(dims, follows_rows=x.ndim == 2 and not is_shared)
        return Noise(1 / (1 - rate) if rate < 1 else 1.0, mask=self._mask(x, dims, (rows, self._count)))

    def __repr__(self) -> str:
        return f"ColumnDropout({len(self.columns)} inputs from {self._count} columns, p={self.p})"


class GaussianDropout(UnitNoise):
    """Multiplies each element by normal noise of mean 1 and variance p / (1 - p), from one draw.

    Parameters
    ----------
    p : float, default=0.5
        The rate of the `Dropout` that has the same variance.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1).

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> y = nn.GaussianDropout(0.2)(np.ones((100, 100))).data
    >>> print(f"{y.mean():.1f} {y.std():.1f}")
    1.0 0.5
    """

    pure = True
    can_drop_all = False

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    @property
    def setting(self) -> float:
        return math.sqrt(self.rate / (1 - self.rate))

    @staticmethod
    def formula(draw: Draw) -> Value:
        """Return 1 + setting * the normal quantile, by formula 26.2.23 of Abramowitz and Stegun."""
        u = draw.uniform
        t = sqrt(maths.log(minimum(u, 1.0 - u)) * -2.0)
        above = fma(fma(t, 0.010328, 0.802853), t, 2.515517)
        below = fma(fma(fma(t, 0.001308, 0.189269), t, 1.432788), t, 1.0)
        quantile = where(u < 0.5, above / below - t, t - above / below)
        return fma(quantile, draw.setting, 1.0)  # type: ignore[no-any-return]


class AlphaDropout(UnitNoise):
    """Dropout for SELU networks, which keeps mean 0 and variance 1. It draws as `Dropout` does.

    Parameters
    ----------
    p : float, default=0.5
        The probability of dropping an element.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1].

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> x = np.tile([-1.0, 1.0], (100, 50))
    >>> print(f"{nn.AlphaDropout(0.2)(x).data.std():.1f}")
    1.0
    """

    pure = True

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
    """Dropout that learns its rate, through a smooth mask (Gal, Hron and Kendall 2017).

    The data alone would drive the rate to 0, so `Model.train` adds the gradient of `penalty`, with a
    weight of `entropy_weight`, or else one over the number of rows. Add it yourself in your own loop.
    Weight decay leaves the rate alone. The mask's mean is near 1 only at a low `temperature`.

    Parameters
    ----------
    p : float, default=0.1
        The rate that it starts from.
    temperature : float, default=0.1
        The temperature of the smooth mask. A lower one gives masks nearer to 0 and 1.
    entropy_weight : float, default=None
        The weight of `penalty` in a `Model`. None means one over the number of rows.

    Attributes
    ----------
    p : float
        The rate as learned so far.
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside (0, 1), or `temperature` is not above 0.

    Notes
    -----
    The input may have any shape, and the output has the same shape.

    Examples
    --------
    >>> layer = nn.ConcreteDropout(0.1)
    >>> round(layer.p, 3), layer.num_parameters()
    (0.1, 1)
    """

    pure = True
    can_drop_all = False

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
        """Compute the regulariser that keeps the rate from falling to 0.

        Parameters
        ----------
        width : int
            The number of units that the mask covers.
        weight : float
            The factor on the penalty.

        Returns
        -------
        Variable
            The negative entropy of the mask, times the weight.
        """
        odds = (-abs(self.logit)).exp()  # of the rarer outcome, so that no rate rounds to 1
        return ((1 + odds).log() + abs(self.logit) * odds / (1 + odds)).sum() * (-width * weight)

    @staticmethod
    def formula(draw: Draw) -> Value:
        """Return a smooth Bernoulli mask at the temperature, over the keep probability."""
        u = draw.uniform
        logit = draw.logit
        kept = maths.sigmoid((maths.log((1.0 - u) / u) - logit) / draw.setting)
        return kept / maths.sigmoid(-logit)

    def _fill(self, draws: Draws) -> Variable:
        return fill(draws, self.formula, self.temperature, one_each(self, self.logit, 1))

    def dropped(self, mask: Array) -> Array:
        return mask < 0.5

    def forward(self, x: Variable) -> Variable:
        if self.mode is Mode.EVALUATION:
            return x
        if not x.ndim:
            return self.forward(x.reshape(1)).reshape(())
        if self._is_supplied:  # that mask does not depend on the rate
            return Noise(mask=self._mask_for(x)).on(x)
        # Outside a Model the user adds the penalty.
        weight = (context.row_share or 0.0) if self._follows_model() else 0.0
        if weight and self.entropy_weight is not None:
            weight = self.entropy_weight
        operands = x, self._mask_for(x), self.logit
        return record(masks.concrete, operands, x.dims, numbers=(self.temperature, weight))
