"""Draw the sweep: one row for each case, with a bar from parity to thinned's lead."""

import statistics
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.workloads import Workload

AHEAD, BEHIND, INK, FAINT = "#2a6fb0", "#c8502d", "#24292f", "#e3e6ea"
NAMES = {"jax": "JAX", "torch": "PyTorch", "sgd": "SGD", "adam": "Adam", "adamw": "AdamW"}
COLUMNS = {"Width": -0.69, "Batch": -0.57, "Dropout": -0.42, "Optimiser": -0.24, "Batch norm": -0.03}
TICKS = [0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 20, 50]


def describe(case: Workload) -> list[str]:
    numbers = [f"{case.widths[1]:,}", f"{case.batch:,}", f"{case.hidden_dropout:g}"]
    return [*numbers, NAMES[case.optimizer], "yes" if case.batch_norm else "no"]


@rc_context({"font.size": 9, "text.color": INK, "svg.hashsalt": "sweep"})
def draw_sweep(cases: list[Workload], leads: list[float], peers: list[str], path: Path) -> None:
    figure = Figure(figsize=(8.5, 1.4 + 0.21 * len(cases)), facecolor="white")
    axes = figure.add_axes((0.44, 0.085, 0.54, 0.805))
    margin = axes.get_yaxis_transform()  # x as a share of the axes' width, y in rows

    for title, x in COLUMNS.items():
        axes.text(x, -1.1, title, transform=margin, ha="right", va="center", weight="bold", size=8.5)
    for row, (case, lead) in enumerate(zip(cases, leads, strict=True)):
        for text, x in zip(describe(case), COLUMNS.values(), strict=True):
            axes.text(x, row, text, transform=margin, ha="right", va="center")
        axes.barh(row, lead - 1, left=1, height=0.66, color=AHEAD if lead >= 1 else BEHIND)
        label = f"{lead:.1f}x" if lead >= 1.1 else f"{lead:.2f}x"
        axes.annotate(label, (max(lead, 1), row), (4, 0), textcoords="offset points", va="center")

    axes.axvline(1, color=INK, linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.set(xlim=(0.95 * min(1, *leads), 1.3 * max(2, *leads)), ylim=(len(cases) - 0.4, -0.6), yticks=[])
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color=FAINT)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.set_xlabel("The peer's time for a training step over thinned's (log scale)")

    rival = " and ".join(NAMES[peer] for peer in peers)
    title = f"thinned's lead over {'the faster of ' if len(peers) > 1 else ''}{rival}"
    summary = f"Geometric mean {statistics.geometric_mean(leads):.2f}x, smallest {min(leads):.2f}x."
    figure.text(0.03, 0.965, title, size=13, weight="bold")
    figure.text(0.03, 0.935, f"{len(cases)} ReLU networks with two hidden layers, on a CPU. {summary}")
    figure.savefig(path, dpi=150, metadata={"Date": None})
