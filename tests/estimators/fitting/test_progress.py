"""A long fit draws a bar on a terminal, and nowhere else."""

import sys

import numpy as np
import pytest

from thinned import DropoutRegressor
from thinned.model import display


@pytest.mark.parametrize(
    ("settings", "is_terminal", "quiet_seconds", "is_drawn"),
    [
        ({}, True, 0, True),
        ({}, True, 1e9, False),
        ({}, False, 0, False),
        ({"verbose": False}, True, 0, False),
    ],
)
def test_the_bar(capsys, monkeypatch, settings, is_terminal, quiet_seconds, is_drawn):
    monkeypatch.setattr(display, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    X = np.random.default_rng(0).normal(size=(40, 2))
    DropoutRegressor(4, n_networks=2, max_iter=3, **settings).fit(X, X[:, 0])
    shown = capsys.readouterr().err
    assert ("Training" in shown) == is_drawn
    if is_drawn:
        assert "100%" in shown
        assert shown.endswith("\x1b[2K")  # It is erased.
