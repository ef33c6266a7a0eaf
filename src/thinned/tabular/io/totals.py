"""Rows of totals at the foot of a table, known by their sums."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

_FOOT = 12  # rows
Floats = NDArray[np.float64]


def _step(values: Floats) -> Floats:
    """(columns,): the last decimal place in use, or 0 where nothing was rounded."""
    step = np.zeros(values.shape[1])
    for digits in range(6, -1, -1):
        step[(np.abs(values - values.round(digits)) < 1e-9).all(0)] = 10.0**-digits
    return step


def _is_total(row: Floats, above: Floats, earlier: Floats | float, stands_out: bool) -> bool:
    """`row` is (columns,) and `above` (rows, columns), both with 0 for no number."""
    sums = above.sum(0) + earlier
    terms = np.count_nonzero(above, 0)
    largest = np.abs(above).max(0)
    # Published figures are rounded one by one. A series that doubles must not pass on that allowance.
    rounding = np.minimum(_step(above[-1000:]) * np.sqrt(terms), 0.01 * np.abs(sums)) * (
        np.abs(sums) > 2.5 * largest
    )
    slack = np.maximum(rounding, np.minimum(_step(row[None]) / 2, 1e-3 * np.abs(sums))) + 1e-12 * np.abs(
        sums
    ) * (sums % 1 != 0)
    agrees = (np.abs(row - sums) <= slack) & (row != 0) & (terms > 2)
    # A few small numbers add up to the next by chance, above all in one column of many.
    evidence = terms[agrees & (np.abs(row) > largest)]
    is_broad = 2 * agrees.sum() >= np.count_nonzero(row)
    return bool(evidence.max(initial=0) >= 20 or (is_broad and evidence.sum() >= (3 if stands_out else 10)))


def _is_summary(row: Floats, above: Floats) -> bool:
    """Each of its numbers, if it has any, is the same statistic of its column. NaN is no number."""
    has = ~np.isnan(row)
    statistics = pd.DataFrame(above[:, has]).agg(["sum", "mean", "median", "min", "max", "std", "count"])
    slack = 0.51 * _step(row[None, has]) + 1e-6 * np.abs(row[has])
    return bool((np.abs(statistics.to_numpy() - row[has]) <= slack).all(1).any())


def without_totals(
    frame: pd.DataFrame, as_numbers: Callable[[pd.Series], ArrayLike], earlier: Floats | float = 0.0
) -> tuple[pd.DataFrame, list[str]]:
    """A whole table but the totals at its foot and any averages beside them, and a remark for each such row.

    `as_numbers` gives the floats of a column or a part of one, with NaN where a cell is no number.
    If the frame is only the end of a table, `earlier` has each column's sum over the rows before it.
    """

    def numbers(rows: pd.DataFrame) -> Floats:
        is_typed = np.array(
            [isinstance(dtype, np.dtype) and dtype.kind in "if" for dtype in rows.dtypes], bool
        )
        values = np.empty(rows.shape)
        values[:, is_typed] = rows.loc[:, is_typed].to_numpy(float)
        for k in np.flatnonzero(~is_typed):
            values[:, k] = as_numbers(rows[rows.columns[k]])
        return np.where(np.abs(values) < 1e100, values, np.nan)

    if len(frame) > 1000:  # most large tables are cleared by their last rows
        tail = np.abs(np.nan_to_num(numbers(frame.iloc[-1000:])))
        if not (tail[-_FOOT:].max(0) > 1.5 * tail[:-_FOOT].max(0)).any():
            return frame, []
    values = numbers(frame)
    known = np.nan_to_num(values)
    foot = frame.iloc[-5 * _FOOT :].to_numpy(object)
    foot = np.where(pd.isna(foot), "", foot)
    for k in range(max(3, len(frame) - _FOOT), len(frame)):
        cells = foot[: len(foot) - (len(frame) - 1 - k)]
        blank = cells == ""
        words = np.isnan(values[k + 1 - len(cells) : k + 1]) & ~blank
        is_named = (words[-1] & (cells[:-1] != cells[-1]).all(0)).any()
        stands_out = is_named or (blank[-1] & ~blank[:-1].any(0)).any()
        for end in (k, k - 1):  # a row of averages may stand between
            if not (np.abs(known[k]) > np.abs(known[max(0, end - 1000) : end]).max(0)).any():
                continue
            if _is_total(known[k], known[:end], earlier, stands_out) and (
                end == k or _is_summary(values[end], values[:end])
            ):
                out = [
                    j
                    for j in range(end, len(frame))
                    if j == k or np.isnan(values[j]).all() or _is_summary(values[j], values[:end])
                ]
                remarks = [
                    f"Row {frame.index[j]} {'holds' if j == k else 'goes with the'} totals, and is left out."
                    for j in out
                ]
                return frame.drop(frame.index[out]), remarks
    return frame, []
