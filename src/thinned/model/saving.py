"""A model as tensors and a JSON description, and back. docs/files.md gives the format."""

from __future__ import annotations

import copy
import errno
import json
import os
from collections.abc import Collection
from typing import TypeVar

import numpy as np

from thinned import nn, optim, prng
from thinned.autograd.lag import Lag
from thinned.autograd.parameter import Parameter
from thinned.kernels import updates
from thinned.kernels.matrix import Matrix
from thinned.model import descriptions
from thinned.model.descriptions import (
    CUSTOM,
    LARGEST,
    Description,
    build,
    described,
    missing,
)
from thinned.model.progress import History, Progress, RunArguments
from thinned.model.state import ModelState
from thinned.optim.averaging import Average
from thinned.optim.optimizer import Group
from thinned.serialization import container
from thinned.serialization.codec import ANY, COUNT, FLAG, Converted, Field, Nullable, Record
from thinned.serialization.container import Tensors, UnsuitedError, prefixed, require, section
from thinned.settings import count, number

_Model = TypeVar("_Model", bound=ModelState)
_CHOICES = {
    "loss": descriptions.LOSSES,
    "optimizer": descriptions.OPTIMIZERS,
    "schedule": descriptions.SCHEDULES,
    "dropout_schedule": descriptions.SCHEDULES,
}
_SECTIONS = ("optimizer/", "lag/", "average/", "losses/", "best/")  # all other tensors are the state_dict


def generator_at(state: prng.State) -> prng.PCG32:
    """Return a generator in a saved state, which it checks."""
    generator = prng.PCG32(0)
    generator.set_state(state)
    return generator


_GENERATOR_STATE = Converted(ANY, tuple, lambda state: generator_at(state).get_state())
_RUN_ARGUMENTS = Record(
    RunArguments,
    Field("shuffle", "shuffle", FLAG),
    Field("patience", "patience", Nullable(COUNT)),
    Field("validated", "validated", FLAG),
    Field("training_checksum", "training_checksum", Nullable(COUNT)),
    Field("validation_checksum", "validation_checksum", Nullable(COUNT)),
)
# The losses and the best weights of a `Progress` are among the tensors.
_PROGRESS = Record(
    Progress,
    Field("epochs", "epochs", COUNT),
    Field("steps", "steps", COUNT),
    Field("goal", "goal", COUNT),
    Field("rows", "rows", COUNT),
    Field("position", "position", COUNT),
    Field("unfinished", "unfinished", FLAG),
    Field("shuffled_from", "shuffled_from", Nullable(_GENERATOR_STATE)),
    Field("terms", "arguments", Nullable(_RUN_ARGUMENTS)),
)


def _declared_size(description: object) -> int:
    """Return the number of weights that building it would allocate, without the biases."""
    if isinstance(description, list):
        return sum(map(_declared_size, description))
    if not isinstance(description, dict):
        return 0
    n_in, n_out, n = (count(name, description.get(name, 0), 0) for name in ("n_in", "n_out", "n"))
    return (
        n_in * n_out
        + n * count("width", description.get("width", 1))
        + _declared_size(list(description.values()))
    )


def _named_leaves(network: nn.Module) -> list[tuple[str, nn.Module, str, Parameter]]:
    return [
        (prefix + name, module, name, leaf)
        for prefix, module in network.prefixed_modules()
        for name, leaf in module._members()
        if isinstance(leaf, Parameter)
    ]


def _first_names(network: nn.Module) -> dict[Parameter, str]:
    return {leaf: name for name, _, _, leaf in _named_leaves(network)[::-1]}


def pack(model: ModelState, weights_only: bool = False) -> tuple[Tensors, Description]:
    """Return the model's tensors and description. They have passed through the code that `load` runs."""
    tensors, description = _state(model, weights_only)
    try:
        _check(tensors, description)
    except container.FAULTS as error:
        raise ValueError(f"This model cannot be saved, since it could not be loaded again: {error}") from None
    return tensors, description


def _check(tensors: Tensors, description: Description) -> None:
    # Layers of the user's own are not built, but the optimiser is.
    groups = [{**group, "params": [Parameter([0.0])]} for group in description["groups"] or [{}]]
    if description["layers"] != CUSTOM:
        network = _network(tensors, description)
        network.check_state(_weights(tensors))
        groups = _groups(network, description)
    _choices(description, groups)
    _training_state(tensors, description)


def _group(group: Group, names: dict[Parameter, str]) -> Description:
    own = {name: described(value) for name, value in group.items() if name != "params"}
    return {**own, "params": [names[leaf] for leaf in group["params"] if leaf in names]}


def _state(model: ModelState, weights_only: bool) -> tuple[Tensors, Description]:
    names = _first_names(model.network)
    tensors = model.network.tensors()
    progress = copy.copy(model.progress)
    if not progress.best_weights_fit(tensors):
        progress.forget_best()
    model.adopt_new_layers()
    optimizer = model.optimizer
    if optimizer and names.keys().isdisjoint(optimizer.leaves):  # all its layers were replaced
        optimizer = None
    description = {
        "kind": "Model",
        "layers": described(model.layers),
        "tied": {
            name: names[leaf] for name, _, _, leaf in _named_leaves(model.network) if names[leaf] != name
        },
        "frozen": sorted(name for leaf, name in names.items() if not leaf.requires_grad),
        "loss": described(model.loss),
        "schedule": described(model.schedule),
        "dropout_schedule": described(model.dropout_schedule),
        "optimizer": described(optimizer),
        "groups": None
        if model.trains_all or not optimizer
        else [_group(g, names) for g in optimizer.param_groups],
        "epochs": described(model.epochs),
        "batch_size": described(model.batch_size),
        "consistency": described(model.consistency),
        "progress": None,
    }
    if weights_only:
        return tensors, description
    for leaf, (settings, *moments) in optimizer.states.items() if optimizer else ():
        if leaf in names:
            leaf.absorb_into_state()
            state = {str(k): np.asarray(leaf.as_array(moment)) for k, moment in enumerate(moments)}
            tensors |= prefixed(
                f"optimizer/{names[leaf]}", {**state, "powers": settings.memory[0, updates.POWERS]}
            )
            if optimizer and leaf in optimizer.averages:
                power = settings.memory[0, [updates.AVERAGE_POWER]]
                tensors |= prefixed(
                    f"average/{names[leaf]}", {**optimizer.averages[leaf].tensors(leaf), "power": power}
                )
            if leaf.lag and leaf.lag.settings is settings:
                tensors |= prefixed(f"lag/{names[leaf]}", leaf.lag.tensors())
    losses = {
        "sum": progress.loss_sum,
        "training": progress.history.loss,
        "validation": progress.history.val_loss,
    }
    tensors |= prefixed("losses", {name: np.array(values, np.float64) for name, values in losses.items()})
    description["progress"] = {
        **_PROGRESS.encode(progress),
        "best_epoch": progress.history.best_epoch,
        "generator": prng.get_state(),
    }
    return tensors | prefixed("best", dict(progress.best_weights)), description


def _network(tensors: Tensors, description: Description) -> nn.Sequential:
    if description["layers"] == CUSTOM:
        raise UnsuitedError(
            "This file has the weights of a model with a Module of its own. Build that model, and pass it "
            "as thinned.load(path, into=model)."
        )
    if lacking := missing(description["layers"], descriptions.LAYERS):
        raise UnsuitedError(
            f"This file needs {lacking}, and no file holds code. Import or define it first, or build the "
            "model and pass it as thinned.load(path, into=model)."
        )
    held = sum(x.size for x in tensors.values())
    require(_declared_size(description["layers"]) <= held, "its layers are larger than its weights")
    network = nn.Sequential(build(layer, descriptions.LAYERS) for layer in description["layers"])
    leaves = {name: leaf for name, _, _, leaf in _named_leaves(network)}
    frozen = set(description["frozen"])
    for name, module, attribute, leaf in _named_leaves(network):
        leaf.requires_grad = name not in frozen
        shared = leaves[description["tied"].get(name, name)]
        require(shared.shape == leaf.shape, f"{name} is tied to a tensor of another shape")
        setattr(module, attribute, shared)
    counters: dict[Parameter, Matrix] = {}  # a layer that was used twice comes back as two that share all
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            module._batches = counters.setdefault(module.running_mean, module._batches)
    return network


def _groups(network: nn.Module, description: Description) -> list[Description]:
    groups = description["groups"]
    if groups is None:
        return [{"params": network.leaves()}]
    leaves = {name: leaf for name, _, _, leaf in _named_leaves(network)}
    return [{**group, "params": [leaves[name] for name in group["params"]]} for group in groups]


def _choices(description: Description, groups: list[Description]) -> Description:
    """Return the attributes of a model that `compile` sets. Code that this program lacks becomes None."""

    def built(name: str, *first: object) -> object:
        is_there = description[name] is not None and not missing(description[name], _CHOICES[name])
        return build(description[name], _CHOICES[name], *first) if is_there else None

    return {
        "loss": built("loss"),
        "optimizer": built("optimizer", groups),
        "schedule": built("schedule"),
        "dropout_schedule": built("dropout_schedule"),
        "epochs": count("epochs", description["epochs"], 0),
        "batch_size": count("batch_size", description["batch_size"]),
        "consistency": number("consistency", description["consistency"], 0),
        "trains_all": description["groups"] is None,
    }


def rebuild(model_class: type[_Model], tensors: Tensors, description: Description) -> _Model:
    """Return the model with its settings, and without its weights."""
    network = _network(tensors, description)
    model = model_class(network)
    vars(model).update(_choices(description, _groups(network, description)))
    if any(missing(description[name], family) for name, family in _CHOICES.items()):
        model.optimizer = None  # it must not go on training in another way than before
    return model


def _progress(saved: Description, tensors: Tensors, weights: Tensors) -> Progress:
    losses = section("losses", tensors)
    loss, val_loss = ([float(x) for x in losses[name].tolist()] for name in ("training", "validation"))
    best = None if saved["best_epoch"] is None else count("best_epoch", saved["best_epoch"], 0)
    progress: Progress = _PROGRESS.decode(saved, "progress", {})
    progress.loss_sum = float(losses["sum"].item())
    progress.history = History(loss, val_loss, best)
    progress.best_weights = section("best", tensors)
    require(
        len(val_loss) <= len(loss) <= progress.epochs <= min(progress.goal, progress.steps)
        and progress.position <= (progress.rows if progress.unfinished else 0)
        and (best < len(val_loss) if best is not None else not progress.best_weights)
        and max(progress.steps, progress.rows) <= LARGEST,
        "its counts of epochs, steps and rows contradict each other",
    )
    require(progress.best_weights_fit(weights), "its best weights do not fit")
    return progress


def _optimizer_states(tensors: Tensors, weights: Tensors) -> dict[str, Tensors]:
    """Return each parameter's "powers", and its moments "0" and "1" if the rule has them."""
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


def _weights(tensors: Tensors) -> Tensors:
    return {name: x for name, x in tensors.items() if not name.startswith(_SECTIONS)}


def _training_state(tensors: Tensors, description: Description) -> tuple[Progress | None, dict[str, Tensors]]:
    weights = _weights(tensors)
    progress = _progress(description["progress"], tensors, weights) if description["progress"] else None
    for key, x in section("average", tensors).items():
        name, _, part = key.rpartition("/")
        fits = x.shape == (1,) and 0 <= x[0] < 1 if part == "power" else x.shape == weights[name].shape
        is_whole = all(f"average/{name}/{each}" in tensors for each in ("weights", "power"))
        require(fits and is_whole, f"its average of {name} does not fit")
    return progress, _optimizer_states(tensors, weights)


def place_in_run(description: Description) -> str:
    """Return a key that distinguishes this moment of a run from any other."""
    return json.dumps(description.get("progress"), sort_keys=True)


def check_replaceable(path: str | os.PathLike[str], own_places: Collection[str]) -> None:
    """Refuse a checkpoint's path if it holds an unfinished run that the model did not come from."""
    try:
        description = container.read(path)[1] if os.path.isfile(path) else {}
    except container.NewerFileError:
        raise
    except ValueError:  # a file that no release opens holds no run
        return
    progress = description.get("progress")
    if (
        isinstance(progress, dict)
        and progress.get("unfinished")
        and place_in_run(description) not in own_places
    ):
        raise FileExistsError(
            errno.EEXIST,
            f"This checkpoint holds {progress.get('epochs')} epochs of an unfinished run. To finish that "
            "run, get the model from thinned.load(path, resume=True). To start again, delete the file or "
            "choose another path",
            os.fspath(path),
        )


def can_resume(model: ModelState, description: Description) -> bool:
    """Return whether the model has the kind of optimiser whose state the file holds."""
    saved = description["optimizer"]
    return bool(saved and model.optimizer and descriptions.is_kind_of(model.optimizer, saved))


def restore(model: ModelState, tensors: Tensors, description: Description) -> None:
    """Give a model the file's weights and, if it can resume, the state of its training; or change nothing."""
    progress, states = _training_state(tensors, description)
    resumable = can_resume(model, description)
    lags = section("lag", tensors)
    averages = section("average", tensors)
    for leaf, name in _first_names(model.network).items() if lags else ():
        lag = section(name, lags)
        moments = len(states.get(name, ())) - 1
        require(not lag or Lag.fit(lag, leaf.matrix.shape, moments), f"the idle rows of {name} do not fit")
    model.load_state_dict(_weights(tensors))
    if not (progress and resumable and model.optimizer):
        return
    model.optimizer.reset()
    model.optimizer.refresh()
    model.progress = progress
    for leaf, name in _first_names(model.network).items():
        if name in states:
            _restore_state(model.optimizer, leaf, states[name], section(name, lags))
            if average := section(name, averages):
                model.optimizer.averages[leaf] = Average.restored(leaf, average)
                model.optimizer.states[leaf][0].memory[0, [updates.AVERAGE_POWER]] = average["power"]


def _restore_state(optimizer: optim.Optimizer, leaf: Parameter, saved: Tensors, lag: Tensors) -> None:
    leaf.settle()
    rule = optimizer.rule_for(leaf)
    kept = max(min(len(saved) - 1, updates.MAX_STATES), updates.state_count(rule.formula) if rule else 0)
    settings, *moments = state = optimizer.state(leaf, kept)
    settings.memory[0, updates.POWERS] = saved["powers"]
    for k, moment in enumerate(moments):
        leaf.write(moment, saved.get(str(k), np.zeros(leaf.dims, np.float32)))
    if lag:
        leaf.lag = Lag.restored(leaf.matrix, state, lag)
