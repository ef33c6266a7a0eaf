"""Objects as their state, which is dicts, lists and arrays under keys that are spelled out, and back.

A `Record` maps each key to an attribute, so renaming a class or an attribute changes no file. Decoding checks
every type and shape before it calls a constructor, because a file may hold anything: kernels have no bounds
checks, and two arrays of the wrong shapes broadcast to the product of their sizes.
"""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from thinned.serialization.container import UnsuitedError, require

Sizes = dict[str, int]  # The length of each named axis that is known so far.
_NO_DEFAULT = dataclasses.MISSING


class Codec:
    """The base of all codecs, which passes any value as it is."""

    def encode(self, value: Any) -> Any:
        return value

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        """Reverse `encode`. Any other state raises ValueError, which names it by its `path`."""
        return state


def _require_valid(holds: object, state: object, path: str) -> None:
    if not holds:
        raise ValueError(f"{path} has an invalid value: {state!r:.80}")


@dataclasses.dataclass
class Scalar(Codec):
    """A value that `accepts` passes, as a Python `kind`."""

    kind: type
    accepts: Callable[[Any], bool]

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        _require_valid(self.accepts(state), state, path)
        return self.kind(state)


ANY = Codec()
TEXT = Scalar(str, lambda state: isinstance(state, str))
FLAG = Scalar(bool, lambda state: isinstance(state, (bool, np.bool_)))
INTEGER = Scalar(int, lambda state: isinstance(state, numbers.Integral) and not isinstance(state, bool))
COUNT = Scalar(int, lambda state: INTEGER.accepts(state) and state >= 0)
NUMBER = Scalar(float, lambda state: isinstance(state, numbers.Real))

_DTYPE_KINDS = {"float": "f", "int": "i", "index": "i", "bool": "b", "number": "fi", "any": "biufmMOSUT"}


class Tensor(Codec):
    """An array of a `dtype` among float, int, index, bool, number and any. An index is never negative.

    Each word of `axes` is a length, `_` for any length, or a name. A name has one length throughout a record
    and the records within it.
    """

    def __init__(self, dtype: str, axes: str) -> None:
        self.dtype = dtype
        self.axes = axes.split()

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        has_type = isinstance(state, np.ndarray) and state.dtype.kind in _DTYPE_KINDS[self.dtype]
        require(has_type, f"{path} is not an array of the type {self.dtype}")
        fault = f"its arrays do not fit each other: {path} has the shape {state.shape}"
        require(state.ndim == len(self.axes), fault)
        for axis, length in zip(self.axes, state.shape, strict=True):
            if axis.isdecimal():
                require(length == int(axis), fault)
            elif axis != "_":
                require(length == sizes.setdefault(axis, length), fault)
        if self.dtype == "index":
            require(state.min(initial=0) >= 0, f"{path} holds a negative number")
        return np.asarray(state)


@dataclasses.dataclass
class Nullable(Codec):
    """None, or a value of the `inner` codec."""

    inner: Codec

    def encode(self, value: Any) -> Any:
        return None if value is None else self.inner.encode(value)

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        return None if state is None else self.inner.decode(state, path, sizes)


@dataclasses.dataclass
class ListOf(Codec):
    item: Codec

    def encode(self, value: Any) -> Any:
        return [self.item.encode(item) for item in value]

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        _require_valid(isinstance(state, list), state, path)
        return [self.item.decode(item, f"{path}[{k}]", sizes) for k, item in enumerate(state)]


@dataclasses.dataclass
class Converted(Codec):
    """A value that is saved in another form, which the `inner` codec checks."""

    inner: Codec
    to_saved: Callable[[Any], Any]
    from_saved: Callable[[Any], Any]

    def encode(self, value: Any) -> Any:
        return self.inner.encode(self.to_saved(value))

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        return self.from_saved(self.inner.decode(state, path, sizes))


class Shared(Codec):
    """Objects that several others hold. A repeated one is saved as its index among the distinct ones.

    It remembers the objects that it has met, so each encoding or decoding needs a new instance.
    """

    def __init__(self, inner: Codec) -> None:
        self.inner = inner
        self.distinct: list[Any] = []

    def encode(self, value: Any) -> Any:
        for index, earlier in enumerate(self.distinct):
            if earlier is value:
                return index
        self.distinct.append(value)
        return self.inner.encode(value)

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        if isinstance(state, int):
            _require_valid(0 <= state < len(self.distinct), state, path)
            return self.distinct[state]
        self.distinct.append(self.inner.decode(state, path, sizes))
        return self.distinct[-1]


class Field(NamedTuple):
    """The `key` belongs to the format and stays. The `attribute` belongs to the code and may be renamed."""

    key: str
    attribute: str
    codec: Codec = ANY
    default: Any = _NO_DEFAULT  # A state leaves out the key of a field that has this value.

    def is_default(self, value: Any) -> bool:
        is_comparable = type(value) is type(self.default) and not isinstance(value, np.ndarray)
        return is_comparable and bool(value == self.default)


class Record(Codec):
    """An object whose constructor takes its attributes by name.

    Decoding ignores a key that no field has, so to drop a key from the format, delete its field.
    """

    def __init__(self, kind: type, *fields: Field) -> None:
        self.kind = kind
        self.fields = fields

    def encode(self, value: Any) -> dict[str, Any]:
        state = {}
        for field in self.fields:
            attribute = getattr(value, field.attribute)
            if not field.is_default(attribute):
                state[field.key] = field.codec.encode(attribute)
        return state

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        _require_valid(isinstance(state, dict), state, path)
        own_sizes = dict(sizes)
        attributes = {}
        for field in self.fields:
            if field.key in state:
                value = field.codec.decode(state[field.key], f"{path}.{field.key}", own_sizes)
            else:
                require(field.default is not _NO_DEFAULT, f"{path} lacks the key {field.key!r}")
                value = copy.copy(field.default)
            attributes[field.attribute] = value
        return self.kind(**attributes)


class OneOf(Codec):
    """An object of one of several classes. Its state names the class by a tag under `key`."""

    def __init__(self, key: str, records: Mapping[str, Record]) -> None:
        self.key = key
        self.records = records

    def _tagged(self, value: Any) -> tuple[str, Record]:
        return {record.kind: (tag, record) for tag, record in self.records.items()}[type(value)]

    def _record(self, tag: str, path: str) -> Record:
        _require_valid(tag in self.records, tag, f"{path}.{self.key}")
        return self.records[tag]

    def encode(self, value: Any) -> dict[str, Any]:
        tag, record = self._tagged(value)
        return {self.key: tag, **record.encode(value)}

    def decode(self, state: Any, path: str, sizes: Sizes) -> Any:
        _require_valid(isinstance(state, dict), state, path)
        tag = TEXT.decode(state.get(self.key), f"{path}.{self.key}", sizes)
        return self._record(tag, path).decode(state, path, sizes)


class Extensible(OneOf):
    """As `OneOf`, for a family of dataclasses to which users add their own.

    Each class has its tag in the attribute `tag_attribute`, and `registry` gives the classes by tag. A user's
    class inherits the keys of its bases, and its other fields are saved under their names.
    """

    def __init__(
        self,
        key: str,
        records: Mapping[str, Record],
        noun: str,
        tag_attribute: str,
        registry: Callable[[], Mapping[str, type]],
    ) -> None:
        super().__init__(key, records)
        self.noun = noun  # Messages call an object so.
        self.tag_attribute = tag_attribute
        self.registry = registry

    def _tagged(self, value: Any) -> tuple[str, Record]:
        tag = getattr(value, self.tag_attribute)
        return tag, self.records.get(tag) or self._derived(type(value))

    def _record(self, tag: str, path: str) -> Record:
        if tag in self.records:
            return self.records[tag]
        if tag not in self.registry():
            raise UnsuitedError(f"A {self.noun} is of the kind {tag!r:.60}. Import its class first.")
        return self._derived(self.registry()[tag])

    def _derived(self, kind: type) -> Record:
        # A user's class may share only an abstract base with ours, so fields match by their declaration.
        inherited = {
            _declared(record.kind)[field.attribute]: field
            for record in self.records.values()
            for field in record.fields
        }
        fields = []
        for name, declared in _declared(kind).items():
            field = inherited.get(declared, Field(name, name))
            has_factory = declared.default_factory is not dataclasses.MISSING
            default = declared.default_factory() if has_factory else declared.default
            fields.append(field._replace(default=default))
        return Record(kind, *fields)


def _declared(kind: type) -> dict[str, Any]:
    """Return the fields that a dataclass's constructor takes. An inherited one is its base's own object."""
    return {field.name: field for field in dataclasses.fields(kind) if field.init}
