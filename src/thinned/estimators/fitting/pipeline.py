"""What a fit does, from top to bottom.

A recipe is an encoding, a network and its training. A `FoldEnsemble` has a recipe's network for each fold.
Each network predicts the rows that its fold holds out. Every score rests on these out-of-fold predictions.

A stage is a function of the plan and of the results of earlier stages. To add one, write such a function
here and call it in `run`. If it applies only to some fits, decide that in `plan.py` and ask the plan. What
prediction needs of its result becomes a field of `Fitted`, with a key in `file_keys.py`. Give it a switch in
`benchmarks/ablation.py`, since a stage stays only if it lowers the loss or the time, or prevents a fault.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from thinned.estimators.ensemble import Ensemble, FoldEnsemble
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting import blending, calibration, drift, refitting, selection
from thinned.estimators.fitting.plan import FitPlan, make_plan
from thinned.estimators.fitting.problem import Problem
from thinned.estimators.fitting.splitting import split
from thinned.estimators.fitting.trainer import OutOfFold, Trial
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.inspection import background, importance
from thinned.estimators.targets import Numbers
from thinned.estimators.uncertainty.extrapolation import Novelty
from thinned.estimators.uncertainty.familiarity import Familiarity


class Blend(NamedTuple):
    """The folds' networks as one ensemble, with its out-of-fold predictions."""

    ensemble: Ensemble
    out_of_fold: OutOfFold


def fit(problem: Problem, pool: WorkerPool) -> Fitted:
    """Split the rows, resolve the mode of the fit into a plan, and run the stages."""
    folds = split(problem)
    plan = make_plan(problem, folds, pool)
    return run(plan)


def run(plan: FitPlan) -> Fitted:
    """Run the stages in order. A study brings its own folds and plan, and starts here."""
    fold_ensembles = select(plan)
    blended = blend(plan, train(plan, fold_ensembles))
    ensemble = refit(plan, blended)
    fitted = dataclasses.replace(
        plan.start,
        ensemble=ensemble,
        tried=[fold_ensemble.record() for fold_ensemble in fold_ensembles] + plan.trainer.given_up,
    )
    fitted = background.with_training_background(fitted, plan.trainer.known_values)
    if not plan.has_unseen_rows:  # A warm start on other rows has nothing honest to measure.
        return fitted
    # These measure the networks from before the refit, since only those have rows that they never saw.
    fitted = calibrate(plan, blended, fitted)
    fitted = inspect(plan, blended, fitted)
    return allow_for_drift(plan, blended, fitted)


def select(plan: FitPlan) -> Sequence[FoldEnsemble]:
    """Try the recipes on the first fold, and keep the promising ones. A warm start brings its own."""
    return plan.fold_ensembles or selection.finalists(plan.trainer, plan.effort)


def train(plan: FitPlan, fold_ensembles: Sequence[FoldEnsemble]) -> list[Trial]:
    """Train each recipe on every fold, whose held-out rows stop the training and are then predicted."""
    return plan.trainer.trials(fold_ensembles)


def blend(plan: FitPlan, trials: Sequence[Trial]) -> Blend:
    """Weight the recipes by their out-of-fold predictions, and take the bias off a regression's mean."""
    trainer = plan.trainer
    weights = blending.final([trial.predictions for trial in trials], trainer.held_out_rows, trainer.loss_on)
    for trial, weight in zip(trials, weights, strict=True):
        trial.fold_ensemble.weight = float(weight)
    fold_ensembles = [trial.fold_ensemble for trial in trials if trial.fold_ensemble.weight]
    out_of_fold = trainer.out_of_fold(trials)
    if not plan.corrects_bias:
        return Blend(Ensemble(trainer.task, fold_ensembles), out_of_fold)
    shift = calibration.bias(trainer, out_of_fold)
    shifted = OutOfFold(out_of_fold.rows, out_of_fold.predictions + shift)
    return Blend(Ensemble(trainer.task, fold_ensembles, shift), shifted)


def refit(plan: FitPlan, blended: Blend) -> Ensemble:
    """Give the ensemble that will predict: copies trained on all rows, if the plan says so."""
    fold_ensembles = refitting.on_all_rows(plan, blended.ensemble.fold_ensembles, blended.out_of_fold)
    return dataclasses.replace(blended.ensemble, fold_ensembles=fold_ensembles)


def calibrate(plan: FitPlan, blended: Blend, fitted: Fitted) -> Fitted:
    """Add the conformal quantiles or sets, and the out-of-fold predictions and folds that they come from."""
    trainer = plan.trainer
    of_folds = dataclasses.replace(fitted, ensemble=blended.ensemble)
    return dataclasses.replace(
        fitted,
        calibration=calibration.out_of_fold(of_folds, trainer, blended.out_of_fold),
        out_of_fold=trainer.by_known_row(blended.out_of_fold),
        folds=plan.reported_folds,
    )


def inspect(plan: FitPlan, blended: Blend, fitted: Fitted) -> Fitted:
    """Add the columns' importances, and what tells an unusual row from an ordinary one."""
    trainer = plan.trainer
    importances = importance.measured(trainer, blended.ensemble.fold_ensembles)
    familiarity = Familiarity.learn(trainer.columns, trainer.rows.values, trainer.known, trainer.folds)
    novelty = None
    if isinstance(trainer.task, Numbers) and trainer.columns:
        changes = trainer.task.means(importances.changes)
        novelty = Novelty.learn(trainer.columns, trainer.known_values, changes)
    return dataclasses.replace(
        fitted,
        importances=importances.losses,
        importance_errors=importances.errors,
        familiarity=familiarity,
        novelty=novelty,
    )


def allow_for_drift(plan: FitPlan, blended: Blend, fitted: Fitted) -> Fitted:
    """Under time order, widen a regression's intervals with the time since the last training row."""
    if not plan.forecasts:
        return fitted
    return dataclasses.replace(fitted, novelty=drift.measured(plan.trainer, blended.ensemble, fitted))
