"""`thinned.load`."""

import os
from typing import Any

from thinned import prng, storage
from thinned.model import Model, saving


def load(path: str | os.PathLike[str], resume: bool = False, *, into: Model | None = None) -> Any:
    """Open a file that `save` wrote: a `Model` or an estimator. A damaged or foreign one raises ValueError.

    `resume=True` also restores this thread's generator, so that `train` goes on as if it had never
    stopped. No file holds code: for a model with a Module, loss or schedule of your own, build and
    compile it, and pass it as `into`.
    """
    tensors, description = storage.read(path)
    try:
        if description["kind"] != "Model":
            if into is not None:
                raise ValueError(
                    f"{os.fspath(path)} holds an estimator, which cannot be loaded into a Model."
                )
            from thinned.estimators.saving import unpack  # only now is scikit-learn needed

            return unpack(tensors, description)
        if resume and not description["progress"]:
            raise ValueError(f"{os.fspath(path)} was saved with weights_only=True. Load it without resume.")
        model = into or saving.rebuild(Model, tensors, description)
        if resume and description["optimizer"] and not model.optimizer:
            raise ValueError(
                "To resume a run with a loss, schedule or Module of your own, build and compile the model "
                "as before, and pass it as thinned.load(path, resume=True, into=model)."
            )
        saving.restore(model, tensors, description)
        if resume:
            prng.set_state(description["progress"]["generator"])
        return model
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{os.fspath(path)} is damaged: it does not describe a model ({error!r}).") from None
