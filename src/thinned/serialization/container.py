"""The file container: named tensors and a JSON description in one checksummed safetensors file.

It knows nothing about models. Reading runs no code from the file.
"""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from thinned import atomic

FORMAT = "thinned"
FORMAT_VERSION = 3  # every earlier one is read too

Tensors = dict[str, NDArray[Any]]

# What building objects from a description raises, if it holds the wrong things.
FAULTS = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

_LENGTH_BYTES = 8  # a safetensors file opens with the length of its JSON header
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_MAX_ENTRY_BYTES = 160  # in it, of a tensor's type, shape and offsets
_METADATA = "__metadata__"
_MAX_DEPTH = 128  # of the description, so that nothing built from it can exhaust the stack


class UnsuitedError(ValueError):
    """The file may be valid, but it does not suit the call."""


class NewerFileError(ValueError):
    """The file may be valid, but a later release wrote it."""


def require(holds: object, fault: str) -> None:
    """Raise ValueError unless the condition holds. `thinned.load` puts the file's name before the fault."""
    if not holds:
        raise ValueError(fault)


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Tensors) -> Tensors:
    """Reverse `prefixed`."""
    return {name[len(prefix) + 1 :]: x for name, x in tensors.items() if name.startswith(f"{prefix}/")}


def write(
    path: str | os.PathLike[str], tensors: Mapping[str, NDArray[Any]], description: Mapping[str, Any]
) -> None:
    """Save `tensors` and a JSON-able `description`. On any failure, the previous file stays whole.

    What `read` would refuse raises ValueError.
    """
    text = description_text(tensors, description)
    atomic.write(path, _content(tensors, text))


def _content(tensors: Mapping[str, NDArray[Any]], description: str) -> memoryview:
    """Return the file's bytes, and the only copy of the tensors. safetensors' own writer would make three."""
    # The widest types come first, so that every tensor is aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].itemsize, name))
    entries = {}
    data_bytes = 0
    for name in names:
        tensor = tensors[name]
        offsets = [data_bytes, data_bytes + tensor.nbytes]
        entries[name] = {"dtype": _type_name(tensor.dtype), "shape": tensor.shape, "data_offsets": offsets}
        data_bytes += tensor.nbytes
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "description": description,
        "checksum": _checksum("", {}),  # as long as the true one
    }
    header_end = len(_header(metadata, entries))
    if _too_large(tensors, header_end + data_bytes):
        raise ValueError("A file cannot hold an empty tensor with more rows than the file has bytes.")

    content = np.empty(header_end + data_bytes, np.uint8)
    copies: Tensors = {}
    start = header_end
    for name in names:
        tensor = tensors[name]
        place = content[start : start + tensor.nbytes]
        copies[name] = place.view(tensor.dtype.newbyteorder("<")).reshape(tensor.shape)
        copies[name][...] = tensor
        start += tensor.nbytes
    # Of the copies, so that it holds even if another thread changes a tensor meanwhile.
    metadata["checksum"] = _checksum(description, copies)
    content[:header_end] = np.frombuffer(_header(metadata, entries), np.uint8)
    return content.data


def _type_name(dtype: np.dtype[Any]) -> str:
    """Return the dtype's name in safetensors: BOOL, U8, I64, F32 and so on."""
    return "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"


def _header(metadata: Mapping[str, str], entries: Mapping[str, object]) -> bytes:
    """Return the header, with its length before it, and spaces after it that align the tensors."""
    text = json.dumps({_METADATA: metadata, **entries}, separators=(",", ":"), ensure_ascii=False).encode()
    spaces = b" " * (-len(text) % _LENGTH_BYTES)
    return b"".join([(len(text) + len(spaces)).to_bytes(_LENGTH_BYTES, "little"), text, spaces])


def description_text(tensors: Mapping[str, NDArray[Any]], description: Mapping[str, Any]) -> str:
    """Return the description as text. Raise ValueError if it and the tensors do not fit in a header."""
    if _METADATA in tensors:
        raise ValueError(f"A tensor cannot be named {_METADATA!r}: safetensors reserves that name.")
    for name, tensor in tensors.items():
        if tensor.dtype.kind not in "biuf" or tensor.dtype.itemsize > 8:
            raise ValueError(f"{name} holds {tensor.dtype}. A file takes real numbers of up to 64 bits.")
    if _too_deep(dict(description)):
        raise ValueError(
            f"A file cannot describe more than {_MAX_DEPTH} levels. Nest the layers less deeply."
        )
    # The version is repeated here, where the checksum covers it.
    text = json.dumps({**description, "format_version": FORMAT_VERSION})
    # safetensors could not read a longer header, and such a file must not replace a good one.
    if len(json.dumps([text, *tensors])) + _MAX_ENTRY_BYTES * (len(tensors) + 2) > _MAX_HEADER_BYTES:
        raise ValueError(
            f"A file holds at most {_MAX_HEADER_BYTES:,} bytes of names, categories and settings. "
            "Shorten the longest texts, or drop their columns."
        )
    return text


def read(path: str | os.PathLike[str]) -> tuple[Tensors, dict[str, Any]]:
    """Return the tensors and the description. A cut, altered, foreign or newer file raises ValueError."""
    tensors, description, _ = read_with_version(path)
    return tensors, description


def read_with_version(path: str | os.PathLike[str]) -> tuple[Tensors, dict[str, Any], int]:
    """Return what `read` does, and then the version of the file's format."""
    # One handle for all of it, so that a save by another process cannot mix two files. It is copied and
    # closed, never mapped: Windows cannot replace a file that is open or mapped.
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        header_end = _header_end(path, file.read(_LENGTH_BYTES + 1), size)
        file.seek(_LENGTH_BYTES)
        metadata = _metadata(path, file.read(header_end - _LENGTH_BYTES), size - header_end)
        file.seek(0)
        content = file.read()
    try:
        # safetensors checks every declared shape against the bytes present before it allocates.
        tensors = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise _altered(path, f"its tensors do not match their declarations ({error})") from error
    if _too_large(tensors, size):
        raise _altered(path, "it declares tensors larger than itself")
    text = metadata.get("description")
    if text is None or metadata.get("checksum") != _checksum(text, tensors):
        raise _altered(path, "its checksum does not match its contents")
    try:
        description = json.loads(text)
    except (ValueError, RecursionError):
        description = None
    if not isinstance(description, dict) or _too_deep(description):
        raise _altered(path, f"its description is not a JSON object of at most {_MAX_DEPTH} levels")
    version = str(metadata["format_version"])
    if str(description.pop("format_version", version)) != version:
        raise _altered(path, "it states two format versions")
    return tensors, description, int(version)


def _too_large(tensors: Mapping[str, NDArray[Any]], file_bytes: int) -> bool:
    # An empty tensor needs no bytes, so it could declare any number of rows.
    return sum(math.prod(filter(None, x.shape)) for x in tensors.values()) > file_bytes


def _too_deep(description: dict[str, Any]) -> bool:
    level: list[Any] = [description]
    for _ in range(_MAX_DEPTH):
        inside = (x for each in level for x in (each.values() if isinstance(each, dict) else each))
        level = [x for x in inside if isinstance(x, (dict, list, tuple))]
    return bool(level)


def _checksum(description: str, tensors: Tensors) -> str:
    names = sorted(tensors)
    layout = [[name, tensors[name].dtype.str, tensors[name].shape] for name in names]
    digest = hashlib.sha256(json.dumps([description, layout]).encode())
    for name in names:
        digest.update(tensors[name].reshape(-1).data)
    return f"sha256:{digest.hexdigest()}"


def _header_end(path: object, start: bytes, size: int) -> int:
    """Return where the header ends, judged from the file's first bytes and its size."""
    length = int.from_bytes(start[:_LENGTH_BYTES], "little")
    if length > _MAX_HEADER_BYTES or start[_LENGTH_BYTES:] not in (b"{", b""):
        raise ValueError(f"{path} is not a thinned file: it is foreign, and not in safetensors format.")
    if size < _LENGTH_BYTES + max(length, 1):
        raise _cut(path, f"it ends inside its header, after {size} bytes")
    return _LENGTH_BYTES + length


def _metadata(path: object, header: bytes, data_bytes: int) -> dict[str, Any]:
    """Return the header's metadata, after checking its format, its version and that no data is missing."""
    try:
        entries = json.loads(header)
        metadata = dict(entries.pop(_METADATA, None) or {})
        declared_bytes = max((int(entry["data_offsets"][1]) for entry in entries.values()), default=0)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise _altered(path, "its header cannot be read") from error
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{path} is not a thinned file: it is a foreign safetensors file.")
    version = str(metadata.get("format_version"))
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        if version.isdecimal() and int(version) > FORMAT_VERSION:
            raise NewerFileError(
                f"{path} has format version {version}, newer than this release reads "
                f"({FORMAT_VERSION}). Upgrade thinned to open it."
            )
        raise _altered(path, f"its format version is {version!r}")
    if data_bytes < declared_bytes:
        raise _cut(path, f"it holds {data_bytes} of {declared_bytes} bytes of tensors")
    return metadata


def _cut(path: object, evidence: str) -> ValueError:
    return ValueError(f"{path} is cut short: {evidence}. Copy or save it again.")


def _altered(path: object, evidence: str) -> ValueError:
    return ValueError(f"{path} was altered or damaged after it was saved: {evidence}.")
