"""Dropout on the weights."""

import numpy as np

from thinned import prng
from thinned.autograd import masks
from thinned.autograd.context import Mode
from thinned.autograd.variable import Variable
from thinned.kernels import masks as formulas
from thinned.kernels.matrix import Array, Matrix, size_now
from thinned.nn.linear import Initialiser, Linear
from thinned.nn.module import check_width
from thinned.nn.stochastic import Stochastic
from thinned.settings import choice


class DropConnect(Linear, Stochastic):
    """A `Linear` that drops each weight with chance `p`, per "batch" or per "example" (Wan et al. 2013).

    No unit loses all its inputs: one draw picks an anchor that it keeps, and its other weights are
    dropped a little more often to make up for it. So the chance is at most 1 - 1 / n_in. Kept
    weights are scaled so that the expected output is that of evaluation. The bias is never dropped.
    """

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
        """The output under a user's masks: one for all rows, or one for each."""
        if len(given) and (given == given[0]).all():
            return self._masked(x, Matrix.copy_of(given[0].T), factor)
        z = (x.reshape(-1, 1, self.n_in) * (self.weight * given)).sum(-1) * factor
        return (z if (bias := self._bias()) is None else z + bias).reshape(*x.shape[:-1], self.n_out)

    def forward(self, x: Variable) -> Variable:  # type: ignore[override]
        if not self.rate:
            return super().forward(x)
        check_width(self, x, self.n_in)
        n_in, n_out, rows = self.n_in, self.n_out, x.sizes[0]
        rate = min(self.rate, 1 - 1 / n_in)
        each = self.per == "example" and self.mode is not Mode.SAMPLING
        if each and self._weights_on() is not None:
            raise ValueError(
                'Single weights cannot be switched off while per="example" drops. Use evaluation mode.'
            )
        if (given := self._supplied((int(rows), n_out, n_in) if each else (n_out, n_in))) is not None:
            return self._under(x, given.reshape(-1, n_out, n_in), 1 / (1 - rate))
        others = min(rate * n_in / max(n_in - 1, 1), 1.0)  # the rate for weights that are not anchors
        anchors = masks.fill(self._draws(rows if each else 1, n_out, rows, "anchors"), formulas.pick, n_in)
        if not each:
            mask = masks.anchored(self._draws(n_in, n_out, rows), others, anchors)
            self._remember(lambda: mask.current().T)
            return self._masked(x, mask, 1 / (1 - rate))
        start = self._draws(rows, n_in * n_out, rows).start
        self._remember(lambda: _row_masks(start, others, anchors, n_in))
        return masks.linear_with_row_masks(
            x, self.weight, self._bias(), start, others, anchors, 1 / (1 - rate)
        )


def _row_masks(start: Matrix, rate: float, anchors: Matrix, n_in: int) -> Array:
    """(rows, n_out, n_in), drawn again."""
    generator = prng.PCG32(0)
    generator.words.memory[:] = start.memory
    drawn = generator.randf_array(size_now(anchors.rows), n_in, int(anchors.width)) < 1 - rate
    kept: Array = drawn.transpose(0, 2, 1) | (anchors.current()[..., None] == np.arange(n_in))
    return kept.astype(np.float32)
