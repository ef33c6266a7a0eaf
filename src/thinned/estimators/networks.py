"""One network of an estimator's ensemble, built from the estimator's parameters."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from thinned import nn, optim
from thinned.model import Model
from thinned.settings import choice, count, number

MAX_WEIGHTS = 250_000_000  # in one network; with their optimiser state they take 3 GB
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
_STEPS, _EPOCHS = 1200, (16, 300)  # the default length of training, and its bounds
_MOST_PROTECTED = 4  # survivors
_RISK_WORTH_PROTECTING = 1e-9  # below it, protection would only slow the masks down


def hidden_sizes(settings: Any) -> list[int]:
    sizes = settings.hidden_layer_sizes
    return [
        count("Each of hidden_layer_sizes", n) for n in (sizes if isinstance(sizes, Iterable) else [sizes])
    ]


def rates(settings: Any, dropout: Any) -> list[float]:
    """The rate on the input, and then after each hidden layer."""
    layers = len(hidden_sizes(settings))
    if isinstance(dropout, str):
        raise ValueError(f'dropout must be a rate, one for each hidden layer, or "auto"; got {dropout!r}.')
    hidden = list(dropout) if isinstance(dropout, Iterable) else [dropout] * layers
    if len(hidden) != layers:
        raise ValueError(
            f"dropout has {len(hidden)} rates for {layers} hidden layers. Give one rate, or one for each."
        )
    return [number("A dropout rate", p, 0, 1, exclude=[1]) for p in (settings.input_dropout, *hidden)]


def _min_keep(settings: Any, width: int, p: float) -> int:
    if settings.min_keep != "auto":
        return count("min_keep", settings.min_keep, 0)
    least = min(_MOST_PROTECTED, math.ceil(width / 2))
    return least if nn.Dropout(p, min_keep=least).keep_chance(width) - (1 - p) > _RISK_WORTH_PROTECTING else 0


def _noise(settings: Any, kind: str, width: int, p: float) -> list[nn.Module]:
    if kind in ("standard", "node"):
        return [(nn.NodeDropout if kind == "node" else nn.Dropout)(p, min_keep=_min_keep(settings, width, p))]
    if kind == "dropconnect" or (kind == "concrete" and not p):
        return []
    return [
        {"gaussian": nn.GaussianDropout, "alpha": nn.AlphaDropout, "concrete": nn.ConcreteDropout}[kind](p)
    ]


def layers(settings: Any, dropout: Any, inputs: int, outputs: int) -> list[nn.Module]:
    sizes, (input_rate, *hidden_rates) = [inputs, *hidden_sizes(settings), outputs], rates(settings, dropout)
    if (weights := int(np.dot(sizes[:-1], np.array(sizes[1:], object)))) > MAX_WEIGHTS:
        raise ValueError(
            f"A network would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}. Narrow it."
        )
    activation = ACTIVATIONS[choice("activation", settings.activation, ACTIVATIONS)]
    kind = choice("dropout_kind", settings.dropout_kind, KINDS)
    built = [*_noise(settings, "standard", inputs, input_rate), nn.Linear(sizes[0], sizes[1])]
    for width, after, p in zip(sizes[1:], sizes[2:], hidden_rates, strict=False):
        linear = nn.DropConnect(width, after, p) if kind == "dropconnect" else nn.Linear(width, after)
        built += [activation(), *_noise(settings, kind, width, p), linear]
    return built


def batch_size(settings: Any, rows: int) -> int:
    if settings.batch_size != "auto":
        return count("batch_size", settings.batch_size)
    return 1 << int(np.clip(round(math.log2(rows / 32)), 5, 8))


def epochs(settings: Any, rows: int) -> int:
    """By default, enough for a small table to converge and no more than a large one needs."""
    if settings.max_iter != "auto":
        return count("max_iter", settings.max_iter)
    return int(np.clip(_STEPS / math.ceil(rows / batch_size(settings, rows)), *_EPOCHS))


def patience(settings: Any, length: int) -> int | None:
    if not settings.early_stopping:
        return None
    if settings.n_iter_no_change == "auto":
        return max(5, length // 4)
    return count("n_iter_no_change", settings.n_iter_no_change)


def _optimizer(settings: Any, model: Model, batch: int) -> optim.Optimizer:
    leaves, lr = model.network.leaves(), number("learning_rate_init", settings.learning_rate_init, 0)
    penalty = number("alpha", settings.alpha, 0) / batch  # scikit-learn's scale
    if choice("solver", settings.solver, ("adam", "sgd")) == "sgd":
        nesterov = bool(settings.momentum and settings.nesterovs_momentum)
        return optim.SGD(leaves, lr, settings.momentum, nesterov, penalty)
    kind, decay = (optim.Adam, penalty) if penalty else (optim.AdamW, settings.weight_decay)
    return kind(leaves, lr, (settings.beta_1, settings.beta_2), settings.epsilon, decay)


def prepare(settings: Any, model: Model, loss: nn.Loss, rows: int, decaying: bool) -> None:
    """Compile it from the parameters as they are now, and keep the state of an optimiser that it has."""
    batch, length, earlier = batch_size(settings, rows), epochs(settings, rows), model.optimizer
    optimizer = _optimizer(settings, model, batch)
    if earlier and isinstance(earlier, optim.Adam) == isinstance(optimizer, optim.Adam):
        optimizer.states = earlier.states
    cosine = choice("learning_rate", settings.learning_rate, ("cosine", "constant")) == "cosine" and decaying
    model.compile(
        optimizer, loss, epochs=length, batch_size=batch, schedule=optim.Cosine(length) if cosine else None
    )
