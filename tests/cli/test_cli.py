"""The command line."""

import re
from importlib.metadata import version

from typer.testing import CliRunner

from helpers import run_python
from thinned.cli import app


def test_help_lists_the_commands_and_loads_nothing_heavy():
    result = run_python("-X", "importtime", "-m", "thinned", "--help")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "demo" in result.stdout
    assert "typer" in imported
    assert not {"numba", "llvmlite", "sklearn", "pandas"} & imported


def test_the_version_is_that_of_the_package():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"thinned {version('thinned')}\n"


def test_the_demo_prints_accuracy_and_time_with_and_without_dropout():
    result = CliRunner().invoke(app, ["demo", "--epochs", "8"], catch_exceptions=False)
    rows = re.findall(r"(none|0\.5) +([\d.]+)% +([\d.]+) +[\d.]+ s", result.stdout)
    assert [rate for rate, _, _ in rows] == ["none", "0.5"]
    assert all(float(accuracy) > 90 for _, accuracy, _ in rows)
    assert rows[0][2] != rows[1][2]
