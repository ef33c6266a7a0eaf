"""What would have come of acting on the held-out predictions: thresholds, calibration and errors."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from thinned.kernels.matrix import Array
from thinned.report import figures

_THRESHOLDS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
_LOW_THRESHOLDS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05  # for a rare class
_HIGH_THRESHOLDS = 0.95, 0.99
_BINS = 10
_ROWS_IN_BIN = 25  # at least
_MAX_POINTS = 1500


class Threshold(NamedTuple):
    value: float
    chosen: float  # the share of rows that reach it
    precision: float  # the share of those that are hits
    recall: float  # the share of hits that reach it


def thresholds(probabilities: Array, hits: Array) -> list[Threshold]:
    """Round thresholds that some rows reach. Of several that choose the same rows, only the highest."""
    low = [value for value in _LOW_THRESHOLDS if value >= hits.mean() / 4]
    found = {}
    for value in (*low, *_THRESHOLDS, *_HIGH_THRESHOLDS):
        if (chosen := probabilities >= value).any():
            recall = hits[chosen].sum() / max(hits.sum(), 1)
            found[chosen.sum()] = Threshold(value, chosen.mean(), hits[chosen].mean(), recall)
    return list(found.values())


def calibration(predicted: Array, observed: Array) -> Figure:
    """Their means in even groups of rows, by prediction. `observed` is booleans for probabilities."""
    groups = np.array_split(np.argsort(predicted), np.clip(len(predicted) // _ROWS_IN_BIN, 1, _BINS))
    x, y = ([each[group].mean() for group in groups] for each in (predicted, observed))
    are_shares = observed.dtype == bool
    labels = ("predicted probability", "share that came true") if are_shares else ("predicted", "actual")
    return figures.against_diagonal(np.array(x), np.array(y), *labels, are_shares=are_shares, joined=True)


def errors(predicted: Array, truth: Array) -> Figure:
    """A point for each row, or for each of a sample."""
    rows = np.random.default_rng(0).permutation(len(truth))[:_MAX_POINTS]
    return figures.against_diagonal(predicted[rows], truth[rows], "predicted", "actual")


def error_sizes(predicted: Array, truth: Array) -> dict[float, float]:
    """For some shares of the rows, the error that they stay within."""
    sizes = np.abs(predicted - truth)
    return {share: float(np.quantile(sizes, share, method="inverted_cdf")) for share in (0.5, 0.8, 0.9, 0.99)}
