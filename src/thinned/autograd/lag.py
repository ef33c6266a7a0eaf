"""The state of a parameter whose idle rows lag behind. `kernels.idle` has the method."""

import math
from collections.abc import Mapping

import numpy as np

from thinned.autograd.cache import CACHE, Visit
from thinned.kernels import idle, updates
from thinned.kernels.matrix import EMPTY, Array, Layout, Matrix, Padding, longs
from thinned.kernels.stages import Stages
from thinned.kernels.threads import get_num_threads
from thinned.planner import lookups

_FORMULAS = list(idle.IDLE_STEPS)  # A file names a formula by its index.
NO_LAG = [EMPTY] * len(lookups.LAG_PARTS)


class _CatchingUp:
    numbers = 0

    def __init__(self, layout: Layout, action: int, threads: int) -> None:
        self.buffers = lookups.lag_buffers(layout)
        self.stages = Stages(threads)
        lookups.catch_up(self.stages, self.buffers, action, None)


def _table_rows(size: int) -> int:
    """Each step costs as much as the table is long, and every row of weights catches up when it is full."""
    return min(max(math.isqrt(size), 256), 8192)


class Lag:
    """`state` is an optimiser's for those weights: their settings, and then the formula's moments."""

    def __init__(self, weights: Matrix, formula: updates.Formula, state: list[Matrix]) -> None:
        self.formula = formula
        self.settings = state[0]
        self.is_shown = True  # all the weights are up to date
        self.may_be_written = False  # the user has had a view of them since the last step
        step = idle.IDLE_STEPS[formula]
        moments = [EMPTY if k is None else state[1 + k] for k in (step.momentum, step.square)]
        self._base = weights.copy()
        self._steps = Matrix.zeros(Layout(weights.shape[0], 2, "int32", Padding.NONE))
        self._table = Matrix(np.zeros((_table_rows(math.prod(weights.shape)), idle.TABLE_WIDTH)))
        self._table.memory[0, [idle.WW, idle.MM, idle.SS]] = 1
        self._clock = longs(0, 0)
        self.matrices = [weights, self._base, *moments, self._steps, self._table, self._clock]

    def _catch_up(self, action: int) -> None:
        key = self.matrices[0].layout, action, get_num_threads()
        visit = Visit()
        workspace = CACHE.lease(key, lambda: _CatchingUp(*key), visit)
        workspace.bind(workspace.plan.buffers, self.matrices)
        workspace.program(workspace.plan.stages).run()

    def show(self) -> None:
        """Bring all the weights up to date. It changes no later step."""
        if not self.is_shown:
            self._catch_up(idle.SHOW)
            self.is_shown = True

    def absorb(self) -> None:
        """Take over what the user has written."""
        if self.may_be_written:
            self._catch_up(idle.ABSORB)
            self.may_be_written = False

    def settle(self) -> None:
        """Bring the moments up to date too, after which this object is not needed."""
        self.absorb()
        self._catch_up(idle.COMMIT)

    def is_finite(self) -> bool:
        return not self._clock.memory[0, idle.NOT_FINITE]

    def tensors(self) -> dict[str, Array]:
        """Return what a file needs beside the weights and the moments.

        `base` has a row for each row that lags.
        """
        self.absorb()
        now = self._clock.memory[0, idle.NOW]
        steps = self._steps.memory[:, idle.UPDATED]
        return {
            "base": self._base.values[steps < now],
            "steps": steps,
            "table": self._table.memory[: now + 1],
            "rule": np.array(_FORMULAS.index(self.formula)),
        }

    @staticmethod
    def fit(tensors: Mapping[str, Array], shape: tuple[int, int], moments: int) -> bool:
        """Return whether those tensors are safe to restore for that shape of matrix and number of moments."""
        base = tensors["base"]
        steps = tensors["steps"]
        table = tensors["table"]
        now = len(table) - 1
        return bool(
            (base.dtype.name, steps.dtype.name, table.dtype.name) == ("float32", "int32", "float64")
            and updates.state_count(_FORMULAS[int(tensors["rule"])]) <= moments
            and table.shape[1:] == (idle.TABLE_WIDTH,)
            and 0 <= now < _table_rows(math.prod(shape)) - 1
            and steps.shape == shape[:1]
            and 0 <= steps.min() <= steps.max() <= now
            and base.shape == (np.count_nonzero(steps < now), shape[1])
        )

    @staticmethod
    def restored(weights: Matrix, state: list[Matrix], tensors: Mapping[str, Array]) -> "Lag":
        """Rebuild it from `tensors`, where the weights are as they were shown then."""
        lag = Lag(weights, _FORMULAS[int(tensors["rule"])], state)
        now = len(tensors["table"]) - 1
        base = lag._base.values.copy()
        base[tensors["steps"] < now] = tensors["base"]
        lag._base.write(base)
        lag._steps.memory[:, idle.UPDATED] = tensors["steps"]
        lag._steps.memory[:, idle.SHOWN] = now
        lag._table.memory[: now + 1] = tensors["table"]
        lag._clock.memory[0, idle.NOW] = now
        return lag
