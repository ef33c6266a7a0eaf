"""Weights for recipes, from their out-of-fold predictions."""

from collections.abc import Callable, Sequence

import numpy as np

from thinned.estimators.fitting import splits
from thinned.kernels.matrix import Array

_ROUNDS = 20
_SMALLEST_SHARE = 0.09
_PARTS = 3

LossOn = Callable[[Array], Callable[[Array], float]]  # For some rows, it gives the loss of their predictions.


def greedy(predictions: Sequence[Array], loss: Callable[[Array], float], rounds: int = _ROUNDS) -> Array:
    """Return weights that sum to 1, by greedy ensemble selection (Caruana et al. 2004)."""
    if len(predictions) == 1:
        return np.ones(1)
    counts = np.zeros(len(predictions))
    total = np.zeros_like(predictions[0])
    for chosen in range(1, rounds + 1):
        best = int(np.argmin([loss((total + each) / chosen) for each in predictions]))
        counts[best] += 1
        total += predictions[best]
    return np.asarray(counts / counts.sum())


def _weights_on(
    predictions: Sequence[Array], rows: Array, loss_on: LossOn, among: Array, rounds: int
) -> Array:
    """Return the greedy weights for the predictions at the indices `among`, or a sample of those."""
    among = among[splits.sample(len(among))]
    return greedy([each.take(among, axis=0) for each in predictions], loss_on(rows[among]), rounds)


def final(predictions: Sequence[Array], rows: Array, loss_on: LossOn) -> Array:
    """Return the blending weights, without those too small to justify their networks' prediction time."""
    shares = _weights_on(predictions, rows, loss_on, np.arange(len(rows)), _ROUNDS)
    shares[shares < min(_SMALLEST_SHARE, shares.max())] = 0
    return np.asarray(shares / shares.sum())


def blend_unseen(predictions: Sequence[Array], rows: Array, loss_on: LossOn) -> Array:
    """Blend each row's predictions by weights that other rows chose, so that no score is optimistic."""
    blend = predictions[0].copy()
    for part in range(_PARTS if len(predictions) > 1 else 0):
        is_own = rows % _PARTS == part
        others = np.flatnonzero(~is_own if (~is_own).any() else is_own)
        weights = _weights_on(predictions, rows, loss_on, others, _ROUNDS // 2)
        own = np.flatnonzero(is_own)
        blend[own] = sum(
            weight * each.take(own, axis=0) for weight, each in zip(weights, predictions, strict=True)
        )
    return blend
