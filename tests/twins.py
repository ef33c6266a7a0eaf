"""The masks of the kinds of dropout in float64, from `reference.Generator`'s plain loop."""

import math
import statistics

import numpy as np

import reference


def draws(generator, shape):
    return np.reshape([generator.rand() for _ in range(math.prod(shape))], shape).astype(np.int64)


def uniform(generator, shape):
    return ((draws(generator, shape) >> 9) + 0.5) / 2**23


def gaussian(generator, shape, p):
    return np.vectorize(statistics.NormalDist(1, math.sqrt(p / (1 - p))).inv_cdf)(uniform(generator, shape))


def concrete(u, logit, temperature):
    return reference.sigmoid((np.log((1 - u) / u) - logit) / temperature) / reference.sigmoid(-logit)


def connections(generator, rows, n_in, n_out, p):
    """(rows, n_out, n_in), true for kept weights."""
    anchors = draws(generator, (rows, n_out, 1)) * n_in >> 32
    kept = draws(generator, (rows, n_in, n_out)) / 2**32 < 1 - p * n_in / (n_in - 1)
    return kept.transpose(0, 2, 1) | (anchors == np.arange(n_in))
