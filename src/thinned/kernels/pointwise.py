"""Arithmetic on each element, with broadcasting. A formula gives its value and its slope in each operand."""

import functools
import math
from collections.abc import Callable
from typing import Annotated

from thinned.kernels.blocks import owned
from thinned.kernels.compiler import Kernel, kernel
from thinned.kernels.elementwise import scaled
from thinned.kernels.host import LANES
from thinned.kernels.lang import maths, vectors
from thinned.kernels.lang.bridge import Doubles, Floats, inline
from thinned.kernels.lang.expressions import I64, MatrixRef, Value, llvm
from thinned.kernels.lang.vectors import load, splat, sqrt, store, trimmed, where
from thinned.kernels.signature import OPTIONAL

ValueAndSlopes = tuple[Value | float, ...]
Formula = Callable[..., ValueAndSlopes]


def copy(a: Value) -> ValueAndSlopes:
    return a, 1.0


def negative(a: Value) -> ValueAndSlopes:
    return -a, -1.0


def add(a: Value, b: Value) -> ValueAndSlopes:
    return a + b, 1.0, 1.0


def subtract(a: Value, b: Value) -> ValueAndSlopes:
    return a - b, 1.0, -1.0


def multiply(a: Value, b: Value) -> ValueAndSlopes:
    return a * b, b, a


def divide(a: Value, b: Value) -> ValueAndSlopes:
    return a / b, 1.0 / b, -(a / b) / b


def square(a: Value) -> ValueAndSlopes:
    return a * a, a * 2.0


def root(a: Value) -> ValueAndSlopes:
    return sqrt(a), 0.5 / sqrt(a)


def power(a: Value, exponent: Value) -> ValueAndSlopes:
    slope = where(exponent == 0.0, 0.0, exponent * llvm("pow", a, exponent - 1.0))
    return llvm("pow", a, exponent), slope, 0.0


def exp(a: Value) -> ValueAndSlopes:
    high = a > 88.0  # the power of two in maths.exp overflows a little before the result does
    y = maths.exp(where(high, a - 1.0, a)) * where(high, math.e, 1.0)
    return y, y


def log(a: Value) -> ValueAndSlopes:
    tiny = a < 1e-30  # maths.log takes only normal numbers
    y = maths.log(where(tiny, a * 2.0**64, a)) - where(tiny, 64 * math.log(2), 0.0)
    y = where(a > 0.0, y, where(a == 0.0, -math.inf, math.nan))
    return where(a == math.inf, math.inf, y), 1.0 / a


def expm1(a: Value) -> ValueAndSlopes:
    grown: Value = exp(a)[0]  # type: ignore[assignment]
    return where(abs(a) < 1.0, maths.expm1(a), grown - 1.0), grown


def log1p(a: Value) -> ValueAndSlopes:
    return where(abs(a) < 0.5, maths.log1p(a), log(a + 1.0)[0]), 1.0 / (a + 1.0)


def logaddexp(a: Value, b: Value) -> ValueAndSlopes:
    gap = where(a == b, 0.0, a - b)  # Equal infinities have no difference.
    return maths.log1p(maths.exp(-abs(gap))) + maximum(a, b)[0], maths.sigmoid(gap), maths.sigmoid(-gap)


def sin(a: Value) -> ValueAndSlopes:
    return llvm("sin", a), llvm("cos", a)


def cos(a: Value) -> ValueAndSlopes:
    return llvm("cos", a), -llvm("sin", a)


def absolute(a: Value) -> ValueAndSlopes:
    return abs(a), where(a > 0.0, 1.0, where(a < 0.0, -1.0, 0.0))


def maximum(a: Value, b: Value) -> ValueAndSlopes:
    """NaN wins, and equal operands share the gradient."""
    slope = where(a > b, 1.0, where(a == b, 0.5, 0.0))
    return where(b != b, b, vectors.maximum(a, b)), slope, 1.0 - slope


def minimum(a: Value, b: Value) -> ValueAndSlopes:
    slope = where(a < b, 1.0, where(a == b, 0.5, 0.0))
    return where(b != b, b, vectors.minimum(a, b)), slope, 1.0 - slope


def clip(a: Value, low: Value, high: Value) -> ValueAndSlopes:
    """At a bound the gradient goes to `a`."""
    above = where(vectors.maximum(a, low) > high, 1.0, 0.0)
    below = where(a < low, 1.0 - above, 0.0)
    return minimum(maximum(a, low)[0], high)[0], 1.0 - above - below, below, above  # type: ignore[arg-type]


def select(condition: Value, a: Value, b: Value) -> ValueAndSlopes:
    slope = where(condition != 0.0, 1.0, 0.0)
    return where(condition != 0.0, a, b), 0.0, slope, 1.0 - slope


def less(a: Value, b: Value) -> ValueAndSlopes:
    return (where(a < b, 1.0, 0.0),)


def at_most(a: Value, b: Value) -> ValueAndSlopes:
    return (where(a <= b, 1.0, 0.0),)


def equal(a: Value, b: Value) -> ValueAndSlopes:
    return (where(a == b, 1.0, 0.0),)


def unequal(a: Value, b: Value) -> ValueAndSlopes:
    return (where(a == b, 0.0, 1.0),)


@inline
def _operand(m: MatrixRef, i: Value, j: Value) -> Value:
    """A vector of row i. A matrix of one row or of one column is broadcast."""
    row = i * (m.rows > 1).to(I64)
    wide = m.width > 1
    return where(wide, load(m, row, j * wide.to(I64)), splat(m[row, 0]))  # type: ignore[no-any-return]


@functools.cache
def apply(formula: Formula, term: int) -> Kernel:
    """Term 0 is the formula's value, and term k its slope in operand k."""
    arity = formula.__code__.co_argcount

    @inline
    def compute(i: Value, j: Value, *operands: MatrixRef) -> Value:
        return splat(formula(*(_operand(m, i, j) for m in operands[:arity]))[term])  # type: ignore[no-any-return]

    def apply(
        task: int,
        a: Annotated[Floats, "rows|1 width|1"],
        b: Annotated[Floats, "rows|1 width|1", OPTIONAL],
        c: Annotated[Floats, "rows|1 width|1", OPTIONAL],
        gradient: Annotated[Floats, "rows width", OPTIONAL],
        y: Annotated[Floats, "rows width"],
        grid: int,
    ) -> None:
        """y = the term, times the gradient if there is one. Where either is 0, so is their product."""
        first, last, left, right = owned(task, grid, y.rows, y.width)
        for i in range(first, last):
            for j in range(left, right, LANES):
                value = compute(i, j, a, b, c)
                if term and gradient.rows:
                    arrived = load(gradient, i, j)
                    value = where(arrived != 0.0, scaled(arrived, value), 0.0)
                store(y, i, j, trimmed(value, j, y.width))

    return Kernel(apply, formula.__name__, term)


@kernel
def number(task: int, value: Annotated[Doubles, "1 1"], y: Annotated[Floats, "1 1"]) -> None:
    """Round a number that is given for each run, such as a rate, to an operand of `apply`."""
    y[0] = value[0]
