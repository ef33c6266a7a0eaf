"""Straight-line machine code written as Python.

A function marked `@inline` runs once, while its kernel compiles. Its arguments are `Value`s and
`MatrixRef`s whose operators emit LLVM instructions, so its Python loops unroll into registers.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext

from thinned.kernels import matrix
from thinned.kernels.host import BOUNDS_CHECKED, LANES, PANEL

F32 = ir.FloatType()
F64 = ir.DoubleType()
I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


class Site:
    """Where instructions go. Numba compiles under one global lock, so one site is enough."""

    builder: ir.IRBuilder = None
    context: BaseContext = None  # None in the dry run that only finds a result's type


def _arithmetic(on_floats: str, on_ints: str, reflected: bool = False) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        a, b = alike(other, self) if reflected else alike(self, other)
        return Value(getattr(Site.builder, on_floats if a.is_float else on_ints)(a.ir, b.ir))

    return method


def _comparison(symbol: str) -> Callable[[Value, Any], Any]:  # loose enough to override `object.__eq__`
    def method(self: Value, other: Operand) -> Value:
        a, b = alike(self, other)
        floats = Site.builder.fcmp_unordered if symbol == "!=" else Site.builder.fcmp_ordered
        return Value((floats if a.is_float else Site.builder.icmp_signed)(symbol, a.ir, b.ir))

    return method


class Value:
    """A scalar or a vector in registers. `>>`, `//` and `%` are unsigned; NaN compares as in NumPy."""

    def __init__(self, instruction: ir.Value) -> None:
        self.ir = instruction
        is_vector = isinstance(instruction.type, ir.VectorType)
        self.lanes: int = instruction.type.count if is_vector else 0
        self.element = instruction.type.element if is_vector else instruction.type
        self.is_float = self.element in (F32, F64)

    __add__ = _arithmetic("fadd", "add")
    __radd__ = _arithmetic("fadd", "add", True)
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", True)
    __mul__ = _arithmetic("fmul", "mul")
    __rmul__ = _arithmetic("fmul", "mul", True)
    __truediv__ = _arithmetic("fdiv", "")
    __rtruediv__ = _arithmetic("fdiv", "", True)
    __floordiv__ = _arithmetic("", "udiv")
    __rfloordiv__ = _arithmetic("", "udiv", True)
    __mod__ = _arithmetic("", "urem")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = (_comparison(symbol) for symbol in ("<", "<=", ">", ">="))
    __eq__ = _comparison("==")
    __ne__ = _comparison("!=")

    def __neg__(self) -> Value:
        return Value(Site.builder.fneg(self.ir)) if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return llvm("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("A Value is not known while compiling: use where() instead of `if`.")

    def _shaped(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def to(self, element: ir.Type, signed: bool = True) -> Value:
        """The same number in another element type."""
        if element == self.element:
            return self
        signed = signed and self.element not in (I1, I8)
        if element in (F32, F64):
            widen = "fpext" if element == F64 else "fptrunc"
            name = widen if self.is_float else "sitofp" if signed else "uitofp"
        elif self.is_float:
            name = "fptosi"
        else:
            name = "trunc" if element.width < self.element.width else "sext" if signed else "zext"
        return Value(getattr(Site.builder, name)(self.ir, self._shaped(element)))

    def bits_as(self, element: ir.Type) -> Value:
        return Value(Site.builder.bitcast(self.ir, self._shaped(element)))


Index = int | Value
Operand = float | Value


def scalar(x: Operand, element: ir.Type = I64) -> Value:
    if isinstance(x, Value):
        return x.to(element)
    return Value(ir.Constant(element, float(x) if element in (F32, F64) else x))


def spread(x: Operand, lanes: int = LANES, element: ir.Type = F32) -> Value:
    """`x` in every lane."""
    one = scalar(x, element)
    if one.lanes or not lanes:
        return one
    first = Site.builder.insert_element(ir.Constant(ir.VectorType(element, lanes), None), one.ir, I32(0))
    return Value(Site.builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(I32, lanes), None)))


def alike(*operands: Operand) -> list[Value]:
    """The operands in one type: that of the first vector, or else of the first Value."""
    values = [x for x in operands if isinstance(x, Value)]
    model = next((x for x in values if x.lanes), values[0])
    return [spread(x, model.lanes, model.element) for x in operands]


def call_llvm(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(Site.builder.module, kind, f"llvm.{name}")
    return Site.builder.call(function, arguments)


def llvm(name: str, *operands: Operand) -> Value:
    """An element-wise LLVM intrinsic."""
    values = alike(*operands)
    first = values[0]
    suffix = (f"v{first.lanes}" if first.lanes else "") + first.element.intrinsic_name
    return Value(call_llvm(f"{name}.{suffix}", first.ir.type, *(x.ir for x in values)))


def shuffle(a: Value, b: Value, picks: list[int]) -> Value:
    """Lanes picked from `a` followed by `b`."""
    return Value(Site.builder.shuffle_vector(a.ir, b.ir, ir.Constant(ir.VectorType(I32, len(picks)), picks)))


class MatrixRef:
    """A kernel's view of a `Matrix`: `m[i, j]`, `m[j]` in its first row, `m.rows` and `m.width`.

    In a matrix that may be in panels, no vector may reach from one panel into the next.
    """

    def __init__(self, descriptor: ir.Value, element: ir.Type, may_be_in_panels: bool = False) -> None:
        self.ir = descriptor
        self.may_be_in_panels = may_be_in_panels
        self.element = element
        self.shift = 0

    @staticmethod
    def _steady(pointer: ir.Value) -> Value:
        # Sizes never change during a call that reads them; saying so lifts the loads out of loops.
        loaded = Site.builder.load(pointer)
        loaded.set_metadata("invariant.load", Site.builder.module.add_metadata([]))
        return Value(loaded)

    def _field(self, index: int) -> Value:
        return self._steady(Site.builder.gep(self.ir, [I64(index)]))

    def _size(self, index: int) -> Value:
        return self._steady(Site.builder.inttoptr(self._field(index).ir, I64.as_pointer()))

    rows = property(lambda self: self._size(matrix.ROWS_AT))
    width = property(lambda self: self._size(matrix.WIDTH_AT))
    stride = property(lambda self: self._field(matrix.STRIDE))
    step = property(lambda self: self._field(matrix.STEP))
    skip = property(lambda self: self._field(matrix.SKIP))

    def bound(self, k: int, element: ir.Type) -> MatrixRef:
        """The matrix whose address is word k of this one."""
        word = Site.builder.bitcast(self.pointer(0, k), I64.as_pointer().as_pointer())
        descriptor = self._steady(word).ir
        for fact, size in ("dereferenceable", matrix.DESCRIPTOR_BYTES), ("align", 8):
            descriptor.set_metadata(fact, Site.builder.module.add_metadata([I64(size)]))
        return MatrixRef(descriptor, element, element == F32)

    def shifted(self, columns: int) -> MatrixRef:
        """A view of the columns so much further right in the same panel. It costs no new address."""
        view = copy.copy(self)
        view.shift = columns
        return view

    def check(self, i: Index, j: Index, lanes: int = 1) -> None:
        if BOUNDS_CHECKED and Site.context:
            for index, limit in (
                (i, matrix.ROW_LIMIT),
                (j, matrix.COLUMN_LIMIT),
                (j + self.shift + lanes - 1, matrix.COLUMN_LIMIT),
            ):
                cgutils.do_boundscheck(Site.context, Site.builder, scalar(index).ir, self._field(limit).ir)

    def offset(self, j: Index) -> Value:
        """Of a column within its row."""
        column = scalar(j)
        return column + column // PANEL * self._field(matrix.SKIP) if self.may_be_in_panels else column

    def unchecked_pointer(self, i: Index, j: Index) -> ir.Value:
        base = Site.builder.inttoptr(self._field(matrix.ADDRESS).ir, self.element.as_pointer())
        row = Site.builder.gep(base, [(self.stride * i).ir])
        return Site.builder.gep(Site.builder.gep(row, [self.offset(j).ir]), [I64(self.shift)])

    def pointer(self, i: Index, j: Index, lanes: int = 0) -> ir.Value:
        self.check(i, j, max(lanes, 1))
        kind = ir.VectorType(self.element, lanes) if lanes else self.element
        return Site.builder.bitcast(self.unchecked_pointer(i, j), kind.as_pointer())

    def __getitem__(self, index: Index | tuple[Index, Index]) -> Any:
        i, j = index if isinstance(index, tuple) else (0, index)
        return Value(Site.builder.load(self.pointer(i, j)))

    def __setitem__(self, index: Index | tuple[Index, Index], x: Operand) -> None:
        i, j = index if isinstance(index, tuple) else (0, index)
        Site.builder.store(scalar(x, self.element).ir, self.pointer(i, j))
