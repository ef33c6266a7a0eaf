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
from thinned.kernels.lang.values import scalar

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
"""
RUN = """
import ctypes
from thinned.kernels.matrix import Count
from thinned.kernels.probe import probe

out = Count(0)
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
    assert len(list(kernels.rglob("*.nbi"))) == len(list(kernels.rglob("*.py")))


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


def test_no_writable_folder(kernels, tmp_path, monkeypatch):
    # A file in the way stops even the superuser, whom permissions do not.
    (blocked := kernels / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked / "home"))
    assert answer_and_notices() == (1, 1)
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_second_process_trains_without_compiling():
    run_python("-c", TRAIN)
    assert "compiling" not in run_python("-c", TRAIN.replace("200", "333")).stderr
