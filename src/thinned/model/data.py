"""The user's arrays, checked and ready for kernels to read in place."""

from typing import Any

import numpy as np

from thinned.kernels.batches import DTYPES
from thinned.kernels.matrix import Array
from thinned.model.passes import Data, Pass
from thinned.nn import Sequential
from thinned.nn.losses import Loss, check_finite, numeric, relative_weights

_READ_IN_PLACE = frozenset(map(np.dtype, DTYPES))
_BLOCK = 1 << 17  # elements that the cores search for NaN at a time, in a large array


def features(X: Any) -> Array:
    if hasattr(X, "tocsr"):
        raise ValueError("X is a sparse matrix, and Model takes arrays. Pass X.toarray().")
    array = numeric("X", X)
    if array.ndim != 2:
        cure = (
            "X.reshape(1, -1) for one row or X.reshape(-1, 1) for one column"
            if array.ndim < 2
            else "X.reshape(len(X), -1)"
        )
        raise ValueError(f"X must have rows and columns, but its shape is {array.shape}. Use {cure}.")
    if array.dtype in _READ_IN_PLACE and array.flags.aligned:
        return array
    check_finite("X", array)
    return array.astype(np.float32)


def labelled(X: Any, y: Any, sample_weight: Any, loss: Loss) -> Data:
    rows, targets = features(X), loss.targets(y)
    if len(rows) != len(targets):
        raise ValueError(f"X has {len(rows)} rows and y has {len(targets)}. They need the same number.")
    if not len(rows):
        raise ValueError("X is empty: it has no rows.")
    if rows.size < 16 * _BLOCK:
        check_finite("X", rows)
    else:
        reading = Pass(Sequential(), max(1, _BLOCK // rows.shape[1]))
        reading.bind(Data(rows))
        reading.run_all(reading.prepare())
    weights = None if sample_weight is None else relative_weights(sample_weight, len(rows))
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero in every row. At least one weight must be above 0.")
    return Data(rows, targets, weights)


def validation(given: Any, training: Data, loss: Loss) -> Data:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise ValueError("validation_data must be (X, y) or (X, y, sample_weight).")
    try:
        checked = labelled(given[0], given[1], given[2] if len(given) == 3 else None, loss)
    except ValueError as error:
        raise ValueError(f"In validation_data: {error}") from None
    got, wanted = checked.features.shape[1], training.features.shape[1]
    if got != wanted:
        raise ValueError(f"validation_data has {got} columns and X has {wanted}. They need the same columns.")
    return checked
