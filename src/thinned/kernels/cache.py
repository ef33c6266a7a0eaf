"""A kernel's machine code on disk, in one file that is checked before any of it is used.

Numba's own files have no checksum, and damaged code aborts the process inside LLVM or computes wrong numbers.
"""

import contextlib
import hashlib
import pickle
from collections.abc import Callable
from pathlib import Path

from numba.core import caching

_DIGEST_SIZE = hashlib.sha256().digest_size


class _CheckedFile(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A digest and then the code. The key is in the file's name, so there is no index to go wrong."""

    def _path(self, key: object) -> Path:
        suffix = hashlib.sha256(repr(key).encode()).hexdigest()[:8]
        return Path(self._index_path).with_suffix(f".{suffix}.nbc")

    def _digest(self, key: object, code: bytes) -> bytes:
        """Covers whose code it is, so that a sound file under another kernel's name fails too."""
        owner = self._index_name, key, self._source_stamp
        return hashlib.sha256(repr(owner).encode() + code).digest()

    def load(self, key: object) -> object:
        """None for a missing or damaged file, at which Numba compiles the kernel and saves it again."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        code = content[_DIGEST_SIZE:]
        return pickle.loads(code) if content[:_DIGEST_SIZE] == self._digest(key, code) else None

    def save(self, key: object, data: object) -> None:
        code = self._dump(data)
        with self._open_for_write(self._path(key)) as file:  # under another name until it is whole
            file.write(self._digest(key, code) + code)


class _CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFile(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: object, result: object) -> None:
        with contextlib.suppress(OSError):  # a full disk only costs the next process a compilation
            super().save_overload(signature, result)


def cache_for(function: Callable[..., None]) -> caching.FunctionCache | caching.NullCache:
    """The function's cache, or one that keeps nothing if no folder can be written."""
    try:
        return _CheckedCache(function)
    except (RuntimeError, OSError):
        return caching.NullCache()
