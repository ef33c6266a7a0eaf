"""Time the `paper` workload with and without dropout."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.report import print_table, ratio
from benchmarks.timing import in_own_process, time_workload
from benchmarks.workloads import WORKLOADS


def run(data: Path, contenders: list[str]) -> dict[str, Any]:
    paper = WORKLOADS["paper"]
    plain = replace(paper, name="paper without dropout", input_dropout=0.0, hidden_dropout=0.0)
    results, rows = {}, []
    for name in contenders:
        on, off = (in_own_process(time_workload, name, workload, data) for workload in (paper, plain))
        cost = on["ms_per_step"] / off["ms_per_step"]
        results[name] = {"with": on, "without": off, "ratio": cost}
        rows.append([name, on["ms_per_step"], off["ms_per_step"], ratio(cost)])
    print_table(["ms a step", "With dropout", "Without", "With / without"], rows)
    return results
