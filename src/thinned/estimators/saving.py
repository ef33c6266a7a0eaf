"""A fitted estimator as tensors and a JSON description, and back. docs/files.md gives the format."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from thinned import prng
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.classifier import DropoutClassifier
from thinned.estimators.members import Member
from thinned.estimators.regressor import DropoutRegressor
from thinned.model import Model, saving
from thinned.model.saving import Tensors, prefixed, section
from thinned.tabular.columns import Column
from thinned.tabular.encoding import Curve, Encoder, Levels, SparseEncoder

_ESTIMATORS = {kind.__name__: kind for kind in (DropoutClassifier, DropoutRegressor)}
_RECORDS: dict[str, Any] = {kind.__name__: kind for kind in (Column, Curve, Encoder, Levels, SparseEncoder)}
_SHARED_STATE = ("encoder_", "calibration_", "dropout_", "seed_", "history_", "n_features_in_")
_OPTIONAL_STATE = ("feature_names_in_", "source_")
_CURVES = ("loss_curve", "validation_loss_curve", "scores")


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


def pack(estimator: DropoutEstimator, weights_only: bool) -> tuple[Tensors, dict[str, Any]]:
    kind = next(name for name, kind in _ESTIMATORS.items() if isinstance(estimator, kind))
    tensors: Tensors = {}
    parameters, members = {}, []
    for name in _ESTIMATORS[kind]().get_params():
        try:
            parameters[name] = _plain(getattr(estimator, name), tensors)
        except TypeError:  # a splitter, a scorer or a generator, which only a further fit would use
            warnings.warn(
                f"{name} is code, and is not saved. Set it again before any further fit.", stacklevel=3
            )
    names = (
        *_SHARED_STATE,
        *estimator._task_state,
        *(name for name in _OPTIONAL_STATE if hasattr(estimator, name)),
    )
    state = {name: _plain(getattr(estimator, name), tensors) for name in names}
    for k, member in enumerate(estimator.members_):
        with prng.using(member.generator):
            own, model = saving.pack(member.model, weights_only)
        curves = {name: _plain(np.array(getattr(member, name), float), tensors) for name in _CURVES}
        tensors |= prefixed(f"member/{k}", own)
        members.append({"model": model, "generator": member.generator.get_state(), **curves})
    return tensors, {"kind": kind, "parameters": parameters, "state": state, "members": members}


def unpack(tensors: Tensors, description: dict[str, Any]) -> DropoutEstimator:
    parameters, state = description["parameters"], description["state"]
    estimator = _ESTIMATORS[description["kind"]](**{k: _restored(v, tensors) for k, v in parameters.items()})
    for name in (
        *_SHARED_STATE,
        *estimator._task_state,
        *(name for name in _OPTIONAL_STATE if name in state),
    ):
        setattr(estimator, name, _restored(state[name], tensors))
    estimator.members_ = []
    for k, saved in enumerate(description["members"]):
        own, generator = section(f"member/{k}", tensors), prng.PCG32(0)
        model = saving.rebuild(Model, own, saved["model"])
        saving.restore(model, own, saved["model"])
        generator.set_state(saved["generator"])
        curves = (_restored(saved[name], tensors).tolist() for name in _CURVES)
        estimator.members_.append(Member(model, generator, *curves))
    return estimator
