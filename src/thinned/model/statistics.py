"""Batch normalisation's statistics for averaged weights, which no training step has run on."""

import numpy as np

from thinned import nn, prng
from thinned.autograd.context import Mode
from thinned.kernels.matrix import ceil_div
from thinned.model.passes import DataPass, Learning
from thinned.nn.stochastic import control_rewinder

_ROWS = 4096  # enough to find a mean to within 2% of a standard deviation


class _TrainingForward(DataPass):
    mode = Mode.TRAINING


def estimate_statistics(learning: Learning) -> None:
    """Replace the running statistics by their mean over a sample of batches, as PyTorch's `update_bn` does.

    The rows and the masks come from fixed seeds, so training draws the same numbers with and without this.
    """
    layers = [x for x in learning.contents().modules if isinstance(x, nn.BatchNorm1d) and x.momentum]
    if not layers:
        return
    size = learning.batches.size
    rows = min(learning.data.rows, size * ceil_div(_ROWS, size))
    forward = _TrainingForward(learning.network, learning.data, size)
    forward.rate_factor = learning.rate_factor
    forward.batches.restart(np.random.default_rng(0).choice(learning.data.rows, rows, replace=False), 0)
    before = [(layer, layer.momentum, layer.state_dict()["num_batches_tracked"]) for layer in layers]
    rewind_controls = control_rewinder()
    try:
        with prng.using(prng.PCG32(0)):
            while (seen := forward.batches.position) < rows:
                batch_rows = forward.batches.next_rows
                for layer in layers:
                    layer.momentum = batch_rows / (seen + batch_rows)
                forward.run(1, None)
    finally:
        rewind_controls()
        for layer, momentum, batches_tracked in before:
            layer.momentum = momentum
            layer.tensors()["num_batches_tracked"][...] = batches_tracked
