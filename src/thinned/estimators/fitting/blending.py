"""Weights for recipes, from their out-of-fold predictions."""

from collections.abc import Callable, Sequence

import numpy as np

from thinned.kernels.matrix import Array

_ROUNDS = 20
_SMALLEST_SHARE = 0.09
_PARTS = 3


def greedy(predictions: Sequence[Array], loss: Callable[[Array], float], rounds: int = _ROUNDS) -> Array:
    """Shares that sum to 1. Each round adds the recipe that helps the mean most (Caruana et al. 2004)."""
    counts = np.zeros(len(predictions))
    total = np.zeros_like(predictions[0])
    for chosen in range(1, (rounds if len(predictions) > 1 else 1) + 1):
        best = int(np.argmin([loss((total + each) / chosen) for each in predictions]))
        counts[best] += 1
        total += predictions[best]
    return np.asarray(counts / counts.sum())


def final(predictions: Sequence[Array], loss: Callable[[Array], float]) -> Array:
    """Without the shares that are too small to be worth their networks' time in every prediction."""
    shares = greedy(predictions, loss)
    shares[shares < min(_SMALLEST_SHARE, shares.max())] = 0
    return np.asarray(shares / shares.sum())


def blend_unseen(
    predictions: Sequence[Array], rows: Array, loss_on: Callable[[Array], Callable[[Array], float]]
) -> Array:
    """Each row's predictions under weights that other rows chose, so that blending flatters no score."""
    blend = predictions[0].copy()
    for part in range(_PARTS if len(predictions) > 1 else 0):
        is_own = rows % _PARTS == part
        others = ~is_own if (~is_own).any() else is_own
        weights = greedy([each[others] for each in predictions], loss_on(rows[others]), _ROUNDS // 2)
        blend[is_own] = sum(weight * each[is_own] for weight, each in zip(weights, predictions, strict=True))
    return blend
