"""A fit on noise is drawn back to a constant."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_squared_error

from thinned import DropoutClassifier, DropoutRegressor
from thinned.estimators.fitting import shrinkage

RANDOM = np.random.default_rng(0)
WORDS = ["red", "green", "blue", "quick", "slow", "cat", "dog", "runs", "sleeps", "eats", "late", "good"]
TABLE = pd.DataFrame({"note": [" ".join(RANDOM.choice(WORDS, 7)) for _ in range(960)]})
TABLE["size"] = RANDOM.normal(size=960)
NOISE = RANDOM.normal(size=(960, 2))
RASH = {"hidden_layer_sizes": 32, "learning_rate_init": 0.2, "max_iter": 2, "random_state": 0}
CASES = {
    "numbers": (DropoutRegressor, {}, NOISE[:, 0]),
    "rates": (DropoutRegressor, {"loss": "gamma"}, 5 + NOISE[:, 0]),
    "classes": (DropoutClassifier, {}, NOISE[:, 0] > 0.5),
    "labels": (DropoutClassifier, {}, NOISE > 0.5),
}


def loss(y, predictions):
    if y.dtype == bool:
        return log_loss(y.ravel(), (predictions[:, 1] if y.ndim == 1 else predictions).ravel())
    return mean_squared_error(y, predictions)


def excesses(kind, settings, y):
    """The loss over a constant's, on the held-out rows and on new ones, as the mean of three seeds."""
    return np.mean([excesses_at(kind, settings | {"random_state": seed}, y) for seed in range(3)], axis=0)


def excesses_at(kind, settings, y):
    fitted = kind(**RASH | settings).fit(TABLE[:160], y[:160])
    new = getattr(fitted, "predict_proba", fitted.predict)(TABLE[160:])
    return [
        loss(truth, own) / loss(truth, np.full_like(own, y[:160].mean()))
        for truth, own in [(y[:160], fitted.held_out_predictions_), (y[160:], new)]
    ]


@pytest.mark.parametrize("case", CASES)
def test_a_blend_is_not_clearly_worse_than_a_constant(case, monkeypatch):
    held_out, new = excesses(*CASES[case])
    monkeypatch.setattr(shrinkage, "towards_constant", lambda trainer, trials, held_out: held_out)
    held_out_before, new_before = excesses(*CASES[case])
    assert held_out < 1.03 < held_out_before
    assert new < min(1.01, new_before)


@pytest.mark.parametrize("case", CASES)
def test_held_out_predictions_are_those_of_the_shrunk_networks(case):
    kind, settings, y = CASES[case]
    fitted = kind(**RASH, **settings, cv=[(np.arange(160), np.arange(160, 960))]).fit(TABLE, y)
    own = getattr(fitted, "predict_proba", fitted.predict)(TABLE[160:])
    assert fitted.held_out_predictions_[160:] == pytest.approx(own, abs=1e-4)
