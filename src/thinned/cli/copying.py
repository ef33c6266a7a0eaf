"""Copy input cells to the output as they were written, and never as a spreadsheet's formula."""

import re
from typing import Any

import pandas as pd

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+]((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?)?")


def as_text(label: object) -> str:
    """Add a leading apostrophe where a spreadsheet would run the text. Numbers and lone signs are safe."""
    text = str(label)
    return "'" + text if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def _written(column: "pd.Series[Any]") -> list[str]:
    """Only Parquet has typed cells here. One missing value makes floats of its whole numbers."""
    texts = column.astype(str)
    if column.dtype.kind == "f":
        texts = texts.str.removesuffix(".0")
    return [
        "" if is_missing else as_text(text) for text, is_missing in zip(texts, column.isna(), strict=True)
    ]


def as_written(cells: pd.DataFrame) -> pd.DataFrame:
    """Return all cells as text, with the columns numbered, since their names may repeat."""
    columns = {k: _written(column) for k, (_, column) in enumerate(cells.items())}
    return pd.DataFrame(columns, index=range(len(cells)), dtype=object)
