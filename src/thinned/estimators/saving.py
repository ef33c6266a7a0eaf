"""A fitted estimator as tensors and a JSON description, and back. docs/files.md gives the format."""

import warnings
from collections.abc import Container
from typing import Any

import numpy as np

from thinned import prng, storage
from thinned.estimators import values
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.classifier import DropoutClassifier
from thinned.estimators.members import Member
from thinned.estimators.regressor import DropoutRegressor
from thinned.model import Model, saving
from thinned.model.saving import Tensors, prefixed, require, section
from thinned.tabular.encoding import Encoder

_ESTIMATORS = {kind.__name__: kind for kind in (DropoutClassifier, DropoutRegressor)}
_SHARED_STATE = ("encoder_", "calibration_", "dropout_", "seed_", "history_", "n_features_in_")
_OPTIONAL_STATE = ("feature_names_in_", "source_")
_CURVES = ("loss_curve", "validation_loss_curve", "scores")


def _state_names(estimator: DropoutEstimator, present: Container[str]) -> list[str]:
    return [*_SHARED_STATE, *estimator._task_state, *(name for name in _OPTIONAL_STATE if name in present)]


def pack(estimator: DropoutEstimator, weights_only: bool) -> tuple[Tensors, dict[str, Any]]:
    """The result has passed the checks of `unpack`. Those of each network are `saving.pack`'s."""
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
            parameters[name] = values.plain(getattr(estimator, name), tensors)
        except TypeError:  # a splitter, a scorer or a generator, which only a further fit would use
            warnings.warn(
                f"{name} is code, and is not saved. Set it again before any further fit.", stacklevel=3
            )
    names = _state_names(estimator, vars(estimator))
    state = {name: values.plain(getattr(estimator, name), tensors) for name in names}
    for k, member in enumerate(estimator.members_):
        with prng.using(member.generator):
            own, model = saving.pack(member.model, weights_only)
        curves = {name: values.plain(np.array(getattr(member, name), float), tensors) for name in _CURVES}
        tensors |= prefixed(f"member/{k}", own)
        members.append({"model": model, "generator": member.generator.get_state(), **curves})
    description = {"kind": kind, "parameters": parameters, "state": state, "members": members}
    try:
        _without_networks(tensors, description)
    except storage.FAULTS as error:
        raise ValueError(f"This estimator cannot be saved: {error}") from error
    return tensors, description


def unpack(tensors: Tensors, description: dict[str, Any]) -> DropoutEstimator:
    estimator = _without_networks(tensors, description)
    estimator.members_ = []
    for k, saved in enumerate(description["members"]):
        own, generator = section(f"member/{k}", tensors), prng.PCG32(0)
        model = saving.rebuild(Model, own, saved["model"])
        saving.restore(model, own, saved["model"])
        generator.set_state(saved["generator"])
        curves = (values.restored(saved[name], tensors).tolist() for name in _CURVES)
        estimator.members_.append(Member(model, generator, *curves))
    return estimator


def _without_networks(tensors: Tensors, description: dict[str, Any]) -> DropoutEstimator:
    """The description may hold anything, so all that a prediction relies on is checked.

    No weight is copied, so a save can afford it too.
    """
    kind = description["kind"]
    require(kind in _ESTIMATORS, f"it holds a {kind!r}, which this release does not know")
    values.check_arrays(description, tensors)
    parameters, state = description["parameters"], description["state"]
    estimator = _ESTIMATORS[kind](**{k: values.restored(v, tensors) for k, v in parameters.items()})
    for name in _state_names(estimator, state):
        setattr(estimator, name, values.restored(state[name], tensors))
    _check_parts(estimator, [member["model"]["layers"] for member in description["members"]])
    return estimator


def _ends(layers: Any) -> tuple[int, int]:
    """The inputs and outputs of a network, from the description of its layers."""
    require(isinstance(layers, list), "a network has a Module of your own")
    linear = [layer for layer in layers if layer["class"] in ("Linear", "DropConnect")]
    return linear[0]["n_in"], linear[-1]["n_out"]


def _check_parts(estimator: DropoutEstimator, networks: list[Any]) -> None:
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
    ends = set(map(_ends, networks))
    require(ends == {(encoder.width, outputs)}, "its networks do not fit its encoder and its targets")
