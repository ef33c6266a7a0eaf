"""PyTorch's networks as models. It reads the objects that it is given, and never imports torch."""

from collections.abc import Callable
from typing import Any

from thinned import nn, prng
from thinned.autograd.parameter import Parameter
from thinned.model import Model

_TorchModule = Any  # torch is never imported, so its types are unknown
_PLAIN = "GELU", "Identity", "ReLU", "SELU", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh", "Flatten"
_BUILDERS: dict[str, Callable[[_TorchModule], nn.Module]] = {
    "AlphaDropout": lambda layer: nn.AlphaDropout(layer.p),
    "BatchNorm1d": lambda layer: nn.BatchNorm1d(layer.num_features, layer.eps, layer.momentum),
    "Dropout": lambda layer: nn.Dropout(layer.p),
    "ELU": lambda layer: nn.ELU(layer.alpha),
    "Embedding": lambda layer: nn.Embedding(*layer.weight.shape),
    "LayerNorm": lambda layer: nn.LayerNorm(layer.normalized_shape[0], layer.eps),
    "LeakyReLU": lambda layer: nn.LeakyReLU(layer.negative_slope),
    "Linear": lambda layer: nn.Linear(layer.weight.shape[1], len(layer.weight), layer.bias is not None),
}
# For each option that thinned lacks, whether a value of it makes no difference.
_OPTIONS: dict[str, dict[str, Callable[[Any], bool]]] = {
    "BatchNorm1d": {"affine": bool, "track_running_stats": bool, "momentum": lambda x: x is not None},
    "Embedding": {
        "padding_idx": lambda x: x is None,
        "max_norm": lambda x: x is None,
        "scale_grad_by_freq": lambda x: not x,
    },
    "Flatten": {"start_dim": lambda x: x == 1, "end_dim": lambda x: x == -1},
    "GELU": {"approximate": lambda x: x == "none"},
    "LayerNorm": {"elementwise_affine": bool, "normalized_shape": lambda x: len(x) == 1},
    "Softplus": {"beta": lambda x: x == 1, "threshold": lambda x: x >= 20},
}
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def from_torch(module: _TorchModule) -> Model:
    """Copy the layers, settings and weights of a `torch.nn.Sequential` into a `Model`.

    Tied weights stay tied, frozen ones stay frozen, and all become float32.

    Parameters
    ----------
    module : torch.nn.Sequential
        The network, which is left as it is.

    Returns
    -------
    Model
        The copy, which is not compiled.

    Raises
    ------
    ValueError
        It has a layer, an option or a hook that thinned lacks.
    TypeError
        It is not a Sequential.

    Examples
    --------
    >>> import torch
    >>> thinned.from_torch(torch.nn.Sequential(torch.nn.Linear(4, 3))).layers
    [Linear(n_in=4, n_out=3)]
    """
    if not any(_is_from_torch(kind) and kind.__name__ == "Sequential" for kind in type(module).__mro__):
        raise TypeError(
            f"from_torch takes a torch.nn.Sequential, not {type(module).__name__}. Put its layers in one, or "
            "write it as a thinned.nn.Module and call load_state_dict(module.state_dict())."
        )
    with prng.using(prng.PCG32(0)):  # the first weights are overwritten, so the user's stream is spared
        return Model(_Conversion().layer(module, ""))


def _is_from_torch(kind: type) -> bool:
    return kind.__module__.startswith("torch.nn.modules.")


class _Conversion:
    """One walk through the layers, in the order in which they run."""

    def __init__(self) -> None:
        self._layers: dict[int, nn.Module] = {}  # by the id of PyTorch's, which may be used twice
        self._leaves: dict[int, Parameter] = {}
        self._axes = 2  # of the values that reach the next layer

    def layer(self, theirs: _TorchModule, path: str) -> nn.Module:
        kind = type(theirs).__name__
        if fault := self._fault(theirs):
            raise _refusal(theirs, path, fault)
        if kind == "Sequential":
            return nn.Sequential([self.layer(part, f"{path}{k}.") for k, part in enumerate(theirs)])
        self._axes = {"Embedding": self._axes + 1, "Flatten": 2}.get(kind, self._axes)
        if id(theirs) not in self._layers:
            self._layers[id(theirs)] = self._copy(theirs, path)
        return self._layers[id(theirs)]

    def _fault(self, theirs: _TorchModule) -> str | None:
        kind = type(theirs).__name__
        if not _is_from_torch(type(theirs)) or "forward" in vars(theirs):
            return "it is a subclass, or runs code of its own"
        if kind not in ("Sequential", *_PLAIN, *_BUILDERS):
            return "thinned has no such layer"
        if any(vars(theirs).get(name) for name in _HOOKS):
            return "it has hooks, which thinned would not run"
        for name, is_harmless in _OPTIONS.get(kind, {}).items():
            if not is_harmless(getattr(theirs, name)):
                return f"thinned lacks {name}={getattr(theirs, name)!r}"
        if kind in ("LayerNorm", "BatchNorm1d") and theirs.bias is None:
            return "thinned lacks bias=False for a normalisation layer"
        if kind == "BatchNorm1d" and self._axes != 2:
            return "thinned's BatchNorm1d takes 2-D input, so a Flatten must come before it"
        is_last_axis = (-1, self._axes - 1, *([None] if self._axes == 2 else []))
        if kind == "Softmax" and theirs.dim not in is_last_axis:
            return f"thinned lacks dim={theirs.dim}, and takes the last axis"
        return None

    def _copy(self, theirs: _TorchModule, path: str) -> nn.Module:
        kind = type(theirs).__name__
        ours: nn.Module = getattr(nn, kind)() if kind in _PLAIN else _BUILDERS[kind](theirs)
        # Through float64, since NumPy has no bfloat16.
        ours.load_state_dict({name: x.cpu().double().numpy() for name, x in theirs.state_dict().items()})
        for name, parameter in theirs.named_parameters(remove_duplicate=False):
            leaf = self._leaves.setdefault(id(parameter), getattr(ours, name))
            if type(leaf) is not type(getattr(ours, name)):
                raise _refusal(theirs, path, f"its {name} is tied to that of another kind of layer")
            leaf.requires_grad = parameter.requires_grad
            setattr(ours, name, leaf)
        return ours


def _refusal(layer: object, path: str, fault: str) -> ValueError:
    name = f"Layer {path.rstrip('.')}" if path else "The network"
    return ValueError(
        f"{name} ({type(layer).__name__}) cannot be converted: {fault}. Change it, or write the network as "
        "a thinned.nn.Module and call load_state_dict(module.state_dict())."
    )
