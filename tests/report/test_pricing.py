"""Weights, the scores of a fit with a log link, the verdict and the positive class."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics
from typer.testing import CliRunner

import thinned
from thinned.cli import app
from thinned.estimators import targets
from thinned.report import decisions, effects, pricing, scores, verdict
from thinned.tabular.io import Options
from thinned.tabular.parsed import Values
from thinned.tabular.schema import ReadTable
from thinned.tabular.training import read_training

TINY = {"hidden_layer_sizes": 8, "n_networks": 2, "max_iter": 2, "random_state": 0}


def run(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stderr


@pytest.mark.parametrize("power", [1, 1.5, 1.9, 2])
def test_the_deviance_is_that_of_scikit_learn(power):
    truth, predicted, weights = np.random.default_rng(0).exponential(500, (3, 100))
    if power < 2:
        truth[:80] = 0
    found = np.average(pricing.deviances(truth, predicted, power), weights=weights)
    expected = metrics.mean_tweedie_deviance(truth, predicted, sample_weight=weights, power=power)
    assert found == pytest.approx(expected)


def test_the_gini_is_the_chance_that_a_claim_ranks_above_a_unit_of_exposure():
    random = np.random.default_rng(0)
    predicted = random.integers(1, 5, 200)  # with ties
    truth = random.poisson(predicted)
    weights = random.random(200)
    signs = np.sign(predicted[:, None] - predicted)
    expected = np.average(signs, weights=np.outer(truth * weights, weights))
    assert pricing.gini(truth, predicted, weights) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["classes", "amounts", "rates"])
def test_a_weight_counts_as_so_many_copies_of_a_row(kind):
    random = np.random.default_rng(0)
    truth = random.integers(3, size=61)
    own, linear = random.dirichlet([1, 1, 1], (2, 61)) if kind == "classes" else random.random((2, 61))
    counts = random.integers(1, 6, 61)
    copied = np.repeat(np.arange(61), counts)
    power = 1.5 if kind == "rates" else None
    weighted = scores.scores_of(scores.Outcomes(np.arange(61), truth, own, linear, counts, power))
    repeated = scores.scores_of(
        scores.Outcomes(copied, truth[copied], own[copied], linear[copied], None, power)
    )
    assert np.array([s[1:] for s in weighted]) == pytest.approx(np.array([s[1:] for s in repeated]))


def test_calibration_and_error_sizes_are_weighted():
    predicted = np.repeat([1.0, 2.0], [40, 10])
    weights = np.repeat([1.0, 3.0, 8.0], [20, 20, 10])
    truth = np.repeat([0.0, 4.0, 2.0], [20, 20, 10])
    assert np.array(decisions.bin_means(predicted, truth, weights)).tolist() == [[1, 2], [3, 2]]
    assert decisions.error_sizes(predicted, truth, weights)[0.5] == 0


def test_skewed_amounts_get_logarithmic_axes():
    normal = np.random.default_rng(0).normal(size=500)
    for amounts, scale in ((normal, "linear"), (np.exp(2 * normal), "symlog")):
        assert decisions.errors(amounts, amounts).axes[0].get_xscale() == scale


def test_the_margin_is_that_of_a_paired_test_and_a_group_counts_once():
    own = np.random.default_rng(0).exponential(size=30)
    other = np.full(30, 2.0)
    gain = verdict.gain_of(own, other, np.ones(30), np.arange(30))
    interval = stats.ttest_rel(other, own).confidence_interval()
    assert (gain.share - gain.margin, gain.share + gain.margin) == pytest.approx(np.divide(interval, 2))
    copied = np.repeat(np.arange(30), 9)
    assert verdict.gain_of(own[copied], other[copied], np.ones(270), copied) == pytest.approx(gain)


@pytest.mark.parametrize(
    ("noises", "words"),
    [
        ((0.3, 0.6), r"explains 9\d.\d% of the variance, and it beats a linear model"),
        ((0.6, 0.3), "but it loses to a linear model"),
        ((0.5, 0.5), "by no more than chance"),
        ((2.0, 0.5), "no better than a constant, and it loses"),
    ],
)
def test_the_verdict_allows_for_chance(noises, words):
    truth, first, second = np.random.default_rng(0).normal(size=(3, 400))
    outcomes = scores.Outcomes(np.arange(400), truth, truth + noises[0] * first, truth + noises[1] * second)
    table = Values(first[:, None])
    found = verdict.verdict_of(targets.regression(truth), table, outcomes, scores.scores_of(outcomes))
    assert re.search(words, found.sentence)
    assert found.beats_constant == (noises[0] < 1)


def test_predicted_and_actual_are_weighted_means_of_every_row(monkeypatch):
    monkeypatch.setattr(effects, "_EXPLAINED_ROWS", 20)  # The sample misses the small zone.
    random = np.random.default_rng(0)
    X = pd.DataFrame({"zone": np.repeat(["north", "south", "island"], [150, 144, 6])})
    y, weights = random.exponential(size=(2, 300))
    model = thinned.DropoutRegressor(loss="gamma", **TINY).fit(X, y, sample_weight=weights)
    table = ReadTable(model.schema_, model.schema_.read(X))
    found = effects.effects_of(model, table, scores.outcomes_of(model, table, y, weights), [0], 0)[0]
    assert len(found) == 3
    for effect in found:
        rows = X.zone == effect.label
        means = [np.average(x[rows], weights=weights[rows]) for x in (model.held_out_predictions_, y)]
        assert [effect.rows, effect.predicted, effect.observed] == pytest.approx([rows.sum(), *means])


def test_a_tariff_from_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=400), "years": random.choice([0, 0.1, 1, 5], 400)})
    table["rate"] = random.poisson(np.exp(table.x) * table.years) / table.years.clip(0.1)
    table.to_csv("t.csv", index=False)
    options = "--weight", "years", "--loss", "poisson", "--effort", "quick", "--epochs", 10
    printed = run("fit", "t.csv", "--target", "rate", "--out", "m", "--report", "r.html", *options)
    model = thinned.load("m")
    assert list(model.feature_names_in_) == ["x"]
    deviance, gini, total = (scores.Score(*score) for score in model.source_["scores"])
    mean = np.full(400, np.average(table.rate, weights=table.years))
    constant, best = (
        metrics.mean_poisson_deviance(table.rate, rates, sample_weight=table.years)
        for rates in (mean, np.exp(table.x))
    )
    assert deviance.constant == pytest.approx(constant)
    assert deviance.linear == pytest.approx(best, rel=0.05)  # Only a log link comes so close.
    assert (gini.constant, total.constant) == pytest.approx((0, 1))
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert re.search(r'</h1>\s*<p class="verdict">(.*?)</p>', page)[1] in printed
    shown = re.search(r'<td>(\S+) <span class="note">± (\S+)</span>', page).groups()
    expected = model.feature_importances_[0], 2 * model.feature_importances_std_[0]
    assert list(map(float, shown)) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "", "2"], "Row 3 has no weight in 'w'"),
        (["1", "2", "-1"], "Row 4 has a negative weight"),
        (["0"], "Every weight in 'w' is 0"),
        (["low", "high"], "--weight needs numbers"),
    ],
)
def test_bad_weights_are_named(cells, message, tmp_path):
    table = pd.DataFrame({"x": np.sin(range(12)), "w": np.resize(cells, 12), "y": np.cos(range(12))})
    table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match=message):
        read_training(tmp_path / "t.csv", "y", Options(), weight="w")


def test_the_report_words_a_constraint_for_the_positive_class(tmp_path):
    X = pd.DataFrame({"income": np.sin(range(40))})
    y = np.where(X.income < -0.7, "bad", "good")
    model = thinned.DropoutClassifier(monotonic_cst={"income": 1}, **TINY).fit(X, y)
    thinned.report.write_fit(model, X, y, tmp_path / "r.html")
    text = re.sub("<[^>]+>", "", (tmp_path / "r.html").read_text(encoding="utf-8"))
    assert "As income rises, the probability of bad never rises." in text


def test_the_rarer_class_is_positive_and_a_file_keeps_it(tmp_path):
    y = np.repeat(["bad", "good"], [10, 30])
    for weight_of_bad, positive in ((1, 0), (3, 1), (9, 1)):
        task = targets.classification(y, weights=np.where(y == "bad", weight_of_bad, 1))
        assert scores.positive_class(task) == positive
    X = pd.DataFrame({"x": np.sin(range(40))})
    X.to_csv(tmp_path / "t.csv", index=False)
    thinned.DropoutClassifier(**TINY).fit(X, y).save(tmp_path / "m")
    assert "positive class is 'bad'" in run("predict", tmp_path / "m", tmp_path / "t.csv", "--top", 1)
