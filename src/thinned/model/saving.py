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
_LARGEST = 2**63 - 1  # kernels count in int64


def _classes(package: Any, *bases: type) -> dict[str, type]:
    kinds = (getattr(package, name) for name in package.__all__)
    abstract = nn.Module, nn.Stochastic, nn.Loss, optim.Optimizer
    return {
        k.__name__: k for k in kinds if isinstance(k, type) and issubclass(k, bases) and k not in abstract
    }


# A file can name only these, so loading it imports and runs nothing else.
_LAYERS, _LOSSES = _classes(nn, nn.Module), _classes(nn, nn.Loss)
_OPTIMIZERS = _classes(optim, optim.Optimizer)
_SCHEDULES = {name: kind for name, kind in _classes(optim, Configured).items() if name not in _OPTIMIZERS}
_CLASSES = _LAYERS | _LOSSES | _OPTIMIZERS | _SCHEDULES


class UnsuitedError(ValueError):
    """The file may be sound, but it does not suit the call."""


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


def require(holds: object, fault: str) -> None:
    """`thinned.load` puts the file's name before the fault."""
    if not holds:
        raise ValueError(fault)


def _build(description: Any, classes: dict[str, type], *first: Any) -> Any:
    """An object of one of the classes. Any object among its settings is of one of them too."""

    def setting(value: Any) -> Any:
        if isinstance(value, list):
            return [setting(item) for item in value]
        require(not isinstance(value, int) or abs(value) <= _LARGEST, "a setting is too large")
        return _build(value, classes) if isinstance(value, dict) else value

    name = description["class"]
    require(name in classes, f"it names the class {name!r:.80}, where this release knows no such class")
    built = classes[name](*first, **{k: setting(value) for k, value in description.items() if k != "class"})
    if isinstance(built, optim.Warmup):
        require(built.then is None or callable(built.then), "its Warmup is not followed by a schedule")
    return built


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


def _network(tensors: Tensors, description: dict[str, Any]) -> nn.Sequential:
    if description["layers"] == _CUSTOM:
        raise UnsuitedError(
            "This file has the weights of a model with a Module of its own. Build that model, and pass it "
            "as thinned.load(path, into=model)."
        )
    held = sum(x.size for x in tensors.values())
    require(_declared_size(description["layers"]) <= held, "its layers are larger than its weights")
    with prng.using(prng.PCG32(0)):  # layers draw weights when they are built
        network = nn.Sequential(_build(layer, _LAYERS) for layer in description["layers"])
    leaves, frozen = {name: leaf for name, _, _, leaf in _named_leaves(network)}, set(description["frozen"])
    for name, module, attribute, leaf in _named_leaves(network):
        leaf.requires_grad = name not in frozen
        shared = leaves[description["tied"].get(name, name)]
        require(shared.shape == leaf.shape, f"{name} is tied to a tensor of another shape")
        setattr(module, attribute, shared)
    counters: dict[Parameter, Any] = {}  # a layer that was used twice comes back as two that share all
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            module._batches = counters.setdefault(module.running_mean, module._batches)
    return network


def rebuild(model_class: type[Model], tensors: Tensors, description: dict[str, Any]) -> Model:
    """The model with its settings, and without its weights."""
    model = model_class(network := _network(tensors, description))
    loss, optimizer, *_ = choices = [description[name] for name in _CHOICES]
    model.loss = None if loss in (None, _CUSTOM) else _build(loss, _LOSSES)
    if optimizer is None or _CUSTOM in choices:  # it must not go on training in another way than before
        return model
    leaves, trained = {name: leaf for name, _, _, leaf in _named_leaves(network)}, description["trained"]
    options = {name: description[name] for name in ("epochs", "batch_size")}
    for name in ("schedule", "dropout_schedule"):
        options[name] = None if description[name] is None else _build(description[name], _SCHEDULES)
    chosen = network.leaves() if trained is None else [leaves[name] for name in trained]
    model.compile(_build(optimizer, _OPTIMIZERS, chosen), _build(loss, _LOSSES), **options)
    model.trains_all = trained is None
    return model


def generator_state(words: Any) -> prng.State:
    """Checked."""
    (generator := prng.PCG32(0)).set_state(words)
    return generator.get_state()


def _layout(tensors: Tensors) -> dict[str, Any]:
    return {name: (x.shape, x.dtype) for name, x in tensors.items()}


def _progress(saved: dict[str, Any], tensors: Tensors, weights: Tensors) -> Progress:
    losses = section("losses", tensors)
    loss, val_loss = ([float(x) for x in losses[name].tolist()] for name in ("training", "validation"))
    best = None if saved["best_epoch"] is None else count("best_epoch", saved["best_epoch"], 0)
    p = Progress(
        **{name: count(name, saved[name], 0) for name in _COUNTERS},
        unfinished=bool(saved["unfinished"]),
        loss_sum=float(losses["sum"].item()),
        shuffled_from=None if saved["shuffled_from"] is None else generator_state(saved["shuffled_from"]),
        history=History(loss, val_loss, best),
        best_weights=section("best", tensors),
    )
    require(
        len(val_loss) <= len(loss) <= p.epochs <= min(p.goal, p.steps)
        and p.position <= (p.rows if p.unfinished else 0)
        and (best < len(val_loss) if best is not None else not val_loss and not p.best_weights)
        and max(p.steps, p.rows) <= _LARGEST,
        "its counts of epochs, steps and rows contradict each other",
    )
    require(not p.best_weights or _layout(p.best_weights) == _layout(weights), "its best weights do not fit")
    return p


def _optimizer_states(tensors: Tensors, weights: Tensors) -> dict[str, Tensors]:
    """By parameter: its "powers", and its moments "0" and "1" as far as the rule has them."""
    states: dict[str, Tensors] = {}
    for key, x in section("optimizer", tensors).items():
        name, _, part = key.rpartition("/")
        if part == "powers":
            fits = x.shape == (2,) and x.dtype == np.float64 and bool(((x >= 0) & (x <= 1)).all())
        else:
            fits = x.shape == weights[name].shape and x.dtype == np.float32
        require(fits and f"optimizer/{name}/powers" in tensors, f"its optimiser's {key} does not fit")
        states.setdefault(name, {})[part] = x
    return states


def can_resume(model: Model, description: dict[str, Any]) -> bool:
    """Whether the model has the kind of optimiser whose state the file holds."""
    saved = description["optimizer"]
    return bool(saved and model.optimizer and _described(model.optimizer)["class"] == saved["class"])


def restore(model: Model, tensors: Tensors, description: dict[str, Any]) -> None:
    """Give a model the file's weights and, if it can resume, the state of its training; or change nothing."""
    weights = {name: x for name, x in tensors.items() if not name.startswith(_SECTIONS)}
    progress = description["progress"] and _progress(description["progress"], tensors, weights)
    states, resumable = _optimizer_states(tensors, weights), can_resume(model, description)
    model.load_state_dict(weights)
    if not (progress and resumable and model.optimizer):
        return
    model.optimizer.states, model.progress = {}, progress
    for leaf, name in _first_names(model.network).items():
        if name in states:
            settings, *moments = model.optimizer.state(leaf)
            settings.memory[0, _POWERS] = states[name]["powers"]
            for k, moment in enumerate(moments):
                leaf.as_array(moment)[...] = states[name].get(str(k), 0)
    model.forget_recordings()
