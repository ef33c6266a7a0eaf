"""What a kernel declares of its arguments, and the check of a call against that.

Kernels have no bounds checks, so each matrix is annotated with its shape:

    x: Annotated[Floats, "rows inputs", TILED]

| A size | Means |
|---|---|
| `rows` | the same wherever that name stands |
| `rows|1` | that, or 1 to be broadcast |
| `>=rows`, `>=rows+1`, `>=2*rows`, `4` | at least so many |
| `_` | any |

Floats are padded to whole vectors, unless they are marked TILED or UNPADDED.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, get_args

from thinned.kernels.buffers import Size
from thinned.kernels.matrix import Padding

TILED = Padding.TILES
UNPADDED = Padding.NONE
FLAT = "flat"  # it is never in panels, so its addresses take less arithmetic
OPTIONAL = "optional"  # None may be given, and the kernel sees a matrix without rows


class StageError(TypeError):
    """A stage does not match what its kernel declares."""


class Scratch:
    """Marks uninitialised memory of each thread's own, for the length of a task.

    `shape` gives its rows and columns, from the sizes and integer arguments that it names.
    """

    def __init__(self, shape: Callable[..., tuple[int, int]]) -> None:
        self._shape = shape
        self._names = list(inspect.signature(shape).parameters)

    def shape(self, sizes: Mapping[str, Size]) -> tuple[int, int]:
        return self._shape(*(int(sizes[name]) for name in self._names))


class Shaped(Protocol):
    @property
    def rows(self) -> Size: ...
    @property
    def width(self) -> Size: ...
    @property
    def dtype(self) -> str: ...
    @property
    def padding(self) -> Padding: ...


class Declared(NamedTuple):
    """One parameter of a kernel."""

    dtype: str | None  # None for an integer
    sizes: tuple[str, ...] = ()
    padding: Padding = Padding.NONE
    optional: bool = False
    scratch: Scratch | None = None
    may_be_in_panels: bool = False


def declared(annotation: object, dtype: str | None = None) -> Declared:
    if annotation is int:
        return Declared(None)
    _, own_dtype, *marks = get_args(annotation)
    dtype = dtype or own_dtype
    scratch = next((mark for mark in marks if isinstance(mark, Scratch)), None)
    if scratch and dtype not in ("float32", "int32"):
        raise StageError(f"Scratch memory holds Floats or Ints, not {dtype}.")
    shape = next((mark for mark in marks if isinstance(mark, str) and mark not in (OPTIONAL, FLAT)), "")
    usual = Padding.VECTORS if dtype == "float32" else Padding.NONE
    padding = next((mark for mark in marks if isinstance(mark, Padding)), usual)
    may_be_in_panels = dtype == "float32" and not scratch and FLAT not in marks
    return Declared(dtype, tuple(shape.split()), padding, OPTIONAL in marks, scratch, may_be_in_panels)


def check(
    kernel: str, parameters: Mapping[str, Declared], given: Mapping[str, Shaped | None]
) -> dict[str, Size]:
    """The named sizes of a call's matrices. It raises StageError unless they are as declared."""
    sizes: dict[str, Size] = {}
    constraints: list[tuple[str, str, Size]] = []
    for name, matrix in given.items():
        wanted = parameters[name]
        if matrix is None:
            if not wanted.optional:
                raise StageError(f"{kernel} needs {name}.")
            continue
        if not wanted.sizes:
            raise StageError(f"{kernel} declares no shape for {name}.")
        if matrix.dtype != wanted.dtype or matrix.padding < wanted.padding:
            raise StageError(
                f"{kernel} takes {name} as {wanted.dtype} padded to {wanted.padding.name}, "
                f"not {matrix.dtype} padded to {matrix.padding.name}."
            )
        if getattr(matrix, "in_panels", False) and not wanted.may_be_in_panels:
            raise StageError(f"{kernel} cannot take {name} in panels.")
        for rule, size in zip(wanted.sizes, (matrix.rows, matrix.width), strict=True):
            if rule.isidentifier() and rule != "_":
                sizes.setdefault(rule, size)
            constraints.append((name, rule, size))
    for name, rule, size in constraints:
        if not _holds(rule, size, sizes):
            raise StageError(f"{kernel} takes {name} with {rule}, but it has {size}, where {sizes}.")
    return sizes


def _holds(rule: str, size: Size, sizes: Mapping[str, Size]) -> bool:
    if rule == "_":
        return True
    if rule.isdecimal():
        return int(size) >= int(rule)
    if rule.endswith("|1"):
        return size in (1, sizes[rule.removesuffix("|1")])
    if not rule.startswith(">="):
        return size == sizes[rule]
    name = rule.removeprefix(">=")
    if name.startswith("2*"):
        return int(size) >= 2 * int(sizes[name.removeprefix("2*")])
    return int(size) >= int(sizes[name.removesuffix("+1")]) + name.endswith("+1")
