"""Exported graphs pass the checker, and onnxruntime and ONNX's reference evaluator agree with thinned."""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from every_layer import every_layer, table
from helpers import Chain, assert_close, bits, dataset, normal
from onnx_runs import runner
from thinned import DropoutClassifier, DropoutRegressor, Model, export_onnx, load, nn, prng
from thinned.estimators.ensemble import SAMPLES, Ensemble
from thinned.estimators.fitting import presets
from thinned.estimators.fitting.recipes import Recipe
from thinned.tabular.columns.kinds import Text
from thinned.tabular.encoding import Block, CategoryBlock, Style

X, y = dataset()
TINY = {"hidden_layer_sizes": (9,), "n_networks": 2, "max_iter": 3, "dropout": 0.3, "random_state": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def exported(model, path, samples=0, coverage=None):
    export_onnx(model, path, samples, coverage)
    return runner(path)


def assert_agree(outputs, **expected):
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        if name == "label":
            np.testing.assert_array_equal(outputs[name], values)
        else:
            assert_close(outputs[name], values, 1e-4, name)


def embedded(*between):
    """For three indices below 11."""
    return [nn.Embedding(11, 4), *between, nn.Flatten(), nn.Dropout(0.2), nn.Linear(12, 3)]


@pytest.mark.parametrize(
    "between",
    [
        list,
        lambda: [
            nn.Dropout(0.3),
            nn.Linear(4, 5),
            nn.LayerNorm(5),
            nn.NodeDropout(0.3),
            nn.DropConnect(5, 4),
        ],
        lambda: [nn.Residual(nn.Linear(4, 4), 0.3), nn.GaussianDropout(0.2), nn.Dropout(0.3, shared_axes=2)],
    ],
)
def test_an_embedding_is_saved_and_exported(between, path):
    ids = np.random.default_rng(0).integers(11, size=(len(y), 3))
    model = Model(embedded(*between()))
    model.compile(epochs=1, batch_size=16, lr=0.05)
    model.train(ids, y)
    model.save(saved := path.with_suffix(".safetensors"))
    whole = exported(load(saved), path)
    sampled = exported(load(saved), path, 6)
    for rows in (ids, ids[:1]):
        assert_agree(whole(rows), output=model.predict(rows))
        mean, spread = model.sample_moments(rows, 6)
        assert_agree(sampled(rows), mean=mean, spread=spread)
    for index in (-1, 11):
        with pytest.raises(Exception, match="out of data bounds"):
            whole(np.full((1, 3), index))


def test_an_embedding_alone_takes_any_number_of_indices(path):
    model = Model([nn.Embedding(11, 4)])
    ids = np.arange(10).reshape(2, 5)
    assert_agree(exported(model, path)(ids), output=model.predict(ids))
    with pytest.raises(ValueError, match=r"Layer 1 \(Embedding\)"):
        export_onnx(Model([nn.ReLU(), nn.Embedding(11, 4)]), path)


def test_the_sample_model_has_every_layer():
    kinds = {kind for kind in vars(nn).values() if isinstance(kind, type) and issubclass(kind, nn.Module)}
    used = {type(layer) for layer in nn.Sequential(every_layer() + embedded()).modules()}
    assert kinds - used == {nn.Module, nn.Stochastic, nn.ModuleList, nn.ModuleDict}  # these compute nothing


def test_every_layer_for_any_number_of_rows(path):
    model = Model(every_layer())
    model.compile(epochs=1, batch_size=16, lr=0.05)
    model.train(X, y)
    before = bits(model), prng.get_state()
    whole, sampled = exported(model, path), exported(model, path, 12)
    assert (bits(model), prng.get_state()) == before
    assert all(layer.is_training() for layer in model.network.modules())
    for rows in (X, X[:1], X[:0]):
        assert_agree(whole(rows), output=model.predict(rows))
        mean, spread = model.sample_moments(rows, 12)
        assert_agree(sampled(rows), mean=mean, spread=spread)
    assert sampled(X)["spread"].min() > 1e-3


@pytest.mark.parametrize(
    "middle",
    [
        lambda: [nn.Dropout(1.0)],
        lambda: [nn.AlphaDropout(1.0)],
        lambda: [nn.Dropout(1.0, min_keep=2)],
        lambda: [nn.Dropout(0.5, shared_axes=1), nn.Dropout(0.0), nn.GaussianDropout(0.0)],
        lambda: [nn.Dropout(0.8, inverted=False, min_keep=3)],
        lambda: [twice := nn.Dropout(0.3), nn.Tanh(), twice],
        lambda: [
            nn.DropConnect(9, 9, 0.99, bias=False),
            nn.DropConnect(9, 1, 0.5),
            nn.DropConnect(1, 9, 0.5),
        ],
        lambda: [nn.Residual(nn.Dropout(0.5), 1.0)],
        lambda: [nn.Residual([nn.Residual(nn.DropConnect(9, 9), 0.5), nn.Dropout()], 0.5), nn.Dropout()],
        lambda: [nn.Residual([nn.ConcreteDropout(), nn.Linear(9, 9)]), nn.LayerNorm(9)],
    ],
)
def test_the_sub_networks_are_those_of_sample(path, middle):
    model = Model([nn.Linear(7, 9), *middle(), nn.Linear(9, 2)])
    assert_agree(exported(model, path)(X), output=model.predict(X))
    mean, spread = model.sample_moments(X, 9)
    assert_agree(exported(model, path, 9)(X), mean=mean, spread=spread)


@pytest.mark.parametrize(
    "kind", [nn.Softplus, nn.SiLU, nn.GELU, nn.SELU, nn.Softmax, lambda: nn.LayerNorm(7)]
)
def test_far_from_zero(path, kind):
    model, rows = Model([kind()]), np.vstack([X * 300, X + 100])
    assert_agree(exported(model, path)(rows), output=model.predict(rows))


@pytest.mark.parametrize(("last", "growth"), [(nn.Linear, 1.3), (nn.DropConnect, 2.2)])
def test_samples_do_not_repeat_the_weights(path, last, growth):
    model, sizes = Model([nn.Dropout(), last(100, 100)]), []
    for samples in (0, 32):
        export_onnx(model, path, samples)
        sizes.append(path.stat().st_size)
    assert sizes[1] < growth * sizes[0]


def new_rows():
    frame = table(40, seed=1)[0].astype({"grade": object})
    frame.loc[1:3, "colour"] = ["never seen", "  red ", ""]
    frame.loc[10:12, "colour"] = ["dark  blue  ", "RED", "dark blue too"]
    frame.loc[4:6, "time"] = [np.nan, 0, 1e300]  # it was never missing in training
    frame.loc[7:9, "grade"] = [None, 9, 2.0]
    return frame


@pytest.mark.parametrize("kind", ["standard", "concrete", "dropconnect"])
def test_a_regressor_on_a_frame(path, kind):
    frame, target = table()
    regressor, rows = DropoutRegressor(**TINY, dropout_kind=kind).fit(frame, target + 1e10), new_rows()
    whole, sampled = exported(regressor, path), exported(regressor, path, SAMPLES)
    number, text = "tensor(double)", "tensor(string)"
    assert whole.inputs == {"size": number, "time": number, "colour": text, "grade": text}
    for part in (rows, rows[3:4]):  # the second has only a blank colour
        mean, std = regressor.predict(part, return_std=True)
        assert_close(whole(part)["prediction"] - 1e10, mean - 1e10, 1e-4)
        assert_agree(sampled(part), mean=mean, spread=std)
    assert sampled(rows[:0])["spread"].shape == (0,)


@pytest.mark.parametrize(
    ("options", "target"),
    [({"loss": "poisson"}, y), ({"dropout": 0}, X[:, :2]), ({}, X[:, :1]), ({}, (y + 5) * 1e-60)],
)
def test_a_regressor_on_an_array(path, options, target):
    regressor, unit = DropoutRegressor(**TINY | options).fit(X, target), np.abs(target).max()
    for _ in ("calibrated", "not calibrated"):
        outputs = exported(regressor, path, SAMPLES)(X)
        mean, std = regressor.predict(X, return_std=True)
        assert_agree({k: v / unit for k, v in outputs.items()}, mean=mean / unit, spread=std / unit)
        regressor.partial_fit(X, target)


@pytest.mark.parametrize("labels", [y * 5, y > 0, np.array(["a", "ü", "c"])[y], (X[:, :3] > 0).astype(int)])
def test_a_classifier(path, labels):
    classifier, rows = DropoutClassifier(**TINY).fit(X, labels), np.where(X > 1.5, np.nan, X * 3)
    run = exported(classifier, path)
    assert_agree(run(rows), probabilities=classifier.predict_proba(rows), label=classifier.predict(rows))
    (fold_ensemble,) = classifier.fitted_.ensemble.fold_ensembles
    features = fold_ensemble.encoder.encode(classifier.schema_.read(rows))
    logits = np.concatenate([member.sample(features, 5) for member in fold_ensemble.members])
    chances = special.expit(logits) if labels.ndim == 2 else special.softmax(logits, axis=-1)
    assert_agree(exported(classifier, path, 5)(rows), mean=chances.mean(axis=0), spread=chances.std(axis=0))


def assert_intervals_agree(regressor, rows, path, coverage=0.8):
    outputs = exported(regressor, path, coverage=coverage)(rows)
    lower, upper = np.moveaxis(regressor.predict_interval(rows, coverage), -1, 0)
    expected = {"prediction": regressor.predict(rows), "lower": lower, "upper": upper}
    assert list(outputs) == list(expected)
    for name, values in expected.items():  # row by row, since a far row's interval dwarfs the others
        assert (np.abs(outputs[name] - values) <= 1e-3 * (upper - lower) + 1e-9).all(), name
    return outputs


@pytest.mark.parametrize("options", [{}, {"n_networks": 1}, {"loss": "tweedie"}])
def test_intervals_with_their_skew_floor_and_widening(path, options):
    frame, target = table(700)
    targets = np.stack([np.exp(target).clip(1) - 1, np.abs(target)], axis=1)
    regressor = DropoutRegressor(**TINY | options).fit(frame, targets)
    rows = new_rows()
    rows.loc[13, "size"] = -40
    outputs = assert_intervals_agree(regressor, rows, path)
    assert outputs["lower"].min() == 0
    assert outputs["upper"][6, 0] > 100 * np.median(outputs["upper"][:, 0])


def test_recipes_count_by_their_weights(path, monkeypatch):
    recipes = [Recipe(style, style, hidden_layer_sizes=5) for style in ("hats", "steps", "plain")]

    def effort_for(given, *_):
        return presets.Effort([recipe.under(given) for recipe in recipes], 3, selects_models=False)

    monkeypatch.setattr(presets, "effort_for", effort_for)
    frame, target = table()
    regressor = DropoutRegressor(**TINY).fit(frame, target)
    fold_ensembles = []
    for recipe, weight in zip(list(recipes), (0.6, 0.3, 0.1), strict=True):
        recipes[:] = [recipe]
        (fold_ensemble,) = DropoutRegressor(**TINY).fit(frame, target).fitted_.ensemble.fold_ensembles
        fold_ensembles.append(dataclasses.replace(fold_ensemble, weight=weight))
    ensemble = Ensemble(regressor.fitted_.numbers, fold_ensembles, shift=np.array([0.5, 0]))
    regressor.fitted_ = dataclasses.replace(regressor.fitted_, ensemble=ensemble)
    assert_intervals_agree(regressor, new_rows(), path)


def test_dates_are_given_as_seconds(path):
    hours = np.random.default_rng(0).integers(-24 * 900, 24 * 900, 400)
    frame = pd.DataFrame({"when": pd.Series(hours.astype("M8[h]").astype("M8[s]")).mask(hours % 11 == 0)})
    regressor = DropoutRegressor(**TINY).fit(frame, np.sin(hours))
    far = np.array(["1600-02-29T23:59:59", "1900-03-01", "2000-02-29", "2400-12-31T12"], "M8[s]")
    assert_intervals_agree(regressor, pd.concat([frame, pd.DataFrame({"when": far})]), path)


def test_days_in_the_year_have_their_flags(path):
    frame = pd.DataFrame({"when": pd.date_range("2020-01-01", "2024-12-31")})
    regressor = DropoutRegressor(**TINY).fit(frame, np.sin(np.arange(len(frame))))
    assert_intervals_agree(regressor, pd.DataFrame({"when": pd.date_range("1899-12-01", periods=400)}), path)


@pytest.mark.parametrize("form", [np.float32, pd.DataFrame])
def test_a_sentinel_counts_as_in_predict(path, form):
    rows = form(np.where((y == 0)[:, None] & (np.arange(7) == 2), -999, X))
    rows = rows.rename(columns="x{}".format) if form is pd.DataFrame else rows
    regressor = DropoutRegressor(**TINY).fit(rows, y)
    assert_intervals_agree(regressor, rows, path)


@pytest.mark.parametrize("style", ["hats", "steps", "plain"])
def test_indicators_of_distant_values(path, monkeypatch, style):
    monkeypatch.setattr(Recipe, "style", Style(style))
    rows = X.astype(np.float32)
    rows[:, 2] = np.resize([-123.4, 88, 77, np.nan, *X[:6, 2]], len(X))
    rows[::3, 5] = 543.2
    regressor = DropoutRegressor(**TINY).fit(rows, y)
    assert regressor.fitted_.ensemble.fold_ensembles[0].encoder.blocks[0].sentinel_columns.tolist() == [
        2,
        2,
        2,
        5,
    ]
    rows[:6, 2] = -123.4, -60, 40, 80, 87, 1000
    assert_intervals_agree(regressor, rows, path)


def test_a_file_of_format_1_keeps_its_calibration(path):
    regressor = load(Path(__file__).parents[1] / "fixtures" / "v1" / "cli-comma.safetensors")
    specs = regressor.schema_.columns
    rows = {s.name: np.resize(s.levels, 9) if s.levels else np.arange(9.0) for s in specs if s.kind != "date"}
    rows |= {s.name: pd.date_range("2024-01-01", periods=9) for s in specs if s.kind == "date"}
    assert regressor.fitted_.calibration.anchors is None
    assert_intervals_agree(regressor, pd.DataFrame(rows), path)


def test_intervals_and_blocks_that_cannot_be_exported(path, monkeypatch):
    regressor = DropoutRegressor(**TINY).fit(*table())
    for model, coverage, words in [
        (Model([nn.Linear(7, 2)]), 0.9, "plain Model"),
        (DropoutClassifier(**TINY).fit(X, y), 0.9, "classifier"),
        (DropoutRegressor(**TINY).partial_fit(X, y), 0.9, "not calibrated"),
        (regressor, 0.999, "Too few rows"),
        (regressor, 0, "coverage"),
    ]:
        with pytest.raises(ValueError, match=words):
            export_onnx(model, path, coverage=coverage)
    monkeypatch.setattr(CategoryBlock, "exported", Block.exported)
    with pytest.raises(ValueError, match=r"\['colour', 'grade'\] are encoded as 'categories'"):
        export_onnx(regressor, path)
    regressor.schema_.columns[2] = Text("colour")
    with pytest.raises(ValueError, match=r"text columns \['colour'\]"):
        export_onnx(regressor, path)
    assert not path.exists()


WIDE = X.astype(np.float64)
WORDS = np.array(["a", "b", "c"])[y]


@pytest.mark.parametrize(
    ("data", "inputs"),
    [
        (X, {"X": "float"}),
        (WIDE + 1e9, {"X": "double"}),
        ((WIDE[:, :1] + 3) * 1e-60, {"X": "double"}),
        (normal(70, 120), {"X": "float"}),
        (np.ones((70, 2), np.float32), {"X": "float"}),
        (sparse.csr_array(np.where(X > 2, np.nan, X.clip(0) * (np.arange(7) != 2))), {"X": "float"}),
        (pd.DataFrame({"a": np.ones(70)}), {"a": "double"}),
        (pd.DataFrame({"prediction": WORDS}), {"prediction": "string"}),
        (pd.DataFrame({"Unsqueeze/1": y > 0}), {"Unsqueeze/1": "double"}),
    ],
)
def test_kinds_of_input(path, data, inputs):
    regressor = DropoutRegressor(**TINY).fit(data, y)
    run = exported(regressor, path)
    assert run.inputs == {name: f"tensor({kind})" for name, kind in inputs.items()}
    (output,) = run(data.toarray() if sparse.issparse(data) else data).values()
    assert_close(output, regressor.predict(data), 1e-4)


def test_refusals_name_their_cause_and_leave_the_file(path, monkeypatch):
    path.write_bytes(b"before")
    plain = Model([nn.Linear(7, 2)])
    for model, samples, error, words in [
        (Model([nn.ReLU(), nn.Residual([Chain([])])]), 0, ValueError, r"1\.block\.0 \(Chain\)"),
        (Model([nn.Linear(7, 2), nn.Linear(3, 2)]), 0, ValueError, "takes 3 columns"),
        (Model([nn.Dropout()]), 2, ValueError, "width"),
        (plain, 2, ValueError, "no dropout"),
        (plain, -1, ValueError, "samples"),
        (DropoutRegressor(**TINY).fit(pd.DataFrame({"": y}), y), 0, ValueError, "name ''"),
        (DropoutRegressor(), 0, NotFittedError, "fit"),
        (make_pipeline(DropoutRegressor()), 0, TypeError, "Pipeline"),
    ]:
        with pytest.raises(error, match=words):
            export_onnx(model, path, samples)
    with plain.ablate(0, units=[1]), pytest.raises(ValueError, match="ablated"):
        export_onnx(plain, path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        export_onnx(plain, path)
    assert path.read_bytes() == b"before"


def test_a_graph_too_large_is_refused_before_protobuf_meets_it(path, monkeypatch):
    monkeypatch.setattr("thinned.export.graph._MAX_BYTES", 400)
    export_onnx(Model([nn.Linear(9, 10)]), path)
    with pytest.raises(ValueError, match="holds 440 bytes"):
        export_onnx(Model([nn.Linear(10, 10)]), path)


def test_a_layer_norm_after_a_skip_connection_far_from_zero(path):
    """onnxruntime has a fused kernel for this pair."""
    model = Model([nn.Residual(nn.Tanh()), nn.LayerNorm(7)])
    assert_agree(exported(model, path)(X + 100), output=model.predict(X + 100))
