"""Time networks, losses and loops as users write them, beside a plain list of layers or a peer."""

from pathlib import Path
from typing import Any

from benchmarks.graph_workloads import GRAPHS, SCALES, graph
from benchmarks.report import print_table, ratio
from benchmarks.timing import lead, race, step_times


def run(data: Path, workloads: list[str], scale: str, **options: int | None) -> dict[str, Any]:
    sizes = SCALES[scale] | {size: value for size, value in options.items() if value}
    results, rows = {}, []
    for workload in [graph(name, sizes) for name in workloads or GRAPHS]:
        peers, target = GRAPHS[workload.name]
        timings = race(["thinned", *peers], workload, data)
        times = step_times(timings)
        peer = min(peers, key=times.__getitem__)
        if peer == "list":
            figure = times["thinned"] / times[peer]
            met = figure <= target
            verdict = [f"{ratio(figure)} its time", f"at most {target:g}x"]
        else:
            figure = lead(times)
            met = figure >= target
            verdict = [f"{ratio(figure)} its speed", f"at least {target:g}x"]
        rows.append([workload.name, times["thinned"], peer, times[peer], *verdict, "yes" if met else "no"])
        results[workload.name] = {"timings": timings, "ratio": figure, "target": target, "met": met}
    print_table(["ms a step", "thinned", "Beside", "Its step", "Ratio", "Target", "Met"], rows)
    return {"sizes": sizes, "workloads": results}
