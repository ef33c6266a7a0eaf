"""`DropoutRegressor`."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from thinned.estimators import targets as tasks
from thinned.estimators.base import DropoutEstimator
from thinned.estimators.inputs import Labelled
from thinned.estimators.targets import Numbers, Task
from thinned.estimators.uncertainty.conformal import Uncertainty, checked_coverage
from thinned.estimators.uncertainty.outliers import outlier_mask
from thinned.kernels.matrix import Array
from thinned.settings import choice, number
from thinned.tabular.parsed import Values


class DropoutRegressor(RegressorMixin, DropoutEstimator):  # type: ignore[misc]
    """An ensemble of dropout networks for one or many numeric targets, at any scale.

    It takes arrays, sparse matrices and raw data frames, and gives calibrated intervals.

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
        The monotonic constraints: 1, 0 or -1 for each column, or for some columns by name. The prediction of
        each target never falls as a column with 1 rises, and never rises with one of -1. Intervals and
        quantiles are not constrained.
    loss : str, default="squared_error"
        One of "squared_error", "absolute_error", "huber", "poisson", "gamma" and "tweedie". The last three
        are for counts, for amounts above 0, and for amounts that are often 0.
    tweedie_power : float, default=1.5
        The power of the Tweedie loss, between 1, which is Poisson's, and 2, which is gamma's.
    outliers : {"auto", "keep"}, default="auto"
        With "auto", `fit` leaves out a few targets that are surely typos or sentinels; see `outlier_rows_`.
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
    outlier_rows_ : ndarray of shape (n_outliers,)
        The indices of the rows of `fit` that were left out of training as outliers.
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
    DropoutClassifier : The same ensemble for classes.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = thinned.DropoutRegressor(16, max_iter=5, random_state=0).fit(X, X[:, 0])
    >>> model.predict(X[:5]).shape, model.predict_interval(X[:5]).shape
    ((5,), (5, 2))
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
        loss: str = "squared_error",
        tweedie_power: float = 1.5,
        outliers: str = "auto",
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
        tags.target_tags.multi_output = True
        return tags

    def _new_task(self, data: Labelled, table: Values, classes: Array | None) -> Task:
        inliers = ~self._outliers(data.y, table)
        weights = None if data.weights is None else data.weights[inliers]
        return tasks.regression(data.y[inliers], weights, self.loss)

    def _updated_task(self, task: Task) -> Task:
        assert isinstance(task, Numbers)
        power = number("tweedie_power", self.tweedie_power, 1, 2, exclude=[1, 2])
        updated = dataclasses.replace(task, loss_name=self.loss, power=power)
        if updated.log_link != task.log_link:
            raise ValueError(
                'The loss cannot change to or from "poisson", "gamma" or "tweedie" under warm_start or '
                "partial_fit. Fit a new estimator."
            )
        return updated

    def _outliers(self, y: Array, table: Values) -> Array:
        # The losses with a log link are chosen for their long tails.
        if choice("outliers", self.outliers, ["auto", "keep"]) == "keep" or self.loss in tasks.LOG_LINKS:
            return super()._outliers(y, table)
        return outlier_mask(tasks.target_columns(y), table)

    def _shown(self, task: Task, predictions: Array) -> Array:
        assert isinstance(task, Numbers)
        return task.shaped(task.in_units(task.means(predictions)))

    @property
    def outlier_rows_(self) -> Array:
        """The indices of the rows of `fit` that were left out of training as outliers."""
        return np.array(self._fitted.outlier_rows, np.int64)

    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Train for one epoch on these rows, at a constant learning rate.

        After `fit`, a batch of under 128 rows gets a proportionally lower rate.
        The first call fixes the scales of X and y.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The training rows. A pandas, polars or Arrow frame may hold text, dates and missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The relative weight of each row. A row of weight 0 takes no part.

        Returns
        -------
        self
            The estimator itself.
        """
        return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Predict the weighted mean over the networks, with dropout off.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.
        return_std : bool, default=False
            Whether to return the standard deviations too.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions.
        std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Their standard deviations, which include the noise in y. Only `return_std` returns them.
        """
        fitted = self._fitted
        if not return_std:
            return fitted.numbers.shaped(self._answer(fitted, fitted.means, X))
        moments = fitted.numbers.shaped(self._answer(fitted, fitted.moments, X))
        return moments[..., 0], moments[..., -1]

    def predict_quantiles(self, X: Any, levels: ArrayLike) -> Array:
        """Predict the values below which given shares of new rows fall.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.
        levels : array-like of shape (n_levels,)
            The shares, each between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, n_levels) or (n_samples, n_targets, n_levels)
            The quantiles, which never cross.

        Raises
        ------
        ValueError
            The estimator is not calibrated, or too few rows were held out for a level.
        """
        fitted = self._fitted
        checked = [number("A level", level, 0, 1, exclude=[0, 1]) for level in np.ravel(levels).tolist()]
        if not checked:
            raise ValueError("levels is empty. Give shares between 0 and 1, such as [0.1, 0.5, 0.9].")
        return fitted.numbers.shaped(self._answer(fitted, functools.partial(fitted.quantiles, checked), X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Array:
        """Predict a conformal interval for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.
        coverage : float, default=0.9
            The share of new rows that should be covered, between 0 and 1.

        Returns
        -------
        ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and the upper end. New rows fall below and above equally often.

        Raises
        ------
        ValueError
            The estimator is not calibrated, or too few rows were held out for so high a coverage.
        """
        coverage = checked_coverage(coverage)
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    def predict_uncertainty(self, X: Any) -> Uncertainty:
        """Split the standard deviation of each prediction into aleatoric and epistemic parts.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_samples, n_features)
            The rows, with the columns of training.

        Returns
        -------
        Uncertainty
            Standard deviations in the shape of `predict`. The squares of `noise` and `model` add up to that
            of `total`.
        """
        fitted = self._fitted
        moments = fitted.numbers.shaped(self._answer(fitted, fitted.moments, X))
        return Uncertainty(*np.moveaxis(moments[..., 1:], -1, 0))
