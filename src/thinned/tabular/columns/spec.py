"""What every kind of column must say of itself. `kinds.py` lists the built-in ones."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from thinned.model.descriptions import UnsuitedError
from thinned.tabular.columns.cells import Cells
from thinned.tabular.frames import Vector
from thinned.tabular.options import Choices
from thinned.tabular.values import Array, Tensor

MAX_LEVELS = 1_000


@dataclass
class ColumnSpec(ABC):
    """How one column of the training table is read. Later tables are read in the same way.

    Each kind is a subclass, and defining one puts it to use. A file holds its fields, which are plain JSON.
    """

    BY_KIND: ClassVar[dict[str, type[ColumnSpec]]] = {}  # in the order in which they are offered a column

    kind: ClassVar[str]  # its name, in files and for people
    priority: ClassVar[int] = 10  # the highest is offered a column first; a new kind precedes the built-in
    blocks: ClassVar[tuple[Any, ...]]  # the subclasses of `Block` that encode it
    # What `Values` holds for it. One of the first three is true, unless it is not used.
    is_ordered: ClassVar[bool] = False  # a float64, or NaN
    is_categorical: ClassVar[bool] = False  # a place among the `levels`, or UNSEEN
    is_text: ClassVar[bool] = False  # a text, or ""
    is_used: ClassVar[bool] = True
    is_number: ClassVar[bool] = False  # a cell that is a number is its own value
    styles: ClassVar[tuple[str, ...]] = ()  # ways of writing under which one cell has different values
    style_option: ClassVar[str] = ""  # the field of `Choices` that picks one

    name: str
    levels: list[str] = field(default_factory=list)  # the categories that repeat, commonest first
    note: str = ""  # how it was read, or why it is left out
    style: str | None = None  # one of the `styles`, if training showed one
    units: list[str] = field(default_factory=list)  # what stands before or after each number
    missing_words: list[str] = field(default_factory=list)  # beyond the usual ones
    missing_numbers: list[float] = field(default_factory=list)  # markers such as -999

    def __init_subclass__(cls, is_base: bool = False) -> None:
        if is_base:
            return
        kinds = ColumnSpec.BY_KIND
        kind = vars(cls).get("kind")
        # Files find a kind by its name. A notebook may define a class again, but none may replace another.
        if not kind or kinds.get(kind, cls).__qualname__ != cls.__qualname__:
            raise TypeError(f"{cls.__name__} needs a `kind` of its own. Taken are {sorted(kinds)}.")
        if lacking := [x for x in dir(cls) if getattr(getattr(cls, x, None), "__isabstractmethod__", False)]:
            raise TypeError(f"{cls.__name__} needs the methods {lacking}.")
        if cls.is_ordered + cls.is_categorical + cls.is_text != cls.is_used or not hasattr(cls, "blocks"):
            raise TypeError(
                f"{cls.__name__} needs `blocks`, and one of is_ordered, is_categorical and is_text."
            )
        kinds = {kind: cls} | kinds | {kind: cls}  # first among equals, so that it precedes its parent
        ColumnSpec.BY_KIND = dict(sorted(kinds.items(), key=lambda pair: -pair[1].priority))

    @staticmethod
    def of(cells: Cells, choices: Choices) -> ColumnSpec:
        """Of the first kind that recognises the cells. A category takes any."""
        offers = (kind.recognised(cells, choices) for kind in ColumnSpec.BY_KIND.values())
        return next(filter(None, offers))

    @classmethod
    @abstractmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        """A spec if this training column is of the kind, as yet without its style, levels and note."""

    @abstractmethod
    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        """The finished spec, which is `Unused` if the column teaches nothing, and the training values."""

    @abstractmethod
    def values(self, cells: Cells, style: str | None, choices: Choices) -> Array:
        """The rows as `Values` holds them. A cell that cannot be read raises ValueError."""

    @abstractmethod
    def shown(self, values: Array) -> Array:
        """Values as cells again, in an array of floats or of objects."""

    def spelled(self, values: Array) -> list[str]:
        """Texts that tell these values apart. They are distinct, and none is missing."""
        return list(map(str, self.shown(values)))

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        """Its values in an ONNX graph, as float64. `declare` makes its input, of np.float64 or of object."""
        raise NotImplementedError

    @property
    def is_exportable(self) -> bool:
        """An inherited `exported` does not count: it reads the cells of another kind."""
        return "exported" in vars(type(self))

    @property
    def plural(self) -> str:
        return self.kind + ("es" if self.kind.endswith("s") else "s")

    @property
    def known(self) -> Mapping[str | None, int]:
        """The values of cells that need no reading, for a prediction of a few rows."""
        return {}

    def stray_words(self, cells: Cells) -> list[str]:
        """The few words of a training column, such as "unknown", that may be taken for missing."""
        return []

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        """The styles in which most rows can be read. Empty if the style makes no difference."""
        return ()

    def default_style(self, cells: Cells, choices: Choices) -> str | None:
        """For when neither the user, nor training, nor another column shows one."""
        return None

    def extended(self, vector: Vector) -> Self:
        """With what a later batch of training adds."""
        return self

    def saved(self) -> dict[str, Any]:
        """Plain JSON, without the fields that have their defaults."""
        blank = type(self)(self.name)
        fields = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        own = {key: copy.copy(value) for key, value in fields.items() if value != getattr(blank, key)}
        return {"name": self.name, "kind": self.kind, **own}

    @staticmethod
    def restored(saved: Mapping[str, Any]) -> ColumnSpec:
        """The reverse of `saved`. Whatever that could not have written raises ValueError."""
        with contextlib.suppress(KeyError, TypeError, OverflowError):
            if (kind := ColumnSpec.BY_KIND.get(saved["kind"])) is None:
                raise UnsuitedError(f"A column is of the kind {saved['kind']!r:.60}. Import its class first.")
            spec = kind(
                **{each.name: saved[each.name] for each in dataclasses.fields(kind) if each.name in saved}
            )
            if spec.is_sound():
                return spec
        raise ValueError(f"the description of a column is not sound: {saved!r:.80}")

    def is_sound(self) -> bool:
        """Whether its fields, which a file may have filled with anything, are what training gives."""
        texts = [self.name, self.note] + self.levels + self.units + self.missing_words  # noqa: RUF005
        return (
            self.style in (None, *self.styles)
            and all(isinstance(text, str) for text in texts)
            and len(set(self.levels)) == len(self.levels) <= MAX_LEVELS
            and all(self.units)
            and isinstance(self.missing_numbers, list)
            and not any(map(math.isnan, self.missing_numbers))
        )


def settled_styles(
    columns: Sequence[tuple[ColumnSpec, Cells]], choices: Choices, earlier: Sequence[str | None] = ()
) -> list[str | None]:
    """Each column's style: as told, as in `earlier` rows, or as it, training or the other columns show."""
    styles = list(earlier) or [None] * len(columns)
    for option in dict.fromkeys(spec.style_option for spec, _ in columns if spec.styles):
        alike = {k: spec for k, (spec, _) in enumerate(columns) if spec.style_option == option}
        possible = {k: spec.possible_styles(columns[k][1], choices) for k, spec in alike.items()}
        for k, own in possible.items():
            styles[k] = getattr(choices, option) or styles[k] or (own[0] if len(own) == 1 else None)
        shown = {styles[k] for k in alike if styles[k]}
        shown |= {choices.shown for spec in alike.values() if choices.shown in spec.styles}
        others = next(iter(shown)) if len(shown) == 1 else None
        # Styles go with the program that wrote a table, so training counts only while this one agrees.
        as_trained = all(spec.style in (styles[k], None) for k, spec in alike.items() if styles[k])
        for k, spec in alike.items():
            if possible[k] and not styles[k]:
                hints = [spec.style, others] if as_trained else [others, spec.style]
                hints.append(spec.default_style(columns[k][1], choices))
                styles[k] = next((hint for hint in hints if hint in possible[k]), None)
    return styles
