"""The user's X, y and weights, checked against what an estimator has seen before."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_consistent_length, validate_data

from thinned.checks import relative_weights
from thinned.kernels.matrix import Array
from thinned.tabular.encoding import MAX_COLUMNS, Encoder, SparseEncoder

_NUMBERS = "integer", "boolean", "floating", "mixed-integer-float"


class Labelled(NamedTuple):
    X: Any  # not yet encoded
    y: Array
    weights: Array | None

    def take(self, index: Array) -> "Labelled":
        return Labelled(
            self.X.iloc[index] if isinstance(self.X, pd.DataFrame) else self.X[index],
            self.y[index],
            None if self.weights is None else self.weights[index],
        )

    def counted(self) -> Array:
        """The places of the rows that have weight. The others take no part in a fit."""
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    def without_weightless(self) -> "Labelled":
        return self if self.weights is None or self.weights.all() else self.take(self.counted())


def table(estimator: Any, X: Any, reset: bool = False) -> Any:
    """A frame, an array or compressed sparse rows. `reset` notes its columns, and else they must match."""
    if isinstance(X, pd.DataFrame):
        if X.empty:
            raise ValueError(
                f"X is empty: its shape is {X.shape}. At least 1 sample and 1 feature are required."
            )
        return validate_data(estimator, X, reset=reset, skip_check_array=True)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, object)  # or NumPy would make text of the numbers too
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    if sparse.issparse(X) and not X.has_canonical_format:  # a cell may be stored as several entries
        (X := X.copy()).sum_duplicates()
    return X


def plain(y: Array) -> Array:
    """Numbers and booleans in a dtype that scikit-learn's splitters and scorers, and pandas, all take."""
    if y.dtype == object and pd.api.types.infer_dtype(y.ravel()) in _NUMBERS:
        return np.array(y.tolist())  # as pandas' nullable columns may give them
    if not y.dtype.isnative:
        y = y.astype(y.dtype.newbyteorder("="))
    return y.astype(np.float32) if y.dtype == np.float16 else y


def labelled(estimator: Any, X: Any, y: Any, sample_weight: Any = None, reset: bool = False) -> Labelled:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    X, y = table(estimator, X, reset), y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y needs a value or a row of values for each row of X, but its shape is {y.shape}.")
    check_consistent_length(X, y)
    if (missing := pd.isna(y)).any():
        raise ValueError(f"y contains NaN or None in row {np.argwhere(missing)[0, 0]}. Leave such rows out.")
    if sample_weight is None:
        return Labelled(X, plain(y), None)
    given = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    if not (weights := relative_weights(given, len(y))[:, 0]).any():
        raise ValueError("sample_weight is zero in every row. At least one weight must be non-zero.")
    return Labelled(X, plain(y), weights)


def leave_room(encoder: Encoder | SparseEncoder, columns: int) -> None:
    """Make room in the encoder of a first batch for columns that only later ones use, or else warn."""
    if isinstance(encoder, Encoder):
        used = len({*encoder.numbers, *(levels.column for levels in encoder.levels)})
    else:
        if columns <= MAX_COLUMNS:
            scales = np.full(columns, encoder.scales.max() if len(encoder.scales) else 1.0)
            scales[encoder.kept] = encoder.scales
            encoder.kept, encoder.scales = np.arange(columns), scales
        used = len(encoder.kept)
    if used < columns:
        warnings.warn(
            f"{columns - used:,} of {columns:,} columns tell nothing in the first batch, which fixes the "
            "encoding, so they will always be ignored. If they matter, start with a larger batch.",
            stacklevel=4,
        )
