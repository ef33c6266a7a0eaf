"""`thinned.load`."""

import os
import warnings
from typing import Any

from thinned import prng
from thinned.model import Model, saving
from thinned.model.descriptions import OPTIMIZERS, Description, missing
from thinned.serialization import container
from thinned.serialization.container import UnsuitedError
from thinned.serialization.migrations import models

_TO_RESUME = (
    "To train on, define or import the class before loading; or compile a model with it, and call "
    "thinned.load(path, resume=True, into=model)."
)


def load(path: str | os.PathLike[str], resume: bool = False, *, into: Model | None = None) -> Any:
    """Open a file that `save` wrote: a `Model` or an estimator.

    Parameters
    ----------
    path : str or path-like
        The file to read.
    resume : bool, default=False
        Whether to also restore this thread's generator, so that `train` goes on as if it had never stopped.
    into : Model, default=None
        A model to load the state into. No file holds code, so for a model with a Module, loss or schedule of
        your own, build and compile it, and pass it here. An optimiser or a kind of dropout of your own need
        only be defined.

    Returns
    -------
    Model, DropoutClassifier or DropoutRegressor
        The object that was saved.

    Raises
    ------
    ValueError
        The file is damaged or foreign, or does not suit `resume` or `into`.
    OSError
        It cannot be read.

    Examples
    --------
    >>> thinned.Model([nn.Linear(4, 3)]).save("model.safetensors")
    >>> thinned.load("model.safetensors").layers
    [Linear(n_in=4, n_out=3)]
    """
    if into is not None and not isinstance(into, Model):
        raise TypeError(f"into must be a Model, got {type(into).__name__}. Wrap it: Model([module]).")
    tensors, description, version = container.read_with_version(path)
    try:
        if description["kind"] == "Model":
            model = _model(tensors, models.migrated(description, version), resume, into)
            model.note_file(path, description)
            return model
        from thinned.estimators import unpack  # only now are scikit-learn and pandas needed

        estimator = unpack(tensors, description, version)
        if into is not None:
            raise UnsuitedError("This file holds an estimator, not a Model. Load it without into.")
        return estimator
    except UnsuitedError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
    except container.FAULTS as error:
        # Anyone can compute a checksum, so the description may hold anything.
        fault = "is damaged" if into is None else "does not fit the given model, or is damaged"
        cause = str(error) if type(error) is ValueError else repr(error)
        raise ValueError(f"{os.fspath(path)} {fault}: {cause[:4000]}") from None


def _model(tensors: container.Tensors, description: Description, resume: bool, into: Model | None) -> Model:
    if resume and not description["progress"]:
        raise UnsuitedError("This file was saved with weights_only=True. Load it without resume.")
    model = into or saving.rebuild(Model, tensors, description)
    lacking = None if into else missing(description["optimizer"], OPTIMIZERS)
    if lacking and resume:
        raise UnsuitedError(f"Its optimiser is {lacking}, and no file holds code. {_TO_RESUME}")
    if resume and description["optimizer"] and not saving.can_resume(model, description):
        raise UnsuitedError(
            "To resume this run, build and compile the model as before, with the same kind of optimiser and "
            "any loss, schedule or Module of your own. Call thinned.load(path, resume=True, into=model)."
        )
    generator = saving.generator_at(description["progress"]["generator"]) if resume else None
    saving.restore(model, tensors, description)
    if generator:
        prng.set_state(generator.get_state())
    if lacking:
        warnings.warn(
            f"This file's optimiser is {lacking}, so the model predicts but has no optimiser. The state of "
            f"training stays in the file. {_TO_RESUME}",
            stacklevel=3,
        )
    return model
