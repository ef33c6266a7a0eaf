"""What would have come of acting on the out-of-fold predictions: thresholds, calibration and errors."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_fscore_support

from thinned.kernels.matrix import Array
from thinned.report import figures
from thinned.studies.measures import quantile_bins

_THRESHOLDS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
_LOW_THRESHOLDS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05  # These serve a rare class.
_HIGH_THRESHOLDS = 0.95, 0.99
_MIN_BIN_ROWS = 25
_MAX_POINTS = 1500


class Threshold(NamedTuple):
    value: float
    chosen: float  # This share of the rows reaches the threshold.
    precision: float
    recall: float


def thresholds(probabilities: Array, hits: Array) -> list[Threshold]:
    """List the round thresholds that some rows reach. Of those that choose the same rows, keep the last."""
    low = [value for value in _LOW_THRESHOLDS if value >= hits.mean() / 4]
    found = {}
    for value in (*low, *_THRESHOLDS, *_HIGH_THRESHOLDS):
        if (chosen := probabilities >= value).any():
            precision, recall, _, _ = precision_recall_fscore_support(
                hits, chosen, average="binary", zero_division=0
            )
            found[chosen.sum()] = Threshold(value, chosen.mean(), precision, recall)
    return list(found.values())


def calibration(predicted: Array, observed: Array) -> Figure:
    """Plot their means in quantile bins of the predictions. For probabilities, `observed` is booleans."""
    groups = quantile_bins(predicted, _MIN_BIN_ROWS)
    x, y = ([each[group].mean() for group in groups] for each in (predicted, observed))
    are_shares = observed.dtype == bool
    labels = ("predicted probability", "share that came true") if are_shares else ("predicted", "actual")
    return figures.against_diagonal(np.array(x), np.array(y), *labels, are_shares=are_shares, joined=True)


def errors(predicted: Array, truth: Array) -> Figure:
    """Plot a point for each row, or for each of a sample."""
    rows = np.random.default_rng(0).permutation(len(truth))[:_MAX_POINTS]
    return figures.against_diagonal(predicted[rows], truth[rows], "predicted", "actual")


def error_sizes(predicted: Array, truth: Array) -> dict[float, float]:
    """Return some quantiles of the absolute errors, by their levels."""
    sizes = np.abs(predicted - truth)
    return {share: float(np.quantile(sizes, share, method="inverted_cdf")) for share in (0.5, 0.8, 0.9, 0.99)}
