"""Draw measurements as figures. They are narrow enough for a phone, and avoid pyplot's global state."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter

from thinned import nn
from thinned.report import figures
from thinned.report.figures import BLUE, GREY, INK, ORANGE, RED, SERIES, WIDTH
from thinned.studies import Study
from thinned.studies.measures import Calibration, Curves
from thinned.studies.units import BINS, STATES, Layer

_STATE_COLOURS = (BLUE, "#cfe0f0", "#f2b04c", INK)
_BAND: dict[str, Any] = {"alpha": 0.16, "linewidth": 0}
_CLAIMS = {
    "confidence": ("confidence in the prediction", "share that was right"),
    "coverage": ("coverage asked of the interval", "share of rows inside it"),
    "mean": ("mean prediction", "mean target"),
}
_NOTES = {"GaussianDropout": "; scales units, drops none", "DropConnect": "; drops weights, not units"}


def effect(study: Study) -> Figure:
    figure, (axes,) = figures.panels(height=1.7)
    gains = np.subtract(study.without_dropout.losses, study.with_dropout.losses)
    low, high = study.interval
    colour = {"helps": BLUE, "hurts": ORANGE, "unclear": INK}[study.verdict]
    axes.axvspan(-study.margin_of_loss, study.margin_of_loss, color=GREY, **_BAND)
    axes.axvline(0, color=INK, linewidth=1)
    axes.plot([low, high], [1, 1], color=colour, linewidth=3, solid_capstyle="butt")
    axes.plot(study.effect, 1, "o", color=colour, markersize=9)
    axes.plot(gains, np.zeros(len(gains)), "o", color=GREY, alpha=0.7, markersize=5)
    reach = 1.15 * np.abs([low, high, study.margin_of_loss, *gains]).max() or 1
    axes.set(xlim=(-reach, reach), ylim=(-0.6, 1.6), xlabel=f"gain in {study.metric}")
    axes.set_yticks([0, 1], ["each fold", "mean and\n95% interval"])
    axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
    axes.set_title("← dropout hurts", loc="left", fontsize=9, color=ORANGE)
    axes.set_title("dropout helps →", loc="right", fontsize=9, color=BLUE)
    return figure


def rates(
    losses: Mapping[float, float], metric: str, bands: Mapping[float, tuple[float, float]] | None = None
) -> Figure:
    figure, (axes,) = figures.panels()
    axes.plot(list(losses), list(losses.values()), "o-", color=BLUE)
    if bands:
        axes.fill_between(list(bands), *np.transpose(list(bands.values())), color=BLUE, **_BAND)
    if 0 in losses:
        figures.legend(axes, [axes.axhline(losses[0], color=ORANGE, linestyle="--")], ["no dropout"])
    axes.set(xlabel="dropout rate", ylabel=metric)
    return figure


def curves(
    shown: Curves,
    metric: str,
    beside: Curves | None = None,
    colour: str = BLUE,
    bands: tuple[Curves, Curves] | None = None,
) -> Figure:
    """`beside` is another figure's curves, whose scale this one shares. `bands` are low and high."""
    figure, (axes,) = figures.panels()
    epochs = np.arange(1, len(shown.training) + 1)
    best = int(np.argmin(shown.validation))
    styles = (GREY, ":"), (GREY, "-"), (colour, "-")
    lines = [axes.plot(epochs, y, s, color=c)[0] for y, (c, s) in zip(shown, styles, strict=True)]
    if bands:
        lowest, highest = bands
        axes.fill_between(
            epochs, lowest.training_dropout_off, highest.training_dropout_off, color=GREY, **_BAND
        )
        axes.fill_between(epochs, lowest.validation, highest.validation, color=colour, **_BAND)
    lines += axes.plot(best + 1, shown.validation[best], "o", color=colour)
    figures.legend(
        axes, lines, ["training, during the epoch", "training, dropout off", "validation", "best epoch"]
    )
    values = np.concatenate([*shown, *(beside or [])])
    low, high = values.min(), values.max()
    if low > 0 and high > 15 * min(shown.validation + (beside or shown).validation):
        axes.set(yscale="log", ylim=(low / 1.3, high * 1.3))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    elif high > low:
        axes.set_ylim(low - (high - low) / 20, high + (high - low) / 20)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axes.set(xlabel="epoch", ylabel=metric)
    return figure


def calibration(named: Mapping[str, Calibration]) -> Figure:
    figure, (axes,) = figures.panels()
    if len(kinds := {one.kind for one in named.values()}) != 1:
        raise ValueError("These models predict different kinds of target. Plot each separately.")
    axes.set_prop_cycle(color=SERIES)
    lines = [axes.plot(one.claimed, one.observed, "o-", markersize=4)[0] for one in named.values()]
    for one, line in zip(named.values(), lines, strict=True):
        axes.fill_between(one.claimed, *np.transpose(one.bands), color=line.get_color(), **_BAND)
    ends = [f(f(one.claimed) for one in named.values()) for f in (min, max)]
    lines += axes.plot(ends, ends, "--", color=GREY, zorder=1)
    figures.legend(axes, lines, [*map(str, named), "perfect"])
    xlabel, ylabel = _CLAIMS[kind := kinds.pop()]
    axes.set(xlabel=xlabel, ylabel=ylabel)
    for axis in (axes.xaxis, axes.yaxis) if kind != "mean" else ():
        axis.set_major_formatter(PercentFormatter(1))
    return figure


def _hidden(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.name != "Input"]


def drops(layers: list[Layer]) -> Figure:
    if not layers:
        raise ValueError("This model has no hidden layer and no dropout, so there are no units to draw.")
    across = [max(32, math.ceil(math.sqrt(4 * len(layer.states)))) for layer in layers]
    down = [math.ceil(len(layer.states) / n) for layer, n in zip(layers, across, strict=True)]
    heights = [(WIDTH - 0.1) * rows / n for rows, n in zip(down, across, strict=True)]
    heads = [0.5 + 0.18 * layer.too_narrow for layer in layers]
    top = total = sum(heights) + sum(heads) + 0.35
    figure = Figure(figsize=(WIDTH, total))
    for layer, columns, rows, height, head in zip(layers, across, down, heights, heads, strict=True):
        top -= head + height
        axes = figure.add_axes((0.05 / WIDTH, top / total, 1 - 0.1 / WIDTH, height / total))
        width = len(layer.states)
        kept, zero, dropped, dead = layer.shares
        cells = np.ma.masked_less(np.pad(layer.states, (0, rows * columns - width), constant_values=-1), 0)
        options: Any = {
            "cmap": ListedColormap(_STATE_COLOURS),
            "edgecolors": "white",
            "linewidth": 32 / columns,
        }
        axes.pcolormesh(cells.reshape(rows, columns)[::-1], vmin=0, vmax=len(STATES) - 1, **options)
        axes.set_axis_off()
        rate = f"rate {layer.rate:.2g}" if layer.kind else "no dropout"
        shares = f"{kept + zero:.0%} kept, {dropped:.0%} dropped, {dead:.0%} dead"
        lines = [
            (f"{layer.name}: {width:,} units, {rate}", INK, "bold"),
            (shares + _NOTES.get(layer.kind or "", ""), INK, "normal"),
        ]
        if layer.too_narrow:
            advice = f"Too narrow for its rate: widen it, or go down to {nn.rate_for_width(width):.2g}"
            lines.append((advice, RED, "bold"))
        for k, (text, colour, weight) in enumerate(reversed(lines)):
            place = (top + height + 0.06 + 0.18 * k) / total
            figure.text(0.05 / WIDTH, place, text, color=colour, weight=weight, fontsize=9)
    keys = [Patch(color=colour, label=state) for colour, state in zip(_STATE_COLOURS, STATES, strict=True)]
    style: Any = {"handlelength": 0.8, "columnspacing": 1.2, "handletextpad": 0.4, "borderaxespad": 0}
    figure.legend(handles=keys, loc="lower left", ncols=4, frameon=False, fontsize=9, **style)
    return figure


def correlation(named: Mapping[str, list[Layer]]) -> Figure:
    hidden = {name: _hidden(layers) for name, layers in named.items()}
    if not (depth := max(map(len, hidden.values()))):
        raise ValueError("This model has no hidden layer, so there are no units to compare.")
    figure, panels = figures.panels(depth, 2.1)
    for k, axes in enumerate(panels):
        lines = []
        names = []
        for n, (name, layers) in enumerate(hidden.items()):
            if k < len(layers):
                colour = SERIES[n % len(SERIES)]
                mean = layers[k].correlation
                axes.stairs(layers[k].correlations, BINS, color=colour, fill=True, alpha=0.12)
                lines.append(axes.stairs(layers[k].correlations, BINS, color=colour, linewidth=1.6))
                names.append(f"{name}: " + ("no living pair" if mean is None else f"mean {mean:.2f}"))
        figures.legend(axes, lines, names)
        axes.set_title(f"Hidden layer {k + 1}", loc="left", fontsize=9, weight="bold")
        axes.set(xlim=(0, 1), ylim=(0, axes.get_ylim()[1] * 1.35), ylabel="share of pairs")
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[-1].set_xlabel("size of the correlation between two units")
    return figure
