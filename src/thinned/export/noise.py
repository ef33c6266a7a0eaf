"""Any kind of dropout on units as ONNX operators, from the `Noise` that the layer itself applies."""

import copy
from typing import NamedTuple

import numpy as np

from thinned import nn, prng
from thinned.autograd.variable import Variable, as_variable
from thinned.export.graph import Value
from thinned.export.masks import Masks
from thinned.nn.stochastic import UnitNoise
from thinned.planner.operands import Dims


class _Form(NamedTuple):
    """x becomes (x * factor + kept_shift) * mask + shift."""

    factor: float
    kept_shift: float
    is_masked: bool
    shift: float


def is_described(layer: nn.Module) -> bool:
    """Return whether its `noise` is all that it does. `ConcreteDropout.forward` adds only a gradient."""
    kind = type(layer)
    if not issubclass(kind, UnitNoise) or kind.__call__ is not nn.Module.__call__:
        return False
    return kind.forward is UnitNoise.forward or kind is nn.ConcreteDropout


def _refusal(layer: UnitNoise, cause: str, cure: str) -> ValueError:
    return ValueError(f"{type(layer).__name__} cannot be exported to ONNX: its noise {cause}. {cure}")


def _form(layer: UnitNoise, row: tuple[int, ...], is_sampling: bool) -> _Form:
    """A graph holds one form for all inputs, so the layer is asked about several that differ widely."""
    twin = copy.deepcopy(layer)
    twin = twin.sampling() if is_sampling else twin.eval()
    drawn: list[Variable] = []

    def watched(x: Variable, dims: Dims, size: tuple[int, int]) -> Variable:
        drawn.append(type(twin)._mask(twin, x, dims, size))
        return drawn[-1]

    vars(twin)["_mask"] = watched
    spread = np.random.default_rng(0).normal(size=(3, *row))
    forms = set()
    with prng.using(prng.PCG32(0)):  # These masks are not used.
        for x in (np.ones((1, *row)), spread, spread * -1e6):
            drawn.clear()
            noise = twin.noise(as_variable(x))
            used = [] if noise.mask is None else [noise.mask]
            if noise.start is not None or list(map(id, drawn)) != list(map(id, used)):
                raise _refusal(
                    layer, "has another mask than the one from _mask_for", "Compute the mask in `formula`."
                )
            forms.add(_Form(noise.factor, noise.kept_shift, bool(used), noise.shift))
    if len(forms) > 1:
        raise _refusal(layer, "changes with the input or the call", "Derive it from its settings alone.")
    return forms.pop()


def apply(layer: UnitNoise, x: Value, row: tuple[int, ...], masks: Masks | None) -> Value:
    """Return the layer's output, in evaluation, or in the masks' sub-network."""
    form = _form(layer, row, is_sampling=masks is not None)
    # Layers with p = 0 stand before the loop over sub-networks, and so as in evaluation.
    if not masks and (form.is_masked or (not layer.p and form != _form(layer, row, is_sampling=True))):
        raise _refusal(layer, "is on at a rate of 0", "Return NO_NOISE unless self.rate is above 0.")
    x = x if form.factor == 1 else x * form.factor
    x = x + form.kept_shift if form.kept_shift else x
    if masks and form.is_masked:
        mask = masks.of(layer, row, row)
        x = x.where(mask) if layer.binary else x * mask
    return x + form.shift if form.shift else x
