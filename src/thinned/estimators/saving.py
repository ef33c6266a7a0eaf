"""A fitted estimator as tensors and a JSON description, and back. docs/files.md gives the format."""

import dataclasses
import re
import warnings
from collections.abc import Container
from typing import Any

import numpy as np

from thinned import nn, prng
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.classifier import DropoutClassifier
from thinned.estimators.members import Member
from thinned.estimators.regressor import DropoutRegressor
from thinned.model import Model, saving
from thinned.model.saving import Tensors, prefixed, require, section
from thinned.tabular.columns import Column
from thinned.tabular.encoding import Curve, Encoder, Levels, SparseEncoder

_ESTIMATORS = {kind.__name__: kind for kind in (DropoutClassifier, DropoutRegressor)}
_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (Column, Curve, Encoder, Levels, SparseEncoder)}
_SHARED_STATE = ("encoder_", "calibration_", "dropout_", "seed_", "history_", "n_features_in_")
_OPTIONAL_STATE = ("feature_names_in_", "source_")
_CURVES = ("loss_curve", "validation_loss_curve", "scores")
_MOST_LABEL_CHARACTERS = 1 << 26  # NumPy pads each text of an array to the longest


def _plain(value: Any, tensors: Tensors) -> Any:
    """JSON for a value. Its numeric arrays go into `tensors`."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensors[name := f"array/{len(tensors)}"] = value
        return {"tensor": name}
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return {"objects" if value.dtype == object else "texts": _plain(value.tolist(), tensors)}
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":  # as labels
        return {"times": value.astype(np.int64).tolist(), "dtype": value.dtype.str}
    if _RECORDS.get(type(value).__name__) is type(value):
        fields = vars(value) if dataclasses.is_dataclass(value) else value._asdict()
        return {"record": type(value).__name__, "fields": {k: _plain(v, tensors) for k, v in fields.items()}}
    if isinstance(value, list | tuple | range):
        items = [_plain(item, tensors) for item in value]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict):
        return {"pairs": [_plain(list(pair), tensors) for pair in value.items()]}
    raise TypeError(f"A file cannot hold {value!r}: it takes numbers and text.")


def _restored(value: Any, tensors: Tensors) -> Any:
    match value:
        case list():
            return [_restored(item, tensors) for item in value]
        case {"tensor": name}:
            return tensors[name]
        case {"objects": items}:
            return np.array(items, object)
        case {"texts": items}:
            return np.array(items, str)
        case {"times": items, "dtype": dtype}:
            return np.array(items, np.int64).astype(dtype)
        case {"record": name, "fields": fields}:
            return _RECORDS[name](**{k: _restored(v, tensors) for k, v in fields.items()})
        case {"tuple": items}:
            return tuple(_restored(items, tensors))
        case {"pairs": pairs}:
            return dict(_restored(pairs, tensors))
    return value


def _state_names(estimator: DropoutEstimator, present: Container[str]) -> list[str]:
    return [*_SHARED_STATE, *estimator._task_state, *(name for name in _OPTIONAL_STATE if name in present)]


def pack(estimator: DropoutEstimator, weights_only: bool) -> tuple[Tensors, dict[str, Any]]:
    kind = next(name for name, kind in _ESTIMATORS.items() if isinstance(estimator, kind))
    if type(estimator) is not _ESTIMATORS[kind]:
        warnings.warn(
            f"{type(estimator).__name__} is code, and is not saved. The file loads as a plain "
            f"{_ESTIMATORS[kind].__name__}; pickle the estimator to keep its class.",
            stacklevel=3,
        )
    tensors: Tensors = {}
    parameters, members = {}, []
    for name in _ESTIMATORS[kind]().get_params():
        try:
            parameters[name] = _plain(getattr(estimator, name), tensors)
        except TypeError:  # a splitter, a scorer or a generator, which only a further fit would use
            warnings.warn(
                f"{name} is code, and is not saved. Set it again before any further fit.", stacklevel=3
            )
    names = _state_names(estimator, vars(estimator))
    state = {name: _plain(getattr(estimator, name), tensors) for name in names}
    for k, member in enumerate(estimator.members_):
        with prng.using(member.generator):
            own, model = saving.pack(member.model, weights_only)
        curves = {name: _plain(np.array(getattr(member, name), float), tensors) for name in _CURVES}
        tensors |= prefixed(f"member/{k}", own)
        members.append({"model": model, "generator": member.generator.get_state(), **curves})
    return tensors, {"kind": kind, "parameters": parameters, "state": state, "members": members}


def unpack(tensors: Tensors, description: dict[str, Any]) -> DropoutEstimator:
    """The description may hold anything, so all that a prediction relies on is checked."""
    kind = description["kind"]
    require(kind in _ESTIMATORS, f"it holds a {kind!r}, which this release does not know")
    _check_arrays(description, tensors)
    parameters, state = description["parameters"], description["state"]
    estimator = _ESTIMATORS[kind](**{k: _restored(v, tensors) for k, v in parameters.items()})
    for name in _state_names(estimator, state):
        setattr(estimator, name, _restored(state[name], tensors))
    estimator.members_ = []
    for k, saved in enumerate(description["members"]):
        own, generator = section(f"member/{k}", tensors), prng.PCG32(0)
        model = saving.rebuild(Model, own, saved["model"])
        saving.restore(model, own, saved["model"])
        generator.set_state(saved["generator"])
        curves = (_restored(saved[name], tensors).tolist() for name in _CURVES)
        estimator.members_.append(Member(model, generator, *curves))
    _check_parts(estimator)
    return estimator


def _check_arrays(description: dict[str, Any], tensors: Tensors) -> None:
    """Refuse a description if its arrays would take far more memory than the file."""
    pending: list[Any] = [description]
    unused, characters = set(tensors), 0
    while pending:
        match value := pending.pop():
            case {"tensor": name}:
                require(name in unused, f"the tensor {name!r} is missing, or is named twice")
                unused.remove(name)
            case {"texts": items}:
                require(
                    all(isinstance(item, str) for item in items), "an array of texts holds something else"
                )
                characters += len(items) * max(map(len, items), default=0)
                require(characters <= _MOST_LABEL_CHARACTERS, "its labels are too long")
            case {"dtype": dtype}:
                require(re.fullmatch(r"[<>][mM]8(\[\w+\])?", dtype), f"{dtype!r} is not a type of time")
        pending += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _check_parts(estimator: DropoutEstimator) -> None:
    """Refuse an estimator whose encoder, networks and targets do not fit each other."""
    encoder, columns = estimator.encoder_, estimator.n_features_in_
    require(all(x.dtype.kind == "f" for x in estimator.calibration_.values()), "it has no sound calibration")
    if hasattr(estimator, "feature_names_in_"):
        require(estimator.feature_names_in_.shape == (columns,), "it has not one name for each column")
    if isinstance(encoder, Encoder):
        require(len(encoder.columns) == columns, "its encoder does not have its columns")
        require(all(c.knots.shape == c.ranks.shape for c in encoder.curves), "a knot lacks its rank")
        encoder.transform(np.full((1, columns), np.nan))  # this tries every index that it holds
    else:
        require(
            encoder.kept.shape == encoder.scales.shape and (encoder.kept < columns).all(),
            "its encoder does not have its columns",
        )
    outputs = len(estimator.classes_) if hasattr(estimator, "classes_") else 2 * len(estimator.target_scale_)
    linear = ([x for x in member.model.layers if isinstance(x, nn.Linear)] for member in estimator.members_)
    ends = {(layers[0].n_in, layers[-1].n_out) for layers in linear}
    require(ends == {(encoder.width, outputs)}, "its networks do not fit its encoder and its targets")
