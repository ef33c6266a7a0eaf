"""A trained fold ensemble, made ready for more training: `warm_start` and `partial_fit`."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thinned import nn, prng
from thinned.estimators.ensemble import Ensemble, FoldEnsemble, Member
from thinned.estimators.fitted import Fitted
from thinned.estimators.fitting import feature_selection, presets
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.fitting.trainer import Trainer
from thinned.kernels.matrix import Array
from thinned.optim import Optimizer, snapshots
from thinned.settings import count, number
from thinned.tabular.columns.ordered import Ordered
from thinned.tabular.encoding import Encoder, SparseEncoder

_FULL_RATE_ROWS = 128  # After `fit`, a smaller batch of `partial_fit` gets a lower learning rate.


def with_categories_reopened(trainer: Trainer) -> Trainer:
    """Return a trainer for other rows, which may bring a category or a word that matters.

    Numbers that feature selection left out stay out, or the networks would soon fit their noise.
    """
    columns = enumerate(trainer.columns or ())
    reopened = [index for index, spec in columns if not isinstance(spec, Ordered)]
    return dataclasses.replace(trainer, reopened=reopened)


def carried_on(
    fold_ensembles: Sequence[FoldEnsemble], trainer: Trainer, parameters: Mapping[str, Any]
) -> list[FoldEnsemble]:
    """Return copies under the parameters as they are now, with the same predictions.

    Their encoders grow by what a batch of `partial_fit` brings, and by the columns that are reopened.
    """
    columns = trainer.columns or ()
    copies = []
    for fold_ensemble in fold_ensembles:
        recipe = fold_ensemble.recipe.under(parameters)
        encoder = fold_ensemble.encoder
        grows = trainer.is_incremental or (recipe.selects_features and trainer.reopened)
        if not grows:
            old_indices = np.arange(encoder.width)
        elif isinstance(encoder, Encoder):
            if recipe.selects_features:  # Its many knots were meant for a few columns.
                recipe = dataclasses.replace(recipe, knots=feature_selection.MIN_KNOTS)
            encoder, old_indices = encoder.grown(columns, trainer.known_values, recipe.style)
        else:
            encoder, old_indices = encoder.grown(trainer.known_values)
        if isinstance(encoder, Encoder):
            encoder = trainer.cross_fitter.completed(encoder, columns, recipe.style.monotonic)
            old_indices = np.pad(old_indices, (0, encoder.width - len(old_indices)), constant_values=-1)
        copies.append(_copy(fold_ensemble, recipe, encoder, old_indices))
    return copies


def after_batches(
    start: Fitted, trainer: Trainer, parameters: Mapping[str, Any], batches: list[Array]
) -> Fitted:
    """Train for an epoch on each batch of indices, for `partial_fit`. The encoders learn from all rows."""
    if start.ensemble.fold_ensembles:
        trainer = with_categories_reopened(trainer)
        fold_ensembles = carried_on(start.ensemble.fold_ensembles, trainer, parameters)
    else:
        recipe = presets.lone_recipe(trainer.columns or (), trainer.task).under(parameters)
        fold_ensembles = [trainer.new_fold_ensemble(recipe, 0, count("n_networks", parameters["n_networks"]))]
    for batch in batches:
        if trainer.rows.weights_of(batch).any():  # A class may have no weight.
            scaled = [_with_rate_for(each, len(batch)) for each in fold_ensembles]
            trained = trainer.trained_on(scaled, batch, [1] * len(scaled), decaying=False)
            fold_ensembles = [
                dataclasses.replace(
                    old, members=new.members, encoder=trainer.cross_fitter.after(old.encoder, batch)
                )
                for old, new in zip(fold_ensembles, trained, strict=True)
            ]
    tried = [fold_ensemble.record() for fold_ensemble in fold_ensembles]
    return Fitted(
        start.schema, start.columns, Ensemble(trainer.task, fold_ensembles), start.seed, tried=tried
    )


def _with_rate_for(fold_ensemble: FoldEnsemble, rows: int) -> FoldEnsemble:
    """Scale the learning rate with the size of a small batch, if `fit` has trained these networks.

    Adam steps as far for one row as for many, so a few rows would undo what `fit` has learned. Networks that
    only `partial_fit` has trained keep the full rate, without which they would learn too slowly.
    """
    if not fold_ensemble.members[0].validation_loss_curve:  # Only `fit` holds rows out.
        return fold_ensemble
    recipe = fold_ensemble.recipe
    rate = number("learning_rate_init", recipe.learning_rate_init, 0) * min(1.0, rows / _FULL_RATE_ROWS)
    return dataclasses.replace(fold_ensemble, recipe=dataclasses.replace(recipe, learning_rate_init=rate))


def _copy(
    fold_ensemble: FoldEnsemble, recipe: Recipe, encoder: Encoder | SparseEncoder, old_indices: Array
) -> FoldEnsemble:
    """Return a copy to train, with the recipe's rates. `old_indices` map a grown encoder's inputs."""
    members = copy.deepcopy(fold_ensemble.members)
    outputs = members[0].model.layers[-1].settings()["n_out"]
    with prng.using(prng.PCG32(0)):
        wanted = dataclasses.replace(recipe, column_dropout=0.0).layers(
            fold_ensemble.encoder.sources, outputs
        )
    keeps_learned = np.array_equal(recipe.dropout, fold_ensemble.recipe.dropout)
    for member in members:
        if isinstance(member.model.layers[0], nn.ColumnDropout):  # Its columns may have grown.
            del member.model.layers[0]
        _set_rates(member.model.layers, wanted, keeps_learned)
        if not np.array_equal(old_indices, np.arange(fold_ensemble.encoder.width)):
            _widen(member, old_indices)
        if recipe.column_dropout:
            member.model.layers.insert(0, nn.ColumnDropout(encoder.sources, recipe.column_dropout))
    return FoldEnsemble(recipe, encoder, members, fold_ensemble.weight, fold_ensemble.out_of_fold_loss)


def _epochs_trained(fold_ensemble: FoldEnsemble, rows: int) -> int:
    """Return how long it has trained, up to the default length. Only a default fit is fine-tuned."""
    in_full = dataclasses.replace(fold_ensemble.recipe, max_iter="auto").epochs_for(rows)
    if fold_ensemble.recipe.fine_tuning:
        return in_full
    member = fold_ensemble.members[0]
    return min(max(len(member.loss_curve), len(member.scores)), in_full)


def stand_ins(trainer: Trainer, fold_ensembles: list[FoldEnsemble]) -> list[FoldEnsemble]:
    """Return new fold ensembles, to train on the folds in place of those that have seen every row."""
    rows = len(trainer.folds[0].train)
    new = []
    for index, fold_ensemble in enumerate(fold_ensembles):
        recipe = fold_ensemble.recipe
        # Shorter training would leave larger errors than those of the networks that it stands in for.
        trained = _epochs_trained(fold_ensemble, rows)
        if trained > recipe.epochs_for(rows):
            recipe = dataclasses.replace(recipe, max_iter=trained)
        selecting = feature_selection.candidate(trainer, recipe, index) if recipe.selects_features else None
        new.append(selecting or trainer.new_fold_ensemble(recipe, index))
    return new


def _shapes(layers: list[nn.Module]) -> list[object]:
    return [(type(layer), [leaf.shape for leaf in layer.leaves()]) for layer in layers]


def _set_rates(layers: list[nn.Module], wanted: list[nn.Module], keeps_learned: bool) -> None:
    if _shapes(wanted) != _shapes(layers):
        raise ValueError(
            "The networks' layers cannot change under warm_start or partial_fit. Fit a new estimator."
        )
    for layer, example in zip(layers, wanted, strict=True):
        is_learned = keeps_learned and isinstance(layer, nn.ConcreteDropout)
        if isinstance(layer, nn.Stochastic) and isinstance(example, nn.Stochastic) and not is_learned:
            layer.p = example.p
        if isinstance(layer, nn.Dropout) and isinstance(example, nn.Dropout):
            layer.min_keep = example.min_keep


def _widen(member: Member, old_indices: Array) -> None:
    """Widen the first layer. Each input starts from the weights at its old index, or from zero."""
    narrow = member.model.layers[member.first_layer]
    old = narrow.state_dict()
    weights = np.where(old_indices >= 0, old["weight"][:, old_indices], 0)
    layer = nn.Linear(weights.shape[1], weights.shape[0], init=lambda n_in, n_out: weights)
    layer.load_state_dict({**old, "weight": weights})
    member.model.layers[member.first_layer] = layer
    if member.model.optimizer:
        _move_states(member.model.optimizer, narrow, layer, old_indices)


def _move_states(optimizer: Optimizer, narrow: nn.Module, wide: nn.Linear, old_indices: Array) -> None:
    """Without its moments, Adam's first step moves every weight at full speed, however few the rows are."""
    for old, new in zip(narrow.leaves(), wide.leaves(), strict=True):
        if old not in optimizer.states or old.lag:  # The moments of idle rows are out of date.
            continue
        saved = snapshots.saved_state(old, optimizer.states[old], None)
        moments = saved["moments"]
        if new is wide.weight:
            moments = [np.where(old_indices >= 0, moment[:, old_indices], 0) for moment in moments]
        snapshots.restore_state(new, optimizer.state(new, len(moments)), saved | {"moments": moments})
