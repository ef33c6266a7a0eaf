"""`thinned fit`, `predict`, `show` and `export`."""

import io
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from typer.testing import CliRunner

import thinned
from onnx_runs import runner
from thinned import nn
from thinned.cli import app
from thinned.cli.copying import as_text
from thinned.tabular.io import files

SMALL = {"hidden_layer_sizes": 8, "n_networks": 2, "max_iter": 2, "random_state": 0}


def run(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def predicted(*words):
    return pd.read_csv(io.StringIO(run("predict", *words).stdout), keep_default_na=False)


@pytest.fixture(scope="module")
def frame():
    x = np.random.default_rng(0).normal(size=90).round(2)
    labels = np.select([x < -0.5, x > 0.5], ["None", "=1+1"], "-1")
    return pd.DataFrame(
        {"x": x, "Colour": ["red", "None", "blue"] * 30, "label": labels, "amount": 3 * x - 9}
    )


@pytest.fixture(scope="module")
def fits(frame, tmp_path_factory):
    """A folder with the table and a model for each target, and what each fit printed."""
    folder, printed = tmp_path_factory.mktemp("fits"), {}
    frame.to_csv(folder / "t.csv", index=False)
    for target, other in (("label", "amount"), ("amount", "label")):
        options = ["--target", target, "--drop", other, "--out", folder / target, "--epochs", 25]
        printed[target] = run("fit", folder / "t.csv", *options)
    return folder, printed


@pytest.fixture
def _inside(fits, monkeypatch):
    monkeypatch.chdir(fits[0])


pytestmark = pytest.mark.usefixtures("_inside")


def test_fit_reports_its_columns_progress_and_score_and_show_repeats_them(fits):
    assert fits[1]["label"].stdout == ""
    assert "Training: 100%" in fits[1]["label"].stderr
    for text in (fits[1]["label"].stderr, run("show", "label").stdout):
        assert re.search(r"x +numbers\n +Colour +3 categories\n.*classification.*\n.*on request", text)
        own, constant = map(float, re.search(r"accuracy: (.*)%, against (.*?)%", text).groups())
        assert own > 80 > 50 > constant
    own, constant = map(float, re.search(r"RMSE: (.*), against (\S*)", fits[1]["amount"].stderr).groups())
    assert own < constant / 3


def test_the_score_is_not_from_rows_that_were_learned_by_heart():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 30))).assign(y=["a", "b"] * 50)
    noise.to_csv("noise.csv", index=False)
    printed = run("fit", "noise.csv", "--target", "y", "--out", "noise", "--epochs", 10).stderr
    on_training_rows = 100 * (predicted("noise", "noise.csv").prediction == noise.y).mean()
    assert float(re.search(r"accuracy: (.*?)%", printed)[1]) < 68 < on_training_rows


def test_predict_writes_each_row_in_order_however_it_is_chunked(frame, monkeypatch):
    whole = predicted("label", "t.csv")
    assert list(whole) == ["prediction", "probability_-1", "probability_=1+1", "probability_None"]
    assert (whole.prediction == frame.label.replace("=1+1", "'=1+1")).mean() > 0.85
    assert np.allclose(whole.iloc[:, 1:].sum(axis=1), 1, atol=1e-5)
    monkeypatch.setattr(files, "CHUNK_ROWS", 40)
    frame[["Colour", "x"]].rename(columns=str.upper).to_parquet("t.parquet")
    assert predicted("label", "t.parquet").equals(whole)
    frame[:0].to_csv("none.csv", index=False)
    assert predicted("label", "none.csv").shape == (0, 4)


def test_intervals_surround_the_prediction_and_follow_the_coverage(frame):
    wide, narrow = predicted("amount", "t.csv"), predicted("amount", "t.csv", "--coverage", 0.5)
    assert list(wide) == ["prediction", "lower", "upper"]
    assert (
        (wide.lower < narrow.lower) & (narrow.lower < wide.prediction) & (wide.prediction < wide.upper)
    ).all()
    assert frame.amount.between(wide.lower, wide.upper).mean() > 0.8
    assert "left empty" in run("predict", "amount", "t.csv", "--coverage", 0.999).stderr


def test_no_label_becomes_a_formula_and_numbers_stay_numbers():
    for label in ("=A1", "+A1", "-2+3", "@SUM(1)", "\t=1", " =1"):
        assert as_text(label) == "'" + label
    for label in ("-1", "-2.5e3", "+1", "-", "<=50K"):
        assert as_text(label) == label


def test_predict_serves_estimators_that_were_fitted_in_python(frame):
    X = frame[["Colour", "x"]].assign(flag=frame.x > 0, day=pd.date_range("2024-01-10", periods=90))
    (named := thinned.DropoutClassifier(**SMALL).fit(X, frame.x > 0)).save("named")
    X.to_csv("named.csv", index=False, date_format="%d/%m/%Y")
    assert np.allclose(
        predicted("named", "named.csv", "--dates", "day-first").probability_True,
        named.predict_proba(X)[:, 1],
        atol=1e-6,
    )
    assert "day (date)" in run("show", "named").stdout

    array = frame[["x", "amount"]].to_numpy()
    (plain := thinned.DropoutRegressor(**SMALL).fit(array, array)).save("plain")
    np.savetxt("plain.txt", array)
    assert np.allclose(
        predicted("plain", "plain.txt", "--no-header").prediction_1, plain.predict(array)[:, 1]
    )
    assert "--no-header" in run("predict", "plain", "plain.txt", status=1).stderr


def test_show_and_export_take_a_plain_model_and_an_estimator():
    thinned.Model([nn.Linear(3, 4), nn.Dropout(0.5), nn.Linear(4, 1)]).save("model")
    assert re.search(r"Dropout.*\n.*\nParameters in all +21", run("show", "model").stdout)
    run("export", "model", "--onnx", "model.onnx", "--samples", 2)
    assert list(runner("model.onnx")(np.ones((1, 3), np.float32))) == ["mean", "spread"]
    run("export", "amount", "--onnx", "amount.onnx", "--coverage", 0.8)
    outputs = pd.DataFrame(runner("amount.onnx")(pd.read_csv("t.csv", keep_default_na=False)))
    pd.testing.assert_frame_equal(outputs, predicted("amount", "t.csv", "--coverage", 0.8), atol=1e-4)
    assert "plain Model" in run("predict", "model", "t.csv", status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit t.csv --target label --out ./t.csv", "would replace"),
        ("fit t.csv --target label --out nowhere/m", "does not exist"),
        ("fit t.csv --target labl --out m", "Is it 'label'"),
        ("fit t.csv --target label --out m --task regression", "holds numbers, but row 4"),
        ("fit t.csv --target label --out m --encoding klingon", "no encoding"),
        ("fit absent.csv --target label --out m", "absent.csv: No such file"),
        ("fit t.csv --target amount --out m --group Colour --time x", "one of them"),
        ("fit t.csv --target amount --out m --group amount", "is the target"),
        ("fit t.csv --target amount --out m --time Colour", "dates or numbers"),
        ("fit t.csv --target label --out m --task classification --loss huber", "for regression"),
        ("export label --onnx m --coverage 0.9", "classifier"),
        ("export amount --onnx m --coverage 90", "such as 0.9"),
        ("export label --onnx label", "would replace"),
        ("fit t.csv --target label --out m --report m", "would replace"),
        ("fit t.csv --target label --out m --report t.csv", "would replace"),
        ("predict label t.csv --copy Color", "Is it 'Colour'"),
        ("predict label t.csv --threshold 30", "such as 0.3"),
        ("predict label t.csv --threshold 0.3", "need --positive"),
        ("predict label t.csv --top 3 --positive none", "Choose among '-1'"),
        ("predict label t.csv --quantiles 0.5", "for regression"),
        ("predict label t.csv --sets --coverage 0.9999", "Too few rows"),
        ("predict amount t.csv --sets", "for classes"),
        ("predict amount t.csv --threshold 0", "for classes"),
        ("predict amount t.csv --quantiles 10,90", "such as 0.1,0.9"),
        ("predict amount t.csv --quantiles 0.9999", "Too few rows"),
        ("predict t.csv label", "t.csv"),
        ("predict label t.csv --coverage 90", "such as 0.9"),
    ],
)
def test_a_mistake_gets_one_line_and_touches_nothing(words, message, fits):
    before = {path: path.read_bytes() for path in fits[0].iterdir()}
    result = run(*words.split(), status=1)
    assert re.fullmatch(f"Error: .*{message}.*\n", result.stderr)
    assert result.stdout == ""
    assert before == {path: path.read_bytes() for path in fits[0].iterdir()}


def test_work_goes_on_when_nobody_reads_the_messages(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w", buffering=1) as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", closed)
        app(["fit", "t.csv", "--target", "label", "--out", "unread", "--epochs", "1"], standalone_mode=False)
    assert len(thinned.load("unread").classes_) == 3


def test_predict_ends_quietly_on_a_closed_pipe_and_never_appends_to_its_input():
    command = [sys.executable, "-m", "thinned", "predict", "label", "t.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    with open("t.csv", "a") as same:
        assert b"redirected" in subprocess.run(command, stdout=same, stderr=subprocess.PIPE).stderr


@pytest.fixture
def spelled(frame):
    """Writes a file whose values the command and pandas spell differently, and gives pandas' reading."""
    columns = {
        "flag": ["TRUE", "FALSE"],
        "city": ["Paris", "paris", "Paris", " New  York ", "New York"],
        "zip": ["01234", "55555", "00777"],
        "extra": ["None", "some", "much", "some"],
        "code": ["1.50", "2.0", "3.25"],
        "size": ["1", "-999", "2.5", "4"],
    }
    texts = pd.DataFrame({name: np.resize(cells, 90) for name, cells in columns.items()})
    texts.loc[0, "city"] = "PARIS"
    texts.assign(y=frame.label.radd("is ")).to_csv("spelled.csv", index=False)
    return pd.read_csv("spelled.csv").drop(columns="y"), texts


def test_a_fitted_file_gives_the_same_answers_from_pandas_and_in_onnx(spelled):
    X, texts = spelled
    options = "--epochs", 2, "--category", "code", "--missing", -999
    run("fit", "spelled.csv", "--target", "y", "--out", "spelled", *options)
    expected, model = predicted("spelled", "spelled.csv").iloc[:, 1:], thinned.load("spelled")
    numbered = X.astype({"flag": int})
    numbered.to_csv("numbered.csv", index=False)
    assert predicted("spelled", "numbered.csv").iloc[:, 1:].equals(expected)
    for each in (X, texts, numbered):
        assert np.allclose(model.predict_proba(each), expected, atol=1e-6)
    run("export", "spelled", "--onnx", "spelled.onnx")
    assert np.allclose(
        runner("spelled.onnx")(texts.assign(flag=X.flag))["probabilities"], expected, atol=1e-5
    )


def test_predict_gives_the_answers_of_an_estimator_fitted_on_the_reading_of_pandas(spelled, frame):
    X = spelled[0].astype(dict.fromkeys(["flag", "zip", "code"], "category"))
    (model := thinned.DropoutRegressor(**SMALL).fit(X, frame.x)).save("pandas")
    assert np.allclose(predicted("pandas", "spelled.csv").prediction, model.predict(X))
    X.rename(columns=str.upper).to_csv("upper.csv", index=False)
    assert "letter case" in run("predict", "pandas", "upper.csv", status=1).stderr


def test_a_model_takes_the_raw_frame_with_or_without_the_other_columns(frame):
    model = thinned.load("amount")
    assert model.feature_names_in_.tolist() == ["x", "Colour"]
    used = frame[model.feature_names_in_]
    for X in (frame, frame.drop(columns="amount"), frame.iloc[:, ::-1], used, used.to_numpy()):
        assert np.allclose(model.predict(X), predicted("amount", "t.csv").prediction, rtol=1e-12)


def held_out_rmse(*words):
    printed = run("fit", *words, "--target", "y", "--out", "held", "--effort", "quick").stderr
    return [float(x) for x in re.search(r"RMSE: (.*), against (\S*)", printed).groups()]


def test_the_rows_of_a_group_are_held_out_together():
    random = np.random.default_rng(0)
    people = pd.DataFrame(random.normal(size=(30, 7)), columns=[*"abcdef", "y"])
    visits = people.loc[people.index.repeat(6)] + random.normal(0, 0.01, (180, 7))
    visits.assign(person=10**17 + visits.index).to_csv("visits.csv", index=False)
    leaked, constant = held_out_rmse("visits.csv", "--drop", "person", "--epochs", 25)
    assert leaked < constant / 2
    assert held_out_rmse("visits.csv", "--group", "person", "--epochs", 25)[0] > constant * 0.8
    assert thinned.load("held").feature_names_in_.tolist() == [*"abcdef"]


@pytest.mark.parametrize("form", ["%y-%m-%d", None])
def test_later_rows_are_held_out_and_the_time_stays_a_column(form):
    y = np.where(np.arange(80) < 40, 100, np.arange(80) % 2 * 2)  # the later half has a deviation of 1
    when = pd.date_range("2024-01-01", periods=80).strftime(form) if form else np.arange(1, 81)
    table = pd.DataFrame({"index": when, "x": np.arange(80) % 7, "y": y})[::-1]
    table.to_csv("days.csv", index=False)
    words = "days.csv", "--time", "index", "--dates", "year-first", "--loss", "huber", "--epochs", 1
    assert held_out_rmse(*words)[1] == 1
    model = thinned.load("held")
    assert (model.feature_names_in_.tolist(), model.loss, model.effort) == (["index", "x"], "huber", "quick")
    table.assign(index=table["index"].mask(table.index == 78)).to_csv("days.csv", index=False)
    assert "Row 3 has no time" in run("fit", *words, "--target", "y", "--out", "held", status=1).stderr


def test_remarks_are_printed_and_not_saved(frame, fits):
    (fits[0] / "noted.csv").write_text(frame.to_csv(index=False) + "\nSource: a private letter\n")
    assert "private" in run("fit", "noted.csv", "--target", "label", "--out", "noted", "--epochs", 1).stderr
    assert b"private" not in (fits[0] / "noted").read_bytes()


def test_predict_keeps_a_narrow_interval_around_a_large_number(frame):
    (model := thinned.DropoutRegressor(**SMALL).fit(frame[["x"]], 1.7e13 + frame.x)).save("large")
    ends = predicted("large", "t.csv")[["lower", "upper"]]
    assert np.allclose(ends, model.predict_interval(frame), rtol=0, atol=0.01)


def test_predict_remembers_the_sheet(frame):
    with pd.ExcelWriter("book.xlsx") as book:
        frame[:10].to_excel(book, sheet_name="First", index=False)
        frame.drop(columns="label").to_excel(book, sheet_name="Second", index=False)
    run("fit", "book.xlsx", "--sheet", "Second", "--target", "amount", "--out", "book", "--epochs", 1)
    assert len(predicted("book", "book.xlsx")) == 90


def test_an_estimator_of_a_sparse_matrix_predicts_and_is_shown(frame):
    X = frame[["x", "amount"]].to_numpy()
    (model := thinned.DropoutRegressor(**SMALL).fit(sparse.csr_array(X), frame.x)).save("sparse")
    np.savetxt("sparse.txt", X)
    assert np.allclose(predicted("sparse", "sparse.txt", "--no-header").prediction, model.predict(X))
    assert "2, of a sparse matrix" in run("show", "sparse").stdout
