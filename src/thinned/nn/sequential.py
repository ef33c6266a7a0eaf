"""Layers in a row."""

from collections.abc import Iterable
from typing import Any

from thinned.autograd.context import context
from thinned.nn.containers import ModuleList
from thinned.nn.module import Ablation, Module


class Sequential(ModuleList):
    """Applies its layers in turn. A layer that gives a tuple hands its items to the next as arguments.

    Parameters
    ----------
    layers : iterable of Module or Module, default=()
        The modules, in the order in which they run, or the first of them. A lone `Sequential` counts as a
        list of its layers.
    *more : Module
        The other modules, as in `Sequential(a, b)`.

    Raises
    ------
    TypeError
        A layer is not an instance of `Module`.
    ValueError
        Modules are nested too deeply.

    Examples
    --------
    >>> network = nn.Sequential([nn.Linear(4, 3), nn.ReLU()])
    >>> network(np.ones((8, 4))).shape, network[1]
    ((8, 3), ReLU())
    """

    pure = True

    def __init__(self, layers: Iterable[Module] | Module = (), *more: Module) -> None:
        is_one_layer = isinstance(layers, Module) and type(layers) not in (Sequential, ModuleList)
        given: Any = (layers, *more) if more or is_one_layer else layers
        super().__init__(given)

    def __getitem__(self, index: int | slice) -> Module:
        return Sequential(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def children(self) -> Iterable[Module]:
        return self.layers if type(self) is Sequential else super().children()

    def flat(self) -> list[Module]:
        """Return the layers, with those of nested Sequentials in their places."""
        found: list[Module] = []
        for layer in self.layers:
            is_plain = (
                type(layer) is Sequential and "forward" not in vars(layer) and layer not in context.ablations
            )
            found += layer.flat() if is_plain and isinstance(layer, Sequential) else [layer]
        return found

    def forward(self, x: Any, *more: Any) -> Any:
        x = (x, *more) if more else x
        if context.ablations:
            return _with_ablations(self.flat(), x)
        for layer in self.layers:
            x = layer(*x) if isinstance(x, tuple) else layer(x)
        return x


def _with_ablations(layers: list[Module], x: Any) -> Any:
    """Units stay off through the layers that act on each of them, or a sigmoid would make them 0.5."""
    off = Ablation()
    for layer in layers:
        ablation = context.ablations.get(layer, Ablation())
        if off.units and not (layer.keeps_units or ablation.bypassed):
            x = off.silenced(x)
            off = Ablation()
        x = layer(*x) if isinstance(x, tuple) else layer(x)
        off = Ablation(units=off.units + ablation.units)
    return off.silenced(x) if off.units else x
