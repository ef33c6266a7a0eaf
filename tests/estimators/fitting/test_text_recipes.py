import io

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import thinned
from thinned import DropoutClassifier, DropoutRegressor
from thinned.cli import app

FILLER = ["parcel", "arrived", "monday", "kettle", "colour", "handle", "kitchen", "morning", "water", "cable"]
QUICK = {"n_networks": 2, "random_state": 0}


def reviews(rows, seed=0, moods=("dreadful", "splendid"), filler=FILLER, space=" "):
    """Texts, and which of the two moods each has."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    return [space.join(random.permutation([moods[k], *random.choice(filler, 6)])) for k in y], y


def table(rows, seed):
    random = np.random.default_rng(seed)
    review, mood = reviews(rows, seed)
    a, b = random.normal(size=(2, rows))
    X = pd.DataFrame({"review": review, "a": a, "b": b, "remark": reviews(rows, seed + 100)[0]})
    X["code"] = [f"{k:x}" + "z" for k in random.integers(1 << 40, size=rows)]
    X.loc[::5, "remark"] = None
    return X, 3 * mood + a * b


@pytest.fixture(scope="module")
def regressor():
    return DropoutRegressor(**QUICK).fit(*table(600, 0))


def test_it_learns_from_text_and_numbers_together(regressor):
    assert regressor.columns_.kind.tolist() == ["text", "number", "number", "text", "unused"]
    assert regressor.score(*table(300, 1)) > 0.9  # 0.7 from the text alone
    review, a, b, remark, code = regressor.feature_importances_
    assert review > max(a, b) and min(a, b) > 5 * remark and code == 0


def test_a_row_is_predicted_alike_in_any_batch(regressor):
    X, _ = table(40, 1)
    np.testing.assert_allclose(regressor.predict(X[5:6]), regressor.predict(X)[5:6], rtol=1e-5)


def test_a_file_predicts_the_same_and_holds_no_word(regressor, tmp_path):
    regressor.save(path := tmp_path / "reviews.model")
    X, _ = table(40, 1)
    loaded = thinned.load(path)
    np.testing.assert_array_equal(loaded.predict_interval(X), regressor.predict_interval(X))
    np.testing.assert_array_equal(loaded.predict_familiarity(X), regressor.predict_familiarity(X))
    content = path.read_bytes()
    assert not any(word.encode() in content for word in ["splendid", "dreadful", "kettle", "parcel"])


def test_strange_words_and_new_gaps_are_noticed(regressor):
    X, _ = table(300, 1)
    assert (regressor.predict_familiarity(X) < 0.01).mean() < 0.04
    for odd in ["ein ganz anderer Satz steht jetzt hier", None]:
        assert regressor.predict_familiarity(X.assign(review=odd)).max() < 0.01
    usual = regressor.predict_uncertainty(X).total
    assert (regressor.predict_uncertainty(X.assign(review=None)).total > 1.5).all() and np.median(usual) < 1


def test_export_refuses_the_columns_by_name(regressor, tmp_path):
    export = pytest.importorskip("thinned.export")
    with pytest.raises(ValueError, match=r"text columns \['review', 'remark'\]"):
        export.export_onnx(regressor, tmp_path / "reviews.onnx")


@pytest.mark.parametrize("effort", ["quick", "standard", "thorough"])
def test_a_script_without_spaces(effort):
    # The moods have the same characters, so only their order tells.
    script = {
        "moods": ("会社", "社会"),
        "filler": ["今日", "荷物", "到着", "台所", "毎朝", "電源"],
        "space": "",
    }
    texts, y = reviews(400, **script)
    model = DropoutClassifier(effort=effort, **QUICK).fit(pd.DataFrame({"text": texts[:300]}), y[:300])
    assert model.score(pd.DataFrame({"text": texts[300:]}), y[300:]) > 0.95


def test_partial_fit_learns_later_words():
    model = DropoutClassifier(learning_rate_init=0.01, **QUICK)
    for seed, moods in enumerate([("dreadful", "splendid")] + [("faulty", "superb")] * 3):
        texts, y = reviews(400, seed, moods)
        model.partial_fit(pd.DataFrame({"text": texts}), y, classes=[0, 1])
    texts, y = reviews(100, 9, ("faulty", "superb"))
    assert model.score(pd.DataFrame({"text": texts}), y) > 0.95


def test_warm_start_carries_on_and_threads_change_nothing():
    X, y = table(200, 0)
    models = [DropoutRegressor(max_iter=2, warm_start=True, n_jobs=n, **QUICK).fit(X, y) for n in (1, 2)]
    first = models[0].score(X, y)
    assert models[0].fit(X, y).score(X, y) > first
    np.testing.assert_array_equal(models[0].predict(X), models[1].fit(X, y).predict(X))


def test_text_that_shares_no_term_is_harmless():
    words = np.array([chr(0x4E00 + k) for k in range(600)]).reshape(60, 10)
    X = pd.DataFrame({"text": ["".join(row) for row in words], "x": np.arange(60) / 7})
    model = DropoutRegressor(**QUICK).fit(X, X.x)
    assert model.columns_.kind[0] == "text"
    assert model.score(X, X.x) > 0.9


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, y = reviews(400)
    frame = pd.DataFrame({"review": texts, "mood": np.array(["bad", "good"])[y]})
    frame[:300].to_csv(tmp_path / "train.csv", index=False)
    frame[300:][["review"]].to_csv(tmp_path / "new.csv", index=False)
    for command in ["fit train.csv --target mood --out m.model", "predict m.model new.csv"]:
        result = CliRunner().invoke(app, command.split())
        assert result.exit_code == 0, result.output
    predicted = pd.read_csv(io.StringIO(result.stdout)).filter(like="predict").iloc[:, 0]
    assert (predicted == frame.mood[300:].to_numpy()).mean() > 0.95
