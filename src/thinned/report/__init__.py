"""A study or a fit as one HTML page, and the study's plots for any `Model`."""

from thinned.report.page import html, write
from thinned.report.plots import plot_calibration, plot_correlation, plot_curves, plot_drops, plot_rates
from thinned.reports.fit import write_fit

__all__ = [
    "html",
    "plot_calibration",
    "plot_correlation",
    "plot_curves",
    "plot_drops",
    "plot_rates",
    "write",
    "write_fit",
]
