"""The `folds_checksum` of formats 1 and 2.

Loading cannot turn it into today's, since a file holds no rows. So it waits for those of a warm start.
"""

import hashlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from thinned.kernels.matrix import Array

# The checksum of format 1 is of inputs in a form that no longer exists.
UNKNOWN = "unknown"
_PICKLE_BATCH = 1000  # Pickle appends this many items to a list at a time.


def matches(
    saved: str, arrays: Sequence[Array], texts: Sequence[Sequence[str]], losses_recur: Callable[[], bool]
) -> bool:
    """Return whether it is that of these rows and folds.

    Without a usable one, the recorded losses must recur.
    """
    if saved == UNKNOWN:
        return losses_recur()
    return saved in _joblib_hashes(arrays, texts)


def _joblib_hashes(arrays: Sequence[Array], texts: Sequence[Sequence[str]]) -> list[str]:
    """Return each `folds_checksum` that format 2 may hold for these contiguous arrays and columns of text.

    It was `joblib.hash`, the MD5 of a pickle, whose protocol was 4 before Python 3.14 and 5 from then on.
    The pickles are spelled out here, so that no later Python, NumPy or joblib can change them.
    """
    found = []
    for protocol in (4, 5):
        memo = itertools.count()
        digests = _list([_text(_array_digest(array, protocol)) for array in arrays], _put(memo))
        outer_put = _put(memo)
        columns = [_list([_text(cell) for cell in cells], _put(memo)) for cells in texts]
        pair = digests + _list(columns, outer_put) + b"\x86" + _put(memo)
        found.append(hashlib.md5(b"\x80\x03" + pair + b".", usedforsecurity=False).hexdigest())
    return found


def _array_digest(array: Array, protocol: int) -> str:
    order, code = array.dtype.str[:1].encode(), array.dtype.str[1:].encode()
    dtype = (
        b"\x8c\x05numpy\x94\x8c\x05dtype\x94\x93\x94\x8c%c%b\x94\x89\x88\x87\x94R\x94"
        b"(K\x03\x8c\x01%b\x94NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00t\x94b."
    ) % (len(code), code, order)
    digest = hashlib.md5(array.reshape(-1).view(np.uint8).data, usedforsecurity=False)
    digest.update(b"_HASHED_DTYPE\x80%c\x95%b%b" % (protocol, struct.pack("<Q", len(dtype)), dtype))
    digest.update(
        b"\x80\x03cnumpy\nndarray\nq\x00(%b%bq\x01%bq\x02tq\x03\x86q\x04."
        % (_text("HASHED"), _sizes(array.shape), _sizes(array.strides))
    )
    return digest.hexdigest()


def _sizes(sizes: Sequence[int]) -> bytes:
    """Return a pickled tuple of one to three sizes."""
    return b"".join(map(_size, sizes)) + bytes([0x84 + len(sizes)])


def _size(size: int) -> bytes:
    if size < 1 << 8:
        return struct.pack("<cB", b"K", size)
    if size < 1 << 16:
        return struct.pack("<cH", b"M", size)
    return struct.pack("<ci", b"J", size)


def _text(text: str) -> bytes:
    encoded = text.encode("utf-8", "surrogatepass")
    return struct.pack("<cI", b"X", len(encoded)) + encoded


def _put(memo: Iterator[int]) -> bytes:
    """Pickle numbers each list and tuple that it writes."""
    index = next(memo)
    return struct.pack("<cB", b"q", index) if index < 1 << 8 else struct.pack("<cI", b"r", index)


def _list(items: Sequence[bytes], put: bytes) -> bytes:
    parts = [b"]", put]
    for start in range(0, len(items), _PICKLE_BATCH):
        batch = items[start : start + _PICKLE_BATCH]
        parts += [b"(", *batch, b"e"] if len(batch) > 1 else [*batch, b"a"]
    return b"".join(parts)
