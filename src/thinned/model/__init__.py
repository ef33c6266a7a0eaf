"""`Model`: the one training loop, and prediction."""

from thinned.model.model import Model
from thinned.model.progress import History
from thinned.model.training import Callback, DivergenceError

__all__ = ["Callback", "DivergenceError", "History", "Model"]
