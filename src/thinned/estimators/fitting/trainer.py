"""Trains recipes on folds, keeps every row's held-out prediction, and weighs the recipes by them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from thinned import prng
from thinned.estimators.ensemble import Ensemble, Member, Team
from thinned.estimators.fitting import blending, column_decay, stopping
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.splits import Fold
from thinned.estimators.fitting.workers import Crew
from thinned.estimators.targets import Task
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

    def weights_of(self, places: Array) -> Array:
        """Ones, if the rows have no weights."""
        return np.ones(len(places)) if self.weights is None else self.weights[places]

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


class HeldOut(NamedTuple):
    """Predictions by networks that never trained on those rows. A row may come more than once."""

    rows: Array
    predictions: Array


class Trial(NamedTuple):
    """A team, and its held-out predictions fold after fold."""

    team: Team
    predictions: Array


def _compact(encoder: Encoder | SparseEncoder, values: Values) -> Any:
    """An array or a SciPy matrix, either of which gives its rows by an index."""
    features = encoder.encode_compactly(values)
    if isinstance(features, np.ndarray):
        return features
    matrix = sparse.csr_array((features.values, features.columns, features.starts), features.shape)
    cells = features.shape[0] * features.shape[1]
    return matrix.toarray() if _MIN_DENSITY * cells < matrix.nnz and cells <= _MAX_DENSE_CELLS else matrix


@dataclass
class Trainer:
    """`columns` describe the table, or are None for a sparse matrix. Encoders learn from the `known` rows."""

    task: Task
    columns: Sequence[ColumnSpec] | None
    rows: Rows
    folds: list[Fold]
    seed: int
    crew: Crew
    known: Array | slice = field(default_factory=lambda: slice(None))
    scorer: Scorer | None = None  # what stopping watches, in place of the loss
    after_epoch: Callable[[Member], None] | None = None  # only looks on, where a fold holds rows out
    given_up: list[dict[str, Any]] = field(default_factory=list)  # the records of teams that lost a race
    _predictions: dict[Model, Array] = field(default_factory=dict)  # of each network that it has trained
    _encoders: dict[Style | None, Encoder | SparseEncoder] = field(default_factory=dict)
    _features: dict[int, Any] = field(default_factory=dict)

    @functools.cached_property
    def held_out_rows(self) -> Array:
        return np.concatenate([fold.held_out for fold in self.folds])

    def encoder(self, recipe: Recipe) -> Encoder | SparseEncoder:
        style = None if self.columns is None else recipe.style
        if style not in self._encoders:
            values = self.rows.values.take(self.known)
            self._encoders[style] = (
                SparseEncoder.learn(values)
                if self.columns is None
                else Encoder.learn(self.columns, values, recipe.style)
            )
        return self._encoders[style]

    def features(self, team: Team) -> Any:
        """Of all the rows."""
        if id(team.encoder) not in self._features:
            self._features[id(team.encoder)] = _compact(team.encoder, self.rows.values), team.encoder
        return self._features[id(team.encoder)][0]

    def new_team(
        self,
        recipe: Recipe,
        place: int,
        size: int | None = None,
        encoder: Encoder | SparseEncoder | None = None,
    ) -> Team:
        """Untrained. Teams of the same place start from the same weights, as far as their shapes allow."""
        encoder = encoder or self.encoder(recipe)
        if encoder.width > _WIDEST_DENSE:
            recipe = dataclasses.replace(recipe, average=0.0, l1=0.0, column_dropout=0.0)
        streams = range(_STREAMS * place, _STREAMS * place + (size or len(self.folds)))
        return Team(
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

    def _part(self, team: Team, rows: Array) -> tuple[Any, Array, Array | None]:
        weights = None if self.rows.weights is None else self.rows.weights[rows]
        return self.features(team)[rows], self.rows.targets[rows], weights

    def _monitor(self, team: Team, member: Member, rows: Array) -> Callable[[Model], float]:
        evaluate = member.model.evaluator(*self._part(team, rows))
        alone = Ensemble(self.task, [Team(team.recipe, team.encoder, [member])])

        def monitor(model: Model) -> float:
            loss = evaluate()
            member.validation_loss_curve.append(loss)
            score = self.scorer(alone, rows) if self.scorer else -loss
            member.scores.append(score)
            if self.after_epoch:
                self.after_epoch(member)
            return -score

        return monitor

    def train_member(
        self,
        team: Team,
        member: Member,
        fold: Fold,
        epochs: int | None,
        watch: Callback,
        decaying: bool = True,
        observers: Sequence[Callback] = (),
    ) -> None:
        """Train on the fold's rows. If it holds any out, they stop the training."""
        recipe = team.recipe
        features, targets, weights = self._part(team, fold.train)
        if recipe.sifts:  # an input that is always 0 has no gradient, so its weights stay 0
            features = features * member.first_weights.any(axis=0)
            features = sparse.csr_array(features) if sparse.issparse(features) else features
        epochs = epochs or recipe.epochs_for(len(targets))
        recipe.compile(member.model, self.task.loss(), len(targets), epochs, decaying)
        callbacks = [watch, *observers]
        strength = number("column_decay", recipe.column_decay, 0)
        if decaying and strength and self.columns and len(set(team.encoder.sources)) >= recipe.decays_from:
            callbacks.append(column_decay.ColumnDecay(team.encoder.sources, features, strength))
        stops = bool(len(fold.held_out))
        if stops and recipe.early_stopping and recipe.n_iter_no_change == "auto" and recipe.average:
            callbacks.append(stopping.PastItsBest())
        try:
            with prng.using(member.generator):
                history = member.model.train(
                    features,
                    targets,
                    sample_weight=weights,
                    shuffle=bool(recipe.shuffle),
                    monitor=self._monitor(team, member, fold.held_out) if stops else None,
                    patience=recipe.patience_for(epochs) if stops else None,
                    callbacks=callbacks,
                    verbose=False,
                )
        except DivergenceError as error:  # Model's advice names settings that an estimator has not
            raise DivergenceError(
                f"Training diverged in epoch {member.model.progress.epochs + 1}. Lower learning_rate_init."
            ) from error
        member.loss_curve += history.loss
        if member.model.optimizer:
            member.model.optimizer.averages.clear()  # the weights are the averages from now on

    def _train_on_fold(self, team: Team, k: int, watch: Callback) -> None:
        member = team.members[k]
        fold = self.folds[k]
        features, targets, weights = self._part(team, fold.held_out)
        if team.recipe.early_stopping and not self.scorer and len(targets) < stopping.FEW_ROWS:
            observer = stopping.Unflattered(self.task, features, targets, weights)
            self.train_member(team, member, fold, None, watch, observers=[observer])
            self._predictions[member.model] = observer.predictions
        else:
            self.train_member(team, member, fold, None, watch)
            self._predictions[member.model] = self.task.predictions(member.model.predict(features))

    def train(self, teams: Sequence[Team], folds: Sequence[int]) -> list[Array]:
        """Each team's held-out predictions on those folds, whose networks it trains unless it has before."""
        for team in teams:
            self.features(team)  # now, and not in several threads at once
        untrained = [(t, k) for t in teams for k in folds if t.members[k].model not in self._predictions]
        self.crew.run([functools.partial(self._train_on_fold, team, k) for team, k in untrained])
        return [np.concatenate([self._predictions[team.members[k].model] for k in folds]) for team in teams]

    def give_up(self, team: Team) -> None:
        """On a team that has trained only on the first fold."""
        loss = self.loss_on(self.folds[0].held_out)(self._predictions.pop(team.members[0].model))
        self.given_up.append(Team(team.recipe, team.encoder, team.members[:1], 0.0, loss).record())

    def loss(self, predictions: Array, rows: Array) -> float:
        return self.loss_on(rows)(predictions)

    def loss_on(self, rows: Array) -> Callable[[Array], float]:
        """The mean loss for those rows, as a function of their predictions."""
        targets = self.rows.targets[rows]
        weights = self.rows.weights_of(rows)
        shares = weights / (weights.sum() or 1.0)
        return lambda predictions: float((self.task.row_losses(predictions, targets) * shares).sum())

    def held_out_before(self, teams: Sequence[Team]) -> bool:
        """Whether each network's loss on its fold's held-out rows is one that it recorded while training."""
        return all(
            np.isclose(
                member.model.evaluate(*self._part(team, fold.held_out)), member.validation_loss_curve, 1e-5, 0
            ).any()
            for team in teams
            for member, fold in zip(team.members, self.folds, strict=True)
        )

    def best_of(self, candidates: Sequence[Recipe], place: int) -> Recipe:
        """The one that does best on the first fold."""
        if len(candidates) == 1:
            return candidates[0]
        teams = [self.new_team(recipe, place, size=1) for recipe in candidates]
        self.train(teams, [0])
        scores = [
            max(t.members[0].scores) if t.recipe.early_stopping else t.members[0].scores[-1] for t in teams
        ]
        return candidates[int(np.argmax(scores))]

    def trials(self, teams: Sequence[Team]) -> list[Trial]:
        """Train the teams on every fold, and set each one's held-out loss and weight."""
        untrained = sum(m.model not in self._predictions for team in teams for m in team.members)
        fine_tuned = sum(len(team.members) for team in teams if team.recipe.fine_tuning)
        self.crew.expect(untrained + fine_tuned)
        predictions = self.train(teams, range(len(self.folds)))
        loss = self.loss_on(self.held_out_rows)
        weights = blending.final(predictions, loss)
        for team, own, weight in zip(teams, predictions, weights, strict=True):
            team.held_out_loss = loss(own)
            team.weight = float(weight)
        return [Trial(team, own) for team, own in zip(teams, predictions, strict=True)]

    def held_out(self, trials: Sequence[Trial]) -> HeldOut:
        """The weighed predictions. Where several networks held a row out, it has their mean."""
        blend = blending.blend_unseen(
            [trial.predictions for trial in trials], self.held_out_rows, self.loss_on
        )
        rows, places, counts = np.unique(self.held_out_rows, return_inverse=True, return_counts=True)
        totals = np.zeros((len(rows), self.task.outputs))
        np.add.at(totals, places, blend)
        return HeldOut(rows, totals / counts[:, None])

    def one_epoch(self, teams: Sequence[Team]) -> None:
        """Every network trains once more on the first fold's rows, at a constant rate."""
        step = functools.partial(self.train_member, decaying=False)
        for team in teams:
            self.features(team)
        self.crew.run(
            [functools.partial(step, t, member, self.folds[0], 1) for t in teams for member in t.members]
        )

    def on_all_rows(self, teams: Sequence[Team]) -> list[Team]:
        """New teams that train on every row, for the share of their length that served the folds best."""
        everything = Fold(np.arange(len(self.rows.targets)), np.empty(0, int))
        renewed = []
        jobs = []
        for place, team in enumerate(teams):
            best = np.median([(np.argmax(each.scores) + 1) / each.model.epochs for each in team.members])
            share = best if team.recipe.early_stopping else 1.0
            epochs = max(1, round(share * team.recipe.epochs_for(len(everything.train))))
            members = self.new_team(team.recipe, place, encoder=team.encoder).members
            for new, old in zip(members, team.members, strict=True):
                new.validation_loss_curve = old.validation_loss_curve
                new.scores = old.scores
            successor = dataclasses.replace(team, members=members)
            successor.sift_like(team)
            renewed.append(successor)
            step = functools.partial(self.train_member, successor)
            jobs += [functools.partial(step, member, everything, epochs) for member in members]
        self.crew.run(jobs)
        return renewed
