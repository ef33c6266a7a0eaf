"""Describe the dropout rates that a fit chose."""

import math
from collections.abc import Mapping, Sequence
from typing import Any


def _rates(record: Mapping[str, Any]) -> str:
    hidden = record["dropout"]
    inputs = record.get("input_dropout")  # A file of an older format does not have it.
    if inputs:
        return f"{hidden} on hidden units and {inputs} on the input"
    return str(hidden) if hidden else "none"


def dropout_lines(tried: Sequence[Mapping[str, Any]]) -> list[str]:
    """Describe the rows of `recipes_`: the rates that have weight, and what dropout gained over none."""
    chosen = sorted((record for record in tried if record["weight"]), key=lambda record: -record["weight"])
    parts = [f"{_rates(record)} in {record['recipe']!r} ({record['weight']:.0%})" for record in chosen]
    lines = [f"Dropout, by recipe and its weight: {'; '.join(parts)}."] if parts else []
    compared = [record for record in tried if not math.isnan(record.get("dropout_gain", math.nan))]
    if compared:
        best = max(compared, key=lambda record: record["dropout_gain"])
        gain = best["dropout_gain"]
        lines.append(
            f"On the first fold, {best['recipe']!r} had {abs(gain):.1%} {'lower' if gain > 0 else 'higher'} "
            "loss than the same encoding without dropout. A study tells whether that is more than chance."
        )
    return lines
