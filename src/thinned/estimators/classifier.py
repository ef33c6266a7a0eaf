"""`DropoutClassifier`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from thinned.estimators import inputs, targets
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.inputs import Labelled
from thinned.estimators.parameters import PARAMETERS
from thinned.estimators.targets import Classes, Task
from thinned.estimators.uncertainty.conformal import Uncertainty, checked_coverage
from thinned.kernels.matrix import Array
from thinned.settings import choice
from thinned.tabular.parsed import Values


class DropoutClassifier(ClassifierMixin, DropoutEstimator):  # type: ignore[misc]
    __doc__ = f"""An ensemble of dropout networks for binary, multiclass and multilabel targets.

    It takes arrays, sparse matrices and raw data frames, and gives calibrated sets of classes.
    {PARAMETERS}    loss : "log_loss"
    label_smoothing : float
        The share of each target that is spread over all classes. Not for multilabel targets.
    class_weight : dict, "balanced" or None

    Notes
    -----
    X is (rows, columns), and y is (rows,) or (rows, labels). Bad data or parameters raise ValueError
    in `fit`, and a prediction before it raises NotFittedError.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = thinned.DropoutClassifier(16, max_iter=5, random_state=0).fit(X, X[:, 0] > 0)
    >>> model.predict_proba(X[:5]).shape
    (5, 2)
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] | None = None,
        activation: str | None = None,
        *,
        effort: str = "standard",
        dropout: float | Sequence[float] | str | None = None,
        input_dropout: float | None = None,
        dropout_kind: str = "standard",
        min_keep: int | str = "auto",
        n_networks: int = 5,
        cv: Any = None,
        reading: Mapping[str, Any] | None = None,
        loss: str = "log_loss",
        label_smoothing: float = 0.0,
        class_weight: Mapping[Any, float] | str | None = None,
        solver: str = "adam",
        alpha: float = 0.0,
        weight_decay: float | None = None,
        column_decay: float | None = None,
        batch_size: int | str = "auto",
        learning_rate: str | None = None,
        learning_rate_init: float | None = None,
        max_iter: int | str = "auto",
        shuffle: bool = True,
        early_stopping: bool = True,
        n_iter_no_change: int | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float = 0.2,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float | None = None,
        epsilon: float | None = None,
        random_state: Any = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int | Callable[[float], None] | None = None,
    ) -> None:
        self._keep(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _new_task(self, data: Labelled, table: Values, classes: Array | None) -> Task:
        return targets.classification(data.y, classes)

    def _updated_task(self, task: Task) -> Task:
        choice("loss", self.loss, ["log_loss"])
        assert isinstance(task, Classes)
        return dataclasses.replace(task, smoothing=self.label_smoothing)

    def _training_weights(self, task: Task, data: Labelled, table: Values) -> Array | None:
        if self.class_weight is None:
            return data.weights
        assert isinstance(task, Classes)
        by_class = task.class_weights(self.class_weight, task.targets(data.y), data.weights)
        return by_class if data.weights is None else data.weights * by_class

    def _shown(self, task: Task, predictions: Array) -> Array:
        return predictions

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the probabilities."""
        return self._fitted.classes.classes

    @property
    def multilabel_(self) -> bool:
        """Whether a row may have any number of the labels."""
        return isinstance(self._fitted.classes, targets.Labels)

    def partial_fit(
        self, X: Any, y: Any, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """One epoch on these rows, at a constant rate. The first call fixes the `classes`."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" would change from batch to batch. Give a dict of weights.'
            )
        if not self.__sklearn_is_fitted__():
            shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
            if classes is None and shape[1:] in ((), (1,)):
                raise ValueError("classes must be passed on the first call to partial_fit.")
        elif classes is None:
            classes = self.classes_  # it may yet start again
        elif not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        return self._partial_fit(
            X, y, sample_weight, None if classes is None else inputs.plain(np.asarray(classes))
        )

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes): the weighted mean probability over the networks, with dropout off."""
        fitted = self._fitted
        return self._answer(fitted, fitted.ensemble.predict, X)

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(np.maximum(self.predict_proba(X), np.finfo(np.float64).tiny)))

    def predict(self, X: Any) -> Array:
        """The likeliest class, or for multilabel targets 1 where a label is likelier than not."""
        fitted = self._fitted
        return self._answer(fitted, lambda table: fitted.classes.chosen(fitted.ensemble.predict(table)), X)

    def predict_set(self, X: Any, coverage: float = 0.9, by_class: bool = True) -> Array:
        """Booleans (rows, classes) that held the true class in that share of the held-out rows of each class.

        `by_class=False` gives smaller sets, which hold only on average over all rows. With one class for each
        row, a set always has the likeliest. Too few held-out rows for that coverage raise ValueError.
        """
        fitted = self._fitted
        return self._answer(fitted, functools.partial(fitted.sets, checked_coverage(coverage), by_class), X)

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Each row's entropy, as the mean within the sub-networks (noise) and their disagreement (model)."""
        fitted = self._fitted
        return Uncertainty(*self._answer(fitted, fitted.entropies, X).T)
