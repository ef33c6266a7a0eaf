"""What a fit adds to `Model`'s early stopping."""

import numpy as np

from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.model import Callback, History, Model
from thinned.model.data import Data, inputs
from thinned.model.passes import Prediction
from thinned.tabular.encoding import Features

FEW_ROWS = 400  # held out; the best epoch on more flatters their loss by well under 1%
_PARTS = 4


class PastItsBest(Callback):
    """Averaged weights give a smooth curve, so a network that was best early need not be waited for long."""

    def on_epoch(self, model: Model, history: History) -> bool:
        best = (history.best_epoch or 0) + 1
        return len(history.loss) - best >= max(best, model.epochs / 12, 4)


class CrossFittedStopping(Callback):
    """Out-of-fold predictions, each from the epoch that was best for other held-out rows.

    Among hundreds of epochs, the best on a few rows is partly so by luck, which new rows will not share.
    """

    def __init__(
        self, task: Task, model: Model, features: Features, targets: Array, weights: Array | None
    ) -> None:
        self._task = task
        self._forward = Prediction(model.network, Data(inputs(features)))  # It is recorded only once.
        self._targets = targets
        self._weights = 1.0 if weights is None else weights
        self._parts = np.arange(len(targets)) % _PARTS
        self._lowest = np.full(_PARTS, np.inf)  # loss of the rows outside each part
        self.predictions = np.zeros((len(targets), task.outputs))

    def on_epoch(self, model: Model, history: History) -> None:
        predictions = self._task.predictions(np.asarray(self._forward.predict_again()))
        losses = self._task.row_losses(predictions, self._targets) * self._weights
        own = np.bincount(self._parts, losses, _PARTS)
        others = own.sum() - own
        improved = (others <= self._lowest)[self._parts]
        self.predictions[improved] = predictions[improved]
        self._lowest = np.fmin(self._lowest, others)
