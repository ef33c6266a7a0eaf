"""The user's arrays, checked and ready for kernels to read in place."""

from typing import Any, NamedTuple

import numpy as np

from thinned.kernels.batches import DTYPES
from thinned.kernels.matrix import Array
from thinned.nn.losses import Loss, check_finite, numeric, relative_weights

_READ_IN_PLACE = frozenset(map(np.dtype, DTYPES))


class Data(NamedTuple):
    features: Array
    targets: Array | None = None
    weights: Array | None = None


def features(X: Any) -> Array:
    if hasattr(X, "tocsr"):
        raise ValueError("X is a sparse matrix, and Model takes arrays. Pass X.toarray().")
    array = numeric("X", X)
    if array.ndim != 2:
        cure = "X.reshape(1, -1) for one row or X.reshape(-1, 1) for one column" if array.ndim < 2 else "X.reshape(len(X), -1)"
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
    check_finite("X", rows)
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
