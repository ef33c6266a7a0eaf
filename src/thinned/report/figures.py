"""Set the style of every plot. Figures are narrow enough for a phone, and avoid pyplot's global state."""

import base64
import io
import re
from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from thinned.kernels.matrix import Array

BLUE = "#1f6fb2"
ORANGE = "#c8641b"
GREY = "#8a94a0"
INK = "#1d2733"
RED = "#b3261e"
SERIES = (BLUE, ORANGE, "#2b8a6e", "#8657b0", GREY)
WIDTH = 4.6  # inches
_RANDOM_ID = re.compile(rb'(?<=["#])[mp][0-9a-f]{10}\b')


def panels(n: int = 1, height: float = 3.1) -> tuple[Figure, list[Axes]]:
    """Make a figure of so many axes, one above the other, each `height` inches high."""
    figure = Figure(figsize=(WIDTH, height * n), layout="constrained")
    column = list(figure.subplots(n, squeeze=False)[:, 0])
    for axes in column:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
        axes.grid(color="#e9edf1")
        axes.set_axisbelow(True)
        axes.locator_params(steps=[1, 2, 5, 10])  # A tick at 2.5% would read 2%.
    return figure, column


def legend(axes: Axes, lines: Sequence[Artist], names: Sequence[str]) -> None:
    """Add a legend that shows the names as they are spelled."""
    # Names are set afterwards, or Matplotlib would hide one that starts with _ and parse $...$.
    drawn = axes.legend(lines, ["-"] * len(lines), fontsize=9, edgecolor="none", framealpha=0.85)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set(text=name, parse_math=False)


def against_diagonal(
    x: Array, y: Array, x_label: str, y_label: str, are_shares: bool = False, joined: bool = False
) -> Figure:
    """Plot points, and the dashed line on which they would stand if y were x."""
    figure, (axes,) = panels(height=3.4)
    ends = [np.min([x, y]), np.max([x, y])]
    if joined:
        axes.plot(ends, ends, "--", color=GREY, linewidth=1, zorder=1)
        axes.plot(x, y, "o-", color=BLUE, markersize=4)
    else:
        axes.plot(ends, ends, "--", color=INK, linewidth=1, zorder=3)
        axes.plot(x, y, "o", color=BLUE, markersize=3.5, markeredgewidth=0, alpha=0.35)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.locator_params(nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        if are_shares:
            axis.set_major_formatter(PercentFormatter(1))
        elif 1e4 < np.ptp(ends) <= np.abs(ends).max() < 1e8:
            axis.set_major_formatter("{x:,.0f}")
    return figure


def address(figure: Figure) -> str:
    """Return the figure as a data URL. One figure always gives the same text."""
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    # Matplotlib's own setting for fixed ids is global, so threads would share it.
    ids: dict[bytes, int] = {}
    svg = _RANDOM_ID.sub(lambda found: b"id%d" % ids.setdefault(found[0], len(ids)), content.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
