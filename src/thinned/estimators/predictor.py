"""How estimators predict: the loop over blocks of rows, and the forward pass of several networks at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from thinned import autograd, nn
from thinned.autograd import Variable
from thinned.autograd.sparse import SparseRows
from thinned.autograd.table import Tiling
from thinned.autograd.variable import record
from thinned.kernels.host import STRIP
from thinned.kernels.matrix import Array
from thinned.model.responder import Responders
from thinned.planner import rowwise, tables
from thinned.tabular.encoding import Encoder, Features, SparseEncoder

_MAX_HIDDEN_WEIGHTS = 1 << 17  # A larger layer leaves the L2 cache, and then the usual packing is faster.


def map_blocks(function: Callable[[slice], Array], n_rows: int, block_rows: int) -> Array:
    """Call the function on consecutive slices of the rows, and join its results along the first axis.

    The results go straight into one array, so the memory beyond that array is that of one block.
    """
    if n_rows <= block_rows:
        return function(slice(0, n_rows))
    result = np.empty(0)
    for start in range(0, n_rows, block_rows):
        rows = slice(start, min(start + block_rows, n_rows))
        block = function(rows)
        if start == 0:
            result = np.empty((n_rows, *block.shape[1:]), block.dtype)
        result[rows] = block
    return result


class Predictor:
    """Runs networks that share an encoder as one recording, which reads the input once for all of them.

    It reads the networks' current weights, and ignores ablations. Any thread may use it.
    """

    def __init__(self, networks: Sequence[nn.Sequential], encoder: Encoder | SparseEncoder) -> None:
        self._n_networks = len(networks)
        self._responders = Responders()
        self.encode = encoder.encode  # Its features must come from this.
        tiling = None
        if isinstance(encoder, Encoder) and encoder.blocks and encoder.tiling.has_curves:
            self.encode = encoder.lookups
            tiling = encoder.tiling
        self._module = _JoinedNetworks(networks, tiling)

    def outputs(self, features: Features) -> Array:
        """Return the outputs as (rows, networks, outputs)."""
        if self._module.tiling and isinstance(features, SparseRows):
            features = SparseRows(*features[:4], is_sparse=True)
        joined = self._responders.predict_any(self._module, features)
        return joined.reshape(len(joined), self._n_networks, -1)


class _JoinedNetworks(nn.Module):
    """Concatenates the networks' outputs. With a `tiling`, its input is an encoder's look-ups."""

    pure = True

    def __init__(self, networks: Sequence[nn.Sequential], tiling: Tiling | None) -> None:
        self.networks = list(networks)
        self.tiling = tiling

    def children(self) -> list[nn.Sequential]:
        return self.networks

    def forward(self, x: Variable) -> Variable:
        if self.tiling:
            if any(_first_linear(network).n_in != self.tiling.inputs for network in self.networks):
                raise ValueError(
                    "A member's first layer no longer fits its encoder. Fit the estimator again."
                )
            x = record(tables.tiled, (x,), x.dims, (self.tiling.tallest,), matrices=self.tiling.matrices)
        return autograd.concatenate([self._fused(_without_dropout(network), x) for network in self.networks])

    def _fused(self, layers: list[nn.Module], x: Variable) -> Variable:
        """Apply the layers. Where it can, one row-wise kernel does the work of a `Linear` and its ReLU."""
        k = 0
        while k < len(layers):
            layer = layers[k]
            relu_precedes = k > 0 and type(layers[k - 1]) is nn.ReLU
            relu_follows = k + 1 < len(layers) and type(layers[k + 1]) is nn.ReLU
            if relu_precedes and relu_follows and _fits_in_cache(layer, x):
                assert isinstance(layer, nn.Linear)
                dims = x.dims[0], layer.n_out
                x = record(rowwise.hidden, (x, layer.weight, layer.bias), dims, differentiable=False)
                k += 2
            else:
                x = layer(x)
                k += 1
        return x


def _first_linear(network: nn.Sequential) -> nn.Linear:
    return next(layer for layer in network if isinstance(layer, nn.Linear))


def _without_dropout(network: nn.Sequential) -> list[nn.Module]:
    """Leave out the usual kinds of dropout, which do nothing in a prediction."""
    return [layer for layer in network if type(layer) not in (nn.Dropout, nn.NodeDropout, nn.ColumnDropout)]


def _is_plain_linear(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear and layer.bias is not None and layer.n_out > STRIP


def _fits_in_cache(layer: nn.Module, x: Variable) -> bool:
    if not (isinstance(layer, nn.Linear) and _is_plain_linear(layer) and layer.n_in == x.dims[-1]):
        return False
    return layer.n_in > STRIP and layer.n_in * layer.n_out <= _MAX_HIDDEN_WEIGHTS
