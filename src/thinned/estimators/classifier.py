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
from thinned.estimators.targets import Classes, Task
from thinned.estimators.uncertainty.conformal import Uncertainty, checked_coverage
from thinned.kernels.matrix import Array
from thinned.settings import choice
from thinned.tabular.parsed import Values


class DropoutClassifier(ClassifierMixin, DropoutEstimator):  # type: ignore[misc]
    """An ensemble of dropout networks for binary, multiclass and multilabel targets.

    It takes arrays, sparse matrices and raw data frames, and gives calibrated sets of classes.

    `fit` tries several recipes, which are presets of hyperparameters, and blends the best of them.

    A parameter that is None or "auto" is left to each recipe, and one that you set holds for all of them. Bad
    data or parameters raise ValueError in `fit`, and a prediction before it raises NotFittedError.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=None
        The width of each hidden layer. Setting it turns model selection off, so only one recipe trains.
    activation : str, default=None
        One of "relu", "tanh", "logistic", "identity", "gelu", "silu", "elu" and "selu". Every recipe has
        "relu" by default.
    effort : {"quick", "standard", "thorough"}, default="standard"
        How many recipes are tried, and for how long. `recipes_` lists them.
    dropout : float, sequence of float or "auto", default=None
        The rate after each hidden layer. "auto" tries four rates on held-out rows; see `dropout_`.
    input_dropout : float, default=None
        The dropout rate on the encoded input.
    dropout_kind : str, default="standard"
        One of "standard", "node", "gaussian", "alpha", "concrete" and "dropconnect".
    min_keep : int or "auto", default="auto"
        The fewest units that dropout keeps in a layer. "auto" protects narrow layers.
    n_networks : int, default=5
        The number of folds, and so of networks for each recipe.
    cv : int, cross-validation generator or iterable, default=None
        Your own splits, as in scikit-learn. Each recipe has one network for each split.
    reading : dict, default=None
        Parsing options for a table, under the keys "decimal", "dates", "missing", "keep", "category" and
        "drop".
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        The monotonic constraints: 1, 0 or -1 for each column, or for some columns by name. The probability of
        `classes_[1]` never falls as a column with 1 rises, and never rises with one of -1. There must be two
        classes. They are sorted, so of "bad" and "good" the constraint is on "good".
    loss : {"log_loss"}, default="log_loss"
        The loss that training minimises.
    label_smoothing : float, default=0.0
        The share of each target that is spread over all classes. Multilabel targets do not take it.
    class_weight : dict or "balanced", default=None
        The weight of each class, as in scikit-learn. Multilabel targets do not take it.
    solver : {"adam", "sgd"}, default="adam"
        The optimiser.
    alpha : float, default=0.0
        The L2 penalty, on the scale of scikit-learn's MLP. Above 0, it replaces `weight_decay`.
    weight_decay : float, default=None
        The decoupled weight decay of AdamW.
    column_decay : float, default=None
        How fast the weights of little-used columns shrink, in `fit` on a dense table of 25 or more columns. 0
        also turns feature selection off.
    batch_size : int or "auto", default="auto"
        The number of rows in a step. "auto" gives a larger table larger batches.
    learning_rate : {"cosine", "constant"}, default=None
        The schedule of the learning rate. Every recipe has "cosine" by default.
    learning_rate_init : float, default=None
        The learning rate at the start of the schedule.
    max_iter : int or "auto", default="auto"
        The maximum number of epochs. "auto" gives a small table more epochs.
    shuffle : bool, default=True
        Whether to shuffle the rows in each epoch.
    early_stopping : bool, default=True
        Whether each network stops early, and keeps the weights of its best epoch on its held-out rows.
    n_iter_no_change : int or "auto", default="auto"
        The number of epochs without improvement after which training stops.
    scoring : str or callable, default="loss"
        The metric that early stopping monitors: "loss", or a scikit-learn scorer.
    validation_fraction : float, default=0.2
        The share of the rows that is held out when `n_networks` is 1.
    momentum : float, default=0.9
        The momentum of `solver="sgd"`.
    nesterovs_momentum : bool, default=True
        Whether that momentum is Nesterov's.
    beta_1 : float, default=0.9
        The decay of Adam's first moment.
    beta_2 : float, default=None
        The decay of Adam's second moment.
    epsilon : float, default=None
        The term that Adam adds to its denominator.
    random_state : int, RandomState instance or None, default=None
        The seed of the folds, the first weights, the order of the rows and the dropout masks.
    warm_start : bool, default=False
        Whether `fit` continues from the weights and the encoding of the previous fit.
    n_jobs : int, default=None
        The number of threads, or of workers under a joblib backend. None takes `thinned.get_num_threads()`.
        Results do not depend on it.
    verbose : bool or callable, default=None
        None draws a bar on a terminal during a long fit. False is silent, and True prints each epoch. A
        function is called with the share of the fit that is done.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the probabilities.
    multilabel_ : bool
        Whether a row may have any number of the labels.
    schema_ : Schema or None
        How a table is read. It is None after a fit on a sparse matrix.
    columns_ : DataFrame
        The kind of each column, and how it was read or why it is left out.
    recipes_ : DataFrame
        Each recipe that was tried, with its dropout and what that gained, its held-out loss and its weight.
    feature_importances_ : ndarray of shape (n_features,)
        The permutation importances: the estimated rise in the held-out loss when a column is shuffled.
        They are never negative.
    feature_importances_std_ : ndarray of shape (n_features,)
        The standard error of each importance.
    held_out_predictions_ : ndarray
        The out-of-fold prediction of each training row, or NaN. No file holds them.
    members_ : list of Member
        The networks, recipe by recipe. Each has its `model`.
    dropout_ : float or sequence of float
        The dropout rate of the leading recipe, which is the one with most weight.
    loss_curve_ : list of float
        The mean training loss of the leading recipe's networks in each epoch, with dropout on.
    validation_loss_curve_ : list of float
        The mean held-out loss of the leading recipe's networks after each epoch.
    validation_scores_ : list of float
        The mean stopping metric of the leading recipe's networks after each epoch. Higher is better.
    n_iter_ : int
        The most epochs that one of the leading recipe's networks has trained.
    loss_ : float
        The last entry of `loss_curve_`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of those columns, if they are all strings.

    See Also
    --------
    DropoutRegressor : The same ensemble for numeric targets.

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
        monotonic_cst: Mapping[str, int] | ArrayLike | None = None,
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
        return targets.classification(data.y, classes, weights=data.weights)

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
        return np.minimum(predictions, 1.0)  # The rounded weights of the networks may add up to over 1.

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
        """Train for one epoch on these rows, at a constant learning rate.

        After `fit`, a batch of under 128 rows gets a proportionally lower rate.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows. A pandas, polars or Arrow frame may hold text, dates and missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        classes : array-like of shape (n_classes,), default=None
            All the labels that will ever occur. The first call needs them, unless y is multilabel.
        sample_weight : array-like of shape (n_samples,), default=None
            The relative weight of each row. A row of weight 0 takes no part.

        Returns
        -------
        self
            The estimator itself.
        """
        if isinstance(self.class_weight, str):
            raise ValueError(
                'class_weight="balanced" would change from batch to batch. Give a dict of weights.'
            )
        if not self.__sklearn_is_fitted__():
            shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
            if classes is None and shape[1:] in ((), (1,)):
                raise ValueError("classes must be passed on the first call to partial_fit. List every label.")
        elif classes is None:
            classes = self.classes_  # it may yet start again
        elif not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as on the first call, {self.classes_!r}.")
        return self._partial_fit(
            X, y, sample_weight, None if classes is None else inputs.plain(np.asarray(classes))
        )

    def predict_proba(self, X: Any) -> Array:
        """Predict the weighted mean probability over the networks, with dropout off.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        fitted = self._fitted
        return self._shown(fitted.ensemble.task, self._answer(fitted, fitted.ensemble.predict, X))

    def predict_log_proba(self, X: Any) -> Array:
        """Predict the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities, which are always finite.
        """
        return np.asarray(np.log(np.maximum(self.predict_proba(X), np.finfo(np.float64).tiny)))

    def predict(self, X: Any) -> Array:
        """Predict the likeliest class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The classes, or for multilabel targets 1 where a label is likelier than not.
        """
        fitted = self._fitted
        return self._answer(fitted, lambda table: fitted.classes.chosen(fitted.ensemble.predict(table)), X)

    def predict_set(self, X: Any, coverage: float = 0.9, by_class: bool = True) -> Array:
        """Predict a conformal set of classes for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.
        coverage : float, default=0.9
            The share of new rows that should be covered, between 0 and 1.
        by_class : bool, default=True
            Whether each class is covered that often. False gives smaller sets, which hold only on average
            over all rows.

        Returns
        -------
        ndarray of bool of shape (n_samples, n_classes)
            Whether each class is in the set. Unless y is multilabel, the likeliest always is.

        Raises
        ------
        ValueError
            The estimator is not calibrated, or too few rows were held out for so high a coverage.
        """
        fitted = self._fitted
        return self._answer(fitted, functools.partial(fitted.sets, checked_coverage(coverage), by_class), X)

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Split the entropy of each prediction into aleatoric and epistemic parts.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.

        Returns
        -------
        Uncertainty
            Arrays of shape (n_samples,), in nats: `noise` is the mean entropy within the sub-networks,
            `model` is their disagreement, and `total` is the sum.
        """
        fitted = self._fitted
        return Uncertainty(*self._answer(fitted, fitted.entropies, X).T)
