"""The docs' charts. Each bar runs from parity to a ratio, on a logarithmic scale."""

import statistics
from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks import figures
from benchmarks.results import Record, Records
from benchmarks.workloads import WORKLOADS

AHEAD, BEHIND, INK, FAINT = "#2a6fb0", "#c8502d", "#24292f", "#e3e6ea"
PEER_COLOURS = {"jax": AHEAD, "torch": "#7a8794", "torch_bfloat16": "#b9c2cb", "sklearn": "#d9a441"}
OPTIMIZERS = {"sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
COLUMNS = {"Width": -0.69, "Batch": -0.57, "Dropout": -0.42, "Optimiser": -0.24, "Batch norm": -0.03}
TICKS = [0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 20, 50]


def save(draw: Callable[[Records], Figure], records: Records, path: Path, description: str) -> None:
    with rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": path.stem}):
        draw(records).savefig(path, dpi=110, metadata={"Date": None, "Description": description})


def _style(axes: Axes, ticks: list[float], limits: tuple[float, float], rows: int, label: str) -> None:
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set(xlim=limits, ylim=(rows - 0.4, -0.6))
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color=FAINT)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.set_xlabel(f"{label} (log scale)")


def _label(axes: Axes, text: str, ratio: float, row: float) -> None:
    axes.annotate(text, (max(ratio, 1), row), (4, 0), textcoords="offset points", va="center", size=8)


def _lead_text(lead: float) -> str:
    return f"{lead:.1f}x" if lead >= 1.1 else f"{lead:.2f}x"


def _lead_limits(leads: list[float]) -> tuple[float, float]:
    return 0.95 * min(1, *leads), 1.3 * max(2, *leads)


def _cpus(records: Records) -> str:
    return " and ".join(sorted({record["machine"]["cpu"] for record in records.values()}))


def draw_train(records: Records) -> Figure:
    """For each workload, a bar for each peer."""
    names = [name for name in WORKLOADS if name in figures.median_leads(records)]
    peers = figures.in_order(who for name in names for who in records[name]["runs"][0] if who != "thinned")
    figure = Figure(figsize=(8.5, 1.3 + 0.62 * len(names)), facecolor="white", layout="constrained")
    axes = figure.subplots()
    height = 0.8 / len(peers)
    leads = []
    bars = {}
    labels = []
    for row, name in enumerate(names):
        workload = records[name]["workload"]
        labels.append(f"{name}\n{'-'.join(map(str, workload['widths']))}, {workload['activation']}")
        for place, peer in enumerate(peers):
            runs = [run for run in records[name]["runs"] if peer in run]
            if not runs:
                continue
            lead = statistics.median(run[peer]["ms_per_step"] / run["thinned"]["ms_per_step"] for run in runs)
            y = row - 0.4 + height * (place + 0.5)
            bars[figures.NAMES[peer]] = axes.barh(y, lead - 1, 0.9 * height, 1, color=PEER_COLOURS[peer])
            _label(axes, _lead_text(lead), lead, y)
            leads.append(lead)
    _style(axes, TICKS, _lead_limits(leads), len(names), "The peer's time for a training step over thinned's")
    axes.set_yticks(range(len(names)), labels)
    figure.legend(bars.values(), bars, loc="outside lower center", ncols=len(bars), frameon=False)
    figure.suptitle(f"How many times as fast thinned trains, on {_cpus(records)}", size=13, weight="bold")
    return figure


def draw_suite(records: Records) -> Figure:
    """Every table, from the best to the worst, in two panels on one scale."""
    ratios = figures.over_catboost(records, "standard")
    names = sorted(ratios, key=ratios.__getitem__)
    rows = (len(names) + 1) // 2
    figure = Figure(figsize=(8.5, 1.2 + 0.2 * rows), facecolor="white", layout="constrained")
    limits = 0.97 * min(0.9, *ratios.values()), 1.15 * max(1.1, *ratios.values())
    ticks = [0.1, 0.25, 0.5, 0.8, 1, 1.25, 2, 4]
    for axes, panel in zip(figure.subplots(1, 2), [names[:rows], names[rows:]], strict=True):
        for row, name in enumerate(panel):
            ratio = ratios[name]
            axes.barh(row, ratio - 1, 0.66, 1, color=AHEAD if ratio < 1 else BEHIND)
            _label(axes, f"{ratio:.2f}", ratio, row)
        _style(axes, ticks, limits, rows, "Log loss or RMSE")
        axes.set_yticks(range(len(panel)), panel)
    figure.suptitle("thinned's loss over CatBoost's: lower is better", size=13, weight="bold")
    return figure


def _describe(case: Record) -> list[str]:
    numbers = [f"{case['widths'][1]:,}", f"{case['batch']:,}", f"{case['hidden_dropout']:g}"]
    return [*numbers, OPTIMIZERS[case["optimizer"]], "yes" if case["batch_norm"] else "no"]


def draw_sweep(records: Records) -> Figure:
    leads = figures.median_leads(records)
    cases = [records[key]["workload"] for key in leads]
    cases.sort(key=lambda case: (case["widths"], case["batch"], case["hidden_dropout"]))
    figure = Figure(figsize=(8.5, 1.4 + 0.21 * len(cases)), facecolor="white")
    axes = figure.add_axes((0.44, 0.085, 0.54, 0.805))
    margin = axes.get_yaxis_transform()  # x as a share of the axes' width, y in rows

    for title, x in COLUMNS.items():
        axes.text(x, -1.1, title, transform=margin, ha="right", va="center", weight="bold", size=8.5)
    for row, case in enumerate(cases):
        for text, x in zip(_describe(case), COLUMNS.values(), strict=True):
            axes.text(x, row, text, transform=margin, ha="right", va="center")
        lead = leads[case["name"]]
        axes.barh(row, lead - 1, left=1, height=0.66, color=AHEAD if lead >= 1 else BEHIND)
        _label(axes, _lead_text(lead), lead, row)
    limits = _lead_limits(list(leads.values()))
    _style(axes, TICKS, limits, len(cases), "The peer's time for a training step over thinned's")
    axes.set_yticks([])

    peers = figures.in_order(who for key in leads for who in records[key]["runs"][0] if who != "thinned")
    rival = " and ".join(figures.NAMES[peer] for peer in peers)
    title = f"thinned's speed-up over {'the faster of ' if len(peers) > 1 else ''}{rival}"
    figure.text(0.03, 0.965, title, size=13, weight="bold")
    figure.text(0.03, 0.935, f"{len(cases)} ReLU networks with two hidden layers, on {_cpus(records)}")
    return figure
