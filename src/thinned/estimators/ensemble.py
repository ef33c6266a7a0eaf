"""An ensemble: a team of networks for each recipe, and the weights by which they are averaged."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thinned import nn, prng
from thinned.autograd.context import context
from thinned.autograd.sparse import SparseRows
from thinned.estimators.fitting.recipes import Recipe
from thinned.estimators.side_by_side import Predictor, SideBySide, Streamlined, can_be_linked
from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.nn.stochastic import drops
from thinned.tabular.encoding import Encoder, Features, SparseEncoder
from thinned.tabular.parsed import Values

SAMPLES = 16  # sub-networks of each member, where their spread is asked for
_MAX_LINKED_INPUTS = 8192  # each call looks at all the links


@dataclass
class Member:
    """One network, with its own stream of random numbers and the curves of its training."""

    model: Model
    generator: prng.PCG32
    loss_curve: list[float] = field(default_factory=list)
    validation_loss_curve: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # by the stopping metric; higher is better

    @property
    def sampling_seed(self) -> int:
        return self.generator.get_state()[1]  # the stream, which training does not change

    @property
    def first_layer(self) -> int:
        """The place of its first `Linear`."""
        return next(k for k, layer in enumerate(self.model.layers) if isinstance(layer, nn.Linear))

    @property
    def first_weights(self) -> Array:
        """(units, inputs), as a view."""
        layer = self.model.layers[self.first_layer]
        assert isinstance(layer, nn.Linear)
        return layer.weight.data

    def sample(self, features: Features, n_samples: int = SAMPLES) -> Array:
        """The outputs of sub-networks that are always the same ones; of the whole if it drops nothing."""
        if not drops(self.model.network):
            return np.asarray(self.model.predict(features))[None]
        return np.asarray(self.model.sample(features, n_samples, self.sampling_seed))


def _features(encoder: Encoder | SparseEncoder, values: Values, known: dict[int, Features]) -> Features:
    if id(encoder) not in known:
        known[id(encoder)] = encoder.encode(values)
    return known[id(encoder)]


@dataclass
class Team:
    """The networks of one recipe: one for each fold."""

    recipe: Recipe
    encoder: Encoder | SparseEncoder
    members: list[Member]
    weight: float = 1.0
    held_out_loss: float = math.nan

    @property
    def _networks(self) -> list[nn.Sequential]:
        return [member.model.network for member in self.members]

    @functools.cached_property
    def _streamlined(self) -> tuple[Encoder | SparseEncoder, Predictor, Predictor | None]:
        """The encoder for predictions, and the networks for its arrays and for its sparse rows if linked."""
        encoder = self.encoder
        plain = Predictor(Streamlined(self._networks, None))
        is_narrow = isinstance(encoder, Encoder) and encoder.blocks and encoder.width <= _MAX_LINKED_INPUTS
        if not (isinstance(encoder, Encoder) and is_narrow and all(map(can_be_linked, self._networks))):
            return encoder, plain, None
        abridged, links = encoder.abridged
        return abridged, plain, Predictor(Streamlined(self._networks, links))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_streamlined"}

    def sift_like(self, other: Team) -> None:
        """Under a recipe that sifts, each network leaves out the inputs that its counterpart does."""
        if self.recipe.sifts:
            for own, counterpart in zip(self.members, other.members, strict=True):
                own.first_weights[...] *= counterpart.first_weights.any(axis=0)

    def record(self) -> dict[str, Any]:
        """Its row in an estimator's `recipes_`."""
        dropout = np.asarray(self.recipe.dropout).tolist()
        return {
            "recipe": self.recipe.name,
            "dropout": dropout,
            "held_out_loss": self.held_out_loss,
            "weight": self.weight,
            "folds": len(self.members),
        }

    def outputs(self, values: Values, encoded: dict[int, Features] | None = None) -> Array:
        """(rows, members, outputs). Teams that share an encoder can share its features through `encoded`."""
        encoder, plain, linked = self._streamlined
        if context.ablations:
            encoder = self.encoder
            plain = Predictor(SideBySide(self._networks))
            linked = None
        features = _features(encoder, values, {} if encoded is None else encoded)
        if linked is not None and isinstance(features, SparseRows):
            joined = linked.predict(SparseRows(*features[:4], is_sparse=True))
        else:
            joined = plain.predict(features)
        return joined.reshape(len(joined), len(self.members), -1)


@dataclass
class Ensemble:
    task: Task
    teams: list[Team]
    shift: Array | None = None  # added to the mean predictions, to take off their bias on held-out rows

    @property
    def members(self) -> list[Member]:
        return [member for team in self.teams for member in team.members]

    @functools.cached_property
    def shares(self) -> Array:
        """Of each member in the mean."""
        sizes = [len(team.members) for team in self.teams]
        return np.repeat([team.weight / size for team, size in zip(self.teams, sizes, strict=True)], sizes)

    def encoded(self, values: Values) -> Iterator[tuple[Team, Features]]:
        """Each team with its inputs. Teams that share an encoder share those too."""
        features: dict[int, Features] = {}
        for team in self.teams:
            yield team, _features(team.encoder, values, features)

    def each(self, values: Values) -> Array:
        """Every member's predictions, as (rows, members, outputs)."""
        encoded: dict[int, Features] = {}
        outputs = [team.outputs(values, encoded) for team in self.teams]
        return self.task.predictions(outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=1))

    def average(self, each: Array) -> Array:
        """The weighted mean over the members. With the rows first, a row's sum is the same in any batch."""
        return np.asarray((each * self.shares[:, None]).sum(axis=1))

    def mean(self, each: Array) -> Array:
        return self.average(each) if self.shift is None else self.average(each) + self.shift

    def predict(self, values: Values) -> Array:
        return self.mean(self.each(values))

    def sub_networks(self, values: Values) -> Iterator[tuple[float, Array]]:
        """Each member's share, and the predictions of its fixed sub-networks as (rows, samples, outputs)."""
        for team, features in self.encoded(values):
            for member in team.members:
                samples = np.ascontiguousarray(member.sample(features).swapaxes(0, 1))
                yield team.weight / len(team.members), self.task.predictions(samples)
