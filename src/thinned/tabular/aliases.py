"""Other spellings of a file's values, so that a model fitted on it takes them from pandas and in ONNX too."""

import csv
import io
from typing import Any

import numpy as np
import pandas as pd

from thinned.tabular.columns import MISSING, names_of
from thinned.tabular.fields import TRUTHS


def _names(values: "pd.Series[Any]") -> list[str]:
    codes, names = names_of(values)
    return [names[code] for code in codes]


def blanks_of(cells: "pd.Series[Any]", values: Any) -> list[str]:
    """The texts that were read as a missing number or date."""
    return sorted(set(names_of(cells[pd.isna(values)])[1]) - {MISSING})


def aliases_of(
    name: str, cells: "pd.Series[Any]", values: pd.Categorical, is_text: bool, remarks: list[str]
) -> dict[str, str]:
    """The category for each other spelling. `remarks` gains a line if pandas cannot tell two apart."""
    first = np.flatnonzero(~cells.duplicated())
    distinct, levels = cells.iloc[first], _names(pd.Series(values[first]))
    read = spelled = _names(distinct)
    if is_text:
        text = distinct.to_csv(index=False, quoting=csv.QUOTE_ALL)
        read = _names(pd.read_csv(io.StringIO(text), skip_blank_lines=False, low_memory=False).iloc[:, 0])
    found = dict(zip(read, levels, strict=True))
    if merged := next(((x, found[r]) for r, x in zip(read, levels, strict=True) if found[r] != x), None):
        remarks.append(
            f"In {name!r}, pandas reads {merged[0][:40]!r} and {merged[1][:40]!r} alike. For this model, "
            "read that column with dtype=str and keep_default_na=False."
        )
    if {level.casefold() for level in levels} <= {*TRUTHS, MISSING}:
        found |= {TRUTHS[level.casefold()]: level for level in levels if level}
    found |= dict(zip(spelled, levels, strict=True))
    return {alias: found[alias] for alias in sorted(found.keys() - set(levels))}
