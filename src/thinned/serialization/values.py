"""A state, or an estimator's parameter, as JSON and tensors, and back."""

import numbers
import re
from typing import Any

import numpy as np
import pandas as pd

from thinned.serialization import container
from thinned.serialization.container import Tensors

_MAX_LABEL_CHARACTERS = 1 << 26  # NumPy pads each text of an array to the longest


def plain(value: Any, tensors: Tensors, path: str) -> Any:
    """JSON for a value. What no file can hold raises TypeError.

    Its numeric arrays go into `tensors`, each named by the keys that lead to it from `path`.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, (int, float, str)):
        return value
    if isinstance(value, (list, tuple, range)):
        items = [plain(item, tensors, f"{path}/{k}") for k, item in enumerate(value)]
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {"fields": {key: plain(item, tensors, f"{path}/{key}") for key, item in value.items()}}
    if isinstance(value, dict):
        return {"pairs": plain([list(pair) for pair in value.items()], tensors, path)}
    if isinstance(value, (np.ndarray, pd.Series, pd.Index)):
        return _plain_array(np.asarray(value), tensors, path)
    if isinstance(value, numbers.Real):  # a fraction, or a long double
        return float(value)
    raise TypeError(f"A file cannot hold {value!r:.80}: it takes numbers and text.")


def _plain_array(array: Any, tensors: Tensors, path: str) -> dict[str, Any]:
    if array.dtype.kind in "biuf":
        name = path
        while name in tensors:  # A user's key may have a slash in it.
            name += "_"
        tensors[name] = array.astype(np.float64) if array.dtype == np.longdouble else array
        return {"tensor": name}
    if array.dtype.kind in "mM":  # as labels
        return {"times": array.astype(np.int64).tolist(), "dtype": array.dtype.str}
    is_text = array.dtype.kind == "U" and array.ndim == 1
    return {"texts" if is_text else "objects": plain(array.tolist(), tensors, path)}


def restored(value: Any, tensors: Tensors) -> Any:
    """Reverse `plain`, for JSON that `check_arrays` has passed."""
    if isinstance(value, list):
        return [restored(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    match value:
        case {"tensor": name}:
            return tensors[name]
        case {"objects": items}:
            return np.array(restored(items, tensors), object)
        case {"texts": items}:
            return np.array(items, str)
        case {"times": items, "dtype": dtype}:
            return np.array(items, np.int64).astype(dtype)
        case {"fields": fields}:
            return {key: restored(item, tensors) for key, item in fields.items()}
        case {"tuple": items}:
            return tuple(restored(items, tensors))
        case {"pairs": pairs}:
            return dict(restored(pairs, tensors))
    return value


def check_arrays(description: dict[str, Any], tensors: Tensors) -> None:
    """Refuse a description if its arrays would take far more memory than the file."""
    pending: list[Any] = [description]
    unused = set(tensors)
    characters = 0
    while pending:
        match value := pending.pop():
            case {"fields": dict(fields)}:  # their names are the user's, and mean nothing here
                value = list(fields.values())
            case {"tensor": name}:
                if name not in unused:
                    raise ValueError(f"the tensor {name!r} is missing, or is named twice")
                unused.remove(name)
            case {"texts": items}:
                if not all(isinstance(item, str) for item in items):
                    raise ValueError("an array of texts holds something else")
                characters += len(items) * max(map(len, items), default=0)
            case {"dtype": dtype} if not re.fullmatch(r"[<>][mM]8(\[\w+\])?", dtype):
                raise ValueError(f"{dtype!r} is not a type of time")
        inside = value.values() if isinstance(value, dict) else value
        pending += [item for item in inside if isinstance(item, (dict, list)) and item]
    if characters > _MAX_LABEL_CHARACTERS:
        raise ValueError(
            f"its labels are too long: each padded to the longest, they take {characters:,} characters, over "
            f"the limit of {_MAX_LABEL_CHARACTERS:,}. Shorten the longest, or pass y.astype(object)."
        )


def check_storable(value: Any) -> None:
    """Refuse, before any training, what would keep the trained estimator from being saved."""
    tensors: Tensors = {}
    try:
        description = {"state": plain(value, tensors, "state")}
        check_arrays(description, tensors)
        container.description_text(tensors, description)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The fitted estimator could not be saved: {error}") from None
