"""A fitted estimator as tensors and a JSON description, and back. docs/files.md gives the format."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from thinned import prng, storage
from thinned.estimators import format_1, format_2, saved_shapes, values
from thinned.estimators.ensemble import Ensemble, Member, Team
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.inspection import background
from thinned.estimators.targets import Numbers, Task
from thinned.estimators.uncertainty.conformal import Quantiles, Sets
from thinned.estimators.uncertainty.extrapolation import Novelty
from thinned.estimators.uncertainty.familiarity import Familiarity
from thinned.model import Model, saving
from thinned.model.descriptions import require
from thinned.model.saving import Tensors, prefixed, section
from thinned.settings import count
from thinned.tabular.encoding import Encoder, SparseEncoder
from thinned.tabular.parsed import Values
from thinned.tabular.schema import Schema

_KINDS = "DropoutClassifier", "DropoutRegressor"
_CURVES = "loss_curve", "validation_loss_curve", "scores"


def _parameters(estimator: Any, tensors: Tensors) -> tuple[str, dict[str, Any]]:
    """The name of its class among ours, and the parameters of that class."""
    ours = next(kind for kind in reversed(type(estimator).__mro__) if kind.__name__ in _KINDS)
    if type(estimator) is not ours:
        warnings.warn(
            f"{type(estimator).__name__} is code, and is not saved. The file loads as a plain "
            f"{ours.__name__}; pickle the estimator to keep its class.",
            stacklevel=4,
        )
    parameters = {}
    for name in inspect.signature(ours).parameters:
        try:
            parameters[name] = values.plain(getattr(estimator, name), tensors)
        except TypeError:  # a splitter, a scorer or a generator, which only a further fit would use
            warnings.warn(
                f"{name} is code, and is not saved. Set it again before any further fit.", stacklevel=4
            )
    return ours.__name__, parameters


def _state(fitted: Fitted) -> dict[str, Any]:
    ensemble = fitted.ensemble
    encoders = list({id(team.encoder): team.encoder for team in ensemble.teams}.values())
    teams = [
        {
            "recipe": vars(team.recipe),
            "encoder": next(k for k, encoder in enumerate(encoders) if encoder is team.encoder),
            "networks": len(team.members),
            "weight": team.weight,
            "held_out_loss": team.held_out_loss,
        }
        for team in ensemble.teams
    ]
    return {
        "schema": fitted.schema and fitted.schema.saved(),
        "columns": fitted.columns,
        "task": ensemble.task.saved(),
        "encoders": [encoder.saved() for encoder in encoders],
        "teams": teams,
        "shift": ensemble.shift,
        "seed": fitted.seed,
        "calibration": fitted.calibration and fitted.calibration._asdict(),
        "novelty": fitted.novelty and fitted.novelty._asdict(),
        "familiarity": fitted.familiarity and fitted.familiarity.saved(),
        "importances": fitted.importances,
        "references": list(fitted.references),
        "tried": list(fitted.tried),
        "folds_checksum": fitted.folds_checksum,
        "outlier_rows": list(fitted.outlier_rows),
        "few_rows": fitted.few_rows,
    }


def pack(estimator: Any, fitted: Fitted, weights_only: bool) -> tuple[Tensors, dict[str, Any]]:
    """The result has passed the checks of `unpack`. Those of each network are `saving.pack`'s."""
    tensors: Tensors = {}
    kind, parameters = _parameters(estimator, tensors)
    if fitted.few_rows and not weights_only:
        warnings.warn(
            f"partial_fit has had only {fitted.few_rows} row(s), too few to give the columns' scales, and a "
            "file holds no rows. Save after more rows, or pickle the estimator to carry on from these.",
            stacklevel=3,
        )
    state = _state(fitted)
    state["feature_names"] = getattr(estimator, "feature_names_in_", None)
    state["source"] = getattr(estimator, "source_", None)
    members = []
    for k, member in enumerate(fitted.ensemble.members):
        with prng.using(member.generator):
            own, model = saving.pack(member.model, weights_only)
        curves = {name: values.plain(np.array(getattr(member, name), float), tensors) for name in _CURVES}
        tensors |= prefixed(f"member/{k}", own)
        members.append({"model": model, "generator": member.generator.get_state(), **curves})
    described = {name: values.plain(value, tensors) for name, value in state.items()}
    description = {"kind": kind, "parameters": parameters, "state": described, "members": members}
    try:
        _attributes(tensors, description, fitted.ensemble.members)
    except storage.FAULTS as error:
        raise ValueError(f"This estimator cannot be saved: {error}") from error
    return tensors, description


def unpack(tensors: Tensors, description: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """An estimator's parameters, and its other attributes."""
    values.check_arrays(description, tensors)
    members = []
    for k, saved in enumerate(description["members"]):
        own = section(f"member/{k}", tensors)
        model = saving.rebuild(Model, own, saved["model"])
        saving.restore(model, own, saved["model"])
        generator = prng.PCG32(0)
        generator.set_state(saved["generator"])
        curves = (values.restored(saved[name], tensors).tolist() for name in _CURVES)
        members.append(Member(model, generator, *curves))
    return _attributes(tensors, description, members)


def _attributes(
    tensors: Tensors, description: dict[str, Any], members: list[Member]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The description may hold anything, so all that a prediction needs is checked. No weight is copied."""
    values.check_arrays(description, tensors)
    parameters, state = (
        {name: values.restored(value, tensors) for name, value in description[part].items()}
        for part in ("parameters", "state")
    )
    if "encoder_" in state:
        state = format_1.migrated(parameters, state, len(members))
    state = format_2.migrated(state)
    for saved in description["members"]:
        require(isinstance(saved["model"]["layers"], list), "a network has a Module of your own")
    fitted = _fitted(state, members)
    require(
        isinstance(fitted.ensemble.task, Numbers) == (description["kind"] == _KINDS[1]), "it has another task"
    )
    _try_out(fitted)
    attributes = {"fitted_": fitted, "n_features_in_": fitted.columns}
    if state["feature_names"] is not None:
        require(state["feature_names"].shape == (fitted.columns,), "it has not one name for each column")
        attributes["feature_names_in_"] = state["feature_names"]
    if state["source"] is not None:
        attributes["source_"] = state["source"]
    return parameters, attributes


def _fitted(state: Mapping[str, Any], members: list[Member]) -> Fitted:
    schema = state["schema"] and Schema.restored(state["schema"])
    require(not schema or len(schema.columns) == state["columns"], "its schema does not have its columns")
    count("its number of columns", state["columns"])
    task = Task.restored(state["task"])
    saved_shapes.check(state, task.outputs)
    encoders = [(Encoder if schema else SparseEncoder).restored(saved) for saved in state["encoders"]]
    teams = []
    start = 0
    for saved in state["teams"]:
        require(saved["networks"] >= 1, "its networks do not fit its recipes")
        own = members[start : start + saved["networks"]]
        start += saved["networks"]
        encoder = encoders[saved["encoder"]]
        ends = {(_settings(m, m.first_layer)["n_in"], _settings(m, -1)["n_out"]) for m in own}
        # The weights bound the width, so this comes before anything that allocates an entry for each input.
        require(
            ends == {(encoder.width, task.outputs)}, "its networks do not fit its encoder and its targets"
        )
        require(encoder.sources.max() < state["columns"], "its encoder does not have its columns")
        teams.append(
            Team(Recipe(**saved["recipe"]), encoder, own, float(saved["weight"]), saved["held_out_loss"])
        )
    require(teams and start == len(members), "its networks do not fit its recipes")
    require(background.suit(state["references"], teams), "its reference rows do not fit its encoders")
    calibration = Quantiles if isinstance(task, Numbers) else Sets
    return Fitted(
        schema,
        state["columns"],
        Ensemble(task, teams, state["shift"]),
        state["seed"],
        calibration=state["calibration"] and calibration(**state["calibration"]),
        novelty=state["novelty"] and Novelty(**state["novelty"]),
        familiarity=state["familiarity"] and Familiarity.restored(state["familiarity"]),
        importances=state["importances"],
        references=state["references"],
        tried=state["tried"],
        folds_checksum=state["folds_checksum"],
        outlier_rows=list(map(int, state["outlier_rows"])),
        few_rows=int(state["few_rows"]),
    )


def _settings(member: Member, layer: int) -> dict[str, Any]:
    return member.model.layers[layer].settings()


def _try_out(fitted: Fitted) -> None:
    """Answer for one blank row, which tries every size and index that it holds."""
    row = fitted.schema.blank_row() if fitted.schema else Values(sparse.csr_array((1, fitted.columns)))
    if fitted.calibration:
        arrays = [array for array in fitted.calibration if array is not None]
        require(all(array.dtype.kind in "fi" for array in arrays), "it has no sound calibration")
    with np.errstate(all="ignore"):
        if isinstance(fitted.calibration, Quantiles):
            fitted.quantiles([0.5], row)
        elif fitted.calibration and len(fitted.calibration.scores):
            fitted.sets(0.5, True, row)
        else:
            fitted.ensemble.predict(row)
        if fitted.familiarity:
            fitted.familiarity.of(row)
