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
    """k steps on, the state is powers[k] * state + sums[k] * increment."""
    powers = np.cumprod(np.array([1] + [MULTIPLIER] * _BLOCK, np.uint64))
    return powers, np.cumsum(powers) - powers


class PCG32:
    """A generator with the reference seeding. Without a state it starts from the system's entropy.

    Args:
        state: Any integer, taken modulo 2**64.
        stream: Different streams give different sequences from the same state.

    Raises:
        TypeError: Either is no integer.

    Example:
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
        """Its two words, after all the draws that were asked for."""
        if self.pending:
            self.pending()
        return self.words.memory.view(np.uint64)[0]  # type: ignore[no-any-return]

    def __getstate__(self) -> dict[str, object]:
        self.catch_up()
        return vars(self)

    def seed(self, state: int, stream: int = 0) -> None:
        """Start again. Different streams give different sequences from the same state."""
        increment = (operator.index(stream) << 1 | 1) & _MASK
        self.set_state((((increment + operator.index(state)) * MULTIPLIER + increment) & _MASK, increment))

    def get_state(self) -> State:
        """What `set_state` needs in order to return to this point."""
        state, increment = self.catch_up().tolist()
        return state, increment

    def set_state(self, state: State) -> None:
        """Return to a point that `get_state` gave."""
        words = tuple(map(operator.index, state))
        if len(words) != 2 or not all(0 <= word <= _MASK for word in words) or words[1] % 2 == 0:
            raise ValueError(f"{state!r} is not a generator's state. Pass what get_state() returned.")
        self.catch_up()[:] = words

    def rand(self) -> int:
        """The next 32 random bits."""
        state, increment = self.get_state()
        self.catch_up()[0] = (state * MULTIPLIER + increment) & _MASK
        shuffled = ((state >> 18 ^ state) >> 27) & 0xFFFFFFFF
        turn = state >> 59
        return (shuffled >> turn | shuffled << (32 - turn)) & 0xFFFFFFFF

    def randf(self) -> float:
        """`rand() / 2**32`, which lies in [0, 1)."""
        return self.rand() / 2**32

    def randf_array(self, *shape: int) -> Array:
        """The next `randf()`s in row-major order, as float64."""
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
        """Jump ahead, or back for a negative number, without making the draws."""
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
    """This thread's generator.

    Example:
        >>> prng.generator().randf_array(8, 4).shape
        (8, 4)
    """
    return _local.generator


@contextlib.contextmanager
def using(other: PCG32) -> Iterator[None]:
    """Draw from another generator inside the block, and leave this thread's own untouched.

    Args:
        other: The generator to draw from.

    Example:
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

    Args:
        state: Any integer, taken modulo 2**64.
        stream: Different streams give different sequences from the same state.

    Raises:
        TypeError: Either is no integer.

    Example:
        >>> prng.seed(7)
        >>> prng.rand() == prng.PCG32(7).rand()
        True
    """
    _local.generator.seed(state, stream)
    _local.seeded = True


def rand() -> int:
    """This thread's next 32 random bits.

    Example:
        >>> prng.seed(42, 54)
        >>> hex(prng.rand())
        '0xa15c02b7'
    """
    return _local.generator.rand()


def randf() -> float:
    """`rand() / 2**32`, which lies in [0, 1).

    Example:
        >>> prng.seed(42, 54)
        >>> round(prng.randf(), 4)
        0.6303
    """
    return _local.generator.randf()


def get_state() -> State:
    """The state of this thread's generator.

    Returns:
        Two integers: the state and the increment.

    Example:
        >>> prng.seed(7)
        >>> prng.get_state() == prng.PCG32(7).get_state()
        True
    """
    return _local.generator.get_state()


def set_state(state: State) -> None:
    """Return this thread's generator to a state that `get_state` gave.

    Args:
        state: Two integers from `get_state`.

    Raises:
        ValueError: No generator has that state.

    Example:
        >>> state = prng.get_state()
        >>> first = prng.rand()
        >>> prng.set_state(state)
        >>> prng.rand() == first
        True
    """
    _local.generator.set_state(state)
    _local.seeded = True
