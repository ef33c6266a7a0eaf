"""Checks on the user's arrays, with errors that name the place."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from thinned.autograd.variable import Variable
from thinned.kernels.matrix import Array


def numeric(name: str, values: Any) -> Array:
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values. Fill in or remove them.")
    array = np.asarray(values.values() if isinstance(values, Variable) else values)
    if array.dtype == object and hasattr(values, "dtypes"):  # pandas, with mixed or nullable dtypes
        dtypes = values.dtypes if array.ndim == 2 else [values.dtype]
        if all(getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes):
            array = values.to_numpy(np.float64, na_value=np.nan)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}. Encode text as numbers first.")
    return array


def check_finite(name: str, values: Array) -> None:
    """Reads the array in blocks that stay in the cache, and copies none of it."""
    if values.dtype.kind != "f" or not values.size:
        return
    largest = np.finfo(np.float32).max
    block = max(1, (1 << 16) // max(1, values[:1].size))
    for start in range(0, len(values), block):
        part = values[start : start + block]
        if not -largest <= part.min() <= part.max() <= largest:
            row, *columns = np.argwhere(~(np.abs(part) <= largest))[0]
            value = part[row, *columns]
            too_large = "infinity" if np.isinf(value) else f"{value}, too large for float32,"
            what = "NaN" if np.isnan(value) else too_large
            where = f"row {start + row}" + "".join(f", column {column}" for column in columns)
            raise ValueError(f"{name} has {what} in {where}. Fill in or remove such values.")


def relative_weights(sample_weight: ArrayLike | Variable, rows: int) -> Array:
    """Return a column of weights with mean 1, or all 0."""
    weights = numeric("sample_weight", sample_weight).astype(np.float64)
    if weights.shape != (rows,):
        raise ValueError(
            f"sample_weight needs one number for each of {rows} rows, not shape {weights.shape}."
        )
    check_finite("sample_weight", weights)
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {np.argmax(weights < 0)}. It must be 0 or more.")
    return (weights / weights.mean() if weights.any() else weights).astype(np.float32)[:, None]
