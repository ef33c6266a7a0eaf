"""Time networks, losses and loops as users write them, beside a plain list of layers or a peer."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from benchmarks.graph_workloads import GRAPHS, SCALES, graph
from benchmarks.results import Record
from benchmarks.timing import race


def run(
    data: Path, workloads: list[str], scale: str, runs: int, **options: int | None
) -> Iterator[tuple[str, Record]]:
    sizes = SCALES[scale] | {size: value for size, value in options.items() if value}
    for workload in [graph(name, sizes) for name in workloads or GRAPHS]:
        contenders = ["thinned", *GRAPHS[workload.name].peers]
        races = [race(contenders, workload, data) for _ in range(runs)]
        key = ", ".join([workload.name, *(f"{size} {value}" for size, value in sizes.items())])
        yield key, {"workload": asdict(workload), "runs": races}
