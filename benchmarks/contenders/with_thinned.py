"""thinned, through its public interface at default settings."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import LEARNING_RATE, OPTIMIZER_OPTIONS, Workload
from thinned import Model, nn, prng


def network(workload: Workload) -> Model:
    prng.seed(0, 1)
    return Model([getattr(nn, name)(*arguments) for name, arguments in workload.layers()])


class Trainer:
    def __init__(self, workload: Workload, X: np.ndarray, y: np.ndarray) -> None:
        self.X, self.y = X, y
        self.model = network(workload)
        self.model.compile(
            optimizer=workload.optimizer,
            loss="cross_entropy",
            lr=LEARNING_RATE,
            batch_size=workload.batch,
            **OPTIMIZER_OPTIONS[workload.optimizer],
        )

    def epoch(self) -> float:
        return float(self.model.train(self.X, self.y, epochs=1, verbose=False).loss[-1])

    def nonzero_shares(self) -> list[float]:
        """The share of non-zero values entering each Linear layer, with dropout on."""
        shares = []
        values = self.X[:1024]
        for layer in self.model.layers:
            if isinstance(layer, nn.Linear):
                shares.append(np.count_nonzero(values) / values.size)
            layer.train()
            values = layer(values).data
        return shares


def predictor(workload: Workload, weights: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    model = network(workload)
    model.load_state_dict(weights)
    return model.predict
