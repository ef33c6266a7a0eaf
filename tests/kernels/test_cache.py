"""The cache of compiled kernels, on a copy of the package."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import thinned
from helpers import run_python
from kernels import rig

pytestmark = rig.native_only

# A kernel whose result comes from a function in another file, which Numba's own cache does not watch.
ANSWER = """
from thinned.kernels.lang.bridge import inline
from thinned.kernels.lang.expressions import scalar

@inline
def answer():
    return scalar({})
"""
PROBE = """
from thinned.kernels.compiler import kernel, subroutine
from thinned.kernels.lang.answer import answer
from thinned.kernels.lang.bridge import Longs

@subroutine
def ask():
    return answer()

@kernel
def probe(out: Longs) -> None:
    out[0] = ask()

@kernel
def other(out: Longs) -> None:
    out[0] = 7
"""
RUN = """
import ctypes
from thinned.kernels.matrix import longs
from thinned.kernels.probe import probe

out = longs(0)
ctypes.CFUNCTYPE(None, ctypes.c_int64)(probe.compiled.address)(out.address)
print(out.memory.item())
"""
EDIT_EACH_FILE = """
from pathlib import Path
from thinned.kernels import compiler
from thinned.kernels.probe import probe

for path in Path(compiler.__file__).parent.rglob("*.py"):
    path.write_bytes(path.read_bytes() + b"# edited\\n")
    compiler._fingerprint.cache_clear()
    compiler.Kernel(probe._function).compiled
"""
# Each round is as a new process, since a new Kernel goes to the disk.
DAMAGE_IN_EACH_WAY = """
import ctypes
from pathlib import Path
from thinned.kernels import compiler, probe
from thinned.kernels.matrix import longs

def answer_and_hits():
    compiled, out = compiler.Kernel(probe.probe._function).compiled, longs(0)
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(compiled.address)(out.address)
    return out.memory.item(), compiled.cache_hits

def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]

folder = Path(probe.__file__).parent / "__pycache__"
compiler.load(probe.other)
[foreign] = folder.glob("*.nb*")
assert answer_and_hits() == (1, 0)
[path] = set(folder.glob("*.nb*")) - {foreign}
whole = path.read_bytes()
damages = [b"", whole[:20], whole[:-1], whole + b"0", bytes(len(whole)), foreign.read_bytes()]
damages.append(whole[:512] + bytes(512) + whole[1024:])
damages += [flipped(whole, at) for at in range(0, len(whole), len(whole) // 10)]
for number, damaged in enumerate(damages):
    path.write_bytes(damaged)
    assert answer_and_hits() == (1, 0), number
    assert answer_and_hits() == (1, 1), number
"""
FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
"""
TRAIN = """
from thinned import Model, nn

model = Model([nn.Linear(20, 200), nn.ReLU(), nn.Dropout(0.5), nn.Linear(200, 3)])
model.compile(epochs=1)
model.train([[1.0] * 20] * 16, [0] * 16)
"""


@pytest.fixture
def kernels(tmp_path, monkeypatch):
    """The kernels' folder in a copy with no cache, which new interpreters import."""
    source = Path(thinned.__file__).parent
    folder = shutil.copytree(source, tmp_path / "thinned", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "kernels/probe.py").write_text(PROBE)
    (folder / "kernels/lang/answer.py").write_text(ANSWER.format(1))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return folder / "kernels"


def answer_and_notices():
    result = run_python("-c", RUN)
    return int(result.stdout), result.stderr.count("compiling")


def test_a_kernel_compiles_once_and_again_after_an_edit_elsewhere(kernels):
    assert answer_and_notices() == (1, 1)
    assert answer_and_notices() == (1, 0)
    (kernels / "lang/answer.py").write_text(ANSWER.format(22))
    assert answer_and_notices() == (22, 1)


def test_an_edit_to_any_file_makes_a_new_entry(kernels):
    assert run_python("-c", EDIT_EACH_FILE).stderr.count("compiling") == 1
    assert len(list(kernels.rglob("*.nbc"))) == len(list(kernels.rglob("*.py")))


def test_numbas_debugging_switches_work_and_leave_no_slow_code_behind(kernels, monkeypatch):
    with monkeypatch.context() as debugging:
        debugging.setenv("NUMBA_DISABLE_JIT", "1")
        debugging.setenv("NUMBA_OPT", "0")
        assert answer_and_notices() == (1, 1)
    assert answer_and_notices() == (1, 1)


def test_two_processes_fill_a_cold_cache(kernels):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: answer_and_notices()[0], range(2))) == [1, 1]
    assert answer_and_notices() == (1, 0)


def test_any_damage_costs_one_compilation(kernels):
    run_python("-c", DAMAGE_IN_EACH_WAY)
    assert answer_and_notices() == (1, 0)


def test_a_full_disk_leaves_no_part_of_a_file(kernels):
    pytest.importorskip("resource")
    assert run_python("-B", "-c", FULL_DISK + RUN).stdout == "1\n"
    assert not list(kernels.rglob("*.nb*"))


def test_no_writable_folder(kernels, tmp_path, monkeypatch):
    # A file in the way stops even the superuser, whom permissions do not.
    (blocked := kernels / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked / "home"))
    assert answer_and_notices() == (1, 1)
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_second_process_trains_without_compiling():
    run_python("-c", TRAIN)
    assert "compiling" not in run_python("-c", TRAIN.replace("200", "333")).stderr
