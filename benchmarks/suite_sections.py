"""The Markdown that the docs show for the records of `suite`."""

import statistics

from benchmarks import figures
from benchmarks.figures import BAGGED_CATBOOST, NAMES
from benchmarks.report import loss_cell, markdown_table, provenance, task_cell, with_error
from benchmarks.results import Record, Records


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
    header = ["Model", "Loss / CatBoost's", "Wins", "Worst table", "Total CPU seconds"]
    return markdown_table([*header, "Total time / CatBoost's", "Median time ratio"], rows)


def _on_all_splits(records: Records) -> Records:
    return {key: record for key, record in records.items() if record["contender"] != BAGGED_CATBOOST}


def tables(records: Records) -> list[str]:
    records = _on_all_splits(records)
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
    header = ["Table", "Task", "Rows", "thinned / CatBoost"]
    for measure in ["Loss", "Seconds"]:
        header += [f"{measure}: {NAMES[contenders[0]]}", *(NAMES[who] for who in contenders[1:])]
    return [markdown_table(header, rows)]


def summary(records: Records) -> list[str]:
    records = _on_all_splits(records)
    if not records:
        return []
    contenders = figures.in_order(record["contender"] for record in records.values())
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
    return [_suite_summary(records, contenders), "\n".join(notes)]


def _beside_bagged(records: Records) -> dict[str, tuple[Record, Record]]:
    """thinned's record and bagged CatBoost's, for each table that both have run."""
    return {
        name: (table["standard"], table[BAGGED_CATBOOST])
        for name, table in figures.by_table(records).items()
        if {"standard", BAGGED_CATBOOST} <= set(table)
    }


def bagged_summary(records: Records) -> list[str]:
    """Bagged CatBoost runs on the first split only, so thinned's loss is that of the same split."""
    pairs = _beside_bagged(records)
    if not pairs:
        return []
    ratios = {name: ours["split_losses"][0] / peer["split_losses"][0] for name, (ours, peer) in pairs.items()}
    our_seconds = sum(ours["seconds"] for ours, _ in pairs.values())
    peer_seconds = sum(peer["seconds"] for _, peer in pairs.values())
    worst = max(ratios, key=ratios.__getitem__)
    return [
        f"On {len(ratios)} tables, thinned's loss is {figures.mean_loss_ratio(ratios.values()):.3f} of "
        f"bagged CatBoost's, in {our_seconds / peer_seconds:.3f} of its CPU time.\n"
        f"thinned wins on {sum(ratio < 1 for ratio in ratios.values())}, and its worst ratio is "
        f"{ratios[worst]:.2f} (`{worst}`).\n" + provenance(records, "numba", "catboost")
    ]


def bagged_tables(records: Records) -> list[str]:
    rows = []
    for name, (ours, peer) in _beside_bagged(records).items():
        our_loss = ours["split_losses"][0]
        peer_loss = peer["split_losses"][0]
        rows.append(
            [name, f"{our_loss / peer_loss:.3f}", loss_cell(our_loss), loss_cell(peer_loss), peer["seconds"]]
        )
    header = ["Table", "thinned / bagged CatBoost", "Loss: thinned", "Bagged CatBoost", "Its CPU seconds"]
    return [markdown_table(header, rows)] if rows else []


def headline(records: Records) -> list[str]:
    ratios = figures.over_catboost(records, "standard").values()
    if not ratios:
        return []
    return [
        f"On {len(ratios)} public tables, with both at their defaults, the loss is "
        f"{_suite_loss(records, 'standard')} of CatBoost's as a geometric mean.\n"
        f"thinned wins on {sum(ratio < 1 for ratio in ratios)}, and its worst ratio is {max(ratios):.2f} "
        "([method](docs/accuracy.md#the-suite))."
    ]
