"""Under time order, intervals widen with the horizon as fast as the errors did."""

import numpy as np
import pandas as pd
import pytest

from thinned import DropoutRegressor
from thinned.estimators.uncertainty.extrapolation import Novelty, reach_that_adds
from thinned.tabular.parsed import Values

MONTHS = pd.DataFrame({"month": pd.date_range("2000-01-01", periods=264, freq="MS")})
MIN_COVERAGE = 0.75  # Of 24 points, right 90% intervals cover less in under 1% of all draws.
STEPS = np.arange(264)
STEADY = 3 * np.sin(STEPS * np.pi / 6) + np.random.default_rng(0).normal(0, 0.5, 264)


def forecast(y, n_networks=5):
    """Whether each of the last 24 months is covered, and its interval's width."""
    model = DropoutRegressor(32, max_iter=60, learning_rate_init=0.01, n_networks=n_networks, random_state=0)
    model.fit(MONTHS[:-24], y[:-24], times=STEPS[:-24])
    low, high = model.predict_interval(MONTHS[-24:]).T
    return (low <= y[-24:]) & (y[-24:] <= high), high - low


def test_intervals_fan_out_for_a_series_that_runs_away():
    is_covered, widths = forecast(STEADY + (STEPS / 50) ** 2)
    assert is_covered.mean() >= MIN_COVERAGE
    assert widths[12:].mean() > 1.2 * widths[:12].mean()


def test_intervals_stay_narrow_for_a_steady_series():
    is_covered, widths = forecast(STEADY)
    assert is_covered.mean() >= MIN_COVERAGE
    assert widths[12:].mean() < 1.6 * (2 * 1.645 * 0.5)


def test_a_single_fold_still_gives_intervals():
    assert forecast(STEADY, n_networks=1)[0].mean() >= MIN_COVERAGE


@pytest.mark.parametrize("extra", [0.0, 0.01, 7.0])
def test_a_reach_adds_what_it_was_asked_to(extra):
    deviation = np.array([[0.4]])
    zero, one, none = np.zeros(1, int), np.ones(1), np.zeros(0, int)
    novelty = Novelty(zero, zero > 0, zero > 0, zero, zero, one, one[:, None], none, none)
    beyond = Values(reach_that_adds(np.array([[extra]]), deviation))
    assert novelty.widened(deviation, beyond) == pytest.approx(deviation + extra)
