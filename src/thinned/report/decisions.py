"""Compute thresholds, calibration and errors from the out-of-fold predictions."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from thinned.kernels.matrix import Array
from thinned.report import figures, pricing

_THRESHOLDS = 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9
_LOW_THRESHOLDS = 0.001, 0.002, 0.005, 0.01, 0.02, 0.05  # These serve a rare class.
_HIGH_THRESHOLDS = 0.95, 0.99
_MIN_BIN_ROWS = 25
_MAX_BINS = 10
_MAX_POINTS = 1500
_SKEW = 20  # An amount of so many times the usual prediction calls for logarithmic axes.
_CURVE_POINTS = 200


class Threshold(NamedTuple):
    value: float
    chosen: float  # This share of the rows reaches the threshold.
    precision: float
    recall: float


def thresholds(probabilities: Array, hits: Array, weights: Array) -> list[Threshold]:
    """List the round thresholds that some rows reach. Of those that choose the same rows, keep the last."""
    positives = weights[hits].sum()
    low = [value for value in _LOW_THRESHOLDS if value >= positives / weights.sum() / 4]
    found = {}
    for value in (*low, *_THRESHOLDS, *_HIGH_THRESHOLDS):
        if (is_chosen := probabilities >= value).any():
            chosen = weights[is_chosen].sum()
            caught = weights[is_chosen & hits].sum()
            recall = caught / positives if positives else 0.0
            found[is_chosen.sum()] = Threshold(value, chosen / weights.sum(), caught / chosen, recall)
    return list(found.values())


def bin_means(predicted: Array, observed: Array, weights: Array) -> tuple[Array, Array]:
    """Return the weighted means of both in bins of equal weight, from the lowest predictions up."""
    n_bins = np.clip(len(predicted) // _MIN_BIN_ROWS, 1, _MAX_BINS)
    order = np.argsort(predicted, kind="stable")
    weights = weights[order]
    middles = (weights.cumsum() - weights / 2) / weights.sum()
    # A heavy row may span several bins. Those that it leaves empty are skipped.
    bins = np.unique(np.minimum(middles * n_bins, n_bins - 1).astype(int), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    return (
        np.bincount(bins, weights * predicted[order]) / totals,
        np.bincount(bins, weights * observed[order]) / totals,
    )


def calibration(predicted: Array, observed: Array, weights: Array) -> Figure:
    """Plot their means in quantile bins of the predictions. For probabilities, `observed` is booleans."""
    x, y = bin_means(predicted, observed, weights)
    are_shares = observed.dtype == bool
    labels = ("predicted probability", "share that came true") if are_shares else ("predicted", "actual")
    return figures.against_diagonal(x, y, *labels, are_shares=are_shares, joined=True)


def errors(predicted: Array, truth: Array) -> Figure:
    """Plot a point for each row, or for each of a sample."""
    rows = np.random.default_rng(0).permutation(len(truth))[:_MAX_POINTS]
    figure = figures.against_diagonal(predicted[rows], truth[rows], "predicted", "actual")
    usual = np.median(np.abs(predicted[rows]))
    if 0 < _SKEW * usual < np.abs(truth[rows]).max():
        # A few large amounts would squeeze the others into a corner. This scale also has room for 0.
        linear_up_to = 10 ** np.floor(np.log10(usual) - 0.5)
        (axes,) = figure.axes
        axes.set_xscale("symlog", linthresh=linear_up_to)
        axes.set_yscale("symlog", linthresh=linear_up_to)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter("{x:,g}")
    return figure


def error_sizes(predicted: Array, truth: Array, weights: Array) -> dict[float, float]:
    """Return some weighted quantiles of the absolute errors, by their levels."""
    levels = 0.5, 0.8, 0.9, 0.99
    sizes = np.quantile(np.abs(predicted - truth), levels, weights=weights, method="inverted_cdf")
    return dict(zip(levels, sizes.tolist(), strict=True))


def lorenz(predicted: Array, linear: Array, truth: Array, weights: Array) -> Figure:
    """Plot the Lorenz curves of the model and of the linear one."""
    figure, (axes,) = figures.panels(height=3.4)
    shares = np.linspace(0, 1, _CURVE_POINTS + 1)
    own, other = (
        np.interp(shares, *pricing.lorenz_curve(truth, each, weights)) for each in (predicted, linear)
    )
    lines = axes.plot(shares, own, color=figures.BLUE, zorder=3)
    lines += axes.plot(shares, other, color=figures.ORANGE, linewidth=1)
    lines += axes.plot([0, 1], [0, 1], "--", color=figures.GREY, linewidth=1)
    figures.legend(axes, lines, ["this model", "linear", "constant"])
    axes.set(xlabel="share of exposure, lowest predictions first", ylabel="share of the actual total")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure
