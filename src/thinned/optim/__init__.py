"""Optimisers and learning-rate schedules."""

from thinned.optim.optimizer import Optimizer
from thinned.optim.rules import SGD, Adagrad, Adam, AdamW, RMSprop
from thinned.optim.schedules import Cosine, Step, Warmup

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Cosine", "Optimizer", "RMSprop", "Step", "Warmup"]
