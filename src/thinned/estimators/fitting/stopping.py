"""What a fit adds to `Model`'s early stopping."""

import numpy as np

from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.model import Callback, History, Model
from thinned.model.data import labelled
from thinned.model.validation import Validation
from thinned.tabular.encoding import Features

FEW_ROWS = 400  # With more held-out rows, choosing the best epoch biases their loss by well under 1%.
_PARTS = 4
_WAITING_OUTPUTS = 1 << 15


class PastItsBest(Callback):
    """Averaged weights give a smooth curve, so a network that was best early need not be waited for long."""

    def on_epoch(self, model: Model, history: History) -> bool:
        best = (history.best_epoch or 0) + 1
        return len(history.loss) - best >= max(best, model.epochs / 12, 4)


class CrossFittedStopping:
    """Out-of-fold predictions, each from the epoch that was best for other held-out rows.

    Among hundreds of epochs, the best on a few rows is partly so by chance, which new rows will not share.
    """

    def __init__(
        self, task: Task, model: Model, features: Features, targets: Array, weights: Array | None
    ) -> None:
        loss = task.loss()
        self._task = task
        self._validation = Validation(model.network, labelled(features, targets, weights, loss), loss)
        self._targets = targets
        self._weights = 1.0 if weights is None else weights
        self._parts = np.arange(len(targets)) % _PARTS
        self._lowest = np.full(_PARTS, np.inf)  # loss of the rows outside each part
        self._predictions = np.zeros((len(targets), task.outputs))
        self._waiting: list[Array] = []  # the outputs of the epochs that are not yet compared

    def evaluate(self) -> float:
        """Return the held-out rows' mean loss and record their outputs. Call it once after each epoch."""
        loss = self._validation.mean()
        self._waiting.append(self._validation.results.copy())
        if len(self._waiting) * self._predictions.size >= _WAITING_OUTPUTS:
            self._compare_epochs()
        return loss

    def predictions(self) -> Array:
        if self._waiting:
            self._compare_epochs()
        return self._predictions

    def _compare_epochs(self) -> None:
        """It takes many epochs at once, since NumPy's calls cost more than their work on so few rows."""
        epochs = len(self._waiting)
        predictions = self._task.predictions(np.concatenate(self._waiting))
        self._waiting = []
        losses = self._task.row_losses(predictions, np.concatenate([self._targets] * epochs))
        losses = losses.reshape(epochs, -1) * self._weights
        own = np.array([np.bincount(self._parts, each, _PARTS) for each in losses])
        others = own.sum(axis=1, keepdims=True) - own  # (epochs, parts)
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(others))
        by_epoch = predictions.reshape(epochs, *self._predictions.shape)
        for epoch, part in np.argwhere(others == self._lowest):  # Of equal epochs, the last one stays.
            self._predictions[part::_PARTS] = by_epoch[epoch, part::_PARTS]
