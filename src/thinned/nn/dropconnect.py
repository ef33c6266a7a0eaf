"""Dropout on the weights."""

import functools
import math

import numpy as np

from thinned.autograd.context import Mode
from thinned.autograd.variable import Variable, record
from thinned.kernels import masks as formulas
from thinned.kernels.matrix import Array
from thinned.nn.linear import Initialiser, Linear
from thinned.nn.module import check_width
from thinned.nn.noise import ROWS, bernoulli, fill, keep_limit, replayed
from thinned.nn.stochastic import Stochastic
from thinned.planner import masks
from thinned.settings import choice


class DropConnect(Linear, Stochastic):
    """A `Linear` that drops single weights (Wan et al. 2013).

    No unit loses all its inputs: one draw picks an anchor that it keeps, and its other weights are
    dropped a little more often to make up for it. So the rate is at most 1 - 1 / n_in. Kept
    weights are scaled so that the expected output is that of evaluation. The bias is never dropped.

    Parameters
    ----------
    n_in : int
        The number of inputs.
    n_out : int
        The number of outputs.
    p : float, default=0.5
        The probability of dropping a weight.
    per : {"batch", "example"}, default="batch"
        Whether to draw one mask for the batch, or one for each example.
    bias : bool, default=True
        Whether to add a learned bias.
    init : callable, default=None
        `init(n_in, n_out)` gives the weights, and then the bias starts at zero. With None, both are uniform
        within 1 / sqrt(n_in), as in PyTorch.

    Attributes
    ----------
    weight : Parameter of shape (n_out, n_in)
        The learned weights.
    bias : Parameter of shape (n_out,) or None
        The learned bias, or None with `bias=False`.
    rate : float
        The dropout rate in this call: 0 in evaluation, and else p under the model's schedule.
    last_mask : ndarray or None
        A copy of the last mask that it drew or was given. `Model.sample` leaves it.

    Raises
    ------
    ValueError
        `p` is outside [0, 1), `per` is unknown, or `Linear` would refuse the sizes.

    Notes
    -----
    The input has shape (..., n_in), and the output has shape (..., n_out).

    Examples
    --------
    >>> layer = nn.DropConnect(4, 3, p=0.5)
    >>> layer(np.ones((8, 4))).shape, layer.last_mask.shape
    ((8, 3), (3, 4))
    """

    pure = True
    can_drop_all = False

    def __init__(
        self,
        n_in: int,
        n_out: int,
        p: float = 0.5,
        per: str = "batch",
        bias: bool = True,
        init: Initialiser | None = None,
    ) -> None:
        Stochastic.__init__(self, p)
        self.per = choice("per", per, ("batch", "example"))
        Linear.__init__(self, n_in, n_out, bias, init)

    def _under(self, x: Variable, given: Array, factor: float) -> Variable:
        """Return the output under a user's masks: one for all rows, or one for each."""
        if len(given) and (given == given[0]).all():
            return self._masked(x, Variable(given[0].T), factor)
        z = (x.reshape(-1, 1, self.n_in) * (self.weight * given)).sum(-1) * factor
        return (z if (bias := self._bias()) is None else z + bias).reshape(*x.shape[:-1], self.n_out)

    def forward(self, x: Variable) -> Variable:
        if not self.rate:
            return super().forward(x)
        check_width(self, x, self.n_in)
        n_out, n_in = self.weight.dims
        rate = min(self.rate, 1 - 1 / n_in)
        each = self.per == "example" and self.mode is not Mode.SAMPLING
        if each and self._weights_on() is not None:
            raise ValueError(
                'Single weights cannot be switched off while per="example" drops. Use evaluation mode.'
            )
        factor = 1 / (1 - rate)
        if self._is_supplied:
            given = self._supplied((math.prod(x.shape[:-1]), n_out, n_in) if each else (n_out, n_in))
            return self._under(x, given.reshape(-1, n_out, n_in), factor)
        others = min(rate * n_in / max(n_in - 1, 1), 1.0)  # the rate for weights that are not anchors
        rows = math.prod(x.dims[:-1]) if each else 1
        anchors = fill(
            self._draws(x, (rows, n_out), (ROWS if each else 1, n_out), "anchors"), formulas.pick, n_in
        )
        draws = self._draws(x, (n_in, n_out), (ROWS, n_in * n_out) if each else (n_in, n_out))
        self._remember(functools.partial(_drawn_again, draws.start, others, anchors, n_in, each))
        if not each:
            return self._masked(
                x, record(masks.anchor, (bernoulli(draws, others), anchors), draws.dims), factor
            )
        operands = x, self.weight, draws.start, anchors, self._bias()
        dims = (*x.dims[:-1], n_out)
        return record(masks.product_with_row_masks, operands, dims, numbers=(factor, keep_limit(others)))


def _drawn_again(start: Variable, rate: float, anchors: Variable, n_in: int, each: bool) -> Array:
    """Draw the mask again, as (n_out, n_in) for each row or for all rows."""
    rows, n_out = anchors.shape
    drawn = replayed(start)[0].randf_array(rows, n_in, n_out) < 1 - rate
    kept: Array = drawn.transpose(0, 2, 1) | (anchors.values()[..., None] == np.arange(n_in))
    return (kept if each else kept[0]).astype(np.float32)
