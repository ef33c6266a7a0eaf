"""Weights to go back to if training diverges. The last finite ones will not do: they may be 1e30."""

import math
from collections.abc import Callable

from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Matrix
from thinned.nn.edits import Contents

# A copy costs less than one step, except for tables with idle rows, of which a step touches little.
_STEPS_PER_COPY = 32
_IDLE_WEIGHTS_PER_STEP = 1000


class Fallback:
    """One copy of the weights: from before the call, and later from an epoch that lowered the loss."""

    def __init__(self, contents: Callable[[], Contents], steps: int, steps_ahead: int) -> None:
        self._contents = contents
        self._weights: dict[Parameter, Matrix] = {}
        self._origin = ""
        self._copied_at = steps
        self._lowest: float | None = None
        if steps_ahead >= self._steps_for_tables():
            self._copy("from before this call")

    def _steps_for_tables(self) -> int:
        return sum(leaf.size for leaf in self._contents().leaves if leaf.lag) // _IDLE_WEIGHTS_PER_STEP

    def _copy(self, origin: str) -> None:
        self._weights = {}  # so that there are never two copies
        # A matrix is copied as it lies, where `state_dict` takes time to rearrange it.
        self._weights = {leaf: leaf.copy_of_matrix() for leaf in self._contents().leaves}
        self._origin = origin

    def note_epoch(self, epoch: int, loss: float, steps: int) -> None:
        """The call's first epoch has no loss to be compared with, and may itself have exploded."""
        is_lower = self._lowest is not None and loss < self._lowest
        self._lowest = min(loss, math.inf if self._lowest is None else self._lowest)
        waited = steps - self._copied_at - _STEPS_PER_COPY
        if not is_lower or waited < 0 or waited < self._steps_for_tables():
            return
        if all(leaf.is_finite() for leaf in self._contents().leaves):
            self._copy(f"after epoch {epoch}")
            self._copied_at = steps

    def restore(self) -> str:
        """Put them back, and say so."""
        if list(self._weights) != self._contents().leaves:
            return ""  # There is no copy, or a callback has replaced a layer.
        for leaf, matrix in self._weights.items():
            leaf.data = leaf.as_array(matrix)
        return f" The weights {self._origin} are restored."
