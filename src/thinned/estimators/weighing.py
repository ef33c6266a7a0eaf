"""Weights for recipes, from their held-out predictions."""

from collections.abc import Callable, Sequence

import numpy as np

from thinned.kernels.matrix import Array

_ROUNDS = 20


def greedy(predictions: Sequence[Array], loss: Callable[[Array], float]) -> Array:
    """Shares that sum to 1. Each round adds the recipe that helps the mean most (Caruana et al. 2004)."""
    counts = np.zeros(len(predictions))
    total = np.zeros_like(predictions[0])
    for chosen in range(1, (_ROUNDS if len(predictions) > 1 else 1) + 1):
        best = int(np.argmin([loss((total + each) / chosen) for each in predictions]))
        counts[best] += 1
        total += predictions[best]
    return np.asarray(counts / counts.sum())
