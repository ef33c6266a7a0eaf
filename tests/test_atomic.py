"""The one writer: what it keeps, where it may write, and that our own reader never stands in its way."""

import ast
import contextlib
import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import thinned
from thinned import atomic
from thinned.serialization import container

FIXTURES = Path(__file__).parent / "fixtures" / "v1"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "kept"
    path.write_bytes(b"old")
    return path


def writes(call):
    name = getattr(call.func, "attr", getattr(call.func, "id", ""))
    given = [*call.args, *(keyword.value for keyword in call.keywords if keyword.arg == "mode")]
    modes = [x.value for x in given if isinstance(x, ast.Constant) and isinstance(x.value, str)]
    if name == "open":
        return any(set(mode) & set("wax+") for mode in modes)
    return name in ("write_text", "write_bytes", "save_file", "tofile") or (name == "to_csv" and call.args)


def test_no_other_module_writes_a_file():
    package = Path(thinned.__file__).parent
    writers = {
        source.relative_to(package).as_posix()
        for source in package.rglob("*.py")
        for node in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(node, ast.Call) and writes(node)
    }
    assert writers == {"atomic.py"}


def test_a_full_disk_names_the_target_and_leaves_it_whole(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space") as raised:
        atomic.write(path, b"new")
    assert (raised.value.errno, raised.value.filename) == (errno.ENOSPC, str(path))
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_a_read_only_file_is_kept(path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda place, mode: Path(place).is_dir())  # root may write anything
    with pytest.raises(PermissionError, match="read-only"):
        atomic.write(path, b"new")
    assert path.read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="only root may give a file away")
def test_the_owner_is_kept(path):
    os.chown(path, 1234, 5678)
    atomic.write(path, b"new")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@posix_only
def test_a_link_to_nothing_stays_and_a_loop_is_refused(tmp_path):
    (tmp_path / "link").symlink_to("absent")
    atomic.write(tmp_path / "link", b"new")
    assert (tmp_path / "absent").read_bytes() == b"new"
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="Not a regular file"):
        atomic.write(tmp_path / "loop", b"new")


@posix_only
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        atomic.write(pipe, b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@posix_only
def test_standard_output_that_is_appended_to_a_file_keeps_its_order(path):
    script = "from thinned import atomic; print(1); atomic.write('/dev/stdout', b'2'); print(3)"
    with path.open("ab") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    assert path.read_bytes() == b"old1\n23\n"


@pytest.mark.parametrize(("refusals", "left"), [(2, b"new"), (3, b"old")])
def test_it_waits_a_while_for_a_file_that_windows_finds_open(path, monkeypatch, refusals, left):
    replace = os.replace
    errors = [PermissionError(errno.EACCES, "Access is denied")] * refusals

    def refuse(*paths):
        if errors:
            raise errors.pop()
        replace(*paths)

    monkeypatch.setattr(atomic, "_PAUSES", (0, 0))
    monkeypatch.setattr(os, "replace", refuse)
    with pytest.raises(PermissionError) if left == b"old" else contextlib.nullcontext():
        atomic.write(path, b"new")
    assert path.read_bytes() == left
    assert list(path.parent.iterdir()) == [path]


def is_held(path):
    if sys.platform == "win32":
        os.replace(path, path.with_name("moved"))  # this fails if it is
        return False
    handles = [os.path.realpath(handle) for handle in Path("/proc/self/fd").iterdir()]
    return str(path.resolve()) in handles or str(path.resolve()) in Path("/proc/self/maps").read_text()


@pytest.mark.skipif(sys.platform not in ("linux", "win32"), reason="cannot list handles and mappings")
@pytest.mark.parametrize("name", ["checkpoint", "classifier"])
@pytest.mark.parametrize("fault", [None, "cut", "altered", "foreign", "description"])
def test_no_handle_or_mapping_outlives_a_load(path, name, fault):
    content = (FIXTURES / f"{name}.safetensors").read_bytes()
    damaged = {"cut": content[:-9], "altered": content[:-4] + b"oops", "foreign": b"a,b\n1,2\n3,4\n"}
    path.write_bytes(damaged.get(fault, content))
    if fault == "description":
        tensors, description = container.read(path)
        container.write(path, tensors, {"kind": description["kind"]})
    # Both stay alive, and the error's traceback keeps the reader's variables alive too.
    with pytest.raises(ValueError, match=path.name) if fault else contextlib.nullcontext() as raised:
        loaded = thinned.load(path)
    assert not is_held(path)
    assert raised or loaded
