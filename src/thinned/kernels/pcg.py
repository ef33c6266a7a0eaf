"""PCG32 (XSH RR) in kernels. A stream is a matrix of two words: the state and the increment.

The state moves by a linear congruence, so n steps are again one multiply and one add. That lets
every lane of every thread start where a plain loop over the elements would be.
"""

from typing import Annotated

from llvmlite import ir

from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Longs, inline
from thinned.kernels.lang.expressions import I32, I64, MatrixRef, Site, Value, llvm, scalar, shuffle, spread

MULTIPLIER = 6364136223846793005
Move = tuple[Value, Value]  # a multiplier and an addend


@subroutine
def leap(stream: Longs, steps: int) -> tuple[int, int]:
    """The multiplier and the addend that move a state so many steps."""
    times = 1
    plus = 0
    square_times = MULTIPLIER
    square_plus = stream[1]
    while steps:
        if steps & 1:
            times = times * square_times
            plus = plus * square_times + square_plus
        square_times, square_plus = square_times * square_times, (square_times + 1) * square_plus
        steps >>= 1
    return times, plus


@inline
def stepped(state: Value, move: Move) -> Value:
    return state * move[0] + move[1]


# A vector of states is kept as (a, b, high). `high` has the upper 32 bits of each state. The lower 32
# lie in the 64-bit lanes of a and b, where a widening multiply finds them; of every four states, a has
# the first two. This takes half the instructions of plain 64-bit lanes.
States = tuple[Value, Value, Value]


def _halves(a: Value, b: Value, upper: int) -> Value:
    words = ir.VectorType(I32, LANES)
    a, b = (Value(Site.builder.bitcast(x.ir, words)) for x in (a, b))
    return shuffle(a, b, [k // 4 * 4 + k % 2 * 2 + (LANES if k & 2 else 0) + upper for k in range(LANES)])


@inline
def lane_states(stream: MatrixRef, move: Move) -> tuple[States, Move]:
    """The states of a vector of successive draws after a move, and the move to the next vector."""
    state = stepped(stream[0], move)
    times = scalar(1)
    plus = scalar(0)
    pair = [spread(0, LANES // 2, I64)] * 2
    for k in range(LANES):
        place = I32(k // 4 * 2 + k % 2)
        pair[k // 2 % 2] = Value(Site.builder.insert_element(pair[k // 2 % 2].ir, state.ir, place))
        state = state * MULTIPLIER + stream[1]
        times = times * MULTIPLIER
        plus = plus * MULTIPLIER + stream[1]
    return (pair[0], pair[1], _halves(pair[0], pair[1], 1)), (times, plus)


@inline
def all_stepped(states: States, move: Move) -> States:
    a, b, high = states
    times, plus = move
    cross = high * times + _halves(a, b, 0) * (times >> 32)
    a, b = ((x & 0xFFFFFFFF) * (times & 0xFFFFFFFF) + plus for x in (a, b))
    return a, b, cross + _halves(a, b, 1)


def _bits(low: Value, high: Value) -> Value:
    """The 32 random bits of a state: ((state >> 18) ^ state) >> 27, rotated by state >> 59."""
    shuffled = (high >> 13) ^ ((high << 5) | (low >> 27))
    return llvm("fshr", shuffled, shuffled, high >> 27)


@inline
def draws(states: States) -> Value:
    return _bits(_halves(states[0], states[1], 0), states[2])


@inline
def at_most(draws: Value, limit: Value) -> Value:
    """Unsigned comparison."""
    return (draws ^ -(2**31)) <= limit - 2**31  # type: ignore[no-any-return]


@kernel
def reserve(
    task: int,
    stream: Annotated[Longs, "1 2"],
    start: Annotated[Longs, "1 4"],
    rows: Annotated[Longs, "1 1"],
    width: Annotated[Longs, "1 1"],
    wanted: Annotated[Longs, "1 1"],
) -> None:
    """Note where the stream is and the size of a mask. If its draws are wanted, move the stream past them."""
    start[0] = stream[0]
    start[1] = stream[1]
    start[2] = rows[0]
    start[3] = width[0]
    stream[0] = stepped(stream[0], leap(stream, rows[0] * width[0] if wanted[0] else 0))


@inline
def draw_at(state: Value) -> Value:
    return _bits(state.to(I32), (state >> 32).to(I32)).to(I64, signed=False)


@inline
def _scaled_draw(state: Value, n: Value) -> Value:
    return (draw_at(state) * n) >> 32  # type: ignore[no-any-return]


@kernel
def permute(task: int, stream: Annotated[Longs, "1 2"], order: Annotated[Longs, "1 _"]) -> None:
    """Fill `order` with a random permutation, by one draw for each place (Fisher and Yates)."""
    state = stream[0]
    for i in range(order.width):
        j = _scaled_draw(state, i + 1)
        order[i] = order[j]
        order[j] = i
        state = state * MULTIPLIER + stream[1]
    stream[0] = state
