"""PyTorch's containers of modules. Plain lists and dicts do as well, but have no `parameters` or `eval`."""

from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Self

from thinned.autograd.parameter import Parameter
from thinned.nn.module import Module, checked_depth


class Container(Module):
    """Holds modules in `layers`, and names them by their index or key alone."""

    def _checked(self, layer: object) -> Module:
        if not isinstance(layer, Module):
            raise TypeError(f"A layer must be an instance of nn.Module, such as nn.ReLU(); got {layer!r}.")
        return checked_depth(layer, self)

    def _members(self) -> Iterator[tuple[str, Module | Parameter]]:
        return ((name.removeprefix("layers."), member) for name, member in super()._members())


class ModuleList(Container):
    """A list of modules, with no `forward`.

    Parameters
    ----------
    layers : iterable of Module, default=()
        The modules.

    Raises
    ------
    TypeError
        A layer is not an instance of `Module`.

    Examples
    --------
    >>> list(nn.ModuleList([nn.Linear(4, 3)]).state_dict())
    ['0.weight', '0.bias']
    """

    pure = True

    def __init__(self, layers: Iterable[Module] = ()) -> None:
        self.layers: list[Module] = []
        self.extend(layers)

    def append(self, layer: Module) -> Self:
        """Add a layer at the end.

        Parameters
        ----------
        layer : Module
            The module to add.

        Returns
        -------
        Self
            This container.
        """
        self.layers.append(self._checked(layer))
        return self

    def extend(self, layers: Iterable[Module]) -> Self:
        """Add layers at the end.

        Parameters
        ----------
        layers : iterable of Module
            The modules to add.

        Returns
        -------
        Self
            This container.
        """
        for layer in list(layers):
            self.append(layer)
        return self

    def insert(self, index: int, layer: Module) -> None:
        """Insert a layer before an index.

        Parameters
        ----------
        index : int
            The index that the new layer will have.
        layer : Module
            The module to add.
        """
        self.layers.insert(index, self._checked(layer))

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self.layers)

    def __getitem__(self, index: int | slice) -> Module:
        return ModuleList(self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __setitem__(self, index: int, layer: Module) -> None:
        self.layers[index] = self._checked(layer)


class ModuleDict(Container):
    """A dict of modules, with no `forward`.

    Parameters
    ----------
    layers : mapping of str to Module, or iterable of (str, Module), default=()
        The modules, by name.

    Raises
    ------
    TypeError
        A layer is not an instance of `Module`.

    Examples
    --------
    >>> list(nn.ModuleDict({"head": nn.Linear(4, 3)}).state_dict())
    ['head.weight', 'head.bias']
    """

    pure = True

    def __init__(self, layers: Mapping[str, Module] | Iterable[tuple[str, Module]] = ()) -> None:
        self.layers = {name: self._checked(layer) for name, layer in dict(layers).items()}

    def keys(self) -> KeysView[str]:
        """Return the names of the modules.

        Returns
        -------
        KeysView of str
            The names, in the order of insertion.
        """
        return self.layers.keys()

    def values(self) -> ValuesView[Module]:
        """Return the modules.

        Returns
        -------
        ValuesView of Module
            The modules, in the order of insertion.
        """
        return self.layers.values()

    def items(self) -> ItemsView[str, Module]:
        """Return each name with its module.

        Returns
        -------
        ItemsView of (str, Module)
            The pairs, in the order of insertion.
        """
        return self.layers.items()

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[str]:
        return iter(self.layers)

    def __getitem__(self, name: str) -> Module:
        return self.layers[name]

    def __setitem__(self, name: str, layer: Module) -> None:
        self.layers[name] = self._checked(layer)
