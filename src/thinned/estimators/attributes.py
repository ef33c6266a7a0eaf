"""The attributes that both estimators have after a fit. Each is a view of `fitted_`."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from thinned.estimators.ensemble import FoldEnsemble, Member
from thinned.estimators.fitted import Fitted
from thinned.estimators.targets import Task
from thinned.kernels.matrix import Array
from thinned.tabular.schema import Schema


def _mean_curve(curves: list[list[float]]) -> list[float]:
    """Return the members' mean at each epoch. One that has stopped keeps its last value."""
    length = max(map(len, curves))
    padded = [curve + curve[-1:] * (length - len(curve)) for curve in curves if curve]
    return np.mean(padded, axis=0).tolist() if padded else []


class FittedAttributes(BaseEstimator):  # type: ignore[misc]
    """All learned state is in `fitted_`, which a fit replaces in one step, so threads never see a mix."""

    fitted_: Fitted

    def __sklearn_is_fitted__(self) -> bool:
        return "fitted_" in vars(self)

    @property
    def _fitted(self) -> Fitted:
        try:
            return self.fitted_
        except AttributeError:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.") from None

    def _shown(self, task: Task, predictions: Array) -> Array:
        """Convert predictions to the form that `predict` or `predict_proba` returns."""
        raise NotImplementedError

    @property
    def schema_(self) -> Schema | None:
        """How a table is read. It is None after a fit on a sparse matrix."""
        return self._fitted.schema

    @property
    def columns_(self) -> pd.DataFrame:
        """The kind of each column, and how it was read or why it is left out."""
        if (schema := self._fitted.schema) is None:
            raise AttributeError(
                "columns_ describes a table, and this estimator was fitted on a sparse matrix."
            )
        return schema.summary()

    @property
    def recipes_(self) -> pd.DataFrame:
        """Each recipe that was tried, with its dropout, its held-out loss and its weight."""
        return pd.DataFrame(list(self._fitted.tried))

    def _by_column(self, measured: Array) -> Array:
        """A sparse matrix is measured only in the columns that its encoder reads. The others get 0."""
        fitted = self._fitted
        if fitted.schema:
            return measured
        by_column = np.zeros(fitted.columns)
        by_column[fitted.ensemble.fold_ensembles[0].encoder.sources] = measured
        return by_column

    @property
    def feature_importances_(self) -> Array:
        """The estimated rise in the held-out loss when a column is shuffled. It is never below 0."""
        if (importances := self._fitted.importances) is None:
            raise AttributeError("feature_importances_ needs held-out rows. Train the estimator with fit.")
        return self._by_column(importances)

    @property
    def feature_importances_std_(self) -> Array:
        """The standard error of each of `feature_importances_`. It is NaN from a file of format 2."""
        if (errors := self._fitted.importance_errors) is None:
            return np.full_like(self.feature_importances_, np.nan)
        return self._by_column(errors)

    @property
    def held_out_predictions_(self) -> Array:
        """The out-of-fold prediction of each training row, or NaN. No file holds them."""
        fitted = self._fitted
        if fitted.out_of_fold is None:
            raise AttributeError(
                "held_out_predictions_ exists only after a fit with held-out rows, and is not saved in a "
                "model file. Fit a new estimator to get it."
            )
        return self._shown(fitted.ensemble.task, fitted.out_of_fold)

    @property
    def members_(self) -> list[Member]:
        """The networks, recipe by recipe. Each has its `model`."""
        return self._fitted.ensemble.members

    @property
    def _leading_fold_ensemble(self) -> FoldEnsemble:
        return max(self._fitted.ensemble.fold_ensembles, key=lambda fold_ensemble: fold_ensemble.weight)

    @property
    def dropout_(self) -> Any:
        """The dropout rate of the leading recipe, which is the one with most weight."""
        return self._leading_fold_ensemble.recipe.dropout

    @property
    def loss_curve_(self) -> list[float]:
        """The mean training loss of the leading recipe's networks in each epoch, with dropout on."""
        return _mean_curve([member.loss_curve for member in self._leading_fold_ensemble.members])

    @property
    def validation_loss_curve_(self) -> list[float]:
        """The mean held-out loss of the leading recipe's networks after each epoch."""
        return _mean_curve([member.validation_loss_curve for member in self._leading_fold_ensemble.members])

    @property
    def validation_scores_(self) -> list[float]:
        """The mean stopping metric of the leading recipe's networks after each epoch. Higher is better."""
        return _mean_curve([member.scores for member in self._leading_fold_ensemble.members])

    @property
    def n_iter_(self) -> int:
        """The most epochs that one of the leading recipe's networks has trained."""
        return len(self.loss_curve_)

    @property
    def loss_(self) -> float:
        """The last entry of `loss_curve_`."""
        return self.loss_curve_[-1]
