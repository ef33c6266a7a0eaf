"""Layers in a row, and the fusions between neighbours."""

from collections.abc import Iterable, Iterator
from typing import Any

from thinned.autograd.context import context
from thinned.autograd.elementwise import activate
from thinned.autograd.variable import Variable
from thinned.nn.activations import Activation, Identity, ReLU
from thinned.nn.dropout import Dropout
from thinned.nn.linear import Linear
from thinned.nn.module import Module
from thinned.nn.normalisation import BatchNorm1d, LayerNorm


def _is_plain(layer: Module | None, *kinds: type) -> bool:
    """Fusion skips `forward`, so it is only for layers whose `forward` is ours."""
    return isinstance(layer, Module) and isinstance(layer, kinds) and layer.recipe([])


class Sequential(Module):
    """Applies its layers in turn."""

    def __init__(self, layers: Iterable[Module] = ()) -> None:
        self.layers: list[Module] = []
        for layer in layers:
            self.append(layer)

    def append(self, layer: Module) -> None:
        """Add a layer at the end."""
        if not isinstance(layer, Module):
            raise TypeError(f"A layer must be an instance of nn.Module, such as nn.ReLU(); got {layer!r}.")
        self.layers.append(layer)

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __getitem__(self, index: int) -> Module:
        return self.layers[index]

    def _members(self) -> Iterator[tuple[str, Any]]:
        return ((name.removeprefix("layers."), member) for name, member in super()._members())

    def recipe(self, parts: list[Any]) -> bool:
        return super().recipe(parts) and all(layer.recipe(parts) for layer in self.layers)

    def forward(self, x: Variable) -> Variable:
        layers: list[Any] = [None, *self.layers, None]
        k = 1
        while (layer := layers[k]) is not None:
            before, after = layers[k - 1], layers[k + 1]
            if _is_plain(layer, Linear) and _is_plain(after, ReLU) and not context.wants_gradients:
                x = layer(x, rectify=True)
                k += 1
            elif _is_plain(layer, Activation) and not isinstance(layer, Identity):
                masked = _is_plain(after, Dropout)
                # Those layers do not need their output for their gradient, and nobody else sees it.
                in_place = _is_plain(before, Linear, BatchNorm1d, LayerNorm)
                x = activate(x, layer.function, after.rate if masked else 0.0, in_place)
                k += masked
            else:
                x = layer(x)
            k += 1
        return x
