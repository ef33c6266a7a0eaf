"""The checksum by which a warm start knows that it has the same rows and folds as before."""

import hashlib
import json
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.kernels.matrix import Array
from thinned.serialization.migrations import folds as migrated

_PREFIX = "sha256:"
_CELLS_AT_A_TIME = 1 << 18


def _contents(rows: Rows) -> tuple[list[Array], list[list[str]]]:
    numbers = rows.values.numbers
    if sparse.issparse(numbers):
        matrix = sparse.csr_array(numbers)
        arrays = [matrix.data, matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)]
    else:
        arrays = [numbers]
    arrays.append(rows.targets)
    texts = [rows.values.texts[k].tolist() for k in sorted(rows.values.texts)]
    return arrays, texts


def checksum_of(rows: Rows, splits: Sequence[Fold]) -> str:
    """Hash the values of the rows and folds, whatever their types, the platform or library versions."""
    arrays, texts = _contents(rows)
    arrays += [fold.train for fold in splits]
    digest = hashlib.sha256(json.dumps([[array.shape for array in arrays], texts]).encode())
    for array in arrays:
        size = _CELLS_AT_A_TIME // math.prod(array.shape[1:]) + 1
        for start in range(0, len(array), size):
            cells = array[start : start + size].astype("<f8", order="C")
            cells[np.isnan(cells)] = np.nan  # The sign of a computed NaN depends on the CPU.
            digest.update(cells.data)
    return _PREFIX + digest.hexdigest()


def matches(saved: str, rows: Rows, splits: Sequence[Fold], losses_recur: Callable[[], bool]) -> bool:
    """Whether a saved checksum is that of these rows and folds.

    `losses_recur` tells whether the networks' recorded validation losses are those on these folds.
    """
    if saved.startswith(_PREFIX):
        return saved == checksum_of(rows, splits)
    if not saved:
        return False
    arrays, texts = _contents(rows)
    arrays += [fold.train.astype(np.intp) for fold in splits]
    return migrated.matches(saved, list(map(np.ascontiguousarray, arrays)), texts, losses_recur)
