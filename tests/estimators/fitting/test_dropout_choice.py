"""Model selection chooses among no, light and heavy dropout, and says what it chose."""

import dataclasses

import numpy as np
import pytest

from thinned import DropoutRegressor
from thinned.estimators.fitting import presets
from thinned.report.choice import dropout_lines


@pytest.fixture(autouse=True)
def one_encoding(monkeypatch):
    family = [r for r in presets.EFFORTS["standard"].recipes if r.name in ("fine", "steps", "guarded")]
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort(family, 1))


def fitted(X, y, **settings):
    model = DropoutRegressor(n_networks=1, validation_fraction=0.5, random_state=0, **settings).fit(X, y)
    return model, model.recipes_.set_index("recipe")


def test_a_table_without_noise_gets_no_dropout_and_the_gain_is_that_of_the_first_fold():
    X = np.random.default_rng(0).uniform(-2, 2, (1000, 2))
    model, recipes = fitted(X, np.sin(2 * X[:, 0]) * X[:, 1])
    assert model.dropout_ == 0
    assert recipes["input_dropout"].to_dict() == {"fine": 0, "steps": 0, "guarded": 0.15}
    gains = 1 - recipes["held_out_loss"] / recipes.loc["fine", "held_out_loss"]
    assert recipes["dropout_gain"].dropna().to_dict() == pytest.approx(gains.drop("fine").to_dict())
    chosen, gain = dropout_lines(model.fitted_.tried)
    assert "none in 'fine' (100%)" in chosen
    assert f"'steps' had {-gains['steps']:.1%} higher loss" in gain


def test_heavy_dropout_is_chosen_where_it_does_best_unless_the_user_sets_a_rate(monkeypatch):
    family = presets.EFFORTS["standard"].recipes
    idle = [r if r.name == "guarded" else dataclasses.replace(r, learning_rate_init=0.0) for r in family]
    monkeypatch.setitem(presets.EFFORTS, "standard", presets.Effort(idle, 1))
    X = np.random.default_rng(0).normal(size=(300, 6))
    model, recipes = fitted(X, X.sum(axis=1))
    assert recipes.loc["guarded", "dropout_gain"] > 0.5
    chosen, gain = dropout_lines(model.fitted_.tried)
    assert "0.15 on hidden units and 0.15 on the input in 'guarded'" in chosen and "lower loss" in gain
    model, recipes = fitted(X, X.sum(axis=1), dropout=0.0, max_iter=2)
    assert not recipes["input_dropout"].any() and recipes["dropout_gain"].isna().all()
    assert all(member.model.consistency == 0 for member in model.members_)
