"""PyTorch in its best form: fused optimisers, subnormals flushed, no DataLoader."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from benchmarks.workloads import LEARNING_RATE, OPTIMIZER_OPTIONS, Workload

OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}

# Threads inherit this mode when they start, so it has to precede the first parallel operation.
torch.set_flush_denormal(True)


def network(workload: Workload) -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(
        *(
            nn.ReLU(inplace=True) if name == "ReLU" else getattr(nn, name)(*arguments)
            for name, arguments in workload.layers()
        )
    )


class Trainer:
    def __init__(self, workload: Workload, X: np.ndarray, y: np.ndarray) -> None:
        self.X, self.y = torch.from_numpy(X), torch.from_numpy(y)
        self.workload = workload
        self.model = network(workload)
        self.optimizer = OPTIMIZERS[workload.optimizer](
            self.model.parameters(), lr=LEARNING_RATE, fused=True, **OPTIMIZER_OPTIONS[workload.optimizer]
        )

    def loss(self, rows: torch.Tensor) -> torch.Tensor:
        logits = self.model(self.X.index_select(0, rows))
        return nn.functional.cross_entropy(logits, self.y.index_select(0, rows))

    def epoch(self) -> float:
        total = 0.0
        for rows in torch.randperm(len(self.X)).split(self.workload.batch):
            loss = self.loss(rows)
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.item()
        return total / self.workload.steps


def predictor(workload: Workload, weights: dict[str, np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    trained = network(workload)
    trained.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    # An idle Dropout still costs a Python call, which shows on one row.
    model = nn.Sequential(*(layer for layer in trained if not isinstance(layer, nn.Dropout))).eval()

    def predict(X: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            return model(torch.from_numpy(X)).numpy()

    return predict
