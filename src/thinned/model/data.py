"""The user's arrays, checked and ready for kernels to read in place."""

import zlib
from typing import Any

import numpy as np

from thinned.checks import check_finite, numeric, relative_weights
from thinned.kernels.batches import DTYPES
from thinned.kernels.matrix import Array
from thinned.model.passes import Data, Features, Pass, SparseRows
from thinned.nn import Sequential
from thinned.nn.losses import Loss

_READ_IN_PLACE = frozenset(map(np.dtype, DTYPES))
_BLOCK = 1 << 17  # elements that the cores search for NaN at a time, in a large array


def _sparse_rows(X: Any) -> SparseRows:
    if X.ndim != 2 or X.shape[1] >= 2**31:
        raise ValueError(
            f"A sparse X must have rows and fewer than 2**31 columns, but its shape is {X.shape}."
        )
    rows = X.tocsr()
    check_finite("The list of X's stored values", numeric("X", rows.data))
    values, columns, starts = map(
        np.ascontiguousarray, (rows.data, rows.indices, rows.indptr), ("f4", "i4", "i8")
    )
    ends_fit = len(starts) == X.shape[0] + 1 and starts[0] == 0 and starts[-1] <= len(values) == len(columns)
    columns_fit = not len(columns) or 0 <= columns.min() <= columns.max() < X.shape[1]
    if not (ends_fit and columns_fit and (np.diff(starts) >= 0).all()):
        raise ValueError("The sparse matrix X is damaged: its indices are out of range. Build it again.")
    return SparseRows(values, columns, starts, (int(X.shape[0]), int(X.shape[1])))


def features(X: Any) -> Features:
    if hasattr(X, "tocsr"):
        return _sparse_rows(X)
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


def _check_all(rows: Array) -> None:
    if rows.size < 16 * _BLOCK:
        check_finite("X", rows)
    else:
        reading = Pass(Sequential(), max(1, _BLOCK // rows.shape[1]))
        reading.bind(Data(rows))
        reading.run_all(reading.prepare())


def labelled(X: Any, y: Any, sample_weight: Any, loss: Loss) -> Data:
    rows, targets = features(X), loss.targets(y)
    if rows.shape[0] != len(targets):
        raise ValueError(f"X has {rows.shape[0]} rows and y has {len(targets)}. They need the same number.")
    if not len(targets):
        raise ValueError("X is empty: it has no rows.")
    if not isinstance(rows, SparseRows):
        _check_all(rows := rows.view())  # a callback may reshape the caller's array
    weights = None if sample_weight is None else relative_weights(sample_weight, len(targets))
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero in every row. At least one weight must be above 0.")
    return Data(rows, targets.view(), weights)


def checksum(labelled: Data) -> int:
    """Of the values as training reads them, whatever their type and their order in memory."""
    x = labelled.features
    arrays = [x.values, x.columns, x.starts] if isinstance(x, SparseRows) else [x]
    crc = 0
    for array in (*arrays, labelled.targets, labelled.weights):
        if array is not None:
            rows = max(1, _BLOCK // max(1, array[:1].size))
            for start in range(0, len(array), rows):
                crc = zlib.crc32(np.ascontiguousarray(array[start : start + rows], np.float32).data, crc)
    return crc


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
