"""The parsing options come from an estimator's `reading`, or from the flags of a command."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from thinned.tabular.columns.spellings import MARKS
from thinned.tabular.columns.times import ORDERS
from thinned.tabular.io import Options, TableFile

_STYLES = {"decimal": MARKS, "dates": ORDERS}
_LISTS = ("missing", "keep", "category", "drop")


class Choices(NamedTuple):
    """The first six fields are the keys of `reading`. The others say where the table comes from."""

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    is_command: bool = False
    separator: str | None = None
    shown: str | None = None  # It is the decimal mark of the target.

    @staticmethod
    def of_file(options: Options, table: TableFile) -> "Choices":
        decimal, dates = (str(style) if style else None for style in (options.decimal, options.dates))
        return Choices(decimal, dates, tuple(options.missing), is_command=True, separator=table.separator)

    def among(self, names: Sequence[str]) -> "Choices":
        """Return the options restricted to the named columns."""
        keep, category, drop = (
            tuple(set(said) & set(names)) for said in (self.keep, self.category, self.drop)
        )
        return self._replace(keep=keep, category=category, drop=drop)

    def option(self, key: str, value: str) -> str:
        """Return the option as the user would type it, on the command line or in Python."""
        if self.is_command:
            return f"--{key} {value if key in _STYLES else repr(value)}"
        return f"reading={ {key: value if key in _STYLES else [value]}!r}"

    def advice(self, options: Sequence[str]) -> str:
        """Return the part of a message that tells the user to pass one of the options."""
        either = " or ".join(options)
        return f"pass {either}" if self.is_command else f"pass {either} (set_params takes it after fit too)"


Reading = Mapping[str, object] | Choices | None
_DEFAULTS = Choices()


def choices_of(reading: Reading) -> Choices:
    """Parse an estimator's `reading`. An unknown key or style raises ValueError."""
    if reading is None:
        return _DEFAULTS
    if isinstance(reading, Choices):
        return reading
    keys = [*_STYLES, *_LISTS]
    if not isinstance(reading, Mapping) or not set(reading) <= set(keys):
        raise ValueError(f"reading must be None or a dict with keys among {keys}, not {reading!r:.200}.")
    for key, styles in _STYLES.items():
        if reading.get(key) not in (None, *styles):
            raise ValueError(f"reading[{key!r}] must be one of {styles}, not {reading[key]!r}.")
    decimal, dates = (str(reading[key]) if reading.get(key) else None for key in _STYLES)
    missing, keep, category, drop = (_texts(reading.get(key)) for key in _LISTS)
    return Choices(decimal, dates, missing, keep, category, drop)


def _texts(given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return (str(given),)
