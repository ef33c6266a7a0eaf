"""Each built-in layer as ONNX operators.

None becomes ONNX's Dropout, which runtimes remove. A sub-network's masks are data.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from thinned import nn
from thinned.autograd.context import context
from thinned.export import noise
from thinned.export.graph import Value
from thinned.export.masks import Masks
from thinned.nn.stochastic import UnitNoise

Row = tuple[int, ...]  # This is the shape of one row.
_ACTIVATIONS: dict[type, Callable[[Any, Value], Value]] = {
    nn.ELU: lambda layer, x: x.op("Elu", alpha=float(layer.alpha)),
    nn.GELU: lambda layer, x: x.op("Gelu"),
    nn.Identity: lambda layer, x: x,
    nn.LeakyReLU: lambda layer, x: x.op("LeakyRelu", alpha=float(layer.negative_slope)),
    nn.ReLU: lambda layer, x: x.op("Relu"),
    nn.SELU: lambda layer, x: x.op("Selu"),
    nn.SiLU: lambda layer, x: x * x.op("Sigmoid"),
    nn.Sigmoid: lambda layer, x: x.op("Sigmoid"),
    nn.Softmax: lambda layer, x: x.op("Softmax"),
    nn.Softplus: lambda layer, x: x.op("Softplus"),
    nn.Tanh: lambda layer, x: x.op("Tanh"),
}
_OTHERS = (
    nn.Embedding,
    nn.Flatten,
    nn.Linear,
    nn.BatchNorm1d,
    nn.LayerNorm,
    nn.MixedActivation,
    nn.Residual,
    nn.Sequential,
)


def refuse_unknown(network: nn.Module) -> None:
    for prefix, layer in network.prefixed_modules():
        is_listed = type(layer) is getattr(nn, type(layer).__name__, None)
        known = (is_listed and isinstance(layer, (*_ACTIVATIONS, *_OTHERS))) or noise.is_described(layer)
        if not known or "forward" in vars(layer) or layer in context.ablations:
            raise ValueError(
                f"Layer {prefix.rstrip('.')} ({type(layer).__name__}) cannot be exported to ONNX: it runs "
                "code of your own, or is ablated. Use built-in layers, outside any ablate block."
            )
        if isinstance(layer, nn.Embedding) and prefix != _first_prefix(network):
            raise ValueError(
                f"Layer {prefix.rstrip('.')} (Embedding) cannot be exported to ONNX: only the first layer "
                "can take indices. Put it first."
            )


def _first_prefix(network: nn.Module) -> str:
    return next(prefix for prefix, layer in network.prefixed_modules() if type(layer) is not nn.Sequential)


def index_columns(embedding: nn.Embedding, rest: list[nn.Module]) -> int | None:
    """Count a row's indices by the width after Flatten. Return None if any number will do."""
    width = embedding.width
    for k, layer in enumerate(rest):
        if isinstance(layer, nn.Linear):
            width = layer.n_out
        elif isinstance(layer, nn.Flatten):
            joined = input_width(nn.Sequential(rest[k:]))
            return joined and max(1, joined // width)
    return None


def input_width(network: nn.Module) -> int | None:
    """Return the width of a row, or None if every layer takes any width."""
    for layer in network.modules():
        if isinstance(layer, nn.MixedActivation):
            return len(layer.functions)
        if isinstance(layer, nn.Linear | nn.BatchNorm1d | nn.LayerNorm):
            return layer.weight.shape[-1]
    return None


def apply(layer: nn.Module, x: Value, row: Row, masks: Masks | None = None) -> tuple[Value, Row]:
    """Return the layer's output and its rows' shape, in evaluation, or in the masks' sub-network."""
    match layer:
        case nn.Sequential():
            for part in layer:
                x, row = apply(part, x, row, masks)
        case nn.Linear():
            return _linear(layer, x, row, masks), (*row[:-1], layer.n_out)
        case nn.Embedding():
            # Gather would count a negative index from the end. Past the end, it is an error.
            indices = x.where(x.op("GreaterOrEqual", 0, dtype=bool), layer.n)
            return x.graph.constant(layer.weight.data, np.float32).op("Gather", indices), (*row, layer.width)
        case nn.Flatten():
            return x.op("Flatten"), (math.prod(row),)
        case nn.Residual():
            x = _residual(layer, x, row, masks)
        case UnitNoise():
            x = noise.apply(layer, x, row, masks)
        case nn.BatchNorm1d():
            gain = layer.weight.data / np.sqrt(layer.running_var.data + layer.eps)
            x = (x - layer.running_mean.data) * gain + layer.bias.data
        case nn.LayerNorm():
            x = x.op("LayerNormalization", layer.weight.data, layer.bias.data, epsilon=float(layer.eps))
        case nn.MixedActivation():
            x = _mixed(layer, x)
        case _:
            x = _ACTIVATIONS[type(layer)](layer, x)
    return x, row


def _linear(layer: nn.Linear, x: Value, row: Row, masks: Masks | None) -> Value:
    weight = x.graph.constant(layer.weight.data, np.float32)
    factor = 1.0
    if masks and isinstance(layer, nn.DropConnect) and layer.p:
        weight = weight.where(masks.of(layer, (layer.n_in,), layer.weight.shape))
        factor = 1 / (1 - min(layer.p, 1 - 1 / layer.n_in))
    if len(row) > 1:  # Gemm takes only matrices.
        y = x.op("MatMul", weight.op("Transpose")) * factor
        return y if layer.bias is None else y + layer.bias.data
    return x.op("Gemm", weight, *([] if layer.bias is None else [layer.bias.data]), alpha=factor, transB=1)


def _residual(layer: nn.Residual, x: Value, row: Row, masks: Masks | None) -> Value:
    if not masks or not layer.p:
        return x + apply(layer.block, x, row, masks)[0]
    if layer.p == 1:
        return x
    kept = masks.of(nn.Residual(nn.Identity(), layer.p), (1,), (1,))
    with masks.under_last():
        return x + (apply(layer.block, x, row, masks)[0] * (1 / (1 - layer.p))).where(kept)


def _mixed(layer: nn.MixedActivation, x: Value) -> Value:
    def merged(y: Value, kind: Any) -> Value:
        units = x.graph.constant([each.function == kind.function for each in layer.functions], bool)
        return _ACTIVATIONS[type(kind)](kind, x).where(units, y)

    return functools.reduce(merged, {each.function: each for each in layer.functions}.values(), x)
