"""Compiles each kernel on first use, and keeps it on disk."""

import ctypes
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import ccallback, config, event, registry

from thinned.kernels import host
from thinned.kernels.cache import cache_for
from thinned.kernels.lang.bridge import MatrixType
from thinned.kernels.lang.expressions import Site, Value
from thinned.kernels.signature import declared

_Function = TypeVar("_Function", bound=Callable[..., object])
_lock = threading.RLock()
_loaded: list[str] = []

if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half-way through
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@functools.cache
def _fingerprint() -> str:
    """Names all that a kernel's code depends on. Numba's cache alone sees only the kernel's own file."""
    settings = host.CPU_NAME, host.FEATURES, host.BOUNDS_CHECKED, config.OPT, config.DEBUGINFO_DEFAULT
    digest = hashlib.sha256(repr((numba.__version__, settings)).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


_fingerprint()  # now, while the files are those that were imported


class _Notice(event.Listener):  # type: ignore[misc]
    """Says once that the wait is for the compiler."""

    given = False

    def on_start(self, _: event.Event) -> None:
        if not _Notice.given:
            _Notice.given = True
            print("thinned: compiling kernels for this CPU, which takes some seconds", file=sys.stderr)

    def on_end(self, _: event.Event) -> None:
        pass


class Pasted:
    """A formula that a kernel pastes in. It may be defined anywhere, so it is known by what it emits.

    That covers its helpers and the constants that it reads, as its name or its source would not.
    `call` runs it on a `Value` of each of the LLVM types, and gives its results.
    """

    def __init__(
        self, formula: Callable[..., Any], call: Callable[..., Sequence[Value]], types: Sequence[ir.Type]
    ) -> None:
        self.formula = formula
        self._name: str = getattr(formula, "__name__", "formula")
        self._call = call
        self._types = types

    def __str__(self) -> str:
        return self._name

    def __reduce__(self) -> tuple[object, ...]:
        """Numba's cache key pickles the closure. A formula's pickle may fail, or differ in each process."""
        return str, (self._name,)

    def instructions(self) -> str:
        """Only under the compiler's lock, since there is one `Site`."""
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), self._types), "formula")
        Site.context = None
        Site.builder = ir.IRBuilder(function.append_basic_block())
        results = self._call(*map(Value, function.args))
        return repr([str(function), *(result.ir.get_reference() for result in results)])


class Kernel:
    """A function of integers and matrices, which declares their shapes as `signature` describes.

    `variant` names what a closure was built from. A formula that may lie outside this package is `Pasted`.
    """

    def __init__(self, function: Callable[..., None], *variant: object, **dtypes: str) -> None:
        self.name = "_".join(map(str, (function.__name__, *variant, *dtypes.values())))
        self._function = function
        self._pasted = [each for each in variant if isinstance(each, Pasted)]
        self._compiled: ccallback.CFunc | None = None
        self.parameters = {
            name: declared(annotation, dtypes.get(name))
            for name, annotation in function.__annotations__.items()
            if name != "return"
        }

    @property
    def compiled(self) -> ccallback.CFunc:
        if self._compiled is None:
            with _lock, event.install_listener("numba:run_pass", _Notice()):
                self._compiled = self._compiled or self._compile()
        return self._compiled

    @functools.cached_property
    def function(self) -> Callable[..., None]:
        """To call it directly, with integers and the addresses of matrices. It runs without the GIL."""
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(self.parameters))(self.compiled.address)

    def _compile(self) -> ccallback.CFunc:
        # Numba files a function under its name, so each variant and each release gets its own file.
        function = self._function
        sources = _fingerprint() + "".join(each.instructions() for each in self._pasted)
        function.__qualname__ = f"{self.name}_{hashlib.sha256(sources.encode()).hexdigest()[:16]}"
        parameters = [
            MatrixType(p.dtype, p.may_be_in_panels) if p.dtype else numba.int64
            for p in self.parameters.values()
        ]
        # What `numba.cfunc` does, but with a cache that notices damage.
        options = {"error_model": "numpy", "_nrt": False}
        compiled = ccallback.CFunc(function, (parameters, numba.void), locals={}, options=options)
        compiled._cache = cache_for(function)
        compiled.compile()
        _loaded.append(self.name)
        return compiled


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)


def load(*kernels: Kernel) -> None:
    """Compile now what other shapes would need, so that a new width or batch size never waits."""
    for each in kernels:
        _ = each.compiled


def subroutine(function: _Function) -> _Function:
    """A function with loops, which is pasted into the kernels that call it."""
    # Under NUMBA_DISABLE_JIT, `njit` would give a plain function, while kernels still compile.
    options = {"inline": "always", "nopython": True}
    return cast(_Function, registry.CPUDispatcher(function, targetoptions=options))


def compiled_kernels() -> list[str]:
    """The kernels that this process has compiled or loaded."""
    return list(_loaded)
