"""Layers in a row."""

from collections.abc import Iterable, Iterator
from typing import Any

from thinned.autograd.variable import Variable
from thinned.nn import fusion
from thinned.nn.activations import Identity
from thinned.nn.module import Module, checked_depth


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
        self.layers.append(checked_depth(layer, self))

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Module:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def _members(self) -> Iterator[tuple[str, Any]]:
        return ((name.removeprefix("layers."), member) for name, member in super()._members())

    def recipe(self, parts: list[Any]) -> bool:
        return super().recipe(parts) and all(layer.recipe(parts) for layer in self.layers)

    def flat(self) -> list[Module]:
        """The layers, with those of nested Sequentials in their places and without Identity."""
        found: list[Module] = []
        for layer in self.layers:
            if type(layer) is Sequential and layer.is_plain():
                found += layer.flat()
            elif type(layer) is not Identity or not layer.is_plain():
                found.append(layer)
        return found

    def forward(self, x: Variable) -> Variable:
        return fusion.run(self.flat(), x)
