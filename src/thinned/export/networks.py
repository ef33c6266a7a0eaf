"""A `Model` in a graph: whole, or as its fixed sub-networks."""

from dataclasses import replace

import numpy as np

from thinned import nn
from thinned.export import layers
from thinned.export.graph import ROWS, Graph, Value
from thinned.export.masks import Masks
from thinned.model import Model
from thinned.nn.stochastic import drops
from thinned.settings import is_built_in


def whole(model: Model, x: Value, width: int) -> Value:
    """Return what `Model.predict` gives."""
    return layers.apply(model.network, x, (width,))[0]


def sub_networks(model: Model, x: Value, width: int, samples: int, seed: int) -> Value:
    """Return what `Model.sample` gives, or the whole network as the only sample if nothing drops."""
    flat = model.network.flat()
    graph = x.graph
    first = next((k for k, layer in enumerate(flat) if drops(layer)), len(flat))
    x, row = layers.apply(nn.Sequential(flat[:first]), x, (width,))
    # In a loop, neither the weights nor the hidden values exist once for each sample.
    masks = Masks(body := graph.body())
    y, _ = layers.apply(rest := nn.Sequential(flat[first:]), replace(x, graph=body), row, masks)
    if not body.inputs:  # Nothing is left to chance, and a loop needs something to run over.
        return layers.apply(rest, x, row, masks)[0].unsqueezed(0)
    return graph.scan(body, y, masks.stored(graph, samples, seed))


def _may_scale_by_width(layer: nn.Module) -> bool:
    return bool(getattr(layer, "min_keep", 0)) or not is_built_in(type(layer))


def model_graph(model: Model, samples: int) -> Graph:
    layers.refuse_unknown(model.network)
    graph = Graph()
    first, *rest = model.network.flat() or [nn.Identity()]
    takes_indices = isinstance(first, nn.Embedding)
    width = (
        layers.index_columns(first, rest)
        if isinstance(first, nn.Embedding)
        else layers.input_width(model.network)
    )
    if samples and not drops(model.network):
        raise ValueError(
            "This model has no dropout, so its spread would be 0. Add dropout, or use samples=0."
        )
    if not width and (samples or any(map(_may_scale_by_width, model.network.modules()))):
        raise ValueError("No layer of this model fixes its width, which its dropout needs. Add a Linear.")
    x = graph.input("X", np.int64 if takes_indices else np.float32, [ROWS, width or "columns"])
    # The prediction also refuses layers whose widths do not match.
    shape: list[int | str | None] = [ROWS, "columns"]
    if width or takes_indices:
        row = model.predict(np.zeros((1, width or 1), np.float32)).shape[1:]
        shape[1:] = row if width else [None, *row[1:]]
    if samples:
        outputs = sub_networks(model, x, width or 1, samples, seed=0).cast(np.float64)
        graph.output("mean", outputs.mean().cast(np.float32), shape)
        graph.output("spread", outputs.variance().op("Sqrt").cast(np.float32), shape)
    else:
        graph.output("output", whole(model, x, width or 1), shape)
    return graph
