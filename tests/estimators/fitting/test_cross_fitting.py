"""Target statistics learn every category that repeats, and never see the target of a row that they encode."""

import numpy as np
import pandas as pd
import pytest

from helpers import assert_close
from onnx_runs import runner
from thinned import DropoutClassifier, DropoutRegressor, export_onnx, load
from thinned.estimators import targets as tasks
from thinned.estimators.fitting import splits
from thinned.estimators.fitting.cross_fitting import CrossFitter
from thinned.estimators.fitting.rows import Rows
from thinned.tabular.encoding import StatisticsBlock
from thinned.tabular.parsed import Values

SMALL = {"hidden_layer_sizes": (32,), "n_networks": 2, "max_iter": 6, "learning_rate_init": 0.02}
SMALL |= {"dropout": 0.0, "random_state": 0, "n_jobs": 1}
OLD, NEW = slice(6000), slice(6000, None)


def shops(effect, levels=1200, rows=7500):
    """A frame, targets with noise of 0.5, and the codes. Few shops have enough rows for a flag."""
    rng = np.random.default_rng(0)
    codes = rng.integers(levels, size=rows)
    X = pd.DataFrame({"shop": [f"shop{k}" for k in codes], "size": rng.normal(size=rows)})
    return X, effect * rng.normal(size=levels)[codes] + rng.normal(0, 0.5, rows), codes


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X[NEW]) - y[NEW]) ** 2))


def block_of(model):
    blocks = model.fitted_.ensemble.fold_ensembles[0].encoder.blocks
    return next(block for block in blocks if isinstance(block, StatisticsBlock))


def naive_effects(codes, y, w):
    """The shrunk effect of each level with two rows, the mean, and the standard deviation."""
    members = {k: codes == k for k in set(codes) if k >= 0 and (codes == k).sum() > 1}
    total = {k: w[rows].sum() for k, rows in members.items()}
    means = {k: np.average(y[rows], weights=w[rows]) for k, rows in members.items()}
    squares = sum(w[rows] @ (y[rows] - means[k]) ** 2 for k, rows in members.items())
    within = squares / sum(rows.sum() - 1 for rows in members.values())
    used = np.any(list(members.values()), axis=0)
    mean = np.average(y[used], weights=w[used])
    excess = sum(total[k] * (means[k] - mean) ** 2 for k in members) - (len(members) - 1) * within
    between = excess / (w[used].sum() - sum(each**2 for each in total.values()) / w[used].sum())
    effects = {k: (means[k] - mean) * total[k] / (total[k] + within / between) for k in members}
    return effects, mean, np.sqrt(np.average((y[used] - mean) ** 2, weights=w[used]))


@pytest.mark.parametrize("log_link", [False, True])
@pytest.mark.parametrize("batches", [1, 4])
def test_the_statistics_are_those_of_a_naive_twin(log_link, batches):
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 60, size=200)
    y = rng.gamma(2, size=61)[codes] + rng.random(200)
    w = rng.uniform(0.2, 3, 200)
    block = StatisticsBlock.empty([0], 1, log_link)
    for rows in np.split(np.arange(200), batches):
        block = block.updated(codes[rows, None], y[rows, None], w[rows])
    effects, mean, spread = naive_effects(codes, y, w)
    expected = np.zeros((63, 2))
    for k, effect in effects.items():
        expected[k + 1, 0] = np.log(1 + effect / mean) if log_link else 2 * np.arcsinh(effect / spread)
        expected[k + 1, 1] = np.log1p((codes == k).sum()) / 4
    assert_close(block.inputs(np.arange(-1, 62)[:, None]), expected, 1e-5)


def test_backfitting_takes_one_columns_effect_out_of_the_other():
    rng = np.random.default_rng(0)
    codes = rng.integers([50, 400], size=(2000, 2))
    y = 3 * rng.normal(size=50)[codes[:, 0]] + (truth := rng.normal(size=400))[codes[:, 1]]
    block = StatisticsBlock.empty([0, 1], 1, False).updated(codes, y[:, None], np.ones(2000))
    assert np.corrcoef(block.inputs(codes)[:, 2], truth[codes[:, 1]])[0, 1] > 0.97  # Plain means give 0.6.


@pytest.mark.parametrize("together", ["nothing", "groups", "times"])
def test_no_input_depends_on_its_own_target_or_on_a_held_out_one(together):
    rng = np.random.default_rng(0)
    codes = rng.integers(20, size=(300, 2))
    y = (codes.sum(axis=1) + rng.normal(size=300))[:, None]
    labels = np.arange(300) // 10
    units = {"groups": splits.units_of(labels), "times": splits.units_of(None, labels)}.get(together)
    weights = np.where(np.arange(300) == 50, 0, rng.uniform(1, 2, 300))

    def inputs(changed):
        targets = y + 5 * np.isin(np.arange(300), changed)[:, None]
        rows = Rows(Values(codes.astype(float)), targets, weights, units)
        fitter = CrossFitter(tasks.regression(y), rows, slice(None))
        return fitter.entries(StatisticsBlock.empty([0, 1], 1, False), np.arange(250)).values

    before = inputs([])
    np.testing.assert_array_equal(inputs([50, *range(250, 300)]), before)
    is_same = (inputs([7]) == before).all(axis=1)
    assert is_same[7]
    assert is_same.sum() == 50  # These rows are its part.
    assert is_same[:10].all() == (together != "nothing")
    assert is_same[:50].all() == (together == "times")


@pytest.mark.parametrize("options", [{}, {"n_networks": 1}, {"scoring": "r2"}])
def test_random_codes_gain_nothing_out_of_fold(options):
    X, y, _ = shops(effect=0, levels=2500)
    model = DropoutRegressor(**SMALL | options).fit(X[OLD], y[OLD])
    assert model.recipes_["held_out_loss"].min() > 0.97
    assert (model.feature_importances_ <= 3 * model.feature_importances_std_).all()
    assert rmse(model, X, y) < 0.51


@pytest.mark.parametrize("scheme", ["random", "one network", "groups", "times"])
def test_intervals_keep_their_coverage_and_scores_are_honest(scheme):
    X, y, codes = shops(effect=1, levels=2000)
    arguments = {"times": np.arange(6000)} if scheme == "times" else {}
    if scheme == "groups":  # Then the new rows are those of new shops.
        order = np.argsort(codes, kind="stable")
        X, y, arguments = X.iloc[order], y[order], {"groups": codes[order][OLD]}
    options = {"n_networks": 1, "scoring": "r2"} if scheme == "one network" else {}
    model = DropoutRegressor(**SMALL | options).fit(X[OLD], y[OLD], **arguments)
    low, high = model.predict_interval(X[NEW], coverage=0.9).T
    assert 0.87 < np.mean((low <= y[NEW]) & (y[NEW] <= high)) < 0.95
    if scheme == "one network":
        assert max(model.fitted_.ensemble.members[0].scores) < model.score(X[NEW], y[NEW]) + 0.03
    if scheme == "groups":  # Inputs that never trained must not move the predictions for known shops.
        assert not model.fitted_.ensemble.members[0].first_weights[:, -2:].any()


def test_every_category_is_learned_explained_saved_and_exported(tmp_path):
    X, y, _ = shops(effect=1)
    X.loc[0, "shop"] = X.loc[6000, "shop"] = "only once"
    Y = np.stack([y, X["size"]], axis=1)
    model = DropoutRegressor(**SMALL).fit(X[OLD], Y[OLD])
    predictions = model.predict(X[NEW])
    assert np.sqrt(np.mean((predictions[:, 0] - y[NEW]) ** 2)) < 0.65  # It is 1.12 without the shops.
    explanation = model.explain(X[NEW][:50])
    assert_close(explanation.values.sum(axis=1) + explanation.base_values, predictions[:50], 1e-3)
    assert explanation.values[:, 0, 0].std() > 5 * explanation.values[:, 1, 0].std()
    model.save(tmp_path / "model")
    assert b"only once" not in (tmp_path / "model").read_bytes()
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X[NEW]), predictions)
    export_onnx(model, tmp_path / "model.onnx")
    assert_close(runner(tmp_path / "model.onnx")(X[NEW][:50])["prediction"], predictions[:50], 1e-4)


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_classes_have_a_bounded_number_of_statistics_that_are_saved(classes, tmp_path):
    X, _, codes = shops(effect=0)
    model = DropoutClassifier(**SMALL).fit(X[OLD], codes[OLD] % classes)
    assert block_of(model).width == {2: 2, 3: 4, 20: 9}[classes]
    assert model.score(X[NEW], codes[NEW] % classes) > 0.93
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X[NEW]), model.predict_proba(X[NEW]))


def test_partial_fit_learns_a_column_that_grows(tmp_path):
    X, y, codes = shops(effect=1)
    model = DropoutRegressor(**SMALL).partial_fit(X[codes < 50], y[codes < 50])
    for rows in (slice(3000), slice(3000, 6000)):
        model.partial_fit(X[rows], y[rows])
    assert rmse(model, X, y) < 0.75
    model.partial_fit(pd.DataFrame({"shop": ["new"] * 40, "size": 0.0}), y[:40], np.arange(40) < 2)
    model.partial_fit(pd.DataFrame({"shop": ["newer"], "size": 0.0}), [1.0])
    model.partial_fit(pd.DataFrame({"shop": ["newer"], "size": 0.0}), [2.0])
    assert block_of(model).counts[-2:].tolist() == [2, 1]
    model.save(tmp_path / "model")
    assert not block_of(load(tmp_path / "model")).means[-1].any()  # It would be one row's target.


def test_a_second_epoch_of_partial_fit_does_not_count_its_rows_again():
    X, y, _ = shops(effect=0.1, levels=2500)
    model = DropoutRegressor(**SMALL)
    for rows in [slice(3000), slice(3000, 6000)] * 3:
        model.partial_fit(X[rows], y[rows])
    assert 3000 < block_of(model).counts.sum() <= 6000


def test_a_warm_start_keeps_the_levels_that_its_rows_lack():
    X, y, _ = shops(effect=1)
    model = DropoutRegressor(**SMALL, warm_start=True).fit(X[OLD], y[OLD])
    counts = block_of(model).counts
    model.set_params(max_iter=1, learning_rate_init=1e-3).fit(X[:500], y[:500])
    np.testing.assert_array_equal(block_of(model).counts, counts)
    assert rmse(model, X, y) < 0.65
