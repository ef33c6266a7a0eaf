"""One parameter's share of an optimiser's `state_dict`, as plain arrays."""

from typing import Any

import numpy as np

from thinned.autograd.lag import Lag
from thinned.autograd.parameter import Parameter
from thinned.kernels import updates
from thinned.kernels.matrix import Array, Matrix
from thinned.optim.averaging import Average

Saved = dict[str, Any]


def _copies(tensors: dict[str, Array]) -> dict[str, Array]:
    return {name: np.array(tensor) for name, tensor in tensors.items()}


def saved_state(leaf: Parameter, state: list[Matrix], average: Average | None) -> Saved:
    settings, *moments = state
    leaf.absorb_into_state()
    saved: Saved = {
        "shape": leaf.shape,
        "settings": settings.memory[0].copy(),
        "moments": [np.array(leaf.as_array(moment)) for moment in moments],
    }
    if average:
        saved["average"] = _copies(average.tensors(leaf))
    if leaf.lag and leaf.lag.settings is settings:
        saved["weights"] = np.array(leaf.values())
        saved["lag"] = _copies(leaf.lag.tensors())
    return saved


def fits(leaf: Parameter, saved: Saved) -> bool:
    """Return whether that state is safe to restore for the leaf."""
    arrays = [*saved["moments"], saved.get("weights", leaf)]
    return (
        tuple(saved["shape"]) == leaf.shape
        and all(array.shape == leaf.shape for array in arrays)
        and len(saved["moments"]) <= updates.MAX_STATES
        and ("lag" not in saved or Lag.fit(saved["lag"], leaf.matrix.shape, len(saved["moments"])))
    )


def restore_state(leaf: Parameter, state: list[Matrix], saved: Saved) -> Average | None:
    """Fill a fresh state, and give the leaf's running average if it had one."""
    leaf.settle()
    settings, *moments = state
    settings.memory[0] = saved["settings"]
    for moment, values in zip(moments, saved["moments"], strict=True):
        leaf.write(moment, values)
    if "lag" in saved:
        # Idle rows are restored against the weights of that time. The present weights then count as
        # the user's write, so the network may be loaded before the optimiser or after it.
        present = np.array(leaf.values())
        leaf.data = saved["weights"]
        leaf.absorb()
        leaf.lag = Lag.restored(leaf.matrix, state, saved["lag"])
        leaf.data = present
    return Average.restored(leaf, saved["average"]) if "average" in saved else None
