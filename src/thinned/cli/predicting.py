"""The work of `thinned predict`: a file's rows in, chunk by chunk, and CSV out."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from thinned.cli.terminal import emit, say
from thinned.model import Model
from thinned.tabular.columns import ColumnSpec
from thinned.tabular.frames import numbered
from thinned.tabular.matching import read_like
from thinned.tabular.reading import Options
from thinned.tabular.schema import Schema
from thinned.tabular.values import Values

_MOST_CELLS = 2_000_000  # of output at a time, which counts where there are many classes


def as_text(label: Any) -> str:
    """With a leading apostrophe where a spreadsheet would run it. Numbers and lone signs are safe."""
    text = str(label)
    is_safe = re.fullmatch(r"[-+]((\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?)?", text)
    return "'" + text if re.match(r"\s*[-+=@]|[\t\r]", text) and not is_safe else text


def _header(estimator: Any) -> list[str]:
    if hasattr(estimator, "classes_"):
        labels = estimator.classes_
        firsts = [f"prediction_{label}" for label in labels] if estimator.multilabel_ else ["prediction"]
        return firsts + [f"probability_{label}" for label in labels]
    outputs = len(estimator.fitted_.numbers.scale)
    endings = [f"_{k}" for k in range(outputs)] if outputs > 1 else [""]
    return [name + ending for ending in endings for name in ("prediction", "lower", "upper")]


def _classes(estimator: Any, X: Values) -> pd.DataFrame:
    chances = estimator.predict_proba(X)
    if estimator.multilabel_:
        chosen = (chances > 0.5).astype(int)
    else:
        chosen = np.array([as_text(label) for label in estimator.classes_], object)[chances.argmax(axis=1)]
    return pd.concat([pd.DataFrame(chosen), pd.DataFrame(chances.round(6))], axis=1)


def _amounts(estimator: Any, X: Values, coverage: float | None) -> pd.DataFrame:
    values = estimator.predict(X).reshape(X.rows, -1, 1)
    if coverage is None:
        ends = np.full((*values.shape[:2], 2), np.nan)
    else:
        ends = estimator.predict_interval(X, coverage).reshape(X.rows, -1, 2)
    return pd.DataFrame(np.concatenate([values, ends], axis=2).reshape(X.rows, -1))


def _possible(estimator: Any, X: Values, coverage: float) -> float | None:
    """The coverage, if the estimator has the held-out rows to promise it."""
    try:
        estimator.predict_interval(X.take(slice(1)), coverage)
    except ValueError as error:
        warnings.warn(f"lower and upper are left empty. {error}", stacklevel=1)
        return None
    return coverage


def write_predictions(estimator: Any, file: Path, options: Options, coverage: float | None) -> None:
    if isinstance(estimator, Model):
        raise ValueError(
            "This is a plain Model, which knows no columns. Use thinned.load(path).predict(X) in Python."
        )
    names = _header(estimator)
    # The header goes out with the first rows, so that an early mistake leaves the output empty.
    header = pd.DataFrame(columns=names).to_csv(index=False, lineterminator="\n")
    size = _MOST_CELLS // len(names)
    # A sparse matrix has no schema, and only numbers.
    schema = estimator.schema_ or Schema(
        [ColumnSpec(k, "number") for k in numbered(estimator.n_features_in_)]
    )
    for chunk in read_like(schema, getattr(estimator, "source_", None), file, options, say):
        for start in range(0, chunk.rows, size):
            X = chunk.take(slice(start, start + size))
            if hasattr(estimator, "classes_"):
                rows = _classes(estimator, X)
                digits = "%.6g"
            else:
                coverage = _possible(estimator, X, coverage) if header and coverage else coverage
                rows = _amounts(estimator, X, coverage)
                digits = None  # all of them, or a narrow interval around a large number would vanish
            text = rows.to_csv(header=False, index=False, float_format=digits, lineterminator="\n")
            if not emit(header + text):
                return
            header = ""
    emit(header)
