"""What the units of any `Model` do: which are dropped, which are dead, and how alike they are."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinned import nn, prng
from thinned.autograd.context import Mode, override
from thinned.kernels.matrix import Array, ceil_div
from thinned.model import Model
from thinned.nn.stochastic import UnitNoise

STATES = ("kept", "kept, but 0 for this row", "dropped", "dead")
_MAX_ROWS = 1000
_MAX_CORRELATED = 512
BINS = np.linspace(0, 1, 21)


@dataclass
class Layer:
    """The units that enter one `Linear`. A dead one has the same value in every row."""

    name: str
    kind: str | None  # of its dropout
    rate: float
    states: Array  # of each unit for one row, as indices in STATES
    shares: list[float]  # of each state, over all rows
    correlations: Array  # the share of pairs of living units in each of the BINS of |r|
    correlation: float | None  # the mean |r|

    @property
    def too_narrow(self) -> bool:
        return self.name != "Input" and nn.rate_for_width(len(self.states), self.rate) < self.rate

    def figures(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("name", "kind", "rate", "too_narrow", "correlation")}
        shares = dict(zip(("kept", "zero", "dropped", "dead"), self.shares, strict=True))
        return {**own, "width": len(self.states), **shares}


def _layer(name: str, values: Array, noise: nn.Stochastic | None) -> Layer:
    states = (values == 0).astype(np.int8)
    dead = np.ptp(values, axis=0) == 0
    if isinstance(noise, UnitNoise) and noise.p:
        with override(mode=Mode.TRAINING, wants_gradients=False):
            noise(values)
        if (mask := noise.last_mask) is not None:
            states[np.broadcast_to(noise.dropped(mask), values.shape)] = 2
    states[:, dead] = 3
    living = values[:, ~dead][:, :_MAX_CORRELATED].astype(float)
    pairs = np.empty(0)
    if living.shape[1] > 1:
        pairs = np.abs(np.corrcoef(living.T)[np.triu_indices(living.shape[1], 1)])
    return Layer(
        name,
        type(noise).__name__ if noise and noise.p else None,
        noise.p if noise else 0.0,
        states[0],
        (np.bincount(states.ravel(), minlength=len(STATES)) / states.size).tolist(),
        np.histogram(pairs, BINS)[0] / max(len(pairs), 1),
        float(pairs.mean()) if len(pairs) else None,
    )


def layers_of(model: Model, X: Any, seed: int = 0) -> list[Layer]:
    """Measure each hidden layer, and the input if it has dropout, on up to 1,000 rows from all over X."""
    X = X.tocsr() if hasattr(X, "tocsr") else np.asarray(X)
    if X.ndim != 2 or X.shape[0] < 2:
        raise ValueError(
            f"Finding dead units takes 2 or more rows, but X has shape {X.shape}. Give more rows."
        )
    X = X[:: ceil_div(X.shape[0], _MAX_ROWS)]
    network = copy.deepcopy(model.network)
    calls = []

    def listen(module: Any) -> None:
        # On the module itself, so that it is heard inside a Residual or a user's layer too.
        def forward(x: Any, *more: Any) -> Any:
            calls.append((module, np.array(x.data).reshape(-1, x.shape[-1])))
            return type(module).forward(module, x, *more)

        module.forward = forward

    for module in network.modules():
        if isinstance(module, nn.Linear | UnitNoise):
            listen(module)
    with override(mode=Mode.EVALUATION, wants_gradients=False):
        network(X.toarray() if hasattr(X, "toarray") else X)

    found = []
    noise = None
    depth = 0
    with prng.using(prng.PCG32(seed)):
        for module, values in list(calls):
            if isinstance(module, nn.Stochastic) and module.p:
                noise = module
            if isinstance(module, nn.Linear):
                if depth or noise:
                    found.append(_layer(f"Hidden layer {depth}" if depth else "Input", values, noise))
                noise = None
                depth = depth + 1
    return found
