"""PCG32 (XSH RR), with one generator for each thread.

Initial weights, shuffles and masks all come from the calling thread's generator.
"""

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterator

import numpy as np

from thinned.kernels.matrix import Array, Matrix
from thinned.kernels.pcg import MULTIPLIER

__all__ = ["PCG32", "generator", "get_state", "rand", "randf", "seed", "set_state", "using"]

State = tuple[int, int]
_MASK = 2**64 - 1
_BLOCK = 4096  # draws that `rand_array` takes at a time


@functools.cache
def _leaps() -> tuple[Array, Array]:
    """Return the arrays for which the state after k steps is powers[k] * state + sums[k] * increment."""
    powers = np.cumprod(np.array([1] + [MULTIPLIER] * _BLOCK, np.uint64))
    return powers, np.cumsum(powers) - powers


class PCG32:
    """A PCG32 random number generator with the reference seeding.

    Parameters
    ----------
    state : int, default=None
        The seed, which is any integer, taken modulo 2**64. None starts from the system's entropy.
    stream : int, default=0
        The stream. Different streams give different sequences from the same state.

    Raises
    ------
    TypeError
        `state` or `stream` is not an integer.

    Examples
    --------
    >>> hex(prng.PCG32(42, 54).rand())
    '0xa15c02b7'
    """

    def __init__(self, state: int | None = None, stream: int = 0) -> None:
        self.words = Matrix(np.zeros(2, np.int64))  # the state and the increment; kernels draw from it
        self.pending: Callable[[], None] | None = None  # runs the operations that are still to draw
        if state is None:
            state, stream = (int.from_bytes(os.urandom(8)) for _ in range(2))
        self.seed(state, stream)

    def catch_up(self) -> Array:
        """Return the generator's two words, after all the draws that were asked for."""
        if self.pending:
            self.pending()
        return self.words.memory.view(np.uint64)[0]  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, object]:
        self.catch_up()
        return vars(self)

    def seed(self, state: int, stream: int = 0) -> None:
        """Seed the generator again.

        Parameters
        ----------
        state : int
            The seed, which is any integer, taken modulo 2**64.
        stream : int, default=0
            The stream. Different streams give different sequences from the same state.
        """
        increment = (operator.index(stream) << 1 | 1) & _MASK
        self.set_state((((increment + operator.index(state)) * MULTIPLIER + increment) & _MASK, increment))

    def get_state(self) -> State:
        """Return the state, to which `set_state` can return later.

        Returns
        -------
        tuple of (int, int)
            The state and the increment.
        """
        state, increment = self.catch_up().tolist()
        return state, increment

    def set_state(self, state: State) -> None:
        """Return to a point that `get_state` gave.

        Parameters
        ----------
        state : tuple of (int, int)
            The result of an earlier call of `get_state`.
        """
        words = tuple(map(operator.index, state))
        if len(words) != 2 or not all(0 <= word <= _MASK for word in words) or words[1] % 2 == 0:
            raise ValueError(f"{state!r} is not a generator's state. Pass what get_state() returned.")
        self.catch_up()[:] = words

    def rand(self) -> int:
        """Draw the next 32 random bits.

        Returns
        -------
        int
            A number from 0 to 2**32 - 1.
        """
        state, increment = self.get_state()
        self.catch_up()[0] = (state * MULTIPLIER + increment) & _MASK
        shuffled = ((state >> 18 ^ state) >> 27) & 0xFFFFFFFF
        turn = state >> 59
        return (shuffled >> turn | shuffled << (32 - turn)) & 0xFFFFFFFF

    def randf(self) -> float:
        """Draw a uniform number.

        Returns
        -------
        float
            `rand() / 2**32`, which lies in [0, 1).
        """
        return self.rand() / 2**32

    def randf_array(self, *shape: int) -> Array:
        """Draw an array of uniform numbers.

        Parameters
        ----------
        *shape : int
            The length of each axis.

        Returns
        -------
        ndarray
            The next values of `randf()` in row-major order, as float64.
        """
        result = np.empty(shape)
        powers, sums = _leaps()
        flat = result.reshape(-1)
        words = self.catch_up()
        for start in range(0, len(flat), _BLOCK):
            n = min(_BLOCK, len(flat) - start)
            states = powers[: n + 1] * words[0] + sums[: n + 1] * words[1]
            words[0] = states[n]
            states = states[:n]
            shuffled = ((states >> 18 ^ states) >> 27).astype(np.uint32)
            turn = (states >> 59).astype(np.uint32)
            flat[start : start + n] = (shuffled >> turn | shuffled << (-turn & 31)) / 2**32
        return result

    def advance(self, draws: int) -> None:
        """Jump through the sequence without making the draws.

        Parameters
        ----------
        draws : int
            The number of draws to skip. A negative number jumps back.
        """
        state, increment = self.get_state()
        n = operator.index(draws) & _MASK
        # The increments add up to a geometric series, which divides exactly in a wider modulus.
        power = pow(MULTIPLIER, n, (MULTIPLIER - 1) << 64)
        self.set_state(((power * state + (power - 1) // (MULTIPLIER - 1) * increment) & _MASK, increment))


class _Local(threading.local):
    def __init__(self) -> None:
        self.generator = PCG32()
        self.seeded = False


_local = _Local()


def _reseed_child() -> None:
    if not _local.seeded:
        _local.generator = PCG32()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reseed_child)


def generator() -> PCG32:
    """Return this thread's generator.

    Returns
    -------
    PCG32
        The generator that this thread draws from.

    Examples
    --------
    >>> prng.generator().randf_array(8, 4).shape
    (8, 4)
    """
    return _local.generator


@contextlib.contextmanager
def using(other: PCG32) -> Iterator[None]:
    """Draw from another generator inside the block, and leave this thread's own untouched.

    Parameters
    ----------
    other : PCG32
        The generator to draw from.

    Yields
    ------
    None
        The block draws from `other`.

    Examples
    --------
    >>> before = prng.get_state()
    >>> with prng.using(prng.PCG32(0)):
    ...     layer = nn.Linear(4, 3)
    >>> prng.get_state() == before
    True
    """
    before = _local.generator, _local.seeded
    _local.generator = other
    _local.seeded = True
    try:
        yield
    finally:
        _local.generator, _local.seeded = before


def seed(state: int, stream: int = 0) -> None:
    """Seed this thread's generator.

    Parameters
    ----------
    state : int
        The seed, which is any integer, taken modulo 2**64.
    stream : int, default=0
        The stream. Different streams give different sequences from the same state.

    Raises
    ------
    TypeError
        `state` or `stream` is not an integer.

    Examples
    --------
    >>> prng.seed(7)
    >>> prng.rand() == prng.PCG32(7).rand()
    True
    """
    _local.generator.seed(state, stream)
    _local.seeded = True


def rand() -> int:
    """Draw the next 32 random bits from this thread's generator.

    Returns
    -------
    int
        A number from 0 to 2**32 - 1.

    Examples
    --------
    >>> prng.seed(42, 54)
    >>> hex(prng.rand())
    '0xa15c02b7'
    """
    return _local.generator.rand()


def randf() -> float:
    """Draw a uniform number from this thread's generator.

    Returns
    -------
    float
        `rand() / 2**32`, which lies in [0, 1).

    Examples
    --------
    >>> prng.seed(42, 54)
    >>> round(prng.randf(), 4)
    0.6303
    """
    return _local.generator.randf()


def get_state() -> State:
    """Return the state of this thread's generator.

    Returns
    -------
    tuple of (int, int)
        The state and the increment.

    Examples
    --------
    >>> prng.seed(7)
    >>> prng.get_state() == prng.PCG32(7).get_state()
    True
    """
    return _local.generator.get_state()


def set_state(state: State) -> None:
    """Return this thread's generator to a state that `get_state` gave.

    Parameters
    ----------
    state : tuple of (int, int)
        The result of an earlier call of `get_state`.

    Raises
    ------
    ValueError
        No generator has that state.

    Examples
    --------
    >>> state = prng.get_state()
    >>> first = prng.rand()
    >>> prng.set_state(state)
    >>> prng.rand() == first
    True
    """
    _local.generator.set_state(state)
    _local.seeded = True
