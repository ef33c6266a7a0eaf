"""Define the interface of a kind of column. `kinds.py` lists the built-in kinds."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from thinned.tabular.columns.cells import Cells
from thinned.tabular.frames import Vector
from thinned.tabular.options import Choices
from thinned.tabular.parsed import Array, Tensor

MAX_LEVELS = 1_000_000


@dataclass
class ColumnSpec(ABC):
    """A spec says how one column of the training table is parsed. New data is parsed in the same way.

    Each kind is a subclass, and defining one puts it to use. A file holds its fields, which are plain JSON.
    """

    BY_KIND: ClassVar[dict[str, type[ColumnSpec]]] = {}  # They are tried on a column in this order.

    kind: ClassVar[str]  # This is its name, in files and in messages.
    priority: ClassVar[int] = 10  # The highest is tried first, so a new kind precedes the built-in ones.
    blocks: ClassVar[tuple[Any, ...]]  # These subclasses of `Block` encode it.
    # These say what `Values` holds for it. One of the first three is true, unless it is not used.
    is_ordered: ClassVar[bool] = False  # A value is a float64, or NaN.
    is_categorical: ClassVar[bool] = False  # A value is an index among the `levels`, or UNSEEN.
    is_text: ClassVar[bool] = False  # A value is a text, or "".
    is_used: ClassVar[bool] = True
    is_number: ClassVar[bool] = False  # A cell that is a number is its own value.
    styles: ClassVar[tuple[str, ...]] = ()  # One cell can have different values under these formats.
    style_option: ClassVar[str] = ""  # This field of `Choices` picks the style.

    name: str
    levels: list[str] = field(default_factory=list)  # These categories repeat, most frequent first.
    note: str = ""  # It says how the column was read, or why it is left out.
    style: str | None = None  # It is one of the `styles`, if training showed one.
    units: list[str] = field(default_factory=list)  # They stand before or after each number.
    missing_words: list[str] = field(default_factory=list)  # They add to the usual words for missing.
    missing_numbers: list[float] = field(default_factory=list)  # These are sentinels such as -999.
    allows_words: bool = False  # An unparsable value without digits is then missing, with a warning.

    def __init_subclass__(cls, is_base: bool = False) -> None:
        if is_base:
            return
        kinds = ColumnSpec.BY_KIND
        kind = vars(cls).get("kind")
        # Files find a kind by its name. A notebook may define a class again, but none may replace another.
        if not kind or kinds.get(kind, cls).__qualname__ != cls.__qualname__:
            raise TypeError(f"{cls.__name__} needs a `kind` of its own. These are taken: {sorted(kinds)}.")
        if lacking := [x for x in dir(cls) if getattr(getattr(cls, x, None), "__isabstractmethod__", False)]:
            raise TypeError(f"{cls.__name__} needs the methods {lacking}.")
        if cls.is_ordered + cls.is_categorical + cls.is_text != cls.is_used or not hasattr(cls, "blocks"):
            raise TypeError(
                f"{cls.__name__} needs `blocks`, and one of is_ordered, is_categorical and is_text."
            )
        # It comes first among equal priorities, so that it precedes its parent.
        kinds = {kind: cls} | kinds | {kind: cls}
        ColumnSpec.BY_KIND = dict(sorted(kinds.items(), key=lambda pair: -pair[1].priority))

    @staticmethod
    def of(cells: Cells, choices: Choices) -> ColumnSpec:
        """Return a spec of the first kind that recognises the cells. A category accepts any cells."""
        offers = (kind.recognised(cells, choices) for kind in ColumnSpec.BY_KIND.values())
        return next(filter(None, offers))

    @classmethod
    @abstractmethod
    def recognised(cls, cells: Cells, choices: Choices) -> Self | None:
        """Return a spec if this training column is of the kind. It has no style, levels or note yet."""

    @abstractmethod
    def learned(self, cells: Cells, choices: Choices, is_alone: bool) -> tuple[ColumnSpec, Array]:
        """Return the finished spec, which is `Unused` if it is uninformative, and the training values."""

    @abstractmethod
    def values(self, cells: Cells, style: str | None, choices: Choices) -> Array:
        """Return the rows as `Values` holds them. An unparsable value raises ValueError."""

    @abstractmethod
    def shown(self, values: Array) -> Array:
        """Turn values back into cells, in an array of floats or of objects."""

    def spelled(self, values: Array) -> list[str]:
        """Return texts that tell these values apart. The values are distinct, and none is missing."""
        return list(map(str, self.shown(values)))

    def exported(self, declare: Callable[[type], Tensor]) -> Tensor:
        """Return its float64 values in an ONNX graph. `declare` makes its input, of np.float64 or object."""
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
        """Return the values of cells that need no parsing, for a prediction of a few rows."""
        return {}

    def unparsable_words(self, cells: Cells) -> list[str]:
        """Return the cells without digits, such as "unknown", that it cannot parse."""
        return []

    def witnesses(self, cells: Cells, style: str | None, choices: Choices) -> dict[tuple[str, str], str]:
        """Return the cells that are evidence about a style, keyed by that style and their role.

        A cell is "in doubt" if it has two readings and was given that style's, "against" if it has only
        another, and "for" if it has only that one.
        """
        return {}

    def possible_styles(self, cells: Cells, choices: Choices) -> Sequence[str]:
        """Return the styles in which most rows parse, or nothing if the style makes no difference."""
        return ()

    def told_style(self, choices: Choices) -> str | None:
        """Return the style that the user's options give it."""
        return getattr(choices, self.style_option) if self.styles else None

    def default_style(self, cells: Cells, choices: Choices) -> str | None:
        """Return the style to use when neither the options nor training give one."""
        return None

    def extended(self, vector: Vector) -> Self:
        """Return the spec with what a later batch of training adds."""
        return self

    def is_sound(self) -> bool:
        """Return whether its fields, which a file may have filled with any values, are valid."""
        return (
            self.style in (None, *self.styles)
            and len(set(self.levels)) == len(self.levels) <= MAX_LEVELS
            and all(self.units)
            and not any(map(math.isnan, self.missing_numbers))
        )


def settled_styles(columns: Sequence[tuple[ColumnSpec, Cells]], choices: Choices) -> list[str | None]:
    """Return each training column's style, from the options, its own cells, or else the other columns."""
    possible = [spec.possible_styles(cells, choices) for spec, cells in columns]
    shown = {own[0] for own in possible if len(own) == 1} | {choices.shown}
    styles = []
    for (spec, cells), own in zip(columns, possible, strict=True):
        others = [style for style in spec.styles if style in shown]
        style = own[0] if own else None
        if len(own) > 1:
            style = others[0] if len(others) == 1 and others[0] in own else spec.default_style(cells, choices)
        styles.append(spec.told_style(choices) or style)
    return styles


def check_witnesses(spec: ColumnSpec, witnesses: Mapping[Any, str], choices: Choices) -> None:
    """Refuse new data in which one cell contradicts the style that another cell was given."""
    for style in spec.styles:
        if (style, "in doubt") not in witnesses or (style, "against") not in witnesses:
            continue
        others = [each for each in spec.styles if each != style]
        if (style, "for") in witnesses:
            option = f"--{spec.style_option}" if choices.is_command else f"reading[{spec.style_option!r}]"
            cure = f"As {witnesses[style, 'for']} is {style}, no {option} fits all. Write them in one way."
        else:
            option = choices.option(spec.style_option, others[0])
            cure = f"Correct that cell, or if the whole table is written so, {choices.advice([option])}."
        raise ValueError(
            f"{witnesses[style, 'in doubt']} is ambiguous, and the style {style} is expected, but "
            f"{witnesses[style, 'against']} contradicts it. {cure}"
        )
