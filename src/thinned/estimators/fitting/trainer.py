"""Trains recipes on folds, keeps their out-of-fold predictions, and blends the recipes by them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from thinned import prng
from thinned.estimators.ensemble import FoldEnsemble, Member
from thinned.estimators.fitting import blending, monotonic
from thinned.estimators.fitting.cross_fitting import CrossFitter, inputs_of_statistics
from thinned.estimators.fitting.features import WIDEST_DENSE, FeatureStore
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.rows import Rows
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.training import Job, Scorer, Trained, TrainingData, train_member
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import Encoder, SparseEncoder, Style
from thinned.tabular.parsed import Values

_STREAMS = 1000  # of random numbers, for each recipe's networks


class OutOfFold(NamedTuple):
    """Predictions by networks that never trained on those rows. A row may come more than once."""

    rows: Array
    predictions: Array


class Trial(NamedTuple):
    """A fold ensemble, and its out-of-fold predictions fold after fold."""

    fold_ensemble: FoldEnsemble
    predictions: Array


@dataclass
class Trainer:
    """`columns` describe the table, or are None for a sparse matrix. Encoders learn from the `known` rows."""

    task: Task
    columns: Sequence[ColumnSpec] | None
    rows: Rows
    folds: list[Fold]
    seed: int
    pool: WorkerPool
    known: Array | slice = field(default_factory=lambda: slice(None))
    scorer: Scorer | None = None  # Early stopping watches it in place of the loss.
    evaluates_training_rows: bool = False  # True fills `Trained.training_losses`.
    reopened: Sequence[int] = ()  # Each `Job` gets it.
    is_incremental: bool = False  # Under `partial_fit`, target statistics add these rows to earlier ones.
    given_up: list[dict[str, Any]] = field(default_factory=list)  # These lost in model selection.
    results: dict[Model, Trained] = field(default_factory=dict)  # It has each network that `train` trained.
    _encoders: dict[Style | None, Encoder | SparseEncoder] = field(default_factory=dict)

    @functools.cached_property
    def held_out_rows(self) -> Array:
        return np.concatenate([fold.held_out for fold in self.folds])

    @functools.cached_property
    def known_values(self) -> Values:
        return self.rows.values.take(self.known)

    @functools.cached_property
    def cross_fitter(self) -> CrossFitter:
        return CrossFitter(self.task, self.rows, self.known, self.is_incremental)

    @functools.cached_property
    def features(self) -> FeatureStore:
        return FeatureStore(self.rows, self.cross_fitter)

    @functools.cached_property
    def _data(self) -> TrainingData:
        """It is made for the first task, after which the rows and the scorer must not change."""
        return TrainingData(self.features, self.scorer)

    def encoder(self, recipe: Recipe) -> Encoder | SparseEncoder:
        style = None if self.columns is None else recipe.style
        if style not in self._encoders:
            values = self.known_values
            self._encoders[style] = (
                SparseEncoder.learn(values) if self.columns is None else self.table_encoder(recipe.style)
            )
        return self._encoders[style]

    def table_encoder(self, style: Style, only: Sequence[int] | None = None) -> Encoder:
        """Learn an encoder of all the columns, or `only` of those, with its target statistics."""
        columns = self.columns or ()
        encoder = Encoder.learn(columns, self.known_values, style, only)
        return self.cross_fitter.completed(encoder, columns, style.monotonic)

    def new_fold_ensemble(
        self,
        recipe: Recipe,
        index: int,
        size: int | None = None,
        encoder: Encoder | SparseEncoder | None = None,
    ) -> FoldEnsemble:
        """Return untrained networks. One index gives the same initial weights, as far as shapes allow."""
        encoder = encoder or self.encoder(recipe)
        if encoder.width > WIDEST_DENSE:
            recipe = dataclasses.replace(recipe, average=0.0, l1=0.0, column_dropout=0.0)
        fold_ensemble = FoldEnsemble(recipe, encoder, [])
        self.fill(fold_ensemble, index, size)
        return fold_ensemble

    def fill(self, fold_ensemble: FoldEnsemble, index: int, size: int | None = None) -> None:
        """Add untrained members, until there are so many or there is one for each fold."""
        encoder = fold_ensemble.encoder
        statistics = inputs_of_statistics(encoder)
        for k in range(len(fold_ensemble.members), size or len(self.folds)):
            member = self._new_member(fold_ensemble.recipe, encoder.sources, _STREAMS * index + k)
            monotonic.initialise(monotonic.signs_of(member.model, fold_ensemble.recipe, encoder, self.task))
            # Where each category lies within one group, its statistics are 0 in training, but not later.
            if statistics:
                member.first_weights[:, statistics] = 0
            fold_ensemble.members.append(member)

    def _new_member(self, recipe: Recipe, sources: Array, stream: int) -> Member:
        generator = prng.PCG32(self.seed, stream)
        with prng.using(generator):
            layers = recipe.layers(sources, self.task.outputs)
        targets = self.rows.targets[self.known]
        weights = None if self.rows.weights is None else self.rows.weights[self.known]
        state = layers[-1].state_dict()
        state["weight"][self.task.settled_outputs(targets)] = 0
        layers[-1].load_state_dict({**state, "bias": self.task.first_bias(targets, weights)})
        return Member(Model(layers), generator)

    def job(
        self,
        fold_ensemble: FoldEnsemble,
        member: Member,
        fold: Fold,
        epochs: int | None = None,
        decaying: bool = True,
    ) -> Job:
        """Return a job that trains the member on the fold, under the fold ensemble's recipe and encoder."""
        self.features.prepare(fold_ensemble.encoder, fold)
        return Job(
            reopened=self.reopened,
            task=self.task,
            recipe=fold_ensemble.recipe,
            encoder=fold_ensemble.encoder,
            member=member,
            fold=fold,
            epochs=epochs,
            decaying=decaying,
            evaluates_training_rows=self.evaluates_training_rows,
        )

    def run(self, jobs: Sequence[Job]) -> list[Trained]:
        """Run the jobs on the worker pool. Go on with the members that it returns, not with the jobs' own."""
        return self.pool.map(train_member, self._data, jobs)

    def trained_on(
        self,
        fold_ensembles: Sequence[FoldEnsemble],
        rows: Array,
        epochs: Sequence[int],
        decaying: bool = True,
    ) -> list[FoldEnsemble]:
        """Return successors whose members have trained on those rows, each for its own `epochs`."""
        fold = Fold(rows, np.empty(0, int))
        jobs = [
            self.job(fold_ensemble, member, fold, length, decaying)
            for fold_ensemble, length in zip(fold_ensembles, epochs, strict=True)
            for member in fold_ensemble.members
        ]
        results = iter(self.run(jobs))
        return [
            dataclasses.replace(fold_ensemble, members=[next(results).member for _ in fold_ensemble.members])
            for fold_ensemble in fold_ensembles
        ]

    def train(self, fold_ensembles: Sequence[FoldEnsemble], folds: Sequence[int]) -> list[Array]:
        """Return each one's out-of-fold predictions on those folds, after training its members in place."""
        self._train_missing(fold_ensembles, folds)
        return [self._predictions(fold_ensemble, folds) for fold_ensemble in fold_ensembles]

    def _train_missing(self, fold_ensembles: Sequence[FoldEnsemble], folds: Sequence[int]) -> None:
        untrained = [(t, k) for t in fold_ensembles for k in folds if t.members[k].model not in self.results]
        jobs = [
            self.job(fold_ensemble, fold_ensemble.members[k], self.folds[k]) for fold_ensemble, k in untrained
        ]
        for (fold_ensemble, k), result in zip(untrained, self.run(jobs), strict=True):
            fold_ensemble.members[k] = result.member
            self.results[result.member.model] = result

    def _predictions(self, fold_ensemble: FoldEnsemble, folds: Sequence[int]) -> Array:
        return np.concatenate([self.results[fold_ensemble.members[k].model].predictions for k in folds])

    def give_up(self, fold_ensemble: FoldEnsemble) -> None:
        """Record a fold ensemble that lost in model selection, and so trained only on the first fold."""
        loss = self.loss_on(self.folds[0].held_out)(
            self.results.pop(fold_ensemble.members[0].model).predictions
        )
        tried = dataclasses.replace(
            fold_ensemble, members=fold_ensemble.members[:1], weight=0.0, out_of_fold_loss=loss
        )
        self.given_up.append(tried.record())

    def loss(self, predictions: Array, rows: Array) -> float:
        return self.loss_on(rows)(predictions)

    def loss_on(self, rows: Array) -> Callable[[Array], float]:
        """Return the mean loss for those rows, as a function of their predictions."""
        targets = self.rows.targets[rows]
        weights = self.rows.weights_of(rows)
        shares = weights / (weights.sum() or 1.0)
        return lambda predictions: float((self.task.row_losses(predictions, targets) * shares).sum())

    def held_out_before(self, fold_ensembles: Sequence[FoldEnsemble]) -> bool:
        """Whether each network's loss on its fold's held-out rows is one that it recorded while training."""
        if len(fold_ensembles[0].members) != len(self.folds):
            return False
        return all(
            np.isclose(
                member.model.evaluate(*self.features.part(fold_ensemble.encoder, fold, fold.held_out)),
                member.validation_loss_curve,
                1e-5,
                0,
            ).any()
            for fold_ensemble in fold_ensembles
            for member, fold in zip(fold_ensemble.members, self.folds, strict=True)
        )

    def best_of(self, candidates: Sequence[Recipe], index: int) -> Recipe:
        """Return the recipe that does best on the first fold."""
        fold_ensembles = [self.new_fold_ensemble(recipe, index, size=1) for recipe in candidates]
        self.train(fold_ensembles, [0])
        scores = [
            max(t.members[0].scores) if t.recipe.early_stopping else t.members[0].scores[-1]
            for t in fold_ensembles
        ]
        return candidates[int(np.argmax(scores))]

    def trials(self, fold_ensembles: Sequence[FoldEnsemble]) -> list[Trial]:
        """Train the fold ensembles on every fold, and set their losses. The trials take the predictions."""
        untrained = sum(
            m.model not in self.results for fold_ensemble in fold_ensembles for m in fold_ensemble.members
        )
        fine_tuned = sum(
            len(fold_ensemble.members) for fold_ensemble in fold_ensembles if fold_ensemble.recipe.fine_tuning
        )
        self.pool.expect(untrained + fine_tuned)
        folds = range(len(self.folds))
        self._train_missing(fold_ensembles, folds)
        trials = []
        for fold_ensemble in fold_ensembles:
            trials.append(Trial(fold_ensemble, self._predictions(fold_ensemble, folds)))
            for member in fold_ensemble.members:  # On a large table, a second copy would take much memory.
                result = self.results[member.model]
                self.results[member.model] = result._replace(predictions=result.predictions[:0].copy())
        loss = self.loss_on(self.held_out_rows)
        for fold_ensemble, predictions in trials:
            fold_ensemble.out_of_fold_loss = loss(predictions)
        return trials

    def out_of_fold(self, trials: Sequence[Trial]) -> OutOfFold:
        """Return the blended predictions. Where several networks held a row out, it has their mean."""
        blend = blending.blend_unseen(
            [trial.predictions for trial in trials], self.held_out_rows, self.loss_on
        )
        counts = np.bincount(self.held_out_rows)
        is_held_out = counts > 0
        means = np.empty((np.count_nonzero(is_held_out), self.task.outputs))
        for k, column in enumerate(blend.T):
            means[:, k] = np.bincount(self.held_out_rows, column)[is_held_out]
        means /= counts[is_held_out, None]
        return OutOfFold(np.flatnonzero(is_held_out), means)

    def by_known_row(self, out_of_fold: OutOfFold) -> Array:
        """Return the predictions as (known rows, outputs), with NaN for a row that no fold held out."""
        predictions = np.full((len(self.rows.targets), self.task.outputs), np.nan)
        predictions[out_of_fold.rows] = out_of_fold.predictions
        return predictions[self.known]
