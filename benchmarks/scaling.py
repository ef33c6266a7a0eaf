"""See how training scales: late epochs against early ones, ten times the rows, and peak memory."""

import statistics
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.report import print_table, ratio
from benchmarks.timing import in_own_process, time_workload
from benchmarks.workloads import WORKLOADS, Workload

EPOCHS = 200


def epoch_seconds(workload: Workload, data: Path) -> float:
    return in_own_process(time_workload, "thinned", workload, data)["ms_per_step"] * workload.steps / 1e3


def peak_megabytes(contender: str, data: Path) -> float:
    """Train `paper`, and return this process's peak resident memory, with its imports and its data."""
    import resource  # Windows lacks it, and can still run the other commands.

    time_workload(contender, WORKLOADS["paper"], data)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def run(data: Path, workload: str) -> dict[str, Any]:
    # Fill the kernel cache first, or the peak would be the compiler's.
    in_own_process(time_workload, "thinned", replace(WORKLOADS["paper"], steps=1), data)
    memory = {name: in_own_process(peak_megabytes, name, data) for name in ["thinned", "torch"]}

    full = WORKLOADS[workload]
    tenth = full.steps // 10
    few, many = (epoch_seconds(replace(full, steps=steps), data) for steps in (tenth, 10 * tenth))

    epochs = in_own_process(time_workload, "thinned", full, data, EPOCHS)["epoch_seconds"]
    early, late = statistics.median(epochs[1:6]), statistics.median(epochs[-5:])

    rows = tenth * full.batch
    comparisons = {
        f"{workload}: epoch {EPOCHS} against epoch 2 (s)": (epochs[-1], epochs[1]),
        f"{workload}: median of the last five epochs against epochs 2 to 6 (s)": (late, early),
        f"{workload}: an epoch of {10 * rows:,} rows against {rows:,} (s)": (many, few),
        "paper: peak memory of thinned against PyTorch (MB)": (memory["thinned"], memory["torch"]),
    }
    print_table(
        ["Comparison", "First", "Second", "Ratio"],
        ([name, first, second, ratio(first / second)] for name, (first, second) in comparisons.items()),
    )
    return {
        "workload": workload,
        "epoch_seconds": epochs,
        "epoch_seconds_by_rows": {rows: few, 10 * rows: many},
        "peak_megabytes": memory,
    }
