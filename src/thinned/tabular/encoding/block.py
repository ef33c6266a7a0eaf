"""Define the interface between an encoder and each way of encoding columns."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from thinned.autograd.table import Stretch
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.parsed import Array, Tensor, Values

_CELLS_AT_A_TIME = 1 << 17  # This many cells of the table are encoded at once.
_CELLS_IN_A_TEXT = 100  # A text takes about as much memory as this many numeric cells.


class Style(NamedTuple):
    """These are the settings of the encoding that a recipe may choose."""

    # The piecewise-linear encoding of numbers is triangular ("hats"), cumulative ("steps") or none ("plain").
    numbers: str = "hats"
    knots: int = 64  # This is the maximum for one column.
    # A text's terms are "words", their "pairs" too, or also n-grams of "characters".
    terms: str = "characters"
    vocabulary: int = 10_000  # This is the maximum number of terms in all text columns together.
    text_scale: float = 1.0  # This is the norm of a text's inputs.
    monotonic: tuple[int, ...] = ()  # The inputs of these columns must never fall as their values rise.


class Entries(NamedTuple):
    """A row's inputs are `values` (rows, slots) at `indices`, which rise along a row. Zeros may pad it.

    Where rows differ in length, both are flat, and `starts` has each row's first entry and then their number.
    """

    indices: Array | None  # It is None if the slots are all the block's inputs, in order.
    values: Array
    starts: Array | None = None

    def ragged(self) -> tuple[Array, Array, Array]:
        """Return the flat indices and values, and the starts."""
        indices = np.arange(self.values.shape[-1]) if self.indices is None else self.indices
        if self.starts is not None:
            return indices, self.values, self.starts
        rows, slots = self.values.shape
        return (
            np.broadcast_to(indices, (rows, slots)).ravel(),
            self.values.ravel(),
            np.arange(rows + 1) * slots,
        )

    def check_rows(self, rows: int) -> None:
        """Raise unless there are so many rows, all of which the kernels will read."""
        own = len(self.values) if self.starts is None else len(self.starts) - 1
        if own != rows:
            raise ValueError(f"A block was given {rows} rows, and gave the entries of {own}.")

    def take(self, rows: Array) -> Entries:
        if self.starts is None:
            return Entries(None if self.indices is None else self.indices[rows], self.values[rows])
        indices, values, _ = self.ragged()
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = np.concatenate([[0], np.cumsum(lengths)])
        taken = np.repeat(self.starts[rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return Entries(indices[taken], values[taken], starts)


def _stacked(parts: Sequence[Entries]) -> Entries:
    """Concatenate the rows of one block's parts."""
    if all(part.starts is None for part in parts):
        values = np.concatenate([part.values for part in parts], dtype=np.float32)
        listed = [
            np.broadcast_to(part.indices, part.values.shape) for part in parts if part.indices is not None
        ]
        return Entries(np.concatenate(listed, dtype=np.int32) if listed else None, values)
    indices, flat_values, starts = zip(*(part.ragged() for part in parts), strict=True)
    lengths = np.concatenate([[0], *map(np.diff, starts)])
    return Entries(np.concatenate(indices), np.concatenate(flat_values), np.cumsum(lengths))


def fingerprint_of(encoding: Any) -> bytes:
    """Return a digest of a dataclass's fields, by which equal encodings share their inputs in any process."""
    fields = [getattr(encoding, field.name) for field in dataclasses.fields(encoding)]
    return hashlib.sha256(pickle.dumps([type(encoding).__qualname__, fields])).digest()


def side_by_side(parts: Sequence[Entries], offsets: Sequence[int]) -> Entries:
    """Return ragged rows with each part's entries in turn, whose indices are moved up by its offset."""
    flat = [part.ragged() for part in parts]
    starts = np.sum([own for _, _, own in flat], axis=0)
    indices = np.empty(starts[-1], np.int32)
    values = np.empty(starts[-1], np.float32)
    free = starts[:-1].copy()
    for (own_indices, own_values, own_starts), offset in zip(flat, offsets, strict=True):
        sizes = own_starts[1:] - own_starts[:-1]
        slots = np.repeat(free - own_starts[:-1], sizes) + np.arange(len(own_values))
        indices[slots] = own_indices + offset
        values[slots] = own_values
        free += sizes
    return Entries(indices, values, starts)


@dataclasses.dataclass(eq=False)
class Block:
    """A block makes the inputs for all the columns whose kinds name it in their `blocks`.

    A subclass is a dataclass. A file holds its fields, which are numbers, text, arrays, or lists of those.
    `tabular/saving.py` has the keys and the shapes of the built-in ones.
    """

    NAME: ClassVar[str]  # Files refer to the block by this name.
    BY_NAME: ClassVar[dict[str, type[Block]]] = {}

    def __init_subclass__(cls) -> None:
        name = vars(cls).get("NAME")
        # Files find a block by its name. A notebook may define a class again, but none may replace another.
        if not name or Block.BY_NAME.get(name, cls).__qualname__ != cls.__qualname__:
            raise TypeError(
                f"{cls.__name__} needs a NAME of its own. These are taken: {sorted(Block.BY_NAME)}."
            )
        Block.BY_NAME[name] = cls

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        """Fit the block on the training rows. `specs` are those of its columns, by index in the table."""
        raise NotImplementedError

    @property
    def sources(self) -> Array:
        """Return the table's column for each of its inputs."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """Return the number of inputs. `load` checks it first, so it must not allocate what a file claims."""
        return len(self.sources)

    def entries(self, values: Values) -> Entries:
        raise NotImplementedError

    def entries_in_chunks(self, values: Values) -> Entries:
        """Return `entries` for many rows, in little more memory than twice the result."""
        size = max(1, _CELLS_AT_A_TIME // (values.numbers.shape[1] + _CELLS_IN_A_TEXT * len(values.texts)))
        chunks = (values.take(slice(start, start + size)) for start in range(0, values.rows, size))
        entries = _stacked([self.entries(chunk) for chunk in chunks])
        # The kernels trust the number of rows and the indices.
        entries.check_rows(values.rows)
        indices = entries.indices
        is_too_wide = indices is None and entries.values.shape[1] != self.width
        if is_too_wide or (indices is not None and ((indices < 0) | (indices >= self.width)).any()):
            raise ValueError("A block gave the index of an input that it does not have.")
        return entries

    @functools.cached_property
    def fingerprint(self) -> bytes:
        return fingerprint_of(self)

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        """Return its float32 inputs in an ONNX graph. `columns` gives columns of `Values.numbers` there."""
        raise NotImplementedError

    def lookups(self, values: Values) -> Entries:
        """Return `entries` in which two look-ups stand for each curve among its `stretches`."""
        return self.entries(values)

    @property
    def stretches(self) -> list[Stretch]:
        """Return its inputs as curves, and as counts of other inputs."""
        return [self.width]

    def grown(self, specs: Mapping[int, ColumnSpec], values: Values) -> tuple[Self, Array] | None:
        """Return a block for specs that a later batch extended, and each input's old index or -1; or None."""
        return None
