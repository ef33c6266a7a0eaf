"""The one way in which thinned writes a file: whole, or not at all."""

import errno
import os
import secrets
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path

# Windows cannot replace a file that is open or mapped. A load or a virus scan lets go of it soon.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0) if sys.platform == "win32" else ()
_STANDARD_STREAMS = (1, 2)


def write(path: str | os.PathLike[str], content: bytes | memoryview) -> None:
    """Put `content` at `path` in one step, so that a reader sees the old file or the new one.

    A link is followed, and a file keeps its permissions. A pipe, a terminal or this process's own output
    has nothing to keep, and is written to as it is. Any failure is an OSError that names `path`.
    """
    check(path)
    try:
        if (descriptor := _standard_stream(path)) is not None:
            (sys.stdout if descriptor == 1 else sys.stderr).flush()
            # Through the open descriptor, so that `>> log` keeps what it has.
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
        elif _is_stream(path):
            with open(path, "wb") as device:
                device.write(content)
        else:
            _replace(Path(os.path.realpath(path)), content)
    except OSError as error:  # it names the temporary file, or none
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def check(path: str | os.PathLike[str]) -> None:
    """Raise the OSError that `write` would, as far as that can be known without writing."""
    if _standard_stream(path) is not None or _is_stream(path):
        return
    name = os.fspath(path)
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        raise OSError(errno.EINVAL, "Not a regular file. Give the name of a file", name)
    if not target.parent.is_dir():
        raise OSError(
            errno.ENOENT, "The folder does not exist. Make it, or choose another", str(target.parent)
        )
    if not os.access(target.parent, os.W_OK):
        raise OSError(errno.EACCES, "The folder cannot be written to. Choose another", str(target.parent))
    if target.exists() and not os.access(target, os.W_OK):  # a rename would ask only the folder
        raise OSError(errno.EACCES, "The file is read-only. Make it writable, or choose another name", name)


def _standard_stream(path: str | os.PathLike[str]) -> int | None:
    """Return the descriptor of standard output or standard error, if that is where the path leads."""
    for descriptor in _STANDARD_STREAMS:
        with suppress(OSError):  # no such file, or a closed stream
            found = os.stat(path)
            # Windows numbers every device and pipe 0.
            if found.st_ino and os.path.samestat(found, os.fstat(descriptor)):
                return descriptor
    return None


def _is_stream(path: str | os.PathLike[str]) -> bool:
    return Path(path).is_fifo() or Path(path).is_char_device()


def _replace(target: Path, content: bytes | memoryview) -> None:
    # Beside the target, as a rename is atomic only within one file system. Not from `tempfile`,
    # whose files only their owner can read.
    temporary = target.with_name(f".thinned-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            _copy_permissions(target, temporary)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        _rename(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
    # Make the rename survive a power cut. Windows and some network drives cannot sync a folder.
    with suppress(OSError):
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _copy_permissions(old: Path, new: Path) -> None:
    """Copy the permissions, as far as this user and this file system allow."""
    if not old.exists():
        return
    status = old.stat()
    with suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)  # apart, since only root may change the owner
            os.chown(new, status.st_uid, -1)


def _rename(temporary: Path, target: Path) -> None:
    for seconds in _PAUSES:
        try:
            return os.replace(temporary, target)
        except PermissionError:
            time.sleep(seconds)
    return os.replace(temporary, target)
