"""A new kind of column is one class, which then works everywhere."""

import io
import ipaddress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import thinned
from onnx_runs import runner
from thinned.cli import app
from thinned.tabular.columns.kinds import Category, Number, Ordered
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.schema import Schema

RANDOM = np.random.default_rng(0)
NUMBERS = (10 << 24) + RANDOM.permutation(1 << 16)[:300]
HOSTS = [str(ipaddress.IPv4Address(int(number))) for number in NUMBERS]
X = pd.DataFrame({"host": [None, *HOSTS[1:]], "load": RANDOM.normal(size=300).round(2)})
Y = (NUMBERS % (1 << 16)) / 10_000 + X.load.to_numpy() / 4
QUICK = {"effort": "quick", "random_state": 0}


@pytest.fixture(autouse=True)
def address(monkeypatch):
    monkeypatch.setattr(ColumnSpec, "BY_KIND", dict(ColumnSpec.BY_KIND))  # other tests do not get the kind

    class Address(Ordered):
        kind = "address"

        def parsed(self, cells):
            return [int(ipaddress.IPv4Address(w)) if w.count(".") == 3 else np.nan for w in cells.words]

        def spelled(self, values):
            return [str(ipaddress.IPv4Address(int(value))) for value in values]

    return Address


def test_a_new_kind_is_fitted_saved_explained_reported_and_refused_by_onnx(tmp_path):
    model = thinned.DropoutRegressor(**QUICK).fit(X, Y)
    assert model.columns_.iloc[0].tolist() == ["host", "address", "addresses, 1 missing"]
    # The same column as plain numbers is the reference.
    as_numbers = X.assign(host=[np.nan, *NUMBERS[1:]])
    twin = thinned.DropoutRegressor(**QUICK).fit(as_numbers, Y)
    model.save(tmp_path / "model")
    loaded = thinned.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X, return_std=True), twin.predict(as_numbers, return_std=True))
    assert_array_equal(loaded.predict_familiarity(X), twin.predict_familiarity(as_numbers))
    assert loaded.predict_familiarity(X[:1].assign(host="192.168.0.1")) < 0.02
    explanation = loaded.explain(X[:5])
    assert explanation.data[:, 0].tolist() == [None, *HOSTS[1:5]]
    assert_array_equal(explanation.values, twin.explain(as_numbers[:5]).values)
    with pytest.raises(ValueError, match=r"'host' holds addresses, but row 0 has '10\.0\.1'"):
        loaded.predict(X[:1].assign(host="10.0.1"))

    thinned.report.write_fit(model, X, Y, tmp_path / "page.html")
    assert f" to {HOSTS[NUMBERS.argmax()]}" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(ValueError, match=r"address columns \['host'\] cannot be exported"):
        thinned.export_onnx(model, tmp_path / "model.onnx")

    del ColumnSpec.BY_KIND["address"]
    with pytest.raises(ValueError, match=r"model: A column is of the kind 'address'\. Import its class"):
        thinned.load(tmp_path / "model")


def test_the_commands_read_a_new_kind_from_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=Y).to_csv("hosts.csv", index=False)
    for command in (
        "fit hosts.csv --target y --effort quick --out model",
        "predict model hosts.csv",
    ):
        done = CliRunner().invoke(app, command.split())
        assert done.exit_code == 0, done.output
    model = thinned.load("model")
    assert model.schema_.summary().equals(Schema.learn(X.astype({"load": str}))[0].summary())
    assert_allclose(pd.read_csv(io.StringIO(done.stdout)).iloc[:, 0], model.predict(X), rtol=1e-5)


def test_a_kind_that_reads_its_cells_in_onnx_is_exported(address, tmp_path):
    def exported(self, declare):
        parts = declare(object).op("StringSplit", outputs=2, delimiter=".").cast(np.float64)
        return parts.op("MatMul", 256.0 ** np.arange(3, -1, -1))

    address.exported = exported
    model = thinned.DropoutRegressor(**QUICK).fit(X[1:], Y[1:])
    thinned.export_onnx(model, tmp_path / "model.onnx")
    run = runner(tmp_path / "model.onnx")
    assert run.inputs == {"host": "tensor(string)", "load": "tensor(double)"}
    assert_allclose(run(X[1:20])["prediction"].ravel(), model.predict(X[1:20]), atol=1e-4)


@pytest.mark.parametrize("parent", [Number, Category])
def test_a_subclass_precedes_its_parent_and_does_not_inherit_its_onnx_input(parent):
    child = type("Child", (parent,), {"kind": "child"})
    (spec,) = Schema.learn(np.array([[1.5], [2.5]] * 3 if parent is Number else [["a"], ["b"]] * 3))[
        0
    ].columns
    assert type(spec) is child
    assert not spec.is_exportable


@pytest.mark.parametrize(
    ("parent", "attributes", "message"),
    [
        (Number, {}, "`kind` of its own"),
        (Number, {"kind": "date"}, "`kind` of its own"),
        (Ordered, {"kind": "new"}, r"methods \['parsed', 'spelled'\]"),
        (Number, {"kind": "new", "is_text": True}, "one of is_ordered"),
    ],
)
def test_an_unfinished_kind_is_refused_where_it_is_defined(parent, attributes, message):
    with pytest.raises(TypeError, match=message):
        type("New", (parent,), attributes)
