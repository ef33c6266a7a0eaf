"""A model as tensors and a JSON description, and back."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from thinned import nn, optim, prng
from thinned.autograd.parameter import Parameter
from thinned.kernels.matrix import Array
from thinned.settings import Configured

if TYPE_CHECKING:
    from thinned.model.model import Model

# A file can name only these, so loading it imports and runs nothing else.
_CLASSES = {
    name: kind
    for package in (nn, optim)
    for name in package.__all__
    if isinstance(kind := getattr(package, name), type)
}


class _NotBuiltInError(Exception):
    pass


def _describe(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if not isinstance(value, Configured) or _CLASSES.get(type(value).__name__) is not type(value):
        raise _NotBuiltInError
    return {"class": type(value).__name__, **{name: _describe(x) for name, x in value.settings().items()}}


def _describe_or_none(value: Any) -> Any:
    try:
        return _describe(value)
    except _NotBuiltInError:
        return None


def _build(description: Any, *first: Any) -> Any:
    if isinstance(description, list):
        return [_build(item) for item in description]
    if not isinstance(description, dict):
        return description
    settings = {name: _build(value) for name, value in description.items() if name != "class"}
    return _CLASSES[description["class"]](*first, **settings)


def _named_leaves(network: nn.Module) -> list[tuple[str, nn.Module, str, Parameter]]:
    return [
        (prefix + name, module, name, leaf)
        for prefix, module in network.named_modules()
        for name, leaf in module._members()
        if isinstance(leaf, Parameter)
    ]


def pack(model: Model) -> tuple[dict[str, Array], dict[str, Any]]:
    first_names: dict[Parameter, str] = {}
    tied = {}
    for name, _, _, leaf in _named_leaves(model.network):
        if first_names.setdefault(leaf, name) != name:
            tied[name] = first_names[leaf]
    description = {
        "kind": "Model",
        "layers": _describe_or_none(model.layers),
        "tied": tied,
        "frozen": [name for leaf, name in first_names.items() if not leaf.requires_grad],
        "loss": _describe_or_none(model.loss),
        "optimizer": _describe_or_none(model.optimizer),
        "schedule": _describe_or_none(model.schedule),
        "dropout_schedule": _describe_or_none(model.dropout_schedule),
        "epochs": model.epochs,
        "batch_size": model.batch_size,
    }
    return model.network.tensors(), description


def unpack(model_class: type[Model], tensors: dict[str, Array], description: dict[str, Any]) -> Model:
    if description["layers"] is None:
        raise ValueError(
            "This file has the weights of a model with a Module of its own. Build that model, and pass it "
            "as thinned.load(path, into=model)."
        )
    with prng.using(prng.PCG32(0)):  # layers draw weights when they are built
        network = nn.Sequential(_build(description["layers"]))
    leaves = {name: leaf for name, _, _, leaf in _named_leaves(network)}
    for name, module, attribute, leaf in _named_leaves(network):
        leaf.requires_grad = name not in description["frozen"]
        setattr(module, attribute, leaves[description["tied"].get(name, name)])
    model = model_class(network)
    model.load_state_dict(tensors)
    model.loss, model.schedule = _build(description["loss"]), _build(description["schedule"])
    model.dropout_schedule = _build(description["dropout_schedule"])
    model.optimizer = _build(description["optimizer"], network.leaves())
    model.epochs, model.batch_size = description["epochs"], description["batch_size"]
    return model
