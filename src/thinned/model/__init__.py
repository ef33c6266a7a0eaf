"""`Model`: the one training loop, and prediction."""

from thinned.model.model import Callback, Model
from thinned.model.progress import History
from thinned.model.training import DivergenceError

__all__ = ["Callback", "DivergenceError", "History", "Model"]
