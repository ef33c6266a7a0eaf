"""The base of all layers."""

from __future__ import annotations

import textwrap
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.context import TRAINING, Mode, context
from thinned.autograd.parameter import Parameter
from thinned.autograd.variable import Operand, Variable, as_variable
from thinned.kernels.matrix import Array
from thinned.nn.lacking import MODULE_MEMBERS, Lacking
from thinned.nn.noise import Noise
from thinned.settings import Configured, count

MAX_DEPTH = 50  # of modules inside modules; calls, copies and files all recurse through them
MAX_UNITS = 1 << 24  # indices of units travel as float32
MAX_WEIGHTS = 500_000_000  # in one layer; with Adam's state they take 6 GB

Units = (
    int | slice | range | list[int] | tuple[int, ...] | set[int] | Array
)  # an index into a layer's outputs


_Member = TypeVar("_Member")


def _once(named: Iterable[tuple[str, _Member]]) -> list[tuple[str, _Member]]:
    """A member that is shared keeps only its first name."""
    first: dict[int, tuple[str, _Member]] = {}
    for name, member in named:
        first.setdefault(id(member), (name, member))
    return list(first.values())


class Ablation(NamedTuple):
    """What `ablate` has switched off in a layer."""

    bypassed: bool = False
    units: tuple[Units, ...] = ()  # indices into its outputs
    weights: Array | None = None  # 0 for those that are off

    def joined(self, other: Ablation) -> Ablation:
        masks = [x for x in (self.weights, other.weights) if x is not None]
        weights = np.prod(masks, axis=0) if masks else None
        return Ablation(self.bypassed or other.bypassed, self.units + other.units, weights)

    def silenced(self, x: Variable) -> Variable:
        kept = np.ones(x.dims[-1:] or 1, np.float32)
        for units in self.units:
            try:
                kept[list(units) if isinstance(units, tuple | set | range) else units] = 0
            except IndexError:
                raise ValueError(f"units={units!r} does not index a layer of {len(kept)} units.") from None
        return Noise(mask=Variable.owning(kept)).on(x)


class _Edits:
    count = 0  # of the attributes that were set, on any module


EDITS = _Edits()


class _Answer(int):
    """True or false, whether or not it is called."""

    def __call__(self) -> bool:
        return bool(self)

    def __repr__(self) -> str:
        return repr(bool(self))


# What `training` is in sampling. It is false, and yet `functional.dropout` knows to drop.
WHILE_SAMPLING: Any = _Answer(False)
# By network: the count of edits when its modules were listed, and their ids.
_LISTED: weakref.WeakKeyDictionary[Module, tuple[int, set[int]]] = weakref.WeakKeyDictionary()


def _is_inside(module: Module, network: Module) -> bool:
    edits, ids = _LISTED.get(network, (-1, set()))
    if edits != EDITS.count or id(module) not in ids:  # a list can grow without an edit
        ids = set(map(id, network.modules()))
        _LISTED[network] = EDITS.count, ids
    return id(module) in ids


def _one_of_several(x: Any) -> object:
    is_real = isinstance(x, np.ndarray) and x.dtype.kind == "f"
    return as_variable(x) if is_real or hasattr(x, "tocsr") else x


class Module(Configured):
    """The base class of all layers. Subclasses write `forward`.

    Attributes that are modules, parameters, buffers from `create_leaf`, or lists, tuples and dicts of them
    are found and saved. Leaves with `requires_grad` are trained.

    A class may set `pure = True` if its `forward` depends only on its arguments and attributes, and
    changes nothing. A `Model` then need not call it at every step. Subclasses do not inherit that.

    Attributes
    ----------
    pure : bool
        Whether the class declares that a `Model` need not call its `forward` at every step.
    mode : Mode
        The mode of the `Model` call that it follows, or else its own.
    training : bool
        Whether `mode` is training.
    is_training : bool
        Whether `mode` is training. `self.is_training()` and `self.is_training` both tell.

    Raises
    ------
    TypeError
        `forward` returns an array or None, and not a Variable.

    Examples
    --------
    >>> class Gain(nn.Module):
    ...     def __init__(self):
    ...         self.gain = autograd.create_leaf([2.0], requires_grad=True)
    ...
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> Gain()([1.0, 2.0]).data
    array([2., 4.], dtype=float32)
    >>> list(Gain().state_dict())
    ['gain']
    """

    pure: ClassVar[bool] = False
    keeps_units: ClassVar[bool] = False  # whether output j is still unit j, so that its ablation goes on
    _mode: Mode | None = None  # until the user chooses one

    def __init_subclass__(cls) -> None:
        cls.pure = vars(cls).get("pure", False)

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{type(self).__name__}.{name} is a parameter or buffer, and a {type(value).__name__} in its "
                f"place would be neither trained nor saved. To set its values, assign to {name}.data."
            )
        super().__setattr__(name, value)
        EDITS.count += 1

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        EDITS.count += 1

    def forward(self, x: Variable) -> Any:
        """Compute the layer's output. Call the layer itself, and not this method.

        Parameters
        ----------
        x : Variable
            The input.

        Returns
        -------
        Variable or tuple of Variable
            The output.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a forward(self, x) method.")

    def _argument(self, x: Operand) -> Operand:
        return as_variable(x)

    def __call__(self, x: Any, *more: Any, **options: Any) -> Any:
        """One argument becomes a Variable. Of several, arrays of integers stay as they are."""
        if type(x) is Variable and not (more or options or context.ablations):  # the usual call, kept short
            result = self.forward(x)
            return result if type(result) is Variable else self._checked_output(result)
        if more:
            x = x if isinstance(x, np.ndarray) and x.dtype.kind in "iu" else self._argument(x)
            more = tuple(map(_one_of_several, more))
        elif not isinstance(x, Variable):
            x = self._argument(x)
        ablation = context.ablations.get(self)
        if ablation and ablation.bypassed:
            result = (x, *more) if more else x
        else:
            result = self._checked_output(self.forward(x, *more, **options))
        return ablation.silenced(result) if ablation and ablation.units else result

    def _checked_output(self, result: Any) -> Any:
        if result is None or isinstance(result, np.ndarray):
            raise TypeError(
                f"{type(self).__name__}.forward returned {type(result).__name__}, which has no gradient. "
                "Return a Variable: compute with x and not x.data, or use autograd.operation."
            )
        return result

    def children(self) -> Iterable[Module]:
        """Return the modules directly inside it.

        Returns
        -------
        iterable of Module
            The immediate children.
        """
        return [member for _, member in self._members() if isinstance(member, Module)]

    def _members(self) -> Iterator[tuple[str, Module | Parameter]]:
        pending = list(vars(self).items())[::-1]
        while pending:
            name, value = pending.pop()
            if isinstance(value, Module | Parameter):
                yield name, value
            elif isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                pending += [(f"{name}.{key}", item) for key, item in items][::-1]

    def named_children(self) -> list[tuple[str, Module]]:
        """Return the modules directly inside it, with their names.

        Returns
        -------
        list of (str, Module)
            Each immediate child once, after its name.
        """
        return _once((name, member) for name, member in self._members() if isinstance(member, Module))

    def prefixed_modules(
        self, prefix: str = "", above: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all inside it, once for each use, with the prefix of `state_dict`."""
        if len(above) > MAX_DEPTH:
            raise ValueError(
                f"Modules are nested over the limit of {MAX_DEPTH} levels. Put them side by side in one list."
            )
        yield prefix, self
        for name, member in self._members():
            if isinstance(member, Module) and member not in (*above, self):
                yield from member.prefixed_modules(f"{prefix}{name}.", (*above, self))

    def named_modules(self) -> list[tuple[str, Module]]:
        """Return this module and all inside it, with their names.

        Returns
        -------
        list of (str, Module)
            Each module once, after its dotted name.
        """
        return _once((prefix.removesuffix("."), module) for prefix, module in self.prefixed_modules())

    def modules(self) -> list[Module]:
        """Return this module and all inside it.

        Returns
        -------
        list of Module
            Each module once.
        """
        return list(dict.fromkeys(module for _, module in self.prefixed_modules()))

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call a function on all modules inside this one and then on this one, children first.

        Parameters
        ----------
        fn : callable
            The function, which takes a module.

        Returns
        -------
        Self
            This module.
        """
        seen = set()

        def visit(module: Module) -> None:
            seen.add(module)
            for child in module.children():
                if child not in seen:
                    visit(child)
            fn(module)

        visit(self)
        return self

    def _named_leaves(self) -> list[tuple[str, Parameter]]:
        return _once(
            (prefix + name, member)
            for prefix, module in self.prefixed_modules()
            for name, member in module._members()
            if isinstance(member, Parameter)
        )

    def leaves(self) -> list[Parameter]:
        """Parameters and buffers, such as running statistics, each once."""
        return [leaf for _, leaf in self._named_leaves()]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Return the parameters with their names.

        Returns
        -------
        list of (str, Parameter)
            Each parameter once, after its name in `state_dict`.
        """
        return [(name, leaf) for name, leaf in self._named_leaves() if not leaf.is_buffer]

    def parameters(self) -> list[Parameter]:
        """Return the parameters of this module and of all inside it.

        Returns
        -------
        list of Parameter
            Each parameter once. Frozen ones are among them, and buffers are not.
        """
        return [leaf for _, leaf in self.named_parameters()]

    def num_parameters(self) -> int:
        """Count the trainable parameters.

        Returns
        -------
        int
            The number of elements that training changes.
        """
        return sum(parameter.size for parameter in self.parameters() if parameter.requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze all its parameters.

        Parameters
        ----------
        requires_grad : bool, default=True
            Whether the parameters are trained. False freezes them.

        Returns
        -------
        Self
            This module.
        """
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradient of each parameter.

        Parameters
        ----------
        set_to_none : bool, default=True
            Whether to remove the gradient. With False an existing gradient becomes zeros, on which optimisers
            still step.
        """
        for parameter in self.parameters():
            parameter.zero_grad(set_to_none)

    def _set_mode(self, mode: Mode) -> Self:
        for module in self.modules():
            module._mode = mode
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch this module and all inside it to training or to evaluation.

        Parameters
        ----------
        mode : bool, default=True
            True selects training, and False selects evaluation.

        Returns
        -------
        Self
            This module.
        """
        self._set_mode(Mode.TRAINING if mode else Mode.EVALUATION)
        for module in self.modules()[:0:-1]:
            if type(module).train is not Module.train:  # it may keep a part of itself frozen
                module.train(mode)
        return self

    def eval(self) -> Self:
        """Switch this module and all inside it to evaluation.

        Returns
        -------
        Self
            This module.
        """
        self.train(False)
        return self

    def sampling(self) -> Self:
        """Switch this module and all inside it to sampling: one mask for all rows, and frozen statistics.

        Returns
        -------
        Self
            This module.
        """
        return self._set_mode(Mode.SAMPLING)

    def _follows_model(self) -> bool:
        """Return whether a `Model` call is running in this thread, and decides this module's mode.

        It does for its own modules, and for those that nobody has put in a mode, such as a layer that
        `forward` builds. So a teacher in evaluation mode stays in it.
        """
        if context.mode is None:
            return False
        if self._mode is None or context.network is None:
            return True
        return _is_inside(self, context.network)

    @property
    def mode(self) -> Mode:
        """The mode of the `Model` call that it follows, or else its own."""
        if self._mode is None or self._follows_model():
            return context.mode or TRAINING
        return self._mode

    @property
    def training(self) -> bool:
        """Whether `mode` is training."""
        mode = self.mode
        return WHILE_SAMPLING if mode is Mode.SAMPLING else mode is Mode.TRAINING

    @training.setter
    def training(self, on: bool) -> None:
        self._mode = Mode.TRAINING if on else Mode.EVALUATION

    @property
    def is_training(self) -> _Answer:
        """Whether `mode` is training. `self.is_training()` and `self.is_training` both tell."""
        mode = self.mode
        return WHILE_SAMPLING if mode is Mode.SAMPLING else _Answer(mode is Mode.TRAINING)

    def _own_state(self) -> dict[str, Parameter | Array]:
        return {name: x for name, x in self._members() if isinstance(x, Parameter)}

    def live_state(self) -> dict[str, Parameter | Array]:
        """Return the leaf or the array that holds each entry of `state_dict`."""
        return {
            prefix + name: x
            for prefix, module in self.prefixed_modules()
            for name, x in module._own_state().items()
        }

    def tensors(self) -> dict[str, Array]:
        """Return `state_dict` as views, not copies."""
        state = self.live_state()
        return {name: np.asarray(x.data) if isinstance(x, Parameter) else x for name, x in state.items()}

    def state_dict(self) -> dict[str, Array]:
        """Return copies of the weights and buffers.

        Returns
        -------
        dict of str to ndarray
            The arrays, named and shaped as in PyTorch.
        """
        return {name: tensor.copy() for name, tensor in self.tensors().items()}

    def check_state(self, state: Mapping[str, ArrayLike]) -> None:
        """Raise ValueError unless the names and shapes are those of `state_dict`."""
        own = self.tensors()
        given = {name: np.asarray(value) for name, value in state.items()}
        faults = [
            f"{name} is not in this model; given {given[name].shape}" for name in given if name not in own
        ]
        for name, tensor in own.items():
            if name not in given:
                faults.append(f"{name} is missing; expected {tensor.shape}")
            elif given[name].shape != tensor.shape:
                faults.append(f"{name} has shape {given[name].shape}; expected {tensor.shape}")
            elif given[name].dtype.kind not in "iuf":
                faults.append(f"{name} holds {given[name].dtype}; expected numbers")
        if faults:
            raise ValueError("The state does not fit this model:\n  " + "\n  ".join(faults))

    def load_state_dict(self, state: Mapping[str, ArrayLike]) -> None:
        """Load the values of a `state_dict`.

        Parameters
        ----------
        state : dict of str to array-like
            The arrays by name, as `state_dict` returns them.

        Raises
        ------
        ValueError
            A name or a shape is wrong. Nothing has changed then.
        """
        self.check_state(state)
        for name, tensor in self.tensors().items():
            tensor[...] = np.asarray(state[name])
        for leaf in self.leaves():
            leaf.clear_padding()

    def is_pure(self) -> bool:
        """Return whether it and all its submodules are `pure`, and run their class's own `forward`."""
        return self.pure and "forward" not in vars(self) and all(child.is_pure() for child in self.children())

    def __repr__(self) -> str:
        children = [f"({name}): {member!r}" for name, member in self._members() if isinstance(member, Module)]
        if not children:
            return super().__repr__()
        own = [f"{k}={v!r}" for k, v in self.settings().items() if isinstance(v, float | str)]
        return f"{type(self).__name__}(\n" + textwrap.indent("\n".join(own + children), "  ") + "\n)"


for _name in MODULE_MEMBERS:
    setattr(Module, _name, Lacking(_name))


def checked_depth(layer: Module, parent: Module) -> Module:
    """Return the layer, or raise if it would be nested too deep inside the parent."""
    list(layer.prefixed_modules(above=(parent,)))
    return layer


def unit_count(name: str, value: object) -> int:
    if (n := count(name, value)) > MAX_UNITS:
        raise ValueError(f"{name} is {n:,}, over the limit of {MAX_UNITS:,} units. Narrow the layer.")
    return n


def check_width(layer: Module, x: Variable, width: int) -> None:
    if not x.dims or x.dims[-1] != width:
        got = x.dims[-1] if x.dims else "a single number"
        raise ValueError(
            f"{layer!r} takes {width} columns, but its input has {got}. "
            "Make it match the data's columns, or the width of the layer before it."
        )


def one_each(layer: Module, leaf: object, width: int) -> Parameter:
    """Check that a leaf has a number for each unit. Users can replace it, and kernels trust its size."""
    if type(leaf) is not Parameter or leaf.dims != (width,):
        raise ValueError(
            f"{layer!r} needs parameters of shape ({width},). To set their values, assign to .data."
        )
    return leaf
