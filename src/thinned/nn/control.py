"""Switching parts of a network off, and setting its rates from its widths."""

import contextlib
from collections.abc import Iterator
from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.context import context, override
from thinned.kernels.matrix import Array
from thinned.nn.dropout import ConcreteDropout
from thinned.nn.linear import Linear
from thinned.nn.module import Ablation, Module, Units
from thinned.nn.sequential import Sequential
from thinned.nn.stochastic import UnitNoise
from thinned.settings import count, number

Address = int | str | Module
_FULL_RATE_WIDTH = 256


class _HasNetwork(Protocol):
    """A `Model`."""

    @property
    def network(self) -> Module: ...


def _find(network: Module, layer: Address) -> Module:
    modules = {name.rstrip("."): module for name, module in network.prefixed_modules()}
    if isinstance(layer, Module) and layer in modules.values():
        return layer
    if isinstance(layer, int | np.integer) and layer < 0 and isinstance(network, Sequential):
        layer = int(layer) + len(network)
    if str(layer) not in modules:
        raise ValueError(
            f"The network has no layer {layer!r}. Its layers are {', '.join(filter(None, modules))}."
        )
    return modules[str(layer)]


def _weights_left_on(target: Module, weights: ArrayLike) -> Array:
    if not isinstance(target, Linear):
        raise ValueError(f"Only a Linear has single weights to switch off, and this layer is {target!r}.")
    kept = np.ones(target.weight.shape, np.float32)
    with contextlib.suppress(IndexError, ValueError):
        given = np.asarray(weights)
        if given.dtype == bool and given.shape == kept.shape:
            return np.where(given, 0, kept)
        if not given.size:
            return kept
        if given.dtype.kind in "iu" and given.shape in ((2,), (given.size // 2, 2)):
            kept[tuple(given.T)] = 0
            return kept
    raise ValueError(
        f"weights must be (output, input) pairs within {kept.shape}, as np.argwhere gives them, or "
        f"booleans of that shape. Got {weights!r:.200}."
    )


@contextlib.contextmanager
def _switched_off(target: Module, ablation: Ablation) -> Iterator[None]:
    # It joins those in force when its block starts, which may be long after the call of `ablate`.
    joined = context.ablations.get(target, Ablation()).joined(ablation)
    with override(ablations={**context.ablations, target: joined}):
        yield


def ablate(
    network: Module, layer: Address, units: Units | None = None, weights: ArrayLike | None = None
) -> contextlib.AbstractContextManager[None]:
    """Switch something off for this thread, in every mode, inside a `with` block. Nothing is changed.

    With neither units nor weights, a `Linear` loses all its units and any other layer is bypassed.

    Parameters
    ----------
    network : Module
        The module that holds the layer.
    layer : int, str or Module
        The layer, as an index, a dotted name as in `state_dict`, or the module itself.
    units : int, slice or array-like, default=None
        The layer's outputs that become 0. In a `Sequential` they are also 0 after the activation that
        follows.
    weights : array-like, default=None
        The weights of a `Linear` that become 0, as (output, input) pairs or as a boolean mask of shape
        (n_out, n_in).

    Returns
    -------
    context manager
        The ablation holds inside its `with` block.

    Raises
    ------
    ValueError
        The network has no such layer, units or weights.

    Examples
    --------
    >>> network = nn.Sequential([nn.ReLU()])
    >>> with nn.ablate(network, 0, units=[1]):
    ...     print(network(np.ones((1, 3))).data)
    [[1. 0. 1.]]
    """
    target = _find(network, layer)
    whole = units is None and weights is None
    if whole and not isinstance(target, Linear):
        return _switched_off(target, Ablation(bypassed=True))
    chosen = (slice(None),) if whole else () if units is None else (units,)
    kept = None if weights is None else _weights_left_on(target, weights)
    return _switched_off(target, Ablation(False, chosen, kept))


def rate_for_width(width: int, p: float = 0.5) -> float:
    """Lower a dropout rate for a narrow layer.

    The rate is lowered where the layer's sum would be noisier than that of 256 units at rate 0.5.

    Parameters
    ----------
    width : int
        The number of units in the layer.
    p : float, default=0.5
        The rate for a wide layer.

    Returns
    -------
    float
        The rate for that width, which is at most `p`.

    Raises
    ------
    ValueError
        `width` is below 1, or `p` is outside [0, 1].

    Examples
    --------
    >>> nn.rate_for_width(64), nn.rate_for_width(1024)
    (0.2, 0.5)
    """
    return min(number("p", p, 0, 1), count("width", width) / (width + _FULL_RATE_WIDTH))


def set_rates_by_width(network: Module | _HasNetwork, p: float = 0.5) -> None:
    """Give each dropout layer of fixed rate that follows a `Linear` the `rate_for_width` of that layer.

    Parameters
    ----------
    network : Module or Model
        The network, which is changed in place.
    p : float, default=0.5
        The rate for wide layers.

    Raises
    ------
    ValueError
        `p` is outside [0, 1].

    Examples
    --------
    >>> network = nn.Sequential([nn.Linear(4, 64), nn.ReLU(), nn.Dropout()])
    >>> nn.set_rates_by_width(network)
    >>> network[2].p
    0.2
    """
    modules = cast(Module, getattr(network, "network", network)).modules()
    width = None
    for module in modules:
        if isinstance(module, Linear):
            width = module.n_out
        elif isinstance(module, UnitNoise) and not isinstance(module, ConcreteDropout) and width:
            module.p = rate_for_width(width, p)
