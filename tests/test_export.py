"""Exported graphs pass the checker, and onnxruntime with all optimisations agrees with thinned."""

import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from every_layer import every_layer, table
from helpers import Chain, assert_close, bits, dataset, normal
from thinned import DropoutClassifier, DropoutRegressor, Model, export_onnx, load, nn, prng
from thinned.estimators.base import SAMPLES

X, y = dataset()
TINY = {"hidden_layer_sizes": (9,), "n_networks": 2, "max_iter": 3, "dropout": 0.3, "random_state": 0}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def exported(model, path, samples=0):
    """A function from an array or a frame to the graph's outputs by name."""
    export_onnx(model, path, samples)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(data):
        feed = {"X": data}
        if isinstance(data, pd.DataFrame):
            kinds = {x.name: object if x.type == "tensor(string)" else float for x in session.get_inputs()}
            feed = {name: data[name].to_numpy(kind) for name, kind in kinds.items()}
        return dict(zip([x.name for x in session.get_outputs()], session.run(None, feed), strict=True))

    run.inputs = {x.name: x.type for x in session.get_inputs()}
    return run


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
    assert kinds - used == {nn.Module, nn.Stochastic}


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
    frame.loc[1:3, "colour"] = ["never seen", "  red", ""]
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
    features = classifier.encoder_.transform(rows)
    logits = np.concatenate([member.sample(features, 5) for member in classifier.members_])
    chances = special.expit(logits) if labels.ndim == 2 else special.softmax(logits, axis=-1)
    assert_agree(exported(classifier, path, 5)(rows), mean=chances.mean(axis=0), spread=chances.std(axis=0))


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
    dated = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=70)})
    plain = Model([nn.Linear(7, 2)])
    for model, samples, error, words in [
        (Model([nn.ReLU(), nn.Residual([Chain([])])]), 0, ValueError, r"1\.block\.0 \(Chain\)"),
        (Model([nn.Linear(7, 2), nn.Linear(3, 2)]), 0, ValueError, "takes 3 columns"),
        (Model([nn.Dropout()]), 2, ValueError, "width"),
        (plain, 2, ValueError, "no dropout"),
        (plain, -1, ValueError, "samples"),
        (DropoutRegressor(**TINY).fit(dated, y), 0, ValueError, "date columns.*day"),
        (DropoutRegressor(**TINY).fit(pd.DataFrame({"": y}), y), 0, ValueError, "name ''"),
        (DropoutRegressor(), 0, NotFittedError, "fit"),
        (make_pipeline(DropoutRegressor()), 0, TypeError, "Pipeline"),
    ]:
        with pytest.raises(error, match=words):
            export_onnx(model, path, samples)
    with plain.ablate(0, units=[1]), pytest.raises(ValueError, match="ablated"):
        export_onnx(plain, path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"pip install 'thinned\[onnx\]'"):
        export_onnx(plain, path)
    assert path.read_bytes() == b"before"


def test_a_graph_too_large_is_refused_before_protobuf_meets_it(path, monkeypatch):
    monkeypatch.setattr("thinned.export.graph._MOST_BYTES", 400)
    export_onnx(Model([nn.Linear(9, 10)]), path)
    with pytest.raises(ValueError, match="holds 440 bytes"):
        export_onnx(Model([nn.Linear(10, 10)]), path)


def test_a_layer_norm_after_a_skip_connection_far_from_zero(path):
    """onnxruntime has a fused kernel for this pair."""
    model = Model([nn.Residual(nn.Tanh()), nn.LayerNorm(7)])
    assert_agree(exported(model, path)(X + 100), output=model.predict(X + 100))
