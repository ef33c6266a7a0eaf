"""How fast a regression's errors grow with the time since its last training row.

The out-of-fold errors do not tell. They lie just after each fold's training rows, and they also chose the
epoch and the blend, which biases them much since neighbouring errors are alike. So each fold's networks
also forecast the rows of all later folds, which took no part in their training.
"""

import dataclasses

import numpy as np
from scipy import special

from thinned.estimators.ensemble import Ensemble
from thinned.estimators.fitted import Fitted, spread_of
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.uncertainty.conformal import Quantiles
from thinned.estimators.uncertainty.extrapolation import Novelty, reach_that_adds
from thinned.kernels.matrix import Array
from thinned.tabular.encoding.coarsening import replacements

_COVERAGE = 0.9  # The intervals are widened until they cover this share of those forecasts.
_MIN_ROWS = 10  # Fewer held-out rows give no interval of that coverage.
_MAX_ROWS = 1000  # Each fold's networks forecast at most so many.


def _distances(trainer: Trainer, column: int, k: int, rows: Array) -> Array:
    """Return how far those rows lie above all the training rows of fold `k`, in that column."""
    numbers = trainer.rows.values.numbers[:, column]
    return np.asarray(numbers[rows] - np.fmax.reduce(numbers[trainer.folds[k].train]))


def _clock(trainer: Trainer, novelty: Novelty) -> int | None:
    """Return the index among `novelty.columns` of the one that best tracks time, if any rises with it."""
    shares = np.zeros(len(novelty.columns))
    for index in np.flatnonzero(np.isfinite(novelty.spread)):
        for k, fold in enumerate(trainer.folds):
            is_beyond = _distances(trainer, novelty.columns[index], k, fold.held_out) > 0
            shares[index] += is_beyond.mean() / len(trainer.folds)
    return int(shares.argmax()) if shares.max(initial=0) > 0.5 else None


def _networks_of_fold(trainer: Trainer, ensemble: Ensemble, k: int) -> Ensemble:
    """Return one fold's networks, with the target statistics of its training rows alone."""
    fold_ensembles = []
    for each in ensemble.fold_ensembles:
        encoder = trainer.cross_fitter.after(each.encoder, trainer.folds[k].train)
        fold_ensembles.append(dataclasses.replace(each, encoder=encoder, members=[each.members[k]]))
    return dataclasses.replace(ensemble, fold_ensembles=fold_ensembles)


def _needed_reach(trainer: Trainer, ensemble: Ensemble, calibration: Quantiles, rows: Array) -> Array:
    """Return, for each row and target, the least reach at which the interval covers the truth."""
    spread = spread_of(ensemble, trainer.rows.values.take(rows), calibration.samples)
    noise, model = spread.variances(calibration.weights)
    deviations = np.sqrt(noise + model)
    low = calibration.at((1 - _COVERAGE) / 2, spread.mean, deviations)
    high = calibration.at((1 + _COVERAGE) / 2, spread.mean, deviations)
    targets = trainer.rows.targets[rows]
    misses = np.maximum(low - targets, targets - high).clip(0)
    return reach_that_adds(misses / special.ndtri((1 + _COVERAGE) / 2), deviations)


def measured(trainer: Trainer, ensemble: Ensemble, fitted: Fitted) -> Novelty | None:
    """Return `fitted.novelty` with a widening beyond the last time, measured on the folds' `ensemble`."""
    novelty = fitted.novelty
    calibration = fitted.calibration
    if novelty is None or not isinstance(calibration, Quantiles) or len(calibration.scores) < _MIN_ROWS:
        return novelty
    clock = _clock(trainer, novelty)
    if clock is None:
        return novelty
    column = novelty.columns[clock]
    importance = novelty.importance[clock]
    rates = []
    for k, fold in enumerate(trainer.folds):
        rows = np.setdiff1d(trainer.held_out_rows, fold.held_out)
        rows = rows[(_distances(trainer, column, k, rows) > 0) & (trainer.rows.weights_of(rows) > 0)]
        rows = rows[:: len(rows) // _MAX_ROWS + 1]
        if len(rows):
            reach = _needed_reach(trainer, _networks_of_fold(trainer, ensemble, k), calibration, rows)
            reach_in_unit = reach / _distances(trainer, column, k, rows)[:, None]
            rates.append(reach_in_unit[:, importance > 0] / importance[importance > 0])
    if not rates:  # A single fold has no later one.
        return novelty
    rate = np.quantile(np.concatenate(rates), _COVERAGE, axis=0).max()
    # The range now ends at the last time, which is coarsened as every cell in a file is.
    times = trainer.rows.values.numbers[:, column]
    high = novelty.high.copy()
    high[clock] = replacements(*np.unique(times[times <= high[clock]], return_counts=True))[-1]
    # A reach is the importance times the distance over the spread, so the spread carries the rate.
    spread = novelty.spread.copy()
    spread[clock] = 1 / rate if rate else np.inf
    return novelty._replace(high=high, spread=spread)
