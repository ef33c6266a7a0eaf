"""The baseline of a user's module or loss: the same layers as a list, with a built-in loss."""

import numpy as np

from benchmarks.contenders import with_thinned
from benchmarks.graph_workloads import Graph
from benchmarks.workloads import LEARNING_RATE


class Trainer(with_thinned.Trainer):
    def __init__(self, workload: Graph, X: np.ndarray, y: np.ndarray) -> None:
        super().__init__(workload, X, y)
        if workload.kind == "loss":  # the absolute error is the pinball loss of the median, doubled
            self.model.compile(optimizer="adam", loss="mae", lr=LEARNING_RATE, batch_size=workload.batch)
