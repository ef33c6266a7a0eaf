"""Totals and subtotals are rows that equal the sums of their neighbours more exactly than chance explains."""

import math
import re
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

# Evidence is counted in bits: a coincidence of 20 bits happens once in a million tries.
_LEAVE_OUT = 22
_ASK = 18
_LABEL = 14  # A label adds this many bits, if it is unlike those of the rows that are summed.
_NAMES = re.compile(r"(?i)total|\bsum(me|a|ma)?\b|gesamt|totaal|итог|всего|[合小总總][计計]|[합소]계")
_END = 1000  # A long table is first screened by this many rows at each end.


class _Total(NamedTuple):
    row: int
    terms: slice
    bits: float


def _step(values: Floats) -> Floats:
    """Return the power of ten to which most of each column's numbers are rounded, as (columns,)."""
    step = np.full(values.shape[1], 1e-7)
    for digits in range(6, -7, -1):
        # A number that was once computed in single precision is a little off.
        rounded = values.round(digits)
        is_rounded = np.isclose(values, rounded, 1e-7, 1e-3 * 10.0**-digits) & (rounded != 0)
        step[is_rounded.sum(0) >= 0.7 * np.count_nonzero(values, 0)] = 10.0**-digits
    return step


def _is_summary(row: Floats, terms: Floats) -> bool:
    """Return whether each of its numbers is the same statistic of its column. NaN is ignored."""
    has = ~np.isnan(row)
    if not has.any():
        return False
    statistics = pd.DataFrame(terms[:, has]).agg(["mean", "median", "min", "max", "std", "count"])
    slack = 0.51 * np.minimum(1, _step(row[None, has])) + 1e-6 * np.abs(row[has])
    return bool((np.abs(statistics.to_numpy() - row[has]) <= slack).all(1).any())


class _Search:
    """It walks down a table, and compares each row with the sums since the last total and since the top."""

    def __init__(self, frame: pd.DataFrame, values: Floats) -> None:
        self.frame = frame
        self.values = values
        self.known = np.nan_to_num(values)
        self.step = _step(self.known[:_END])

    def stands_out(self, row: int, terms: slice) -> bool:
        """Return whether it is named as a total, or has a blank or a word where the terms have none."""
        terms = slice(max(terms.start, terms.stop - 50), terms.stop)
        texts = (
            self.frame.iloc[[*range(terms.start, terms.stop), row]].to_numpy(object, na_value="").astype(str)
        )
        is_named = [bool(_NAMES.search(" ".join(cells))) for cells in texts]
        if is_named[-1] and not all(is_named):
            return True
        is_blank = texts == ""
        lacks_number = np.isnan(self.values[row]) & ~np.isnan(self.values[terms]).any(0)
        is_odd = lacks_number | (is_blank[-1] & ~is_blank[:-1].any(0))
        return len(texts) > 3 and bool(is_odd.any())

    def matches(self, start: int, stop: int, earlier: Floats, lag: int) -> Iterator[_Total]:
        """Return the rows that equal `earlier` plus the rows from `start`, except the `lag` just above."""
        rows = self.known[start:stop]
        above = np.concatenate([np.zeros((1 + lag, rows.shape[1])), rows])[: len(rows)]
        sums = above.cumsum(0) + earlier[0]
        counts = (above != 0).cumsum(0) + earlier[1]
        sizes = np.abs(rows)
        largest = np.maximum.accumulate(np.abs(above))
        # Published figures are rounded one by one. A series that doubles must not pass on that allowance.
        rounding = np.minimum(self.step * np.sqrt(counts), 0.01 * sizes) * (sizes > 2.5 * largest)
        errors = np.abs(rows - sums)
        agrees = (errors <= rounding + 1e-9 * sizes) & (sizes > 0) & (counts > 0)
        for k in np.flatnonzero(agrees.any(1)):
            has = agrees[k]
            # By chance, a row is the largest of n + 1 once in n + 1 times, and then lands within the error.
            odds = sizes[k, has] / (self.step[has] + 2 * errors[k, has])
            odds *= np.where(sizes[k, has] > largest[k, has], counts[k, has] + 1, 1)
            choices = math.comb(int(np.count_nonzero(sizes[k])), int(has.sum()))
            bits = np.log2(np.maximum(1, odds)).sum() - math.log2(choices)
            terms = slice(start if k > lag else 0, start + int(k) - lag)
            count = counts[k, has].max()
            if bits < _ASK - _LABEL or (lag and not _is_summary(self.values[terms.stop], self.values[terms])):
                continue
            if count == 1 and not start and k > 1:  # It only repeats a number.
                continue
            if self.stands_out(start + int(k), terms):
                yield _Total(start + int(k), terms, bits + _LABEL)
            elif count > 3:  # Designed and repeated values often make a sum of a few terms.
                yield _Total(start + int(k), terms, bits)

    def totals(self, min_bits: float = _ASK) -> Iterator[_Total]:
        start = 0
        size = 64
        nothing = np.zeros((2, self.known.shape[1]))
        earlier = nothing  # These are the sums and counts of the rows of data before `start`.
        while start < len(self.known):
            ways = [(earlier, 0), (nothing, 0)] if start else [(nothing, 0), (nothing, 1)]
            found = (total for way in ways for total in self.matches(start, start + size, *way))
            if total := min(
                (t for t in found if t.bits >= min_bits), key=lambda t: (t.row, -t.bits), default=None
            ):
                yield total
                terms = self.known[start : total.row]
                earlier = earlier + np.stack([terms.sum(0), np.count_nonzero(terms, 0)])
                start = total.row + 1
                size = 64
            elif start + size >= len(self.known):
                return
            else:
                size *= 8

    def series(self) -> list[_Total]:
        """Return subtotals that prove little one by one, if they cut the whole table into groups."""
        totals = list(self.totals(_ASK / 2))
        return totals if len(totals) > 2 and totals[-1].row >= len(self.known) - 2 else []


def _may_have_totals(end: pd.DataFrame, values: Floats) -> bool:
    """Return whether this end of a long table has subtotals, or starts with a row that dwarfs the others."""
    sizes = np.abs(np.nan_to_num(values))
    return bool((sizes[:12].max(0) > 3 * sizes[12:].max(0)).any()) or any(_Search(end, values).totals())


def without_totals(
    frame: pd.DataFrame, as_numbers: Callable[[pd.Series], ArrayLike], data_rows: Container[int] = ()
) -> tuple[pd.DataFrame, list[str]]:
    """Return a whole table without its totals and the averages beside them, and a remark on them.

    `as_numbers` gives the floats of a column or a part of one, with NaN where a cell is no number.
    The `data_rows` stay. Any other row that may as well be data raises ValueError.
    """

    def numbers(rows: pd.DataFrame) -> Floats:
        values = np.column_stack([np.asarray(as_numbers(column), float) for _, column in rows.items()])
        return np.where(np.abs(values) < 1e100, values, np.nan)

    if len(frame) > 2 * _END:
        head = frame.iloc[:_END]
        tail = frame.iloc[-_END:]
        if not (_may_have_totals(head, numbers(head)) or _may_have_totals(tail[::-1], numbers(tail)[::-1])):
            return frame, []
    values = numbers(frame)
    for order in (slice(None), slice(None, None, -1)):  # A total may stand below its terms or above them.
        search = _Search(frame.iloc[order], values[order])
        index = search.frame.index
        found = list(search.totals()) or search.series()
        totals = [total for total in found if index[total.row] not in data_rows]
        if totals:
            break
    else:
        return frame, []
    out = {total.row for total in totals}
    last = totals[-1]
    if len(frame) - last.row <= 12:
        beside = range(last.terms.stop, len(frame))
        out |= {k for k in beside if _is_summary(search.values[k], search.values[last.terms])}
    rows = sorted(int(index[k]) for k in out if index[k] not in data_rows)
    listed = ",".join(map(str, rows)) if len(rows) > 1 else f"{rows[0]}-{rows[0]}"
    if max(total.bits for total in totals) < _LEAVE_OUT:
        cells = ", ".join(map(str, frame.loc[rows[0]]))
        raise ValueError(
            f"Row {rows[0]} may be a total, since it is the sum of its neighbours: {cells[:60]!r}. Pass "
            f"--skip-rows {listed} for totals, or --keep-rows {listed} for data."
        )
    if len(rows) == 1:
        remark = f"Row {rows[0]} holds totals, and is left out. --keep-rows {rows[0]} keeps it."
    else:
        shown = ", ".join(map(str, rows[:20])) + (f" and {len(rows) - 20:,} more" if len(rows) > 20 else "")
        remark = f"Rows {shown} hold totals, and are left out. --keep-rows all keeps them."
    return frame.drop(rows), [remark]
