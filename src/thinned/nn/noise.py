"""Masks as operations of the graph: reserving their draws, filling them, and applying them."""

import math
from typing import NamedTuple

from thinned import prng
from thinned.autograd.variable import Variable, record
from thinned.kernels import masks as formulas
from thinned.planner import activations, masks
from thinned.planner.operands import Dims, matrix_shape

ROWS = masks.ROWS


class Draws(NamedTuple):
    """A stretch of a generator's stream, with one draw for each element of a mask.

    The mask lies in a matrix of that `size`, where ROWS stands for the rows of `x`.
    """

    start: Variable  # four words: the generator's state and increment, and the size as it turned out
    x: Variable
    dims: Dims
    size: tuple[int, int]


def reserve(x: Variable, size: tuple[int, int], moves_on: bool = True) -> Variable:
    """Move the thread's generator past the draws of a mask for x, and give where they start."""
    generator = prng.generator()
    rows, width = size
    return record(masks.reserve, (), (4,), (rows, width, moves_on), (), x, (generator.words,), (generator,))


def size_of(dims: Dims, follows_rows: bool) -> tuple[int, int]:
    rows, width = matrix_shape(dims)
    return ROWS if follows_rows else rows, width


def fill(
    draws: Draws, formula: formulas.Formula, setting: float, logit: Variable | None = None, min_keep: int = 0
) -> Variable:
    options = (formula, *draws.size, min_keep)
    operands = draws.start, logit
    return record(masks.fill, operands, draws.dims, options, (setting,), like=draws.x, differentiable=False)


def keep_limit(rate: float) -> int:
    """Return the largest draw for which draw / 2**32 < 1 - rate, or -1."""
    return math.ceil((1 - rate) * 2**32) - 1


def bernoulli(draws: Draws, rate: float, min_keep: int = 0) -> Variable:
    """Return 1 for kept and 0 for dropped, with at least `min_keep` ones in each row."""
    return fill(
        draws, formulas.ranked if min_keep else formulas.bernoulli, keep_limit(rate), min_keep=min_keep
    )


def replayed(start: Variable) -> tuple[prng.PCG32, int, int]:
    """Return a generator at the start of some draws, and the size of their mask."""
    words = start.values()
    generator = prng.PCG32(0)
    generator.words.memory[0] = words[:2]
    return generator, int(words[2]), int(words[3])


def keep_probability(rate: float, min_keep: int, width: int) -> float:
    """Return the probability that `bernoulli` keeps a unit: the mean of max(kept, min_keep) / width."""
    guaranteed = min(min_keep, width)
    if not guaranteed or not rate:
        return 1 - rate
    if rate == 1:
        return guaranteed / width

    def binomial(kept: int) -> float:
        ways = math.lgamma(width + 1) - math.lgamma(kept + 1) - math.lgamma(width - kept + 1)
        return math.exp(ways + kept * math.log1p(-rate) + (width - kept) * math.log(rate))

    return 1 - rate + sum((guaranteed - k) * binomial(k) for k in range(guaranteed)) / width


class Noise(NamedTuple):
    """x becomes x * m * factor, where m is 1, or is drawn from `start` at the rate, or is the mask.

    A mask is broadcast, and then shift + m * kept_shift is added. `thins` is for a mask of whole units.
    """

    factor: float = 1.0
    start: Variable | None = None
    rate: float = 0.0
    mask: Variable | None = None
    shift: float = 0.0
    kept_shift: float = 0.0
    thins: int = activations.NEVER

    def on(self, x: Variable) -> Variable:
        factor, start, rate, mask, shift, kept_shift, thins = self
        if mask is None and (shift or kept_shift):
            raise ValueError("A Noise has shifts only with a mask. Give it one, or leave the shifts out.")
        numbers = factor, shift, kept_shift, keep_limit(rate)
        return record(activations.noise, (x, start, mask), x.dims, (thins,), numbers)


NO_NOISE = Noise()
