"""The Markdown that the docs show for the study's records."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import stats

from benchmarks.figures import standard_error
from benchmarks.report import markdown_table, provenance, with_error
from benchmarks.results import Record, Records

Result = dict[str, Any]  # It has the figures of one study.


def _counted(studies: list[Result], key: str) -> str:
    counts = Counter(study[key] for study in studies)
    return ", ".join(f"{n} `{value}`" for value, n in counts.most_common())


def _mean(studies: list[Result], key: str, digits: int = 3) -> str:
    values = [study[key] for study in studies]
    return with_error(float(np.mean(values)), standard_error(values), digits)


def _misses(studies: list[Result], gain: float) -> int:
    return sum(not study["interval"][0] <= gain <= study["interval"][1] for study in studies)


def _misses_of_mean(studies: list[Result]) -> int:
    """The mean gain of a task's studies stands for its true gain."""
    misses = 0
    for task in {study["task"] for study in studies}:
        own = [study for study in studies if study["task"] == task]
        misses += _misses(own, float(np.mean([study["effect"] for study in own])))
    return misses


def upper_bound(count: int, total: int) -> float:
    """The one-sided 95% bound of Clopper and Pearson on a rate."""
    return float(stats.binomtest(count, total, alternative="less").proportion_ci(0.95).high)


def _row(case: str, record: Record) -> list[str | float]:
    studies = record["studies"]
    return [
        f"`{case}`",
        str(len(studies)),
        _counted(studies, "verdict"),
        _counted(studies, "outcome"),
        *(_mean(studies, key) for key in ["with_dropout", "without_dropout", "linear_loss"]),
        _mean(studies, "effect", digits=4),
        record["cpu_seconds"],
    ]


def _error_rate(count: int, studies: list[Result]) -> str:
    bound = upper_bound(count, len(studies))
    return f"{count} of {len(studies)}, so the rate is at most {bound:.1%} with 95% confidence."


def verdicts(records: Records) -> list[str]:
    header = ["Case", "Studies", "Verdicts", "Outcomes", "Loss with", "Without", "Linear", "Gain"]
    rows = [_row(case, record) for case, record in records.items()]
    paragraphs = [markdown_table([*header, "CPU seconds each"], rows)]
    if "same" in records:
        studies = records["same"]["studies"]
        # An interval counts even where a network does not beat a constant, which would hide its verdict.
        rate = _error_rate(_misses(studies, 0.0), studies)
        paragraphs.append(f"False verdicts, which are the intervals of `same` that exclude 0: {rate}")
    if "noisy" in records:
        studies = records["noisy"]["studies"]
        rate = _error_rate(_misses_of_mean(studies), studies)
        paragraphs.append(f"Intervals of `noisy` that miss the mean gain of their task: {rate}")
    return [*paragraphs, provenance(records, "numba")]
