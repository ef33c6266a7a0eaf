"""What a worker does: train one network on one fold, and measure it."""

from typing import NamedTuple

import numpy as np

from thinned.estimators import efforts, estimator_for, fitting
from thinned.estimators.base import seed_of
from thinned.estimators.crew import Crew, using_threads
from thinned.estimators.ensemble import Ensemble, Team
from thinned.estimators.fitted import Fitted
from thinned.estimators.folds import Fold
from thinned.estimators.recipes import Recipe
from thinned.estimators.tasks import Labels, Numbers
from thinned.estimators.training import Rows, Trainer
from thinned.kernels.matrix import Array
from thinned.studies import measures
from thinned.studies.measures import Curves
from thinned.studies.space import Settings
from thinned.studies.splits import Seen, Split
from thinned.studies.units import Layer, layers_of


class Trial(NamedTuple):
    """The estimator of those settings with one network, `seed` as its `random_state`, and `X_val`."""

    task: str
    settings: Settings
    seed: int

    @property
    def recipe(self) -> Recipe:
        [recipe] = efforts.recipes_for(estimator_for(self.task, **self.settings).get_params())
        return recipe

    def untrained(self, seen: Seen) -> tuple[Trainer, Team]:
        known = seen.training_rows
        fold = Fold(np.arange(known), np.arange(known, len(seen.rows.targets)))
        columns = seen.schema.columns if seen.schema else None
        trainer = Trainer(seen.task, columns, seen.rows, [fold], seed_of(self.seed), Crew(1), slice(known))
        return trainer, trainer.new_team(self.recipe, 0)


class Tested(NamedTuple):
    loss: float
    constant_loss: float
    claims: tuple[Array, Array]  # chances that it gave, and whether each came true
    curves: Curves | None
    layers: list[Layer]


def _fitted(seen: Seen, trainer: Trainer, team: Team) -> Fitted:
    start = Fitted(seen.schema, seen.rows.values.numbers.shape[1], Ensemble(seen.task, []), trainer.seed)
    return fitting.fit(start, trainer, [team], seen.in_time_order, are_unseen=True)


def _test_loss(fitted: Fitted, test: Rows) -> float:
    task = fitted.ensemble.task
    if isinstance(task, Numbers):  # as `predict` gives them, which may hold them at 0
        predictions = task.standardised(fitted.in_blocks(fitted.means, test.values))
    else:
        predictions = fitted.in_blocks(fitted.ensemble.predict, test.values)
    return float(task.row_losses(predictions, test.targets).mean())


def validation_loss(trial: Trial, seen: Seen) -> float:
    """All that the search learns of a trial. It is never given the test rows."""
    with using_threads(1):
        trainer, team = trial.untrained(seen)
        trainer.trials([team])
    return team.held_out_loss


def held_out_loss(trial: Trial, split: Split) -> float:
    with using_threads(1):
        return _test_loss(_fitted(split.seen, *trial.untrained(split.seen)), split.test)


def examine(trial: Trial, split: Split, portray: bool) -> Tested:
    """Train a fold's winner again, to the same weights, and show it the test rows."""
    seen, test = split
    with using_threads(1):
        trainer, team = trial.untrained(seen)
        [member] = team.members
        features = trainer.features(team)[trainer.known]
        undropped = []

        def watch(ensemble: Ensemble, rows: Array) -> float:
            undropped.append(member.model.evaluate(features, seen.rows.targets[trainer.known]))
            return -member.validation_loss_curve[-1]

        trainer.scorer = watch if portray else None
        fitted = _fitted(seen, trainer, team)
        curves = Curves(member.loss_curve, undropped, member.validation_loss_curve) if portray else None
        layers = layers_of(member.model, features) if portray else []
        return Tested(_test_loss(fitted, test), _constant_loss(split), _claims(fitted, split), curves, layers)


def _constant_loss(split: Split) -> float:
    """Of a network that knows only the training targets."""
    task = split.seen.task
    outputs = task.first_bias(split.seen.rows.targets[: split.seen.training_rows], None)
    predictions = task.predictions(np.tile(outputs, (len(split.test.targets), 1)))
    return float(task.row_losses(predictions, split.test.targets).mean())


def _claims(fitted: Fitted, split: Split) -> tuple[Array, Array]:
    task = fitted.ensemble.task
    values, targets, _ = split.test
    if not isinstance(task, Numbers):
        chances = fitted.in_blocks(fitted.ensemble.predict, values)
        return measures.confidence(chances, targets, isinstance(task, Labels))
    # Calibration on n rows supports no coverage above n / (n + 1).
    rows = len(split.seen.rows.targets) - split.seen.training_rows
    coverages = measures.COVERAGES[rows / (rows + 1) >= measures.COVERAGES]
    levels = np.append(1 - coverages, 1 + coverages) / 2
    ends = fitted.in_blocks(lambda block: fitted.quantiles(levels.tolist(), block), values)
    lower, upper = np.split(task.standardised(np.moveaxis(ends, -1, 0)), 2)
    return np.repeat(coverages, targets.size), ((lower <= targets) & (targets <= upper)).ravel()
