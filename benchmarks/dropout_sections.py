"""The Markdown that the docs show for the records of `kinds` and `experiments`."""

import statistics
from collections.abc import Sequence

from benchmarks.figures import standard_error
from benchmarks.kinds import KINDS, Kind
from benchmarks.report import markdown_table, provenance, with_error
from benchmarks.results import Records

_ARMS = ["Without dropout", "With dropout"]


def _mean(values: Sequence[float], digits: int = 2) -> str:
    return with_error(statistics.mean(values), standard_error(values), digits)


def _percent(shares: Sequence[float], digits: int = 2) -> str:
    return _mean([100 * share for share in shares], digits)


def _gain(baseline: Sequence[float], errors: Sequence[float]) -> str:
    """The runs of one seed share their training rows, so the standard error is that of the differences."""
    return _percent([without - error for without, error in zip(baseline, errors, strict=True)])


def _label(kind: Kind) -> str:
    if not any(kind.rates):
        return "No dropout"
    parts = [f'`DropConnect(per="{kind.per}")`' if kind.layer == "DropConnect" else f"`{kind.layer}`"]
    if kind.input_rate:
        parts.append(f"{kind.input_rate:g} on the pixels")
    if kind.consistency:
        parts.append(f"`consistency={kind.consistency:g}`")
    return ", ".join(parts)


def kinds(records: Records) -> list[str]:
    rows = []
    for name, kind in KINDS.items():
        if name not in records:
            continue
        record = records[name]
        compared = name != "none" and "none" in records
        gain = _gain(records["none"]["error"], record["error"]) if compared else ""
        settings = [f"{record['rate']:g}", f"{record['lr']:g}"]
        scores = [_percent(record["error"]), gain, _mean(record["log_loss"])]
        rows.append([_label(kind), *settings, *scores, f"{statistics.median(record['seconds']):.2f}"])
    header = [
        "Kind",
        "Rate",
        "Learning rate",
        "Test error, %",
        "Gain, points",
        "Test log loss",
        "CPU seconds",
    ]
    worst = max(statistics.mean(record["train_error"]) for record in records.values())
    notes = f"The highest mean training error of any kind is {worst:.2%}.\n{provenance(records, 'numba')}"
    return [markdown_table(header, rows), notes]


def size(records: Records) -> list[str]:
    if "size" not in records:
        return []
    record = records["size"]
    rows = []
    for count, without, dropped in zip(record["sizes"], *(record[arm] for arm in _ARMS), strict=True):
        errors = without["test"], dropped["test"]
        rows.append([f"{count:,}", *map(_percent, errors), _gain(*errors)])
    header = ["Training rows", "Test error without dropout, %", "With dropout, %", "Gain, points"]
    return [markdown_table(header, rows), provenance(records, "numba")]


def rate(records: Records) -> list[str]:
    if "rate" not in records:
        return []
    record = records["rate"]
    rows = [
        [f"{p:g}", _percent(errors["train"]), _percent(errors["test"])]
        for p, errors in zip(record["rates"], record["errors"], strict=True)
    ]
    return [markdown_table(["Rate", "Training error, %", "Test error, %"], rows)]


def features(records: Records) -> list[str]:
    if "features" not in records:
        return []
    rows = []
    for arm in _ARMS:
        measured = records["features"][arm]
        sparsity = [_percent(measured["active"], 1), _mean(measured["activation"], 3)]
        rows.append([arm, *sparsity, _mean(measured["mse"], 5)])
    header = ["On the test rows", "Non-zero activations, %", "Mean activation", "Mean squared error"]
    return [markdown_table(header, rows)]
