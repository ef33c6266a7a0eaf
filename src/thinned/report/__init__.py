"""Write a study or a fit as one HTML page, and draw the study's plots for any `Model`."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from thinned.report.fit import write_fit
    from thinned.report.plots import plot_calibration, plot_correlation, plot_curves, plot_drops, plot_rates
    from thinned.report.study import html, write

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

# Names load on first use, so that a command which needs only scores does not wait for Matplotlib.
_HOMES = {"html": "study", "write": "study", "write_fit": "fit"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'thinned.report' has no attribute {name!r}")
    return getattr(importlib.import_module(f"thinned.report.{_HOMES.get(name, 'plots')}"), name)


def __dir__() -> list[str]:
    return __all__
