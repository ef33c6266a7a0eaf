"""A team's networks as one module for prediction, so that one pass reads the input for all of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from thinned import autograd, nn
from thinned.autograd import Variable
from thinned.autograd.variable import record
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import Array, Matrix
from thinned.model.data import Input
from thinned.model.responder import Responders
from thinned.planner import rowwise
from thinned.tabular.encoding import Links

_MAX_HIDDEN_WEIGHTS = 1 << 17  # in a layer; more leave the second cache, and repay the usual packing


def _is_plain(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and layer.bias is not None and layer.n_out > STRIP


def _acting(network: nn.Sequential) -> list[nn.Module]:
    """Its layers without the usual kinds of dropout, which do nothing in a prediction."""
    return [layer for layer in network if type(layer) not in (nn.Dropout, nn.NodeDropout, nn.ColumnDropout)]


def can_be_linked(network: nn.Sequential) -> bool:
    return _is_plain(_acting(network)[0])


class SideBySide(nn.Module):
    """The networks' outputs, joined. It runs every layer as it is, so an ablation holds."""

    pure = True

    def __init__(self, networks: Sequence[nn.Sequential]) -> None:
        self.networks = list(networks)

    def children(self) -> list[nn.Sequential]:
        return self.networks

    def forward(self, x: Variable) -> Variable:
        return autograd.concatenate([network(x) for network in self.networks])


class Streamlined(SideBySide):
    """The same by the kernels for prediction. With `links`, x is the sparse rows of an abridged encoder."""

    pure = True

    def __init__(self, networks: Sequence[nn.Sequential], links: Links | None) -> None:
        super().__init__(networks)
        self.links: tuple[Matrix, ...] = ()
        if links:
            places = np.stack([links.inputs, links.parents, links.sources]).astype(np.int64)
            self.links = Matrix(places), Matrix(links.factors.astype(np.float64))
            self.inputs = int(links.sources.max()) + 1

    def _through(self, layers: list[nn.Module], x: Variable) -> Variable:
        k = 0
        while k < len(layers):
            layer = layers[k]
            rectifies = k + 1 < len(layers) and type(layers[k + 1]) is nn.ReLU
            if self.links and not k:
                x = self._linked(layer, x, rectifies)
                k += rectifies
            elif k and type(layers[k - 1]) is nn.ReLU and rectifies and _is_small(layer, x):
                assert isinstance(layer, nn.Linear)
                dims = x.dims[0], layer.n_out
                x = record(rowwise.hidden, (x, layer.weight, layer.bias), dims, differentiable=False)
                k += 1
            else:
                x = layer(x)
            k += 1
        return x

    def _linked(self, layer: nn.Module, x: Variable, rectifies: bool) -> Variable:
        if not (isinstance(layer, nn.Linear) and _is_plain(layer) and layer.n_in == self.inputs):
            raise ValueError("A member's first layer no longer fits its encoder. Fit the estimator again.")
        operands = x, layer.weight, layer.bias
        dims = x.dims[0], layer.n_out
        return record(rowwise.linked, operands, dims, (rectifies,), matrices=self.links, differentiable=False)

    def forward(self, x: Variable) -> Variable:
        return autograd.concatenate([self._through(_acting(network), x) for network in self.networks])


class Predictor:
    """A joined module, with the recordings that it keeps. Any thread may use it."""

    def __init__(self, module: SideBySide) -> None:
        self._module = module
        self._responders = Responders()

    def predict(self, features: Input) -> Array:
        return self._responders.predict_any(self._module, features)


def _is_small(layer: nn.Module, x: Variable) -> bool:
    if not (isinstance(layer, nn.Linear) and _is_plain(layer) and layer.n_in == x.dims[-1]):
        return False
    return layer.n_in > STRIP and layer.n_in * layer.n_out <= _MAX_HIDDEN_WEIGHTS
