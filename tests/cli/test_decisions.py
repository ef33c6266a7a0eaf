"""From a model to a decision: what `predict` can write, and what `fit` says and reports."""

import csv
import html
import io
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

import thinned
from thinned.cli import app
from thinned.report import decisions, effects, scores
from thinned.report.leaks import leaks_in
from thinned.tabular.columns.kinds import Text
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.io import files
from thinned.tabular.schema import ReadTable, Schema

QUICK = "--effort", "quick", "--epochs", 20
TINY = {"hidden_layer_sizes": 8, "n_networks": 2, "max_iter": 2, "random_state": 0}
MARKUP = "=<script>alert({{ 7*7 }})</script>"
ROWS = 240


def run(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def predicted(*words):
    return pd.read_csv(io.StringIO(run("predict", *words).stdout), keep_default_na=False)


def cells(*words):
    return list(csv.reader(io.StringIO(run("predict", *words).stdout_bytes.decode(), newline="")))


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    x = random.normal(size=ROWS).round(2)
    plan = random.choice(["basic", "<b>plus"], ROWS)
    amount = 10 * x + 8 * (plan == "basic") + random.normal(0, 3, ROWS)
    columns = {
        "id": [f"{k:05}" for k in range(ROWS)],
        "x": x,
        MARKUP: plan,
        "noise": random.normal(size=ROWS).round(2),
        "amount": amount.round(2),
        "left": np.where(amount > 8, "yes", "no"),
        "band": np.select([amount < 0, amount > 9], ["low", "high"], "middle"),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    """With the table, and a model and a report for each target."""
    folder = tmp_path_factory.mktemp("decisions")
    table.to_csv(folder / "t.csv", index=False)
    targets = {"amount", "left", "band"}
    for target in targets:
        dropped = [word for name in {"id", *targets} - {target} for word in ("--drop", name)]
        outputs = "--out", folder / target, "--report", folder / f"{target}.html"
        run("fit", folder / "t.csv", "--target", target, *dropped, *outputs, *QUICK)
    return folder


@pytest.fixture(autouse=True)
def _inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("is_large", [False, True])
def test_copied_cells_are_as_written_and_stay_beside_their_rows(is_large, table, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_ROWS", 70)
    monkeypatch.setattr(files.text, "FOOT", 10 if is_large else 1 << 30)
    written = table.assign(x=table.x.map("{:.3f}".format), serial=[f"{10**19 + k}" for k in range(ROWS)])
    written.to_csv("written.csv", index=False)
    found = cells("amount", "written.csv", "--copy", "ID", "--copy", "2", "--copy", "last")
    assert [row[:3] for row in found] == [
        ["id", "x", "serial"],
        *written[["id", "x", "serial"]].values.tolist(),
    ]
    assert np.allclose([float(row[3]) for row in found[1:]], thinned.load("amount").predict(table), atol=1e-4)


def test_copied_text_never_becomes_a_formula_or_a_new_row(table):
    notes = ["=1+1", "@SUM(1)", "-5", "NA", "", 'a,"b"', "a\n=1", "a\r=1", "1e5", "אבג"]
    table[:10].assign(prediction=notes).to_csv("notes.csv", index=False, quoting=csv.QUOTE_ALL)
    header, *rows = cells("left", "notes.csv", "--copy", "prediction", "--copy", MARKUP)
    assert header[:3] == ["input_prediction", "'" + MARKUP, "prediction"]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(1)", *notes[2:]]


def test_typed_cells_are_copied_without_a_lost_digit_or_an_added_one(table):
    typed = table[:2].assign(
        big=[2**62 + 1, 5],
        gap=pd.array([7, None]),
        day=pd.to_datetime(["2024-03-01", None]),
        rate=[1.234, 0.1],
    )
    typed.to_parquet("typed.parquet")
    options = [word for name in ("id", "big", "gap", "day", "rate") for word in ("--copy", name)]
    rows = [row[:5] for row in cells("left", "typed.parquet", *options)[1:]]
    assert rows == [["00000", str(2**62 + 1), "7", "2024-03-01", "1.234"], ["00001", "5", "", "", "0.1"]]


def test_a_threshold_is_for_the_positive_class():
    found = predicted("left", "t.csv", "--threshold", 0.2)
    assert ((found.prediction == "yes") == (found.probability_yes >= 0.2)).all()
    assert (found.prediction != predicted("left", "t.csv").prediction).any()
    found = predicted("band", "t.csv", "--threshold", 0.8, "--positive", "low")
    others = np.where(found.probability_high >= found.probability_middle, "high", "middle")
    assert (found.prediction == np.where(found.probability_low >= 0.8, "low", others)).all()


def test_fit_checks_and_remembers_the_positive_class():
    words = "fit", "t.csv", "--target", "left", "--out", "stays", "--effort", "quick", "--epochs", 2
    assert "Training" not in run(*words, "--positive", "No", status=1).stderr
    run(*words, "--positive", "no")
    assert predicted("stays", "t.csv", "--top", 9).probability_no.is_monotonic_decreasing
    assert "positive class is 'no'" in run("predict", "stays", "t.csv", "--top", 9).stderr


def test_sets_quantiles_and_familiarity_are_those_of_python(table):
    model = thinned.load("band")
    found = predicted("band", "t.csv", "--sets", "--coverage", 0.8, "--familiarity")
    assert (found.filter(like="in_set_").to_numpy() == model.predict_set(table, 0.8)).all()
    assert np.allclose(found.familiarity, model.predict_familiarity(table), atol=1e-6)
    found = predicted("amount", "t.csv", "--quantiles", "0.9,0.25")
    expected = thinned.load("amount").predict_quantiles(table, [0.9, 0.25])
    assert np.allclose(found[["quantile_0.9", "quantile_0.25"]], expected)


def test_predict_counts_the_unfamiliar_rows(table, monkeypatch):
    monkeypatch.setattr(files, "CHUNK_ROWS", 7)
    usual = table[thinned.load("left").predict_familiarity(table) > 0.2][:20]
    usual.assign(x=usual.x + np.arange(20) % 4 // 3 * 500).to_csv("strange.csv", index=False)
    assert "Unfamiliar rows: 5 of 20 (25.0%)" in run("predict", "left", "strange.csv", "--top", 1).stderr


@pytest.mark.parametrize("target", ["amount", "left", "band"])
def test_reasons_are_the_strongest_contributions(target, table):
    model = thinned.load(target)
    values = model.explain(table).values
    if target != "amount":
        about = 1 if target == "left" else model.predict_proba(table).argmax(axis=1)
        values = values[np.arange(ROWS), :, about]
    found = predicted(target, "t.csv", "--reasons", 2)
    for rank, columns in enumerate(np.argsort(-np.abs(values), axis=1).T[:2], 1):
        assert np.allclose(found[f"effect_{rank}"], values[np.arange(ROWS), columns], rtol=1e-3, atol=1e-6)
        for row, (name, reason) in enumerate(
            zip(model.feature_names_in_[columns], found[f"reason_{rank}"], strict=True)
        ):
            value = table[name][row]
            assert reason == (f"'{name} = {value}" if name == MARKUP else f"{name} = {value:zg}")


def test_the_top_rows_are_those_of_sorting_all(monkeypatch):
    monkeypatch.setattr(files, "CHUNK_ROWS", 50)
    options = "amount", "t.csv", "--copy", "id", "--reasons", 1
    expected = predicted(*options).sort_values("prediction", ascending=False, ignore_index=True)
    pd.testing.assert_frame_equal(predicted(*options, "--top", 12), expected[:12], rtol=1e-3)


def test_several_labels_or_targets_each_get_their_columns(table):
    X = table[["x", "noise"]]
    thinned.DropoutClassifier(**TINY).fit(X, (X > 0).to_numpy(int)).save("labels")
    found = predicted("labels", "t.csv", "--threshold", 0.45, "--reasons", 9)
    assert (found.prediction_1 == (found.probability_1 >= 0.45)).all()
    assert list(found.filter(like="reason")) == ["reason_1_0", "reason_2_0", "reason_1_1", "reason_2_1"]
    (model := thinned.DropoutRegressor(**TINY).fit(X, X.to_numpy())).save("targets")
    found = predicted("targets", "t.csv", "--quantiles", 0.3)
    assert np.allclose(found["quantile_0.3_1"], model.predict_quantiles(X, [0.3])[:, 1, 0])
    assert "one target" in run("predict", "targets", "t.csv", "--top", 3, status=1).stderr


@pytest.mark.parametrize("classes", [2, 4])
def test_class_scores_are_those_of_scikit_learn(classes):
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=200)
    chances = random.integers(1, 5, (200, classes)) + 2 * np.eye(classes)[truth]  # with ties
    chances /= chances.sum(axis=1, keepdims=True)
    accuracy, auc, loss = scores.scores_of(scores.Outcomes(np.arange(200), truth, chances, chances[::-1]))
    assert accuracy.own == metrics.accuracy_score(truth, chances.argmax(axis=1))
    assert auc.own == pytest.approx(metrics.roc_auc_score(np.eye(classes)[truth], chances))
    assert auc.constant == 0.5
    assert loss.linear == pytest.approx(metrics.log_loss(truth, chances[::-1]))


def test_amount_scores_are_those_of_scikit_learn():
    truth, noise = np.random.default_rng(0).exponential(1000, (2, 200))
    found = scores.scores_of(scores.Outcomes(np.arange(200), truth, truth + noise, noise))
    references = metrics.mean_absolute_error, metrics.root_mean_squared_error
    for score, reference in zip(found, (metrics.r2_score, *references), strict=True):
        assert (score.own, score.linear) == pytest.approx(
            (reference(truth, truth + noise), reference(truth, noise))
        )


def test_the_linear_score_is_that_of_cross_validating_a_line(table):
    X = np.column_stack([table.x, table[MARKUP] == "basic", table.noise])
    expected = metrics.mean_absolute_error(
        table.amount, cross_val_predict(LinearRegression(), X, table.amount)
    )
    shown = re.search(r"absolute error: .* and (\S+) for a linear model", run("show", "amount").stdout)
    assert float(shown[1]) == pytest.approx(expected, rel=0.04)


def leaks(frame, y, groups=None):
    y = np.asarray(y)
    return leaks_in(ReadTable(*Schema.learn(frame)), y, y.dtype.kind != "f", groups)


def test_a_leak_of_any_kind_is_named_and_a_strong_column_is_not(table):
    has_left = table.left == "yes"
    honest = table[["x", MARKUP, "noise"]]
    leaky = honest.assign(
        code=np.where(has_left, "closed", table[MARKUP]),
        refund=table.noise.where(has_left),
        day=pd.Series(pd.date_range("2024-01-01", periods=ROWS)).where(has_left),
        total=table.amount,
    )
    assert leaks(leaky, table.left) == ["code", "refund", "day", "total"]
    assert leaks(honest.assign(tax=-np.exp(table.amount / 9)), table.amount) == ["tax"]


def test_copies_groups_and_rare_classes_make_no_leak():
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(40, 5)))
    visits = people.loc[people.index.repeat(40)]
    y = np.repeat(np.arange(40) % 2, 40)
    assert leaks(visits, y) == []
    assert leaks(visits.assign(pulse=random.normal(size=1600)), y, visits.index.to_numpy()) == []
    assert leaks(pd.DataFrame(random.normal(size=(60, 300))), np.arange(60) < 2) == []


def test_fit_show_and_the_report_name_a_leak():
    options = "--out", "leak", "--report", "leak.html", "--effort", "quick", "--epochs", 1
    printed = run("fit", "t.csv", "--target", "left", *options).stderr
    for text in (printed, run("show", "leak").stdout):
        assert "'amount' alone predicts the target almost perfectly" in text
    assert "<bdi>amount</bdi></b> alone predicts" in read("leak.html")
    assert "leak" not in run("show", "left").stdout + read("left.html")


def read(path):
    with open(path, encoding="utf-8") as file:
        return file.read()


@pytest.mark.parametrize(("target", "own"), [("amount", "Errors"), ("left", "Recall"), ("band", "Right")])
def test_the_report_is_whole_stands_alone_and_keeps_text_as_text(target, own):
    page = read(f"{target}.html")
    assert f">{own}<" in page
    assert ">Calibration<" in page
    assert all(source.startswith("data:") for source in re.findall(r'(?:src|href)="([^"]*)', page))
    assert not re.search("<script|<b>plus", page)
    assert f"<h3><bdi>{html.escape(MARKUP)}</bdi></h3>" in page
    assert re.search(r"Which columns matter.*?<bdi>(.*?)</bdi>", page, re.DOTALL)[1] == "x"
    for figure in re.findall(r"Held-out .*?: (\S+),", run("show", target).stdout):
        assert f"<td><b>{figure}</b></td>" in page


def test_the_report_finds_the_true_effect_of_a_category():
    page = read("amount.html")
    basic, plus = (
        float(re.search(rf"<bdi>{level}</bdi>.*?<td>(\S+)</td>", page, re.DOTALL)[1])
        for level in ("basic", "&lt;b&gt;plus")
    )
    assert basic - plus == pytest.approx(8, abs=2)


def test_thresholds_are_those_of_scikit_learn():
    chances, draws, weights = np.random.default_rng(0).random((3, 500))
    hits = draws < chances**9
    found = decisions.thresholds(chances, hits, weights)
    assert found[0].value < 0.1
    for value, chosen, precision, recall in found:
        assert chosen == pytest.approx(np.average(chances >= value, weights=weights))
        assert precision == pytest.approx(
            metrics.precision_score(hits, chances >= value, sample_weight=weights)
        )
        assert recall == pytest.approx(metrics.recall_score(hits, chances >= value, sample_weight=weights))


@pytest.mark.parametrize(
    ("kind", "numbers", "labels"),
    [
        ("number", [0] * 50 + [*range(1, 11), np.nan], ["0", "1 to 10", "(missing)"]),
        ("number", [1.0001, 1.0002, 25000], ["1.0001", "1.0002", "25,000"]),
        ("date", [0, 31], ["1970-01-01", "1970-02-01"]),
        ("number", [np.nan], ["(missing)"]),
    ],
)
def test_each_row_falls_in_one_range_of_its_own_name(kind, numbers, labels):
    found = effects.segments_of(ColumnSpec.BY_KIND[kind]("a"), np.array(numbers, float))
    assert list(found) == labels
    assert sorted(np.concatenate(list(found.values()))) == list(range(len(numbers)))


def test_a_text_is_segmented_by_its_words_in_all_rows(monkeypatch):
    monkeypatch.setattr(effects, "_EXPLAINED_ROWS", 20)
    found = effects.segments_of(Text("a"), np.array(["Late parcel", "good parcel"] * 30, object))
    assert {label: rows.tolist() for label, rows in found.items()} == {
        "“late”": list(range(0, 60, 2)),
        "“parcel”": list(range(60)),
        "“good”": list(range(1, 60, 2)),
    }


def test_a_text_shows_its_strongest_words_by_their_effect():
    sizes = [0.1, -9, 1, 2, 3, 4, 5, 6, 7, -0.2]
    found = effects.ranked(Text("a"), [effects.Effect("word", 10, 0, size, 0, 0) for size in sizes])
    assert [each.contribution for each in found] == [7, 6, 5, 4, 3, 2, 1, -9]


def test_python_writes_the_report_only_from_the_rows_of_the_fit(table):
    X = table[["x", MARKUP]]
    y = table.left == "yes"
    days = np.arange(ROWS)
    model = thinned.DropoutClassifier(**TINY).fit(X, y, times=days)
    thinned.report.write_fit(model, X, y, "python.html", times=days, positive=False)
    assert "scores are of 120 rows" in read("python.html")
    assert "probability of <b><bdi>False" in read("python.html")
    with pytest.raises(ValueError, match="other rows"):
        thinned.report.write_fit(model, X, y, "no.html", sample_weight=days > 9)
    with pytest.raises(ValueError, match="240 rows"):
        thinned.report.write_fit(model, X[:9], y[:9], "no.html")
    with pytest.raises(ValueError, match="not from a file"):
        thinned.report.write_fit(thinned.load("left"), table, table.left, "no.html")


def test_on_a_terminal_fit_draws_a_bar():
    reader, writer = pytest.importorskip("pty").openpty()
    words = "fit", "t.csv", "--target", "left", "--out", "bar", "--effort", "quick", "--epochs", "2"
    environment = {**os.environ, "TERM": "xterm", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen([sys.executable, "-m", "thinned", *words], stderr=writer, env=environment):
        os.close(writer)
        while b"Saved" not in shown:
            more = os.read(reader, 4096)
            assert more
            shown += more
    os.close(reader)
    assert "━" in shown.decode(errors="ignore")
    assert b"Training: " not in shown


def test_scores_by_hand_with_a_class_that_has_no_row():
    own = np.array([[np.nextafter(1, 2), 0, 0], [0.25, 0.25, 0.5], [0.5, 0, 0.5], [0.25, 0, 0.75]])
    outcomes = scores.Outcomes(np.arange(4), np.array([0, 0, 2, 2]), own, np.full((4, 3), 1 / 3))
    found = {score.name: score[1:] for score in scores.scores_of(outcomes)}
    assert found["accuracy"] == (0.5, 0.5, 0.5)
    assert found["AUC"] == pytest.approx(((2.5 / 4 + 3.5 / 4) / 2, 0.5, 0.5))
    assert found["log loss"] == pytest.approx((-np.log(0.25 * 0.5 * 0.75) / 4, np.log(2), np.log(3)))
