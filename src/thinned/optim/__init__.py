"""Optimisers and learning-rate schedules."""

from typing import TYPE_CHECKING

from thinned.optim.optimizer import Optimizer
from thinned.optim.rules import SGD, Adagrad, Adam, AdamW, RMSprop
from thinned.optim.schedules import Cosine, Step, Warmup

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Cosine", "Optimizer", "RMSprop", "Step", "Warmup"]

if not TYPE_CHECKING:  # A type checker would take any name as defined.

    def __getattr__(name: str) -> object:
        message = f"module 'thinned.optim' has no attribute {name!r}."
        if name == "lr_scheduler":
            message += (
                " Give Model.compile a schedule, such as optim.Cosine(epochs)."
                " In your own loop, set optimizer.param_groups[0]['lr']."
            )
        raise AttributeError(message)
