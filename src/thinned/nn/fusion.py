"""Runs layers in a row, doing neighbours together where that changes no result beyond rounding."""

from typing import Any

from thinned.autograd.context import Mode, context
from thinned.autograd.elementwise import NO_NOISE, activate
from thinned.autograd.thinning import spread, take
from thinned.autograd.variable import Variable
from thinned.nn.activations import Activation, MixedActivation, ReLU
from thinned.nn.dropout import ConcreteDropout, Dropout, NodeDropout, UnitNoise
from thinned.nn.linear import Linear
from thinned.nn.module import Ablation, Module
from thinned.nn.normalisation import BatchNorm1d, LayerNorm

_ON_UNITS = Activation, MixedActivation, BatchNorm1d, LayerNorm, UnitNoise
_FEWEST_ROWS_TO_THIN = 64  # in sampling, fewer do not repay copying the kept weights


def _is(layer: Any, *kinds: type) -> bool:
    return isinstance(layer, kinds) and layer.is_plain()  # type: ignore[attr-defined]


def _is_linear(layer: Any) -> bool:
    return type(layer) is Linear and layer.is_plain()


def _is_noise(layer: Any) -> bool:
    return _is(layer, UnitNoise) and not isinstance(layer, ConcreteDropout)


def _keeps_units(layer: Any) -> bool:
    return isinstance(layer, _ON_UNITS) or context.ablations.get(layer, Ablation()).bypassed


def _thins(layer: Any, x: Variable) -> bool:
    """Whether the units that this layer drops are to be left out of its neighbours."""
    if not (context.mode and x.ndim == 2 and _is(layer, Dropout) and layer.drops_whole_units()):
        return False
    return len(x) >= _FEWEST_ROWS_TO_THIN if context.mode is Mode.SAMPLING else type(layer) is NodeDropout


def run(layers: list[Module], x: Variable) -> Variable:
    """While `x.units` is set, x has only the kept columns: from one Linear, past a dropout, to the next."""
    line: list[Any] = [None, *layers, None, None]
    k = 1
    while (layer := line[k]) is not None:
        before, after = line[k - 1], line[k + 1]
        if (ablation := context.ablations.get(layer)) and ablation.units:
            # The units stay off through the layers that act on them, or a sigmoid would make them 0.5.
            end = next(n for n in range(k + 1, len(line)) if not _keeps_units(line[n]))
            x, k = ablation.silenced(run(line[k + 1 : end], layer(x))), end
            line[k - 1] = None
            continue
        if _is_linear(layer):
            dropout = next(y for y in line[k + 1 :] if not _is(y, Activation, MixedActivation, BatchNorm1d))
            kept = dropout.draw_units(layer.n_out, x.sizes[0]) if _thins(dropout, x) else None
            noisy = _is_noise(line[k + 2]) and line[k + 2].rate
            rectify = _is(after, ReLU) and not context.wants_gradients and not noisy
            x = layer(x, kept, rectify)
            k += 1 + rectify
            continue
        function = layer.function if _is(layer, Activation) else None
        if function and _is_noise(after):
            k += 1
        dropout, after = line[k], line[k + 1]
        if not x.units and context.mode is Mode.TRAINING and _thins(dropout, x) and _is_linear(after):
            x, before = take(x, columns=dropout.draw_units(x.full_width, x.sizes[0])), None
        if function:
            # Those layers do not need their output for their gradient, and nobody else sees it.
            in_place = _is(before, Linear, BatchNorm1d, LayerNorm)
            x = activate(x, function, NO_NOISE if dropout is layer else dropout.noise(x), in_place)
        else:
            x = layer(x)
        if x.units and isinstance(dropout, Dropout) and not _is_linear(after):
            x = spread(x, columns=x.units)
        k += 1
    return x
