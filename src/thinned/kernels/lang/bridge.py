"""Teaches Numba the types in `expressions`, so that a kernel's loops can call `@inline` functions."""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import templates
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

from thinned.kernels.lang.expressions import F32, F64, I1, I8, I32, I64, MatrixRef, Site, Value, scalar
from thinned.kernels.matrix import ALIGNMENT, DESCRIPTOR_BYTES

Floats = Annotated[MatrixRef, "float32"]
Doubles = Annotated[MatrixRef, "float64"]
Ints = Annotated[MatrixRef, "int32"]
Bytes = Annotated[MatrixRef, "uint8"]
Longs = Annotated[MatrixRef, "int64"]

_ELEMENTS = {"float32": F32, "float64": F64, "int32": I32, "int64": I64, "uint8": I8}
_SCALARS = {F32: types.float32, F64: types.float64, I64: types.int64, I1: types.boolean}


class MatrixType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: str, may_be_in_panels: bool) -> None:
        self.element = _ELEMENTS[dtype]
        self.may_be_in_panels = may_be_in_panels
        self.llvm = I64.as_pointer()
        super().__init__(f"Matrix({dtype}, {may_be_in_panels})")


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, llvm: ir.Type) -> None:
        self.llvm = llvm
        super().__init__(f"Vector({llvm})")


@register_model(VectorType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: DataModelManager, kind: MatrixType | VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


@register_model(MatrixType)
class _MatrixModel(_Model):
    def from_argument(self, builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
        # A descriptor is always there. Knowing that, LLVM lifts its loads out of branches within loops too.
        if isinstance(value, ir.Argument):
            value.attributes.dereferenceable = DESCRIPTOR_BYTES
            value.attributes.align = 8
        return value


def _wrap(kind: types.Type, instruction: ir.Value | None) -> object:
    """What an inline function sees for a Numba value; None stands for any value in the dry run."""
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.BaseTuple):
        items = (
            [None] * len(kind)
            if instruction is None
            else cgutils.unpack_tuple(Site.builder, instruction, len(kind))
        )
        return tuple(map(_wrap, kind, items))
    if instruction is None:
        llvm = getattr(kind, "llvm", None) or next((k for k, v in _SCALARS.items() if v == kind), I64)
        instruction = ir.Constant(llvm, ir.Undefined)
    if isinstance(kind, MatrixType):
        return MatrixRef(instruction, kind.element, kind.may_be_in_panels)
    return Value(instruction)


def _unwrap(result: Any) -> tuple[types.Type, ir.Value]:
    """The Numba type and the instruction of an inline function's result."""
    if result is None:
        return types.none, Site.context and Site.context.get_dummy_value()
    if isinstance(result, tuple):
        kinds, items = zip(*map(_unwrap, result), strict=True)
        kind = types.BaseTuple.from_types(kinds)
        return kind, Site.context and Site.context.make_tuple(Site.builder, kind, items)
    if isinstance(result, MatrixRef):
        dtype = next(name for name, element in _ELEMENTS.items() if element == result.element)
        return MatrixType(dtype, result.may_be_in_panels), result.ir
    if isinstance(result, Value) and result.lanes:
        return VectorType(result.ir.type), result.ir
    if not isinstance(result, Value) or result.element not in _SCALARS:
        result = scalar(result)
    return _SCALARS[result.element], result.ir


def _expose(function: Callable[..., object], *patterns: tuple[type, ...]) -> None:
    """Let kernels call `function` on arguments whose types match a pattern, or on any."""

    def matches(kinds: tuple[types.Type, ...]) -> bool:
        return not patterns or any(
            len(pattern) == len(kinds) and all(map(isinstance, kinds, pattern)) for pattern in patterns
        )

    def generic(
        _: object, kinds: tuple[types.Type, ...], keywords: dict[str, types.Type]
    ) -> templates.Signature | None:
        if keywords or not matches(kinds):
            return None
        dry = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "dry_run")
        Site.context = None
        Site.builder = ir.IRBuilder(dry.append_basic_block())
        return templates.signature(_unwrap(function(*(_wrap(kind, None) for kind in kinds)))[0], *kinds)

    def lower(
        context: BaseContext, builder: ir.IRBuilder, signature: templates.Signature, arguments: list[ir.Value]
    ) -> ir.Value:
        Site.context = context
        Site.builder = builder
        builder.function.attributes.alignstack = ALIGNMENT  # else spilled vectors straddle cache lines
        return _unwrap(function(*map(_wrap, signature.args, arguments)))[1]

    members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True}
    template = type(function.__name__, (templates.AbstractTemplate,), members)
    templates.infer_global(function, types.Function(template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        lower_builtin(function, *pattern)(lower)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of `Value`s and `MatrixRef`s callable from kernels."""
    _expose(function)
    return function


for _name in ("add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne", "and_", "or_"):
    _pairs = (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)
    _expose(getattr(operator, _name), *_pairs)
_expose(operator.getitem, (MatrixType, types.Integer), (MatrixType, types.BaseTuple))
_expose(
    operator.setitem, (MatrixType, types.Integer, types.Number), (MatrixType, types.BaseTuple, types.Number)
)


@templates.infer_getattr
class _Sizes(templates.AttributeTemplate):  # type: ignore[misc]
    key = MatrixType

    def generic_resolve(self, kind: types.Type, name: str) -> types.Type | None:
        return types.int64 if name in ("rows", "width", "stride", "step") else None


@lower_getattr_generic(MatrixType)  # type: ignore[untyped-decorator]
def _size(
    context: BaseContext, builder: ir.IRBuilder, kind: types.Type, descriptor: ir.Value, name: str
) -> ir.Value:
    Site.context = context
    Site.builder = builder
    return getattr(MatrixRef(descriptor, kind.element), name).ir
