"""The user's arrays, checked and ready for kernels to read in place."""

import zlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.sparse import SparseRows
from thinned.autograd.table import TableRows
from thinned.checks import check_finite, numeric, relative_weights
from thinned.kernels.batches import DTYPES
from thinned.kernels.matrix import Array
from thinned.nn.losses import FunctionLoss, Loss

Input = Array | SparseRows | TableRows
_READ_IN_PLACE = frozenset(map(np.dtype, DTYPES))
_BLOCK = 1 << 17  # elements that are converted at a time


class Data(NamedTuple):
    inputs: tuple[Input, ...]
    targets: tuple[Array, ...] = ()
    weights: Array | None = None

    @property
    def rows(self) -> int:
        return int(self.inputs[0].shape[0])


def _are_several(given: object) -> bool:
    """A tuple of arrays is several of them, and a tuple of lists or numbers is the rows of one."""
    return type(given) is tuple and any(np.ndim(x) and hasattr(x, "shape") for x in given)


def _sparse_rows(X: Any) -> SparseRows:
    rows = SparseRows.of(X)
    if not np.isfinite(rows.values).all():
        check_finite("The list of X's stored values", X.tocsr().data)
        check_finite("The list of X's stored values", rows.values)
    return rows


def _floats(name: str, array: Array) -> Array:
    if array.dtype in _READ_IN_PLACE and array.flags.aligned:
        return array.view()  # a callback may reshape the caller's array
    check_finite(name, array)
    return array.astype(np.float32)


def _only_input(X: object) -> Input:
    if isinstance(X, SparseRows | TableRows):  # an encoder's
        return X
    if hasattr(X, "tocsr"):
        return _sparse_rows(X)
    array = numeric("X", X)
    if array.ndim < 2:
        raise ValueError(
            f"X must have rows and columns, but its shape is {array.shape}. Use X.reshape(1, -1) for one "
            "row or X.reshape(-1, 1) for one column."
        )
    if array.ndim > 2:  # only a matrix is checked as its batches are read
        check_finite("X", array)
    return _floats("X", array)


def _one_of_several(name: str, given: object) -> Input:
    """It may have any shape with rows, and its integers stay as they are."""
    if hasattr(given, "tocsr"):
        return _sparse_rows(given)
    array = numeric(name, given)
    if not array.ndim:
        raise ValueError(f"{name} is a single number. Each input needs a row for each example.")
    check_finite(name, array)
    return array.view() if array.dtype.kind in "iu" else _floats(name, array)


def inputs(X: Any) -> tuple[Input, ...]:
    if type(X) is np.ndarray and X.ndim == 2:
        return (_floats("X", X if X.dtype in _READ_IN_PLACE else numeric("X", X)),)
    if isinstance(X, list) and len({getattr(each, "shape", None) for each in X} - {None}) > 1:
        raise ValueError("X is a list of arrays of different shapes. For several inputs, pass a tuple.")
    if isinstance(X, list) and any(getattr(each, "ndim", 0) > 1 for each in X):
        raise ValueError(
            "X is a list of matrices. For several inputs, pass a tuple. For one input, pass np.stack(X)."
        )
    if not _are_several(X):
        return (_only_input(X),)
    found = tuple(_one_of_several(f"X[{k}]", each) for k, each in enumerate(X))
    if len({each.shape[0] for each in found}) > 1:
        raise ValueError(
            f"The inputs have {[each.shape[0] for each in found]} rows. They need the same number."
        )
    return found


def labelled(X: object, y: Any, sample_weight: ArrayLike | None, loss: Loss) -> Data:
    """Checked, except for NaN in a single dense matrix X, which is found as it is read."""
    several = _are_several(y)
    if several and not isinstance(loss, FunctionLoss):
        if len(y) != inputs(X)[0].shape[0]:
            raise ValueError(
                f"y is a tuple of {len(y)} arrays, but a built-in loss takes one. Join them with "
                "np.column_stack, or pass a function of your own as the loss."
            )
        several = False  # they are its rows
    data = Data(inputs(X), tuple(loss.targets(each).view() for each in (y if several else [y])))
    for targets in data.targets:
        if len(targets) != data.rows:
            raise ValueError(f"X has {data.rows} rows and y has {len(targets)}. They need the same number.")
    if not data.rows:
        raise ValueError("X is empty: it has no rows.")
    weights = None if sample_weight is None else relative_weights(sample_weight, data.rows)
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero in every row. At least one weight must be above 0.")
    return data._replace(weights=weights)


def arrays_of(x: Input) -> tuple[Array, ...]:
    """Return the arrays that identify the rows. For an estimator's table, they are its indices."""
    if isinstance(x, TableRows):
        return (x.rows,)
    return x[:3] if isinstance(x, SparseRows) else (x,)


def checksum(data: Data) -> int:
    """Return a checksum of the values as training reads them, whatever their dtype and memory order."""
    arrays = [array for x in data.inputs for array in arrays_of(x)]
    crc = 0
    for array in (*arrays, *data.targets, *([] if data.weights is None else [data.weights])):
        rows = max(1, _BLOCK // max(1, array[:1].size))
        for start in range(0, len(array), rows):
            crc = zlib.crc32(np.ascontiguousarray(array[start : start + rows], np.float32).data, crc)
    return crc


def validation(given: object, training: Data, loss: Loss) -> Data:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        raise ValueError("validation_data must be (X, y) or (X, y, sample_weight).")
    try:
        checked = labelled(given[0], given[1], given[2] if len(given) == 3 else None, loss)
        if isinstance(checked.inputs[0], np.ndarray):
            check_finite("X", checked.inputs[0])
    except ValueError as error:
        raise ValueError(f"In validation_data: {error}") from None
    # Only the last axis must agree, since sequences may have another length.
    got, wanted = (
        " and ".join(str(x.shape[-1] if len(x.shape) > 1 else 1) for x in each.inputs)
        for each in (checked, training)
    )
    if got != wanted:
        raise ValueError(f"validation_data has {got} columns and X has {wanted}. They need the same columns.")
    return checked
