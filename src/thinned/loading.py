"""`thinned.load`."""

import os
from typing import Any

from thinned import storage
from thinned.model import Model, saving


def load(path: str | os.PathLike[str], *, into: Model | None = None) -> Any:
    """Open a file that `save` wrote. A damaged or foreign file raises ValueError.

    A model with a `Module` of your own is not rebuilt from the file: build it, and pass it as `into`.
    """
    tensors, description = storage.read(path)
    if into is not None:
        into.load_state_dict(tensors)
        return into
    try:
        return saving.unpack(Model, tensors, description)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{os.fspath(path)} is damaged: it does not describe a model ({error!r}).") from None
