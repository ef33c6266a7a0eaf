"""The mode of a fit, resolved once. The stages ask the plan, and never the parameters, what applies."""

import dataclasses
import enum
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinned.estimators.ensemble import FoldEnsemble
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting import checksums, incremental, presets
from thinned.estimators.fitting.presets import Effort
from thinned.estimators.fitting.problem import Problem
from thinned.estimators.fitting.recipes import is_auto
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.splitting import Folds, Scheme
from thinned.estimators.fitting.trainer import Trainer
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.targets import Numbers

_NO_RECIPES = Effort((), 0)


class Refit(enum.Enum):
    """Which networks train on all the rows, once the folds have done their work."""

    NONE = enum.auto()  # The folds' networks predict as they are.
    FOLD_NETWORKS = enum.auto()  # They are fine-tuned, since each has yet to see the rows that it held out.
    NEW_NETWORKS = enum.auto()  # Under time order, no fold's network has seen the latest rows.
    EARLIER_NETWORKS = enum.auto()  # Those of a warm start have seen every row, so others took the folds.


@dataclass(frozen=True, kw_only=True)
class FitPlan:
    """All that the stages need: the rows and folds, what to train on them, and which stages apply."""

    start: Fitted  # The stages add their results to it. It has networks only under a warm start.
    trainer: Trainer  # It has the task, the rows and the folds, and trains networks on them.
    scheme: Scheme
    refit: Refit
    effort: Effort = (
        _NO_RECIPES  # Model selection chooses among its recipes, unless `fold_ensembles` are given.
    )
    fold_ensembles: Sequence[FoldEnsemble] = ()  # They train on the folds.
    earlier: Sequence[
        FoldEnsemble
    ] = ()  # Under `Refit.EARLIER_NETWORKS`, each of the fold ensembles stands in for one.
    has_unseen_rows: bool = (
        True  # It is False if the fold ensembles may have trained on held-out rows before.
    )

    @property
    def corrects_bias(self) -> bool:
        """The out-of-fold bias of a mean is that of the folds' networks, and says nothing of others."""
        task = self.trainer.task
        is_mean = isinstance(task, Numbers) and task.estimates_mean
        keeps_fold_networks = self.refit in (Refit.NONE, Refit.FOLD_NETWORKS)
        return is_mean and self.has_unseen_rows and keeps_fold_networks

    @property
    def forecasts(self) -> bool:
        """Whether the folds predict later rows from earlier ones."""
        return self.scheme is Scheme.TIME_ORDER

    @property
    def reported_folds(self) -> Sequence[Fold]:
        """The folds that stay in the result. A validation set holds out no row of X, so it has none."""
        return () if self.scheme is Scheme.VALIDATION_SET else self.trainer.folds


def make_plan(problem: Problem, folds: Folds, pool: WorkerPool) -> FitPlan:
    """Decide what a fit on these folds will do."""
    start = problem.start
    known = slice(len(problem.training.targets))
    columns = start.schema.columns if start.schema else None
    rows = problem.rows._replace(units=folds.units)
    trainer = Trainer(problem.task, columns, rows, folds.folds, start.seed, pool, known, problem.scorer)
    if start.ensemble.fold_ensembles:
        return _warm_plan(problem, folds.scheme, trainer)
    return _fresh_plan(problem, folds.scheme, trainer)


def _fresh_plan(problem: Problem, scheme: Scheme, trainer: Trainer) -> FitPlan:
    effort = presets.effort_for(problem.parameters, trainer.columns or (), trainer.task)
    if scheme is Scheme.TIME_ORDER:
        refit = Refit.NEW_NETWORKS
    elif _may_fine_tune(problem.parameters, trainer):
        refit = Refit.FOLD_NETWORKS
    else:
        refit = Refit.NONE
    if refit is not Refit.FOLD_NETWORKS:  # A later warm start tells from the recipes what their networks saw.
        effort = effort.changed(lambda recipes: [dataclasses.replace(r, fine_tuning=0.0) for r in recipes])
    start = _start(problem, trainer, keeps_folds=scheme is not Scheme.TIME_ORDER)
    return FitPlan(start=start, trainer=trainer, scheme=scheme, refit=refit, effort=effort)


def _warm_plan(problem: Problem, scheme: Scheme, trainer: Trainer) -> FitPlan:
    """Plan a warm start. Held-out rows are unseen only if all earlier training had the same folds."""
    fold_ensembles = problem.start.ensemble.fold_ensembles
    losses_recur = functools.partial(trainer.held_out_before, fold_ensembles)
    has_same_folds = checksums.matches(
        problem.start.folds_checksum, problem.training, trainer.folds, losses_recur
    )
    if not has_same_folds:
        trainer = incremental.with_categories_reopened(trainer)
    fold_ensembles = incremental.carried_on(fold_ensembles, trainer, problem.parameters)
    is_fine_tuned = any(fold_ensemble.recipe.fine_tuning for fold_ensemble in fold_ensembles)
    if scheme is Scheme.TIME_ORDER or (is_fine_tuned and has_same_folds):
        return FitPlan(
            start=_start(problem, trainer, keeps_folds=scheme is not Scheme.TIME_ORDER),
            trainer=trainer,
            scheme=scheme,
            refit=Refit.EARLIER_NETWORKS,
            fold_ensembles=incremental.stand_ins(trainer, fold_ensembles),
            earlier=fold_ensembles,
        )
    if (size := len(fold_ensembles[0].members)) != len(trainer.folds):
        raise ValueError(
            f"warm_start has {size} networks for each recipe, but there are now {len(trainer.folds)} splits. "
            "Keep n_networks and cv as they were, or fit a new estimator."
        )
    return FitPlan(
        start=_start(problem, trainer, keeps_folds=has_same_folds),
        trainer=trainer,
        scheme=scheme,
        refit=Refit.NONE,
        fold_ensembles=fold_ensembles,
        has_unseen_rows=has_same_folds or scheme is Scheme.VALIDATION_SET,
    )


def _may_fine_tune(parameters: Mapping[str, Any], trainer: Trainer) -> bool:
    """Return False if the user has set the length of training, or kept rows from all the networks."""
    has_own_length = not (is_auto(parameters["max_iter"]) and is_auto(parameters["n_iter_no_change"]))
    if has_own_length or parameters["warm_start"] or not parameters["early_stopping"]:
        return False
    is_trained = np.zeros(len(trainer.rows.targets), bool)
    for fold in trainer.folds:
        is_trained[fold.train] = True
    return bool(is_trained.all())


def _start(problem: Problem, trainer: Trainer, keeps_folds: bool) -> Fitted:
    """Return a result with no measurements. Its checksum lets a warm start recognise these folds."""
    earlier = problem.start
    checksum = checksums.checksum_of(problem.training, trainer.folds) if keeps_folds else ""
    return Fitted(earlier.schema, earlier.columns, earlier.ensemble, earlier.seed, folds_checksum=checksum)
