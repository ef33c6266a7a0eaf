"""A recipe is a preset of an encoding, layer sizes, dropout rates and a length of training."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from thinned import nn, optim
from thinned.kernels.matrix import Array
from thinned.model import Model
from thinned.settings import choice, count, number
from thinned.tabular.encoding import Style

MAX_WEIGHTS = 250_000_000  # So many weights in one network take 3 GB with their optimiser state.
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "logistic": nn.Sigmoid,
    "identity": nn.Identity,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
}
KINDS = ("standard", "node", "gaussian", "alpha", "concrete", "dropconnect")
_SMOOTH_KINDS = {"gaussian": nn.GaussianDropout, "alpha": nn.AlphaDropout, "concrete": nn.ConcreteDropout}
MANY_ROWS = 40_000  # With more, fewer epochs and fewer recipes do.
_MIN_EPOCHS = 3
_L1_STEPS = 32  # The soft threshold is in full up to so many steps in an epoch.
_MAX_PROTECTED = 4  # min_keep="auto" keeps at most so many units.
_RISK_WORTH_PROTECTING = 1e-9  # Below it, protection would only slow the masks down.

Directions = tuple[tuple[int, int], ...]  # Each constrained column's index has 1 or -1 beside it.


@dataclass(frozen=True)
class Recipe:
    """A preset of hyperparameters. Fields from `hidden_layer_sizes` on are the estimators' parameters."""

    name: str
    numbers: str = "hats"  # with the next four, the encoder's `Style`
    knots: int = 64
    terms: str = "characters"
    vocabulary: int = 10_000
    text_scale: float = 1.0
    steps: int = 1200  # how long it trains, unless `max_iter` says,
    epochs: tuple[int, int] = (16, 300)  # within these bounds
    length: float = 1.0  # a factor on both
    fine_tuning: float = 0.0  # the most that it then trains on all rows, as a share of that length
    average: float = 0.0  # the decay of the weights' running average
    l1: float = 0.0  # the first layer's soft threshold, in units of the learning rate
    damping: float = 0.0  # the first layer's extra epsilon, in units of a batch's summed gradient
    column_dropout: float = 0.0
    consistency: float = 0.0  # the weight of the disagreement between two masks, as in `Model.compile`
    selects_features: bool = (
        False  # each network sees only the columns that its training rows show to be useful
    )
    decays_from: int = 25  # columns; with fewer, `column_decay` gains nothing
    largest_batch: int = 256
    directions: Directions = ()  # They are `monotonic_cst`, as `monotonic.resolved` gives it.
    hidden_layer_sizes: int | Sequence[int] = (192, 192)
    activation: str = "relu"
    dropout: float | Sequence[float] = 0.2
    input_dropout: float = 0.0
    dropout_kind: str = "standard"
    min_keep: int | str = "auto"
    solver: str = "adam"
    alpha: float = 0.0
    weight_decay: float = 0.05
    column_decay: float = 10.0
    batch_size: int | str = "auto"
    learning_rate: str = "cosine"
    learning_rate_init: float = 2e-3
    max_iter: int | str = "auto"
    shuffle: bool = True
    early_stopping: bool = True
    n_iter_no_change: int | str = "auto"
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8

    def under(self, parameters: Mapping[str, Any]) -> Recipe:
        """Return the recipe with those of an estimator's parameters that the user has set."""
        own = {field.name for field in dataclasses.fields(self)}
        given = {name: value for name, value in parameters.items() if name in own and not is_unset(value)}
        if given.keys() & {"dropout", "input_dropout"}:  # a user's rates are all the dropout that there is
            given |= {"column_dropout": 0.0, "consistency": 0.0}
        if "epsilon" in given:
            given["damping"] = 0.0
        return dataclasses.replace(self, **given)

    @property
    def has_dropout(self) -> bool:
        return any([*self.hidden_rates, self.input_dropout, self.column_dropout])

    @property
    def style(self) -> Style:
        monotonic = tuple(column for column, _ in self.directions)
        return Style(self.numbers, self.knots, self.terms, self.vocabulary, self.text_scale, monotonic)

    @property
    def hidden_sizes(self) -> list[int]:
        sizes = self.hidden_layer_sizes
        return [
            count("Each of hidden_layer_sizes", n)
            for n in (sizes if isinstance(sizes, Iterable) else [sizes])
        ]

    @property
    def hidden_rates(self) -> list[float]:
        layers = len(self.hidden_sizes)
        if isinstance(self.dropout, str):
            raise ValueError(
                f'dropout must be a rate, one for each hidden layer, or "auto"; got {self.dropout!r}.'
            )
        rates = list(self.dropout) if isinstance(self.dropout, Iterable) else [self.dropout] * layers
        if len(rates) != layers:
            raise ValueError(
                f"dropout has {len(rates)} rates for {layers} hidden layers. Give one rate, or one for each."
            )
        return [_rate(p) for p in rates]

    def _protected(self, width: int, p: float) -> int:
        if self.min_keep != "auto":
            return count("min_keep", self.min_keep, 0)
        kept = min(_MAX_PROTECTED, math.ceil(width / 2))
        risk = nn.Dropout(p, min_keep=kept).keep_probability(width) - (1 - p)
        return kept if risk > _RISK_WORTH_PROTECTING else 0

    def _noise(self, kind: str, width: int, p: float) -> list[nn.Module]:
        if kind in ("standard", "node"):
            return [(nn.NodeDropout if kind == "node" else nn.Dropout)(p, min_keep=self._protected(width, p))]
        if kind == "dropconnect" or (kind == "concrete" and not p):
            return []
        return [_SMOOTH_KINDS[kind](p)]

    def layers(self, sources: Array, outputs: int) -> list[nn.Module]:
        """Build layers, with weights from this thread's generator. `sources` has each input's column."""
        inputs = len(sources)
        sizes = [inputs, *self.hidden_sizes, outputs]
        if (weights := sum(n_in * n_out for n_in, n_out in itertools.pairwise(sizes))) > MAX_WEIGHTS:
            raise ValueError(
                f"A network would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}. "
                "Choose smaller hidden_layer_sizes."
            )
        activation = ACTIVATIONS[choice("activation", self.activation, ACTIVATIONS)]
        kind = choice("dropout_kind", self.dropout_kind, KINDS)
        layers = [*self._noise("standard", inputs, _rate(self.input_dropout)), nn.Linear(sizes[0], sizes[1])]
        if self.column_dropout:
            layers.insert(0, nn.ColumnDropout(sources, self.column_dropout))
        for width, after, p in zip(sizes[1:], sizes[2:], self.hidden_rates, strict=False):
            linear = nn.DropConnect(width, after, p) if kind == "dropconnect" else nn.Linear(width, after)
            layers += [activation(), *self._noise(kind, width, p), linear]
        return layers

    def batch_for(self, rows: int) -> int:
        if self.batch_size != "auto":
            return count("batch_size", self.batch_size)
        largest = 256 if rows > MANY_ROWS else self.largest_batch
        return min(1 << max(round(math.log2(rows / 32)), 5), largest)

    def epochs_for(self, rows: int) -> int:
        """Return `max_iter`, or enough epochs for a small table and no more than a large one needs."""
        if self.max_iter != "auto":
            return count("max_iter", self.max_iter)
        min_epochs, max_epochs = self.epochs
        min_epochs = min(min_epochs, max(_MIN_EPOCHS, round(min_epochs * math.sqrt(MANY_ROWS / rows))))
        steps_per_epoch = math.ceil(rows / self.batch_for(rows))
        return math.ceil(self.length * int(np.clip(self.steps / steps_per_epoch, min_epochs, max_epochs)))

    def patience_for(self, epochs: int) -> int | None:
        if not self.early_stopping:
            return None
        if self.n_iter_no_change == "auto":
            return max(5, epochs // 4)
        return count("n_iter_no_change", self.n_iter_no_change)

    def _optimizer(self, model: Model, loss: nn.Loss, rows: int) -> optim.Optimizer:
        batch = self.batch_for(rows)
        lr = number("learning_rate_init", self.learning_rate_init, 0)
        first = next(layer for layer in model.layers if isinstance(layer, nn.Linear)).weight
        others = [leaf for leaf in model.network.leaves() if leaf is not first]
        # As in the lasso, the threshold follows the standard error of an effect, which falls with the rows.
        l1 = self.l1 * min(1.0, math.sqrt(_L1_STEPS * batch / rows))
        groups: list[dict[str, object]] = [{"params": [first], "l1": l1}, {"params": others}]
        # The average covers at least half an epoch, or it would follow the noise of the latest rows.
        average = max(self.average, 1 - 2 * batch / rows) if self.average else None
        penalty = number("alpha", self.alpha, 0) / batch  # scikit-learn's scale
        if choice("solver", self.solver, ("adam", "sgd")) == "sgd":
            nesterov = bool(self.momentum and self.nesterovs_momentum)
            return optim.SGD(groups, lr, self.momentum, nesterov, penalty, average=average)
        if self.damping:
            # Adam moves a weight at full speed however small its gradient is, so a few rows that agree by
            # chance would pull their input's weights without end. Below epsilon, a step follows the evidence.
            groups[0]["eps"] = self.epsilon + self.damping / (batch * _terms_in_row(model, loss))
        kind = optim.Adam if penalty else optim.AdamW
        betas = self.beta_1, self.beta_2
        return kind(groups, lr, betas, self.epsilon, penalty or self.weight_decay, average=average)

    def compile(self, model: Model, loss: nn.Loss, rows: int, epochs: int, decaying: bool = True) -> None:
        """Make a network ready for so many rows, and keep the state of an optimiser that it has."""
        batch = self.batch_for(rows)
        earlier = model.optimizer
        optimizer = self._optimizer(model, loss, rows)
        if earlier and isinstance(earlier, optim.Adam) == isinstance(optimizer, optim.Adam):
            optimizer.states = {
                leaf: earlier.states[leaf] for leaf in optimizer.leaves if leaf in earlier.states
            }
        is_cosine = choice("learning_rate", self.learning_rate, ("cosine", "constant")) == "cosine"
        schedule = optim.Cosine(epochs) if is_cosine and decaying else None
        model.compile(
            optimizer, loss, epochs=epochs, batch_size=batch, schedule=schedule, consistency=self.consistency
        )


def _terms_in_row(model: Model, loss: nn.Loss) -> int:
    """Count the targets or labels over which the loss takes a mean, and so divides each gradient."""
    if isinstance(loss, nn.CrossEntropyLoss):
        return 1
    return len(model.layers[-1].state_dict()["bias"]) // loss.outputs_per_target


def _rate(p: float) -> float:
    return number("A dropout rate", p, 0, 1, exclude=[1])


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def is_unset(value: object) -> bool:
    return value is None or is_auto(value)
