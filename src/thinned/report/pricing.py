"""Compute the metrics of a Poisson, gamma or Tweedie fit, whose targets are often rates per exposure."""

import numpy as np
from scipy import special

from thinned.kernels.matrix import Array

_MIN_RATE = 1e-15  # This share of the largest target keeps the deviance of a prediction of 0 finite.


def deviances(truth: Array, predicted: Array, power: float) -> Array:
    """Return each row's Tweedie deviance. scikit-learn gives only the mean, which has no standard error."""
    unit = truth.max() or 1.0
    y = truth / unit
    rates = np.maximum(predicted / unit, _MIN_RATE)
    # Box and Cox's transform gives the logarithm where an exponent is 0. A target of 0 has no first term.
    first = y * (special.boxcox(np.where(y > 0, y, 1), 1 - power) - special.boxcox(rates, 1 - power))
    second = special.boxcox(y, 2 - power) - special.boxcox(rates, 2 - power)
    return np.asarray(2 * (first - second) * unit ** (2 - power))


def lorenz_curve(truth: Array, predicted: Array, weights: Array) -> tuple[Array, Array]:
    """Return the cumulative shares of the weight and of the actual total, from the lowest prediction up.

    Rows with equal predictions make one step, so that their order in the table plays no part.
    """
    steps = np.unique(predicted, return_inverse=True)[1]
    exposure = np.append(0, np.bincount(steps, weights).cumsum())
    total = np.append(0, np.bincount(steps, weights * truth).cumsum())
    return exposure / exposure[-1], total / total[-1]


def gini(truth: Array, predicted: Array, weights: Array) -> float:
    """Return twice the area between the diagonal and the Lorenz curve. It is not normalised."""
    exposure, total = lorenz_curve(truth, predicted, weights)
    return float(1 - 2 * np.trapezoid(total, exposure))


def total_ratio(truth: Array, predicted: Array, weights: Array) -> float:
    """Return the predicted total over the actual one."""
    return float(np.average(predicted, weights=weights) / np.average(truth, weights=weights))
