"""The Markdown that the docs show for a benchmark's records. Each function gives a list of paragraphs."""

import statistics
from collections.abc import Callable

from benchmarks import (
    dropout_sections,
    figures,
    large_sections,
    monotonic,
    study_sections,
    suite_sections,
    uncertainty_sections,
)
from benchmarks.figures import NAMES
from benchmarks.graph_workloads import GRAPHS, SCALES
from benchmarks.report import loss_cell, markdown_table, provenance, with_error
from benchmarks.results import Record, Records
from benchmarks.workloads import WORKLOADS


def _times(value: float) -> str:
    return f"{value:.2f}\N{MULTIPLICATION SIGN}"


def _lead(record: Record) -> str:
    """The median, and the range if there are several runs."""
    leads = figures.leads(record)
    if not leads:
        return ""
    spread = f" ({min(leads):.2f} to {max(leads):.2f})" if len(leads) > 1 else ""
    return _times(statistics.median(leads)) + spread


def _network(workload: Record) -> str:
    return "-".join(map(str, workload["widths"])) + f", {workload['activation']}"


def _as_workloads(records: Records) -> Records:
    return {name: records[name] for name in WORKLOADS if name in records}


def _runs(records: Records) -> str:
    counts = sorted({len(record["runs"]) for record in records.values()})
    if counts == [1]:
        return "Each figure is from one run."
    return f"Each figure is the median of {' or '.join(map(str, counts))} runs, with the range in brackets."


def train(records: Records) -> list[str]:
    records = _as_workloads(records)
    contenders = figures.in_order(name for record in records.values() for name in record["runs"][0])
    rows = []
    for name, record in records.items():
        workload = record["workload"]
        rates = f"{workload['input_dropout']:g}, {workload['hidden_dropout']:g}"
        steps = figures.step_ms(record)
        times = [steps.get(contender, "") for contender in contenders]
        rows.append([name, _network(workload), rates, str(workload["batch"]), *times, _lead(record)])
    header = [
        "Workload",
        "Network",
        "Dropout: input, hidden",
        "Batch",
        *map(NAMES.get, contenders),
        "Speed-up",
    ]
    notes = [_runs(records), provenance(records, "numba", "jax", "torch")]
    if leads := figures.median_leads(records):
        mean = statistics.geometric_mean(leads.values())
        notes.insert(0, f"The geometric mean of the speed-ups is {_times(mean)}.")
    return [markdown_table(header, rows), "\n".join(notes)]


def limit(records: Records) -> list[str]:
    rows = []
    for name, record in _as_workloads(records).items():
        if "limit" in record:
            step = figures.step_ms(record)["thinned"]
            shares = ", ".join(f"{share:.0%}" for share in record["runs"][0]["thinned"]["nonzero_shares"])
            bound = record["limit"]
            ratios = [step / bound["dense_ms"], step / bound["without_zeros_ms"]]
            rows.append([name, shares, *ratios, bound["peak_gflops"]])
    header = ["Workload", "Non-zero inputs of each layer", "Against dense products"]
    return [markdown_table([*header, "Against products without zeros", "BLAS peak, GFLOP/s"], rows)]


def profile(records: Records) -> list[str]:
    paragraphs = []
    for name, record in _as_workloads(records).items():
        columns = record["threads"]
        header = [f"`{name}`", *("1 thread" if n == "1" else f"{n} threads" for n in columns)]
        stages = dict.fromkeys(stage for times in columns.values() for stage in times)
        rows = [[stage, *(f"{times.get(stage, 0):,.1f}" for times in columns.values())] for stage in stages]
        paragraphs.append(markdown_table(header, rows))
    return [*paragraphs, provenance(records, "numba")]


def crossings(records: Records) -> list[str]:
    rows = []
    for name, record in _as_workloads(records).items():
        for threads, counts in record["threads"].items():
            crossed = counts["bytes"]
            total = sum(crossed.values())
            most = max(crossed, key=crossed.__getitem__, default="")
            largest = f"{most} ({crossed[most] / total:.0%})" if total else ""
            rows.append([name, threads, f"{total / 1000:,.0f}", str(counts["barriers"]), largest])
    header = ["Workload", "Threads", "Kilobytes that cross", "Barriers", "The kernel that takes in most"]
    return [markdown_table(header, rows), provenance(records, "numba").replace("Measured", "Counted")]


def graphs(records: Records) -> list[str]:
    """The rows are grouped by their set of sizes, which a record's key spells out after the workload."""
    scales = {", ".join(f"{size} {n}" for size, n in sizes.items()): name for name, sizes in SCALES.items()}
    groups: dict[str, Records] = {}
    for key, record in records.items():
        name, _, sizes = key.partition(", ")
        groups.setdefault(sizes, {})[name] = record
    rows = []
    for sizes, group in sorted(groups.items()):
        for name in sorted(group, key=list(GRAPHS).index):
            steps = figures.step_ms(group[name])
            ours = steps.pop("thinned")
            peer = min(steps, key=steps.__getitem__)
            rows.append([scales.get(sizes, sizes), name, ours, NAMES[peer], steps[peer], _lead(group[name])])
    header = ["Sizes", "Workload", "thinned, ms", "Compared with", "Its ms", "Speed-up"]
    return [markdown_table(header, rows), f"{_runs(records)}\n{provenance(records, 'numba', 'jax', 'torch')}"]


def sequences(records: Records) -> list[str]:
    rows = []
    for name, record in records.items():
        ours, theirs = record["thinned"], record["torch"]
        rows.append([name, ours["first_ms"], ours["ms"], theirs["ms"], ours["mb"], theirs["mb"]])
    header = ["Workload", "thinned, first round", "thinned", "PyTorch", "thinned, MB", "PyTorch, MB"]
    return [markdown_table(header, rows), provenance(records, "numba", "torch")]


def sweep(records: Records) -> list[str]:
    leads = figures.median_leads(records)
    if not leads:
        return []
    worst = min(leads, key=leads.__getitem__)
    mean = statistics.geometric_mean(leads.values())
    return [
        f"The geometric mean of the speed-up over the fastest peer is {_times(mean)}.\n"
        f"The smallest speed-up is {_lead(records[worst])}, at {worst}.\n"
        f"{_runs(records)}\n" + provenance(records, "numba", "jax", "torch")
    ]


def predict(records: Records) -> list[str]:
    records = _as_workloads(records)
    first = next(iter(records.values()))["ms"]
    columns = [(size, contender) for size, times in first.items() for contender in times]
    header = [f"{size.capitalize()}: thinned" if who == "thinned" else NAMES[who] for size, who in columns]
    rows = [[name, *(record["ms"][size][who] for size, who in columns)] for name, record in records.items()]
    return [markdown_table(["Workload", *header], rows), provenance(records, "numba", "torch", "onnxruntime")]


def frames(records: Records) -> list[str]:
    header = [
        "Table",
        "Rows",
        "CatBoost, ms",
        "thinned",
        "thinned, quick",
        "Intervals or sets over `predict`",
    ]
    rows = []
    for name, record in records.items():
        for size, ms in record["ms"].items():
            ratios = ms["standard"] / ms["catboost"], ms["quick"] / ms["catboost"]
            rows.append(
                [name, size, ms["catboost"], *map(_times, [*ratios, ms["intervals"] / ms["standard"]])]
            )
    return [markdown_table(header, rows), provenance(records, "numba", "catboost")]


def _ablation_cells(records: list[Record], stage: str) -> list[str]:
    """The ratios of loss and of time, on those of the tables that have run without the stage."""
    measured = [record for record in records if stage in record["without"]]
    if not measured:
        return ["", ""]
    return [
        with_error(*figures.ablation_ratio(measured, stage, "losses")),
        with_error(*figures.ablation_ratio(measured, stage, "seconds"), digits=2),
    ]


def ablation(records: Records) -> list[str]:
    real = {name: record for name, record in records.items() if not record["synthetic"]}
    synthetic = {name: record for name, record in records.items() if record["synthetic"]}
    rows = []
    for stage in dict.fromkeys(stage for record in records.values() for stage in record["without"]):
        losses = [_ablation_cells([record], stage)[0] for record in synthetic.values()]
        rows.append([stage, *_ablation_cells(list(real.values()), stage), *losses])
    header = ["Without", "Real tables: loss", "Time", *(f"Loss on `{name}`" for name in synthetic)]
    seeds = sorted({seed for record in records.values() for seed in record["seeds"]})
    notes = [f"The seeds are {', '.join(map(str, seeds))}.", provenance(records, "numba")]
    if real:
        notes.insert(0, f"The real tables are {', '.join(f'`{name}`' for name in real)}.")
    return [markdown_table(header, rows), "\n".join(notes)]


def text(records: Records) -> list[str]:
    order = list(NAMES)
    rows = [
        [x["table"], NAMES[x["contender"]], loss_cell(x["loss"]), x["seconds"], x["memory"], x["file"]]
        for x in sorted(records.values(), key=lambda x: (x["table"], order.index(x["contender"])))
    ]
    header = ["Table", "Contender", "Loss", "CPU seconds", "Peak MB", "File MB"]
    return [markdown_table(header, rows), provenance(records, "numba", "scikit-learn", "catboost")]


def train_headline(records: Records) -> list[str]:
    leads = figures.median_leads(records).values()
    if not leads:
        return []
    return [
        f"A training step is {statistics.geometric_mean(leads):.1f} times as fast as the fastest "
        f"peer's, as the geometric mean of {len(leads)} networks,\nand {min(leads):.1f} times at worst "
        "([method](docs/performance.md))."
    ]


def mnist(records: Records) -> list[str]:
    rows = []
    for name, record in records.items():
        percents = [100 * error for error in record["errors"]]
        mean = with_error(statistics.mean(percents), figures.standard_error(percents))
        each = ", ".join(f"{percent:.2f}" for percent in percents)
        network = "-".join(map(str, record["widths"]))
        seconds = f"{statistics.mean(record['seconds']):.0f}"
        rows.append([f"`examples/{name}.py`", network, str(record["epochs"]), mean, each, seconds])
    header = ["Example", "Network", "Epochs", "Test error, %", "By seed", "CPU seconds a seed"]
    seeds = sorted({seed for record in records.values() for seed in record["seeds"]})
    note = f"Each error is the mean over the seeds {', '.join(map(str, seeds))}, with its standard error."
    return [markdown_table(header, rows), "\n".join([note, provenance(records, "numba")])]


# By the name of a region in the docs. The word before any hyphen names the benchmark.
SECTIONS: dict[str, Callable[[Records], list[str]]] = {
    "train": train,
    "train-limit": limit,
    "train-headline": train_headline,
    "profile": profile,
    "crossings": crossings,
    "graphs": graphs,
    "sequences": sequences,
    "sweep": sweep,
    "predict": predict,
    "frames": frames,
    "mnist": mnist,
    "suite": suite_sections.summary,
    "suite-headline": suite_sections.headline,
    "suite-tables": suite_sections.tables,
    "suite-bagged": suite_sections.bagged_summary,
    "suite-bagged-tables": suite_sections.bagged_tables,
    "large": large_sections.tables,
    "large-memory": large_sections.memory,
    "ablation": ablation,
    "monotonic": monotonic.section,
    "kinds": dropout_sections.kinds,
    "experiments": dropout_sections.size,
    "experiments-rate": dropout_sections.rate,
    "experiments-features": dropout_sections.features,
    "text": text,
    "uncertainty": uncertainty_sections.real_tables,
    "uncertainty-synthetic": uncertainty_sections.synthetic_tables,
    "study": study_sections.verdicts,
}
