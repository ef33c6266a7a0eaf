"""Update rules: what becomes of a block of gradient. They follow PyTorch's formulas.

A rule is a kernel of its own, which the products call by address. It is built around an optimiser's formula,
which maps the weights, their gradient and its vectors of state to the new weights and the new state.
The formulas here are those whose idle steps `kernels.idle` can sum up. Any other stands in its class.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

from llvmlite import ir

from thinned.kernels.compiler import Kernel, Pasted, kernel
from thinned.kernels.host import LANES, STRIP
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs, inline
from thinned.kernels.lang.expressions import F32, F64, I32, MatrixRef, Site, Value
from thinned.kernels.lang.system import invoke_bound
from thinned.kernels.lang.vectors import (
    fma,
    lane_bits,
    lane_sum,
    load,
    maximum,
    minimum,
    permuted,
    prefetch,
    share,
    splat,
    sqrt,
    store,
    trimmed,
    where,
)
from thinned.kernels.signature import OPTIONAL
from thinned.kernels.subsets import KEPT, START, UNPACK

# A parameter's settings. The first are its group's, which `begin` copies in before each update.
LR, MAX_NORM, DECAY, DECOUPLED_DECAY, BETA1, BETA2, EPS, NESTEROV, L1, AVERAGE = range(10)
SHARED_SETTINGS = 10
SETTINGS = SHARED_SETTINGS + 7
BETA1_POWER, BETA2_POWER, STEP_SIZE, CORRECTION, SCALE, AVERAGE_POWER, AVERAGE_SHARE = range(
    SHARED_SETTINGS, SETTINGS
)
POWERS = [BETA1_POWER, BETA2_POWER]
# What changes from step to step for a whole optimiser: a schedule's factor, clipping's scale, and its limit.
RATE_FACTOR, GRADIENT_SCALE, CLIP_NORM = range(3)


class Coefficients(NamedTuple):
    """The settings as vectors, worked out in float64 before the loop."""

    lr: Value
    beta1: Value
    beta2: Value
    rest1: Value  # 1 - beta1
    rest2: Value
    eps: Value
    nesterov: Value
    step_size: Value  # lr / (1 - beta1 ** t)
    correction: Value  # 1 / sqrt(1 - beta2 ** t)
    shrink: Value  # 1 - lr * decoupled decay
    gradient_scale: Value
    decay: Value
    threshold: Value  # lr * l1
    average_share: Value  # of this step in the average


Formula = Callable[..., tuple[Value, ...]]  # of Coefficients, weights, their gradient and each state
MAX_STATES = 2


def keep_gradient(c: Coefficients, w: Value, g: Value) -> tuple[Value, ...]:
    return (g,)


def add_gradient(c: Coefficients, w: Value, g: Value) -> tuple[Value, ...]:
    return (w + g,)


def sgd(c: Coefficients, w: Value, g: Value) -> tuple[Value, ...]:
    return (fma(-c.lr, g, w),)


def sgd_momentum(c: Coefficients, w: Value, g: Value, velocity: Value) -> tuple[Value, ...]:
    velocity = fma(c.beta1, velocity, g)
    return fma(-c.lr, where(c.nesterov != 0.0, fma(c.beta1, velocity, g), velocity), w), velocity


def adam(c: Coefficients, w: Value, g: Value, mean: Value, square: Value) -> tuple[Value, ...]:
    mean = fma(c.beta1, mean, c.rest1 * g)
    square = fma(c.beta2, square, c.rest2 * g * g)
    return fma(w, c.shrink, -c.step_size * mean / fma(sqrt(square), c.correction, c.eps)), mean, square


def rmsprop(c: Coefficients, w: Value, g: Value, square: Value) -> tuple[Value, ...]:
    square = fma(c.beta2, square, c.rest2 * g * g)
    return fma(-c.lr, g / (sqrt(square) + c.eps), w), square


def rmsprop_momentum(
    c: Coefficients, w: Value, g: Value, square: Value, velocity: Value
) -> tuple[Value, ...]:
    square = fma(c.beta2, square, c.rest2 * g * g)
    velocity = fma(c.beta1, velocity, g / (sqrt(square) + c.eps))
    return fma(-c.lr, velocity, w), square, velocity


def adagrad(c: Coefficients, w: Value, g: Value, square: Value) -> tuple[Value, ...]:
    square = fma(g, g, square)
    return fma(-c.lr, g / (sqrt(square) + c.eps), w), square


@functools.cache
def state_count(formula: Formula) -> int:
    """How many vectors of state it keeps: as many as it takes after the gradient."""
    return len(inspect.signature(formula).parameters) - 3


def _stepped(formula: Formula, c: Coefficients, w: Value, g: Value, *states: Value) -> tuple[Value, ...]:
    results = formula(c, w, g, *states)
    is_whole = isinstance(results, tuple) and len(results) == 1 + len(states)
    if not (is_whole and all(isinstance(x, Value) and x.ir.type == w.ir.type for x in results)):
        raise TypeError(
            f"{getattr(formula, '__qualname__', formula)} must return a tuple of vectors: the new weights, "
            f"and then the {len(states)} state(s) that it takes."
        )
    return results


def _pasted(formula: Formula) -> Pasted:
    fields = len(Coefficients._fields)

    def call(*vectors: Value) -> tuple[Value, ...]:
        return _stepped(formula, Coefficients(*vectors[:fields]), *vectors[fields:])

    return Pasted(formula, call, [ir.VectorType(F32, LANES)] * (fields + 2 + state_count(formula)))


@inline
def _coefficients(s: MatrixRef) -> tuple[Value, ...]:
    scalars = Coefficients(
        lr=s[LR],
        beta1=s[BETA1],
        beta2=s[BETA2],
        rest1=1.0 - s[BETA1],
        rest2=1.0 - s[BETA2],
        eps=s[EPS],
        nesterov=s[NESTEROV],
        step_size=s[STEP_SIZE],
        correction=s[CORRECTION],
        shrink=1.0 - s[LR] * s[DECOUPLED_DECAY],
        gradient_scale=s[SCALE],
        decay=s[DECAY],
        threshold=s[LR] * s[L1],
        average_share=s[AVERAGE_SHARE],
    )
    return tuple(map(splat, scalars))


def _blend(kept: Value, new: Value, old: Value) -> Value:
    # By bits, since `where` would become a masked store, which some CPUs take 40 cycles over.
    kept, new, old = (x.bits_as(I32) for x in (kept, new, old))
    return (old ^ ((old ^ new) & kept)).bits_as(F32)


class Fused:
    """A rule's arithmetic, as inline functions for any kernel that has the rule bound to its matrices.

    One that `finishes` then moves each weight towards 0 by a threshold, and adds it to any average.
    """

    def __init__(self, formula: Formula, finishes: bool) -> None:
        self.pasted = _pasted(formula)
        self._matrices = 1 + state_count(formula)
        self._stores = formula in (keep_gradient, add_gradient)
        # Only the formulas above are known to leave the padding at zero.
        self._trims = formula.__module__ != __name__
        self._finishes = finishes

    def update(
        self, c: Coefficients, g: Value, kept: Value | None, i: Value, j: Value, matrices: Sequence[MatrixRef]
    ) -> None:
        """One vector of the weights, the two states and the average. Only `kept` lanes change, if given."""

        def write(m: MatrixRef, new: Value) -> None:
            store(m, i, j, new if kept is None else _blend(kept, new, load(m, i, j)))

        *changed, average = *matrices[: self._matrices], matrices[-1]
        w, *moments = [load(m, i, j) for m in changed]
        if not self._stores:
            g = fma(c.decay, w, g * c.gradient_scale)
        w, *moments = _stepped(self.pasted.formula, c, w, g, *moments)
        if self._trims:
            w, *moments = [trimmed(x, j + changed[0].shift, changed[0].width) for x in (w, *moments)]
        if self._finishes:
            w = w - minimum(maximum(w, -c.threshold), c.threshold)
        for m, new in zip(changed, (w, *moments), strict=True):
            write(m, new)
        if self._finishes:
            with Site.builder.if_then((average.rows != 0).ir):
                old = load(average, i, j)
                write(average, fma(w - old, c.average_share, old))

    def prefetch(self, i: Value, j: Value, width: int, matrices: Sequence[MatrixRef]) -> None:
        for m in matrices[: self._matrices]:
            prefetch(m, i, j, width)
        if self._finishes:
            prefetch(matrices[-1], i, j, width)


def bound_matrices(rule: MatrixRef) -> tuple[MatrixRef, ...]:
    """The target, the two states and the average of a bound rule."""
    return tuple(rule.bound(k, F32) for k in range(1, 5))


@inline
def bound_coefficients(rule: MatrixRef) -> tuple[Value, ...]:
    return _coefficients(rule.bound(5, F64))  # type: ignore[no-any-return]


@functools.cache
def rule(formula: Formula, by_columns: bool = False, finishes: bool = False) -> Kernel:
    """A rule `by_columns` changes only the kept columns. It takes whole rows, whatever left and right."""
    fused = Fused(formula, finishes)

    @inline
    def update(
        coefficients: tuple[Value, ...],
        g: Value,
        kept: Value,
        i: Value,
        soon: Value,
        j: Value,
        *matrices: MatrixRef,
    ) -> None:
        fused.prefetch(soon, j, 1, matrices)
        fused.update(Coefficients(*coefficients), g, kept if by_columns else None, i, j, matrices)

    def rule(
        gradient: Floats,
        gradient_row: int,
        gradient_column: int,
        first: int,
        last: int,
        left: int,
        right: int,
        target: Annotated[Floats, "rows width"],
        first_state: Annotated[Floats, "rows width", OPTIONAL],
        second_state: Annotated[Floats, "rows width", OPTIONAL],
        average: Annotated[Floats, "rows width", OPTIONAL],
        settings: Annotated[Doubles, f"1 {SETTINGS}"],
        rows: Annotated[Ints, "1 _", OPTIONAL],
        columns: Annotated[Ints, "5 >=width", OPTIONAL],
    ) -> None:
        """Update [first:last, left:right] of the target's kept part, from the given place of a gradient."""
        coefficients = _coefficients(settings)
        for n in range(first, last):
            i = n
            soon = minimum(n + 1, last - 1)
            row = gradient_row + n - first
            if rows.rows:
                i = rows[i]
                soon = rows[soon]
            for j in range(0 if by_columns else left, target.width if by_columns else right, LANES):
                if by_columns:
                    prefetch(gradient, row + 1, columns[START, j])
                    g = permuted(load(gradient, row, columns[START, j]), load(columns, UNPACK, j))
                    kept = load(columns, KEPT, j)
                else:
                    g = load(gradient, row, gradient_column + j - left)
                    kept = 0
                update(coefficients, g, kept, i, soon, j, target, first_state, second_state, average)

    return Kernel(rule, fused.pasted, by_columns, finishes)


@kernel
def after_earlier(
    gradient: Floats,
    gradient_row: int,
    gradient_column: int,
    first: int,
    last: int,
    left: int,
    right: int,
    earlier: Annotated[Floats, "rows width"],
    update: Annotated[Longs, "rows width"],
) -> None:
    """A rule that adds the gradient of a weight's other uses, and hands the sum to another rule."""
    for n in range(first, last):
        row = gradient_row + n - first
        for j in range(left, right, LANES):
            column = gradient_column + j - left
            store(gradient, row, column, load(earlier, n, j) + load(gradient, row, column))
    invoke_bound(update, gradient, gradient_row, gradient_column, first, last, left, right)


@kernel
def begin(
    task: int,
    shared: Annotated[Doubles, f"1 {SHARED_SETTINGS}"],
    controls: Annotated[Doubles, "1 3"],
    settings: Annotated[Doubles, f"1 {SETTINGS}"],
    decays: int,
) -> None:
    """Count a step of one parameter."""
    for k in range(SHARED_SETTINGS):
        settings[k] = shared[k]
    settings[LR] *= controls[RATE_FACTOR]
    settings[SCALE] = controls[GRADIENT_SCALE]
    settings[L1] *= decays
    settings[DECAY] *= decays
    settings[DECOUPLED_DECAY] *= decays
    settings[BETA1_POWER] *= shared[BETA1]
    settings[BETA2_POWER] *= shared[BETA2]
    settings[AVERAGE_POWER] *= shared[AVERAGE]
    # The first steps count for more, as in Adam's moments, so that the starting weights count for nothing.
    settings[AVERAGE_SHARE] = (1.0 - shared[AVERAGE]) / (1.0 - settings[AVERAGE_POWER])
    settings[STEP_SIZE] = settings[LR] / (1.0 - settings[BETA1_POWER])
    settings[CORRECTION] = 1.0 / sqrt(1.0 - settings[BETA2_POWER])


@kernel
def apply(
    task: int,
    gradient: Annotated[Floats, "rows width"],
    update: Annotated[Longs, "rows width"],
    by_rows: int,
    tasks: int,
) -> None:
    """Run a rule on a whole gradient. Tasks share out the rows, or else the columns."""
    first, last = share(task, tasks, gradient.rows)
    left = 0
    right = gradient.width
    if not by_rows:
        left, right = share(task, tasks, gradient.width, STRIP)
        first = 0
        last = gradient.rows
    invoke_bound(update, gradient, first, left, first, last, left, right)


@inline
def _wide_square(x: Value) -> Value:
    return x.to(F64) * x.to(F64)  # the square of a large float32 would overflow


@kernel
def row_squares(
    task: int, gradient: Annotated[Floats, "rows _"], squares: Annotated[Doubles, "1 >=rows"], tasks: int
) -> None:
    """Each row's sum of squares, and 0 for the rows that the gradient lacks in this step."""
    first, last = share(task, tasks, squares.width)
    for i in range(first, last):
        total = _wide_square(splat(0.0))
        for j in range(0, gradient.width if i < gradient.rows else 0, LANES):
            total = total + _wide_square(load(gradient, i, j))
        squares[i] = lane_sum(total)


@kernel
def clip(
    task: int,
    squares: Annotated[Doubles, "1 _"],
    total: Annotated[Doubles, "1 1"],
    first: int,
    controls: Annotated[Doubles, "1 3"],
) -> None:
    """Add one gradient's squares to the total, and set the scale that brings its root down to the limit."""
    if first:
        total[0] = 0.0
    for k in range(squares.width):
        total[0] += squares[k]
    controls[GRADIENT_SCALE] = minimum(controls[CLIP_NORM] / (sqrt(total[0]) + 1e-6), 1.0)


@kernel
def limit_norms(
    task: int,
    w: Annotated[Floats, "_ width"],
    settings: Annotated[Doubles, f"1 {SETTINGS}"],
    factors: Annotated[Floats, "1 width"],
    tasks: int,
) -> None:
    """Shrink each column of w that is longer than the limit. Tasks share out the columns."""
    left, right = share(task, tasks, w.width, STRIP)
    for j in range(left, right, LANES):
        store(factors, 0, j, splat(0.0))
    for i in range(w.rows):
        for j in range(left, right, LANES):
            store(factors, 0, j, fma(load(w, i, j), load(w, i, j), load(factors, 0, j)))
    too_long = 0
    for j in range(left, right, LANES):
        factor = minimum(settings[MAX_NORM] / sqrt(load(factors, 0, j)), 1.0)
        store(factors, 0, j, factor)
        too_long |= lane_bits(factor < 1.0)
    for i in range(w.rows if too_long else 0):
        for j in range(left, right, LANES):
            store(w, i, j, load(w, i, j) * load(factors, 0, j))


@kernel
def project_signs(
    task: int,
    w: Annotated[Floats, "inputs outputs"],
    directions: Annotated[Floats, "1 inputs"],
    bounds: Annotated[Floats, "2 outputs"],
    tasks: int,
) -> None:
    """Clip `directions[i] * w[i, j]` to `bounds[:, j]`, in each row whose direction is 1 or -1."""
    left, right = share(task, tasks, w.width, STRIP)
    for i in range(w.rows):
        direction = splat(directions[i])
        for j in range(left, right if directions[i] else left, LANES):
            raised = maximum(direction * load(w, i, j), load(bounds, 0, j))
            store(w, i, j, direction * minimum(raised, load(bounds, 1, j)))
