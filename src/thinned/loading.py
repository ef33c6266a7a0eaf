"""`thinned.load`."""

import os
import re
from typing import Any

import numpy as np

from thinned import nn, prng, storage
from thinned.model import Model, saving
from thinned.model.saving import UnsuitedError, require

_MOST_LABEL_CHARACTERS = 1 << 26  # NumPy pads each text of an array to the longest


def load(path: str | os.PathLike[str], resume: bool = False, *, into: Model | None = None) -> Any:
    """Open a file that `save` wrote: a `Model` or an estimator. A damaged or foreign one raises ValueError.

    `resume=True` also restores this thread's generator, so that `train` goes on as if it had never
    stopped. No file holds code: for a model with a Module, loss or schedule of your own, build and
    compile it, and pass it as `into`.
    """
    if into is not None and not isinstance(into, Model):
        raise TypeError(f"into must be a Model, got {type(into).__name__}. Wrap it: Model([module]).")
    tensors, description = storage.read(path)
    try:
        if description["kind"] == "Model":
            return _model(tensors, description, resume, into)
        if description["kind"] not in ("DropoutClassifier", "DropoutRegressor"):
            raise ValueError(f"it holds a {description['kind']!r}, which this release does not know")
        if into is not None:
            raise UnsuitedError("This file holds an estimator, not a Model. Load it without into.")
        return _estimator(tensors, description)
    except UnsuitedError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        # Anyone can compute a checksum, so the description may hold anything.
        fault = "is damaged" if into is None else "does not fit the given model, or is damaged"
        cause = str(error) if type(error) is ValueError else repr(error)
        raise ValueError(f"{os.fspath(path)} {fault}: {cause[:4000]}") from None


def _model(tensors: storage.Tensors, description: dict[str, Any], resume: bool, into: Model | None) -> Model:
    if resume and not description["progress"]:
        raise UnsuitedError("This file was saved with weights_only=True. Load it without resume.")
    model = into or saving.rebuild(Model, tensors, description)
    if resume and description["optimizer"] and not saving.can_resume(model, description):
        raise UnsuitedError(
            "To resume this run, build and compile the model as before, with the same kind of optimiser and "
            "any loss, schedule or Module of your own. Call thinned.load(path, resume=True, into=model)."
        )
    state = saving.generator_state(description["progress"]["generator"]) if resume else None
    saving.restore(model, tensors, description)
    if state:
        prng.set_state(state)
    return model


def _check_arrays(description: dict[str, Any], tensors: storage.Tensors) -> None:
    """Refuse an estimator's description if its arrays would take far more memory than the file."""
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


def _estimator(tensors: storage.Tensors, description: dict[str, Any]) -> Any:
    from thinned.estimators.saving import unpack  # only now are scikit-learn and pandas needed
    from thinned.tabular.encoding import Encoder

    _check_arrays(description, tensors)
    estimator = unpack(tensors, description)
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
    return estimator
