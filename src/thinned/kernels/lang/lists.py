"""Vectors to and from lists of their marked lanes. Bit k of an integer marks lane k."""

from llvmlite import ir

from thinned.kernels.host import LANES
from thinned.kernels.lang.bridge import inline
from thinned.kernels.lang.expressions import I1, I8, I32, Site, Value, call_llvm, spread
from thinned.kernels.lang.vectors import permuted, where

_HAS_INSTRUCTIONS = LANES == 16  # AVX-512's; narrower vectors look their permutation up


def lane_flags(bits: Value) -> Value:
    """The inverse of `lane_bits`."""
    return Value(Site.builder.bitcast(bits.to(ir.IntType(LANES)).ir, ir.VectorType(I1, LANES)))


def _instruction(name: str, x: Value, bits: Value) -> Value:
    name = f"x86.avx512.mask.{name}.v{LANES}{x.element.intrinsic_name}"
    zeros = spread(0, LANES, x.element)
    return Value(call_llvm(name, x.ir.type, x.ir, zeros.ir, lane_flags(bits).ir))


def _looked_up(name: str, picks: list[list[int]], x: Value, bits: Value) -> Value:
    """`x` permuted by the row of `picks` that the bits name."""
    module = Site.builder.module
    if name not in module.globals:
        row = ir.VectorType(I8, LANES)
        table = ir.GlobalVariable(module, ir.ArrayType(row, len(picks)), name)
        table.initializer = ir.Constant(table.value_type, [ir.Constant(row, each) for each in picks])
        table.global_constant = True
        table.linkage = "internal"
    place = Site.builder.gep(module.globals[name], [I32(0), (bits & len(picks) - 1).ir])
    moved: Value = permuted(x, Value(Site.builder.load(place)).to(I32))
    return moved


@inline
def compressed(x: Value, bits: Value) -> Value:
    """The marked lanes, moved to the front. The others hold anything."""
    if _HAS_INSTRUCTIONS:
        return _instruction("compress", x, bits)
    picks = [sorted(range(LANES), key=lambda k: not word >> k & 1) for word in range(1 << LANES)]
    return _looked_up("compress_picks", picks, x, bits)


@inline
def expanded(x: Value, bits: Value) -> Value:
    """The front lanes, moved to the marked ones. The others are zero."""
    if _HAS_INSTRUCTIONS:
        return _instruction("expand", x, bits)
    picks = [[(word % (1 << k)).bit_count() for k in range(LANES)] for word in range(1 << LANES)]
    moved: Value = where(lane_flags(bits), _looked_up("expand_picks", picks, x, bits), 0.0)
    return moved
