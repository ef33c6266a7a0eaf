"""PyTorch under bfloat16 autocast, which is faster on CPUs that have instructions for it."""

import torch

from benchmarks.contenders import with_torch


class Trainer(with_torch.Trainer):
    def loss(self, rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16):
            return super().loss(rows)
