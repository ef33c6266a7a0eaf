"""Trains recipes on folds, keeps their out-of-fold predictions, and blends the recipes by them.

`train_member` trains one network. It is the only task of the worker pool, and `Trainer.run` is the way to it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from thinned import prng
from thinned.estimators.ensemble import Ensemble, FoldEnsemble, Member
from thinned.estimators.fitting import blending, column_decay, error_sizes, stopping
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.workers import WorkerPool
from thinned.estimators.targets import Numbers, Task
from thinned.kernels.matrix import Array
from thinned.model import Callback, DivergenceError, Model
from thinned.settings import number
from thinned.tabular.columns.spec import ColumnSpec
from thinned.tabular.encoding import Encoder, SparseEncoder, Style
from thinned.tabular.parsed import Values

_MAX_DENSE_CELLS = 1 << 26
_MIN_DENSITY = 1 / 16  # from which a batch is quicker to gather from a dense array
_WIDEST_DENSE = 6000  # inputs; with more, a step must touch only the weights of those in its batch
_STREAMS = 1000  # of random numbers, for each recipe's networks
Scorer = Callable[[Ensemble, Array], float]  # of an ensemble on some of the rows; higher is better


class Rows(NamedTuple):
    values: Values
    targets: Array
    weights: Array | None = None

    def weights_of(self, indices: Array) -> Array:
        """Ones, if the rows have no weights."""
        return np.ones(len(indices)) if self.weights is None else self.weights[indices]

    def without(self, is_left_out: Array) -> Rows:
        """With no weight on those rows."""
        if not is_left_out.any():
            return self
        weights = self.weights_of(np.arange(len(is_left_out))) * ~is_left_out
        return self._replace(weights=weights.astype(np.float32))

    def followed_by(self, later: Rows) -> Rows:
        weights = None
        if self.weights is not None or later.weights is not None:
            weights = np.concatenate(
                [np.ones(len(x.targets)) if x.weights is None else x.weights for x in (self, later)]
            )
        parts = [self.values.numbers, later.values.numbers]
        numbers = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
        texts = {k: np.concatenate([cells, later.values.texts[k]]) for k, cells in self.values.texts.items()}
        return Rows(Values(numbers, texts), np.concatenate([self.targets, later.targets]), weights)


class OutOfFold(NamedTuple):
    """Predictions by networks that never trained on those rows. A row may come more than once."""

    rows: Array
    predictions: Array


class Trial(NamedTuple):
    """A fold ensemble, and its out-of-fold predictions fold after fold."""

    fold_ensemble: FoldEnsemble
    predictions: Array


def _compact(encoder: Encoder | SparseEncoder, values: Values) -> Any:
    """An array or a SciPy matrix, either of which gives its rows by an index."""
    features = encoder.encode_compactly(values)
    if isinstance(features, np.ndarray):
        return features
    matrix = sparse.csr_array((features.values, features.columns, features.starts), features.shape)
    cells = features.shape[0] * features.shape[1]
    return matrix.toarray() if _MIN_DENSITY * cells < matrix.nnz and cells <= _MAX_DENSE_CELLS else matrix


@dataclass(eq=False)
class TrainingData:
    """What all the tasks of a fit read. A pickle leaves out the features, which a worker encodes again."""

    rows: Rows
    scorer: Scorer | None
    features: dict[int, Any]  # It has the features of all the rows, under each `Job.encoding`.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "features": {}}

    def part(self, job: Job, rows: Array) -> tuple[Any, Array, Array | None]:
        """The features, targets and weights of those rows."""
        if job.encoding not in self.features:
            self.features[job.encoding] = _compact(job.encoder, self.rows.values)
        weights = None if self.rows.weights is None else self.rows.weights[rows]
        return self.features[job.encoding][rows], self.rows.targets[rows], weights


@dataclass(frozen=True)
class Job:
    """The inputs of one network's training. The member brings its first weights and its seeded generator."""

    task: Task
    recipe: Recipe
    encoder: Encoder | SparseEncoder
    encoding: int  # It identifies the encoder, of which each task on a worker has another copy.
    member: Member
    fold: Fold  # The rows that it holds out, if there are any, stop the training.
    epochs: int | None = None  # None leaves the number to the recipe.
    decaying: bool = True  # False keeps the learning rate constant.
    evaluates_training_rows: bool = False
    keeps_error_sizes: bool = False  # True holds a regressor's sizes of errors where they are.
    reopened: Sequence[int] = ()  # These columns train, even where feature selection left them out.


class Trained(NamedTuple):
    """The result of a `Job`."""

    member: Member
    predictions: Array  # They are out-of-fold, for the rows that the fold holds out.
    training_losses: list[float]  # They are those of each epoch with dropout off, if the job asked for them.


def _monitor(data: TrainingData, job: Job, training_losses: list[float]) -> Callable[[Model], float]:
    """What early stopping watches. It also records the member's curves."""
    member = job.member
    evaluate = member.model.evaluator(*data.part(job, job.fold.held_out))
    alone = Ensemble(job.task, [FoldEnsemble(job.recipe, job.encoder, [member])])

    def monitor(model: Model) -> float:
        loss = evaluate()
        member.validation_loss_curve.append(loss)
        score = data.scorer(alone, job.fold.held_out) if data.scorer else -loss
        member.scores.append(score)
        if job.evaluates_training_rows:
            features, targets, _ = data.part(job, job.fold.train)
            training_losses.append(model.evaluate(features, targets))
        return -score

    return monitor


def train_member(data: TrainingData, job: Job, watch: Callback) -> Trained:
    """Train one network. The job's member is used up: it changes on a thread, but not in a process."""
    recipe = job.recipe
    member = job.member
    features, targets, weights = data.part(job, job.fold.train)
    if recipe.selects_features:  # An input that is always 0 has no gradient, so its weights stay 0.
        is_open = member.first_weights.any(axis=0) | np.isin(job.encoder.sources, job.reopened)
        features = features * is_open
        features = sparse.csr_array(features) if sparse.issparse(features) else features
    epochs = job.epochs or recipe.epochs_for(len(targets))
    loss = job.task.loss()
    if job.keeps_error_sizes and isinstance(job.task, Numbers):
        loss = error_sizes.KeepErrorSizes(job.task)
        targets = error_sizes.with_own_sizes(job.task, member.model, features, targets)
    recipe.compile(member.model, loss, len(targets), epochs, job.decaying)

    callbacks = [watch]
    stops = bool(len(job.fold.held_out))
    cross_fitted = None
    if stops and recipe.early_stopping and not data.scorer and len(job.fold.held_out) < stopping.FEW_ROWS:
        cross_fitted = stopping.CrossFittedStopping(
            job.task, member.model, *data.part(job, job.fold.held_out)
        )
        callbacks.append(cross_fitted)
    strength = number("column_decay", recipe.column_decay, 0)
    has_columns = isinstance(job.encoder, Encoder) and job.encoder.blocks
    if job.decaying and strength and has_columns and len(set(job.encoder.sources)) >= recipe.decays_from:
        callbacks.append(column_decay.ColumnDecay(job.encoder.sources, features, strength))
    if stops and recipe.early_stopping and recipe.n_iter_no_change == "auto" and recipe.average:
        callbacks.append(stopping.PastItsBest())

    training_losses: list[float] = []
    try:
        with prng.using(member.generator):
            history = member.model.train(
                features,
                targets,
                sample_weight=weights,
                shuffle=bool(recipe.shuffle),
                monitor=_monitor(data, job, training_losses) if stops else None,
                patience=recipe.patience_for(epochs) if stops else None,
                callbacks=callbacks,
                verbose=False,
            )
    except DivergenceError as error:  # Model's advice names settings that an estimator does not have.
        raise DivergenceError(
            f"Training diverged in epoch {member.model.progress.epochs + 1}. Lower learning_rate_init."
        ) from error
    member.model.loss = job.task.loss()  # Whoever evaluates the model later has only the task's targets.
    member.loss_curve += history.loss
    if member.model.optimizer:
        member.model.optimizer.averages.clear()  # The weights are the averages from now on.

    predictions = np.empty((0, job.task.outputs))
    if cross_fitted:
        predictions = cross_fitted.predictions
    elif stops:
        held_out_features, _, _ = data.part(job, job.fold.held_out)
        predictions = job.task.predictions(member.model.predict(held_out_features))
    return Trained(member, predictions, training_losses)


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
    given_up: list[dict[str, Any]] = field(default_factory=list)  # These lost in model selection.
    results: dict[Model, Trained] = field(default_factory=dict)  # It has each network that `train` trained.
    _encoders: dict[Style | None, Encoder | SparseEncoder] = field(default_factory=dict)
    _features: dict[int, Any] = field(default_factory=dict)

    @functools.cached_property
    def held_out_rows(self) -> Array:
        return np.concatenate([fold.held_out for fold in self.folds])

    @functools.cached_property
    def known_values(self) -> Values:
        return self.rows.values.take(self.known)

    @functools.cached_property
    def _data(self) -> TrainingData:
        """It is made for the first task, after which the rows and the scorer must not change."""
        return TrainingData(self.rows, self.scorer, {})

    def encoder(self, recipe: Recipe) -> Encoder | SparseEncoder:
        style = None if self.columns is None else recipe.style
        if style not in self._encoders:
            values = self.known_values
            self._encoders[style] = (
                SparseEncoder.learn(values)
                if self.columns is None
                else Encoder.learn(self.columns, values, recipe.style)
            )
        return self._encoders[style]

    def features(self, fold_ensemble: FoldEnsemble) -> Any:
        """The fold ensemble's inputs for all the rows."""
        if id(fold_ensemble.encoder) not in self._features:
            self._features[id(fold_ensemble.encoder)] = (
                _compact(fold_ensemble.encoder, self.rows.values),
                fold_ensemble.encoder,
            )
        return self._features[id(fold_ensemble.encoder)][0]

    def new_fold_ensemble(
        self,
        recipe: Recipe,
        index: int,
        size: int | None = None,
        encoder: Encoder | SparseEncoder | None = None,
    ) -> FoldEnsemble:
        """It is untrained. Those of one index start from the same weights, as far as their shapes allow."""
        encoder = encoder or self.encoder(recipe)
        if encoder.width > _WIDEST_DENSE:
            recipe = dataclasses.replace(recipe, average=0.0, l1=0.0, column_dropout=0.0)
        streams = range(_STREAMS * index, _STREAMS * index + (size or len(self.folds)))
        return FoldEnsemble(
            recipe, encoder, [self._new_member(recipe, encoder.sources, stream) for stream in streams]
        )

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

    def _part(self, fold_ensemble: FoldEnsemble, rows: Array) -> tuple[Any, Array, Array | None]:
        weights = None if self.rows.weights is None else self.rows.weights[rows]
        return self.features(fold_ensemble)[rows], self.rows.targets[rows], weights

    def job(
        self,
        fold_ensemble: FoldEnsemble,
        member: Member,
        fold: Fold,
        epochs: int | None = None,
        decaying: bool = True,
    ) -> Job:
        """A job that trains the member on the fold, under the fold ensemble's recipe and encoder."""
        encoding = id(fold_ensemble.encoder)
        # Otherwise each thread would encode them.
        self._data.features[encoding] = self.features(fold_ensemble)
        return Job(
            reopened=self.reopened,
            task=self.task,
            recipe=fold_ensemble.recipe,
            encoder=fold_ensemble.encoder,
            encoding=encoding,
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
        """Each one's out-of-fold predictions on those folds. Trained members replace its untrained ones."""
        untrained = [(t, k) for t in fold_ensembles for k in folds if t.members[k].model not in self.results]
        jobs = [
            self.job(fold_ensemble, fold_ensemble.members[k], self.folds[k]) for fold_ensemble, k in untrained
        ]
        for (fold_ensemble, k), result in zip(untrained, self.run(jobs), strict=True):
            fold_ensemble.members[k] = result.member
            self.results[result.member.model] = result
        return [
            np.concatenate([self.results[fold_ensemble.members[k].model].predictions for k in folds])
            for fold_ensemble in fold_ensembles
        ]

    def give_up(self, fold_ensemble: FoldEnsemble) -> None:
        """On a fold ensemble that has trained only on the first fold."""
        loss = self.loss_on(self.folds[0].held_out)(
            self.results.pop(fold_ensemble.members[0].model).predictions
        )
        self.given_up.append(
            FoldEnsemble(
                fold_ensemble.recipe, fold_ensemble.encoder, fold_ensemble.members[:1], 0.0, loss
            ).record()
        )

    def loss(self, predictions: Array, rows: Array) -> float:
        return self.loss_on(rows)(predictions)

    def loss_on(self, rows: Array) -> Callable[[Array], float]:
        """The mean loss for those rows, as a function of their predictions."""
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
                member.model.evaluate(*self._part(fold_ensemble, fold.held_out)),
                member.validation_loss_curve,
                1e-5,
                0,
            ).any()
            for fold_ensemble in fold_ensembles
            for member, fold in zip(fold_ensemble.members, self.folds, strict=True)
        )

    def best_of(self, candidates: Sequence[Recipe], index: int) -> Recipe:
        """The one that does best on the first fold."""
        fold_ensembles = [self.new_fold_ensemble(recipe, index, size=1) for recipe in candidates]
        self.train(fold_ensembles, [0])
        scores = [
            max(t.members[0].scores) if t.recipe.early_stopping else t.members[0].scores[-1]
            for t in fold_ensembles
        ]
        return candidates[int(np.argmax(scores))]

    def trials(self, fold_ensembles: Sequence[FoldEnsemble]) -> list[Trial]:
        """Train the fold ensembles on every fold, and set each one's out-of-fold loss."""
        untrained = sum(
            m.model not in self.results for fold_ensemble in fold_ensembles for m in fold_ensemble.members
        )
        fine_tuned = sum(
            len(fold_ensemble.members) for fold_ensemble in fold_ensembles if fold_ensemble.recipe.fine_tuning
        )
        self.pool.expect(untrained + fine_tuned)
        predictions = self.train(fold_ensembles, range(len(self.folds)))
        loss = self.loss_on(self.held_out_rows)
        for fold_ensemble, own in zip(fold_ensembles, predictions, strict=True):
            fold_ensemble.out_of_fold_loss = loss(own)
        return [
            Trial(fold_ensemble, own) for fold_ensemble, own in zip(fold_ensembles, predictions, strict=True)
        ]

    def out_of_fold(self, trials: Sequence[Trial]) -> OutOfFold:
        """The blended predictions. Where several networks held a row out, it has their mean."""
        blend = blending.blend_unseen(
            [trial.predictions for trial in trials], self.held_out_rows, self.loss_on
        )
        rows, indices, counts = np.unique(self.held_out_rows, return_inverse=True, return_counts=True)
        totals = np.zeros((len(rows), self.task.outputs))
        np.add.at(totals, indices, blend)
        return OutOfFold(rows, totals / counts[:, None])

    def by_known_row(self, out_of_fold: OutOfFold) -> Array:
        """The predictions as (known rows, outputs), with NaN for a row that no fold held out."""
        predictions = np.full((len(self.rows.targets), self.task.outputs), np.nan)
        predictions[out_of_fold.rows] = out_of_fold.predictions
        return predictions[self.known]
