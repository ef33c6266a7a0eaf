"""The figures that follow from raw records. The docs' tables and the charts both take them from here."""

import math
import statistics
from collections.abc import Iterable, Sequence

from benchmarks.results import Record, Records
from benchmarks.timing import lead, step_times

NAMES = {
    "thinned": "thinned",
    "standard": "thinned",
    "no_dropout": "thinned, no dropout",
    "quick": "thinned, quick",
    "thorough": "thinned, thorough",
    "list": "a list of layers",
    "jax": "JAX",
    "torch": "PyTorch",
    "torch_bfloat16": "PyTorch, bfloat16",
    "onnxruntime": "onnxruntime",
    "catboost": "CatBoost",
    "lightgbm": "bagged LightGBM",
    "linear": "TF-IDF, linear",
}
BAGGED_CATBOOST = "bagged_catboost"  # It runs on the first split only, so it has a table of its own.
FLOOR = 0.8  # of a ratio of losses in a mean, so that one easy table cannot carry it


def in_order(contenders: Iterable[str]) -> list[str]:
    found = set(contenders)
    return [name for name in NAMES if name in found]


def step_ms(record: Record) -> dict[str, float]:
    """Each contender's median over the runs."""
    runs = [step_times(run) for run in record["runs"]]
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def leads(record: Record) -> list[float]:
    """The lead over the fastest peer in each run. It is empty if either side did not run."""
    return [figure for run in record["runs"] if (figure := lead(step_times(run))) is not None]


def median_leads(records: Records) -> dict[str, float]:
    return {key: statistics.median(leads(record)) for key, record in records.items() if leads(record)}


def by_table(records: Records) -> dict[str, Records]:
    """The suite's records by table and then by contender, with the smallest table first."""
    tables: dict[str, Records] = {}
    for record in sorted(records.values(), key=lambda record: (record["rows"], record["table"])):
        tables.setdefault(record["table"], {})[record["contender"]] = record
    return tables


def over_catboost(records: Records, contender: str, measure: str = "loss") -> dict[str, float]:
    """The ratio of "loss" or "seconds" on each table of the suite that both have run."""
    return {
        name: table[contender][measure] / table["catboost"][measure]
        for name, table in by_table(records).items()
        if contender in table and "catboost" in table
    }


def mean_loss_ratio(ratios: Iterable[float]) -> float:
    return statistics.geometric_mean(max(ratio, FLOOR) for ratio in ratios)


def standard_error(values: Sequence[float]) -> float | None:
    """The standard error of their mean, or None if there are too few values to estimate it."""
    if len(values) < 2:
        return None
    return statistics.stdev(values) / math.sqrt(len(values))


def loss_ratios_by_seed(records: Records, contender: str) -> dict[str, float]:
    """The suite's mean loss over CatBoost's, for each seed that the contender has run on every table."""
    tables = by_table(records)
    compared = [tables[name] for name in over_catboost(records, contender)]
    seeds = [set(table[contender].get("seed_losses", ())) for table in compared]
    shared = set.intersection(*seeds) if seeds else set()
    return {
        seed: mean_loss_ratio(
            table[contender]["seed_losses"][seed] / table["catboost"]["loss"] for table in compared
        )
        for seed in sorted(shared, key=int)
    }


def ablation_ratio(records: Sequence[Record], stage: str, measure: str) -> tuple[float, float | None]:
    """The geometric mean of "losses" or "seconds" without a stage over those with it, and its standard error.

    Fits are paired by table and seed. The tables are fixed, so only the spread between seeds is noise.
    """
    means = []
    errors = []
    for record in records:
        pairs = zip(record["without"][stage][measure], record["default"][measure], strict=True)
        logs = [math.log(without / default) for without, default in pairs]
        means.append(statistics.mean(logs))
        errors.append(standard_error(logs))
    ratio = math.exp(statistics.mean(means))
    if None in errors:
        return ratio, None
    return ratio, ratio * math.hypot(*errors) / len(errors)
