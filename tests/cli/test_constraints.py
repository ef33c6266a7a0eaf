"""`--increasing` and `--decreasing`."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import thinned
from thinned.cli import app


@pytest.fixture
def fit(tmp_path):
    random = np.random.default_rng(0)
    income = random.uniform(10, 90, 200).round(1)
    risk = np.where(income + random.normal(0, 10, 200) < 30, "bad", "good")
    loans = pd.DataFrame({"income": income, "town": random.choice(["Ayr", "Bath"], 200), "risk": risk})
    loans.to_csv(tmp_path / "loans.csv", index=False)
    words = ["fit", tmp_path / "loans.csv", "--target", "risk", "--out", tmp_path / "model"]
    words += ["--effort", "quick", "--epochs", 3]
    return lambda options: CliRunner().invoke(app, [*map(str, words), *options.split()])


@pytest.mark.parametrize("options", ["--decreasing INCOME", "--increasing 1 --positive good"])
def test_a_direction_is_that_of_the_positive_class(fit, options, tmp_path):
    result = fit(options)
    promise = "'good' never falls" if "good" in options else "'bad' never rises"
    assert f"As 'income' rises, the probability of {promise}." in result.stderr
    rows = pd.DataFrame({"income": np.arange(0, 100, 10), "town": "Ayr"})
    bad = thinned.load(tmp_path / "model").predict_proba(rows)[:, 0]
    assert (np.diff(bad) < 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--increasing town", "'town' is a category"),
        ("--increasing risk", "'risk' is the target"),
        ("--increasing income --decreasing 1", "both"),
        ("--increasing income --drop income", "'income' is not a feature"),
    ],
)
def test_refusals(fit, options, message):
    result = fit(options)
    assert result.exit_code
    assert message in result.stderr
