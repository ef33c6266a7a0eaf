"""`explain`, `feature_importances_` and `held_out_predictions_`, against what is known to be true."""

import dataclasses
import itertools
import json
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LinearRegression
from sklearn.metrics import roc_auc_score

import thinned
from fixtures import recorded
from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.ensemble import Ensemble
from thinned.estimators.fitting.recipes import ACTIVATIONS, KINDS
from thinned.estimators.inspection import attribution
from thinned.estimators.inspection import background as references

SMALL = {"hidden_layer_sizes": (32, 32), "max_iter": 25, "n_networks": 3, "random_state": 0}
BRIEF = SMALL | {"hidden_layer_sizes": (8, 8), "max_iter": 2, "n_networks": 2}
X = np.random.default_rng(0).normal(size=(600, 4))
Y = 2 * X[:, 0] + X[:, 1] * X[:, 2]


def prediction(model, rows):
    return model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)


def shapley(model, rows, background):
    """By their definition: what a column adds to the mean prediction, over all orders of the columns."""
    columns = rows.shape[1]
    payoffs = {}
    for known in itertools.product([False, True], repeat=columns):
        mixed = prediction(model, np.where(known, rows[:, None], background).reshape(-1, columns))
        payoffs[known] = mixed.reshape(len(rows), len(background), *mixed.shape[1:]).mean(axis=1)
    values = [0] * columns
    for order in itertools.permutations(range(columns)):
        for step, column in enumerate(order):
            before, after = (tuple(k in order[:end] for k in range(columns)) for end in (step, step + 1))
            values[column] += (payoffs[after] - payoffs[before]) / math.factorial(columns)
    return np.stack(values, axis=1)


def distance(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


@pytest.fixture
def unsettled(monkeypatch):
    """Nothing is shared out afterwards, so the sums are the rule's own, from the references' predictions."""
    monkeypatch.setattr(attribution, "_distribute_residual", lambda *_: None)
    monkeypatch.setattr(references, "mean_prediction", lambda *_: None)


def assert_adds_up(model, rows, tolerance=1e-4, **options):
    explanation = model.explain(rows, **options)
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert totals.shape == prediction(model, rows).shape
    assert_allclose(totals, prediction(model, rows), rtol=tolerance, atol=tolerance)
    return explanation


@pytest.fixture(scope="module")
def mixed():
    """A table, each column's true part in its target, and a regressor."""
    random = np.random.default_rng(1)
    rows = 1500
    days = random.integers(0, 1000, rows)
    moods = random.choice(["superb", "awful"], rows)
    words = random.choice(["the", "room", "was", "very", "quiet", "near", "old", "town"], (rows, 7))
    table = pd.DataFrame(
        {
            "curved": random.uniform(-2, 2, rows),
            "gappy": np.where(random.random(rows) < 0.3, np.nan, random.normal(size=rows)),
            "kind": random.choice(["a", "b", "c"], rows),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "review": [" ".join([*own, mood]) for own, mood in zip(words, moods, strict=True)],
            "noise": random.normal(size=rows),
            "constant": 1,
        }
    )
    parts = [
        table.curved**2,
        table.gappy.fillna(2),
        table.kind.map({"a": -1, "b": 0, "c": 2}),
        days / 300,
        2.0 * (moods == "superb"),
    ]
    parts = np.stack(parts, axis=1).astype(float)
    return table, parts - parts.mean(axis=0), DropoutRegressor(**SMALL).fit(table, parts.sum(axis=1))


def test_each_kind_of_column_gets_its_true_part(mixed):
    table, parts, model = mixed
    assert model.columns_["kind"].tolist()[2:5] == ["category", "date", "text"]
    explanation = assert_adds_up(model, table, 1e-12)
    assert explanation.feature_names == list(table)
    for column in range(5):
        assert distance(explanation.values[:, column], parts[:, column]) < 0.25
    assert explanation.values[:, 5].std() < 0.1
    assert not explanation.values[:, 6].any()


def test_data_are_the_cells_in_the_order_of_training(mixed):
    table, _, model = mixed
    explanation = model.explain(table.iloc[:20, ::-1])
    assert_array_equal(explanation.values, model.explain(table[:20]).values)
    assert_array_equal(explanation.data[:, :2].astype(float), table.iloc[:20, :2])
    assert explanation.data[:, 2].tolist() == table.kind[:20].tolist()
    assert explanation.data[:, 3].tolist() == table.day[:20].dt.strftime("%Y-%m-%d").tolist()
    assert explanation.data[:, 4].tolist() == table.review[:20].tolist()


def test_a_row_is_explained_alike_in_any_batch(mixed):
    table, _, model = mixed
    assert_allclose(model.explain(table[700:701]).values[0], model.explain(table).values[700], atol=1e-4)


def test_a_saved_or_pickled_model_explains_alike(mixed, tmp_path):
    table, _, model = mixed
    model.save(tmp_path / "model", weights_only=True)
    for other in thinned.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(other.explain(table[:9]).values, model.explain(table[:9]).values)
        assert_array_equal(other.feature_importances_std_, model.feature_importances_std_)


def test_it_is_near_exact_shapley_values():
    model = DropoutRegressor(**SMALL).fit(X, Y)
    assert distance(model.explain(X[:20]).values, shapley(model, X[:20], X)) < 0.15


@pytest.mark.parametrize("edges", [[0], [-1, 1]])
def test_probabilities_are_near_exact_shapley_values(edges):
    model = DropoutClassifier(**SMALL).fit(X, np.digitize(Y, edges))
    explanation = model.explain(X[:20])
    assert distance(explanation.values, shapley(model, X[:20], X)) < 0.3
    assert_allclose(explanation.values.sum(axis=2), 0, atol=1e-5)
    assert explanation.output_names == [str(label) for label in model.classes_]


def test_without_interactions_it_is_exact(unsettled):
    model = DropoutRegressor(**BRIEF, activation="identity").fit(X, Y)
    assert_allclose(model.explain(X[:5]).values, shapley(model, X[:5], X), atol=0.01)  # groups of 37 and 38
    assert_allclose(model.explain(X[:5], X[8:16]).values, shapley(model, X[:5], X[8:16]), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [{"activation": name} for name in ACTIVATIONS]
    + [{"dropout_kind": kind, "input_dropout": 0.1} for kind in KINDS]
    + [{"hidden_layer_sizes": ()}, {"hidden_layer_sizes": (8, 6, 4)}],
    ids=str,
)
def test_the_rule_adds_up_in_any_network(settings, unsettled):
    assert_adds_up(DropoutRegressor(**BRIEF | settings).fit(X[:100], Y[:100]), X[100:200])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DropoutClassifier(**BRIEF), Y > 0),
        (DropoutClassifier(**BRIEF), np.arange(600) % 20),
        (DropoutClassifier(**BRIEF), X[:, :2] > 0),
        (DropoutRegressor(**BRIEF), X[:, :2] * [1, 50]),
        (DropoutRegressor(**BRIEF), Y[:, None]),
        (DropoutRegressor(**BRIEF, loss="poisson"), np.exp(X[:, 0]).round()),
    ],
)
def test_the_rule_adds_up_for_any_target(model, y, unsettled):
    assert_adds_up(model.fit(X, y), np.vstack([X[:50], 1e6 * X[:5], np.full((1, 4), np.nan)]))


def test_the_rule_adds_up_over_fold_ensembles_with_their_own_encoders(unsettled):
    model = DropoutClassifier(**BRIEF).fit(X, Y > 0)
    other = DropoutClassifier(**SMALL).fit(X[:200].round(), Y[:200] > 1)
    pairs = zip((model, other), (0.3, 0.7), strict=True)
    fold_ensembles = [
        dataclasses.replace(own.fitted_.ensemble.fold_ensembles[0], weight=weight) for own, weight in pairs
    ]
    assert fold_ensembles[0].encoder.width != fold_ensembles[1].encoder.width
    model.fitted_ = dataclasses.replace(
        model.fitted_, ensemble=Ensemble(model.fitted_.classes, fold_ensembles)
    )
    assert_adds_up(model, X[:50], background=X)


def test_a_sparse_row_is_classified_for_the_same_reasons_in_any_batch():
    rows = sparse.csr_array(np.where(X > 0, X, 0))
    model = DropoutClassifier(**BRIEF).fit(rows, Y > 0)
    alone = [model.explain(rows[[k]]).values[0] for k in range(10)]
    assert_allclose(alone, model.explain(rows).values[:10], atol=1e-5)


def test_a_prediction_at_its_floor_adds_up():
    model = DropoutRegressor(**SMALL).fit(X, Y.clip(0))
    assert (model.predict(X) == 0).any()
    assert_adds_up(model, X, 1e-12)


def test_a_sparse_row_is_compared_with_an_empty_one(unsettled):
    rows = sparse.csr_array(np.where(X > 0.3, X, 0))
    model = DropoutRegressor(**BRIEF).fit(rows, Y)
    explanation = assert_adds_up(model, rows)
    assert_array_equal(explanation.values != 0, X > 0.3)
    assert_array_equal(explanation.data, rows.toarray())
    assert_adds_up(model, sparse.csr_array((2, 4)))
    assert_adds_up(model, rows, background=rows[:50])


def test_too_large_an_explanation_is_refused():
    rows = sparse.csr_array((X[:, 0], (np.arange(600), np.arange(600) % 3)), (600, 10**7))
    with pytest.raises(ValueError, match="fewer rows"):
        DropoutRegressor(**BRIEF).fit(rows, Y).explain(rows)


@pytest.mark.parametrize("rows", [10, 19, 45, 160])
def test_each_saved_reference_is_the_mean_of_many_rows(rows):
    owners = pd.DataFrame({"owner": [f"owner {k}" for k in range(rows)]})
    model = DropoutRegressor(**BRIEF).fit(pd.concat([owners, owners]), np.arange(2.0 * rows))
    flags = model.fitted_.ensemble.fold_ensembles[0].encoder.blocks[0].width  # Target statistics may follow.
    assert 0 < model.fitted_.references[0][:, :flags].max() <= 2 / references.SMALLEST_GROUP + 1e-6


def test_with_nothing_to_compare_with_it_asks_for_a_background(unsettled):
    with pytest.raises(NotFittedError):
        DropoutRegressor().explain(X)
    further = DropoutRegressor(**BRIEF).fit(X, Y).partial_fit(X, Y)
    for model in further, DropoutRegressor(**BRIEF).fit(X[:9], Y[:9]):
        with pytest.raises(ValueError, match="background=rows"):
            model.explain(X)
        explanation = assert_adds_up(model, X[:9], background=X[:1])
        assert_allclose(explanation.base_values, model.predict(X[:1])[0], atol=1e-5)


def test_a_file_of_format_1_explains_with_a_background(unsettled):
    path = Path(__file__).parents[2] / "fixtures" / "v1" / "frame.safetensors"
    rows = recorded.rows_of(json.loads(path.with_suffix(".json").read_text()))
    model = thinned.load(path)
    with pytest.raises(ValueError, match="format 1"):
        model.explain(rows)
    assert_adds_up(model, rows, background=rows)


@pytest.mark.filterwarnings("ignore:All-NaN")  # the cells of the column that is left out
def test_shap_draws_it(mixed):
    shap = pytest.importorskip("shap")
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    table, _, model = mixed
    explanation = model.explain(table[:60]).to_shap()
    classes = (
        DropoutClassifier(**BRIEF).fit(table, table.kind.replace("c", "b")).explain(table[:60]).to_shap()
    )
    for plot, part in [
        (shap.plots.waterfall, explanation[0]),
        (shap.plots.beeswarm, explanation),
        (shap.plots.bar, explanation),
        (shap.plots.heatmap, explanation),
        (shap.plots.scatter, explanation[:, "curved"]),
        (shap.plots.waterfall, classes[0, :, 1]),
        (shap.plots.beeswarm, classes[:, :, "b"]),
    ]:
        plot(part, show=False)
        axes = pyplot.gcf().axes[0]
        assert "curved" in axes.get_xlabel() + str(axes.get_yticklabels())
        pyplot.close("all")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (DropoutClassifier(**SMALL | {"max_iter": 8}), np.digitize(Y, [2, 3])),
        (DropoutRegressor(**BRIEF, loss="poisson"), np.exp(X[:, 0]).round()),
        (DropoutRegressor(**BRIEF), X[:, :2].clip(0)),
    ],
)
def test_the_base_value_is_the_backgrounds_mean_prediction(model, y):
    explanation = assert_adds_up(model.fit(X, y), X[:5], 1e-12)
    assert_allclose(explanation.base_values[0], prediction(model, X).mean(axis=0), rtol=1e-12)
    many = np.random.default_rng(5).normal(1, 2, (20_000, 4))
    explanation = assert_adds_up(model, X[:5], 1e-12, background=many)
    assert_allclose(explanation.base_values[0], prediction(model, many).mean(axis=0), rtol=1e-12)


def test_a_row_that_equals_its_only_reference_adds_up():
    rows = np.array([[-1.0, 5], [0, 5], [1, 5]] * 5)
    model = DropoutRegressor(**BRIEF).fit(rows, rows[:, 0] ** 2)
    (reference,) = model.fitted_.references
    same = references.with_background(model.fitted_, model.schema_.read(rows[1:2])).references
    assert reference.shape == same[0].shape
    model.fitted_ = dataclasses.replace(model.fitted_, references=same)
    assert not assert_adds_up(model, rows, 1e-12).values[:, 1].any()


def test_partial_dependence_finds_the_true_parts(mixed):
    table, _, model = mixed
    numbers = partial_dependence(model, table[:50], ["curved"], custom_values={"curved": [0.0, 1.5]})
    assert_allclose(np.diff(numbers.average[0]), 2.25, atol=0.4)
    kinds = partial_dependence(model, table[:50], ["kind"], categorical_features=["kind"])
    assert_allclose(np.diff(kinds.average[0]), [1, 2], atol=0.3)


def test_each_kind_of_column_gets_its_true_importance(mixed):
    _, parts, model = mixed
    variances = parts.var(axis=0) / parts.sum(axis=1).var()
    assert_allclose(model.feature_importances_, [*(2 * variances), 0, 0], rtol=0.25, atol=1e-3)


def test_held_out_predictions_find_wrong_labels():
    is_wrong = np.arange(600) < 20
    labels = (X[:, 0] > 0) ^ is_wrong
    out_of_fold = DropoutClassifier(**SMALL).fit(X, labels).held_out_predictions_
    assert roc_auc_score(is_wrong, -out_of_fold[np.arange(600), labels.astype(int)]) > 0.95


def test_held_out_predictions_stack_without_a_leak():
    noise = np.random.default_rng(3).normal(size=600)
    model = DropoutRegressor(**SMALL, early_stopping=False, dropout=0).fit(X, noise)
    seen, unseen = model.predict(X)[:, None], model.held_out_predictions_[:, None]
    assert LinearRegression().fit(seen, noise).score(seen, noise) > 0.1
    assert LinearRegression().fit(unseen, noise).score(unseen, noise) < 0.02
