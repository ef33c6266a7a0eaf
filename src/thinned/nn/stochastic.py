"""What every kind of dropout shares: its rate, its modes, its draws and the user's control of its mask."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.context import EVALUATION, SAMPLING, context, override
from thinned.autograd.recording import once_computed
from thinned.autograd.traced import float_array
from thinned.autograd.variable import Variable
from thinned.kernels.masks import Formula
from thinned.kernels.matrix import Array
from thinned.nn import noise
from thinned.nn.module import Module
from thinned.nn.noise import NO_NOISE, Draws, Noise, fill, size_of
from thinned.planner.operands import Dims
from thinned.settings import number

Pattern = Callable[[int, tuple[int, ...]], ArrayLike]  # the count of calls so far, the mask's shape


def parity(call: int, shape: tuple[int, ...]) -> Array:
    """Keep the even and the odd units in turn, as a pattern for `use_mask` that suits p = 0.5.

    Parameters
    ----------
    call : int
        The number of calls so far.
    shape : tuple of int
        The shape of the mask.

    Returns
    -------
    ndarray of shape (shape[-1],)
        A boolean mask that is true for the kept units.

    Examples
    --------
    >>> nn.parity(1, (8, 4))
    array([False,  True, False,  True])
    """
    return (np.arange(shape[-1]) + call) % 2 == 0  # type: ignore[no-any-return]


@dataclass
class _Control:
    """The user's pattern and the calls that it has served, or else the draws that are held, by purpose."""

    pattern: Pattern | None = None
    calls: int = 0
    held: Mapping[str, Variable] = field(default_factory=dict)  # replaced, never changed


class Memo:
    """Holds a way to read the last mask. A copy or a pickle of it is empty."""

    read: Callable[[], Array] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Memo, ()


def control_rewinder() -> Callable[[], None]:
    """Return a function that puts this thread's patterns and held masks back to where they are now."""
    states = [(control, control.calls, control.held) for control in context.mask_controls.values()]

    def rewind() -> None:
        for control, calls, held in states:
            control.calls = calls
            control.held = held

    return rewind


def drops(network: Module) -> bool:
    """Return whether its samples would differ."""
    off = [m for bypassed, how in context.ablations.items() if how.bypassed for m in bypassed.modules()]
    return any(isinstance(m, Stochastic) and m.p > 0 and m not in off for m in network.modules())


class Stochastic(Module):
    """The base of the layers that drop something. They drop in training and in sampling.

    Parameters
    ----------
    p : float
        The probability of dropping.

    Attributes
    ----------
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1], or is 1 for a kind that cannot drop everything.

    Examples
    --------
    >>> layer = nn.Dropout(0.5)
    >>> with layer.use_mask([1, 0]):
    ...     print(layer(np.ones((1, 2))).data, layer.last_mask)
    [[2. 0.]] [[1. 0.]]
    """

    can_drop_all: ClassVar[bool] = True  # whether p = 1 has a meaning
    binary: ClassVar[bool] = True  # whether masks hold only 0 and 1

    def __init__(self, p: float) -> None:
        self.p = p
        self._last = Memo()

    @property
    def p(self) -> float:
        """The probability of dropping. It can be set between steps."""
        return self._p

    @p.setter
    def p(self, p: float) -> None:
        self._p = self._checked("The dropout rate p", p)

    def _checked(self, name: str, p: float) -> float:
        return number(name, p, 0, 1, exclude=[] if self.can_drop_all else [1])

    @property
    def rate(self) -> float:
        """The dropout rate in this call: 0 in evaluation, and else p under the model's schedule."""
        if self.mode is EVALUATION:
            return 0.0
        if context.rate_factor == 1 or not self._follows_model():
            return self.p
        name = f"The rate of {type(self).__name__} times the factor of dropout_schedule"
        return self._checked(name, self.p * context.rate_factor)

    @property
    def last_mask(self) -> Array | None:
        """A copy of the last mask that it drew or was given. `Model.sample` leaves it.

        A mask of 0 and 1 is not yet scaled. Any other kind holds the very factors that were applied.
        """
        return self._last.read and self._last.read()

    @contextlib.contextmanager
    def _controlled(self, control: _Control) -> Iterator[None]:
        with override(mask_controls={**context.mask_controls, self: control}):
            yield

    def use_mask(self, mask: ArrayLike | Pattern) -> contextlib.AbstractContextManager[None]:
        """Use a given mask, scaled as usual, in place of this thread's draws.

        A call that drops nothing, in evaluation or with p = 0, uses no mask.

        Parameters
        ----------
        mask : array-like or callable
            The mask, which broadcasts to the shape of `last_mask`, or a function `pattern(call, shape)` that
            returns a mask for each call.

        Returns
        -------
        context manager
            The mask applies inside its `with` block.
        """
        pattern = mask if callable(mask) else lambda call, shape: mask
        return self._controlled(_Control(pattern))

    def hold_mask(self) -> contextlib.AbstractContextManager[None]:
        """Draw a mask at this thread's first call, and use it again at its later calls.

        Returns
        -------
        context manager
            The mask is held inside its `with` block.
        """
        return self._controlled(_Control())

    def is_pure(self) -> bool:
        return super().is_pure() and self not in context.mask_controls

    def _takes_draws(self) -> bool:
        """False where the mask is certain."""
        return True

    def _draws(self, x: Variable, dims: Dims, size: tuple[int, int], purpose: str = "mask") -> Draws:
        control = context.mask_controls.get(self)
        if control and purpose in control.held:
            return Draws(control.held[purpose], x, dims, size)
        start = noise.reserve(x, size, self._takes_draws())
        if control:
            control.held = {**control.held, purpose: start}
        return Draws(start, x, dims, size)

    @property
    def _is_supplied(self) -> bool:
        return self in context.mask_controls and context.mask_controls[self].pattern is not None

    def _supplied(self, shape: tuple[int, ...]) -> Array:
        """Return the user's mask for this call."""
        control = context.mask_controls[self]
        given = float_array(control.pattern(control.calls, shape))
        control.calls += 1
        if not (np.isin(given, (0, 1)) if self.binary else np.isfinite(given)).all():
            raise ValueError(
                f"A mask for {self!r} must hold {'0 and 1' if self.binary else 'finite numbers'} only."
            )
        try:
            mask = np.broadcast_to(given.copy(), shape)
        except ValueError:
            raise ValueError(
                f"{self!r} needs a mask of shape {shape}, and was given {given.shape}."
            ) from None
        self._remember(mask.copy)
        return mask

    def _remember(self, read: Callable[[], Array]) -> None:
        if context.mode is not SAMPLING:
            once_computed(setattr, self._last, "read", read)

    def _mask(self, x: Variable, dims: Dims, size: tuple[int, int]) -> Variable:
        """Return this call's mask for x. The user sees it with those dims, and `size` is that of `Draws`."""
        if self._is_supplied:
            rows = len(x) if noise.ROWS in size else None  # they are known once x is
            return Variable(self._supplied(dims if rows is None else (rows, *dims[1:])))
        mask = self._fill(self._draws(x, dims, size))
        self._remember(lambda: mask.values().copy())
        return mask

    def _fill(self, draws: Draws) -> Variable:
        """Turn draws into this kind's mask."""
        return noise.bernoulli(draws, self.rate)


class UnitNoise(Stochastic):
    """A mask on the elements of the input. A kind says what its mask holds and how it is applied."""

    # Every subclass so far, by its module and its name.
    KINDS: ClassVar[dict[tuple[str, str], type["UnitNoise"]]] = {}
    keeps_units = True
    min_keep = 0
    # A static method from a `Draw` to elements of the mask. Without one they are 0 at the rate, and else 1.
    formula: Formula | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "formula" in vars(cls):
            base = next(base for base in cls.__mro__ if "_fill" in vars(base))
            if "formula" not in vars(base):
                raise TypeError(f"{base.__name__} would ignore {cls.__name__}.formula. Subclass UnitNoise.")
            cls.binary = vars(cls).get("binary", False)
        UnitNoise.KINDS[cls.__module__, cls.__name__] = cls

    @property
    def setting(self) -> float:
        """What the formula reads as `draw.setting` in this call."""
        return self.rate

    def _takes_draws(self) -> bool:
        return bool(self.formula) or not (self.can_drop_all and self.rate == 1 and not self.min_keep)

    def _fill(self, draws: Draws) -> Variable:
        if self.formula is None:
            return super()._fill(draws)
        if not inspect.isfunction(self.formula):
            raise TypeError(
                f"{type(self).__name__}.formula must be a static method. Pass it a number through `setting`."
            )
        return fill(draws, self.formula, self.setting)

    def _shared(self, ndim: int) -> set[int]:
        """Return the axes along which the mask is the same. A sample is one sub-network for all rows."""
        return {0} if self.mode is SAMPLING and ndim > 1 else set()

    def _mask_for(self, x: Variable) -> Variable:
        shared = self._shared(x.ndim)
        dims = tuple(1 if axis in shared else n for axis, n in enumerate(x.dims))
        return self._mask(x, dims, size_of(dims, follows_rows=x.ndim == 2 and 0 not in shared))

    def noise(self, x: Variable) -> Noise:
        """Return what this call does to x: its mask from `_mask_for`, a factor and shifts, or `NO_NOISE`."""
        return Noise(mask=self._mask_for(x)) if self.rate else NO_NOISE

    def dropped(self, mask: Array) -> Array:
        """True where one of its masks counts as dropping the element."""
        return mask == 0  # type: ignore[no-any-return]

    def forward(self, x: Variable) -> Variable:
        applied = self.noise(x)
        return x if applied is NO_NOISE else applied.on(x)
