"""Time a training step on each workload, beside the peers and the arithmetic limit."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from benchmarks.limit import peak_gflops, product_ms
from benchmarks.results import Record
from benchmarks.timing import in_own_process, race
from benchmarks.workloads import WORKLOADS


def run(data: Path, workloads: list[str], contenders: list[str], runs: int) -> Iterator[tuple[str, Record]]:
    """A record holds all the runs of a workload, since only times of one run can be compared."""
    peak = in_own_process(peak_gflops)
    for name in workloads or WORKLOADS:
        workload = WORKLOADS[name]
        races = [race(contenders, workload, data) for _ in range(runs)]
        record = {"workload": asdict(workload), "runs": races}
        if "thinned" in contenders:
            shares = races[0]["thinned"]["nonzero_shares"]
            record["limit"] = {
                "peak_gflops": peak,
                "dense_ms": product_ms(workload, peak),
                "without_zeros_ms": product_ms(workload, peak, shares),
            }
        yield name, record
