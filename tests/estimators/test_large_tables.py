"""A large table is held once, and what is learned from a sample of it is what all its rows would give."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting import blending, splits
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.training import Trained
from thinned.estimators.inspection import background, importance
from thinned.estimators.uncertainty import familiarity
from thinned.tabular.columns.cells import Cells
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import NumberBlock, Style, coarsening
from thinned.tabular.options import choices_of
from thinned.tabular.schema import Schema

TINY = {"hidden_layer_sizes": (4,), "max_iter": 1, "random_state": 0, "n_jobs": 1}


def peak_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def untrained(trainer, jobs):
    """It stands in for `Trainer.run`, so that only the stages around training are measured."""
    outputs = trainer.task.outputs
    return [Trained(job.member, np.full((len(job.fold.held_out), outputs), 0.5), []) for job in jobs]


@pytest.mark.parametrize(
    ("kind", "dtype", "copies"), [(DropoutRegressor, "f8", 0), (DropoutClassifier, "f4", 1)]
)
def test_the_stages_around_training_make_no_further_copy(kind, dtype, copies, monkeypatch):
    # With smaller samples, a small table shows what grows with the rows.
    monkeypatch.setattr(splits, "SAMPLE_ROWS", 2000)
    monkeypatch.setattr(familiarity, "_CELLS", 50_000)
    monkeypatch.setattr(importance, "_CELLS", 5000)
    monkeypatch.setattr(background, "_MAX_ROWS", 200)
    monkeypatch.setattr(Trainer, "run", untrained)
    X = np.random.default_rng(0).integers(3, size=(40_000, 40)).astype(dtype)
    X[::7, 3] = np.nan
    X[::9, 4] = -999
    X.flags.writeable = False
    y = (X[:, 0] > 0).astype(int)
    kind(**TINY).fit(X[:100], y[:100])  # This loads the kernels.
    assert peak_of(lambda: kind(**TINY).fit(X, y)) < (copies + 0.9) * 8 * X.size


def test_predict_and_explain_take_little_beyond_their_results():
    X = np.random.default_rng(0).integers(3, size=(50_000, 20)).astype(float)
    model = DropoutRegressor(**TINY, n_networks=1).fit(X[:300], X[:300, 0])
    model.explain(X[:300])
    assert peak_of(lambda: model.predict(X)) < 0.8 * X.nbytes
    # The table as it is read, and the values and the data of the result, each have the rows' size.
    assert peak_of(lambda: model.explain(X[:8000])) < 4 * X[:8000].nbytes


def test_values_share_an_array_only_while_reading_changes_nothing():
    X = np.random.default_rng(0).standard_normal((50, 3))
    assert Schema.learn(X)[1].numbers is X
    X[:, 1] = 7
    X[0, 2] = -999
    X.flags.writeable = False
    expected = X * [1, 0, 1]
    expected[0, 2] = np.nan
    for given in (X, np.asfortranarray(X), pd.DataFrame(X)):
        schema, values = Schema.learn(given, {"missing": ["-999"]})
        for numbers in (values.numbers, schema.read(given).numbers):
            assert numbers.flags.c_contiguous
            assert_array_equal(numbers, expected)


def test_a_sample_of_a_column_gives_its_scale_and_knots_and_keeps_its_rare_cells(monkeypatch):
    column = np.random.default_rng(0).lognormal(size=100_000)
    column[:6] = -999, -999, -9999, -9999, np.nan, 1e6
    schema, values = Schema.learn(column[:, None])

    def learned():
        return NumberBlock.learn({0: schema.columns[0]}, values, Style())

    distinct, counts = coarsening.value_counts(column)
    assert len(distinct) < 1.01 * coarsening.MAX_DISTINCT
    assert distinct[counts > 1].tolist() == [-9999, -999] and distinct[-1] == 1e6
    sampled = learned()
    monkeypatch.setattr(coarsening, "MAX_DISTINCT", len(column))
    whole = learned()
    assert sampled.flagged.tolist() == [0]
    assert_array_equal(sampled.sentinels, whole.sentinels)
    assert_allclose([sampled.centres, sampled.scales], [whole.centres, whole.scales], rtol=0.06)
    assert_allclose(sampled.knots[8:-8], whole.knots[8:-8], rtol=0.02)
    assert not np.isin(sampled.knots, column).any()


def test_a_sample_of_sorted_rows_gives_the_blend_of_all(monkeypatch):
    monkeypatch.setattr(splits, "SAMPLE_ROWS", 2000)
    rows = np.arange(20_000)
    errors = [1.0 * (rows < 5000), 1.0 * (rows >= 5000)]
    weights = blending.final(errors, rows, lambda _: lambda blend: np.mean(blend**2))
    assert weights.tolist() == [0.75, 0.25]


@pytest.mark.parametrize(("common", "kind"), [("{}", "number"), ("2020-01-05", "date"), ("none", "category")])
def test_a_column_of_many_names_still_gets_the_kind_of_most_rows(common, kind):
    names = ["".join(chr(97 + int(digit)) for digit in f"{k:05}") for k in range(500)]
    cells = Cells("x", np.array(names + [common.format(k) for k in range(600)], object))
    assert ColumnSpec.of(cells, choices_of(None)).kind == kind
