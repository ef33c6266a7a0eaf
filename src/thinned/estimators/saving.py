"""A fitted estimator in a file or a pickle, and back. `file_keys.py` has the keys, which both share."""

import dataclasses
import inspect
import warnings
from typing import Any

import numpy as np
from scipy import sparse

from thinned import nn, prng
from thinned.estimators.file_keys import ROW_FIELDS, TASK, fitted_record
from thinned.estimators.fitted import Fitted
from thinned.estimators.inspection import background
from thinned.estimators.targets import Numbers, Task
from thinned.estimators.uncertainty.conformal import Quantiles
from thinned.model import Model, saving
from thinned.model.descriptions import CUSTOM, described
from thinned.serialization import container, values
from thinned.serialization.codec import ANY, Codec, Nullable, Sizes, Tensor
from thinned.serialization.container import Tensors, require
from thinned.serialization.migrations.estimators import migrated
from thinned.settings import is_built_in
from thinned.tabular.encoding import Encoder
from thinned.tabular.parsed import Values
from thinned.tabular.saving import SCHEMA
from thinned.tabular.schema import Schema

_KINDS = "DropoutClassifier", "DropoutRegressor"
_FEATURE_NAMES = Nullable(Tensor("any", "_"))


@dataclasses.dataclass
class _Network(Codec):
    """A member's `Model`, as the description and the tensors that its own file would have."""

    weights_only: bool = False

    def encode(self, value: Model) -> Any:
        with prng.using(prng.PCG32(0)):  # A member has its own generator, so the thread's means nothing here.
            tensors, description = saving.pack(value, self.weights_only)
        return {"description": description, "tensors": tensors}

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        require(isinstance(state["description"]["layers"], list), "a network has a Module of your own")
        model = saving.rebuild(Model, state["tensors"], state["description"])
        saving.restore(model, state["tensors"], state["description"])
        return model


class _PickledNetwork(_Network):
    """A network to which the user has added code is left to pickle, which can hold that."""

    def encode(self, value: Model) -> Any:
        return super().encode(value) if _is_all_built_in(value) else value

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        return state if isinstance(state, Model) else super().decode(state, path, sizes)


def _is_all_built_in(model: Model) -> bool:
    modules: list[nn.Module] = list(model.network.modules())
    choices = [model.loss, model.optimizer, model.schedule, model.dropout_schedule]
    are_ours = all(is_built_in(type(part)) for part in [model, *modules, *choices] if part is not None)
    return are_ours and CUSTOM not in map(described, [model.layers, *choices])


def _decoded(state: dict[str, Any], codec: Codec) -> Fitted:
    """The task comes first, since it gives the lengths of other arrays."""
    task = TASK.decode(state["ensemble"]["task"], "state.ensemble.task", {})
    fitted: Fitted = codec.decode(state, "state", {"outputs": task.outputs, "targets": task.outputs // 2})
    return fitted


def _built_in_class(kind: type) -> type:
    """Return the classifier or regressor class from which that class derives."""
    return next(base for base in reversed(kind.__mro__) if base.__name__ in _KINDS)


def pickled(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes with `fitted_` encoded, so that a pickle names no internal class.

    Parameters and other attributes stay as they are, since a pickle may hold code.
    """
    if "fitted_" not in attributes:
        return attributes
    fitted = attributes["fitted_"]
    saved = {
        "format_version": container.FORMAT_VERSION,
        "user_classes": _user_classes(fitted),  # Unpickling imports them, so that their names are found.
        "state": fitted_record(_PickledNetwork(), *ROW_FIELDS).encode(fitted),
    }
    return {**attributes, "fitted_": saved}


def _user_classes(fitted: Fitted) -> list[type]:
    """Return the user's own classes of column and of block that the result holds."""
    parts: list[object] = list(fitted.schema.columns) if fitted.schema else []
    for fold_ensemble in fitted.ensemble.fold_ensembles:
        if isinstance(fold_ensemble.encoder, Encoder):
            parts += fold_ensemble.encoder.blocks
    return [kind for kind in dict.fromkeys(map(type, parts)) if not is_built_in(kind)]


def unpickled(attributes: dict[str, Any], kind: type) -> dict[str, Any]:
    """Reverse `pickled`. A parameter that the pickle lacks gets its default."""
    parameters = inspect.signature(_built_in_class(kind)).parameters
    attributes = {name: parameter.default for name, parameter in parameters.items()} | attributes
    saved = attributes.get("fitted_")
    if not isinstance(saved, dict):
        return attributes
    if saved["format_version"] > container.FORMAT_VERSION:
        raise container.NewerFileError("A later release pickled this estimator. Upgrade thinned to open it.")
    state = migrated(saved, {}, saved["format_version"])["state"]
    return {**attributes, "fitted_": _decoded(state, fitted_record(_PickledNetwork(), *ROW_FIELDS))}


def check_storable(schema: Schema | None, task: Task) -> None:
    """Refuse, before any training, categories or labels that no file could hold."""
    values.check_storable([Nullable(SCHEMA).encode(schema), TASK.encode(task)])


def built_in_parameters(estimator: Any) -> dict[str, Any]:
    """Return the built-in class's parameters. `get_params` omits those that a subclass does not take."""
    names = inspect.signature(_built_in_class(type(estimator))).parameters
    return {name: getattr(estimator, name) for name in names}


def _parameters(estimator: Any, tensors: Tensors) -> tuple[str, dict[str, Any]]:
    """Return the name of the estimator's built-in class, and the parameters of that class."""
    ours = _built_in_class(type(estimator))
    if type(estimator) is not ours:
        warnings.warn(
            f"{type(estimator).__name__} is code, and is not saved. The file loads as a plain "
            f"{ours.__name__}; pickle the estimator to keep its class.",
            stacklevel=4,
        )
    parameters = {}
    for name, value in built_in_parameters(estimator).items():
        try:
            parameters[name] = values.plain(value, tensors, f"parameters/{name}")
        except TypeError:  # It is a splitter, a scorer or a generator, which only a further fit would use.
            warnings.warn(
                f"{name} is code, and is not saved. Set it again before any further fit.", stacklevel=4
            )
    return ours.__name__, parameters


def pack(estimator: Any, fitted: Fitted, weights_only: bool) -> tuple[Tensors, dict[str, Any]]:
    """Return the tensors and the description of a file. They have passed the checks of `unpack`."""
    tensors: Tensors = {}
    kind, parameters = _parameters(estimator, tensors)
    if fitted.few_rows and not weights_only:
        warnings.warn(
            f"partial_fit has had only {fitted.few_rows} row(s), too few to give the columns' scales, and a "
            "file holds no rows. Save after more rows, or pickle the estimator to carry on from these.",
            stacklevel=3,
        )
    extras = {
        "feature_names": getattr(estimator, "feature_names_in_", None),
        "source": getattr(estimator, "source_", None),
    }
    state = fitted_record(_Network(weights_only)).encode(fitted) | extras
    plain = {key: values.plain(value, tensors, key) for key, value in state.items()}
    description = {"kind": kind, "parameters": parameters, "state": plain}
    try:
        values.check_arrays(description, tensors)
        for member in fitted.ensemble.members:
            require(described(member.model.layers) != CUSTOM, "a network has a Module of your own")
        # Each network has been checked already. Here it passes as it is, so that no weight is copied.
        _attributes(kind, fitted_record(ANY).encode(fitted) | extras, ANY)
    except container.FAULTS as error:
        raise ValueError(f"This estimator cannot be saved: {error}") from error
    return tensors, description


def unpack(
    tensors: Tensors, description: dict[str, Any], version: int
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return an estimator's parameters, and its other attributes."""
    values.check_arrays(description, tensors)
    saved = dict(description)
    for part in ("parameters", "state"):
        saved[part] = {key: values.restored(value, tensors) for key, value in description[part].items()}
    saved = migrated(saved, tensors, version)
    return saved["parameters"], _attributes(saved["kind"], saved["state"], _Network())


def _attributes(kind: str, state: dict[str, Any], network: Codec) -> dict[str, Any]:
    """The state may hold anything, so all that a prediction needs is checked."""
    fitted = _decoded(state, fitted_record(network))
    is_regression = isinstance(fitted.ensemble.task, Numbers)
    require(is_regression == (kind == "DropoutRegressor"), "it has another task")
    if fitted.calibration:
        require(
            is_regression == isinstance(fitted.calibration, Quantiles), "it has another task's calibration"
        )
    _check_widths(fitted)
    _try_out(fitted)
    attributes = {"fitted_": fitted, "n_features_in_": fitted.columns}
    names = _FEATURE_NAMES.decode(state["feature_names"], "state.feature_names", {})
    if names is not None:
        require(len(names) == fitted.columns, "it has not one name for each column")
        attributes["feature_names_in_"] = names
    if state["source"] is not None:
        attributes["source_"] = state["source"]
    return attributes


def _check_widths(fitted: Fitted) -> None:
    """The table, the encoders, the networks and the targets must fit each other."""
    schema = fitted.schema
    fold_ensembles = fitted.ensemble.fold_ensembles
    require(not schema or len(schema.columns) == fitted.columns, "its schema does not have its columns")
    require(fold_ensembles, "its networks do not fit its recipes")
    for fold_ensemble in fold_ensembles:
        require(
            isinstance(fold_ensemble.encoder, Encoder) == bool(schema), "its encoder does not fit its schema"
        )
        widths = set()
        for member in fold_ensemble.members:
            layers = member.model.layers
            require(any(isinstance(layer, nn.Linear) for layer in layers), "a network has no weights")
            widths.add((layers[member.first_layer].settings()["n_in"], layers[-1].settings()["n_out"]))
        # The weights bound the width, so this comes before anything that allocates an entry for each input.
        require(
            widths == {(fold_ensemble.encoder.width, fitted.ensemble.task.outputs)},
            "its networks do not fit its encoder and its targets",
        )
        require(fold_ensemble.encoder.sources.max() < fitted.columns, "its encoder does not have its columns")
    if fitted.familiarity:
        profile = fitted.familiarity.profile
        require(profile.starts[-1] == len(profile.surprises), "its familiarity does not have its categories")
    require(background.suit(fitted.references, fold_ensembles), "its background rows do not fit its encoders")
    if fitted.base_values is not None:
        task = fitted.ensemble.task
        outputs = len(task.scale) if isinstance(task, Numbers) else task.outputs
        require(len(fitted.base_values) == outputs, "its base values do not fit its targets")


def _try_out(fitted: Fitted) -> None:
    """Predict one blank row, which exercises every size and index that the state holds."""
    row = fitted.schema.blank_row() if fitted.schema else Values(sparse.csr_array((1, fitted.columns)))
    with np.errstate(all="ignore"):
        if isinstance(fitted.calibration, Quantiles):
            fitted.quantiles([0.5], row)
        elif fitted.calibration and len(fitted.calibration.scores):
            fitted.sets(0.5, True, row)
        else:
            fitted.ensemble.predict(row)
        if fitted.familiarity:
            fitted.familiarity.of(row)
