"""A pass that gives both the loss and the outputs, for a caller that needs both after every epoch."""

import numpy as np

from thinned.autograd.variable import Variable, record
from thinned.kernels.matrix import Array, Matrix
from thinned.model.passes import Scoring
from thinned.nn.losses import as_columns
from thinned.planner import batches as operations


class Validation(Scoring):
    """Each call of `mean` overwrites `results`. The network must give one output of rows and columns."""

    results: Array = np.empty((0, 0), np.float32)

    def forward(self, for_replay: bool) -> tuple[Variable, Variable]:
        outputs, batch = super().forward(for_replay)
        output = as_columns(outputs)
        shape = self.data.rows, output.dims[1]
        if self.results.shape != shape:
            self.results = np.empty(shape, np.float32)
        matrices = self.batches.cursor, Matrix.of_any_length(self.results)
        record(operations.deliver, (output,), (), like=batch, matrices=matrices)
        return output, batch
