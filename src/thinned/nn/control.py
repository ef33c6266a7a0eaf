"""Switching parts of a network off, and setting its rates from its widths."""

import contextlib
from typing import Any

import numpy as np

from thinned.autograd.context import context, override
from thinned.nn.dropout import UnitNoise
from thinned.nn.linear import Linear
from thinned.nn.module import Ablation, Module
from thinned.nn.sequential import Sequential
from thinned.settings import count, number

Address = int | str | Module
_FULL_RATE_WIDTH = 256


def _find(network: Module, layer: Address) -> Module:
    modules = {name.rstrip("."): module for name, module in network.named_modules()}
    if isinstance(layer, Module) and layer in modules.values():
        return layer
    if isinstance(layer, int | np.integer) and layer < 0 and isinstance(network, Sequential):
        layer = int(layer) + len(network)
    if str(layer) not in modules:
        raise ValueError(
            f"The network has no layer {layer!r}. Its layers are {', '.join(filter(None, modules))}."
        )
    return modules[str(layer)]


def ablate(
    network: Module, layer: Address, units: Any = None, weights: Any = None
) -> contextlib.AbstractContextManager[None]:
    """Switch something off for this thread, in every mode, inside a `with` block. Nothing is changed.

    `layer` is an index, a dotted name as in `state_dict`, or the module. `units` are outputs of it
    that become 0, also after the activation that follows. `weights` are (output, input) pairs of a
    `Linear`. With neither, a `Linear` loses all its units and any other layer is bypassed.
    """
    target, ablations = _find(network, layer), dict(context.ablations)
    if units is None and weights is None:
        if not isinstance(target, Linear):
            return override(ablations={**ablations, target: Ablation(bypassed=True)})
        units = slice(None)
    if weights is not None:
        if not isinstance(target, Linear):
            raise ValueError(
                f"Only a Linear has single weights to switch off, and layer {layer!r} is {target!r}."
            )
        earlier = ablations.get(target, Ablation())
        kept = np.ones(target.weight.shape, np.float32) if earlier.weights is None else earlier.weights.copy()
        try:
            if np.size(weights):
                kept[tuple(np.reshape(weights, (-1, 2)).T)] = 0
        except (IndexError, ValueError):
            raise ValueError(
                f"weights must be (output, input) pairs within {kept.shape}, got {weights!r}."
            ) from None
        ablations[target] = earlier._replace(weights=kept)
    if units is not None:
        earlier = ablations.get(target, Ablation())
        ablations[target] = earlier._replace(units=(*earlier.units, units))
    return override(ablations=ablations)


def rate_for_width(width: int, p: float = 0.5) -> float:
    """`p`, lowered for a layer so narrow that its sum would be noisier than 256 units at rate 0.5."""
    return min(number("p", p, 0, 1), count("width", width) / (width + _FULL_RATE_WIDTH))


def set_rates_by_width(network: Any, p: float = 0.5) -> None:
    """Give each dropout layer that follows a `Linear` the `rate_for_width` of that layer."""
    width = None
    for module in getattr(network, "network", network).modules():
        if isinstance(module, Linear):
            width = module.n_out
        elif isinstance(module, UnitNoise) and width:
            module.p = rate_for_width(width, p)
