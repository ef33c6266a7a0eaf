"""The user's X, y and weights, checked as scikit-learn expects and read into values."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import _safe_indexing as rows_of  # public, and documented, in spite of its name
from sklearn.utils.validation import validate_data

from thinned.checks import relative_weights
from thinned.kernels.matrix import Array
from thinned.tabular.frames import as_pandas
from thinned.tabular.options import Reading
from thinned.tabular.parsed import Values
from thinned.tabular.schema import ReadTable, Schema

_NUMBERS = "integer", "boolean", "floating", "mixed-integer-float"


def is_frame(X: Any) -> bool:
    """Whether a checked table has names for its columns."""
    return isinstance(X, pd.DataFrame)


def length(X: Any) -> int:
    if isinstance(X, ReadTable | Values):
        return (X if isinstance(X, Values) else X.values).rows
    return int(X.shape[0])


def take(X: Any, rows: Array | slice) -> Any:
    """Return some rows of a checked table, in its own form."""
    if isinstance(X, ReadTable):
        return ReadTable(X.schema, X.values.take(rows))
    if isinstance(X, Values):
        return X.take(rows)
    return rows_of(X, rows)


def checked(estimator: Any, X: Any, reset: bool = False) -> Any:
    """Return a pandas frame, an array or sparse rows. `reset` records the columns for later checks."""
    if isinstance(X, Values):
        return X
    if isinstance(X, ReadTable):
        if reset:
            estimator.feature_names_in_ = np.array(X.schema.names, object)
            estimator.n_features_in_ = len(X.schema.names)
        return X
    X = as_pandas(X)
    if is_frame(X):
        if not all(X.shape):
            raise ValueError(
                f"X is empty: its shape is {X.shape}. At least 1 sample and 1 feature are required."
            )
        if reset:
            validate_data(estimator, pd.DataFrame(columns=X.columns), skip_check_array=True)
        return X
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    if is_plain and not reset and X.shape[1] == estimator.n_features_in_:
        return X
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(np.ma.getmaskarray(X), np.nan if X.dtype.kind in "biuf" else None, X.data)  # type: ignore[arg-type]
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, object)  # or NumPy would make text of the numbers too
    X = validate_data(estimator, X, reset=reset, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    if sparse.issparse(X) and not X.has_canonical_format:  # a cell may be stored as several entries
        X = X.copy()
        X.sum_duplicates()
    return X


def learned(X: Any, reading: Reading) -> tuple[Schema | None, Values]:
    """Return the schema of a checked training table, or None for a sparse matrix, and its values."""
    if isinstance(X, ReadTable):
        return X
    return (None, Values(X)) if sparse.issparse(X) else Schema.learn(X, reading)


def read(
    schema: Schema | None, columns: int, X: Any, reading: Reading = None, styles: dict[Any, Any] | None = None
) -> Values:
    """Parse a checked table by the schema of training. `styles` is as in `Schema.read`."""
    if isinstance(X, ReadTable | Values):
        return X if isinstance(X, Values) else X.values
    if schema is not None:
        return schema.read(X.toarray() if sparse.issparse(X) else X, reading, styles)
    if X.shape[1] != columns:
        raise ValueError(f"X has {X.shape[1]} features, but the model is expecting {columns}.")
    return Values(X if sparse.issparse(X) else sparse.csr_array(np.asarray(X, np.float64)))


def plain(y: Array) -> Array:
    """Convert numbers and booleans to a dtype that scikit-learn and pandas both take."""
    if y.dtype == object and pd.api.types.infer_dtype(y.ravel()) in _NUMBERS:
        return np.array(y.tolist())  # as pandas' nullable columns may give them
    if not y.dtype.isnative:
        y = y.astype(y.dtype.newbyteorder("="))
    return y.astype(np.float64) if y.dtype in (np.float16, np.longdouble) else y


class Labelled(NamedTuple):
    X: Any  # checked, and not yet read
    y: Array
    weights: Array | None

    def take(self, rows: Array) -> "Labelled":
        return Labelled(
            take(self.X, rows), self.y[rows], None if self.weights is None else self.weights[rows]
        )

    def counted(self) -> Array:
        """Return the indices of the rows that have weight. The others take no part in a fit."""
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    def without_weightless(self) -> "Labelled":
        return self if self.weights is None or self.weights.all() else self.take(self.counted())


def labelled(estimator: Any, X: Any, y: Any, sample_weight: Any = None, reset: bool = False) -> Labelled:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    X = checked(estimator, X, reset)
    if np.ma.is_masked(y):
        raise ValueError("y has masked values. Leave such rows out.")
    y = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y needs a value or a row of values for each row of X, but its shape is {y.shape}.")
    if length(X) != len(y):
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {[length(X), len(y)]}")
    if (missing := pd.isna(y)).any():
        raise ValueError(f"y contains NaN or None in row {np.argwhere(missing)[0, 0]}. Leave such rows out.")
    if sample_weight is None:
        return Labelled(X, plain(y), None)
    given = np.full(len(y), sample_weight) if np.isscalar(sample_weight) else sample_weight
    if not (weights := relative_weights(given, len(y))[:, 0]).any():
        raise ValueError("sample_weight is zero in every row. At least one weight must be non-zero.")
    return Labelled(X, plain(y), weights)
