"""No test here may compile or run a kernel."""

import pytest

from thinned.kernels import threads
from thinned.kernels.compiler import Kernel


@pytest.fixture(autouse=True)
def _no_kernels(monkeypatch):
    def refuse(*_):
        pytest.fail("The planner compiled or ran a kernel.")

    monkeypatch.setattr(Kernel, "compiled", property(refuse))
    monkeypatch.setattr(threads, "lead", refuse)
