"""thinned as a PyTorch user would write it, through its public interface at default settings."""

from typing import Any

import numpy as np

from benchmarks.graph_workloads import QUANTILE, Graph
from benchmarks.workloads import LEARNING_RATE
from thinned import Model, autograd, nn, optim, prng
from thinned.autograd import Variable


class Perceptron(nn.Module):
    def __init__(self, workload: Graph) -> None:
        self.first, self.second, self.last = (nn.Linear(*shape) for shape in workload.shapes)
        self.relu = nn.ReLU()
        self.drop = nn.Dropout(workload.hidden_dropout)

    def forward(self, x: Variable) -> Variable:
        x = self.drop(self.relu(self.first(x)))
        x = self.drop(self.relu(self.second(x)))
        return self.last(x)


class Gated(nn.Module):
    def __init__(self, workload: Graph) -> None:
        self.values, self.gates, self.block, self.last = (nn.Linear(*shape) for shape in workload.shapes)
        self.sigmoid = nn.Sigmoid()
        self.relu = nn.ReLU()
        self.drop = nn.Dropout(workload.hidden_dropout)

    def forward(self, x: Variable) -> Variable:
        h = self.drop(self.values(x) * self.sigmoid(self.gates(x)))
        return self.last(h + self.drop(self.relu(self.block(h))))


class PureGated(Gated):
    pure = True


class Joined(nn.Module):
    def __init__(self, workload: Graph) -> None:
        self.embedding = nn.Embedding(workload.table, workload.embedding)
        self.hidden, self.last = (nn.Linear(*shape) for shape in workload.shapes)
        self.relu = nn.ReLU()
        self.drop = nn.Dropout(workload.hidden_dropout)

    def forward(self, identifiers: np.ndarray, numbers: Variable) -> Variable:
        x = autograd.concatenate([self.embedding(identifiers), numbers])
        return self.last(self.drop(self.relu(self.hidden(x))))


MODULES = {"module": Perceptron, "loop": Perceptron, "gated": Gated, "pure gated": PureGated, "ids": Joined}


def pinball(output: Variable, target: Variable) -> Variable:
    error = target - output
    return (error.abs() + (2 * QUANTILE - 1) * error) / 2


class PurePinball:
    pure = True
    __call__ = staticmethod(pinball)


LOSSES = {"loss": pinball, "pure loss": PurePinball()}


class Trainer:
    def __init__(self, workload: Graph, X: Any, y: np.ndarray) -> None:
        self.X, self.y = X, y
        self.workload = workload
        prng.seed(0, 1)
        if workload.name in MODULES:
            layers = [MODULES[workload.name](workload)]
        else:
            layers = [getattr(nn, name)(*arguments) for name, arguments in workload.layers()]
        if workload.name == "loop":
            self.network = layers[0]
            self.optimizer = optim.Adam(self.network.parameters(), lr=LEARNING_RATE)
            self.rng = np.random.default_rng(0)
        else:
            loss = LOSSES.get(workload.name, "cross_entropy")
            self.model = Model(layers)
            self.model.compile(optimizer="adam", loss=loss, lr=LEARNING_RATE, batch_size=workload.batch)

    def epoch(self) -> float:
        if self.workload.name == "loop":
            return self.own_loop()
        return float(self.model.train(self.X, self.y, epochs=1, verbose=False).loss[-1])

    def own_loop(self) -> float:
        """Line for line the loop that PyTorch runs, which reads the loss in every step."""
        cross_entropy = nn.CrossEntropyLoss()
        total = 0.0
        for rows in self.rng.permutation(len(self.y)).reshape(-1, self.workload.batch):
            loss = cross_entropy(self.network(self.X[rows]), self.y[rows])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.item()
        return total / self.workload.steps
