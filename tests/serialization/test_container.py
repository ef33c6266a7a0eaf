"""The file container: round trips, each kind of bad file, and writes that fail."""

import errno
import os
import pickle
import stat
import tracemalloc

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from thinned.serialization import container

GRID = np.arange(24, dtype=np.float32).reshape(4, 6)
DESCRIPTION = {"layers": [{"kind": "Linear", "p": 0.1}], "name": "größe", "state": 2**64 - 1, "best": None}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model.safetensors"
    container.write(path, {"weight": GRID}, DESCRIPTION)
    return path


@pytest.mark.parametrize(
    "array",
    [
        GRID,
        GRID.T,
        GRID[::-1, 1::2],
        np.broadcast_to(GRID[0], (3, 6)),
        np.array(7, np.int64),
        np.zeros((0, 3)),
        GRID > 5,
        GRID.astype(">f8"),
        np.array([np.nan, np.inf], np.float32),
    ],
)
def test_round_trip(path, array):
    container.write(str(path), {"z": array, "a": GRID}, DESCRIPTION)
    tensors, description = container.read(str(path))
    assert description == DESCRIPTION
    assert set(tensors) == {"a", "z"}
    np.testing.assert_array_equal(tensors["z"], array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert tensors["z"].flags.writeable


def test_round_trip_of_nothing(path):
    container.write(path, {}, {})
    assert container.read(path) == ({}, {})


def test_plain_safetensors_opens_the_file(path):
    with safetensors.safe_open(path, "numpy") as file:
        assert (file.metadata()["format"], file.metadata()["format_version"]) == ("thinned", "3")
        np.testing.assert_array_equal(file.get_tensor("weight"), GRID)


def test_tensors_are_laid_out_as_safetensors_would(path):
    tensors = {
        f"größe {code}": GRID[:3, :3].astype(code)
        for code in ["?", "i1", "u1", "i2", "u2", "f2", "i4", "u4", "f4", "i8", "u8", "f8"]
    }
    container.write(path, tensors, {})
    with safetensors.safe_open(path, "numpy") as file:
        for name, tensor in tensors.items():
            np.testing.assert_array_equal(file.get_tensor(name), tensor, strict=True)
        assert path.stat().st_size == len(safetensors.numpy.save(tensors, file.metadata()))


def test_a_write_makes_one_copy(path):
    tensors = {"transposed": np.ones((1000, 500), np.float32).T}
    tracemalloc.start()
    try:
        container.write(path, tensors, {})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * path.stat().st_size


def test_every_cut_is_reported_as_a_cut(path):
    for size in reversed(range(path.stat().st_size)):
        os.truncate(path, size)
        with pytest.raises(ValueError, match="is cut short"):
            container.read(path)


def test_no_changed_byte_goes_unnoticed(path):
    content = path.read_bytes()
    with open(path, "r+b", buffering=0) as file:
        for k, byte in enumerate(content):
            file.seek(0)
            file.write(content[:k] + bytes([byte ^ 1]) + content[k + 1 :])
            with pytest.raises(ValueError, match=path.name):
                container.read(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"Linear", b"Lineal"),
        (b"weight", b"height"),
        (b"[4,6]", b"[6,4]"),
        (b"[4,6]", b"[9,9]"),
        (b"F32", b"I32"),
        (GRID[3].tobytes(), GRID[2].tobytes()),
        (GRID[3].tobytes(), GRID[3].tobytes() + b"more"),
    ],
    ids=["description", "name", "shape", "size", "type", "values", "appended"],
)
def test_altered_file(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(ValueError, match="was altered"):
        container.read(path)


@pytest.mark.parametrize(
    "content",
    [
        b"a,b\n1,2\n3,4\n",
        b"hello",
        pickle.dumps({"weight": GRID}),
        safetensors.numpy.save({"weight": GRID}),
        safetensors.numpy.save({"weight": GRID}, {"format": "pt"}),
    ],
    ids=["csv", "tiny", "pickle", "bare", "pytorch"],
)
def test_foreign_file(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="is not a thinned file"):
        container.read(path)


def test_newer_file(path):
    safetensors.numpy.save_file({"weight": GRID}, path, {"format": "thinned", "format_version": "4"})
    with pytest.raises(ValueError, match="version 4, newer"):
        container.read(path)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        container.read(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="absent'"):
        container.write(tmp_path / "absent" / "model", {}, {})


def test_the_reserved_tensor_name_is_refused(path):
    with pytest.raises(ValueError, match="reserves"):
        container.write(path, {"__metadata__": GRID}, {})


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=repr)
def test_a_failed_write_leaves_the_old_file_and_no_litter(path, monkeypatch, call, failure):
    def fail(*args):
        raise failure

    before = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises(type(failure)):
        patch.setattr(os, call, fail)
        container.write(path, {"weight": GRID + 1}, {})
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_permissions_are_ordinary_and_then_kept(path):
    ordinary = path.with_name("ordinary")
    ordinary.touch()
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    container.write(path, {}, {})
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@posix_only
def test_a_write_follows_a_symlink(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    container.write(link, {}, {"new": True})
    assert link.is_symlink()
    assert container.read(path)[1] == {"new": True}
