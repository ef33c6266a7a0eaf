"""What every kind of column must tell an encoder."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from thinned.tabular.columns import ColumnSpec
from thinned.tabular.values import Array, Values

if TYPE_CHECKING:
    Tensor = Any  # an `export.graph.Value`. That package lies above this one, and needs the onnx extra.


class Style(NamedTuple):
    """What a recipe may choose about its encoding."""

    numbers: str = "hats"  # beside each scaled number: "plain" for nothing, "hats" or "steps"
    knots: int = 64  # at most


class Entries(NamedTuple):
    """Some inputs for each row: `values` (rows, slots) at `places`, which rise along a row. Zeros may pad it."""

    places: Array | None  # None if the slots are all the block's inputs, in order
    values: Array


@dataclasses.dataclass(eq=False)
class Block:
    """The inputs that come from the columns of one kind. Defining a subclass puts it to use.

    A subclass is a dataclass. `SAVED` names the fields that a file holds, which are numbers, text, arrays, or
    lists of those.
    """

    NAME: ClassVar[str]  # in files
    KINDS: ClassVar[tuple[str, ...]]  # of the columns that it takes
    SAVED: ClassVar[tuple[str, ...]]
    BY_NAME: ClassVar[dict[str, type[Block]]] = {}

    def __init_subclass__(cls) -> None:
        Block.BY_NAME[cls.NAME] = cls

    @classmethod
    def learn(cls, specs: Mapping[int, ColumnSpec], values: Values, style: Style) -> Self:
        """From the training rows. `specs` are those of its kinds, by their place in the table."""
        raise NotImplementedError

    @property
    def sources(self) -> Array:
        """The table's column for each of its inputs. Their number is its width."""
        raise NotImplementedError

    def entries(self, values: Values) -> Entries:
        raise NotImplementedError

    def exported(self, columns: Callable[[Sequence[int]], Tensor]) -> Tensor:
        """Its inputs in an ONNX graph, as float32. `columns` gives some columns of `Values.numbers` there."""
        raise NotImplementedError

    def grown(self, specs: Mapping[int, ColumnSpec], values: Values) -> tuple[Self, Array] | None:
        """A block for specs that a later batch has extended, and each input's old place or -1; or None."""
        return None

    def saved(self) -> dict[str, Any]:
        return {"block": self.NAME, **{name: getattr(self, name) for name in self.SAVED}}

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> Block:
        if saved["block"] not in Block.BY_NAME:
            raise ValueError(
                f"it has columns of the kind {saved['block']!r:.60}, whose class is not defined here"
            )
        kind = Block.BY_NAME[saved["block"]]
        return kind(**{name: saved[name] for name in kind.SAVED})
