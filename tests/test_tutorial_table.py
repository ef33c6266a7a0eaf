"""The table tutorial's commands and Python run, on a made-up table in the form of its real one."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from thinned.cli import app

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial-table.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def customers(rows=400):
    random = np.random.default_rng(0)
    tenure = random.integers(0, 60, rows)
    contract = random.choice(["Month-to-month", "Two year"], rows)
    monthly = random.uniform(20, 110, rows).round(2)
    risk = np.where(contract == "Two year", 0.03, 0.9 - tenure / 100)
    columns = {
        "customerID": [f"{k:04}-AB{chr(65 + k % 26)}" for k in random.permutation(rows)],
        "tenure": tenure,
        "Contract": contract,
        "MonthlyCharges": monthly,
        "TotalCharges": np.where(tenure > 0, (tenure * monthly).round(2).astype(str), " "),
        "Churn": np.where(random.random(rows) < risk, "Yes", "No"),
    }
    return pd.DataFrame(columns)


@pytest.mark.skipif(not shutil.which("head"), reason="the page is for a POSIX shell")
def test_the_tutorial_ends_in_a_ranked_list_with_reasons_and_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = customers()
    table.to_csv("Telco-Customer-Churn.csv", index=False)
    split, *commands = blocks("sh")
    subprocess.run(split.replace("1043", "400"), shell=True, check=True)
    for line in "".join(commands).splitlines():
        command, _, output = line.partition(" > ")
        _, *words = shlex.split(command)
        result = CliRunner().invoke(
            app, words + ["--effort", "quick", "--epochs", "15"] * (words[0] == "fit")
        )
        assert result.exit_code == 0, result.stderr
        if output:
            Path(output).write_text(result.stdout)
    call = pd.read_csv("call.csv")
    assert list(call) == blocks("text")[0].splitlines()[0].split(",")
    assert call.probability_Yes.is_monotonic_decreasing
    assert (call.merge(table).Contract == "Month-to-month").sum() == 100
    assert call.reason_1.mode()[0] == "Contract = Month-to-month"
    Path("churn.html").unlink()

    names = {}
    for source in blocks("python"):
        exec(source.replace("random_state=0", "random_state=0, effort='quick', max_iter=15"), names)
    assert len(set(names["ranked"].nlargest(100, "risk").index) & set(call.customerID)) > 80
    assert "Choosing a threshold" in Path("churn.html").read_text(encoding="utf-8")
