"""A model as tensors and a JSON description, and back. docs/files.md gives the format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thinned import nn, optim, prng
from thinned.autograd.parameter import Parameter
from thinned.kernels import updates
from thinned.kernels.matrix import Array
from thinned.model.training import History, Progress
from thinned.settings import Configured, count

if TYPE_CHECKING:
    from thinned.model.model import Model

Tensors = dict[str, Array]
_CHOICES = ("loss", "optimizer", "schedule", "dropout_schedule")
_COUNTERS = ("epochs", "steps", "goal", "rows", "position")
_SECTIONS = ("optimizer/", "losses/", "best/")  # all other tensors are the state_dict
_POWERS = [updates.BETA1_POWER, updates.BETA2_POWER]
_CUSTOM = {"class": "custom"}  # stands for the user's own code, which no file holds

# A file can name only these, so loading it imports and runs nothing else.
_CLASSES = {
    name: kind
    for package in (nn, optim)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type)
}


class _CustomError(Exception):
    pass


def _describe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    ours = isinstance(value, Configured) and _CLASSES.get(type(value).__name__) is type(value)
    if not ours or "forward" in vars(value):
        raise _CustomError
    return {"class": type(value).__name__, **{name: _describe(x) for name, x in value.settings().items()}}


def _described(value: Any) -> Any:
    try:
        return _describe(value)
    except _CustomError:
        return _CUSTOM


def _build(description: Any, *first: Any) -> Any:
    if isinstance(description, list):
        return [_build(item) for item in description]
    if not isinstance(description, dict):
        return description
    settings = {name: _build(value) for name, value in description.items() if name != "class"}
    return _CLASSES[description["class"]](*first, **settings)


def _declared_size(description: Any) -> int:
    """How many weights building it would allocate, leaving out the biases."""
    if isinstance(description, list):
        return sum(map(_declared_size, description))
    if not isinstance(description, dict):
        return 0
    n_in, n_out, n = (count(name, description.get(name, 0), 0) for name in ("n_in", "n_out", "n"))
    return n_in * n_out + n + _declared_size(list(description.values()))


def _named_leaves(network: nn.Module) -> list[tuple[str, nn.Module, str, Parameter]]:
    return [
        (prefix + name, module, name, leaf)
        for prefix, module in network.named_modules()
        for name, leaf in module._members()
        if isinstance(leaf, Parameter)
    ]


def _first_names(network: nn.Module) -> dict[Parameter, str]:
    return {leaf: name for name, _, _, leaf in _named_leaves(network)[::-1]}


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Tensors) -> Tensors:
    """The reverse of `prefixed`."""
    return {name[len(prefix) + 1 :]: x for name, x in tensors.items() if name.startswith(f"{prefix}/")}


def pack(model: Model, weights_only: bool = False) -> tuple[Tensors, dict[str, Any]]:
    names, optimizer, tensors = _first_names(model.network), model.optimizer, model.network.tensors()
    description = {
        "kind": "Model",
        "layers": _described(model.layers),
        "tied": {
            name: names[leaf] for name, _, _, leaf in _named_leaves(model.network) if names[leaf] != name
        },
        "frozen": sorted(name for leaf, name in names.items() if not leaf.requires_grad),
        "trained": None
        if model.trains_all or not optimizer
        else [names[p] for p in optimizer.leaves if p in names],
        **{name: _described(getattr(model, name)) for name in _CHOICES},
        "epochs": model.epochs,
        "batch_size": model.batch_size,
        "progress": None,
    }
    if weights_only:
        return tensors, description
    for leaf, (settings, *moments) in optimizer.states.items() if optimizer else ():
        if leaf in names:
            state = {str(k): np.asarray(leaf.as_array(moment)) for k, moment in enumerate(moments)}
            tensors |= prefixed(f"optimizer/{names[leaf]}", {**state, "powers": settings.memory[0, _POWERS]})
    progress = model.progress
    losses = {
        "sum": progress.loss_sum,
        "training": progress.history.loss,
        "validation": progress.history.val_loss,
    }
    tensors |= prefixed("losses", {name: np.array(values, np.float64) for name, values in losses.items()})
    description["progress"] = {
        **{name: getattr(progress, name) for name in (*_COUNTERS, "unfinished", "shuffled_from")},
        "best_epoch": progress.history.best_epoch,
        "generator": prng.get_state(),
    }
    return tensors | prefixed("best", progress.best_weights), description


def rebuild(model_class: type[Model], tensors: Tensors, description: dict[str, Any]) -> Model:
    """The model with its settings, and without its weights."""
    if description["layers"] == _CUSTOM:
        raise ValueError(
            "This file has the weights of a model with a Module of its own. Build that model, and pass it "
            "as thinned.load(path, into=model)."
        )
    if _declared_size(description["layers"]) > sum(x.size for x in tensors.values()):
        raise ValueError("The file is damaged: its layers are larger than the weights that it holds.")
    with prng.using(prng.PCG32(0)):  # layers draw weights when they are built
        network = nn.Sequential(_build(description["layers"]))
    leaves, frozen = {name: leaf for name, _, _, leaf in _named_leaves(network)}, set(description["frozen"])
    for name, module, attribute, leaf in _named_leaves(network):
        leaf.requires_grad = name not in frozen
        setattr(module, attribute, leaves[description["tied"].get(name, name)])
    model = model_class(network)
    loss, optimizer, schedule, dropout_schedule = choices = [description[name] for name in _CHOICES]
    if optimizer is None or _CUSTOM in choices:  # it must not go on training in another way than before
        model.loss = None if loss == _CUSTOM else _build(loss)
        return model
    trained = (
        network.leaves() if description["trained"] is None else [leaves[n] for n in description["trained"]]
    )
    lengths = {name: description[name] for name in ("epochs", "batch_size")}
    schedules = {"schedule": _build(schedule), "dropout_schedule": _build(dropout_schedule)}
    model.compile(_build(optimizer, trained), _build(loss), **lengths, **schedules)
    model.trains_all = description["trained"] is None
    return model


def restore(model: Model, tensors: Tensors, description: dict[str, Any]) -> None:
    """Give a model the file's weights and, if it has the same kind of optimiser, the state of its training."""
    model.load_state_dict({name: x for name, x in tensors.items() if not name.startswith(_SECTIONS)})
    saved, optimizer = description["progress"], model.optimizer
    if (
        not saved
        or not optimizer
        or _described(optimizer)["class"] != (description["optimizer"] or {}).get("class")
    ):
        return
    optimizer.states = {}
    for leaf, name in _first_names(model.network).items():
        if (powers := tensors.get(f"optimizer/{name}/powers")) is not None:
            settings, *moments = optimizer.state(leaf)
            settings.memory[0, _POWERS] = powers
            for k, moment in enumerate(moments):
                leaf.as_array(moment)[...] = tensors.get(f"optimizer/{name}/{k}", 0)
    losses = section("losses", tensors)
    best_epoch = None if saved["best_epoch"] is None else count("best_epoch", saved["best_epoch"], 0)
    model.progress = Progress(
        **{name: count(name, saved[name], 0) for name in _COUNTERS},
        unfinished=bool(saved["unfinished"]),
        loss_sum=float(losses["sum"]),
        shuffled_from=saved["shuffled_from"] and tuple(saved["shuffled_from"]),
        history=History(
            list(map(float, losses["training"])), list(map(float, losses["validation"])), best_epoch
        ),
        best_weights=section("best", tensors),
    )
    model.forget_recordings()
