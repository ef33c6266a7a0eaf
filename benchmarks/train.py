"""Time a training step on each workload, beside the peers and the arithmetic limit."""

from pathlib import Path
from typing import Any

from benchmarks.limit import peak_gflops, product_ms
from benchmarks.report import print_table, ratio
from benchmarks.timing import Timing, in_own_process, lead, race, step_times
from benchmarks.workloads import WORKLOADS


def run(data: Path, workloads: list[str], contenders: list[str]) -> dict[str, Any]:
    timings = {name: race(contenders, WORKLOADS[name], data) for name in workloads or WORKLOADS}
    leads = {name: lead(step_times(row)) for name, row in timings.items()}
    print_table(
        ["ms a step", *contenders, "Lead over the fastest peer"],
        ([name, *step_times(row).values(), ratio(leads[name])] for name, row in timings.items()),
    )
    results: dict[str, Any] = {"timings": timings, "leads": leads}
    if "thinned" in contenders:
        results["limit"] = compare_with_limit({name: row["thinned"] for name, row in timings.items()})
    return results


def compare_with_limit(timings: dict[str, Timing]) -> dict[str, Any]:
    peak = in_own_process(peak_gflops)
    limits, rows = {}, []
    for name, timing in timings.items():
        step, shares = timing["ms_per_step"], timing["nonzero_shares"]
        dense, sparse = product_ms(WORKLOADS[name], peak), product_ms(WORKLOADS[name], peak, shares)
        limits[name] = {"dense_ms": dense, "without_zeros_ms": sparse}
        percentages = ", ".join(f"{share:.0%}" for share in shares)
        rows.append([name, step, dense, sparse, ratio(step / dense), ratio(step / sparse), percentages])

    print(f"\nBLAS peaks at {peak:.0f} GFLOP/s in float32. At that rate, a step's products need:")
    columns = ["Dense", "Without zeros", "Step / dense", "Step / without zeros", "Non-zero inputs"]
    print_table(["ms", "thinned's step", *columns], rows)
    return {"peak_gflops": peak, "workloads": limits}
