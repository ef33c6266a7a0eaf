"""An ensemble: a fold ensemble for each recipe, and the weights by which they are blended."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from thinned import nn, prng
from thinned.autograd.context import context
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.predictor import Predictor
from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.nn.stochastic import drops
from thinned.tabular.encoding import Encoder, Features, SparseEncoder
from thinned.tabular.parsed import Values

SAMPLES = 16  # Each member runs so many sub-networks, where their spread is asked for.


def first_weights_of(model: Model) -> Array:
    """Return the first `Linear` layer's weights, as a writable view of shape (units, inputs)."""
    return next(layer for layer in model.layers if isinstance(layer, nn.Linear)).weight.data


class DenseLayer(NamedTuple):
    """A `Linear` layer as it acts in a prediction. Its arrays may be views, and are only for reading."""

    weight: Array  # (units, inputs)
    bias: Array  # (units,)
    activation: nn.Module | None  # The last layer has none.


@dataclass
class Member:
    """One network, with its own stream of random numbers and the curves of its training."""

    model: Model
    generator: prng.PCG32
    loss_curve: list[float] = field(default_factory=list)
    validation_loss_curve: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # By the stopping metric, higher is better.

    @property
    def sampling_seed(self) -> int:
        return self.generator.get_state()[1]  # This is the stream, which training does not change.

    @property
    def first_layer(self) -> int:
        """The index of its first `Linear`."""
        return next(k for k, layer in enumerate(self.model.layers) if isinstance(layer, nn.Linear))

    @property
    def dense_layers(self) -> list[DenseLayer]:
        """The network without its dropout. Explanations and importances read its weights through this."""
        layers = self.model.layers
        dense = []
        for layer, following in zip(layers, [*layers[1:], None], strict=True):
            if isinstance(layer, nn.Linear):
                tensors = layer.tensors()
                dense.append(DenseLayer(tensors["weight"], tensors["bias"], following))
        return dense

    @property
    def first_weights(self) -> Array:
        return first_weights_of(self.model)

    def sample(self, features: Features, n_samples: int = SAMPLES) -> Array:
        """Return the outputs of fixed sub-networks, or of the whole network if it drops nothing."""
        if not drops(self.model.network):
            return np.asarray(self.model.predict(features))[None]
        return np.asarray(self.model.sample(features, n_samples, self.sampling_seed))


Encode = Callable[[Values], Features]  # a method of an encoder


def _encode_once(encode: Encode, values: Values, cache: dict[Encode, Features]) -> Features:
    if encode not in cache:
        cache[encode] = encode(values)
    return cache[encode]


@dataclass
class FoldEnsemble:
    """The networks of one recipe: one for each fold."""

    recipe: Recipe
    encoder: Encoder | SparseEncoder
    members: list[Member]
    weight: float = 1.0
    out_of_fold_loss: float = math.nan
    dropout_gain: float = math.nan  # Model selection sets it, if it tried this encoding without dropout.

    @functools.cached_property
    def _predictor(self) -> Predictor:
        return Predictor([member.model.network for member in self.members], self.encoder)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    def select_features_like(self, other: FoldEnsemble) -> None:
        """Under feature selection, each network leaves out the inputs that its counterpart does."""
        if self.recipe.selects_features:
            for own, counterpart in zip(self.members, other.members, strict=True):
                own.first_weights[...] *= counterpart.first_weights.any(axis=0)

    def record(self) -> dict[str, Any]:
        """Return its row in an estimator's `recipes_`."""
        dropout = np.asarray(self.recipe.dropout).tolist()
        return {
            "recipe": self.recipe.name,
            "dropout": dropout,
            "input_dropout": self.recipe.input_dropout or self.recipe.column_dropout,
            "dropout_gain": self.dropout_gain,
            "held_out_loss": self.out_of_fold_loss,
            "weight": self.weight,
            "folds": len(self.members),
        }

    def outputs(self, values: Values, encoded: dict[Encode, Features] | None = None) -> Array:
        """Return (rows, members, outputs). `encoded` holds the features of each encoder, for sharing."""
        cache = {} if encoded is None else encoded
        if context.ablations:  # The predictor fuses layers, and so would pass over an ablated one.
            features = _encode_once(self.encoder.encode, values, cache)
            return np.stack([member.model.predict(features) for member in self.members], axis=1)
        return self._predictor.outputs(_encode_once(self._predictor.encode, values, cache))


@dataclass
class Ensemble:
    task: Task
    fold_ensembles: list[FoldEnsemble]
    shift: Array | None = None  # It is added to the mean predictions, to remove their out-of-fold bias.

    @property
    def members(self) -> list[Member]:
        return [member for fold_ensemble in self.fold_ensembles for member in fold_ensemble.members]

    @functools.cached_property
    def shares(self) -> Array:
        """The weight of each member in the mean, as (members,)."""
        sizes = [len(fold_ensemble.members) for fold_ensemble in self.fold_ensembles]
        return np.repeat(
            [
                fold_ensemble.weight / size
                for fold_ensemble, size in zip(self.fold_ensembles, sizes, strict=True)
            ],
            sizes,
        )

    def encoded(self, values: Values) -> Iterator[tuple[FoldEnsemble, Features]]:
        """Yield each fold ensemble with its inputs. Fold ensembles that share an encoder share those too."""
        features: dict[Encode, Features] = {}
        for fold_ensemble in self.fold_ensembles:
            yield fold_ensemble, _encode_once(fold_ensemble.encoder.encode, values, features)

    def each(self, values: Values) -> Array:
        """Return every member's predictions, as (rows, members, outputs)."""
        encoded: dict[Encode, Features] = {}
        outputs = [fold_ensemble.outputs(values, encoded) for fold_ensemble in self.fold_ensembles]
        return self.task.predictions(outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1))

    def average(self, each: Array) -> Array:
        """Take the members' weighted mean. With the rows first, a row's sum is the same in any batch."""
        return np.asarray((each * self.shares[:, None]).sum(axis=1))

    def mean(self, each: Array) -> Array:
        return self.average(each) if self.shift is None else self.average(each) + self.shift

    def predict(self, values: Values) -> Array:
        return self.mean(self.each(values))

    def sub_networks(self, values: Values) -> Iterator[tuple[float, Array]]:
        """Yield each member's weight, and its fixed sub-networks' predictions as (rows, samples, outputs)."""
        for fold_ensemble, features in self.encoded(values):
            for member in fold_ensemble.members:
                samples = np.ascontiguousarray(member.sample(features).swapaxes(0, 1))
                yield fold_ensemble.weight / len(fold_ensemble.members), self.task.predictions(samples)
