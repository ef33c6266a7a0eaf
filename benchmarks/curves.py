"""Set MNIST test error against training time on `paper`, for Dropout and for NodeDropout."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from benchmarks.kinds import train_and_test
from benchmarks.report import print_table
from benchmarks.timing import in_own_process
from benchmarks.workloads import WORKLOADS

EPOCHS = [1, 2, 4]  # each is a run of its own, so that each ends its cosine decay


def point(kind: Literal["Dropout", "NodeDropout"], data: Path, rows: int, epochs: int) -> dict[str, float]:
    from benchmarks.contenders.with_thinned import network

    build = partial(network, replace(WORKLOADS["paper"], hidden_kind=kind))
    return train_and_test(f"{kind} to epoch {epochs}", build, data, rows, epochs)


def run(data: Path, rows: int) -> dict[str, Any]:
    results: dict[str, list[dict[str, float]]] = {"Dropout": [], "NodeDropout": []}
    lines = []
    for epochs in EPOCHS:
        line: list[str | float] = [str(epochs)]
        for kind, points in results.items():
            points.append(in_own_process(point, kind, data, rows, epochs))
            line += [points[-1]["seconds"], f"{points[-1]['error']:.2%}"]
        lines.append(line)
    print_table(["Epochs", *(f"{kind}: {what}" for kind in results for what in ("seconds", "error"))], lines)
    return results
