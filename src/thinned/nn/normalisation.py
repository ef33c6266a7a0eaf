"""Normalisation layers."""

import numpy as np

from thinned.autograd.context import launch
from thinned.autograd.normalisation import batch_norm, layer_norm
from thinned.autograd.parameter import Parameter
from thinned.autograd.thinning import put, take_parameter, taken
from thinned.autograd.variable import Variable
from thinned.kernels.matrix import Array, Matrix
from thinned.nn.module import Module, check_width, one_each, unit_count
from thinned.settings import number, positive


class _Normalisation(Module):
    def __init__(self, n: int, eps: float) -> None:
        self.n, self.eps = unit_count("n", n), positive("eps", eps)
        self.weight, self.bias = Parameter(np.ones(n)), Parameter(np.zeros(n))

    def _gain_and_shift(self, x: Variable) -> tuple[Parameter, Parameter]:
        check_width(self, x, self.n)
        return one_each(self, self.weight, self.n), one_each(self, self.bias, self.n)


class LayerNorm(_Normalisation):
    """Brings each row to mean 0 and variance 1, then applies a learned gain and shift."""

    def __init__(self, n: int, eps: float = 1e-5) -> None:
        super().__init__(n, eps)

    def forward(self, x: Variable) -> Variable:
        return layer_norm(x, *self._gain_and_shift(x), self.eps)


class BatchNorm1d(_Normalisation):
    """Brings each column to mean 0 and variance 1, then applies a learned gain and shift.

    Training uses the batch's statistics and keeps running ones for the other modes. A batch of one
    row has no variance, so it uses the running statistics and leaves them as they are.
    """

    def __init__(self, n: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__(n, eps)
        self.momentum = number("momentum", momentum, 0, 1)
        self.running_mean = Parameter(np.zeros(n), requires_grad=False)
        self.running_var = Parameter(np.ones(n), requires_grad=False)
        self._batches = Matrix(np.zeros(1, np.int64))

    def _own_tensors(self) -> dict[str, Array]:
        return {**super()._own_tensors(), "num_batches_tracked": self._batches.memory.reshape(())}

    def forward(self, x: Variable) -> Variable:
        if x.ndim != 2:
            raise ValueError(f"BatchNorm1d takes rows and columns, not shape {x.shape}. Reshape its input.")
        gain, shift = (take_parameter(leaf, None, x.units) for leaf in self._gain_and_shift(x))
        whole = [one_each(self, leaf, self.n).matrix for leaf in (self.running_mean, self.running_var)]
        mean, variance = (taken(matrix, None, x.units) for matrix in whole) if x.units else whole
        y = batch_norm(
            x, gain, shift, (mean, variance, self._batches), self.eps, self.momentum, self.is_training()
        )
        y.units = x.units
        if x.units and self.is_training():
            with launch() as step:
                put(step, mean, None, x.units, whole[0])
                put(step, variance, None, x.units, whole[1])
        return y
