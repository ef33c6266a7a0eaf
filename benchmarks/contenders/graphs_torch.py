"""PyTorch in its best form. Tables have sparse gradients and SparseAdam, and the rest has fused Adam."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.contenders.with_torch import network
from benchmarks.graph_workloads import Graph
from benchmarks.workloads import LEARNING_RATE


class Words(nn.Module):
    """A Linear layer on sparse rows is a weighted bag of embeddings, and a bias."""

    def __init__(self, workload: Graph) -> None:
        super().__init__()
        columns, width = workload.shapes[0]
        bound = columns**-0.5
        weight = torch.empty(columns, width).uniform_(-bound, bound)
        self.table = nn.EmbeddingBag.from_pretrained(weight, freeze=False, mode="sum", sparse=True)
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))
        self.last = nn.Linear(*workload.shapes[1])

    def forward(self, words: Tensor, counts: Tensor) -> Tensor:
        return self.last((self.table(words, per_sample_weights=counts) + self.bias).relu_())


class Joined(nn.Module):
    def __init__(self, workload: Graph) -> None:
        super().__init__()
        self.table = nn.Embedding(workload.table, workload.embedding, sparse=True)
        self.rest = network(workload)

    def forward(self, identifiers: Tensor, numbers: Tensor) -> Tensor:
        return self.rest(torch.cat([self.table(identifiers), numbers], dim=1))


NETWORKS = {"loop": network, "words": Words, "ids": Joined}


def input_arrays(workload: Graph, X: Any) -> tuple[np.ndarray, ...]:
    """Every row has as many words, so a batch is two plain gathers and needs no offsets."""
    if workload.name == "words":
        return X.indices.reshape(-1, workload.nonzeros), X.data.reshape(-1, workload.nonzeros)
    return X if isinstance(X, tuple) else (X,)


class Trainer:
    def __init__(self, workload: Graph, X: Any, y: np.ndarray) -> None:
        self.inputs = [torch.from_numpy(array) for array in input_arrays(workload, X)]
        self.y = torch.from_numpy(y)
        self.workload = workload
        torch.manual_seed(0)
        self.model = NETWORKS[workload.name](workload)
        dense = dict(self.model.named_parameters())
        table = dense.pop("table.weight", None)
        self.optimizers = [torch.optim.Adam(dense.values(), lr=LEARNING_RATE, fused=True)]
        if table is not None:
            self.optimizers.append(torch.optim.SparseAdam([table], lr=LEARNING_RATE))

    def loss(self, rows: Tensor) -> Tensor:
        logits = self.model(*(tensor.index_select(0, rows) for tensor in self.inputs))
        return nn.functional.cross_entropy(logits, self.y.index_select(0, rows))

    def epoch(self) -> float:
        total = 0.0
        for rows in torch.randperm(len(self.y)).split(self.workload.batch):
            loss = self.loss(rows)
            for optimizer in self.optimizers:
                optimizer.zero_grad()
            loss.backward()
            for optimizer in self.optimizers:
                optimizer.step()
            total += loss.item()
        return total / self.workload.steps
