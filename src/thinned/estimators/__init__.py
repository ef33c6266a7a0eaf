"""The scikit-learn face of thinned."""

from typing import Any

from thinned.estimators.classifier import DropoutClassifier
from thinned.estimators.regressor import DropoutRegressor

__all__ = ["DropoutClassifier", "DropoutRegressor", "estimator_for"]


def estimator_for(task: str, **settings: Any) -> DropoutClassifier | DropoutRegressor:
    """`task` is "classification" or "regression"."""
    return (DropoutClassifier if task == "classification" else DropoutRegressor)(**settings)
