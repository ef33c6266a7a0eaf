"""The interval of a difference between two models, from their losses on the same test rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from thinned.kernels.matrix import Array

CONFIDENCE = 0.95


def _variance(values: Array, clusters: Array) -> tuple[float, int]:
    """Return the cluster-robust variance of the mean, and its degrees of freedom."""
    totals = np.bincount(pd.factorize(clusters)[0], values - values.mean())
    freedom = len(totals) - 1
    return float(totals @ totals / len(values) ** 2 * len(totals) / freedom), freedom


def _around(values: Array, variance: float, freedom: float) -> tuple[float, float]:
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * np.sqrt(variance)
    return float(values.mean() - reach), float(values.mean() + reach)


def sampling_interval(gains: Array, units: Array) -> tuple[float, float]:
    """Return an interval for the models as trained. It allows only for the sampling of test rows."""
    return _around(gains, *_variance(gains, units))


def interval(gains: Sequence[Array], units: Sequence[Array]) -> tuple[float, float]:
    """Return an interval for the mean gain. Both arguments hold an array of test rows for each fold.

    Rows of one unit are not independent. The variance between k folds holds the noise of the test rows, of
    tuning and of training. But each fold's test rows train the other folds' models. At worst that doubles
    the variance v that the rows cause, and hides 1 / (k - 1) of v from the folds, which then agree more.
    So k / (k - 1) times the variance between units is added.
    """
    values = np.concatenate(gains)
    folds = np.repeat(np.arange(len(gains)), [len(each) for each in gains])
    between_folds, fold_freedom = _variance(values, folds)
    between_units, unit_freedom = _variance(values, np.concatenate(units))
    between_units *= len(gains) / fold_freedom
    variance = between_folds + between_units
    share = between_folds / variance if variance else 1.0
    freedom = 1 / (share**2 / fold_freedom + (1 - share) ** 2 / unit_freedom)  # Satterthwaite's
    return _around(values, variance, min(freedom, unit_freedom))
