"""Normalisation layers."""

import numpy as np

from thinned.autograd.context import context
from thinned.autograd.parameter import Parameter, create_leaf
from thinned.autograd.variable import Variable, record
from thinned.kernels.matrix import Array, longs
from thinned.nn.module import Module, check_width, one_each, unit_count
from thinned.planner import norms
from thinned.settings import number, positive


class _Normalisation(Module):
    keeps_units = True

    def __init__(self, n: int, eps: float) -> None:
        self.n = unit_count("n", n)
        self.eps = positive("eps", eps)
        self.weight = Parameter(np.ones(n))
        self.bias = Parameter(np.zeros(n))

    def _gain_and_shift(self, x: Variable) -> tuple[Parameter, Parameter]:
        check_width(self, x, self.n)
        return one_each(self, self.weight, self.n), one_each(self, self.bias, self.n)


class LayerNorm(_Normalisation):
    """Brings each row to mean 0 and variance 1, then applies a learned gain and shift.

    Parameters
    ----------
    n : int
        The number of units.
    eps : float, default=1e-5
        The term that is added to the variance for numerical stability.

    Attributes
    ----------
    weight : Parameter of shape (n,)
        The learned gain, which starts at 1.
    bias : Parameter of shape (n,)
        The learned shift, which starts at 0.

    Raises
    ------
    ValueError
        The input has another width, or `eps` is not above 0.

    Notes
    -----
    The input and the output have shape (..., n).

    Examples
    --------
    >>> nn.LayerNorm(2)([[1.0, 3.0]]).data.round(2)
    array([[-1.,  1.]], dtype=float32)
    """

    pure = True

    def __init__(self, n: int, eps: float = 1e-5) -> None:
        super().__init__(n, eps)

    def forward(self, x: Variable) -> Variable:
        return record(norms.layer_norm, (x, *self._gain_and_shift(x)), x.dims, numbers=(self.eps,))


class BatchNorm1d(_Normalisation):
    """Brings each column to mean 0 and variance 1, then applies a learned gain and shift.

    Training uses the batch's statistics and keeps running ones for the other modes. A batch of one
    row has no variance, so it uses the running statistics and leaves them as they are.

    Parameters
    ----------
    n : int
        The number of units.
    eps : float, default=1e-5
        The term that is added to the variance for numerical stability.
    momentum : float, default=0.1
        Each batch's share in the running statistics.

    Attributes
    ----------
    weight : Parameter of shape (n,)
        The learned gain, which starts at 1.
    bias : Parameter of shape (n,)
        The learned shift, which starts at 0.
    running_mean : Parameter of shape (n,)
        The buffer that holds the running mean.
    running_var : Parameter of shape (n,)
        The buffer that holds the running variance.

    Raises
    ------
    ValueError
        The input has another shape, or a setting is out of range.

    Notes
    -----
    The input and the output have shape (rows, n).

    Examples
    --------
    >>> nn.BatchNorm1d(1)([[1.0], [3.0]]).data.round(2).tolist()
    [[-1.0], [1.0]]
    """

    pure = True

    def __init__(self, n: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__(n, eps)
        self.momentum = number("momentum", momentum, 0, 1)
        self.running_mean = create_leaf(np.zeros(n))
        self.running_var = create_leaf(np.ones(n))
        self._batches = longs(0)

    def _own_state(self) -> dict[str, Parameter | Array]:
        return {**super()._own_state(), "num_batches_tracked": self._batches.memory.reshape(())}

    def forward(self, x: Variable) -> Variable:
        if x.ndim != 2:
            raise ValueError(f"BatchNorm1d takes a 2-D input, but its shape is {x.shape}. Reshape it.")
        operands = (x, *self._gain_and_shift(x))
        running = [one_each(self, leaf, self.n) for leaf in (self.running_mean, self.running_var)]
        numbers = self.eps, self.momentum
        if not self.is_training():
            return record(norms.batch_norm, (*operands, *running), x.dims, numbers=numbers)
        for leaf in running:
            leaf.release()
        matrices = running[0].matrix, running[1].matrix, self._batches
        y = record(norms.batch_norm, operands, x.dims, numbers=numbers, matrices=matrices, changes=running)
        if any(leaf.is_lent for leaf in running) and not (context.graph and context.graph.recorded):
            y.compute()  # the user's view must show the change at once
        return y
