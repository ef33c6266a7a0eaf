"""Vector and tile sizes for the CPU that Numba compiles for."""

import platform

from llvmlite import binding
from numba.core import codegen, config

CPU_NAME: str = config.CPU_NAME or binding.get_host_cpu_name()
FEATURES: str = config.CPU_FEATURES
if FEATURES is None:
    FEATURES = codegen.get_host_cpu_features()
IS_X86 = platform.machine().lower() in {"x86_64", "amd64"}
BOUNDS_CHECKED = bool(config.BOUNDSCHECK)

_enabled = FEATURES.split(",")
LANES = 16 if "+avx512f" in _enabled else 8 if "+avx" in _enabled else 4  # floats in a register
_REGISTERS = 32 if LANES == 16 or not IS_X86 else 16

PANEL = min(8 * LANES, 64)  # columns of a tile of weights, which a sparse product sums in registers
STRIP = _REGISTERS // 8 * LANES  # columns of a dense tile; six rows of them fill 3/4 of the registers
GRADIENT_PANEL = min(PANEL, 2 * STRIP)  # columns whose sums and weights both fit in the registers
LINE = 16  # floats in a cache line
