"""`thinned fit`, `predict`, `show` and `export`."""

import io
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import thinned
from thinned import nn
from thinned.cli import app
from thinned.cli.predicting import as_text
from thinned.tabular.reading import files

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
    assert "5 of 5 done" in fits[1]["label"].stderr
    for text in (fits[1]["label"].stderr, run("show", "label").stdout):
        assert re.search(r"x +numbers\n +Colour +3 categories\n.*classification.*\n.*by --drop", text)
        own, constant = map(float, re.search(r"accuracy: (.*)%, against (.*)%", text).groups())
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
        predicted("named", "named.csv").probability_True, named.predict_proba(X)[:, 1], atol=1e-6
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
    onnx = pytest.importorskip("onnx")
    thinned.Model([nn.Linear(3, 4), nn.Dropout(0.5), nn.Linear(4, 1)]).save("model")
    assert re.search(r"Dropout.*\n.*\nParameters in all +21", run("show", "model").stdout)
    run("export", "model", "--onnx", "model.onnx", "--samples", 2)
    assert len(onnx.load("model.onnx").graph.output) == 2
    run("export", "amount", "--onnx", "amount.onnx")
    onnx.checker.check_model("amount.onnx")
    assert "plain Model" in run("predict", "model", "t.csv", status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit t.csv --target label --out ./t.csv", "would replace"),
        ("fit t.csv --target label --out nowhere/m", "does not exist"),
        ("fit t.csv --target labl --out m", "Is it 'label'"),
        ("fit t.csv --target label --out m --task regression", "needs numbers"),
        ("fit t.csv --target label --out m --encoding klingon", "no encoding"),
        ("fit absent.csv --target label --out m", "absent.csv: No such file"),
        ("export label --onnx label", "would replace"),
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
    runtime = pytest.importorskip("onnxruntime")
    run("export", "spelled", "--onnx", "spelled.onnx")
    given = {name: texts[name].to_numpy(float if name == "size" else object) for name in texts}
    session = runtime.InferenceSession("spelled.onnx")
    assert np.allclose(session.run(None, given)[0], expected, atol=1e-5)


def test_predict_gives_the_answers_of_an_estimator_fitted_on_the_reading_of_pandas(spelled, frame):
    X = spelled[0].astype(dict.fromkeys(["flag", "zip", "code"], "category"))
    (model := thinned.DropoutRegressor(**SMALL).fit(X, frame.x)).save("pandas")
    assert np.allclose(predicted("pandas", "spelled.csv").prediction, model.predict(X))
    X.rename(columns=str.upper).to_csv("upper.csv", index=False)
    assert "letter case" in run("predict", "pandas", "upper.csv", status=1).stderr


def test_fit_says_where_pandas_would_merge_categories():
    pd.DataFrame({"x": ["NA", "", "EU"] * 4, "y": ["a", "b"] * 6}).to_csv("na.csv", index=False)
    assert "keep_default_na" in run("fit", "na.csv", "--target", "y", "--out", "na", "--epochs", 1).stderr
