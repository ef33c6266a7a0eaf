"""A study as one HTML page, and the page's plots for any `Model`."""

from thinned.report.page import html, write
from thinned.report.plots import plot_calibration, plot_correlation, plot_curves, plot_drops, plot_rates

__all__ = ["html", "plot_calibration", "plot_correlation", "plot_curves", "plot_drops", "plot_rates", "write"]
