"""Atomic operations, calls by address and the floating-point mode."""

from llvmlite import ir
from numba.core import cgutils

from thinned.kernels.host import IS_X86
from thinned.kernels.lang.bridge import inline
from thinned.kernels.lang.expressions import I8, I32, I64, Index, MatrixRef, Site, Value, call_llvm, scalar

FLUSH_TO_ZERO = 1 << 15
BOUND_ARGUMENTS = 7


@inline
def invoke(address: Value, *arguments: Index | MatrixRef | tuple[Index | MatrixRef, ...]) -> None:
    """Call another kernel by its address, so that it is compiled once and not into each caller.

    A tuple among the arguments stands for its items.
    """
    flat = [x for given in arguments for x in (given if isinstance(given, tuple) else [given])]
    words = [x.ir if isinstance(x, MatrixRef) else scalar(x).ir for x in flat]
    kind = ir.FunctionType(ir.VoidType(), [word.type for word in words])
    Site.builder.call(Site.builder.inttoptr(address.ir, kind.as_pointer()), words)


@inline
def invoke_bound(bound: MatrixRef, *arguments: Index | MatrixRef) -> None:
    """Call the kernel at bound[0] with the arguments, and then with the rest of `bound`."""
    invoke(bound[0], *arguments, *(bound[1 + k] for k in range(BOUND_ARGUMENTS)))


@inline
def read_word(address: Value) -> Value:
    return Value(Site.builder.load(Site.builder.inttoptr(address.ir, I64.as_pointer())))


@inline
def atomic_load(m: MatrixRef, i: Index) -> Value:
    return Value(Site.builder.load_atomic(m.pointer(i, 0), "acquire", 8))


@inline
def atomic_store(m: MatrixRef, i: Index, x: Index) -> None:
    Site.builder.store_atomic(scalar(x).ir, m.pointer(i, 0), "release", 8)


@inline
def atomic_add(m: MatrixRef, i: Index, x: Index) -> None:
    Site.builder.atomic_rmw("add", m.pointer(i, 0), scalar(x).ir, "acq_rel")


@inline
def atomic_swap(m: MatrixRef, i: Index, old: Value, new: Value) -> Value:
    """Write `new` if the word still holds `old`, and tell whether it did."""
    outcome = Site.builder.cmpxchg(m.pointer(i, 0), old.ir, new.ir, "acq_rel", "acquire")
    return Value(Site.builder.extract_value(outcome, 1))


@inline
def fence() -> None:
    """Other threads see the stores before it no later than those after it."""
    Site.builder.fence("release")


@inline
def pause() -> None:
    if IS_X86:
        call_llvm("x86.sse2.pause", ir.VoidType())


def _float_mode(verb: str, mode: Index) -> Value:
    cell = cgutils.alloca_once(Site.builder, I32)
    Site.builder.store(scalar(mode, I32).ir, cell)
    if IS_X86:  # other CPUs compute with subnormal numbers at full speed
        call_llvm(f"x86.sse.{verb}mxcsr", ir.VoidType(), Site.builder.bitcast(cell, I8.as_pointer()))
    return Value(Site.builder.load(cell))


@inline
def get_float_mode() -> Value:
    return _float_mode("st", 0)


@inline
def set_float_mode(mode: Value) -> None:
    _float_mode("ld", mode)
