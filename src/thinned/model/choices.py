"""From the arguments of `compile` to a loss and an optimiser that suit the network."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from thinned import nn
from thinned.autograd.variable import Variable
from thinned.nn import named_losses
from thinned.nn.losses import FunctionLoss, check_reduction
from thinned.optim import Optimizer
from thinned.settings import is_built_in, number

_Choice = TypeVar("_Choice")


def _named(what: str, name: str, choices: Mapping[str, _Choice]) -> _Choice:
    if name.lower() not in choices:
        raise ValueError(f"Unknown {what} {name!r}. Choose from {', '.join(choices)}.")
    return choices[name.lower()]


def loss_for(network: nn.Sequential, loss: str | nn.Loss | Callable[[Any, Any], Variable]) -> nn.Loss:
    loss = _named("loss", loss, named_losses.BY_NAME)() if isinstance(loss, str) else loss
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"loss must be a name, an instance or a function, got {loss!r}.")
    last = [network, *(x for x in network.flat() if type(x) is not nn.Identity)][-1]
    for kind, squash in ((nn.CrossEntropyLoss, nn.Softmax), (nn.BCEWithLogitsLoss, nn.Sigmoid)):
        if isinstance(loss, kind) and isinstance(last, squash):
            raise ValueError(
                f"{kind.__name__} takes logits and applies {squash.__name__} itself. "
                f"Remove the last {squash.__name__} layer."
            )
    if isinstance(loss, nn.KLDivLoss) and isinstance(last, nn.Softmax):
        raise ValueError(
            "KLDivLoss takes log probabilities. Remove the last Softmax layer and use "
            'loss="cross_entropy", which has the same gradient.'
        )
    if isinstance(loss, nn.Loss):
        check_reduction(loss)
    if isinstance(loss, nn.Loss) and type(loss).__call__ is nn.Loss.__call__:
        return loss
    return FunctionLoss(loss)


def consistency_for(loss: nn.Loss, consistency: float) -> float:
    """Return the weight of the disagreement, which only a built-in loss knows how to measure."""
    weight = number("consistency", consistency, 0)
    if weight and isinstance(loss, FunctionLoss):
        raise ValueError(
            "consistency needs a built-in loss, which tells whether the outputs are logits or numbers. With "
            "a loss of your own, return two passes from your Module, and compare them in that loss."
        )
    return weight


def check_has_noise(network: nn.Module) -> None:
    """A rate of 0 passes, since it may be raised later, and so does a user's layer, which may draw noise."""
    if all(is_built_in(type(x)) and not isinstance(x, nn.Stochastic) for x in network.modules()):
        raise ValueError(
            "consistency compares two passes with different masks, but this model has no dropout. Add a "
            "layer such as nn.Dropout(0.2), or leave consistency at 0."
        )


def _optimizer_class(name: str) -> type[Optimizer]:
    """Return the optimiser class of that name. A built-in class wins over the user's."""
    kinds = list(Optimizer.KINDS.values())
    by_name = {kind.__name__.lower(): kind for kind in [*kinds, *filter(is_built_in, kinds)]}
    chosen = _named("optimizer", name, by_name)
    namesakes = [kind for kind in kinds if kind.__name__.lower() == name.lower()]
    if len(namesakes) > 1 and not is_built_in(chosen):
        modules = " and ".join(kind.__module__ for kind in namesakes)
        raise ValueError(f"{modules} each define an optimiser {name!r}. Pass an instance of one.")
    return chosen


def optimizer_for(network: nn.Module, optimizer: str | Optimizer, options: Mapping[str, Any]) -> Optimizer:
    if isinstance(optimizer, str):
        optimizer = _optimizer_class(optimizer)(network.leaves(), **options)
    elif not isinstance(optimizer, Optimizer):
        raise TypeError(f"optimizer must be a name or an instance of optim.Optimizer, got {optimizer!r}.")
    elif options:
        raise ValueError(
            f"Give {', '.join(options)} to the optimiser itself, or choose the optimiser by name."
        )
    if type(optimizer).step is not Optimizer.step:
        raise TypeError("Model does not call an optimiser's own step(). Use a Callback, or your own loop.")
    if set(optimizer.leaves).isdisjoint(network.leaves()):
        raise ValueError(
            "The optimiser has none of this model's parameters. Build it from model.parameters()."
        )
    return optimizer
