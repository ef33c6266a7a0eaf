"""PCG32 (XSH RR) in kernels. A stream is a matrix of two words: the state and the increment.

The state moves by a linear congruence, so n steps are again one multiply and one add. That lets
every lane of every thread start where a plain loop over the elements would be.
"""

from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Floats, Longs, inline
from thinned.kernels.lang.values import I32, I64, MatrixRef, Value, llvm, spread
from thinned.kernels.lang.vectors import columns, where

MULTIPLIER = 6364136223846793005


@subroutine
def leap(stream: Longs, steps: int) -> tuple[int, int]:
    """The multiplier and the addend that move a state so many steps."""
    times, plus, square_times, square_plus = 1, 0, MULTIPLIER, stream[1]
    while steps:
        if steps & 1:
            times, plus = times * square_times, plus * square_times + square_plus
        square_times, square_plus = square_times * square_times, (square_times + 1) * square_plus
        steps >>= 1
    return times, plus


@inline
def stepped(state: Value, move: tuple[Value, Value]) -> Value:
    return state * move[0] + move[1]


@inline
def lane_states(stream: MatrixRef, move: tuple[Value, Value]) -> tuple[Value, tuple[Value, Value]]:
    """The states of a vector of successive draws after a move, and the move to the next vector."""
    state, plus = stepped(stream[0], move), 0
    states = spread(state, LANES, I64)
    for lane in range(LANES):
        states = where(columns(0) == lane, state, states)
        state, plus = state * MULTIPLIER + stream[1], stream[1] + plus * MULTIPLIER
    return states, ((pow(MULTIPLIER, LANES, 2**64) + 2**63) % 2**64 - 2**63, plus)  # type: ignore[return-value]


@inline
def output(state: Value) -> Value:
    """The 32 random bits that a state gives."""
    shuffled = (((state >> 18) ^ state) >> 27).to(I32)
    return llvm("fshr", shuffled, shuffled, (state >> 59).to(I32))


@inline
def at_most(draws: Value, limit: Value) -> Value:
    """Unsigned comparison."""
    return (draws ^ -(2**31)) <= limit - 2**31  # type: ignore[no-any-return]


@kernel
def skip(task: int, stream: Longs, drawn: Floats) -> None:
    """Move the stream past one draw for each element of a matrix."""
    stream[0] = stepped(stream[0], leap(stream, drawn.rows * drawn.width))


@inline
def _scaled_draw(state: Value, n: Value) -> Value:
    return (output(state).to(I64, signed=False) * n) >> 32


@kernel
def shuffle(task: int, stream: Longs, order: Longs) -> None:
    """Fill `order` with a random permutation, by one draw for each place (Fisher and Yates)."""
    state = stream[0]
    for i in range(order.width):
        j = _scaled_draw(state, i + 1)
        order[i] = order[j]
        order[j] = i
        state = state * MULTIPLIER + stream[1]
    stream[0] = state
