"""scikit-learn's MLP with Adam. It has no dropout, so it does less work than the others."""

import numpy as np
from sklearn.neural_network import MLPClassifier

from benchmarks.workloads import LEARNING_RATE, Workload


class Trainer:
    def __init__(self, workload: Workload, X: np.ndarray, y: np.ndarray) -> None:
        self.X, self.y = X, y
        self.classes = np.arange(workload.widths[-1])
        self.model = MLPClassifier(
            workload.widths[1:-1],
            activation=workload.activation.lower(),
            alpha=0.0,
            batch_size=workload.batch,
            learning_rate_init=LEARNING_RATE,
            random_state=np.random.RandomState(0),
        )

    def epoch(self) -> float:
        return float(self.model.partial_fit(self.X, self.y, classes=self.classes).loss_)
