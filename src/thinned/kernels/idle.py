"""Rows of weights that catch up, when they are next used, on the steps in which their gradient was zero.

Each row keeps its `base` weights and its moments as they were after its last update. For each earlier step,
a table holds what the idle steps since then amount to. The weights themselves are only a cache of that
result, so reading them changes no later step.

    weights  = WW * base + WM * momentum - momentum * pull(sqrt(square))
    momentum = MW * base + MM * momentum
    square   = SS * square

Only Adam has a pull: the sum over idle steps j of a_j / (sqrt(square) + e_j), where e_j is eps over the decay
of that root. The table keeps the sums of a_j * e_j ** k for k from -2 to 1, over the first idle steps and
over the later ones. Four such sums give the two terms of that form which stand in best for all of them
(Gauss's quadrature).
"""

from typing import Annotated, NamedTuple

from thinned.kernels import updates
from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import Doubles, Floats, Ints, Longs
from thinned.kernels.lang.system import fence
from thinned.kernels.lang.vectors import (
    fma,
    lane_bits,
    load,
    maximum,
    minimum,
    narrowed,
    prefetch,
    share,
    splat,
    sqrt,
    store,
)
from thinned.kernels.signature import OPTIONAL

WW, WM, MW, MM, SS, EARLY = range(6)  # the columns of the table, which has a row for each step
LATE = EARLY + 4
TABLE_WIDTH = LATE + 4
_EARLY_STEPS = 12
UPDATED, SHOWN = range(2)  # the columns of `steps`: when a row's base and its weights date from
NOW, NOT_FINITE = range(2)  # the words of the clock
SHOW, COMMIT, ABSORB = range(3)  # what `catch_up` does
PLAIN, MOMENTUM, ADAM, SCALED_MOMENTUM = range(4)  # what an idle step does: SGD, with momentum, Adam, RMSprop
_AHEAD = 256  # elements of the coming rows that are fetched early


class IdleStep(NamedTuple):
    """What a formula does without a gradient, and which of its moments are the momentum and the square."""

    kind: int
    momentum: int | None
    square: int | None


IDLE_STEPS: dict[updates.Formula, IdleStep] = {
    updates.sgd: IdleStep(PLAIN, None, None),
    updates.sgd_momentum: IdleStep(MOMENTUM, 0, None),
    updates.adam: IdleStep(ADAM, 0, 1),
    updates.rmsprop: IdleStep(PLAIN, None, 0),
    updates.rmsprop_momentum: IdleStep(SCALED_MOMENTUM, 1, 0),
    updates.adagrad: IdleStep(PLAIN, None, 0),
}

Weights = Annotated[Floats, "rows width"]
Moments = Annotated[Floats, "rows width", OPTIONAL]
Steps = Annotated[Ints, "rows 2"]
StepTable = Annotated[Doubles, f"_ {TABLE_WIDTH}"]
Clock = Annotated[Longs, "1 2"]


@subroutine
def _two_terms(table: Doubles, t: int, sums: int) -> tuple[float, float, float, float]:
    """(a, e) twice, from the four sums that start in that column."""
    total = table[t, sums]
    if total <= 0:
        return 0.0, 1.0, 0.0, 1.0
    mean = table[t, sums + 1] / total
    variance = table[t, sums + 2] / total - mean * mean
    if variance < 1e-9 * mean * mean:
        return table[t, sums + 2], mean, 0.0, mean
    shift = (table[t, sums + 3] / total - 3 * mean * variance - mean**3) / (2 * variance)
    radius = sqrt(shift * shift + variance)
    high = mean + shift + radius
    low = mean - variance / (shift + radius)
    high_share = (mean - low) / (2 * radius)
    return total * (1 - high_share) * low * low, low, total * high_share * high * high, high


@kernel
def catch_up(
    task: int,
    index: Annotated[Ints, "1 _", OPTIONAL],  # the rows; all of them if there is none
    used: Annotated[Longs, "1 1", OPTIONAL],
    weights: Weights,
    base: Weights,  # a matrix without rows means that nothing lags
    momentum: Moments,
    square: Moments,
    steps: Steps,
    table: StepTable,
    clock: Clock,
    action: int,
    tasks: int,
) -> None:
    """SHOW brings the weights up to date, and COMMIT the base and the moments too.

    ABSORB looks for rows that the user has written to, and makes those values their base.
    """
    if not base.rows:
        return
    first, last = share(task, tasks, used[0] if index.rows else weights.rows)
    now = clock[NOW]
    width = weights.width
    ahead = maximum(1, _AHEAD // width)
    for n in range(first, last):
        i = index[n] if index.rows else n
        soon = index[minimum(n + ahead, last - 1)] if index.rows else i
        prefetch(steps, index[minimum(n + 2 * ahead, last - 1)] if index.rows else i, 0)
        t = steps[i, UPDATED]
        if (action == SHOW and steps[i, SHOWN] == now) or (action == COMMIT and t == now):
            continue
        a1, e1, a2, e2 = _two_terms(table, t, EARLY)
        a3, e3, a4, e4 = _two_terms(table, t, LATE)
        pulls = a1 + a3 > 0
        ww = splat(table[t, WW])
        wm = splat(table[t, WM])
        written = 0
        for j in range(0, width, LANES):
            prefetch(base, soon, j)
            prefetch(weights, soon, j)
            w = load(base, i, j) * ww
            if momentum.rows:
                prefetch(momentum, soon, j)
                factor = wm
                if pulls:
                    prefetch(square, soon, j)
                    root = sqrt(load(square, i, j))
                    factor = wm - a1 / (root + e1) - a2 / (root + e2) - a3 / (root + e3) - a4 / (root + e4)
                w = fma(load(momentum, i, j), factor, w)
            if action == ABSORB:
                written |= lane_bits(load(weights, i, j) != w)
            else:
                store(weights, i, j, w)
        if action == COMMIT or written:
            mw = splat(table[t, MW])
            mm = splat(table[t, MM])
            ss = splat(table[t, SS])
            for j in range(0, width, LANES):
                if momentum.rows:
                    from_base = load(base, i, j) * mw if table[t, MW] != 0 else splat(0.0)
                    store(momentum, i, j, fma(load(momentum, i, j), mm, from_base))
                if square.rows:
                    store(square, i, j, load(square, i, j) * ss)
                store(base, i, j, load(weights, i, j))
            steps[i, UPDATED] = now
        fence()  # another thread may be predicting with this row
        steps[i, SHOWN] = now


@kernel
def note_update(
    task: int,
    index: Annotated[Ints, "1 _"],
    used: Annotated[Longs, "1 1"],
    weights: Weights,
    base: Weights,
    square: Moments,
    steps: Steps,
    clock: Clock,
    tasks: int,
) -> None:
    """Make the rows that this step has updated their own base, and note any that is no longer finite."""
    first, last = share(task, tasks, used[0])
    poison = splat(0.0)  # x - x is 0 unless x is infinite or NaN
    for n in range(first, last):
        i = index[n]
        for j in range(0, weights.width, LANES):
            w = load(weights, i, j)
            store(base, i, j, w)
            poison = poison + (w - w)
            if square.rows:
                poison = poison + (load(square, i, j) - load(square, i, j))
        steps[i, UPDATED] = clock[NOW] + 1
        steps[i, SHOWN] = clock[NOW] + 1
    if lane_bits(poison != 0.0):
        clock[NOT_FINITE] = 1


@subroutine
def _no_steps(table: Doubles, t: int) -> None:
    for k in range(TABLE_WIDTH):
        table[t, k] = 1.0 if k == WW or k == MM or k == SS else 0.0  # noqa: SIM109


@kernel
def tick(
    task: int,
    settings: Annotated[Doubles, f"1 {updates.SETTINGS}"],
    kind: int,
    table: StepTable,
    clock: Clock,
    full: Annotated[Longs, "1 1"],
) -> None:
    """Add an idle step under these settings to every row of the table, rounding factors as a rule does."""
    lr = settings[updates.LR]
    eps = settings[updates.EPS]
    decay = settings[updates.DECAY]
    beta1 = narrowed(settings[updates.BETA1])
    beta2 = narrowed(settings[updates.BETA2])
    ww = 1.0 - lr * decay
    wm = 0.0
    mw = 0.0
    if kind == MOMENTUM:
        nesterov = settings[updates.NESTEROV] != 0
        ww = 1.0 - lr * decay * (1.0 + beta1 if nesterov else 1.0)
        wm = -lr * beta1 * (beta1 if nesterov else 1.0)
        mw = decay
    elif kind == SCALED_MOMENTUM:
        wm = -lr * beta1
    elif kind == ADAM:
        ww = narrowed(1.0 - lr * settings[updates.DECOUPLED_DECAY])
    now = clock[NOW]
    for t in range(now + 1):
        table[t, WW], table[t, MW] = (
            ww * table[t, WW] + wm * table[t, MW],
            mw * table[t, WW] + beta1 * table[t, MW],
        )
        table[t, WM], table[t, MM] = (
            ww * table[t, WM] + wm * table[t, MM],
            mw * table[t, WM] + beta1 * table[t, MM],
        )
        table[t, SS] *= beta2
        for k in range(EARLY, TABLE_WIDTH):
            table[t, k] *= ww
        if kind == ADAM and table[t, MM] ** 2 > 1e-20 * table[t, SS]:  # later terms are lost in rounding
            e = eps / (sqrt(table[t, SS]) * settings[updates.CORRECTION])
            term = settings[updates.STEP_SIZE] * table[t, MM] / (eps * e)
            sums = EARLY if now - t < _EARLY_STEPS else LATE
            for k in range(sums, sums + 4):
                table[t, k] += term
                term *= e
    _no_steps(table, now + 1)
    clock[NOW] = now + 1
    full[0] = 1 if now + 2 >= table.rows else 0


@kernel
def restart(task: int, steps: Annotated[Ints, "_ 2"], table: StepTable, clock: Clock) -> None:
    """Empty the table, once every row has been committed."""
    for i in range(steps.rows):
        steps[i, UPDATED] = 0
        steps[i, SHOWN] = 0
    _no_steps(table, 0)
    clock[NOW] = 0
