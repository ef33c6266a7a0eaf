"""The Markdown that the docs show for a benchmark's records. Each function gives a list of paragraphs."""

import statistics
from collections.abc import Callable

from benchmarks import dropout_sections, figures, large_sections, monotonic, study_sections
from benchmarks.figures import BAGGED_CATBOOST, NAMES
from benchmarks.graph_workloads import GRAPHS
from benchmarks.report import loss_cell, markdown_table, provenance, task_cell, with_error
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
    header = ["Workload", "Network", "Dropout: input, hidden", "Batch", *map(NAMES.get, contenders), "Lead"]
    notes = [_runs(records), provenance(records, "numba", "jax", "torch")]
    if leads := figures.median_leads(records):
        mean = statistics.geometric_mean(leads.values())
        notes.insert(0, f"The geometric mean of the leads is {_times(mean)}.")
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
    rows = []
    for key in sorted(
        records, key=lambda key: (key.partition(",")[2], list(GRAPHS).index(key.split(",")[0]))
    ):
        steps = figures.step_ms(records[key])
        ours = steps.pop("thinned")
        peer = min(steps, key=steps.__getitem__)
        rows.append([key, ours, NAMES[peer], steps[peer], _lead(records[key])])
    header = ["Workload", "thinned", "Beside", "Its step", "Its step over thinned's"]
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
        f"The geometric mean of the lead over the fastest peer is {_times(mean)}.\n"
        f"The smallest lead is {_lead(records[worst])}, at {worst}.\n"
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


def _suite_loss(records: Records, contender: str) -> str:
    """The mean loss over CatBoost's, with its standard error if there are several seeds."""
    mean = figures.mean_loss_ratio(figures.over_catboost(records, contender).values())
    by_seed = figures.loss_ratios_by_seed(records, contender)
    return with_error(mean, figures.standard_error(list(by_seed.values())))


def _suite_summary(records: Records, contenders: list[str]) -> str:
    tables = figures.by_table(records)
    rows = []
    for contender in contenders:
        ratios = figures.over_catboost(records, contender)
        if not ratios:
            continue
        worst = max(ratios, key=ratios.__getitem__)
        wins = sum(ratio < 1 for ratio in ratios.values())
        record = [f"{wins} of {len(ratios)}", f"{ratios[worst]:.2f} (`{worst}`)"]
        seconds = sum(tables[name][contender]["seconds"] for name in ratios)
        catboost_seconds = sum(tables[name]["catboost"]["seconds"] for name in ratios)
        rows.append(
            [
                NAMES[contender],
                _suite_loss(records, contender),
                *(["", ""] if contender == "catboost" else record),
                seconds,
                seconds / catboost_seconds,
                statistics.median(figures.over_catboost(records, contender, "seconds").values()),
            ]
        )
    header = ["", "Loss over CatBoost's", "Wins", "Worst table", "CPU seconds, in all"]
    return markdown_table([*header, "Over CatBoost's", "On the median table"], rows)


def suite(records: Records) -> list[str]:
    records = {key: record for key, record in records.items() if record["contender"] != BAGGED_CATBOOST}
    if not records:
        return []
    contenders = figures.in_order(record["contender"] for record in records.values())
    ratios = figures.over_catboost(records, "standard")
    rows = []
    for name, table in figures.by_table(records).items():
        first = next(iter(table.values()))
        task = task_cell(first["classes"])
        losses = [loss_cell(table[who]["loss"]) if who in table else "" for who in contenders]
        seconds = [table[who]["seconds"] if who in table else "" for who in contenders]
        ratio = f"{ratios[name]:.3f}" if name in ratios else ""
        rows.append([name, task, f"{first['rows']:,}", ratio, *losses, *seconds])
    header = ["Table", "Task", "Rows", "thinned over CatBoost"]
    for measure in ["Loss", "Seconds"]:
        header += [f"{measure}: {NAMES[contenders[0]]}", *(NAMES[who] for who in contenders[1:])]
    notes = [provenance(records, "numba", "catboost", "lightgbm")]
    if seeds := figures.loss_ratios_by_seed(records, "standard"):
        notes.append(f"thinned's seeds are {', '.join(seeds)}.")
    with_dropout, without = (figures.loss_ratios_by_seed(records, who) for who in ("standard", "no_dropout"))
    if gains := [with_dropout[seed] / without[seed] for seed in with_dropout if seed in without]:
        gain = with_error(sum(gains) / len(gains), figures.standard_error(gains))
        notes.append(f"The default's loss is {gain} of that with `dropout=0`.")
    taken = figures.in_order(record["contender"] for record in records.values() if record["loss_from_index"])
    if taken:
        notes.append(
            f"For {' and '.join(NAMES[who] for who in taken)}, this run fitted only the first split, for "
            "its time.\nThe losses come from the data folder's `index.csv`, an earlier run on these splits."
        )
    return [_suite_summary(records, contenders), "\n".join(notes), markdown_table(header, rows)]


def suite_bagged(records: Records) -> list[str]:
    """Bagged CatBoost runs on the first split only, so thinned's loss is that of the same split."""
    rows = []
    ratios = {}
    seconds = {"standard": 0.0, BAGGED_CATBOOST: 0.0}
    for name, table in figures.by_table(records).items():
        if set(seconds) <= set(table):
            ours, theirs = (table[who]["split_losses"][0] for who in seconds)
            ratios[name] = ours / theirs
            for who in seconds:
                seconds[who] += table[who]["seconds"]
            losses = [f"{ratios[name]:.3f}", loss_cell(ours), loss_cell(theirs)]
            rows.append([name, *losses, table[BAGGED_CATBOOST]["seconds"]])
    if not rows:
        return []
    worst = max(ratios, key=ratios.__getitem__)
    summary = (
        f"On {len(ratios)} tables, thinned's loss is {figures.mean_loss_ratio(ratios.values()):.3f} of "
        f"bagged CatBoost's, in {seconds['standard'] / seconds[BAGGED_CATBOOST]:.3f} of its CPU time.\n"
        f"thinned wins on {sum(ratio < 1 for ratio in ratios.values())}, and its worst ratio is "
        f"{ratios[worst]:.2f} (`{worst}`).\n"
    )
    header = ["Table", "thinned over bagged CatBoost", "Loss: thinned", "Bagged CatBoost", "Its seconds"]
    return [summary + provenance(records, "numba", "catboost"), markdown_table(header, rows)]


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


def _ordinary_rows(cases: Records) -> list[list[str]]:
    tables = dict(cases)
    mean = tables.pop("mean")
    covered = [table["covered"] for table in tables.values()]
    worst = max(table["ratio"] for table in tables.values())
    rows = [
        [
            "Coverage on ordinary rows",
            f"{mean['covered']:.1%}; {min(covered):.1%} to {max(covered):.1%} over {len(tables)} tables",
        ],
        ["Missed below, and above", f"{mean['below']:.1%}, {mean['above']:.1%}"],
    ]
    if "quiet below" in mean:
        halves = [f"{mean[f'{half} below']:.1%}, {mean[f'{half} above']:.1%}" for half in ["quiet", "loud"]]
        rows.append(["The same in the skewed tables: quiet half; loud half", "; ".join(halves)])
    score = f"{mean['ratio']:.2f} as a geometric mean; {worst:.2f} at worst"
    rows.append(["Interval score over conformalised CatBoost's", score])
    rows.append(["Ordinary rows with a familiarity under 0.01", f"{mean['unfamiliar']:.1%}"])
    return rows


def uncertainty(records: Records) -> list[str]:
    """The made-up tables are recorded, but have no place here."""
    rows = _ordinary_rows(records["ordinary"]["cases"]) if "ordinary" in records else []
    if "beyond" in records:
        covered = [case["covered"] for name, case in records["beyond"]["cases"].items() if name != "mean"]
        poor = f"{sum(share < 0.75 for share in covered)} of {len(covered)} cases under 75%"
        summary = f"{statistics.mean(covered):.1%}; {poor}, and {min(covered):.0%} at worst"
        rows.append(["Coverage beyond the range", summary])
    if "classes" in records:
        classes = records["classes"]["cases"]["all"]
        summary = f"{classes['covered']:.1%}; {classes['worst']:.1%} at worst"
        rows.append(["Coverage of each class with 20 or more test rows", summary])
    if not rows:
        return []
    efforts = " and ".join(sorted({record["effort"] for record in records.values()}))
    return [
        markdown_table(["", "Measured"], rows),
        f"The effort is {efforts}. {provenance(records, 'numba', 'catboost')}",
    ]


def train_headline(records: Records) -> list[str]:
    leads = figures.median_leads(records).values()
    if not leads:
        return []
    return [
        f"A training step is {statistics.geometric_mean(leads):.1f} times as fast as the fastest "
        f"peer's, as the geometric mean of {len(leads)} networks,\nand {min(leads):.1f} times at worst "
        "([method](docs/performance.md))."
    ]


def suite_headline(records: Records) -> list[str]:
    ratios = figures.over_catboost(records, "standard").values()
    if not ratios:
        return []
    return [
        f"On {len(ratios)} public tables, with both at their defaults, the loss is "
        f"{_suite_loss(records, 'standard')} of CatBoost's as a geometric mean.\n"
        f"thinned wins on {sum(ratio < 1 for ratio in ratios)}, and its worst ratio is {max(ratios):.2f} "
        "([method](docs/accuracy.md#the-suite))."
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
    "suite": suite,
    "suite-headline": suite_headline,
    "suite-bagged": suite_bagged,
    "large": large_sections.tables,
    "large-memory": large_sections.memory,
    "ablation": ablation,
    "monotonic": monotonic.section,
    "kinds": dropout_sections.kinds,
    "experiments": dropout_sections.size,
    "experiments-rate": dropout_sections.rate,
    "experiments-features": dropout_sections.features,
    "text": text,
    "uncertainty": uncertainty,
    "study": study_sections.verdicts,
}
