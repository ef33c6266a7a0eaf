"""Columns as the inputs of a network. All that an encoder knows, it learns from the training rows.

The inputs are, in order:
- each number, centred and scaled, which lets the network extrapolate;
- a flag for each number that was ever missing;
- for each number of a narrow table, its rank and its interpolation weights on quantile knots;
- one flag for each frequent category, and one for all the rare ones.
A row has few non-zeros however many knots and categories there are, and the products skip the rest.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from thinned.tabular.columns import CALENDAR, Column

Array = NDArray[Any]
MAX_COLUMNS = 100_000
MAX_SPARSE_COLUMNS = 1_000_000  # that are ever non-zero
MAX_LEVELS = 1_000  # for one column; less frequent ones count as rare
LIMIT = 10.0  # of a scaled number, so that an outlier cannot swamp the rest
KNOT_WEIGHT = 0.5
_MOST_CURVES = 100  # in a wider table, each column matters too little to repay its knots
_KNOTS = 8, 64  # the fewest and the most quantiles for a number
_BLOCK_CELLS = 1 << 22


class Curve(NamedTuple):
    number: int  # its place among the numbers
    knots: Array
    ranks: Array  # at the knots, with mean 0 and variance 1


class Levels(NamedTuple):
    column: int
    part: str | None  # of a date
    names: list[str]
    has_rare: bool  # if so, rare and unseen values share the last flag; if not, they set none


def _centre_and_scale(known: Array) -> tuple[float, float]:
    # The median keeps a column that is mostly zero sparse.
    low, centre, high = np.quantile(known, [0.005, 0.5, 0.995], method="nearest")
    if low == high:
        low, high = known.min(), known.max()
    span = high / 2 - low / 2 or 1.0  # halved, since the difference itself could overflow
    return float(centre), float(span * max(np.std(np.clip(known, low, high) / span - centre / span), 1 / 3))


def _curve(number: int, known: Array) -> Curve:
    values, counts = np.unique(known, return_counts=True)
    ranks = ((np.cumsum(counts) - counts / 2) / len(known) - 0.5) * 12**0.5
    wanted = int(np.clip(np.sqrt(len(known)) / 2, *_KNOTS))
    if len(values) <= 2 * wanted:  # few and much repeated, so each value may mean something of its own
        return Curve(number, values, ranks)
    # Counts are capped, or one common value, such as zero, would take most of the knots.
    mass = np.cumsum(np.minimum(counts, max(1, len(known) // wanted)))
    chosen = np.unique(np.searchsorted(mass, np.linspace(mass[0], mass[-1], wanted)).clip(max=len(mass) - 1))
    return Curve(number, values[chosen], ranks[chosen])


@dataclass
class Encoder:
    """For dense data. `numbers` lists the number and date columns that vary."""

    columns: list[Column]
    numbers: list[int] = field(default_factory=list)
    centres: Array = field(default_factory=lambda: np.empty(0))
    scales: Array = field(default_factory=lambda: np.empty(0))
    flagged: list[int] = field(default_factory=list)  # places among the numbers
    curves: list[Curve] = field(default_factory=list)
    levels: list[Levels] = field(default_factory=list)

    @staticmethod
    def learn(frame: pd.DataFrame) -> "Encoder":
        if frame.shape[1] > MAX_COLUMNS:
            raise ValueError(
                f"X has {frame.shape[1]:,} columns, over the limit of {MAX_COLUMNS:,}. Pass it sparse."
            )
        self, scalings = Encoder([Column.of(str(name), values) for name, values in frame.items()]), []
        curved = sum(column.kind != "category" for column in self.columns) <= _MOST_CURVES
        for k, (column, (_, values)) in enumerate(zip(self.columns, frame.items(), strict=True)):
            for part in {"category": [None], "date": CALENDAR, "number": []}[column.kind]:
                self._learn_levels(k, part, *column.categories(values, part))
            numbers = column.numbers(values) if column.kind != "category" else np.empty(0)
            known = numbers[~np.isnan(numbers)]
            if not len(known) or (len(known) == len(numbers) and known.min() == known.max()):
                continue
            if len(known) < len(numbers):
                self.flagged.append(len(self.numbers))
            if curved and len((curve := _curve(len(self.numbers), known)).knots) > 2:
                self.curves.append(curve)
            self.numbers.append(k)
            scalings.append(_centre_and_scale(known))
        self.centres, self.scales = np.reshape(scalings, (-1, 2)).T
        return self

    def _learn_levels(self, column: int, part: str | None, codes: Array, names: list[str]) -> None:
        counts: Counter[str] = Counter()
        for name, count in zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True):
            counts[name] += count
        # One row teaches a network nothing about a category but that row.
        frequent = sorted(
            (name for name in counts if counts[name] > 1), key=lambda name: (-counts[name], name)
        )
        frequent = frequent[:MAX_LEVELS]
        has_rare = sum(counts[name] for name in frequent) < len(codes)
        if len(frequent) + has_rare > 1:
            self.levels.append(Levels(column, part, frequent, has_rare))

    @property
    def width(self) -> int:
        curves = sum(1 + len(curve.knots) for curve in self.curves)
        levels = sum(len(level.names) + level.has_rare for level in self.levels)
        return max(1, len(self.numbers) + len(self.flagged) + curves + levels)

    @property
    def sources(self) -> Array:
        """The column that each input comes from."""
        sizes = [(self.numbers[k], 1) for k in (*range(len(self.numbers)), *self.flagged)]
        sizes += [(self.numbers[curve.number], 1 + len(curve.knots)) for curve in self.curves]
        sizes += [(level.column, len(level.names) + level.has_rare) for level in self.levels]
        return np.repeat(*np.reshape(sizes or [(0, 1)], (-1, 2)).T)

    def transform(self, X: Any) -> Any:
        """A float32 array, or sparse rows if there are knots or categories."""
        size = max(1, _BLOCK_CELLS // X.shape[1])
        rows = X.iloc if isinstance(X, pd.DataFrame) else X
        blocks = [self._block(as_frame(rows[start : start + size])) for start in range(0, X.shape[0], size)]
        if len(blocks) == 1:
            return blocks[0]
        return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)

    def _numbers(self, frame: pd.DataFrame) -> Array:
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
            numbers = frame.to_numpy(np.float64)[:, self.numbers]  # one step for thousands of columns
            plain = all(self.columns[k].kind == "number" and not self.columns[k].blanks for k in self.numbers)
            if plain and not np.isinf(numbers).any():
                return numbers  # type: ignore[no-any-return]
        each = [self.columns[k].numbers(frame.iloc[:, k]) for k in self.numbers]
        return np.reshape(each, (len(self.numbers), len(frame))).T

    def _block(self, frame: pd.DataFrame) -> Any:
        numbers = self._numbers(frame)
        missing = np.isnan(numbers)
        with np.errstate(over="ignore"):
            scaled = np.where(missing, 0, np.clip((numbers - self.centres) / self.scales, -LIMIT, LIMIT))
        plain = np.hstack([scaled, missing[:, self.flagged]], dtype=np.float32)
        if not self.curves and not self.levels:
            return plain if plain.shape[1] else np.zeros((len(frame), 1), np.float32)

        # Every row fills the same number of slots, each with a column and a value.
        slots: list[tuple[Any, Any]] = list(enumerate(plain.T))
        start = len(slots)
        for number, knots, ranks in self.curves:
            known = ~missing[:, number]
            place = np.interp(np.where(known, numbers[:, number], knots[0]), knots, np.arange(len(knots)))
            lower = np.minimum(place.astype(int), len(knots) - 2)
            upper_share = place - lower
            slots.append((start, known * (ranks[lower] + upper_share * np.diff(ranks)[lower])))
            slots.append((start + 1 + lower, known * (1 - upper_share) * KNOT_WEIGHT))
            slots.append((start + 2 + lower, known * upper_share * KNOT_WEIGHT))
            start += 1 + len(knots)
        for column, part, names, has_rare in self.levels:
            codes, found = self.columns[column].categories(frame.iloc[:, column], part)
            # As objects, since pandas' own type of text refuses undecodable bytes in a name.
            place = pd.Index(names, object).get_indexer(pd.Index(found, object))[codes]
            slots.append((start + np.where(place < 0, len(names) * has_rare, place), (place >= 0) | has_rare))
            start += len(names) + has_rare
        columns, values = (np.empty((len(slots), len(frame)), dtype) for dtype in (np.int32, np.float32))
        for k, slot in enumerate(slots):
            columns[k], values[k] = slot
        starts = np.arange(len(frame) + 1) * len(slots)
        return sparse.csr_array((values.T.ravel(), columns.T.ravel(), starts), (len(frame), self.width))


@dataclass
class SparseEncoder:
    """Keeps the columns that are ever non-zero, and divides each by its largest size."""

    kept: Array
    scales: Array
    sources = None  # its columns are too rarely non-zero to be judged one by one

    @staticmethod
    def learn(X: Any) -> "SparseEncoder":
        kept, places = np.unique(X.indices, return_inverse=True)
        if len(kept) > MAX_SPARSE_COLUMNS:
            raise ValueError(
                f"X uses {len(kept):,} columns, over the limit of {MAX_SPARSE_COLUMNS:,}. Hash them."
            )
        scales = np.zeros(len(kept))
        np.fmax.at(scales, places, np.abs(X.data, dtype=np.float64))
        return SparseEncoder(kept[scales > 0].astype(np.int64), scales[scales > 0])

    @property
    def width(self) -> int:
        return max(1, len(self.kept))

    def transform(self, X: Any) -> Any:
        """A missing value counts as zero."""
        rows = sparse.csr_array(X, dtype=np.float64)
        if np.isinf(rows.data).any():
            raise ValueError("X has infinity in it. Make it NaN or a number.")
        places = pd.Index(self.kept).get_indexer(pd.Index(rows.indices))
        values = np.clip(np.nan_to_num(rows.data) / np.append(self.scales, np.inf)[places], -LIMIT, LIMIT)
        return sparse.csr_array(
            (values.astype(np.float32), places.clip(0), rows.indptr.copy()), (rows.shape[0], self.width)
        )


def as_frame(X: Any) -> pd.DataFrame:
    return (
        X
        if isinstance(X, pd.DataFrame)
        else pd.DataFrame(X.toarray() if sparse.issparse(X) else X, copy=False)
    )


def learn_encoder(X: Any) -> Encoder | SparseEncoder:
    """X is a frame, an array or compressed sparse rows."""
    return SparseEncoder.learn(X) if sparse.issparse(X) else Encoder.learn(as_frame(X))
