"""The Markdown that the docs show for the records of `large`."""

import statistics

from benchmarks import figures, large_data
from benchmarks.report import loss_cell, markdown_table, provenance, task_cell, with_error
from benchmarks.results import Record, Records

_GROUPS = {"Thousands of categories": large_data.MANY_CATEGORIES, "The others": large_data.OTHERS}
_SOURCES = {"python": "a frame", "parquet": "`thinned fit`, Parquet"}

_Pair = tuple[Record, Record]  # thinned's record on one table, and LightGBM's


def _loss_ratio(pairs: list[_Pair]) -> str:
    """The geometric mean over the tables, with its standard error between the seeds that all have run."""
    mean = statistics.geometric_mean(ours["loss"] / peer["loss"] for ours, peer in pairs)
    seeds = set.intersection(*(set(ours["seed_losses"]) for ours, _ in pairs))
    by_seed = [
        statistics.geometric_mean(ours["seed_losses"][seed] / peer["loss"] for ours, peer in pairs)
        for seed in seeds
    ]
    return with_error(mean, figures.standard_error(by_seed))


def _summary_row(group: str, pairs: list[_Pair]) -> list[str | float]:
    ratios = {ours["table"]: ours["loss"] / peer["loss"] for ours, peer in pairs}
    worst = max(ratios, key=ratios.__getitem__)
    wins = sum(ratio < 1 for ratio in ratios.values())
    time = statistics.geometric_mean(ours["seconds"] / peer["seconds"] for ours, peer in pairs)
    return [group, _loss_ratio(pairs), f"{wins} of {len(pairs)}", f"{ratios[worst]:.3f} (`{worst}`)", time]


def _table_row(ours: Record, peer: Record) -> list[str | float]:
    table = [ours["table"], task_cell(ours["classes"]), f"{ours['rows']:,}"]
    losses = [_loss_ratio([(ours, peer)]), loss_cell(ours["loss"]), loss_cell(peer["loss"])]
    return [*table, *losses, ours["seconds"], peer["seconds"], ours["file"]]


def tables(records: Records) -> list[str]:
    """Only the tables that both contenders have run are shown."""
    records = {key: record for key, record in records.items() if "contender" in record}
    pairs = {
        name: (table["standard"], table["lightgbm"])
        for name, table in figures.by_table(records).items()
        if {"standard", "lightgbm"} <= set(table)
    }
    summary = []
    rows = []
    for group, names in _GROUPS.items():
        if members := [pairs[name] for name in names if name in pairs]:
            summary.append(_summary_row(group, members))
            rows += [_table_row(*pair) for pair in members]
    if not rows:
        return []
    summary_header = ["Tables", "Loss / LightGBM's", "Wins", "Worst table", "CPU time / LightGBM's"]
    header = ["Table", "Task", "Rows", "thinned / LightGBM", "Loss: thinned", "LightGBM"]
    header += ["Seconds: thinned", "LightGBM", "thinned's file, MB"]
    seeds = sorted({seed for ours, _ in pairs.values() for seed in ours["seed_losses"]}, key=int)
    notes = [provenance(records, "numba", "lightgbm"), f"thinned's seeds are {', '.join(seeds)}."]
    return [markdown_table(summary_header, summary), "\n".join(notes), markdown_table(header, rows)]


def memory(records: Records) -> list[str]:
    records = {key: record for key, record in records.items() if "source" in record}
    if not records:
        return []
    rows = []
    for record in sorted(records.values(), key=lambda x: (x["rows"], list(_SOURCES).index(x["source"]))):
        size = record["table_mb"]
        peak = record["peak"]
        added = peak - record["before"]
        fit = [f"{record['rows']:,}", _SOURCES[record["source"]]]
        rows.append([*fit, size, peak, peak / size, added, added / size, record["seconds"]])
    header = ["Rows", "From", "Table, MB", "Peak, MB", "Peak / table"]
    header += ["Added by the fit, MB", "Added / table", "CPU seconds"]
    return [markdown_table(header, rows), provenance(records, "numba")]
