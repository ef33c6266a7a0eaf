"""Detect target leakage: a column that alone predicts the target almost perfectly.

Rows are sorted by the column, and each one's target is compared with its neighbour's, as in Chatterjee's
coefficient of correlation (2021). That fits nothing, and finds a relation of any shape.
"""

import numpy as np
import pandas as pd
from scipy import stats

from thinned.estimators.fitting import splits
from thinned.kernels.matrix import Array
from thinned.tabular.schema import ReadTable

_MAX_ROWS = 50_000
_MIN_EVIDENCE = 10  # By chance, at least so many neighbours would have different targets.
# A leak explains this share of the variance. Two even classes reach the first at 97.4% accuracy.
_SHARE_OF_CLASSES = 0.9
_SHARE_OF_RANKS = 0.98


def leaks_in(table: ReadTable, y: Array, are_classes: bool, groups: Array | None = None) -> list[str]:
    """Name the leaking columns. Copies of a row, and rows of one group, do not vouch for each other."""
    rows = np.random.default_rng(0).permutation(len(y))[:_MAX_ROWS]  # This also breaks ties at random.
    values = table.values.take(rows)
    # By ranks, a few huge targets do not decide it.
    targets = pd.factorize(y[rows])[0] if are_classes else stats.rankdata(y[rows])
    units = splits.copies(values, targets) if groups is None else pd.factorize(groups[rows])[0]
    shares = np.unique(targets, return_counts=True)[1] / len(rows)
    p_differ = 1 - np.sum(shares**2)
    null_distance = p_differ if are_classes else 2 * targets.var()

    def distances(order: Array) -> Array:
        steps = np.diff(targets[order])
        return np.asarray(steps != 0 if are_classes else steps**2)

    min_distance = distances(np.argsort(targets)).sum()  # Even the target itself has this much.
    share = _SHARE_OF_CLASSES if are_classes else _SHARE_OF_RANKS
    found = []
    for k in table.schema.used:
        order = np.argsort(values.column(k), kind="stable")
        steps = distances(order)
        if units is not None:
            steps = steps[units[order[1:]] != units[order[:-1]]]
        is_close = steps.sum() - min_distance < (1 - share) * (len(steps) * null_distance - min_distance)
        evidence = len(steps) * p_differ - (min_distance if are_classes else 0)
        if is_close and evidence >= _MIN_EVIDENCE:
            found.append(table.schema.names[k])
    return found
