"""Calibration: the bias of a mean, and the conformal quantiles or sets, from rows that were held out."""

import dataclasses

import numpy as np

from thinned.estimators.fitted import Fitted, spread_of
from thinned.estimators.fitting import splits
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.trainer import OutOfFold, Trainer
from thinned.estimators.targets import Classes, Numbers
from thinned.estimators.uncertainty.conformal import MAX_SCORES, Quantiles, Sets, Spread
from thinned.kernels.matrix import Array

_ROWS_FOR_DISAGREEMENT = 1000
_CHANCE_SHARE = 0.1  # The networks have followed all but this share of the noise in the targets' mean.


def bias(trainer: Trainer, out_of_fold: OutOfFold) -> Array:
    """Return the offset that gives the predictions the targets' mean, shrunk by what may be chance."""
    task = trainer.task
    assert isinstance(task, Numbers)
    rows = trainer.rows
    errors = rows.targets[out_of_fold.rows] - task.means(out_of_fold.predictions)
    weights = rows.weights_of(out_of_fold.rows)
    mean = np.average(errors, 0, weights)
    noise = np.sum((weights[:, None] * (errors - mean)) ** 2, axis=0) / weights.sum() ** 2
    return np.append(mean**3 / (mean**2 + _CHANCE_SHARE * noise + 1e-300), np.zeros(len(mean)))


def _is_inlier(rows: Rows, indices: Array) -> Array:
    return rows.weights_of(indices) > 0


def _floors(fitted: Fitted) -> Array:
    task = fitted.numbers
    return np.asarray((task.floor - task.centre) / task.scale)


def on_unseen_rows(fitted: Fitted, rows: Rows) -> Quantiles | Sets:
    """Calibrate on rows that none of its networks has trained on."""
    task = fitted.ensemble.task
    if isinstance(task, Classes):
        return Sets.learn(fitted.in_blocks(fitted.ensemble.predict, rows.values), task.truths(rows.targets))
    indices = np.random.default_rng(fitted.seed).permutation(len(rows.targets))[:MAX_SCORES]
    samples = len(fitted.ensemble.members) == 1  # then only its sub-networks can disagree
    parts = fitted.in_blocks(
        lambda values: np.stack(spread_of(fitted.ensemble, values, samples), axis=1),
        rows.values.take(indices),
    )
    return Quantiles.learn(
        Spread(*parts.swapaxes(0, 1)), rows.targets[indices], _is_inlier(rows, indices), _floors(fitted)
    )


def _as_on_first_fold(fitted: Fitted, trainer: Trainer) -> Fitted:
    """Return it with target statistics that have not seen the rows which the first fold holds out."""
    fold_ensembles = [
        dataclasses.replace(each, encoder=trainer.cross_fitter.after(each.encoder, trainer.folds[0].train))
        for each in fitted.ensemble.fold_ensembles
    ]
    ensemble = dataclasses.replace(fitted.ensemble, fold_ensembles=fold_ensembles)
    return dataclasses.replace(fitted, ensemble=ensemble)


def out_of_fold(fitted: Fitted, trainer: Trainer, out_of_fold: OutOfFold) -> Quantiles | Sets:
    """Calibrate on out-of-fold predictions. The networks of `fitted` are those of the trainer's folds."""
    task = fitted.ensemble.task
    rows = trainer.rows
    if all(np.array_equal(fold.held_out, out_of_fold.rows) for fold in trainer.folds):
        weights = None if rows.weights is None else rows.weights[out_of_fold.rows]
        return on_unseen_rows(
            _as_on_first_fold(fitted, trainer),
            Rows(rows.values.take(out_of_fold.rows), rows.targets[out_of_fold.rows], weights),
        )
    if isinstance(task, Classes):  # A rare class needs all of its rows.
        return Sets.learn(out_of_fold.predictions, task.truths(rows.targets[out_of_fold.rows]))
    assert isinstance(task, Numbers)
    sampled = splits.sample(len(out_of_fold.rows))
    out_of_fold = OutOfFold(out_of_fold.rows[sampled], out_of_fold.predictions[sampled])
    targets = rows.targets[out_of_fold.rows]
    # The networks' disagreement is needed only for its usual size.
    some = rows.values.take(out_of_fold.rows[:: len(targets) // _ROWS_FOR_DISAGREEMENT + 1])
    seen = spread_of(fitted.ensemble, some, samples=False)
    sizes = np.exp(2 * task.log_sizes(out_of_fold.predictions))
    between = sizes * np.median(seen.between / seen.error_size, axis=0)
    spread = Spread(task.means(out_of_fold.predictions), sizes, np.zeros_like(sizes), between)
    # A held-out prediction is already a mean over one network of each fold ensemble.
    surplus = sum(fold_ensemble.weight**2 for fold_ensemble in fitted.ensemble.fold_ensembles)
    return Quantiles.learn(spread, targets, _is_inlier(rows, out_of_fold.rows), _floors(fitted), surplus)
