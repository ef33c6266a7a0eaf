"""Calibration on rows that a network never trained on."""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize

from thinned.kernels.matrix import Array
from thinned.settings import number


class Uncertainty(NamedTuple):
    """`noise` lies in the data, and more rows would not remove it. `model` is the networks' own doubt.

    For a regressor they are standard deviations, and their squares add up to that of `total`. For a
    classifier they are entropies in nats, and add up to `total`.
    """

    noise: Array
    model: Array
    total: Array


def threshold(sorted_scores: Array | None, coverage: float) -> Array:
    """The split-conformal quantile: the score that a new row stays within at that rate."""
    coverage = number("coverage", coverage, 0, 1, exclude=[0, 1])
    if sorted_scores is None:
        raise ValueError(
            "This estimator is not calibrated: it may have trained on every row that it was given. "
            "Call calibrate(X, y) with rows that it has not seen."
        )
    rank = math.ceil((len(sorted_scores) + 1) * coverage - 1e-9)
    if rank > len(sorted_scores):
        raise ValueError(
            f"Too few rows were held out for a coverage of {coverage:g}: there are {len(sorted_scores)}, "
            f"and it takes {math.ceil(coverage / (1 - coverage) - 1e-9)}. Ask for less, or fit or "
            "calibrate on more rows."
        )
    return np.asarray(sorted_scores[max(rank, 1) - 1])


def variance_weights(parts: Array, squared_errors: Array) -> Array:
    """The positive weights on the columns of `parts` whose sum is the likeliest variance of the errors."""
    sizes, error_size = parts.mean(axis=0) + 1e-30, squared_errors.mean() + 1e-30
    shares, errors = parts / sizes, squared_errors / error_size

    def loss(weights: Array) -> tuple[float, Array]:
        variance = shares @ weights
        slopes = (1 - errors / variance) / variance
        return np.mean(np.log(variance) + errors / variance), slopes @ shares / len(errors)

    start = np.full(parts.shape[1], 1 / parts.shape[1])
    best = optimize.minimize(loss, start, jac=True, bounds=[(1e-3, 100)] * len(start), method="L-BFGS-B")
    return best.x * error_size / sizes  # type: ignore[no-any-return]
