"""`feature_importances_` and their standard errors, on tables whose true columns are known."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.feature_selection import SelectFromModel

import thinned
from thinned import DropoutClassifier, DropoutRegressor

SMALL = {"hidden_layer_sizes": (32, 32), "max_iter": 25, "n_networks": 3, "random_state": 0}


def test_columns_of_noise_rank_last():
    X = np.random.default_rng(0).normal(size=(600, 20))
    selector = SelectFromModel(DropoutRegressor(**SMALL), threshold=0, max_features=3)
    assert selector.fit(X, 2 * X[:, 0] + X[:, 1] * X[:, 2]).get_support()[:3].all()
    model = selector.estimator_
    assert (model.feature_importances_ > 3 * model.feature_importances_std_).tolist() == [1] * 3 + [0] * 17


def test_the_true_columns_of_a_wide_table_rank_first():
    X = np.random.default_rng(4).normal(size=(1500, 400))
    model = DropoutRegressor(**SMALL | {"max_iter": 12}).fit(X, X[:, 100:120].sum(axis=1))
    assert set(np.argsort(model.feature_importances_)[-20:]) == set(range(100, 120))


def test_related_columns_of_a_small_table_share_alike_under_any_seed():
    random = np.random.default_rng(1)
    X = random.normal(size=(200, 1)) + 0.5 * random.normal(size=(200, 6))
    y = X.mean(axis=1) + random.normal(0, 0.4, 200)
    for seed in range(3):
        importances = DropoutRegressor(**SMALL | {"random_state": seed}).fit(X, y).feature_importances_
        assert_allclose(importances / importances.sum(), 1 / 6, atol=0.12)


def test_a_rare_event_gets_the_rises_of_its_true_probabilities():
    random = np.random.default_rng(2)
    X = random.normal(size=(20_000, 4))
    slopes = np.array([1.0, 0.6, 0, 0])
    scores = X @ slopes - 5
    truth = special.expit(scores)[:, None]
    shuffled = special.expit(scores[:, None] + slopes * (X[::-1] - X))
    rises = (special.rel_entr(truth, shuffled) + special.rel_entr(1 - truth, 1 - shuffled)).mean(axis=0)
    model = DropoutClassifier(**SMALL | {"max_iter": 8}).fit(X, random.random(20_000) < truth[:, 0])
    assert_allclose(model.feature_importances_, rises, rtol=0.2, atol=1e-3)
    assert (model.feature_importances_std_[:2] < rises[:2] / 3).all()


def test_a_column_counts_by_the_weight_of_the_rows_where_it_acts():
    X = np.random.default_rng(3).normal(size=(1500, 3))
    X[:, 2] = X[:, 2] > 0
    y = np.where(X[:, 2], X[:, 0], X[:, 1])
    model = DropoutRegressor(**SMALL).fit(X, y, sample_weight=1 + 3 * X[:, 2])
    assert_allclose(model.feature_importances_[:2], [2 * 0.8, 2 * 0.2], atol=0.2)  # Unweighted, both are 1.


def test_the_targets_correct_what_an_overfitted_network_expects_of_noise():
    random = np.random.default_rng(4)
    X = random.normal(size=(600, 8))
    settings = SMALL | {"max_iter": 80, "learning_rate_init": 0.01, "dropout": 0, "early_stopping": False}
    model = DropoutRegressor(**settings).fit(X, random.normal(size=600))
    # For the squared error, the expected rise is the mean square of the change in the predictions.
    expected = model.fitted_.novelty.importance**2
    assert 0 <= model.feature_importances_.min() <= model.feature_importances_.mean() < expected.mean() / 3


def test_older_files_have_no_standard_errors():
    fixtures = Path(__file__).parents[2] / "fixtures"
    model = thinned.load(fixtures / "v2" / "blend.safetensors")
    assert np.isnan(model.feature_importances_std_).tolist() == [True] * model.n_features_in_
    with pytest.raises(AttributeError, match="held-out rows"):
        _ = thinned.load(fixtures / "v1" / "frame.safetensors").feature_importances_std_
