"""Cross-fitted stopping against a plain loop over the epochs."""

import numpy as np
import pytest

from helpers import normal
from thinned import Model, nn
from thinned.estimators import targets
from thinned.estimators.fitting import stopping


class Impure(nn.Module):
    def forward(self, x):
        return x


@pytest.mark.parametrize("last", [nn.Identity, Impure])
def test_each_row_is_predicted_by_the_epoch_that_was_best_for_the_other_parts(last, monkeypatch):
    monkeypatch.setattr(stopping, "_WAITING_OUTPUTS", 500)  # The epochs are compared in several runs.
    X = normal(23, 5)
    y = np.arange(23) % 3
    weights = np.linspace(0.5, 2, 23)
    task = targets.classification(y)
    model = Model([nn.Linear(5, 3), last()])
    model.compile(loss=task.loss())
    cross_fitted = stopping.CrossFittedStopping(task, model, X, y, weights)
    by_epoch = []
    for epoch in range(30):
        model.layers[0].weight.data = normal(3, 5, seed=epoch + 1)
        assert cross_fitted.evaluate() == model.evaluate(X, y, weights)
        by_epoch.append(task.predictions(model.predict(X)))

    losses = np.array([task.row_losses(each, y) * weights for each in by_epoch])
    parts = np.arange(23) % 4
    best = [losses[:, parts != part].sum(axis=1).argmin() for part in parts]
    assert len(set(best)) > 1
    expected = [by_epoch[epoch][row] for row, epoch in enumerate(best)]
    np.testing.assert_array_equal(cross_fitted.predictions(), expected)
